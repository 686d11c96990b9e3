//! The rules by which one reader of a change waits for another: halts, the order, and the canary.

use std::collections::BTreeSet;

use super::{
    Activity, CanaryRun, ChangedSource, Failed, GroupId, OldCopies, RolloutRequest, Scheduler, Stage, Wait,
    request::keys_overlap,
};
use crate::{
    model::{CanaryPreference, SourceRef, WorkloadId},
    state::{CanaryKeys, CanaryStage},
};

/// A chain of `after` is followed through at most this many workloads.
const MAX_CHAIN: usize = 64;

impl Scheduler {
    /// The failure that halts `reader`. A failure on the present values comes before a retry on newer ones.
    pub fn halt(
        &self,
        reader: &WorkloadId,
        sources: &[ChangedSource],
        keys_to_prove: &CanaryKeys,
    ) -> Option<Wait> {
        let mut retry = None;
        for source in sources {
            let halts =
                [self.failed_canary(reader, source, keys_to_prove), self.too_many_failures(reader, source)];
            for (failed, is_retrying) in halts.into_iter().flatten() {
                if !is_retrying {
                    return Some(Wait::Halted(failed, source.name.clone()));
                }
                retry.get_or_insert(Wait::Retry(failed));
            }
        }
        retry
    }

    /// An open canary holds its keys whatever their values are by now. Otherwise each further edit of a
    /// broken value would be tried on another workload.
    fn failed_canary(
        &self,
        reader: &WorkloadId,
        source: &ChangedSource,
        keys_to_prove: &CanaryKeys,
    ) -> Option<(Failed, bool)> {
        let mut retrying = None;
        for (key, _) in keys_to_prove.of_source(&source.name) {
            for (canary, run) in self.canaries_ahead_of(reader, &source.group) {
                let Some(tried) = run.keys.iter().find(|tried| keys_overlap(&tried.name, key)) else {
                    continue;
                };
                match run.stage {
                    CanaryStage::Running | CanaryStage::Passed => {}
                    CanaryStage::Failed if tried.is_current => {
                        return Some((Failed::Canary(canary.clone()), false));
                    }
                    // The source was edited after the failure, and the canary has yet to succeed on that.
                    CanaryStage::Failed | CanaryStage::Retrying => {
                        retrying = Some((Failed::Canary(canary.clone()), true))
                    }
                }
            }
        }
        let is_untried =
            keys_to_prove.of_source(&source.name).any(|(key, _)| !self.has_passed(&source.group, key));
        if retrying.is_some() || !is_untried {
            return retrying;
        }

        // The copies of a shared source are corrected one by one. So the canary's may have left the bad
        // values before the reader's, or the reader's may have left them first.
        if let Some(failed) = self.groups.failed_earlier.get(&source.group)
            && !self.follows(failed, reader, &source.group)
        {
            return Some((Failed::Canary(failed.clone()), false));
        }
        if source.was_halted && !self.groups.canaries.has(&source.group) {
            return Some((Failed::EarlierCanary, false));
        }
        let on_old_copies =
            self.old_groups(source).flat_map(|old| self.groups.failed.get(&old).next().cloned());
        let (_, failed) =
            on_old_copies.into_iter().find(|(_, failed)| !self.follows(failed, reader, &source.group))?;
        Some((Failed::Canary(failed), true))
    }

    fn too_many_failures(&self, reader: &WorkloadId, source: &ChangedSource) -> Option<(Failed, bool)> {
        if self.max_failures == 0 {
            return None;
        }
        let mut failed = Vec::new();
        let mut all_are_retrying = true;
        for (_, other) in self.groups.failed.get(&source.group) {
            let Some(Stage::Failed { keys, is_retrying }) = self.stage(other, &source.group) else {
                continue;
            };
            let has_same_key = keys.iter().any(|key| source.keys.iter().any(|own| keys_overlap(key, own)));
            if other == reader || !has_same_key || self.follows(other, reader, &source.group) {
                continue;
            }
            failed.push(other.clone());
            all_are_retrying &= is_retrying;
            if failed.len() == self.max_failures {
                return Some((Failed::TooMany(failed), all_are_retrying));
            }
        }
        None
    }

