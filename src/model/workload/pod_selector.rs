//! How to find the pods that belong to a workload.

use serde_json::Value;

use crate::model::{
    Kind, Object,
    kinds::Ownership,
    object::{items, text, text_map},
};

/// The longest name that a ReplicaSet can have.
const MAX_NAME_LENGTH: usize = 253;

/// A label selector narrows the list of pods, and then each pod's owner is checked: a selector alone
/// can match the pods of another workload.
#[derive(Clone, Debug)]
pub struct PodSelector {
    /// The label selector, in the form that the API takes.
    pub selector: String,
    ownership: Ownership,
    /// The workload's UID or name, whichever `ownership` compares.
    owner: String,
    /// The pods of a second workload that count as well. See [`PodSelector::union`].
    also: Option<Box<PodSelector>>,
}

impl PodSelector {
    pub(super) fn new(kind: &Kind, object: &Object) -> PodSelector {
        let Object { metadata, spec, .. } = object;
        let (selector, owner) = match kind.ownership {
            Ownership::Direct => (label_selector(&spec["selector"]), &metadata.uid),
            Ownership::Revision(_) => (label_selector(&spec["selector"]), &metadata.name),
            Ownership::Label(label) => (format!("{label}={}", metadata.name), &metadata.name),
        };
        PodSelector { selector, ownership: kind.ownership, owner: owner.clone(), also: None }
    }

    /// Selects the pods of both workloads. A label selector cannot say "or", so the result has only
    /// the `key=value` requirements that the two share.
    pub(super) fn union(&self, other: &PodSelector) -> PodSelector {
        let is_shared = |requirement: &&str| {
            requirement.contains('=') && other.selector.split(',').any(|theirs| theirs == *requirement)
        };
        let shared: Vec<_> = self.selector.split(',').filter(is_shared).collect();
        PodSelector { selector: shared.join(","), also: Some(Box::new(other.clone())), ..self.clone() }
    }

    pub fn contains(&self, pod: &Object) -> bool {
        self.owns(pod) || self.also.as_ref().is_some_and(|other| other.owns(pod))
    }

    fn owns(&self, pod: &Object) -> bool {
        let Some(controller) = pod.metadata.controller() else {
            return false;
        };
        let labels = &pod.metadata.labels;
        match self.ownership {
            Ownership::Direct => controller.uid == self.owner,
            Ownership::Label(label) => labels.get(label) == Some(&self.owner),
            Ownership::Revision(label) => {
                labels.get(label).is_some_and(|hash| self.is_own_replica_set(&controller.name, hash))
            }
        }
    }

    /// A Deployment `web` names its ReplicaSets `web-HASH`.
    fn is_own_replica_set(&self, name: &str, hash: &str) -> bool {
        let Some(prefix) = name.strip_suffix(hash).and_then(|rest| rest.strip_suffix('-')) else {
            return false;
        };
        // Kubernetes shortens the prefix if the name would be too long.
        let is_shortened = name.len() == MAX_NAME_LENGTH && self.owner.starts_with(prefix);
        prefix == self.owner || is_shortened
    }
}

/// Turns a `spec.selector` into the text of a `labelSelector` parameter.
fn label_selector(selector: &Value) -> String {
    // A ReplicationController's selector is a plain map of labels.
    let is_plain_map = selector.get("matchLabels").is_none() && selector.get("matchExpressions").is_none();
    let labels = if is_plain_map { selector } else { &selector["matchLabels"] };

    let mut requirements = Vec::new();
    for (key, value) in text_map(labels, |_| true) {
        requirements.push(format!("{key}={value}"));
    }
    for expression in items(&selector["matchExpressions"]) {
        let key = text(&expression["key"]);
        let values = items(&expression["values"]).iter().map(text).collect::<Vec<_>>().join(",");
        requirements.push(match text(&expression["operator"]) {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "DoesNotExist" => format!("!{key}"),
            _ => key.to_owned(),
        });
    }
    requirements.join(",")
}
