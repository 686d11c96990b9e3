//! An object of any kind: where it lives, and the metadata that Helm puts on it.

use std::fmt;

use serde_json::{Value, json};

pub use crate::model::helm::RELEASE_NAME;
use crate::{
    cluster::{Cluster, Collection, Error},
    model::text,
};

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

#[derive(Clone)]
pub struct Address {
    pub collection: Collection,
    pub name: String,
}

impl Address {
    pub async fn read(&self, cluster: &Cluster) -> Result<Option<Value>, Error> {
        cluster.get_opt(&self.collection, &self.name).await
    }
}

/// Two addresses are equal if they name the same object, in whichever API version.
impl PartialEq for Address {
    fn eq(&self, other: &Address) -> bool {
        self.name == other.name
            && self.collection.namespace == other.collection.namespace
            && self.collection.resource.kind == other.collection.resource.kind
            && self.collection.resource.group == other.collection.resource.group
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.collection.resource.kind.to_ascii_lowercase(), self.name.escape_debug())
    }
}

/// An object with its address. It has no `Debug`, as it may be a Secret.
pub struct Addressed {
    pub address: Address,
    pub value: Value,
}

pub fn find<'a>(objects: &'a [Addressed], address: &Address) -> Option<&'a Value> {
    objects.iter().find(|object| object.address == *address).map(|object| &object.value)
}

pub fn is_core(object: &Value, kind: &str) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == kind
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["annotations"][key])
}

/// What Helm adds to the metadata of every object of a release.
pub fn helm_metadata(release: &str, namespace: &str) -> Value {
    json!({"labels": {MANAGED_BY: "Helm"}, "annotations": {RELEASE_NAME: release, RELEASE_NAMESPACE: namespace}})
}

/// Lays `patch` over `target`, and replaces any value that is not a map.
pub fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (target, patch) => *target = patch.clone(),
    }
}
