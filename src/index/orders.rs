//! Which workloads have a place in an order, and the lookups that an order needs.

use std::collections::{BTreeMap, BTreeSet};

use super::Index;
use crate::{
    decide::{Reader, Readers},
    model::{Kind, Neighbours, Order, SourceRef, WorkloadId, WorkloadName},
};

#[derive(Default)]
pub struct Orders {
    /// The workloads that set a wave, an `after` or a preference as the canary, by namespace.
    by_namespace: BTreeMap<String, BTreeSet<WorkloadId>>,
    /// The namespaces in which a name in `after` may have another meaning than before.
    changed: BTreeSet<String>,
    /// The namespaces that have got their first order, so that every workload there now matters to others.
    begun: BTreeSet<String>,
    /// Every kind that the index has held.
    kinds: BTreeSet<&'static Kind>,
}

impl Orders {
    pub fn exists_in(&self, namespace: &str) -> bool {
        self.by_namespace.contains_key(namespace)
    }

    /// Notes that a workload has come or gone, or has other annotations.
    pub fn update(&mut self, id: &WorkloadId, has_order: bool) {
        self.kinds.insert(id.kind);
        let namespace = &id.namespace;
        if has_order {
            if !self.exists_in(namespace) {
                self.begun.insert(namespace.clone());
            }
            self.by_namespace.entry(namespace.clone()).or_default().insert(id.clone());
        } else if let Some(ordered) = self.by_namespace.get_mut(namespace) {
            ordered.remove(id);
            if ordered.is_empty() {
                self.by_namespace.remove(namespace);
            }
        }
        if self.exists_in(namespace) {
            self.changed.insert(namespace.clone());
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }
}

impl Index {
    /// This is done once for many updates, as a list of thousands would otherwise cost its square.
    pub(super) fn mark_changed_orders_dirty(&mut self) {
        for namespace in std::mem::take(&mut self.orders.begun) {
            self.dirty.extend(self.workloads.get(&namespace).into_iter().flat_map(BTreeMap::keys).cloned());
        }
        for namespace in std::mem::take(&mut self.orders.changed) {
            let ordered = self.orders.by_namespace.get(&namespace).into_iter().flatten();
            let names_others =
                |id: &&WorkloadId| self.order_of(id).is_some_and(|order| !order.after.is_empty());
            let followers: Vec<_> = ordered.filter(names_others).cloned().collect();
            self.dirty.extend(followers);
        }
    }
}

impl Neighbours for Index {
    fn named(&self, namespace: &str, name: &WorkloadName) -> Vec<WorkloadId> {
        let mut found = Vec::new();
        for kind in self.orders.kinds.iter().filter(|kind| name.has_kind(kind)) {
            if let Some(workload) = self.workload(&WorkloadId::new(namespace, kind, &name.name)) {
                // An Argo Rollout with a `workloadRef` is tracked as the workload that holds its template.
                found.push(self.template_holder_of(&workload.id).unwrap_or_else(|| workload.id.clone()));
            }
        }
        found
    }

    fn order_of(&self, id: &WorkloadId) -> Option<&Order> {
        let policy = self.entry(id)?.policy.as_ref()?;
        policy.opt_in.map(|_| &policy.order)
    }
}

impl Readers for Index {
    fn of_source<'a>(
        &'a self,
        namespace: &'a str,
        source: &'a SourceRef,
    ) -> Box<dyn Iterator<Item = Reader<'a>> + 'a> {
        let readers =
            self.caches.get(&source.resolve(namespace)).into_iter().flat_map(|cache| &cache.readers);
        let neighbours = readers.filter(move |id| id.namespace == namespace);
        Box::new(neighbours.filter_map(move |id| {
            let workload = self.entry(id)?;
            Some(Reader {
                id,
                entry: workload.memory.record.as_ref()?.sources.get(source)?,
                order: workload.policy.as_ref().map(|policy| &policy.order),
                is_stateful_set: workload.workload.rollout.first_ordinal.is_some(),
            })
        }))
    }
}
