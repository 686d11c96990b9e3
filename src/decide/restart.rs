//! Builds the record that goes into the patch that begins a restart.

use std::{sync::Arc, time::Duration};

use super::{
    Facts, InPlace, Memory, Need, Outcome, Plan, RestartAction, RestartProgress, Transition, bake, canary,
    change::digest_of_drift, decision::Notes, gates::Gates, health, order, plan::PlannedState, shield,
};
use crate::{
    model::{Digest, PodSet, RestartMethod, Time},
    state::{
        CanaryKeys, Copies, Record, ReloadRun, Revision, SourceEntries,
        record::{FirstObserved, OldPodsCause, Restart},
    },
};

/// How the workload's pods are replaced. `None` if they end by themselves.
pub fn method(facts: &Facts, record: &Record) -> Option<RestartMethod> {
    match record.shield {
        Some(_) => RestartMethod::under_shield(facts.workload, facts.policy),
        None => RestartMethod::of(facts.workload, facts.policy),
    }
}

/// How a restart is to begin.
#[derive(Debug)]
pub struct Start {
    method: RestartMethod,
    /// The workload is the canary for these keys, if there are any.
    canary_keys: CanaryKeys,
    /// See [`Restart::ailing_before`].
    ailing: u32,
    /// The copies that the new pods get, if the workload is shielded.
    copies: Option<Copies>,
    /// The pods to replace, if the plan goes pod by pod.
    old_pods: PodSet,
    /// How many pods are not Ready, if the plan is a reload.
    unready: u32,
}

impl Start {
    pub fn new(
        gates: &Gates,
        method: RestartMethod,
        canary_keys: CanaryKeys,
        notes: &mut Notes,
    ) -> Result<Start, Need> {
        let is_canary = !canary_keys.is_empty() || canary::is_open(gates.record);
        let mut ailing = ailing_pods(gates, is_canary)?;
        if is_canary {
            // A canary whose every failure was excused would pass on any value.
            ailing = ailing.min(gates.facts.workload.rollout.desired.saturating_sub(1));
        }
        let old_pods = pods_to_replace(gates, method)?;
        if gates.in_place.is_reload() {
            let unready = ReloadRun::count_unready(gates.facts.pods()?);
            return Ok(Start { method, canary_keys, ailing, copies: None, old_pods, unready });
        }
        let copies = shield::copies_for_restart(gates.facts, gates.record, notes, gates.now)?;
        Ok(Start { method, canary_keys, ailing, copies, old_pods, unready: 0 })
    }
}

fn pods_to_replace(gates: &Gates, method: RestartMethod) -> Result<PodSet, Need> {
    let Gates { facts, record, .. } = *gates;
    // Under the shield, a pod that was created since the edit has the old values too.
    if shield::may_have_pods_on_copies(facts, record)
        && method.goes_pod_by_pod()
        && !gates.in_place.is_reload()
    {
        return Ok(PodSet::of(facts.pods()?));
    }
    let old_pods = record.pending.as_ref().and_then(|pending| pending.old_pods.as_ref());
    Ok(old_pods.map_or_else(|| PodSet::of([]), |old_pods| old_pods.pods.clone()))
}

fn ailing_pods(gates: &Gates, is_canary: bool) -> Result<u32, Need> {
    let Gates { facts, change, record, now, .. } = *gates;
    let rollout = facts.workload.rollout;
    if gates.follows_failure() {
        // Its pods are failing on the last change, and it is the present one that has to mend that.
        return Ok(record.restart.as_ref().map_or(0, |previous| previous.ailing_before));
    }
    // An ordinary restart of a healthy workload reads no pods.
    let may_be_ailing = !rollout.is_complete() || health::lately_lost_a_pod(facts, now);
    let is_judged_closely = is_canary || bake::is_requested(facts) || facts.is_followed();
    if rollout.never_observed || rollout.desired == 0 || !(may_be_ailing || is_judged_closely) {
        return Ok(0);
    }
    health::count_ailing(facts, change, now)
}

