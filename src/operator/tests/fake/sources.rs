//! ConfigMaps and Secrets: what a test writes to them, and what a container reads from them.
//!
//! A test names one as `configmap/app` or `secret/db`, and in another namespace as `shop:secret/db`.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    pod::Pod,
    resource::{Key, Resource, split_namespace},
    store::{Store, rfc3339, timestamp},
    world::World,
};

/// What a container sees, by `source:key`.
pub type Values = BTreeMap<String, String>;

/// It comes between the name of a source and the rest of its copy's name.
pub const COPY_INFIX: &str = "-freshen-";

pub fn source_key(name: &str) -> Key {
    let (namespace, source) = split_namespace(name);
    match source.split_once('/') {
        Some(("configmap", name)) => Key::new(Resource::ConfigMap, namespace, name),
        Some(("secret", name)) => Key::new(Resource::Secret, namespace, name),
        _ => panic!("{name} names no source"),
    }
}

impl World {
    /// Sets one key, and creates the source if need be.
    pub fn edit(&mut self, name: &str, key: &str, value: &str) {
        let source = source_key(name);
        let stored = match source.resource {
            Resource::Secret => BASE64_STANDARD.encode(value),
            _ => value.to_owned(),
        };
        self.write_source(&source, |object| object["data"][key] = stored.into());
    }

    /// Replaces all of a ConfigMap's data in one write.
    pub fn set_data(&mut self, name: &str, data: Value) {
        self.write_source(&source_key(name), |object| object["data"] = data);
    }

    pub fn label_source(&mut self, name: &str, value: &str) {
        self.write_source(&source_key(name), |object| object["metadata"]["labels"]["note"] = value.into());
    }

    /// The value of one key, if the source exists.
    pub fn value(&self, name: &str, key: &str) -> Option<String> {
        let source = source_key(name);
        Some(decode(source.resource, &self.store.get(&source)?["data"][key]))
    }

    /// What a pod would read from the sources themselves if it started now. `None` if a source that it needs is missing.
    pub fn current_values(&self, pod: &Pod) -> Option<Values> {
        read_through(&self.store, &pod.key.namespace, &pod.manifest["spec"], source_of).ok()
    }

    pub fn put_source(&mut self, name: &str, object: Value) {
        self.store.put(&source_key(name), object);
    }

    pub fn delete(&mut self, name: &str) {
        self.store.delete(&source_key(name));
    }

    fn write_source(&mut self, source: &Key, change: impl FnOnce(&mut Value)) {
        self.create_namespace(&source.namespace);
        let before = self.store.get(source);
        let mut object = before.cloned().unwrap_or_default();
        change(&mut object);
        if before != Some(&object) {
            let time = rfc3339(timestamp(self.store.now));
            object["metadata"]["managedFields"] =
                json!([{"manager": "kubectl", "operation": "Update", "time": time}]);
            self.store.put(source, object);
        }
    }
}

/// What a pod would read if it started now, or the source whose absence would keep it from starting.
pub fn read(store: &Store, namespace: &str, pod_spec: &Value) -> Result<Values, Key> {
    read_through(store, namespace, pod_spec, |name| name)
}

fn source_of(name: &str) -> &str {
    name.split_once(COPY_INFIX).map_or(name, |(source, _)| source)
}

/// `resolve` gives the name of the object to read for a name in the spec.
fn read_through(
    store: &Store,
    namespace: &str,
    pod_spec: &Value,
    resolve: fn(&str) -> &str,
) -> Result<Values, Key> {
    let mut values = Values::new();
    for (resource, name, optional) in references(pod_spec) {
        let source = Key::new(resource, namespace, resolve(name));
        let Some(object) = store.get(&source) else {
            if optional {
                continue;
            }
            return Err(source);
        };
        for (key, stored) in object["data"].as_object().into_iter().flatten() {
            values.insert(format!("{}:{key}", source_of(name)), decode(resource, stored));
        }
    }
    Ok(values)
}

fn decode(resource: Resource, stored: &Value) -> String {
    let stored = stored.as_str().unwrap();
    match resource {
        Resource::Secret => String::from_utf8(BASE64_STANDARD.decode(stored).unwrap()).unwrap(),
        _ => stored.to_owned(),
    }
}

/// The sources in `envFrom` and in mounted volumes, and whether each is optional.
fn references(pod_spec: &Value) -> Vec<(Resource, &str, bool)> {
    let mut candidates = Vec::new();
    for container in items(&pod_spec["containers"]) {
        for from in items(&container["envFrom"]) {
            candidates.push((Resource::ConfigMap, &from["configMapRef"], "name"));
            candidates.push((Resource::Secret, &from["secretRef"], "name"));
        }
        for volume in items(&pod_spec["volumes"]) {
            if items(&container["volumeMounts"]).iter().any(|mount| mount["name"] == volume["name"]) {
                candidates.push((Resource::ConfigMap, &volume["configMap"], "name"));
                candidates.push((Resource::Secret, &volume["secret"], "secretName"));
            }
        }
    }
    let mut references = Vec::new();
    for (resource, reference, name_field) in candidates {
        if let Some(name) = reference[name_field].as_str() {
            references.push((resource, name, reference["optional"] == true));
        }
    }
    references
}

pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}
