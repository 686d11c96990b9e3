//! A list does not say what was deleted while no watch was running. So when a list begins, everything
//! that it covers is marked as unlisted, and what is still marked at its end is removed.
//!
//! kube-runtime's reflector does this by building a second store, which would double the memory.

use std::collections::BTreeMap;

use super::{Index, WorkloadEntry};
use crate::model::{Kind, Node, SourceId, SourceKind, Time};

/// `None` stands for every namespace.
type Within<'a> = Option<&'a str>;

impl Index {
    pub fn begin_namespace_list(&mut self, within: Within) {
        for (name, namespace) in &mut self.namespaces {
            namespace.unlisted |= includes(within, name);
        }
    }

    pub fn end_namespace_list(&mut self, within: Within) {
        let unlisted =
            self.namespaces.iter().filter(|(name, namespace)| namespace.unlisted && includes(within, name));
        let gone: Vec<_> = unlisted.map(|(name, _)| name.clone()).collect();
        for name in gone {
            self.remove_namespace(&name);
        }
    }

    pub fn begin_source_list(&mut self, kind: SourceKind, within: Within) {
        self.copies.begin_list(kind, within);
        for (_, _, listing) in self.catalog.within(kind, within) {
            listing.unlisted = true;
        }
    }

    pub fn end_source_list(&mut self, kind: SourceKind, within: Within, now: Time) {
        let mut gone = self.copies.unlisted(kind, within);
        for (namespace, name, listing) in self.catalog.within(kind, within) {
            if listing.unlisted {
                gone.push(SourceId { kind, namespace: namespace.into(), name: name.into() });
            }
        }
        for id in gone {
            self.remove_source(&id, None, now);
        }
        self.catalog.shrink();
    }

    pub fn begin_workload_list(&mut self, kind: &Kind, within: Within) {
        for entry in self.entries_within(kind, within) {
            entry.unlisted = true;
        }
    }

    pub fn end_workload_list(&mut self, kind: &Kind, within: Within, now: Time) {
        let unlisted = self.entries_within(kind, within).filter(|entry| entry.unlisted);
        let gone: Vec<_> = unlisted.map(|entry| entry.workload.id.clone()).collect();
        for id in gone {
            self.remove_workload(&id, now);
        }
    }

    pub fn begin_node_list(&mut self) {
        self.drains.begin_list();
    }

    pub fn end_node_list(&mut self) {
        for name in self.drains.end_list() {
            self.put_node(Node { name, draining: None });
        }
    }

    pub fn begin_mount_list(&mut self, within: Within) {
        self.csi.begin_list(within);
    }

    pub fn end_mount_list(&mut self, within: Within) {
        self.csi.end_list(within);
    }

    fn entries_within(
        &mut self,
        kind: &Kind,
        within: Within,
    ) -> impl Iterator<Item = &mut Box<WorkloadEntry>> {
        let entries = self.workloads.values_mut().flat_map(BTreeMap::values_mut);
        entries.filter(move |entry| {
            entry.workload.id.kind == kind && includes(within, &entry.workload.id.namespace)
        })
    }
}

pub(super) fn includes(within: Within, namespace: &str) -> bool {
    within.is_none_or(|only| only == namespace)
}
