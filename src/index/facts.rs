//! Reads the facts about one workload from the index, which changes nothing.

use std::collections::BTreeMap;

use super::{Index, WorkloadEntry, source_cache::Availability, tracking::TrackedKeys};
use crate::{
    decide::{Activity, Facts, Fetched, OperatorFacts, Readers, RestartProgress, Rules, Source},
    model::{Policy, SourceRef, Time, WorkloadId},
    state::{SourceEntry, Stored},
};

impl Index {
    /// Call [`Index::track`] first. Returns `None` if the workload is gone or out of scope, or if one of its
    /// sources is being read. The workload is marked dirty when that read ends.
    pub fn facts<'a>(
        &'a self,
        id: &WorkloadId,
        rules: &'a Rules,
        operator: OperatorFacts<'a>,
        fetched: &'a Fetched,
        now: Time,
    ) -> Option<Facts<'a>> {
        let entry = self.entry(id)?;
        let workload = &*entry.workload;
        let policy = entry.policy.as_deref()?;
        // An Argo Rollout with a `workloadRef` is surged through the workload that holds its template.
        let surges = policy.surge_on_drain.unwrap_or(rules.surge_on_drain) && workload.workload_ref.is_none();
        let mut facts = Facts {
            workload,
            policy,
            rules,
            memory: &entry.memory,
            fetched,
            operator,
            readers: self,
            sources: BTreeMap::new(),
            ignored: Vec::new(),
            unreadable: Vec::new(),
            untracked_missing: Vec::new(),
            out_of_scope: Vec::new(),
            drain: if surges { self.drains.facts_for(workload) } else { None },
        };

        for tracked in &entry.sources {
            let name = tracked.name.clone();
            let (filter, filter_without_sidecars) = match &tracked.keys {
                TrackedKeys::Filter(filter) => (filter.clone(), None),
                TrackedKeys::WithSidecars(filters) => {
                    (filters.with_sidecars.clone(), Some(filters.without_sidecars.clone()))
                }
                TrackedKeys::Ignored | TrackedKeys::OverLimit => {
                    facts.ignored.push(name);
                    continue;
                }
                TrackedKeys::OutOfScope => {
                    facts.out_of_scope.push(name);
                    continue;
                }
            };
            let source_id = name.resolve(&id.namespace);
            let cache = self.caches.get(&source_id)?;
            match cache.availability(now) {
                Availability::BeingRead => return None,
                Availability::Unreadable { cause } => facts.unreadable.push((name, cause)),
                Availability::Read { latest } => {
                    let source = Source {
                        filter,
                        filter_without_sidecars,
                        reference: workload.references.get(&name),
                        history: &cache.history,
                        latest,
                        read_up_to: cache.read_up_to,
                        reread_for: cache.reread_for,
                        settings: self.settings_of(&source_id),
                        problems: self.catalog.problems(&source_id),
                    };
                    facts.sources.insert(name, source);
                }
            }
        }
        facts.untracked_missing = self.untracked_missing(&facts, policy);
        Some(facts)
    }

    fn untracked_missing(&self, facts: &Facts, policy: &Policy) -> Vec<SourceRef> {
        let mut missing = Vec::new();
        for reference in facts.workload.references.iter() {
            let name = &reference.source;
            let is_read =
                facts.sources.contains_key(name) || facts.unreadable.iter().any(|(other, _)| other == name);
            if reference.is_optional() || is_read || !policy.scope.covers(name.kind) {
                continue;
            }
            if self.catalog.get(&name.resolve(&facts.workload.id.namespace)).is_none() {
                missing.push(name.clone());
            }
        }
        missing
    }

    /// What the workload means for the others, whether or not it can be decided on just now.
    pub fn activity(&self, id: &WorkloadId) -> Activity {
        let Some(entry) = self.entry(id) else { return Activity::default() };
        let is_surging = self.wants_nodes && entry.memory.surging && !entry.workload.rollout.is_replaced();
        if !entry.is_tracked {
            return Activity { rolling: is_surging, ..Activity::default() };
        }
        let canary = match &entry.workload.record {
            Stored::NotUnderstood(stored) => stored.canary.clone(),
            _ => entry.memory.record.as_ref().and_then(|record| record.canary.clone()),
        };
        let unchecked = entry.memory.record.is_some() && entry.memory.last_status.is_none();
        Activity { rolling: is_surging || is_restarting(entry), canary, unchecked }
    }
}

/// Whether freshen's last restart is under way and getting somewhere.
fn is_restarting(entry: &WorkloadEntry) -> bool {
    let WorkloadEntry { workload, memory, .. } = entry;
    let rollout = workload.rollout;
    let Some(restart) = memory.record.as_ref().and_then(|record| record.restart.as_ref()) else {
        return false;
    };

    let has_ended = memory.restart == RestartProgress::Over || restart.over || rollout.is_complete();
    let is_blocked = workload.progress.as_ref().is_some_and(|progress| progress.blocked.is_some());
    let has_stopped =
        memory.restart_has_stopped || restart.failure.is_some() || rollout.pause.is_some() || is_blocked;
    // No decision is made on a workload in these states, so nothing would ever give its slot back.
    let is_undecidable = rollout.never_observed || matches!(workload.record, Stored::NotUnderstood(_));
    !has_ended && !has_stopped && !is_undecidable
}

impl Readers for Index {
    fn entries<'a>(
        &'a self,
        namespace: &'a str,
        source: &'a SourceRef,
    ) -> Box<dyn Iterator<Item = &'a SourceEntry> + 'a> {
        let readers =
            self.caches.get(&source.resolve(namespace)).into_iter().flat_map(|cache| &cache.readers);
        let neighbours = readers.filter(move |reader| reader.namespace == namespace);
        Box::new(
            neighbours
                .filter_map(move |reader| self.entry(reader)?.memory.record.as_ref()?.sources.get(source)),
        )
    }
}
