//! Indexes the readers of each change, so that no question about one takes a walk through all of them.
//!
//! It also works out whose requests an update bears on. When the last reader of a wave has baked, those
//! are the next wave's, and not every reader's. So a change with n readers costs n log n in all.

use std::collections::{BTreeMap, BTreeSet};

use super::{Activity, GroupId, Reading, RolloutRequest, Stage, links::Links};
use crate::{
    model::{CanaryPreference, WorkloadId},
    state::CanaryStage,
};

/// A workload with its wave. Sets of these are sorted by wave.
type InWave = (i32, WorkloadId);

#[derive(Default)]
pub struct Groups {
    /// The readers that have yet to take the change and bake, the failed ones included.
    pub unfinished: Links<GroupId, InWave>,
    pub failed: Links<GroupId, InWave>,
    pub canaries: Links<GroupId, WorkloadId>,
    pub debouncing: Links<(GroupId, i32, CanaryPreference), WorkloadId>,
    /// Every reader of a shared source.
    pub copies: Links<GroupId, InWave>,
    /// For a workload, the unfinished readers that name it in `after`.
    pub followers: Links<WorkloadId, WorkloadId>,
    /// A workload that failed on a shared source's values, and whose own copy has changed since. The
    /// readers whose copies still hold those values stay halted.
    pub failed_earlier: BTreeMap<GroupId, WorkloadId>,
    requests: Links<(GroupId, i32), WorkloadId>,
}

/// What a group's requests depend on, apart from its canaries and failures.
#[derive(PartialEq)]
struct Summary {
    first_unfinished_wave: i32,
    first_wave: i32,
    /// For each kind of canary, whether one is debouncing in the wave of the workload being updated.
    debouncing: [bool; 2],
}

impl Groups {
    /// Returns the workloads whose requests the update bears on.
    pub fn update(&mut self, id: &WorkloadId, before: &Activity, after: &Activity) -> BTreeSet<WorkloadId> {
        let has_moved = before.wave != after.wave || before.after != after.after;
        if !has_moved && before.readings == after.readings {
            return BTreeSet::new();
        }
        let wave = if after.readings.is_empty() { before.wave } else { after.wave };
        let groups: BTreeSet<_> = before.readings.iter().chain(&after.readings).map(|it| &it.group).collect();
        let summaries: Vec<_> = groups.iter().map(|group| self.summary(group, wave)).collect();
        self.link(id, before, false);
        self.link(id, after, true);

        let mut affected: BTreeSet<_> = self.followers.get(id).cloned().collect();
        for (group, earlier) in groups.into_iter().zip(summaries) {
            let (old, new) = (before.reading(group), after.reading(group));
            self.remember_failure(id, group, old, after);
            let later = self.summary(group, wave);
            let order_has_changed = has_moved && old.is_some() && new.is_some();
            if order_has_changed || verdict(old) != verdict(new) {
                let all_readers = group.with_values(None).unwrap_or_else(|| group.clone());
                affected.extend(self.requests_in_waves(&all_readers, i32::MIN, i32::MAX));
            }
            if earlier.debouncing != later.debouncing {
                affected.extend(self.requests_in_waves(group, wave, wave));
            }
            affected.extend(self.requests_between(
                group,
                earlier.first_unfinished_wave,
                later.first_unfinished_wave,
            ));
            if let Some(any_copy) = group.with_values(None) {
                affected.extend(self.requests_between(&any_copy, earlier.first_wave, later.first_wave));
                if any_copy == *group && !self.copies.has(group) {
                    // The last reader of the shared source has been checked.
                    affected.extend(self.requests_in_waves(group, i32::MIN, i32::MAX));
                }
            }
        }
        affected
    }

    pub fn link_request(&mut self, id: &WorkloadId, wave: i32, request: &RolloutRequest, is_linked: bool) {
        for source in &request.sources {
            for group in std::iter::once(source.group.clone()).chain(source.group.with_values(None)) {
                self.requests.set(&(group, wave), id.clone(), is_linked);
            }
        }
    }

    fn link(&mut self, id: &WorkloadId, activity: &Activity, is_linked: bool) {
        let in_wave = || (activity.wave, id.clone());
        for Reading { group, stage, canary } in &activity.readings {
            if *stage != Stage::Done {
                self.unfinished.set(group, in_wave(), is_linked);
                for predecessor in &activity.after {
                    self.followers.set(predecessor, id.clone(), is_linked);
                }
            }
            match stage {
                Stage::Failed { .. } => self.failed.set(group, in_wave(), is_linked),
                Stage::Debouncing(preference) => {
                    self.debouncing.set(&(group.clone(), activity.wave, *preference), id.clone(), is_linked);
                }
                Stage::Done | Stage::Unfinished { .. } => {}
            }
            if canary.is_some() {
                self.canaries.set(group, id.clone(), is_linked);
            }
            if matches!(group, GroupId::Copies(..)) {
                self.copies.set(group, in_wave(), is_linked);
            }
        }
    }

    fn remember_failure(
        &mut self,
        id: &WorkloadId,
        group: &GroupId,
        old: Option<&Reading>,
        after: &Activity,
    ) {
        let Some(any_copy) = group.with_values(None) else { return };
        let has_left = after.reading(group).is_none();
        let has_newer_copy =
            after.readings.iter().any(|it| it.group.with_values(None).as_ref() == Some(&any_copy));
        let had_failed = old.is_some_and(|old| {
            let is_failed_canary = old.canary.as_ref().is_some_and(|run| run.stage == CanaryStage::Failed);
            is_failed_canary || matches!(old.stage, Stage::Failed { is_retrying: false, .. })
        });
        let has_returned = !has_left && self.failed_earlier.get(group) == Some(id);
        if !self.unfinished.has(group) || has_returned {
            self.failed_earlier.remove(group);
        } else if has_left && has_newer_copy && had_failed {
            self.failed_earlier.insert(group.clone(), id.clone());
        }
    }

    fn summary(&self, group: &GroupId, wave: i32) -> Summary {
        let first =
            |links: &Links<GroupId, InWave>| links.get(group).next().map_or(i32::MAX, |(wave, _)| *wave);
        let is_debouncing = |preference| self.debouncing.has(&(group.clone(), wave, preference));
        Summary {
            first_unfinished_wave: first(&self.unfinished),
            first_wave: first(&self.copies),
            debouncing: [CanaryPreference::Preferred, CanaryPreference::Unset].map(is_debouncing),
        }
    }

    /// The requests that wait if `one` is the first wave and not if `other` is, or the other way round.
    fn requests_between(&self, group: &GroupId, one: i32, other: i32) -> Vec<WorkloadId> {
        if one == other {
            return Vec::new();
        }
        self.requests_in_waves(group, one.min(other) + 1, one.max(other))
    }

    fn requests_in_waves(&self, group: &GroupId, first: i32, last: i32) -> Vec<WorkloadId> {
        let from_first = self.requests.starting_at(&(group.clone(), first));
        let waves = from_first.take_while(|((other, wave), _)| other == group && *wave <= last);
        waves.flat_map(|(_, requests)| requests).cloned().collect()
    }
}

/// The part of a reading that can halt or free every other reader.
fn verdict(reading: Option<&Reading>) -> (Option<&Stage>, Option<&super::CanaryRun>) {
    let failure = reading.map(|it| &it.stage).filter(|stage| matches!(stage, Stage::Failed { .. }));
    (failure, reading.and_then(|it| it.canary.as_ref()))
}

impl Activity {
    pub(super) fn reading(&self, group: &GroupId) -> Option<&Reading> {
        self.readings.iter().find(|reading| reading.group == *group)
    }
}
