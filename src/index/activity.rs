//! What a workload means for the other readers of its sources.
//!
//! This follows from its record and the sources' values, and not from its last decision alone. So a
//! reader is known to have a change from the moment that the source is read, and no one can overtake it
//! while its reconcile is queued, or waits for a request.

use super::{Index, WorkloadEntry, source_cache::SourceCache};
use crate::{
    decide::{
        Activity, CanaryRun, GroupId, Outcome, Reading, RestartProgress, Rules, Stage, TriedKey, canary_rank,
        named_keys,
    },
    model::{Data, KeyFilter, Reason, SourceRef, WorkloadId},
    state::{CanaryKeys, CanaryStage, CanaryState, Record, Stored, record::OldPodsCause},
};

impl Index {
    /// It is known whether or not the workload can be decided on just now.
    pub fn activity(&self, id: &WorkloadId, rules: &Rules) -> Activity {
        let Some(entry) = self.entry(id) else { return Activity::default() };
        let is_surging = self.wants_nodes && entry.memory.surging && !entry.workload.rollout.is_replaced();
        // A finalizer can keep a deleted workload for any time, and no decision is made on it meanwhile.
        if !entry.is_tracked || entry.workload.deleting {
            return Activity { rolling: is_surging, ..Activity::default() };
        }
        let mut activity = Activity {
            rolling: is_surging || is_restarting(entry),
            unchecked: entry.memory.record.is_some() && entry.memory.last_status.is_none(),
            ..Activity::default()
        };
        let has_order = self.orders.exists_in(&id.namespace);
        for tracked in &entry.sources {
            let name = &tracked.name;
            let Some(cache) = self.caches.get(&name.resolve(&id.namespace)) else { continue };
            let Some(filter) = tracked.keys.filter() else { continue };
            let is_shared = rules.is_shared(name);
            let data = cache.history.last().and_then(|latest| latest.data.as_ref());
            let stage = stage(entry, name, filter, cache, has_order || is_shared);
            let canary = canary_run(entry, name, data);
            if stage == Stage::Done && canary.is_none() && !is_shared {
                continue;
            }
            let mut group = GroupId::new(&id.namespace, name, data, rules);
            if activity.unchecked {
                // Until then, it is not known which of the copies' changes the workload bears on.
                group = group.with_values(None).unwrap_or(group);
            }
            activity.readings.push(Reading { group, stage, canary });
        }

        if let Some(policy) = &entry.policy
            && !activity.readings.is_empty()
        {
            activity.wave = policy.order.wave;
            activity.after = policy.order.predecessors(id, self);
        }
        activity
    }
}

/// Without `may_be_followed`, only a failure matters to the other readers.
fn stage(
    entry: &WorkloadEntry,
    name: &SourceRef,
    filter: &KeyFilter,
    cache: &SourceCache,
    may_be_followed: bool,
) -> Stage {
    let memory = &entry.memory;
    let Some(record) = memory.record.as_deref() else { return Stage::Done };
    // A rollback takes no change, so how it is going says nothing about the present values.
    let restart = record.restart.as_deref().filter(|restart| !restart.is_rollback);
    let old_values = restart.and_then(|restart| restart.from.get(name));
    let is_taking = old_values.is_some() || record.unbaked.contains(name);
    let is_repairing = restart.is_some_and(|restart| restart.repair && !restart.was_failing_before());
    let data = cache.history.last().and_then(|latest| latest.data.as_ref());

    if is_taking
        && (memory.outcome == Outcome::Failed || (memory.outcome == Outcome::UnderWay && is_repairing))
    {
        let keys = old_values.map(|old| old.values.changed_keys(data)).unwrap_or_default();
        let is_retrying = memory.outcome == Outcome::UnderWay || has_change(record, name, cache);
        return Stage::Failed { keys: named_keys(keys), is_retrying };
    }
    let was_rolled_back =
        record.rolled_back.as_ref().is_some_and(|back| back.failed && back.rejects(name, data, filter));
    if was_rolled_back || was_rejected(record, name) {
        let keys = record.sources.get(name).map(|old| old.values.changed_keys(data)).unwrap_or_default();
        return Stage::Failed { keys: named_keys(keys), is_retrying: false };
    }
    if !may_be_followed {
        return Stage::Done;
    }

    let reason = memory.last_status.map(|last| last.reason);
    let is_stopped = reason.is_some_and(|reason| reason.state().is_stopped());
    if has_change(record, name, cache) {
        let is_decided = record.pending.as_ref().is_some_and(|pending| pending.sources.contains(name));
        let is_debouncing = reason == Some(Reason::Settling) || !(is_decided || is_stopped);
        let order = entry.policy.as_ref().map(|policy| &policy.order);
        if is_debouncing
            && let Some(rank) = order.and_then(|order| canary_rank(&entry.workload, order, false))
        {
            return Stage::Debouncing(rank.preference);
        }
        return Stage::Unfinished { is_stopped };
    }
    let is_under_way = old_values.is_some() && memory.outcome == Outcome::UnderWay;
    if is_under_way || record.unbaked.contains(name) {
        return Stage::Unfinished { is_stopped };
    }
    Stage::Done
}

