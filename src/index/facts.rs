//! Reads the facts about one workload from the index, which changes nothing.

use std::collections::BTreeMap;

use super::{Index, source_cache::Availability, tracking::TrackedKeys};
use crate::{
    decide::{Facts, Fetched, OperatorFacts, Rules, Source},
    model::{Policy, SourceRef, Time, WorkloadId},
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
            pause: operator.stop_switch.and_then(|switch| switch.at(now)).or_else(|| policy.pause(id, now)),
            memory: &entry.memory,
            fetched,
            operator,
            readers: self,
            copies: &self.copies,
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
            let id = name.resolve(&facts.workload.id.namespace);
            if self.catalog.get(&id).is_none() && !self.copies.contains(&id) {
                missing.push(name.clone());
            }
        }
        missing
    }
}
