//! Pods, which are not watched but read when a decision needs them.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    CopyIds, Digest, MovedFrom, Object, References, Reloaded, ResourceVersion, Time, annotation, copy,
    dialect,
    object::{items, text},
    pod_health::PodHealth,
    rollout::revision_digest,
    workload::marks,
};

/// A live kubelet reports on a new pod, and confirms a deletion after its deadline, within this time.
const KUBELET_GRACE: Duration = Duration::from_secs(30);

const ARGO_REVISION_LABEL: &str = "rollouts-pod-template-hash";

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub version: ResourceVersion,
    pub created: Time,
    /// When the pod was bound to its node, if a scheduler did that.
    pub scheduled: Option<Time>,
    /// The pod is being deleted or has finished, so it will not serve again.
    pub terminating: bool,
    /// The end of the pod's grace period, if it is being deleted.
    pub deletion_deadline: Option<Time>,
    /// The kubelet has stopped the containers. Only a finalizer or the garbage collector keeps the pod.
    pub stopped: bool,
    pub node: Option<String>,
    /// The checksum of the template that the pod was made from.
    pub checksum: Option<String>,
    pub ready_since: Option<Time>,
    /// The reason for which a container is waiting, if its configuration can be the cause.
    pub failing: Option<&'static str>,
    /// The pod names a scheduler that does not exist, so it will never run.
    pub stranded: bool,
    pub labels: BTreeMap<String, String>,
    /// The names of the pod's PersistentVolumeClaims.
    pub claims: Vec<String>,
    pub moved_from: Option<MovedFrom>,
    /// The number of containers, including init containers.
    pub containers: usize,
    /// The time of the latest start of each container that has started.
    pub starts: Vec<Time>,
    /// These name the sources, even where the pod reads copies of them.
    pub references: References,
    /// The copies that the shield has pointed the pod at.
    pub copies: CopyIds,
    pub reloaded: Option<Box<Reloaded>>,
    /// False until a kubelet has reported on the pod, and again once the node controller has marked
    /// the pod as not Ready because its node stopped answering.
    pub kubelet_answers: bool,
    pub health: PodHealth,
}

impl Pod {
    pub fn reduce(object: &Object) -> Pod {
        let Object { metadata, spec, status } = object;
        let container_statuses =
            || items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
        let claim_name =
            |volume: &Value| volume["persistentVolumeClaim"]["claimName"].as_str().map(str::to_owned);
        let has_finished = matches!(text(&status["phase"]), "Succeeded" | "Failed");
        let created = metadata.creation_timestamp.unwrap_or_default();
        let scheduled = true_since(object.condition("PodScheduled"));
        let ready_since = true_since(object.condition("Ready"));
        let (references, copies) = references_and_copies(object);
        Pod {
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            version: metadata.version,
            created,
            scheduled,
            terminating: metadata.deletion_timestamp.is_some() || has_finished,
            deletion_deadline: metadata.deletion_timestamp,
            // The kubelet confirms a deletion by repeating it with a grace period of 0.
            stopped: has_finished || metadata.deletion_grace_period_seconds == Some(0),
            node: spec["nodeName"].as_str().map(str::to_owned),
            checksum: marks::read_checksum(&metadata.annotations, &metadata.labels),
            ready_since,
            failing: container_statuses().find_map(configuration_fault),
            stranded: dialect::is_stranded(spec),
            labels: metadata.labels.clone(),
            claims: items(&spec["volumes"]).iter().filter_map(claim_name).collect(),
            moved_from: marks::read_moved_from(&metadata.annotations, &metadata.labels),
            containers: items(&spec["initContainers"]).len() + items(&spec["containers"]).len(),
            starts: container_statuses().filter_map(last_start).collect(),
            references,
            copies,
            reloaded: metadata
                .annotations
                .get(annotation::RELOADED)
                .and_then(|text| serde_json::from_str(text).ok()),
            kubelet_answers: kubelet_answers(object),
            health: PodHealth::of(object, scheduled.unwrap_or_default().max(created), ready_since),
        }
    }

    /// The pod's number in a StatefulSet.
    pub fn ordinal(&self) -> Option<u32> {
        let (_, suffix) = self.name.rsplit_once('-')?;
        suffix.parse().ok()
    }

    /// The revision that its controller has labelled the pod with. Knative's pods have a Deployment's label too.
    pub fn revision(&self) -> Option<Digest> {
        let labels = [
            ARGO_REVISION_LABEL,
            "serving.knative.dev/revision",
            "controller-revision-hash",
            "pod-template-hash",
        ];
        revision_digest(labels.iter().find_map(|label| self.labels.get(*label))?)
    }

    pub fn belongs_to_argo_rollout(&self) -> bool {
        self.labels.contains_key(ARGO_REVISION_LABEL)
    }

    /// Says how the pod is failing, if its configuration can be the cause.
    pub fn failure(&self) -> Option<String> {
        self.failing.map(|reason| format!("pod {} is in {reason}", self.name))
    }

    /// Says why the pod cannot run, if no configuration can be the cause.
    pub fn obstacle(&self) -> Option<String> {
        Some(format!("pod {} {}", self.name, self.health.obstacle.as_ref()?))
    }

    /// Whether the pod's node has stopped answering. This is inferred from the pod, since freshen may
    /// have no right to read nodes. A pod that was already not Ready when its node died shows no sign
    /// until someone deletes it.
    pub fn is_on_dead_node(&self, now: Time) -> bool {
        if self.node.is_none() || self.stopped {
            return false;
        }
        if self.is_overdue(now) {
            return true;
        }
        let on_node_since = self.scheduled.unwrap_or_default().max(self.created);
        !self.kubelet_answers && self.ready_since.is_none() && now >= on_node_since + KUBELET_GRACE
    }