/// Whether the source has, or has lately had, other values than the workload's pods.
fn has_change(record: &Record, name: &SourceRef, cache: &SourceCache) -> bool {
    if record.pending.as_ref().is_some_and(|pending| pending.sources.contains(name)) {
        return true;
    }
    let Some(recorded) = record.sources.get(name) else { return false };
    let mut later = cache.history.iter().filter(|snapshot| snapshot.version > recorded.version);
    later.any(|snapshot| recorded.values.differ_from(snapshot.data.as_ref()))
}

/// Whether the restart for the source's present values failed, and someone then undid it.
fn was_rejected(record: &Record, name: &SourceRef) -> bool {
    let Some(pending) = record.pending.as_deref() else { return false };
    let is_undone = pending.old_pods.as_ref().is_some_and(|old_pods| old_pods.cause == OldPodsCause::Undone);
    is_undone
        && pending.sources.contains(name)
        && record.restart.as_ref().is_some_and(|restart| restart.rejected)
}

fn canary_run(entry: &WorkloadEntry, name: &SourceRef, data: Option<&Data>) -> Option<CanaryRun> {
    let CanaryState { stage, keys } = match &entry.workload.record {
        Stored::NotUnderstood(stored) => stored.canary.as_ref()?,
        _ => entry.memory.record.as_ref()?.canary.as_ref()?,
    };
    let mut tried = Vec::new();
    for (key, value) in keys.of_source(name) {
        let is_current = CanaryKeys::is_current(key, value, data);
        // Having passed on a value that is gone says nothing any more.
        if is_current || *stage != CanaryStage::Passed {
            tried.push(TriedKey { name: key.to_owned(), is_current });
        }
    }
    if tried.is_empty() { None } else { Some(CanaryRun { stage: *stage, keys: tried }) }
}

/// Whether freshen's last restart is under way and getting somewhere.
fn is_restarting(entry: &WorkloadEntry) -> bool {
    let WorkloadEntry { workload, memory, .. } = entry;
    let rollout = workload.rollout;
    let Some(restart) = memory.record.as_ref().and_then(|record| record.restart.as_ref()) else {
        return false;
    };

    let has_ended = memory.restart == RestartProgress::Over || restart.has_ended() || rollout.is_complete();
    let is_blocked = workload.progress.as_ref().is_some_and(|progress| progress.blocked.is_some());
    let has_stopped =
        memory.restart_has_stopped || restart.failure.is_some() || rollout.pause.is_some() || is_blocked;
    // No decision is made on a workload in these states, so nothing would ever give its slot back.
    let is_undecidable = rollout.never_observed || matches!(workload.record, Stored::NotUnderstood(_));
    !has_ended && !has_stopped && !is_undecidable
}
