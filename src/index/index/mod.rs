//! Workloads, sources and namespaces, with the links between them.

mod gather;
mod lists;
mod reads;
mod updates;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    catalog::Catalog, drains::Drains, rotations::Rotations, source_cache::SourceCache,
    workload_entry::WorkloadEntry,
};
use crate::{
    decide::Standing,
    model::{Annotations, Policy, Scope, SourceId, WorkloadId},
    state::Workload,
};

pub struct Index {
    /// None on the command line, where each record says how it was tracked.
    scope: Option<Scope>,
    namespaces: BTreeMap<String, Namespace>,
    catalog: Catalog,
    pub rotations: Rotations,
    pub drains: Drains,
    /// Whether any workload has asked to surge, so that nodes have to be watched.
    pub wants_nodes: bool,
    /// The Rollouts with a `workloadRef`, by the workload that they borrow their template from.
    drivers: BTreeMap<WorkloadId, Arc<Workload>>,
    followed: BTreeMap<SourceId, Box<SourceCache>>,
    workloads: BTreeMap<String, BTreeMap<WorkloadId, Box<WorkloadEntry>>>,
    /// The workloads whose facts have changed since they were last taken.
    pub touched: BTreeSet<WorkloadId>,
    /// The sources that may have a version to be read.
    unread: BTreeSet<SourceId>,
    reads: u64,
    last_policy: Option<Arc<Policy>>,
    /// The workloads that have watched a source in another namespace.
    reaching: BTreeSet<WorkloadId>,
}

#[derive(Default)]
struct Namespace {
    annotations: Annotations,
    doubted: bool,
}

impl Index {
    pub fn new(scope: Option<Scope>) -> Index {
        Index {
            scope,
            namespaces: BTreeMap::new(),
            catalog: Catalog::default(),
            rotations: Rotations::default(),
            drains: Drains::default(),
            wants_nodes: false,
            drivers: BTreeMap::new(),
            followed: BTreeMap::new(),
            workloads: BTreeMap::new(),
            touched: BTreeSet::new(),
            unread: BTreeSet::new(),
            reads: 0,
            last_policy: None,
            reaching: BTreeSet::new(),
        }
    }

    fn slot(&self, id: &WorkloadId) -> Option<&WorkloadEntry> {
        self.workloads.get(&id.namespace)?.get(id).map(Box::as_ref)
    }

    fn slot_mut(&mut self, id: &WorkloadId) -> Option<&mut WorkloadEntry> {
        self.workloads.get_mut(&id.namespace)?.get_mut(id).map(Box::as_mut)
    }

    pub fn workload(&self, id: &WorkloadId) -> Option<&Arc<Workload>> {
        self.slot(id).map(|slot| &slot.workload)
    }

    /// What the workload means for the others, whether or not it can be decided on just now.
    pub fn standing(&self, id: &WorkloadId) -> Standing {
        self.slot(id)
            .filter(|slot| slot.tracked || self.wants_nodes)
            .map(|slot| Standing::new(&slot.workload, &slot.memory))
            .unwrap_or_default()
    }

    /// Whether it may yet turn out to be a canary, whose record an unseen undo has replaced.
    pub fn is_undecided(&self, id: &WorkloadId) -> bool {
        self.slot(id).is_some_and(|slot| {
            slot.tracked && slot.workload.record.record().is_some() && !slot.memory.decided
        })
    }

    pub fn touch_all(&mut self) {
        self.touched.extend(self.workloads.values().flat_map(BTreeMap::keys).cloned());
    }
}
