//! What the shield's webhook asks of the index about the workload of a new pod.

use std::collections::BTreeMap;

use super::Index;
use crate::{
    decide::{self, Rules},
    model::{KeyFilter, Kind, Object, Policy, References, SourceRef, Time},
    state::{Record, Workload},
};

impl Index {
    pub fn tracks_kind(&self, namespace: &str, kind: &Kind) -> bool {
        let mut entries = self.workloads.get(namespace).into_iter().flatten();
        entries.any(|(id, entry)| id.kind == kind && entry.is_tracked)
    }

    /// The workload that a new pod is of.
    pub fn owner_of(&self, namespace: &str, pod: &Object) -> Option<&Workload> {
        let workloads = self.workloads.get(namespace)?.values().map(|entry| &*entry.workload);
        // An Argo Rollout with a `workloadRef` is tracked through the workload that holds its template.
        workloads
            .filter(|workload| workload.workload_ref.is_none())
            .find(|workload| workload.pods.contains(pod))
    }

    /// The latest record of a workload, which may be of a later version than the index has.
    pub fn latest_record<'a>(&'a self, workload: &'a Workload) -> Option<&'a Record> {
        let remembered = self.entry(&workload.id).and_then(|entry| entry.memory.record.as_ref());
        let records = workload.record.record().into_iter().chain(remembered);
        let own = records.filter(|record| record.uid == workload.uid);
        own.max_by_key(|record| record.revision).map(|record| &**record)
    }

    /// When this process saw someone else give the workload the template that it has now. `None` if that
    /// was before it watched, and `now` if the watch has yet to show it.
    pub fn deployed_at(&self, workload: &Workload, now: Time) -> Option<Time> {
        match self.entry(&workload.id) {
            Some(entry) if entry.workload.template == workload.template => {
                entry.memory.last_rollout.map(|rollout| rollout.seen_at)
            }
            Some(_) | None => Some(now),
        }
    }

    /// `None` if the workload's namespace is none of this installation's business.
    pub fn policy_of(&self, workload: &Workload) -> Option<Policy> {
        let namespace = self.namespaces.get(&workload.id.namespace)?;
        Some(self.scope.as_ref()?.policy(workload, &namespace.annotations))
    }

    /// The sources among `references` that may be shielded, with the keys that are tracked.
    pub fn shielded_sources(
        &self,
        workload: &Workload,
        policy: &Policy,
        references: &References,
        rules: &Rules,
    ) -> BTreeMap<SourceRef, KeyFilter> {
        let settings = |name: &SourceRef| self.settings_of(&name.resolve(&workload.id.namespace));
        let with_sidecars = references.with_unmounted_volumes();
        let references = with_sidecars.as_ref().unwrap_or(references);
        let mut filters = policy.key_filters(references, std::iter::empty, settings);
        filters
            .retain(|name, filter| decide::can_shield(rules, workload, policy, references.get(name), filter));
        filters
    }
}
