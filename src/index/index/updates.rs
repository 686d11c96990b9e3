//! Taking in what a watch or a list shows.

use std::{collections::BTreeMap, sync::Arc};

use crate::index::{SeenVia, catalog::Listing, rotations::Mount, workload_entry::WorkloadEntry};
use crate::{
    model::{
        Metadata, Node, Object, ResourceVersion, SourceId, SourceKind, Time, Warning, WorkloadId,
        dialect::{self},
    },
    state::Workload,
};

use super::{Index, Namespace};

impl Index {
    pub fn put_namespace(&mut self, metadata: Metadata) {
        if !self.namespaces.contains_key(&metadata.name) {
            // Tracking begins no earlier than the scope does. A new namespace is older than its workloads.
            for slot in self.workloads.get_mut(&metadata.name).into_iter().flat_map(BTreeMap::values_mut) {
                slot.memory.tracked_at = slot.memory.tracked_at.map(|at| at.max(metadata.version));
            }
        }
        if self.namespaces.get(&metadata.name).is_none_or(|before| before.annotations != metadata.annotations)
        {
            self.reconsider(&metadata.name);
        }
        self.namespaces
            .insert(metadata.name, Namespace { annotations: metadata.annotations, doubted: false });
    }

    /// Takes its workloads out of scope.
    pub fn remove_namespace(&mut self, name: &str) {
        self.namespaces.remove(name);
        self.reconsider(name);
    }

    fn reconsider(&mut self, namespace: &str) {
        self.touched.extend(self.reaching.iter().cloned());
        for (id, slot) in self.workloads.get_mut(namespace).into_iter().flatten() {
            slot.policy = None;
            self.touched.insert(id.clone());
        }
    }

    pub fn put_source(&mut self, kind: SourceKind, metadata: Metadata, sight: SeenVia, now: Time) {
        let (marks, problems) = dialect::marks(&metadata.annotations);
        let id = SourceId { kind, namespace: metadata.namespace, name: metadata.name };
        if kind == SourceKind::ProviderClass {
            self.rotations.put_class(&id, metadata.uid);
        }
        let listing = Listing { version: metadata.version, marks, doubted: false };
        let before = self.catalog.insert(&id, listing, problems);
        if before.as_ref().is_none_or(|before| before.marks != marks) {
            self.touch_neighbours(&id);
        }
        if before.as_ref().is_some_and(|before| before.version > metadata.version) {
            self.followed.get_mut(&id).into_iter().for_each(|followed| followed.forget_versions());
            self.touch_neighbours(&id);
        }
        if before.is_none_or(|before| before.version != metadata.version) {
            self.expect(&id, (sight == SeenVia::Watch).then_some(metadata.version), sight, now);
        }
    }

    /// `version` is that of the deletion, if it was seen.
    pub fn remove_source(&mut self, id: &SourceId, version: Option<ResourceVersion>, now: Time) {
        self.rotations.remove_class(id);
        let removed = self.catalog.remove(id);
        if let Some((followed, removed)) = self.followed.get_mut(id).zip(removed) {
            followed.marks = removed.marks;
        }
        self.touch_neighbours(id);
        self.expect(id, version, if version.is_some() { SeenVia::Watch } else { SeenVia::List }, now);
    }

    pub fn put_node(&mut self, node: Node) {
        self.drains.put(node).iter().for_each(|namespace| self.reconsider(namespace));
    }

    pub fn put_node_pods(&mut self, node: String, pods: Vec<Object>, now: Time) {
        self.drains.put_pods(node, pods, now).iter().for_each(|namespace| self.reconsider(namespace));
    }

    pub fn put_mount(&mut self, mount: Mount, sight: SeenVia, now: Time) {
        let class = mount.class.clone();
        if self.rotations.put(mount, sight) {
            self.expect(&class, None, sight, now);
        }
    }

    /// Returns a warning if the update itself deserves one.
    pub fn put_workload(&mut self, workload: Workload, sight: SeenVia, now: Time) -> Option<Warning> {
        let id = workload.id.clone();
        let mut warning = None;
        let (driver, borrowed) = (self.drivers.get(&id).cloned(), self.borrowed_by(&id));
        match self.slot_mut(&id) {
            // A reply can overtake the watch. But a list goes back only if etcd has been restored.
            Some(slot)
                if workload.version == slot.workload.version
                    || workload.version < slot.workload.version && !slot.doubted =>
            {
                slot.doubted = false;
                return None;
            }
            Some(slot) if slot.workload.uid == workload.uid && slot.workload.version < workload.version => {
                slot.doubted = false;
                let joined = slot.join(workload, driver.as_deref());
                warning = slot.update(joined, sight, now);
            }
            _ => {
                self.remove_workload(&id, now);
                let slot = Box::new(WorkloadEntry::new(workload, driver.as_deref(), sight, now));
                self.workloads.entry(id.namespace.clone()).or_default().insert(id.clone(), slot);
            }
        }
        let workload_ref = self.borrowed_by(&id);
        borrowed
            .iter()
            .filter(|before| Some(*before) != workload_ref.as_ref())
            .for_each(|holder| self.drive(holder, None, now));
        workload_ref.iter().for_each(|holder| self.drive(holder, self.workload(&id).cloned(), now));
        self.touched.insert(id);
        warning
    }

    fn borrowed_by(&self, id: &WorkloadId) -> Option<WorkloadId> {
        Some(self.workload(id)?.workload_ref.as_ref()?.0.clone())
    }

    fn drive(&mut self, holder: &WorkloadId, driver: Option<Arc<Workload>>, now: Time) {
        if let Some(slot) = self.slot_mut(holder) {
            let own = slot.alone.take().map_or_else(|| Workload::clone(&slot.workload), |own| *own);
            let joined = slot.join(own, driver.as_deref());
            slot.update(joined, SeenVia::List, now);
            self.touched.insert(holder.clone());
        }
        match driver {
            Some(driver) => self.drivers.insert(holder.clone(), driver),
            None => self.drivers.remove(holder),
        };
    }

    pub fn remove_workload(&mut self, id: &WorkloadId, now: Time) {
        self.borrowed_by(id).iter().for_each(|holder| self.drive(holder, None, now));
        self.follow(id, Vec::new());
        self.reaching.remove(id);
        if let Some(slots) = self.workloads.get_mut(&id.namespace) {
            slots.remove(id);
            if slots.is_empty() {
                self.workloads.remove(&id.namespace);
            }
        }
        self.touched.insert(id.clone());
    }

    fn expect(&mut self, id: &SourceId, version: Option<ResourceVersion>, sight: SeenVia, now: Time) {
        // One that is followed but was never read has no key that counts.
        if let Some(followed) = self.followed.get_mut(id).filter(|followed| !followed.is_untouched()) {
            followed.expect(version, sight, now);
            self.unread.insert(id.clone());
        }
    }

    /// Touches the workloads for which it matters that a source exists, or how it is marked.
    fn touch_neighbours(&mut self, id: &SourceId) {
        let name = id.seen_from(&id.namespace);
        let concerned = self.workloads.get(&id.namespace).into_iter().flatten().filter(|(_, slot)| {
            let tracking = slot.policy.as_ref().filter(|policy| policy.opt_in.is_some());
            tracking.is_some_and(|policy| {
                policy.matches_pattern(&name) || slot.workload.references.get(&name).is_some()
            })
        });
        let readers = self.followed.get(id).into_iter().flat_map(|followed| &followed.readers);
        self.touched.extend(concerned.map(|(id, _)| id).chain(readers).cloned());
    }
}