    /// The failure that halts a change to `keys`, whatever the order. The shield takes the change back from
    /// a `reader` that already has it, so that a database and its clients go back together.
    pub fn failure_of_change(&self, reader: &WorkloadId, group: &GroupId, keys: &[String]) -> Option<Failed> {
        let is_changed = |key: &str| keys.iter().any(|own| keys_overlap(key, own));
        for (canary, run) in self.canaries_of(group).filter(|(canary, _)| *canary != reader) {
            let has_tried_them = run.keys.iter().any(|tried| tried.is_current && is_changed(&tried.name));
            if run.stage == CanaryStage::Failed && has_tried_them {
                return Some(Failed::Canary(canary.clone()));
            }
        }

        let mut failed = Vec::new();
        for (_, other) in self.groups.failed.get(group).filter(|(_, other)| other != reader) {
            if let Some(Stage::Failed { keys, is_retrying: false }) = self.stage(other, group)
                && keys.iter().any(|key| is_changed(key))
            {
                failed.push(other.clone());
                if failed.len() == self.max_failures {
                    return Some(Failed::TooMany(failed));
                }
            }
        }
        None
    }

    /// How many of the workload's sources it has failed on, as a canary or otherwise.
    pub fn failures_of(&self, id: &WorkloadId) -> usize {
        let mut count = 0;
        for reading in self.activity(id).into_iter().flat_map(|activity| &activity.readings) {
            count += usize::from(matches!(reading.stage, Stage::Failed { is_retrying: false, .. }));
            count += usize::from(reading.canary.as_ref().is_some_and(|run| run.stage == CanaryStage::Failed));
        }
        count
    }

    /// What `reader` waits for by its `after` and its wave.
    pub fn predecessor(&self, reader: &WorkloadId, sources: &[ChangedSource]) -> Option<Wait> {
        let activity = self.activity(reader)?;
        let mut wait = None;
        for source in sources {
            let named = activity.after.iter();
            let failed_waves =
                self.groups.failed.get(&source.group).take_while(|(wave, _)| *wave < activity.wave);
            for other in named.clone().chain(failed_waves.map(|(_, id)| id)) {
                if let Some(Stage::Failed { is_retrying: false, .. }) = self.stage(other, &source.group) {
                    return Some(Wait::Halted(Failed::Predecessor(other.clone()), source.name.clone()));
                }
            }

            let is_unfinished =
                |other: &&WorkloadId| self.stage(other, &source.group).is_some_and(|it| *it != Stage::Done);
            if let Some(other) = named.into_iter().find(is_unfinished) {
                wait.get_or_insert(Wait::After(other.clone()));
            } else if self
                .groups
                .unfinished
                .get(&source.group)
                .next()
                .is_some_and(|(wave, _)| *wave < activity.wave)
            {
                wait.get_or_insert(Wait::Wave(source.name.clone()));
            } else if self.has_earlier_wave_on_old_copy(source, activity.wave) {
                wait.get_or_insert(Wait::Copies(source.name.clone()));
            }
        }
        wait
    }

    /// Copies change seconds or minutes apart, and production's may well be the first.
    fn has_earlier_wave_on_old_copy(&self, source: &ChangedSource, wave: i32) -> bool {
        self.old_groups(source)
            .any(|old| self.groups.copies.get(&old).next().is_some_and(|(first, _)| *first < wave))
    }

    /// The groups whose copies of a shared source are expected to change as the reader's own has.
    fn old_groups(&self, source: &ChangedSource) -> impl Iterator<Item = GroupId> + use<> {
        let mut old = Vec::new();
        match (&source.old_copies, source.group.with_values(None)) {
            (OldCopies::NotAwaited, _) | (_, None) => {}
            (OldCopies::Holding(fingerprints), Some(any_copy)) => {
                old.extend(fingerprints.iter().filter_map(|values| any_copy.with_values(Some(*values))));
            }
            (OldCopies::Any, Some(any_copy)) => {
                let groups = self.groups.copies.starting_at(&any_copy).map(|(group, _)| group);
                let of_this_source =
                    groups.take_while(|group| group.with_values(None).as_ref() == Some(&any_copy));
                old.extend(of_this_source.filter(|group| **group != source.group).cloned());
            }
        }
        old.into_iter()
    }

