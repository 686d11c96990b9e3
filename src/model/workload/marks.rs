//! The values that freshen writes into a pod template to make its controller replace the pods.
//!
//! They are normally annotations. But many charts render `annotations:` with nothing under it, and a
//! client-side apply, which is Argo CD's default, then deletes every annotation of the template or
//! reports it as drift. For such a workload the same values are written as labels. A template always
//! has labels, so an apply leaves alone those that the manifest does not name.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::WorkloadObject;
use crate::model::{Annotations, Digest, MovedFrom, Time, annotation, object::text_map};

/// This is kubectl's own key, so that other tools see an ordinary `kubectl rollout restart`.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// A node's name can be too long for a label's value, but always fits the prefix of a label's key. So
/// each node that the pods are moved from gets the label `NODE/freshen-moved-from: TIME`.
const MOVED_FROM_SUFFIX: &str = "/freshen-moved-from";

/// What a patch has to know about the template's metadata.
#[derive(Clone, Copy, Debug)]
pub struct MarkLocation {
    use_labels: bool,
    has_annotations: bool,
    has_marks_in_labels: bool,
}

impl MarkLocation {
    pub fn new(template: &Value, labels: &BTreeMap<String, String>, use_labels: bool) -> MarkLocation {
        let annotations = template["metadata"]["annotations"].as_object();
        MarkLocation {
            use_labels,
            has_annotations: annotations.is_some_and(|annotations| !annotations.is_empty()),
            has_marks_in_labels: labels.keys().any(|key| is_mark(key)),
        }
    }
}

/// Whether a label with this key is one that freshen writes.
pub fn is_mark(key: &str) -> bool {
    key == annotation::CHECKSUM || key == RESTARTED_AT || key.ends_with(MOVED_FROM_SUFFIX)
}

/// Hashes a template as its author wrote it. A restart by hand counts as a change, and one by the operator
/// or a surge does not.
pub fn hash_without_marks(template: &Value, pod_spec: Digest) -> Digest {
    let is_authors = |key: &str| key == RESTARTED_AT || !(is_mark(key) || key == annotation::MOVED_FROM);
    let metadata = ["labels", "annotations"].map(|field| text_map(&template["metadata"][field], is_authors));
    Digest::of([json!(metadata).to_string(), pod_spec.to_string()])
}

/// Reads the checksum of a template or a pod. A patch that writes one place clears the other, so both
/// are set only after a release that knew no labels has written the annotation. That one is newer.
pub fn read_checksum(annotations: &Annotations, labels: &BTreeMap<String, String>) -> Option<String> {
    annotations.get(annotation::CHECKSUM).or(labels.get(annotation::CHECKSUM)).cloned()
}

/// Reads the time of the last restart by hand.
pub fn read_restarted_at(template: &Value) -> Option<Time> {
    let metadata = &template["metadata"];
    let from_label =
        || Timestamp::from_millisecond(metadata["labels"][RESTARTED_AT].as_str()?.parse().ok()?).ok();
    let from_annotation = metadata["annotations"][RESTARTED_AT].as_str().and_then(|text| text.parse().ok());
    from_annotation.or_else(from_label).map(Time::from)
}

/// Reads the last surge of a template or a pod.
pub fn read_moved_from(annotations: &Annotations, labels: &BTreeMap<String, String>) -> Option<MovedFrom> {
    if let Some(text) = annotations.get(annotation::MOVED_FROM) {
        return MovedFrom::read(text);
    }
    let mut nodes = Vec::new();
    let mut latest = None;
    for (key, value) in labels {
        if let Some(node) = key.strip_suffix(MOVED_FROM_SUFFIX) {
            nodes.push(node.to_owned());
            latest = latest.max(value.parse::<i64>().ok());
        }
    }
    let at = Timestamp::from_millisecond(latest?).ok()?;
    Some(MovedFrom::new(at.into(), &nodes))
}

/// A label's value may not contain colons, so a time is written as milliseconds since 1970.
fn time_as_label(time: Time) -> String {
    Timestamp::from(time).as_millisecond().to_string()
}

/// One value in both of its forms.
struct Mark {
    annotation_key: &'static str,
    annotation_value: String,
    labels: Vec<(String, String)>,
    /// The keys of the labels that an earlier value may have left.
    earlier_labels: Vec<String>,
}

impl Mark {
    fn with_one_key(key: &'static str, annotation_value: String, label_value: String) -> Mark {
        Mark {
            annotation_key: key,
            annotation_value,
            labels: vec![(key.to_owned(), label_value)],
            earlier_labels: vec![key.to_owned()],
        }
    }
}

impl WorkloadObject {
    /// The merge patch with which the operator restarts the pods.
    pub fn checksum_patch(&self, checksum: &str) -> Value {
        self.mark_patch(Mark::with_one_key(annotation::CHECKSUM, checksum.into(), checksum.into()))
    }

