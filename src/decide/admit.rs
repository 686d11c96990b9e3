//! The gates that span workloads: the canary, and the limit on rollouts in progress.
//!
//! All that they go by is in the workloads' records and statuses, so a new leader comes to the same.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Memory, Phase};
use crate::{
    model::{Digest, RolloutStrategy, SourceId, SourceRef, Time, WorkloadId},
    state::{CanaryKeys, CanaryStage, CanaryState, Workload},
};

/// What one workload means for the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// Its restart is in progress, and takes a slot.
    pub rolling: bool,
    pub trial: Option<CanaryState>,
    pub claim: Option<RolloutRequest>,
    pub admission: Option<ScheduleDecision>,
}

/// A restart that is due, and that the workload's own gates have let through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RolloutRequest {
    pub change: Digest,
    pub since: Time,
    pub shared_keys: CanaryKeys,
    /// Approved, or a repair: it waits for no canary, and gets the next slot.
    pub urgent: bool,
    /// How good a canary it would be, the least the best. None if it is not healthy.
    pub fitness: Option<(RolloutStrategy, u32)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScheduleDecision {
    /// As the canary for these keys, if there are any.
    Go(CanaryKeys),
    AwaitSlot,
    AwaitCanary(WorkloadId),
    AwaitRetry(WorkloadId),
    Halted {
        canary: WorkloadId,
        source: SourceRef,
    },
}

impl Standing {
    pub fn new(workload: &Workload, memory: &Memory) -> Standing {
        let (record, rollout) = (memory.record.as_deref(), workload.rollout);
        let going = record
            .and_then(|record| record.restart.as_ref())
            .is_some_and(|restart| restart.failure.is_none());
        let rolling = going
            && memory.restart != Phase::Finished
            && !rollout.is_complete()
            && rollout.pause.is_none()
            && !rollout.never_observed
            && workload.progress.as_ref().is_none_or(|run| run.blocked.is_none());
        let rolling = rolling
            || memory.surging != Some(false) && workload.moved_from.is_some() && !rollout.is_replaced();
        Standing { rolling, trial: record.and_then(|record| record.trial.clone()), ..Standing::default() }
    }

    pub fn is_waiting(&self) -> bool {
        self.claim.is_some() && !matches!(self.admission, Some(ScheduleDecision::Go(_)))
    }

    /// The slot is taken before the patch is sent.
    pub fn has_slot(&self) -> bool {
        self.rolling || matches!(self.admission, Some(ScheduleDecision::Go(_)))
    }
}

/// The keys that are on trial, and the values that have passed.
#[derive(Default)]
struct Trials<'a> {
    open: BTreeMap<SourceId, Vec<(&'a str, Digest, &'a WorkloadId, CanaryStage)>>,
    passed: BTreeSet<(SourceId, &'a str, Digest)>,
}

impl<'a> Trials<'a> {
    fn add(
        &mut self,
        canary: &'a WorkloadId,
        keys: impl Iterator<Item = (&'a SourceRef, &'a str, Digest)>,
        stage: CanaryStage,
    ) {
        for (source, key, digest) in keys {
            let source = source.resolve(&canary.namespace);
            match stage {
                CanaryStage::Passed => _ = self.passed.insert((source, key, digest)),
                _ => self.open.entry(source).or_default().push((key, digest, canary, stage)),
            }
        }
    }

    fn has_passed(&self, id: &WorkloadId, source: &SourceRef, key: &str, digest: Digest) -> bool {
        self.passed.contains(&(source.resolve(&id.namespace), key, digest))
    }

    /// A trial holds its keys whatever their values are by now.
    fn holding(&self, id: &WorkloadId, keys: &CanaryKeys) -> Option<ScheduleDecision> {
        let trials = keys.iter().flat_map(|(source, key, digest)| {
            let open = self.open.get(&source.resolve(&id.namespace)).into_iter().flatten();
            let on_key = open.filter(move |(tried, _, canary, _)| {
                *canary != id && (*tried == key || [*tried, key].contains(&CanaryKeys::WHOLE))
            });
            let binding = on_key.filter(move |(.., stage)| {
                *stage != CanaryStage::Running || !self.has_passed(id, source, key, digest)
            });
            binding.map(move |(tried, value, canary, stage)| {
                // The canary has yet to get round to a new value.
                let outdated = *stage == CanaryStage::Failed && *tried == key && *value != digest;
                (source, *canary, if outdated { CanaryStage::Retrying } else { *stage })
            })
        });
        trials.min_by_key(|(.., stage)| (*stage != CanaryStage::Failed, *stage == CanaryStage::Running)).map(
            |(source, canary, stage)| match stage {
                CanaryStage::Running => ScheduleDecision::AwaitCanary(canary.clone()),
                CanaryStage::Retrying => ScheduleDecision::AwaitRetry(canary.clone()),
                _ => ScheduleDecision::Halted { canary: canary.clone(), source: source.clone() },
            },
        )
    }
}

