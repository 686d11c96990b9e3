//! etcd: every version of every object.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use super::resource::{Key, Resource};

/// Every test begins at noon on Monday, 5 January 2026.
const START: Timestamp = Timestamp::constant(1_767_614_400, 0);

pub fn timestamp(time: Duration) -> Timestamp {
    START + time
}

/// Formats a time as Kubernetes does, in whole seconds.
pub fn rfc3339(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// One write to one object.
pub struct Write {
    pub version: u64,
    pub time: Duration,
    /// The object after the write. For a deletion, this is its last state.
    pub object: Value,
    pub deleted: bool,
    /// The write that this one replaced, unless it created the object.
    pub previous: Option<Rc<Write>>,
}

#[derive(Clone, Default)]
pub struct Store {
    pub now: Duration,
    /// The latest resourceVersion.
    pub version: u64,
    /// The latest resourceVersion of ConfigMaps and Secrets, if they have an etcd of their own, as with
    /// `--etcd-servers-overrides`.
    pub second_etcd_version: Option<u64>,
    /// Counts the writes to both.
    pub writes: u64,
    by_object: BTreeMap<Key, Vec<Rc<Write>>>,
    by_resource: BTreeMap<Resource, Vec<Rc<Write>>>,
    /// For each resource, the oldest version that can still be listed or watched from.
    compacted: BTreeMap<Resource, u64>,
}

impl Store {
    /// The latest version of the etcd that holds `resource`.
    pub fn version_of(&self, resource: Resource) -> u64 {
        match self.second_etcd_version {
            Some(version) if resource.is_source() => version,
            _ => self.version,
        }
    }

    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.latest(key).map(|write| &write.object)
    }

    /// The objects as they were at `version`, in one namespace or in all.
    pub fn list(&self, resource: Resource, namespace: Option<&str>, version: u64) -> Vec<&Value> {
        let first = Key::new(resource, namespace.unwrap_or_default(), "");
        let mut objects = Vec::new();
        for (key, writes) in self.by_object.range(first..) {
            if key.resource != resource || namespace.is_some_and(|namespace| namespace != key.namespace) {
                break;
            }
            if let Some(write) = writes.iter().rfind(|write| write.version <= version)
                && !write.deleted
            {
                objects.push(&write.object);
            }
        }
        objects
    }

    /// Every write to a resource, oldest first.
    pub fn history(&self, resource: Resource) -> &[Rc<Write>] {
        self.by_resource.get(&resource).map_or(&[], Vec::as_slice)
    }

    pub fn is_compacted(&self, resource: Resource, version: u64) -> bool {
        self.compacted.get(&resource).is_some_and(|oldest| version < *oldest)
    }

    /// Forgets the past of a resource, as etcd does after five minutes.
    pub fn compact(&mut self, resource: Resource) {
        self.compacted.insert(resource, self.version_of(resource));
    }

    /// Creates or replaces an object, and fills in what the API server would. A write that changes
    /// nothing gets no new version.
    pub fn put(&mut self, key: &Key, mut object: Value) {
        match self.get(key) {
            Some(before) if *before == object => return,
            Some(before) => {
                for field in ["uid", "creationTimestamp"] {
                    object["metadata"][field] = before["metadata"][field].clone();
                }
                if let Some(generation) = before["metadata"]["generation"].as_u64() {
                    let raised = raises_generation(key.resource, before, &object);
                    object["metadata"]["generation"] = (generation + u64::from(raised)).into();
                }
            }
            None => {
                object["metadata"]["uid"] = format!("uid-{}", self.writes).into();
                object["metadata"]["creationTimestamp"] = rfc3339(timestamp(self.now)).into();
            }
        }
        object["apiVersion"] = key.resource.api_version().into();
        object["kind"] = key.resource.kind().into();
        object["metadata"]["name"] = key.name.as_str().into();
        if key.resource.is_namespaced() {
            object["metadata"]["namespace"] = key.namespace.as_str().into();
        }
        self.append(key, object, false);
    }

    pub fn update(&mut self, key: &Key, change: impl FnOnce(&mut Value)) {
        let mut object = self.get(key).unwrap_or_else(|| panic!("{key:?} does not exist")).clone();
        change(&mut object);
        self.put(key, object);
    }

    pub fn delete(&mut self, key: &Key) {
        if let Some(object) = self.get(key).cloned() {
            self.append(key, object, true);
        }
    }

    fn latest(&self, key: &Key) -> Option<&Rc<Write>> {
        self.by_object.get(key)?.last().filter(|write| !write.deleted)
    }

    fn append(&mut self, key: &Key, mut object: Value, deleted: bool) {
        self.writes += 1;
        match &mut self.second_etcd_version {
            Some(version) if key.resource.is_source() => *version += 1,
            _ => self.version += 1,
        }
        let version = self.version_of(key.resource);
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let previous = self.latest(key).cloned();
        let write = Rc::new(Write { version, time: self.now, object, deleted, previous });
        self.by_object.entry(key.clone()).or_default().push(Rc::clone(&write));
        self.by_resource.entry(key.resource).or_default().push(write);
    }
}

/// An annotation raises a Deployment's generation too, since it is copied to the ReplicaSet.
fn raises_generation(resource: Resource, before: &Value, after: &Value) -> bool {
    let annotated = before["metadata"]["annotations"] != after["metadata"]["annotations"];
    before["spec"] != after["spec"] || (resource == Resource::Deployment && annotated)
}