/// `memory` says how far the restart before this one has come.
pub fn begin(gates: &Gates, start: &Start, memory: &Memory) -> RestartAction {
    let Gates { facts, change, record: before, now, .. } = *gates;
    let workload = facts.workload;

    // The record names the new values from the first moment. Only an undo takes that back.
    let mut record = before.clone();
    change.land(facts, &mut record);
    record.hold = None;
    record.canary = canary::on_new_values(facts, before.canary.as_ref(), &start.canary_keys);
    record.unknown.forget_within("restart");

    let at = next_time(before, now);
    let mut reload = None;
    let plan = match gates.in_place {
        InPlace::Reload(run) => {
            reload = Some(run.sources.clone());
            let run = Box::new(ReloadRun { began: at, unready: start.unready, ..ReloadRun::clone(run) });
            Plan::Reload { pods: start.old_pods.clone(), run }
        }
        InPlace::NotAsked | InPlace::Restart(_) => {
            Plan::new(workload, start.method, &token(facts, &record), start.old_pods.clone(), at)
        }
    };
    let planned = plan.state(workload, now);
    if let Some(copies) = &start.copies {
        add_revision(facts, &mut record, &planned, copies.clone());
    }
    let (from, first_edit) = values_of_old_pods(gates, memory.restart);
    // The new restart's bake has to stand in for one that it cuts short, or that has failed.
    if let Some(previous) = &before.restart
        && (memory.outcome == Outcome::Failed || (memory.outcome == Outcome::UnderWay && facts.is_followed()))
    {
        order::add_unbaked(&mut record, previous.from.keys());
    }
    record.unbaked.retain(|source| !from.contains_key(source));
    let repair = gates.follows_failure();
    let old_pods = before.pending.as_ref().and_then(|pending| pending.old_pods.as_ref());
    record.restart = Some(Arc::new(Restart {
        change: digest_of_drift(facts, &from),
        first_edit,
        from,
        repeat: old_pods.is_some_and(|old_pods| old_pods.cause == OldPodsCause::Replaced),
        ailing_before: start.ailing,
        reload,
        past_halt: shield::is_past_halt(gates),
        bake: bake::for_new_restart(facts, before, at),
        ..without_change(facts, before, &planned, at, repair)
    }));

    let role = if record.canary.is_some() { ", as the canary" } else { "" };
    let changed_at = change.first.at;
    let transition = match gates.in_place {
        InPlace::NotAsked => Transition::Restarted { cause: format!("{change}{role}"), changed_at },
        InPlace::Restart(why) => Transition::Restarted {
            cause: format!("{change}{role}, and did not reload it, since {why}"),
            changed_at,
        },
        InPlace::Reload(_) => Transition::ReloadBegun(format!("{change}{role}")),
    };
    RestartAction { record, progress: planned.progress, transition }
}

/// A restart is identified by its time, which has to be later than the last, whatever the clock of the
/// previous leader said.
pub(super) fn next_time(before: &Record, now: Time) -> Time {
    match &before.restart {
        Some(previous) => now.max(previous.at + Duration::from_millis(1)),
        None => now,
    }
}

/// The fields that a restart for a change and a rollback have in common.
pub(super) fn without_change(
    facts: &Facts,
    before: &Record,
    planned: &PlannedState,
    at: Time,
    repair: bool,
) -> Restart {
    Restart {
        at,
        checksum: planned.checksum.clone(),
        evicting: planned.pods.is_some(),
        pods: planned.pods.clone(),
        repair,
        unavailable_before: if repair { 0 } else { unavailable_pods(facts) },
        earlier_restarts: restarts_that_still_count(facts, before, at),
        pod_spec: Some(facts.workload.pod_spec),
        replicas: Some(facts.workload.rollout.desired),
        ..Restart::default()
    }
}

/// Has the pods of the restart get `copies`.
pub(super) fn add_revision(facts: &Facts, record: &mut Record, planned: &PlannedState, copies: Copies) {
    let Some(shield) = &mut record.shield else { return };
    // Evictions replace the pods of every revision, such as an Argo Rollout's stable ones.
    if planned.pods.is_some() {
        shield.revisions.clear();
    }
    shield.push(Revision::new(facts.workload, planned.checksum.clone(), copies));
}

/// Unique to this restart. With the values alone, a return to earlier ones would revive an old ReplicaSet.
pub(super) fn token(facts: &Facts, record: &Record) -> String {
    let values =
        Digest::sum(record.sources.iter().map(|(name, entry)| (name.to_string(), entry.values.sum())));
    Digest::of([values.to_string(), facts.workload.version.to_string()]).to_string()
}

/// The changed sources as the oldest pods have them, and the first edit that those pods have missed.
fn values_of_old_pods(gates: &Gates, previous_progress: RestartProgress) -> (SourceEntries, FirstObserved) {
    let Gates { change, record, .. } = *gates;
    let mut values = record.sources.clone();
    values.retain(|name, _| change.includes(name));

    // While pods from before the previous restart remain, an undo would go back to those.
    if let Some(previous) = &record.restart
        && previous_progress.may_have_old_pods()
        && !previous.from.is_empty()
        && !previous.is_rollback
    {
        values
            .extend(previous.from.clone().into_iter().filter(|(name, _)| record.sources.contains_key(name)));
        return (values, previous.first_edit);
    }
    (values, change.first)
}

/// The pods that the workload is short of already, as on a full cluster. The restart is not blamed for them.
fn unavailable_pods(facts: &Facts) -> u32 {
    let rollout = facts.workload.rollout;
    if !rollout.is_replaced() || rollout.available == 0 {
        return 0;
    }
    rollout.desired.saturating_sub(rollout.available)
}

fn restarts_that_still_count(facts: &Facts, record: &Record, now: Time) -> Vec<Time> {
    let Some(previous) = &record.restart else { return Vec::new() };
    let limit = facts.rules.max_restarts;
    let mut times = previous.earlier_restarts.clone();
    // Otherwise a bad edit would use up the limit twice as fast as it does without the shield.
    if !previous.is_rollback {
        times.push(previous.at);
    }
    // A repair may restart twice as often as the limit says, and the new restart is one of those.
    let needed = (2 * limit.count).saturating_sub(1);
    times.drain(..times.len().saturating_sub(needed));
    times.retain(|time| now.since(*time) < limit.period);
    times
}
