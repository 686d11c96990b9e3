//! What is known about a cluster: its workloads, sources and namespaces, and the links between them.
//!
//! The index does no I/O. The operator feeds it from watches, and the commands from lists. It notes which
//! workloads an update bears on, and which versions of which sources have to be read.
//!
//! ```text
//! catalog     every source, by name and version only
//! workloads   every workload, and the sources that it tracks  --+
//! caches      the recent digests of each tracked source       <-+  and the workloads that read it
//! ```

mod activity;
mod catalog;
mod copies;
mod csi;
mod drains;
mod facts;
mod lists;
mod orders;
mod owners;
mod reads;
mod sharing;
mod source_cache;
mod source_read;
mod tracking;
mod updates;
mod workload_entry;
mod workloads;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use catalog::Catalog;
use copies::CopyCatalog;
pub use copies::ListedCopy;
use csi::CsiVersions;
pub use csi::Mount;
use drains::Drains;
use orders::Orders;
use source_cache::SourceCache;
pub use source_read::{Read, ReadError, SourceRead};
use workload_entry::WorkloadEntry;

use crate::{
    decide::Memory,
    model::{Annotations, Policy, Scope, SourceId, WorkloadId},
    state::Workload,
};

/// How an update was learnt of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeenVia {
    /// From a watch, which leaves out no version.
    Watch,
    /// From a list or a read, so earlier versions may have been missed.
    List,
}

#[derive(Default)]
pub struct Index {
    /// `None` for the commands, which learn from each record how its workload is tracked.
    scope: Option<Scope>,
    namespaces: BTreeMap<String, Namespace>,
    catalog: Catalog,
    copies: CopyCatalog,
    caches: BTreeMap<SourceId, Box<SourceCache>>,
    /// By namespace.
    workloads: BTreeMap<String, BTreeMap<WorkloadId, Box<WorkloadEntry>>>,
    /// The Argo Rollouts that have a `workloadRef`, by the workload that holds their template.
    argo_rollouts: BTreeMap<WorkloadId, Arc<Workload>>,
    /// The workloads that watch a source in another namespace.
    cross_namespace_readers: BTreeSet<WorkloadId>,
    orders: Orders,
    csi: CsiVersions,
    drains: Drains,
    /// Whether any workload surges on drain, so that nodes have to be watched.
    wants_nodes: bool,
    /// The workloads whose facts have changed since [`Index::take_dirty`].
    dirty: BTreeSet<WorkloadId>,
    /// The sources that may have a version to be read.
    unread: BTreeSet<SourceId>,
    last_read_serial: u64,
    /// The policy that was last worked out. The next workload mostly has the same, and then shares it.
    last_policy: Option<Arc<Policy>>,
}

struct Namespace {
    annotations: Annotations,
    /// A list is under way, and has not shown this namespace yet.
    unlisted: bool,
}

impl Index {
    pub fn new(scope: Option<Scope>) -> Index {
        Index { scope, ..Index::default() }
    }

    /// Forgets everything. The answer to a read that is under way will be ignored.
    pub fn clear(&mut self) {
        *self =
            Index { scope: self.scope.take(), last_read_serial: self.last_read_serial, ..Index::default() };
    }

    pub fn workload(&self, id: &WorkloadId) -> Option<&Arc<Workload>> {
        self.entry(id).map(|entry| &entry.workload)
    }

    pub fn memory_mut(&mut self, id: &WorkloadId) -> Option<&mut Memory> {
        self.entry_mut(id).map(|entry| &mut entry.memory)
    }

    pub fn memories(&self) -> impl Iterator<Item = &Memory> {
        self.workloads.values().flat_map(BTreeMap::values).map(|entry| &entry.memory)
    }

    pub fn memories_mut(&mut self) -> impl Iterator<Item = &mut Memory> {
        self.workloads.values_mut().flat_map(BTreeMap::values_mut).map(|entry| &mut entry.memory)
    }

    pub fn wants_nodes(&self) -> bool {
        self.wants_nodes
    }

    pub fn has_dirty(&self) -> bool {
        !self.dirty.is_empty() || self.orders.has_changes()
    }

    pub fn mark_dirty(&mut self, id: &WorkloadId) {
        self.dirty.insert(id.clone());
    }

    pub fn mark_all_dirty(&mut self) {
        self.dirty.extend(self.workloads.values().flat_map(BTreeMap::keys).cloned());
    }

    /// The workloads whose facts have changed since the last call, including those that were deleted.
    pub fn take_dirty(&mut self) -> BTreeSet<WorkloadId> {
        self.mark_changed_orders_dirty();
        std::mem::take(&mut self.dirty)
    }

    fn entry(&self, id: &WorkloadId) -> Option<&WorkloadEntry> {
        self.workloads.get(&id.namespace)?.get(id).map(Box::as_ref)
    }

    fn entry_mut(&mut self, id: &WorkloadId) -> Option<&mut WorkloadEntry> {
        self.workloads.get_mut(&id.namespace)?.get_mut(id).map(Box::as_mut)
    }
}