    /// Names the pod and its node, if [`Pod::is_on_dead_node`].
    pub fn dead_node_message(&self, now: Time) -> Option<String> {
        if !self.is_on_dead_node(now) {
            return None;
        }
        Some(format!("pod {} is on node {}, which has stopped answering", self.name, self.node.as_ref()?))
    }

    /// Whether the pod is being deleted, and has outstayed its grace period.
    pub fn is_overdue(&self, now: Time) -> bool {
        self.deletion_deadline.is_some_and(|deadline| now >= deadline + KUBELET_GRACE)
    }

    pub fn has_started(&self) -> bool {
        !self.starts.is_empty()
    }
}

fn references_and_copies(pod: &Object) -> (References, CopyIds) {
    let Some(claimed) = pod.metadata.annotations.get(annotation::COPIES) else {
        return (References::of(&pod.spec), CopyIds::new());
    };
    let mut spec = pod.spec.clone();
    let copies = copy::restore_names(&mut spec, claimed);
    (References::of(&spec), copies)
}

/// When a condition last became true. None if it is not true.
fn true_since(condition: &Value) -> Option<Time> {
    if condition["status"] != "True" {
        return None;
    }
    Some(Time::deserialize(&condition["lastTransitionTime"]).unwrap_or_default())
}

/// The reason for which a container is waiting, if its configuration can be the cause.
fn configuration_fault(container_status: &Value) -> Option<&'static str> {
    let waiting = &container_status["state"]["waiting"];
    match text(&waiting["reason"]) {
        "CrashLoopBackOff" => Some("CrashLoopBackOff"),
        "CreateContainerConfigError" if is_lasting_config_error(text(&waiting["message"])) => {
            Some("CreateContainerConfigError")
        }
        _ => None,
    }
}

/// The kubelet also reports `CreateContainerConfigError` when it could not reach the API server in
/// time, as in "failed to sync configmap cache". It retries those, and they have many wordings. So only
/// the errors that are known to last count as failures, and any other is left to the timeout.
fn is_lasting_config_error(message: &str) -> bool {
    const LASTING_ERRORS: [&str; 4] = ["not found", "couldn't find key", "invalid", "runAsNonRoot"];
    message.is_empty() || LASTING_ERRORS.iter().any(|error| message.contains(error))
}

fn kubelet_answers(pod: &Object) -> bool {
    let ready = pod.condition("Ready");
    let containers = items(&pod.status["containerStatuses"]);
    if containers.is_empty() {
        return !ready.is_null();
    }
    // When a node stops answering, the node lifecycle controller sets its pods' Ready condition to
    // False and changes nothing else. A kubelet would also report a container that is not ready, or
    // name a readiness gate.
    let is_not_ready = matches!(text(&ready["status"]), "False" | "Unknown");
    let kubelet_gives_a_cause = ready["reason"] == "ReadinessGatesNotReady"
        || pod.condition("ContainersReady")["status"] == "False"
        || containers.iter().any(|container| container["ready"] != true);
    !is_not_ready || kubelet_gives_a_cause
}

fn last_start(container_status: &Value) -> Option<Time> {
    let states = [
        &container_status["state"]["running"],
        &container_status["state"]["terminated"],
        &container_status["lastState"]["terminated"],
    ];
    states.into_iter().find_map(|state| Time::deserialize(&state["startedAt"]).ok())
}

/// The pods of a workload that existed at some moment. The set is stored in annotations, so it has a
/// bounded size, and it uses only times that the API server set.
///
/// It holds every pod that was created before `until`. Creation times are whole seconds, so the pods
/// of that last second are told apart by their UIDs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodSet {
    until: Time,
    /// Hashes of the UIDs of the pods created at `until`. None means that all of those pods count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last: Option<Vec<Digest>>,
}

impl PodSet {
    const MAX_UIDS: usize = 64;

    pub fn of<'a>(pods: impl IntoIterator<Item = &'a Pod> + Clone) -> PodSet {
        let until = pods.clone().into_iter().map(|pod| pod.created).max().unwrap_or_default();
        let newest = pods.into_iter().filter(|pod| pod.created == until);
        let uids: Vec<_> = newest.map(|pod| Digest::of([&pod.uid])).collect();
        if uids.len() > PodSet::MAX_UIDS {
            return PodSet { until, last: None };
        }
        PodSet { until, last: Some(uids) }
    }

    /// Every pod that was created before `time`. It is for [`PodSet::contains`] only.
    pub fn created_before(time: Time) -> PodSet {
        PodSet { until: time, last: Some(Vec::new()) }
    }

    /// When the newest of the pods was created.
    pub fn newest_creation(&self) -> Time {
        self.until
    }

    pub fn is_empty(&self) -> bool {
        self.last.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn contains(&self, pod: &Pod) -> bool {
        if pod.created != self.until {
            return pod.created < self.until;
        }
        self.last.as_ref().is_none_or(|uids| uids.contains(&Digest::of([&pod.uid])))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_configuration_error_that_the_kubelet_retries_is_no_failure() {
        for (message, fails) in [
            ("failed to sync configmap cache: timed out waiting for the condition", false),
            ("failed to sync secret cache: timed out waiting for the condition", false),
            ("context deadline exceeded", false),
            (r#"configmap "app" not found"#, true),
            ("couldn't find key LEVEL in ConfigMap shop/app", true),
        ] {
            let waiting = json!({"reason": "CreateContainerConfigError", "message": message});
            let status = json!({"containerStatuses": [{"state": {"waiting": waiting}}]});
            let pod = Pod::reduce(&Object { status, ..Object::default() });
            assert_eq!(pod.failure().is_some(), fails, "{message}");
        }
    }
}
