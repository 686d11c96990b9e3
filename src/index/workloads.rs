//! Takes in what a watch, a list or a reply shows of a workload.

use std::sync::Arc;

use super::{Index, SeenVia, WorkloadEntry};
use crate::{
    model::{Time, Warning, WorkloadId},
    state::{Progress, Record, Workload},
};

impl Index {
    /// Returns a warning if the update itself deserves one.
    pub fn put_workload(&mut self, workload: Workload, seen_via: SeenVia, now: Time) -> Option<Warning> {
        let id = workload.id.clone();
        let argo_rollout = self.argo_rollouts.get(&id).cloned();
        let holder_before = self.template_holder_of(&id);

        let mut warning = None;
        let mut is_new = true;
        if let Some(entry) = self.entry_mut(&id) {
            let known = entry.workload.version;
            let is_from_a_list = std::mem::take(&mut entry.unlisted) && seen_via == SeenVia::List;
            // The reply to a patch can overtake the watch. But a list goes back only if etcd was restored.
            if workload.version == known || (workload.version < known && !is_from_a_list) {
                return None;
            }
            is_new = workload.uid != entry.workload.uid || workload.version < known;
        }
        if is_new {
            self.remove_workload(&id, now);
            let entry = WorkloadEntry::new(workload, argo_rollout.as_deref(), seen_via, now);
            self.workloads.entry(id.namespace.clone()).or_default().insert(id.clone(), Box::new(entry));
        } else if let Some(entry) = self.entry_mut(&id) {
            warning = entry.update(workload, argo_rollout.as_deref(), seen_via, now);
        }

        let holder = self.template_holder_of(&id);
        if let Some(before) = holder_before
            && Some(&before) != holder.as_ref()
        {
            self.set_argo_rollout(&before, None, now);
        }
        if let Some(holder) = holder {
            self.set_argo_rollout(&holder, self.workload(&id).cloned(), now);
        }
        self.dirty.insert(id);
        warning
    }

    pub fn remove_workload(&mut self, id: &WorkloadId, now: Time) {
        if let Some(holder) = self.template_holder_of(id) {
            self.set_argo_rollout(&holder, None, now);
        }
        self.set_tracked_sources(id, Vec::new());
        self.cross_namespace_readers.remove(id);
        self.orders.update(id, false);
        if let Some(entries) = self.workloads.get_mut(&id.namespace) {
            entries.remove(id);
            if entries.is_empty() {
                self.workloads.remove(&id.namespace);
            }
        }
        self.dirty.insert(id.clone());
    }

    /// Forgets the pods that the workload had on draining nodes.
    pub fn forget_drained_pods(&mut self, workload: &Workload) {
        self.drains.forget(workload);
    }

    /// Takes `record` as the workload's latest, unless a later one is known. With `None`, only notes that
    /// there is no later one to be found.
    pub fn put_record(&mut self, id: &WorkloadId, record: Option<Arc<Record>>) {
        if let Some(entry) = self.entry_mut(id) {
            entry.put_record(record);
        }
    }

    /// The progress of the workload's restart, if its owner has removed that annotation.
    pub fn stripped_progress(&self, id: &WorkloadId) -> Option<Progress> {
        self.entry(id)?.stripped_progress().cloned()
    }

    /// Replaces [`Index::stripped_progress`] after a step. `None` ends the restart.
    pub fn set_stripped_progress(&mut self, id: &WorkloadId, progress: Option<Progress>, now: Time) {
        if self.stripped_progress(id) == progress {
            return;
        }
        let argo_rollout = self.argo_rollouts.get(id).cloned();
        if let Some(entry) = self.entry_mut(id) {
            entry.set_stripped_progress(progress, argo_rollout.as_deref(), now);
            self.dirty.insert(id.clone());
        }
    }

    /// The workload that `id` names in its `workloadRef`, if it is an Argo Rollout with one.
    pub(super) fn template_holder_of(&self, id: &WorkloadId) -> Option<WorkloadId> {
        let (holder, _) = self.workload(id)?.workload_ref.as_deref()?;
        Some(holder.clone())
    }

    fn set_argo_rollout(&mut self, holder: &WorkloadId, argo_rollout: Option<Arc<Workload>>, now: Time) {
        if let Some(entry) = self.entry_mut(holder) {
            entry.rebuild(argo_rollout.as_deref(), now);
            self.dirty.insert(holder.clone());
        }
        match argo_rollout {
            Some(argo_rollout) => self.argo_rollouts.insert(holder.clone(), argo_rollout),
            None => self.argo_rollouts.remove(holder),
        };
    }
}
