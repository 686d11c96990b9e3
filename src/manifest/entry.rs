//! The objects in a document.

use std::{collections::BTreeSet, fmt};

use serde::Deserialize;
use serde_json::Value;

use super::{Error, check_object_count, stream::Document};
use crate::{
    model::{Kind, Kinds, Object, SourceBody, SourceId, SourceKind, text},
    state::Workload,
};

/// No real `apiVersion` or `kind` is longer. A list's are copied to each of its items, so they need a bound.
const MAX_TYPE_BYTES: usize = 320;

/// One object of a manifest. It has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Entry {
    /// The line on which its document begins.
    pub line: usize,
    /// Its place within its document: its position in the `items` of each list around it.
    pub items: Vec<usize>,
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub value: Value,
}

/// The objects of a document, with lists unpacked. An object that names no namespace gets `namespace`.
pub fn entries(document: Document, namespace: &str) -> Result<Vec<Entry>, Error> {
    let mut unpacker =
        Unpacker { line: document.first_line(), default_namespace: namespace, found: Vec::new() };
    unpacker.unpack(document.value, Vec::new(), "", "")?;
    Ok(unpacker.found)
}

struct Unpacker<'a> {
    line: usize,
    default_namespace: &'a str,
    found: Vec<Entry>,
}

impl Unpacker<'_> {
    /// The items of a typed list, such as a ConfigMapList, may leave their type to be implied by the list's.
    fn unpack(
        &mut self,
        mut value: Value,
        items: Vec<usize>,
        implied_api_version: &str,
        implied_kind: &str,
    ) -> Result<(), Error> {
        if value.is_null() {
            return Ok(());
        }
        let api_version = value["apiVersion"].as_str().unwrap_or(implied_api_version).to_owned();
        let kind = value["kind"].as_str().unwrap_or(implied_kind).to_owned();
        if [&api_version, &kind].iter().any(|field| field.is_empty() || field.len() > MAX_TYPE_BYTES) {
            let message = "this is not a Kubernetes object: it needs apiVersion and kind".into();
            return Err(Error { line: self.line, message });
        }

        if let Some(item_kind) = kind.strip_suffix("List")
            && let Some(Value::Array(members)) = value.get_mut("items")
        {
            for (position, member) in members.drain(..).enumerate() {
                self.unpack(member, [&items[..], &[position]].concat(), &api_version, item_kind)?;
            }
            return Ok(());
        }

        let metadata = &value["metadata"];
        let name = text_or(&metadata["name"], text(&metadata["generateName"]));
        let namespace = text_or(&metadata["namespace"], self.default_namespace);
        self.found.push(Entry { line: self.line, items, api_version, kind, namespace, name, value });
        check_object_count(self.found.len(), self.line)
    }
}

fn text_or(value: &Value, default: &str) -> String {
    match text(value) {
        "" => default.to_owned(),
        given => given.to_owned(),
    }
}

/// Keeps only the last of an object that is given several times, as applying them in order would.
pub fn latest<T>(all: Vec<T>, entry_of: impl Fn(&T) -> &Entry) -> Vec<T> {
    let mut seen = BTreeSet::new();
    let mut kept = Vec::new();
    for item in all.into_iter().rev() {
        let Entry { api_version, kind, namespace, name, .. } = entry_of(&item);
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        if seen.insert([group, kind, namespace, name].map(str::to_owned)) {
            kept.push(item);
        }
    }
    kept.reverse();
    kept
}

impl Entry {
    pub fn workload_kind(&self, kinds: &Kinds) -> Option<&'static Kind> {
        kinds.of(&self.api_version, &self.kind)
    }

    pub fn workload(&self, kinds: &Kinds) -> Result<Option<Workload>, Error> {
        let Some(kind) = self.workload_kind(kinds) else { return Ok(None) };
        let mut object = Object::deserialize(&self.value)
            .map_err(|_| self.error("its metadata has a field of the wrong type"))?;
        object.metadata.namespace = self.namespace.clone();
        object.metadata.name = self.name.clone();
        Ok(Some(Workload::reduce(kind, &object)))
    }

    /// Returns `None` unless it is a ConfigMap or a Secret.
    pub fn source_id(&self) -> Option<SourceId> {
        if self.api_version != "v1" {
            return None;
        }
        let kind = SourceKind::ALL.into_iter().find(|kind| kind.kind() == self.kind)?;
        Some(SourceId { kind, namespace: self.namespace.as_str().into(), name: self.name.as_str().into() })
    }

    pub fn source_body(&self) -> Result<SourceBody, Error> {
        SourceBody::deserialize(&self.value).map_err(|_| {
            self.error("its name and values must be strings: put numbers and booleans in quotes")
        })
    }

    pub fn error(&self, message: impl fmt::Display) -> Error {
        Error { line: self.line, message: format!("{self}: {message}") }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.to_ascii_lowercase().escape_debug(), self.name.escape_debug())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::documents;

    fn read(stream: &str) -> Result<Vec<String>, Error> {
        let all: Result<Vec<_>, _> = documents(stream).map(|document| entries(document?, "here")).collect();
        let all = latest(all?.concat(), |entry| entry);
        Ok(all.iter().map(|entry| format!("{}:{}/{entry}", entry.line, entry.namespace)).collect())
    }

    #[test]
    fn lists_are_unpacked_and_the_last_of_a_repeated_object_counts() {
        let stream = "\
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Secret, metadata: {name: a}}
- {apiVersion: v1, kind: ConfigMapList, items: [{metadata: {name: b, namespace: there}}]}
---
# again
{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: null}}
";
        assert_eq!(read(stream).unwrap(), ["1:there/configmap/b", "8:here/secret/a"]);
    }

    #[test]
    fn what_is_no_object_is_refused() {
        let long_kind = format!("\n{{apiVersion: v1, kind: {}List, items: [{{}}]}}", "x".repeat(400));
        for stream in [&long_kind, "---\nreplicas: 3\n", "\n- a\n", "\nhello\n"] {
            assert_eq!(read(stream).unwrap_err().line, 2, "{stream:?}");
        }
    }
}