    /// The canary that `reader` has to wait for, if one is running or about to be chosen.
    pub(super) fn canary(&self, reader: &WorkloadId, request: &RolloutRequest) -> Option<Wait> {
        let wave = self.activity(reader).map_or(0, |activity| activity.wave);
        let preference = request.canary_rank.map_or(CanaryPreference::Never, |rank| rank.preference);
        let mut wait = None;
        for source in &request.sources {
            for (key, _) in request.keys_to_prove.of_source(&source.name) {
                if self.has_passed(&source.group, key) {
                    continue;
                }
                for (canary, run) in self.canaries_ahead_of(reader, &source.group) {
                    if run.stage == CanaryStage::Running
                        && run.keys.iter().any(|tried| keys_overlap(&tried.name, key))
                    {
                        return Some(Wait::Canary(canary.clone()));
                    }
                }
                let is_awaited = |other| {
                    other < preference && self.groups.debouncing.has(&(source.group.clone(), wave, other))
                };
                if is_awaited(CanaryPreference::Preferred) || is_awaited(CanaryPreference::Unset) {
                    wait = Some(Wait::CanaryChoice);
                }
            }
        }
        wait
    }

    /// Whether a canary has succeeded on the value that the key has now.
    pub(super) fn has_passed(&self, group: &GroupId, key: &str) -> bool {
        self.canaries_of(group).any(|(_, run)| {
            run.stage == CanaryStage::Passed
                && run.keys.iter().any(|tried| tried.name == key && tried.is_current)
        })
    }

    /// The order outranks the canary. Say a client failed as the canary because its database lacked the new
    /// password. Once the client is told to follow the database, its failure must not halt that.
    fn canaries_ahead_of<'a>(
        &'a self,
        reader: &'a WorkloadId,
        group: &'a GroupId,
    ) -> impl Iterator<Item = (&'a WorkloadId, &'a CanaryRun)> {
        self.canaries_of(group).filter(move |(canary, run)| {
            run.stage != CanaryStage::Passed && *canary != reader && !self.follows(canary, reader, group)
        })
    }

    fn canaries_of<'a>(
        &'a self,
        group: &'a GroupId,
    ) -> impl Iterator<Item = (&'a WorkloadId, &'a CanaryRun)> {
        self.groups
            .canaries
            .get(group)
            .filter_map(move |id| Some((id, self.activity(id)?.reading(group)?.canary.as_ref()?)))
    }

    /// Whether `one` has to wait for `other`, directly or through further workloads that have the change.
    fn follows(&self, one: &WorkloadId, other: &WorkloadId, group: &GroupId) -> bool {
        let wave = |id| self.activity(id).map_or(0, |activity| activity.wave);
        if wave(one) > wave(other) {
            return true;
        }
        let mut seen = BTreeSet::new();
        let mut to_visit = vec![one];
        while let Some(id) = to_visit.pop()
            && seen.len() < MAX_CHAIN
        {
            for predecessor in self.activity(id).into_iter().flat_map(|activity| &activity.after) {
                if predecessor == other {
                    return true;
                }
                let has_change = self.stage(predecessor, group).is_some_and(|stage| *stage != Stage::Done);
                if has_change && seen.insert(predecessor) {
                    to_visit.push(predecessor);
                }
            }
        }
        false
    }

    /// Whether another workload has to wait for this one, by its wave or its `after`.
    pub fn is_followed(&self, id: &WorkloadId) -> bool {
        let Some(activity) = self.activity(id) else { return false };
        let has_later_wave = |group| {
            self.groups.unfinished.get(group).next_back().is_some_and(|(last, _)| *last > activity.wave)
        };
        self.groups.followers.has(id)
            || activity.readings.iter().any(|reading| has_later_wave(&reading.group))
    }

    /// A workload of an earlier wave that `reader` is waiting for, if that one needs a person.
    pub fn stopped_in_earlier_wave(&self, reader: &WorkloadId, source: &SourceRef) -> Option<&WorkloadId> {
        let request = &self.entries.get(reader)?.request.as_ref()?.asked;
        let group = &request.sources.iter().find(|changed| changed.name == *source)?.group;
        let (_, first) = self.groups.unfinished.get(group).next()?;
        (*self.stage(first, group)? == Stage::Unfinished { is_stopped: true }).then_some(first)
    }

    fn activity(&self, id: &WorkloadId) -> Option<&Activity> {
        self.entries.get(id).map(|entry| entry.seen_as())
    }

    fn stage(&self, id: &WorkloadId, group: &GroupId) -> Option<&Stage> {
        self.activity(id)?.reading(group).map(|reading| &reading.stage)
    }
}
