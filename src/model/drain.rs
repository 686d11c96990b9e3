//! Nodes that are being emptied, and what bears on moving a pod off one.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::{Object, Time, items, text};

const CORDON: &str = "node.kubernetes.io/unschedulable";
/// The cordon, Karpenter's since and before its version 1, and the cluster autoscaler's.
const TAINTS: [&str; 4] =
    [CORDON, "karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];

/// A set of those taints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Taints([bool; TAINTS.len()]);

impl Taints {
    pub const CORDON: Taints = Taints([true, false, false, false]);

    /// Whether a pod that tolerates these could still be put on a node that has `taints`.
    pub fn cover(self, taints: Taints) -> bool {
        taints != Taints::default()
            && self.0.iter().zip(taints.0).all(|(tolerated, present)| *tolerated || !present)
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// None unless it is being emptied.
    pub draining: Option<Taints>,
}

impl From<Object> for Node {
    fn from(Object { metadata, spec, .. }: Object) -> Node {
        // The cordon's own taint lags behind the field, both ways.
        let has = |key| {
            if key == CORDON {
                spec["unschedulable"] == true
            } else {
                items(&spec["taints"]).iter().any(|taint| taint["key"] == key)
            }
        };
        let taints = Taints(TAINTS.map(has));
        Node {
            name: metadata.name,
            draining: (taints != Taints::default() || metadata.deletion_timestamp.is_some())
                .then_some(taints),
        }
    }
}

/// Where a template lets its pods go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// To one named node only.
    pub pinned: bool,
    pub tolerated: Taints,
}

impl Placement {
    pub fn of(spec: &Value) -> Placement {
        const HOST: &str = "kubernetes.io/hostname";
        let terms = items(
            &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"],
        );
        let names_one = |rule: &Value| {
            matches!(text(&rule["key"]), HOST | "metadata.name")
                && rule["operator"] == "In"
                && items(&rule["values"]).len() == 1
        };
        let by_affinity = matches!(terms, [term] if items(&term["matchExpressions"]).iter().chain(items(&term["matchFields"])).any(names_one));
        let tolerates = |key| {
            items(&spec["tolerations"]).iter().any(|it| {
                let names = it["key"] == key || text(&it["key"]).is_empty() && it["operator"] == "Exists";
                names && matches!(text(&it["effect"]), "" | "NoSchedule")
            })
        };
        Placement {
            pinned: by_affinity
                || !text(&spec["nodeName"]).is_empty()
                || spec["nodeSelector"].get(HOST).is_some(),
            tolerated: Taints(TAINTS.map(tolerates)),
        }
    }
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug)]
pub struct Pdb {
    pub name: String,
    selector: Option<Selector>,
    /// It would allow no eviction even if all its pods were healthy.
    pub leaves_no_room: bool,
}

impl From<&Object> for Pdb {
    fn from(Object { metadata, spec, status }: &Object) -> Pdb {
        let selector = Option::<LabelSelector>::deserialize(&spec["selector"])
            .ok()
            .flatten()
            .and_then(|selector| selector.try_into().ok());
        let (needed, expected) = (status["desiredHealthy"].as_i64(), status["expectedPods"].as_i64());
        Pdb {
            name: metadata.name.clone(),
            selector,
            leaves_no_room: expected > Some(0) && needed >= expected,
        }
    }
}

impl Pdb {
    pub fn covers(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

/// What a namespace holds that bears on moving its pods.
#[derive(Clone, Debug, Default)]
pub struct DrainConstraints {
    pub budgets: Vec<Pdb>,
    /// The claims that only one node can mount at a time.
    pub exclusive_claims: Vec<String>,
}

/// The template annotation through which a workload is surged: the time, then the nodes it is to leave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MovedFrom {
    pub at: Time,
    pub nodes: Vec<String>,
}

impl MovedFrom {
    const MOST_NODES: usize = 16;

    pub fn new<'a>(at: Time, nodes: impl IntoIterator<Item = &'a String>) -> MovedFrom {
        MovedFrom { at, nodes: nodes.into_iter().take(MovedFrom::MOST_NODES).cloned().collect() }
    }

    pub fn read(text: &str) -> Option<MovedFrom> {
        let mut words = text.split_whitespace();
        Some(MovedFrom {
            at: words.next()?.parse::<jiff::Timestamp>().ok()?.into(),
            nodes: words.map(str::to_owned).collect(),
        })
    }

    pub fn encode(&self) -> String {
        format!("{} {}", jiff::Timestamp::from(self.at), self.nodes.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_departure_keeps_its_format() {
        let text = "2026-01-02T03:04:05.678Z node-a node-b";
        assert_eq!(MovedFrom::read(text).unwrap().encode(), text);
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
