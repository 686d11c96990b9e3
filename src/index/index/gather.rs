//! Gathering the facts about one workload.

use std::{collections::BTreeMap, sync::Arc};

use crate::index::{SeenVia, workload_entry::WorkloadEntry};
use crate::{
    decide::{Census, Facts, Memory, Phase, Setting, Source},
    model::{
        KeyFilter, Policy, ResourceVersion, Scope, SourceId, SourceRef, Time, WorkloadId, dialect::Dialect,
    },
    state::record::MAX_SOURCES,
};

use super::Index;

impl Index {
    /// Links a workload to its sources, and asks for those not yet read. Returns its facts once all
    /// of them are in.
    pub fn gather<'a>(&'a mut self, id: &WorkloadId, setting: Setting<'a>, now: Time) -> Option<Facts<'a>> {
        let slot = self.workloads.get_mut(&id.namespace)?.get_mut(id)?;
        let namespace = self.namespaces.get(&id.namespace);
        // A record out of scope may be another installation's, unless this one was tracking it.
        if namespace.is_none() && !slot.tracked {
            return None;
        }
        let policy = slot.policy.get_or_insert_with(|| {
            let policy = match (namespace, &self.scope) {
                (Some(namespace), Some(scope)) => scope.policy(&slot.workload, &namespace.annotations),
                (Some(namespace), None) => slot.workload.recorded_policy(&namespace.annotations),
                (None, _) => Policy {
                    surge_on_drain: Some(false),
                    scope: Scope { without: Dialect::ALL.to_vec(), ..Scope::default() },
                    ..Policy::default()
                },
            };
            // Neighbours mostly have the same.
            let same = self.last_policy.take().filter(|last| **last == policy);
            Arc::clone(self.last_policy.insert(same.unwrap_or_else(|| Arc::new(policy))))
        });
        self.wants_nodes |= policy.surge_on_drain.unwrap_or(setting.rules.surge_on_drain);
        slot.tracked = policy.opt_in.is_some() || slot.tracked && slot.workload.record.record().is_some();
        if policy.opt_in.is_none() {
            slot.memory = Memory {
                record: None,
                tracked_at: None,
                restart: Phase::Finished,
                ..std::mem::take(&mut slot.memory)
            };
        }
        let tracked_at = slot.memory.tracked_at;
        let mut views = self.views(self.slot(id)?);
        let record = self.slot(id)?.memory.record.clone();
        let unwatched = |name: &SourceRef| match (&name.namespace, &self.scope) {
            (None, _) => false,
            (Some(namespace), Some(_)) => !self.namespaces.contains_key(namespace),
            (Some(_), None) => record.as_ref().is_some_and(|record| !record.sources.contains_key(name)),
        };
        if views.keys().any(|name| name.namespace.is_some()) {
            self.reaching.insert(id.clone());
        }
        let out_of_reach = views.extract_if(.., |name, _| unwatched(name)).map(|(name, _)| name).collect();
        let within_limit = views.len() <= MAX_SOURCES;
        let mut follows: Vec<_> =
            views.keys().filter(|_| within_limit).map(|name| name.resolve(&id.namespace)).collect();
        follows.sort();
        self.follow(id, follows);
        for (name, _) in views.iter().filter(|(_, view)| **view != KeyFilter::NONE) {
            self.read_first(name.resolve(&id.namespace), tracked_at, now);
        }
        Some(Facts { out_of_reach, ..self.facts(self.slot(id)?, views, setting, now)? })
    }

    fn views(&self, slot: &WorkloadEntry) -> BTreeMap<SourceRef, KeyFilter> {
        let Some(policy) = slot.policy.as_deref().filter(|policy| policy.opt_in.is_some()) else {
            return BTreeMap::new();
        };
        let namespace = &slot.workload.id.namespace;
        // A source that a pattern caught still counts after its deletion, until that has landed.
        let recorded = || {
            slot.memory.record.iter().flat_map(|record| {
                let before = record.restart.iter().flat_map(|restart| &restart.from);
                let filled = record
                    .sources
                    .iter()
                    .chain(before)
                    .filter(|(_, entry)| !entry.is_empty())
                    .map(|(name, _)| name);
                filled.chain(record.pending.iter().flat_map(|pending| &pending.sources))
            })
        };
        let existing = || {
            let local = recorded().filter(|name| name.namespace.is_none());
            self.catalog.names(namespace).chain(local.map(|name| (name.kind, name.name.as_str())))
        };
        policy.views(&slot.workload.references, existing, |name| {
            let id = name.resolve(namespace);
            let listed = self.catalog.get(&id).map(|listing| listing.marks);
            listed.or_else(|| self.followed.get(&id).map(|followed| followed.marks)).unwrap_or_default()
        })
    }

