//! Who owns which fields of an object, and the move from its authors to Helm.

use serde_json::{Value, json};

use super::{fields, object::merge};
use crate::{
    cluster::MANAGER,
    model::{items, text},
};

pub const HELM: &str = "helm";

/// Managers that write whole objects for a person.
const CREATORS: [&str; 7] = [
    HELM,
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-expose",
    "kubectl-replace",
    "before-first-apply",
];
/// Managers through which a person edits, besides `kubectl-*`. Lens calls itself `node-fetch`.
const EDITORS: [&str; 6] = ["oc", "k9s", "node-fetch", "dashboard", "headlamp", "Mozilla"];
const CONTROL_PLANE: [&str; 4] = ["kube-controller-manager", "kube-apiserver", "kubelet", "k3s"];

/// An object's `managedFields`. Each entry is either an author's, whose fields go into the chart, or a controller's.
pub struct Owners<'a> {
    entries: &'a [Value],
    /// If no known tool made the object, as when Terraform did, this is the manager with the most fields.
    presumed_creator: Option<&'a str>,
}

fn manager(entry: &Value) -> &str {
    text(&entry["manager"])
}

impl<'a> Owners<'a> {
    pub fn of(object: &'a Value) -> Owners<'a> {
        let entries = items(&object["metadata"]["managedFields"]);
        let writers: Vec<_> = entries
            .iter()
            .filter(|entry| entry["subresource"].is_null() && manager(entry) != MANAGER)
            .collect();
        if writers.iter().any(|entry| CREATORS.contains(&manager(entry))) {
            return Owners { entries, presumed_creator: None };
        }
        let largest = writers.into_iter().max_by_key(|entry| fields::paths(&entry["fieldsV1"]).len());
        Owners { entries, presumed_creator: largest.map(manager) }
    }

    pub fn is_made_by_kubernetes(&self) -> bool {
        self.presumed_creator.is_some_and(|name| CONTROL_PLANE.contains(&name))
    }

    fn is_author(&self, entry: &Value) -> bool {
        if entry["subresource"] == "status" {
            return false;
        }
        let name = manager(entry);
        name.starts_with("kubectl-")
            || CREATORS.contains(&name)
            || EDITORS.contains(&name)
            || self.presumed_creator == Some(name)
    }

    pub fn authors_fields(&self) -> Value {
        union(self.entries.iter().filter(|entry| self.is_author(entry)))
    }

    pub fn controllers_fields(&self) -> Value {
        union(self.entries.iter().filter(|entry| !self.is_author(entry)))
    }

    /// The manager and path of each field that anyone but Helm owns.
    pub fn paths_of_others(&self) -> Vec<(&'a str, String)> {
        owned_paths(self.entries.iter().filter(|entry| manager(entry) != HELM))
    }

    /// The manager and path of each field that a controller owns.
    pub fn paths_of_controllers(&self) -> Vec<(&'a str, String)> {
        owned_paths(self.entries.iter().filter(|entry| !self.is_author(entry)))
    }

    pub fn helms_entry(&self) -> Option<&'a Value> {
        self.entries.iter().find(|entry| manager(entry) == HELM && entry["operation"] == "Apply")
    }

    /// The `managedFields` in which Helm stands in place of the authors.
    ///
    /// `helms_entry` must cover the chart and no more, since Helm 4 removes what it owns and does not render.
    /// The authors' other fields are left without an owner: they stay, and conflict with nothing.
    pub fn moved_to(&self, helms_entry: &Value) -> Vec<Value> {
        self.entries.iter().filter(|entry| !self.is_author(entry)).chain([helms_entry]).cloned().collect()
    }
}

fn union<'a>(entries: impl Iterator<Item = &'a Value>) -> Value {
    let mut all = json!({});
    for entry in entries {
        merge(&mut all, &entry["fieldsV1"]);
    }
    all
}

/// The status is left out, since an apply never touches it.
fn owned_paths<'a>(entries: impl Iterator<Item = &'a Value>) -> Vec<(&'a str, String)> {
    let mut all = Vec::new();
    for entry in entries.filter(|entry| entry["subresource"] != "status") {
        all.extend(fields::paths(&entry["fieldsV1"]).into_iter().map(|path| (manager(entry), path)));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, subresource: Option<&str>, fields: &[&str]) -> Value {
        let fields: Value = fields.iter().map(|name| (format!("f:{name}"), json!({}))).collect();
        json!({"manager": manager, "operation": "Update", "subresource": subresource, "fieldsV1": fields})
    }

    fn after_move(entries: &[Value]) -> Vec<String> {
        let object = json!({"metadata": {"managedFields": entries}});
        let moved = Owners::of(&object).moved_to(&entry(HELM, None, &["a"]));
        moved.iter().map(|entry| manager(entry).into()).collect()
    }

    #[test]
    fn people_give_way_to_helm_and_controllers_do_not() {
        let entries = [
            entry("kubectl-client-side-apply", None, &["a"]),
            entry("kubectl-edit", None, &["b"]),
            entry("kubectl", Some("scale"), &["c"]),
            entry("kube-controller-manager", Some("scale"), &["d"]),
            entry("cainjector", None, &["e", "f"]),
            entry("freshen", None, &["g"]),
        ];
        assert_eq!(after_move(&entries), ["kube-controller-manager", "cainjector", "freshen", HELM]);
    }

    #[test]
    fn an_unknown_tool_that_wrote_most_of_an_object_is_its_author() {
        let entries = [entry("injector", None, &["a"]), entry("Terraform", None, &["b", "c"])];
        assert_eq!(after_move(&entries), ["injector", HELM]);
    }
}
