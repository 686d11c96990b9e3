//! Any object as it arrives, less the parts that are large or that may hold Secret values.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{SmallMap, Time, dialect, helm, small_map::tight};

pub type Annotations = SmallMap<String, String>;

/// A `resourceVersion`. Writes to one etcd are ordered by it, whatever their kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ResourceVersion(pub u64);

impl ResourceVersion {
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
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[serde(deserialize_with = "or_default")]
    pub namespace: String,
    #[serde(deserialize_with = "or_default")]
    pub uid: String,
    #[serde(rename = "resourceVersion", deserialize_with = "version")]
    pub version: ResourceVersion,
    pub generation: Option<i64>,
    #[serde(deserialize_with = "time")]
    pub creation_timestamp: Option<Time>,
    #[serde(deserialize_with = "time")]
    pub deletion_timestamp: Option<Time>,
    #[serde(deserialize_with = "labels")]
    pub labels: BTreeMap<String, String>,
    /// Only those that a dialect reads. kubectl's last-applied one holds Secret values.
    #[serde(deserialize_with = "annotations")]
    pub annotations: Annotations,
    #[serde(deserialize_with = "or_default")]
    pub owner_references: Vec<Owner>,
    #[serde(deserialize_with = "or_default")]
    managed_fields: Vec<Touch>,
}

#[derive(Clone, Debug, Deserialize)]
struct Touch {
    #[serde(default, deserialize_with = "time")]
    time: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    #[serde(rename = "apiVersion")]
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

    /// Only a hint: a label edit moves it, and removing a key does not.
    pub fn last_written(&self) -> Option<Time> {
        self.managed_fields.iter().filter_map(|touch| touch.time).max()
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }
}

/// The items of an array, and none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string, and none for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The entries of a map whose keys are `wanted`, as text. Manifests may leave `true` or `3` unquoted.
pub fn text_map(map: &Value, wanted: fn(&str) -> bool) -> BTreeMap<String, String> {
    let entries = map.as_object().into_iter().flatten().filter(|(key, _)| wanted(key));
    entries
        .map(|(key, value)| match value {
            Value::Null | Value::String(_) => (key.clone(), text(value).to_owned()),
            other => (key.clone(), other.to_string()),
        })
        .collect()
}

pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// The API server takes times that jiff does not, and one object must not fail a whole list.
fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Time>, D::Error> {
    Value::deserialize(from).map(|value| Time::deserialize(value).ok())
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<ResourceVersion, D::Error> {
    Value::deserialize(from).map(|value| ResourceVersion::parse(text(&value)))
}

fn labels<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    Value::deserialize(from).map(|map| text_map(&map, |_| true))
}

fn annotations<'de, D: Deserializer<'de>>(from: D) -> Result<Annotations, D::Error> {
    Value::deserialize(from)
        .map(|map| tight(text_map(&map, |key| key == helm::RELEASE_NAME || dialect::is_mentioned(key))))
}