/// Answers every claim that has no slot yet. `turns` tells when each namespace last got one.
pub fn admit(
    standings: &BTreeMap<WorkloadId, Standing>,
    trials_are_known: bool,
    max_concurrent: usize,
    turns: &BTreeMap<String, u64>,
) -> Vec<(WorkloadId, ScheduleDecision)> {
    let (mut trials, mut claims, mut rolling) =
        (Trials::default(), Vec::new(), BTreeMap::<&str, usize>::new());
    for (id, standing) in standings {
        if let Some(CanaryState { stage, keys }) = &standing.trial {
            let about_to_retry = *stage == CanaryStage::Failed && standing.claim.is_some();
            trials.add(id, keys.iter(), if about_to_retry { CanaryStage::Retrying } else { *stage });
        }
        match (&standing.admission, &standing.claim) {
            (Some(ScheduleDecision::Go(keys)), _) => trials.add(id, keys.iter(), CanaryStage::Running),
            (_, Some(claim)) => claims.push((id, claim, standing)),
            _ => {}
        }
        *rolling.entry(&id.namespace).or_default() += usize::from(standing.has_slot());
    }

    claims.retain(|(_, claim, _)| trials_are_known || claim.urgent || claim.shared_keys.is_empty());
    claims.sort_by_key(|(_, claim, _)| (!claim.urgent, claim.fitness.is_none(), claim.fitness));
    let (mut answers, mut ready) = (Vec::new(), Vec::new());
    for (id, claim, standing) in claims {
        if let Some(held) = trials.holding(id, &claim.shared_keys).filter(|_| !claim.urgent) {
            answers.push((id.clone(), held));
            continue;
        }
        // One that is broken stays the canary for the sources that broke it, and decides on no other.
        let is_canary = |source: &SourceRef| {
            standing.trial.as_ref().is_some_and(|trial| trial.is_open_on(source))
                || !claim.urgent && claim.fitness.is_some()
        };
        let mut keys = claim.shared_keys.clone();
        keys.retain(|source, key, digest| is_canary(source) && !trials.has_passed(id, source, key, digest));
        let tried = claim
            .shared_keys
            .iter()
            .filter(|(source, key, _)| keys.0.get(source).is_some_and(|keys| keys.contains_key(*key)));
        trials.add(id, tried, CanaryStage::Running);
        ready.push((id, claim, standing.rolling, keys));
    }

    ready.sort_by_key(|(_, claim, _, keys)| (!claim.urgent, keys.is_empty(), claim.since));
    let mut queues = BTreeMap::<&str, VecDeque<_>>::new();
    ready.into_iter().for_each(|entry| queues.entry(&entry.0.namespace).or_default().push_back(entry));
    let limit = if max_concurrent == 0 { usize::MAX } else { max_concurrent };
    let mut free = limit.saturating_sub(rolling.values().sum());
    // Each slot goes to the namespace that has the fewest, and of those to the longest unserved.
    let rank = |namespace: &str, urgent: bool, rolling: &BTreeMap<&str, usize>| {
        (!urgent, rolling.get(namespace).copied(), turns.get(namespace).copied())
    };
    let mut order: BTreeSet<_> = queues
        .iter()
        .filter_map(|(name, queue)| Some((rank(name, queue.front()?.1.urgent, &rolling), *name)))
        .collect();
    while let Some((_, namespace)) = order.pop_first() {
        let Some(queue) = queues.get_mut(namespace) else { continue };
        let Some((id, _, has_slot, keys)) = queue.pop_front() else { continue };
        let admitted = has_slot || free > 0;
        if admitted && !has_slot {
            free -= 1;
            *rolling.entry(namespace).or_default() += 1;
        }
        answers.push((
            id.clone(),
            if admitted { ScheduleDecision::Go(keys) } else { ScheduleDecision::AwaitSlot },
        ));
        order
            .extend(queue.front().map(|(_, claim, ..)| (rank(namespace, claim.urgent, &rolling), namespace)));
    }
    answers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kinds;

    fn admitted(
        waiting: &[(&str, usize)],
        rolling: &[&str],
        limit: usize,
        turns: &[(&str, u64)],
    ) -> Vec<String> {
        let id = |namespace: &str, name: String| WorkloadId::new(namespace, &kinds::DEPLOYMENT, &name);
        let claim = RolloutRequest {
            change: Digest::default(),
            since: Time::default(),
            shared_keys: CanaryKeys::default(),
            urgent: false,
            fitness: None,
        };
        let claiming = Standing { claim: Some(claim), ..Standing::default() };
        let mut standings = BTreeMap::new();
        for (namespace, count) in waiting {
            standings.extend((0..*count).map(|n| (id(namespace, n.to_string()), claiming.clone())));
        }
        standings.extend(rolling.iter().map(|namespace| {
            (id(namespace, "rolling".into()), Standing { rolling: true, ..Standing::default() })
        }));
        let turns = turns.iter().map(|(namespace, turn)| (namespace.to_string(), *turn)).collect();
        let going = admit(&standings, true, limit, &turns)
            .into_iter()
            .filter(|(_, admission)| matches!(admission, ScheduleDecision::Go(_)));
        going.map(|(id, _)| id.namespace.clone()).collect()
    }

    #[test]
    fn slots_are_shared_between_namespaces() {
        assert_eq!(admitted(&[("a", 50), ("b", 1), ("c", 50)], &[], 5, &[]), ["a", "b", "c", "a", "c"]);
        assert_eq!(admitted(&[("a", 50), ("b", 50)], &["a"], 2, &[]), ["b"]);
        assert_eq!(admitted(&[("a", 50), ("b", 1)], &[], 1, &[("a", 7)]), ["b"]);
        assert_eq!(admitted(&[("a", 50)], &["a", "b"], 1, &[]), [""; 0]);
        assert_eq!(admitted(&[("a", 50)], &["a"], 0, &[]).len(), 50);
    }
}
