//! What applying a ConfigMap or Secret would make of the one in the cluster.
//!
//! An apply removes a key that the file lacks only if an earlier apply set it. Each tool remembers that in its
//! own way: a client-side apply in an annotation, whoever has edited the key since, and the others in `managedFields`.

use serde_json::Value;

use super::Entry;
use crate::model::{items, text};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// `stringData` is never stored. The API server copies it into `data`, where no later apply removes it.
const STORED_FIELDS: [&str; 2] = ["data", "binaryData"];

/// Adds to `entry` what the apply would keep of `live`. Returns the data keys that stay although the file lacks them.
pub fn apply_over(entry: &mut Entry, live: &Value) -> Vec<String> {
    let applied = EarlierApplies::of(live);
    let file = entry.value.clone();
    let mut kept_keys = Vec::new();
    for field in STORED_FIELDS {
        // A client-side apply sends a patch, in which a key with no value is a deletion.
        if applied.last_applied.is_some()
            && let Some(Value::Object(data)) = entry.value.get_mut(field)
        {
            data.retain(|_, value| !value.is_null());
        }
        for (key, value) in live[field].as_object().into_iter().flatten() {
            let is_in_file =
                ["data", "binaryData", "stringData"].iter().any(|field| file[field].get(key).is_some());
            if !is_in_file && !applied.would_remove(&file, &[field], key) {
                set(&mut entry.value, &[field, key], value);
                kept_keys.push(key.clone());
            }
        }
    }
    for (key, value) in live["metadata"]["annotations"].as_object().into_iter().flatten() {
        let is_in_file = file["metadata"]["annotations"].get(key).is_some();
        if !is_in_file && !applied.would_remove(&file, &["metadata", "annotations"], key) {
            set(&mut entry.value, &["metadata", "annotations", key], value);
        }
    }
    // A Secret's digests are keyed by its UID, so the two versions compare only under the same one.
    set(&mut entry.value, &["metadata", "uid"], &live["metadata"]["uid"]);
    kept_keys
}

struct EarlierApplies<'a> {
    /// The manifest of the last client-side apply, if there was one.
    last_applied: Option<Value>,
    managed_fields: &'a [Value],
}

impl<'a> EarlierApplies<'a> {
    fn of(live: &'a Value) -> EarlierApplies<'a> {
        let metadata = &live["metadata"];
        EarlierApplies {
            last_applied: serde_json::from_str(text(&metadata["annotations"][LAST_APPLIED])).ok(),
            managed_fields: items(&metadata["managedFields"]),
        }
    }

    /// Whether applying `file`, whose map at `path` lacks `key`, removes that key.
    fn would_remove(&self, file: &Value, path: &[&str], key: &str) -> bool {
        if let Some(last_applied) = &self.last_applied {
            let map_before = lookup(last_applied, path);
            // When a data map leaves the manifest, kubectl deletes all of it, with the keys of other writers.
            let is_map_dropped = path.len() == 1 && map_before.is_object() && lookup(file, path).is_null();
            if map_before.get(key).is_some() || is_map_dropped {
                return true;
            }
        }
        self.managed_fields.iter().any(|entry| self.is_applier(entry) && manages(entry, path, key))
    }

    fn is_applier(&self, entry: &Value) -> bool {
        let manager = text(&entry["manager"]);
        if manager == "helm" {
            return true;
        }
        // Where kubectl applies the object, any other server-side applier is a controller with keys of its own.
        entry["operation"] == "Apply" && (manager == "kubectl" || self.last_applied.is_none())
    }
}

fn manages(managed_fields_entry: &Value, path: &[&str], key: &str) -> bool {
    let mut fields = &managed_fields_entry["fieldsV1"];
    for name in path {
        fields = &fields[format!("f:{name}")];
    }
    fields.get(format!("f:{key}")).is_some()
}

fn lookup<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |value, name| &value[name])
}

/// Adds the maps that are missing on the way. It does nothing where the file has something else in a map's place.
fn set(object: &mut Value, path: &[&str], new: &Value) {
    let mut value = object;
    for &name in path {
        if !value.is_object() && !value.is_null() {
            return;
        }
        value = &mut value[name];
    }
    *value = new.clone();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::{documents, entries};

    fn applied(file: &str, live: &Value) -> Value {
        let file = format!("{{apiVersion: v1, kind: ConfigMap, {file}}}");
        let mut entry = entries(documents(&file).next().unwrap().unwrap(), "here").unwrap().remove(0);
        apply_over(&mut entry, live);
        entry.value
    }

    fn owner(manager: &str, operation: &str, key: &str) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": {"f:data": {format!("f:{key}"): {}}}})
    }

    #[test]
    fn a_client_side_apply_goes_by_the_last_applied_manifest() {
        let last =
            json!({"metadata": {"annotations": {"freshen.dev/ignore": "true"}}, "data": {"patched": "1"}});
        let live = json!({
            "metadata": {
                "annotations": {LAST_APPLIED: last.to_string(), "freshen.dev/ignore": "true", "note": "x"},
                "managedFields": [owner("kubectl-patch", "Update", "patched"), owner("injector", "Apply", "theirs")],
            },
            "data": {"patched": "2", "theirs": "1"},
        });
        let after = applied("data: {a: b}", &live);
        assert_eq!(after["data"], json!({"a": "b", "theirs": "1"}));
        assert_eq!(after["metadata"]["annotations"]["freshen.dev/ignore"], Value::Null);
        assert_eq!(after["metadata"]["annotations"]["note"], "x");
        assert_eq!(applied("data: {a: b, theirs: null}", &live)["data"], json!({"a": "b"}));
    }

    #[test]
    fn other_appliers_go_by_the_managed_fields() {
        for applier in [owner("helm", "Update", "old"), owner("kustomize-controller", "Apply", "old")] {
            let live = json!({
                "metadata": {"managedFields": [applier, owner("kubectl-patch", "Update", "patched")]},
                "data": {"old": "1", "patched": "2"},
            });
            assert_eq!(applied("data: {a: b}", &live)["data"], json!({"a": "b", "patched": "2"}));
        }
    }
}
