//! The ConfigMaps and Secrets of some manifests, as the workloads beside them would find them.

use std::collections::BTreeMap;

use crate::model::{SourceId, SourceKind};

/// The namespace of an object that names none, when the command was not told where it will be applied.
pub const UNNAMED: &str = "";

/// It holds a `T` for each source, by kind and name and then by namespace.
pub struct SourceSet<T>(BTreeMap<(SourceKind, String), BTreeMap<String, T>>);

impl<T> Default for SourceSet<T> {
    fn default() -> Self {
        SourceSet(BTreeMap::new())
    }
}

impl<T> SourceSet<T> {
    pub fn insert(&mut self, id: SourceId, source: T) {
        self.0.entry((id.kind, id.name.into())).or_default().insert(id.namespace.into(), source);
    }

    /// The sources that `id` may turn out to be.
    ///
    /// Many charts name the release's namespace on a ConfigMap and not on its Deployment, or the other way
    /// round. So when there is no exact match, [`UNNAMED`] matches any namespace, and there may be several.
    pub fn candidates(&self, id: &SourceId) -> Vec<&T> {
        let Some(by_namespace) = self.0.get(&(id.kind, id.name.to_string())) else { return Vec::new() };
        if let Some(exact) = by_namespace.get(id.namespace.as_str()) {
            return vec![exact];
        }
        if id.namespace == UNNAMED {
            return by_namespace.values().collect();
        }
        by_namespace.get(UNNAMED).into_iter().collect()
    }

    /// The kind and name of each source that may be in `namespace`.
    pub fn names_in(&self, namespace: &str) -> impl Iterator<Item = (SourceKind, &str)> {
        let may_be_there = move |by_namespace: &BTreeMap<String, T>| {
            namespace == UNNAMED || by_namespace.contains_key(namespace) || by_namespace.contains_key(UNNAMED)
        };
        self.0
            .iter()
            .filter(move |(_, by_namespace)| may_be_there(by_namespace))
            .map(|((kind, name), _)| (*kind, name.as_str()))
    }
}
