//! The objects in a document.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Error, stream::Document};
use crate::{
    model::{Kind, Kinds, Object, SourceBody, SourceId, SourceKind, text},
    state::Workload,
};

/// One object of a manifest. It has no `Debug`, so that it cannot be logged.
#[derive(Clone)]
pub struct Entry {
    /// Where its document begins.
    pub line: usize,
    /// Its place within its document: the positions in the `items` of the lists around it.
    pub items: Vec<usize>,
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub value: Value,
}

/// Unpacks lists. An object that names no namespace gets `namespace`.
pub fn entries(document: Document, namespace: &str) -> Result<Vec<Entry>, Error> {
    let line = document.first_line();
    let mut found = Vec::new();
    let mut unread = vec![(Vec::new(), document.value, (String::new(), String::new()))];
    while let Some((items, mut value, implied)) = unread.pop() {
        let own = |field: &str, implied: String| value[field].as_str().map_or(implied, str::to_owned);
        let (api_version, kind) = (own("apiVersion", implied.0), own("kind", implied.1));
        if value.is_null() {
            continue;
        }
        if kind.is_empty() || api_version.is_empty() {
            return Err(Error {
                line,
                message: "this is not a Kubernetes object: it needs apiVersion and kind".into(),
            });
        }
        match (kind.strip_suffix("List"), value.get_mut("items")) {
            (Some(of), Some(Value::Array(members))) => {
                let members = members.drain(..).enumerate().rev();
                unread.extend(members.map(|(position, member)| {
                    ([&items[..], &[position]].concat(), member, (api_version.clone(), of.to_owned()))
                }));
            }
            _ => {
                let metadata = &value["metadata"];
                let first = |choices: [&str; 2]| {
                    choices.into_iter().find(|choice| !choice.is_empty()).unwrap_or_default().to_owned()
                };
                let name = first([text(&metadata["name"]), text(&metadata["generateName"])]);
                let namespace = first([text(&metadata["namespace"]), namespace]);
                found.push(Entry { line, items, api_version, kind, namespace, name, value });
            }
        }
    }
    Ok(found)
}

/// Of an object that is given several times, the last counts, as it would when applied.
pub fn latest<T>(all: Vec<T>, entry: impl Fn(&T) -> &Entry) -> Vec<T> {
    let identity = |item: &T| {
        let Entry { api_version, kind, namespace, name, .. } = entry(item);
        [api_version.rsplit_once('/').map_or("", |(group, _)| group), kind, namespace, name]
            .map(str::to_owned)
    };
    let last: BTreeMap<_, _> =
        all.iter().enumerate().map(|(position, item)| (identity(item), position)).collect();
    let counting =
        all.into_iter().enumerate().filter(|(position, item)| last.get(&identity(item)) == Some(position));
    counting.map(|(_, item)| item).collect()
}

impl Entry {
    pub fn workload_kind(&self, kinds: &Kinds) -> Option<&'static Kind> {
        kinds.of(&self.api_version, &self.kind)
    }

    pub fn workload(&self, kinds: &Kinds) -> Result<Option<Workload>, Error> {
        let Some(kind) = self.workload_kind(kinds) else { return Ok(None) };
        let mut object = Object::deserialize(&self.value)
            .map_err(|_| self.error("its metadata has a field of the wrong type"))?;
        (object.metadata.namespace, object.metadata.name) = (self.namespace.clone(), self.name.clone());
        Ok(Some(Workload::reduce(kind, &object)))
    }

    pub fn source_id(&self) -> Option<SourceId> {
        let kind =
            SourceKind::ALL.into_iter().find(|kind| self.api_version == "v1" && kind.kind() == self.kind)?;
        Some(SourceId { kind, namespace: self.namespace.clone(), name: self.name.clone() })
    }

    pub fn source_body(&self) -> Result<SourceBody, Error> {
        SourceBody::deserialize(&self.value).map_err(|_| {
            self.error("its name and values must be strings: put numbers and booleans in quotes")
        })
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        Error { line: self.line, message: format!("{self}: {message}") }
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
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
        for stream in ["---\nreplicas: 3\n", "\n- a\n", "\nhello\n"] {
            assert_eq!(read(stream).unwrap_err().line, 2, "{stream:?}");
        }
    }
}