    /// The merge patch that takes the template back to before the operator's first restart.
    pub fn checksum_removal_patch(&self) -> Value {
        let mut metadata = json!({});
        if self.mark_location.has_annotations {
            metadata["annotations"] = json!({annotation::CHECKSUM: null});
        }
        if self.mark_location.has_marks_in_labels {
            metadata["labels"] = json!({annotation::CHECKSUM: null});
        }
        self.template_metadata_patch(metadata)
    }

    /// The merge patch with which `freshen restart` restarts the pods.
    pub fn restarted_at_patch(&self, at: Time) -> Value {
        self.mark_patch(Mark::with_one_key(RESTARTED_AT, Timestamp::from(at).to_string(), time_as_label(at)))
    }

    /// Whether `spec` still has what [`WorkloadObject::restarted_at_patch`] wrote.
    pub fn has_restarted_at(&self, spec: &Value, at: Time) -> bool {
        let metadata = &self.id.kind.template(spec)["metadata"];
        metadata["annotations"][RESTARTED_AT] == Timestamp::from(at).to_string()
            || metadata["labels"][RESTARTED_AT] == time_as_label(at)
    }

    /// The merge patch that moves the pods off nodes that are being drained.
    pub fn moved_from_patch(&self, moved_from: &MovedFrom) -> Value {
        let label_key = |node: &String| format!("{node}{MOVED_FROM_SUFFIX}");
        let earlier_nodes = self.moved_from.iter().flat_map(|earlier| &earlier.nodes);
        self.mark_patch(Mark {
            annotation_key: annotation::MOVED_FROM,
            annotation_value: moved_from.encode(),
            labels: moved_from
                .nodes
                .iter()
                .map(|node| (label_key(node), time_as_label(moved_from.at)))
                .collect(),
            earlier_labels: earlier_nodes.map(label_key).collect(),
        })
    }

    /// In a merge patch, null removes a key. It also creates the surrounding map if that is missing,
    /// which a GitOps tool could report as drift, so null is sent only to a map that has entries.
    fn mark_patch(&self, mark: Mark) -> Value {
        let location = self.mark_location;
        let mut metadata = json!({});
        let mut labels = Map::new();
        if location.has_marks_in_labels {
            labels.extend(mark.earlier_labels.into_iter().map(|key| (key, Value::Null)));
        }
        if location.use_labels {
            labels.extend(mark.labels.into_iter().map(|(key, value)| (key, value.into())));
            if location.has_annotations {
                metadata["annotations"] = json!({mark.annotation_key: null});
            }
        } else {
            metadata["annotations"] = json!({mark.annotation_key: mark.annotation_value});
        }
        if !labels.is_empty() {
            metadata["labels"] = labels.into();
        }

        self.template_metadata_patch(metadata)
    }

    fn template_metadata_patch(&self, metadata: Value) -> Value {
        let mut patch = json!({"metadata": metadata});
        for field in self.id.kind.template.iter().rev() {
            patch = json!({*field: patch});
        }
        json!({"spec": patch})
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::model::{Object, kinds};

    /// A Deployment whose template has the `live` metadata, and was last applied with `applied`.
    fn deployment(applied: &Value, live: &Value) -> WorkloadObject {
        let spec = |metadata| json!({"template": {"metadata": metadata, "spec": {"containers": []}}});
        let manifest = json!({"spec": spec(applied)}).to_string();
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": manifest});
        let object = json!({"metadata": {"annotations": annotations}, "spec": spec(live)});
        WorkloadObject::reduce(&kinds::DEPLOYMENT, &Object::deserialize(object).unwrap())
    }

    fn patched(workload: &WorkloadObject) -> Value {
        workload.checksum_patch("new")["spec"]["template"]["metadata"].take()
    }

    #[test]
    fn the_checksum_is_a_label_only_if_an_apply_would_remove_an_annotation() {
        let checksum = json!({annotation::CHECKSUM: "new"});
        for (applied, place) in [
            (json!({}), "annotations"),
            (json!({"annotations": {"team": "blue"}}), "annotations"),
            (json!({"annotations": null}), "labels"),
            (json!({"annotations": {}}), "labels"),
        ] {
            assert_eq!(patched(&deployment(&applied, &json!({}))), json!({place: checksum}), "{applied}");
        }
    }

    #[test]
    fn a_checksum_is_read_from_either_place_and_moves_only_with_the_next_restart() {
        let [old, new, removed] =
            [json!("old"), json!("new"), Value::Null].map(|value| json!({annotation::CHECKSUM: value}));
        let to_label = deployment(&json!({"annotations": null}), &json!({"annotations": old}));
        let to_annotation = deployment(&json!({}), &json!({"labels": old}));
        assert_eq!([to_label.checksum.as_deref(), to_annotation.checksum.as_deref()], [Some("old"); 2]);
        assert_eq!(patched(&to_label), json!({"annotations": removed, "labels": new}));
        assert_eq!(patched(&to_annotation), json!({"annotations": new, "labels": removed}));
    }
}
