//! A list does not say what was deleted, so everything is doubted until it shows up again.

use std::collections::BTreeMap;

use crate::index::workload_entry::WorkloadEntry;
use crate::model::{Kind, SourceId, SourceKind, Time};

use super::Index;

impl Index {
    pub fn doubt_namespaces(&mut self) {
        self.namespaces.values_mut().for_each(|namespace| namespace.doubted = true);
    }

    pub fn sweep_namespaces(&mut self) {
        let gone =
            self.namespaces.iter().filter(|(_, namespace)| namespace.doubted).map(|(name, _)| name.clone());
        Vec::from_iter(gone).iter().for_each(|name| self.remove_namespace(name));
    }

    pub fn doubt_sources(&mut self, kind: SourceKind, namespace: Option<&str>) {
        self.catalog.within(kind, namespace).for_each(|(.., listing)| listing.doubted = true);
    }

    pub fn sweep_sources(&mut self, kind: SourceKind, namespace: Option<&str>, now: Time) {
        let gone = self.catalog.within(kind, namespace).filter(|(.., listing)| listing.doubted);
        let gone: Vec<_> = gone
            .map(|(namespace, name, _)| SourceId { kind, namespace: namespace.into(), name: name.into() })
            .collect();
        gone.iter().for_each(|id| self.remove_source(id, None, now));
    }

    pub fn doubt_workloads(&mut self, kind: &Kind, namespace: Option<&str>) {
        self.slots_within(kind, namespace).for_each(|slot| slot.doubted = true);
    }

    pub fn sweep_workloads(&mut self, kind: &Kind, namespace: Option<&str>, now: Time) {
        let gone = self.slots_within(kind, namespace).filter(|slot| slot.doubted);
        let gone: Vec<_> = gone.map(|slot| slot.workload.id.clone()).collect();
        gone.iter().for_each(|id| self.remove_workload(id, now));
    }

    fn slots_within(
        &mut self,
        kind: &Kind,
        namespace: Option<&str>,
    ) -> impl Iterator<Item = &mut Box<WorkloadEntry>> {
        let slots = self.workloads.values_mut().flat_map(BTreeMap::values_mut);
        slots.filter(move |slot| {
            slot.workload.id.kind == kind && namespace.is_none_or(|name| name == slot.workload.id.namespace)
        })
    }
}
