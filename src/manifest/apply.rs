//! What applying a ConfigMap or Secret would make of the one in the cluster.

use serde_json::Value;

use super::Entry;
use crate::model::{items, text};

/// An apply removes only the keys that an earlier apply set. Those of other writers stay.
pub fn apply_over(entry: &mut Entry, live: &Value) {
    let appliers = items(&live["metadata"]["managedFields"]).iter();
    let appliers = appliers.filter(|it| {
        it["operation"] == "Apply" || matches!(text(&it["manager"]), "kubectl-client-side-apply" | "helm")
    });
    let was_applied = |key: &str| {
        appliers.clone().any(|it| {
            ["f:data", "f:binaryData", "f:stringData"]
                .iter()
                .any(|field| it["fieldsV1"][field].get(format!("f:{key}")).is_some())
        })
    };
    for field in ["data", "binaryData"] {
        for (key, value) in live[field].as_object().into_iter().flatten() {
            if !was_applied(key)
                && ["data", "binaryData", "stringData"]
                    .iter()
                    .all(|field| entry.value[field].get(key).is_none())
            {
                entry.value[field][key] = value.clone();
            }
        }
    }
    entry.value["metadata"]["uid"] = live["metadata"]["uid"].clone();
    for (key, value) in live["metadata"]["annotations"].as_object().into_iter().flatten() {
        if let Some(annotations) = entry.value["metadata"]
            .as_object_mut()
            .map(|metadata| metadata.entry("annotations").or_insert(Value::Null))
            && (annotations.is_null() || annotations.is_object())
            && annotations.get(key).is_none()
        {
            annotations[key] = value.clone();
        }
    }
}
