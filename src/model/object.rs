//! Any Kubernetes object as it arrives, without the parts that are large or may hold Secret values.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{SmallMap, Time, Writers, dialect, helm, small_map::tight, writers::ManagedFieldsEntry};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub type Annotations = SmallMap<String, String>;

/// A `resourceVersion`. Kubernetes promises their order only within one resource, such as ConfigMaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ResourceVersion(pub u64);

impl ResourceVersion {
    /// Text that is not a number gives 0, which is older than any version.
    pub fn parse(text: &str) -> ResourceVersion {
        ResourceVersion(text.parse().unwrap_or_default())
    }
}

impl fmt::Display for ResourceVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "WireObject")]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
}

impl Object {
    /// The entry of `status.conditions` with this type, or null.
    pub fn condition(&self, condition_type: &str) -> &Value {
        let mut conditions = items(&self.status["conditions"]).iter();
        conditions.find(|condition| condition["type"] == condition_type).unwrap_or(&Value::Null)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "WireMetadata")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub version: ResourceVersion,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: BTreeMap<String, String>,
    /// Only the annotations that freshen reads. kubectl's last-applied one can hold Secret values.
    pub annotations: Annotations,
    pub owner_references: Vec<Owner>,
    /// The manifest that was last applied has `annotations:` in its pod template with nothing under it.
    /// The next client-side apply would remove an annotation that freshen put there.
    pub applies_empty_pod_annotations: bool,
    /// It is empty unless the object is a source.
    pub writers: Writers,
    last_written: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
}

impl Metadata {
    pub fn named(namespace: &str, name: &str) -> Metadata {
        Metadata { namespace: namespace.into(), name: name.into(), ..Metadata::default() }
    }

    /// The latest time in `managedFields`. It is only a hint: a label edit moves it, and removing a key
    /// does not.
    pub fn last_written(&self) -> Option<Time> {
        self.last_written
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireObject {
    metadata: WireMetadata,
    spec: Value,
    status: Value,
}

/// Metadata as the API server or a manifest has it. A manifest may have null for any field, and the
/// API server accepts times that jiff does not. Neither must fail a whole list.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMetadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Value,
    generation: Option<i64>,
    creation_timestamp: Value,
    deletion_timestamp: Value,
    deletion_grace_period_seconds: Value,
    labels: Value,
    annotations: Value,
    owner_references: Option<Vec<Owner>>,
    managed_fields: Option<Vec<ManagedFieldsEntry>>,
}

impl From<WireObject> for Object {
    fn from(wire: WireObject) -> Object {
        // ConfigMaps and Secrets have no `spec`, so their last applied manifests are never parsed.
        let applies_empty_pod_annotations = wire.spec.is_object()
            && serde_json::from_str::<Value>(text(&wire.metadata.annotations[LAST_APPLIED]))
                .is_ok_and(|manifest| has_empty_pod_annotations(&manifest["spec"]));
        let metadata = Metadata { applies_empty_pod_annotations, ..wire.metadata.into() };
        Object { metadata, spec: wire.spec, status: wire.status }
    }
}

/// Looks for a pod template at any depth, since a custom kind can keep its template anywhere.
fn has_empty_pod_annotations(value: &Value) -> bool {
    let Some(fields) = value.as_object() else {
        return false;
    };
    if !value["spec"]["containers"].is_array() {
        return fields.values().any(has_empty_pod_annotations);
    }
    match value["metadata"].get("annotations") {
        Some(Value::Null) => true,
        Some(Value::Object(annotations)) => annotations.is_empty(),
        _ => false,
    }
}

impl From<WireMetadata> for Metadata {
    fn from(wire: WireMetadata) -> Metadata {
        let time = |value: &Value| Time::deserialize(value).ok();
        let is_read = |key: &str| key == helm::RELEASE_NAME || dialect::is_mentioned(key);
        Metadata {
            name: wire.name.unwrap_or_default(),
            namespace: wire.namespace.unwrap_or_default(),
            uid: wire.uid.unwrap_or_default(),
            version: ResourceVersion::parse(text(&wire.resource_version)),
            generation: wire.generation,
            creation_timestamp: time(&wire.creation_timestamp),
            deletion_timestamp: time(&wire.deletion_timestamp),
            deletion_grace_period_seconds: wire.deletion_grace_period_seconds.as_i64(),
            labels: text_map(&wire.labels, |_| true),
            annotations: tight(text_map(&wire.annotations, is_read)),
            owner_references: wire.owner_references.unwrap_or_default(),
            applies_empty_pod_annotations: false,
            last_written: wire.managed_fields.iter().flatten().filter_map(ManagedFieldsEntry::time).max(),
            writers: Writers::new(wire.managed_fields.as_deref().unwrap_or_default()),
        }
    }
}

/// The items of an array. Any other value has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string. Any other value gives the empty string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The entries of a map whose keys are `wanted`, as text. A manifest may leave `true` or `3` unquoted.
pub fn text_map(map: &Value, wanted: fn(&str) -> bool) -> BTreeMap<String, String> {
    let mut entries = BTreeMap::new();
    for (key, value) in map.as_object().into_iter().flatten() {
        if !wanted(key) {
            continue;
        }
        let value = match value {
            Value::Null | Value::String(_) => text(value).to_owned(),
            other => other.to_string(),
        };
        entries.insert(key.clone(), value);
    }
    entries
}

/// For `#[serde(deserialize_with)]`: reads null as the type's default.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