    pub(super) fn follow(&mut self, id: &WorkloadId, sources: Vec<SourceId>) {
        let Some(slot) = self.slot_mut(id).filter(|slot| slot.follows != sources) else { return };
        let before = std::mem::replace(&mut slot.follows, sources.clone());
        for source in before.iter().filter(|source| sources.binary_search(source).is_err()) {
            let Some(followed) = self.followed.get_mut(source) else { continue };
            followed.readers.retain(|reader| reader != id);
            if followed.readers.is_empty() {
                self.followed.remove(source);
            }
        }
        for source in sources {
            self.followed.entry(source).or_default().add_reader(id);
        }
    }

    /// Starts a source's history, where the workload began to track it if that was seen.
    fn read_first(&mut self, id: SourceId, tracked_at: Option<ResourceVersion>, now: Time) {
        let Some(followed) = self.followed.get_mut(&id).filter(|followed| followed.is_untouched()) else {
            return;
        };
        followed.expect(tracked_at, SeenVia::List, now);
        if let Some(tracked_at) = tracked_at {
            match self.catalog.get(&id).map(|listing| listing.version) {
                Some(version) if version <= tracked_at => {}
                Some(version) => followed.expect(Some(version), SeenVia::Watch, now),
                // It may have been deleted since.
                None => followed.expect(None, SeenVia::List, now),
            }
        }
        self.unread.insert(id);
    }

    fn facts<'a>(
        &'a self,
        slot: &'a WorkloadEntry,
        views: BTreeMap<SourceRef, KeyFilter>,
        setting: Setting<'a>,
        now: Time,
    ) -> Option<Facts<'a>> {
        let workload = &*slot.workload;
        let namespace = &workload.id.namespace;
        let policy: &Policy = slot.policy.as_deref()?;
        let surges =
            policy.surge_on_drain.unwrap_or(setting.rules.surge_on_drain) && workload.workload_ref.is_none();
        let drain_since = surges.then(|| self.drains.since(workload)).flatten();
        let required = workload
            .references
            .iter()
            .filter(|reference| !reference.is_optional())
            .map(|reference| &reference.source);
        let absent = required.filter(|name| {
            let untracked = views.get(name).is_none_or(|view| *view == KeyFilter::NONE);
            untracked
                && policy.scope.covers(name.kind)
                && self.catalog.get(&name.resolve(namespace)).is_none()
        });
        let absent = absent.cloned().collect();
        let (mut sources, mut ignored, mut unreadable) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (name, view) in views {
            let id = name.resolve(namespace);
            match self.followed.get(&id).filter(|_| view != KeyFilter::NONE) {
                None => ignored.push(name),
                Some(followed) if followed.is_behind(now) => return None,
                Some(followed) => match (&followed.error, followed.history.last()) {
                    (None, Some(latest)) => {
                        let problems = self.catalog.problems(&id);
                        let reference = workload.references.get(&name);
                        let marks = self.catalog.get(&id).map_or(followed.marks, |listing| listing.marks);
                        let (history, confirmed) = (&followed.history[..], followed.confirmed);
                        sources.insert(
                            name,
                            Source { view, reference, history, latest, confirmed, marks, problems },
                        );
                    }
                    (error, _) => unreadable.push((name, error.as_deref().unwrap_or_default())),
                },
            }
        }
        Some(Facts {
            workload,
            policy,
            rules: setting.rules,
            fleet: setting.fleet,
            census: self,
            sources,
            ignored,
            unreadable,
            absent,
            draining: drain_since.map(|_| &self.drains.nodes),
            drain_since: drain_since.unwrap_or_default(),
            out_of_reach: Vec::new(),
            memory: &slot.memory,
            pods: &slot.pods,
        })
    }
}

impl Census for Index {
    fn is_read_by(&self, workloads: usize, source: &SourceId, key: Option<&str>) -> bool {
        let readers = self.followed.get(source).into_iter().flat_map(|followed| &followed.readers);
        let reads = |id: &&WorkloadId| {
            let record = self.slot(id).and_then(|slot| slot.memory.record.as_ref());
            record
                .and_then(|record| record.sources.get(&source.seen_from(&id.namespace)))
                .is_some_and(|entry| entry.covers(key))
        };
        readers.filter(reads).take(workloads).count() == workloads
    }
}
