//! Pods, which are read only when a decision needs them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Digest, MovedFrom, Object, References, ResourceVersion, Time, annotation,
    object::{items, text},
};

const FAULTS: [&str; 2] = ["CrashLoopBackOff", "CreateContainerConfigError"];

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub version: ResourceVersion,
    pub created: Time,
    /// Being deleted, or finished: it will not serve again.
    pub terminating: bool,
    /// The end of its grace period, if it is being deleted.
    pub deletion_deadline: Option<Time>,
    pub node: Option<String>,
    /// That of the template that it was made from.
    pub checksum: Option<String>,
    pub ready_since: Option<Time>,
    /// What a container is waiting in, if that shows its configuration to be at fault.
    pub failing: Option<&'static str>,
    /// No scheduler will ever take it.
    pub stranded: bool,
    pub labels: BTreeMap<String, String>,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    pub moved_from: Option<MovedFrom>,
    pub containers: usize,
    /// For each container that has started, when it last did.
    pub starts: Vec<Time>,
    pub references: References,
    /// False until a kubelet has reported on the pod, and again once the node controller has marked
    /// the pod as not Ready because its node stopped answering.
    pub kubelet_answers: bool,
}

impl Pod {
    pub fn reduce(Object { metadata, spec, status }: &Object) -> Pod {
        let containers =
            || items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
        let ready =
            items(&status["conditions"]).iter().find(|it| it["type"] == "Ready" && it["status"] == "True");
        Pod {
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            checksum: metadata.annotations.get(annotation::CHECKSUM).cloned(),
            ready_since: ready
                .map(|ready| Time::deserialize(&ready["lastTransitionTime"]).unwrap_or_default()),
            failing: FAULTS.into_iter().find(|fault| {
                containers().any(|container| container["state"]["waiting"]["reason"] == *fault)
            }),
            version: metadata.version,
            created: metadata.creation_timestamp.unwrap_or_default(),
            terminating: metadata.deletion_timestamp.is_some()
                || matches!(text(&status["phase"]), "Succeeded" | "Failed"),
            deletion_deadline: metadata.deletion_timestamp,
            stranded: super::dialect::is_stranded(spec),
            labels: metadata.labels.clone(),
            claims: items(&spec["volumes"])
                .iter()
                .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str().map(str::to_owned))
                .collect(),
            moved_from: metadata
                .annotations
                .get(annotation::MOVED_FROM)
                .and_then(|text| MovedFrom::read(text)),
            node: spec["nodeName"].as_str().map(str::to_owned),
            containers: items(&spec["initContainers"]).len() + items(&spec["containers"]).len(),
            starts: containers().filter_map(last_start).collect(),
            references: References::of(spec),
            kubelet_answers: kubelet_answers(status),
        }
    }

    /// Its place in a StatefulSet.
    pub fn ordinal(&self) -> Option<u32> {
        self.name.rsplit_once('-')?.1.parse().ok()
    }

    pub fn failure(&self) -> Option<String> {
        self.failing.map(|fault| format!("pod {} is in {fault}", self.name))
    }

    /// Whether the pod's node has stopped answering. It is inferred from the pod, since freshen may
    /// have no right to read nodes.
    pub fn is_on_dead_node(&self, now: Time) -> bool {
        // A live kubelet confirms a deletion by its deadline, and reports on a new pod within seconds.
        const KUBELET_GRACE: std::time::Duration = std::time::Duration::from_secs(30);
        if self.node.is_none() {
            return false;
        }
        let overdue = self.deletion_deadline.is_some_and(|deadline| now >= deadline + KUBELET_GRACE);
        overdue || (!self.kubelet_answers && now >= self.created + KUBELET_GRACE)
    }

    pub fn has_started(&self) -> bool {
        !self.starts.is_empty()
    }
}

fn kubelet_answers(status: &Value) -> bool {
    let conditions = items(&status["conditions"]);
    let condition = |name: &str| conditions.iter().find(|it| it["type"] == name).unwrap_or(&Value::Null);
    let containers = items(&status["containerStatuses"]);
    let has_reported = !containers.is_empty() || !condition("Ready").is_null();
    // The node controller changes only the Ready condition. A kubelet would change the containers'
    // readiness too, or name a readiness gate.
    let marked_by_node_controller = matches!(text(&condition("Ready")["status"]), "False" | "Unknown")
        && condition("Ready")["reason"] != "ReadinessGatesNotReady"
        && !containers.is_empty()
        && containers.iter().all(|container| container["ready"] == true)
        && condition("ContainersReady")["status"] != "False";
    has_reported && !marked_by_node_controller
}

fn last_start(container: &Value) -> Option<Time> {
    let states = [
        &container["state"]["running"],
        &container["state"]["terminated"],
        &container["lastState"]["terminated"],
    ];
    states.into_iter().find_map(|state| Time::deserialize(&state["startedAt"]).ok())
}

/// The pods that existed at some moment, in a bounded form that needs no clock of freshen's.
///
/// Creation times are whole seconds, so the pods of the last second are told apart by UID.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodSet {
    until: Time,
    /// Those created at `until`; none if all of them count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last: Option<Vec<Digest>>,
}

impl PodSet {
    const MOST_NAMED: usize = 64;

    pub fn of<'a>(pods: impl IntoIterator<Item = &'a Pod> + Clone) -> PodSet {
        let until = pods.clone().into_iter().map(|pod| pod.created).max().unwrap_or_default();
        let last = pods.into_iter().filter(|pod| pod.created == until).map(|pod| Digest::of([&pod.uid]));
        PodSet { until, last: Some(last.collect::<Vec<_>>()).filter(|last| last.len() <= PodSet::MOST_NAMED) }
    }

    pub fn is_empty(&self) -> bool {
        self.last.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn contains(&self, pod: &Pod) -> bool {
        let named = || self.last.as_ref().is_none_or(|last| last.contains(&Digest::of([&pod.uid])));
        pod.created < self.until || pod.created == self.until && named()
    }
}
