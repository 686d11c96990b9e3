//! Nodes that are being drained, and what decides whether a pod can leave one.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::{Object, Time, items, text};

const CORDON: &str = "node.kubernetes.io/unschedulable";
/// The taints that mark a node as draining.
const TAINTS: [&str; 4] = [
    CORDON,
    "karpenter.sh/disrupted",
    // Karpenter's name for it before version 1.
    "karpenter.sh/disruption",
    "ToBeDeletedByClusterAutoscaler",
];
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// A subset of [`TAINTS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Taints([bool; TAINTS.len()]);

impl Taints {
    pub const CORDON: Taints = Taints([true, false, false, false]);

    fn is_empty(self) -> bool {
        self == Taints::default()
    }

    /// Whether a node has `taints`, and a pod that tolerates `self` could be scheduled there anyway.
    pub fn cover(self, taints: Taints) -> bool {
        let tolerates_all = self.0.iter().zip(taints.0).all(|(tolerated, present)| *tolerated || !present);
        !taints.is_empty() && tolerates_all
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// `None` unless the node is being drained. The set is empty for a node that is only being deleted.
    pub draining: Option<Taints>,
}

impl From<Object> for Node {
    fn from(Object { metadata, spec, .. }: Object) -> Node {
        let taints = Taints(TAINTS.map(|key| {
            // The cordon's taint is added and removed some time after the field changes.
            if key == CORDON {
                return spec["unschedulable"] == true;
            }
            items(&spec["taints"]).iter().any(|taint| taint["key"] == key)
        }));
        let is_draining = !taints.is_empty() || metadata.deletion_timestamp.is_some();
        Node { name: metadata.name, draining: is_draining.then_some(taints) }
    }
}

/// Where a pod template lets its pods be scheduled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The pods can run on one node only.
    pub pinned: bool,
    pub tolerated: Taints,
}

impl Placement {
    pub fn of(pod_spec: &Value) -> Placement {
        let pinned = !text(&pod_spec["nodeName"]).is_empty()
            || pod_spec["nodeSelector"].get(HOSTNAME_LABEL).is_some()
            || is_pinned_by_affinity(pod_spec);
        let tolerations = items(&pod_spec["tolerations"]);
        let tolerated = TAINTS.map(|taint| tolerations.iter().any(|toleration| tolerates(toleration, taint)));
        Placement { pinned, tolerated: Taints(tolerated) }
    }
}

fn is_pinned_by_affinity(pod_spec: &Value) -> bool {
    let required = &pod_spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    // Terms are alternatives, so a second one may allow another node.
    let [term] = items(&required["nodeSelectorTerms"]) else { return false };
    items(&term["matchExpressions"]).iter().chain(items(&term["matchFields"])).any(|requirement| {
        matches!(text(&requirement["key"]), HOSTNAME_LABEL | "metadata.name")
            && requirement["operator"] == "In"
            && items(&requirement["values"]).len() == 1
    })
}

fn tolerates(toleration: &Value, taint: &str) -> bool {
    let matches_any_key = text(&toleration["key"]).is_empty() && toleration["operator"] == "Exists";
    let matches_effect = matches!(text(&toleration["effect"]), "" | "NoSchedule");
    (matches_any_key || toleration["key"] == taint) && matches_effect
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug)]
pub struct Pdb {
    pub name: String,
    /// A budget without a selector covers no pod.
    selector: Option<Selector>,
    /// The budget would allow no eviction even if all its pods were healthy.
    pub leaves_no_room: bool,
}

impl From<&Object> for Pdb {
    fn from(Object { metadata, spec, status }: &Object) -> Pdb {
        let selector = LabelSelector::deserialize(&spec["selector"]).ok();
        let desired_healthy = status["desiredHealthy"].as_i64().unwrap_or_default();
        let expected_pods = status["expectedPods"].as_i64().unwrap_or_default();
        Pdb {
            name: metadata.name.clone(),
            selector: selector.and_then(|selector| selector.try_into().ok()),
            leaves_no_room: expected_pods > 0 && desired_healthy >= expected_pods,
        }
    }
}

impl Pdb {
    pub fn covers(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

/// The objects of a namespace that limit how its pods can be moved.
#[derive(Clone, Debug, Default)]
pub struct DrainConstraints {
    pub budgets: Vec<Pdb>,
    /// The PersistentVolumeClaims that only one node can mount at a time.
    pub exclusive_claims: Vec<String>,
}

/// The value of `freshen.dev/moved-from`. Writing it into the pod template is what starts a surge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MovedFrom {
    /// When the surge began.
    pub at: Time,
    /// The nodes that the pods are to leave.
    pub nodes: Vec<String>,
}

impl MovedFrom {
    /// A surge that began this long ago is over, whether it worked or not.
    pub const MAX_AGE: Duration = Duration::from_secs(600);
    const MAX_NODES: usize = 16;

    pub fn new<'a>(at: Time, nodes: impl IntoIterator<Item = &'a String>) -> MovedFrom {
        MovedFrom { at, nodes: nodes.into_iter().take(MovedFrom::MAX_NODES).cloned().collect() }
    }

    /// Reads a time, followed by the names of nodes.
    pub fn read(text: &str) -> Option<MovedFrom> {
        let mut words = text.split_whitespace();
        let at = words.next()?.parse::<jiff::Timestamp>().ok()?.into();
        Some(MovedFrom { at, nodes: words.take(MovedFrom::MAX_NODES).map(str::to_owned).collect() })
    }

    pub fn encode(&self) -> String {
        format!("{} {}", jiff::Timestamp::from(self.at), self.nodes.join(" "))
    }

    /// Whether the surge can still be under way. A tenant can write any time here, and one in the far
    /// future must not hold a rollout slot for ever.
    pub fn is_recent(&self, now: Time) -> bool {
        now.since(self.at).max(self.at.since(now)) < MovedFrom::MAX_AGE
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn moved_from_keeps_its_format() {
        let text = "2026-01-02T03:04:05.678Z node-a node-b";
        assert_eq!(MovedFrom::read(text).unwrap().encode(), text);
    }

    #[test]
    fn a_forged_moved_from_is_bounded_and_is_no_surge() {
        let forged = MovedFrom::read(&format!("9999-01-01T00:00:00Z{}", " a".repeat(100_000))).unwrap();
        assert_eq!(forged.nodes.len(), MovedFrom::MAX_NODES);
        assert!(!forged.is_recent(Time::default()));
        assert!(forged.is_recent(forged.at) && !forged.is_recent(forged.at + MovedFrom::MAX_AGE));
    }

    #[test]
    fn a_node_is_draining_by_any_of_the_signs_and_by_no_other() {
        let draining = |node| Node::from(serde_json::from_value::<Object>(node).unwrap()).draining.is_some();
        let tainted = |key| json!({"spec": {"taints": [{"key": key}]}});
        assert!(
            draining(json!({"spec": {"unschedulable": true}}))
                && draining(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}))
        );
        assert!(TAINTS[1..].iter().all(|key| draining(tainted(*key))));
        assert!(!draining(tainted("DeletionCandidateOfClusterAutoscaler")) && !draining(tainted(CORDON)));
    }
}
