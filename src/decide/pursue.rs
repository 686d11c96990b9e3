//! Takes a change as far as it can go: past the quiet time, what others do about it, and the gates.

use std::{sync::Arc, time::Duration};

use super::{
    Change, Facts, Health, Need, Phase, RolloutRequest, ScheduleDecision, Verdict, canary,
    change::digest,
    earlier::{self, Fate},
    gates::Gates,
    health,
    plan::Plan,
};
use crate::{
    model::{
        Digest, PauseReason, Reason, RestartMethod, RolloutStrategy, Status, Strategy, Time, WorkloadId,
        join_truncated,
    },
    state::{
        CanaryKeys, Progress, Record, Workload,
        record::{Cause, Restart},
    },
};

/// Returns none once nothing is left to reach the pods.
pub fn pursue(
    facts: &Facts,
    change: &Change,
    record: &mut Record,
    health: &Health,
    verdict: &mut Verdict,
    now: Time,
) -> Result<Option<Status>, Need> {
    let rollout = facts.workload.rollout;
    let status =
        |reason, why: &str| Ok(Some(Status::new(reason, format!("{change}{why}"), Some(change.onset.at))));
    let Some(pending) = &mut record.pending else { return Ok(None) };
    let Some(method) = RestartMethod::of(facts.workload, facts.policy) else { return Ok(None) };
    if pending.earlier.is_none() && method != RestartMethod::Rerun {
        pending.earlier = earlier::to_follow(facts, change)?;
    }
    if pending.earlier.is_none()
        && (method.evicts()
            || method == RestartMethod::RestartAt
            || facts.policy.strategy == Strategy::Notify)
    {
        pending.earlier = Some(earlier::to_leave(facts, change)?);
    }
    let settles_at = change.settles_at(facts);
    if now < settles_at {
        verdict.wake_by(settles_at);
        return status(Reason::Settling, "");
    }
    if method == RestartMethod::Rerun && change.is_undone() || change.left_no_trace(facts)? {
        return Ok(None);
    }

    let followed = pending
        .earlier
        .as_ref()
        .map(|earlier| earlier::fate(facts, earlier).map(|fate| (fate, earlier.cause)))
        .transpose()?;
    if let Some((Fate::Remaining, _)) = followed {
        // A pod can be replaced without a trace in its workload's status.
        verdict.wake_by(
            now + (now.since(change.onset.at) / 2).clamp(Duration::from_secs(2), Duration::from_secs(900)),
        );
    }
    let gates = Gates::new(facts, change, record, health, now);
    match (followed, rollout.pause) {
        (Some((Fate::Gone, _)), _) => return Ok(None),
        (Some((Fate::Leaving, cause)), _) if cause != Cause::Manual && !gates.approved => {
            return match health::stuck(facts, verdict, now) {
                Some(cause) => status(
                    Reason::RolloutFailed,
                    &format!(": the rollout that would carry this has failed, as {cause}; repair or undo it"),
                ),
                None => status(Reason::Deploying, ": a rollout that is under way may carry this"),
            };
        }
        (Some((_, Cause::Partition)), _)
            if !facts.pods()?.any(|pod| {
                record.restart.as_ref().is_some_and(|last| last.came_after(pod)) && !rollout.keeps(pod)
            }) =>
        {
            let (reason, why) = health::braked(PauseReason::Partition);
            return status(reason, &why);
        }
        (Some((Fate::Remaining, Cause::Undone)), _) if !gates.approved => {
            let id = &facts.workload.id;
            return status(
                Reason::Undone,
                &format!(
                    ": the restart for this was undone, and is not repeated until the source changes or freshen approve {id} -n {}; if a tool keeps reverting the template, use freshen.dev/strategy: evict",
                    id.namespace
                ),
            );
        }
        (_, Some(pause @ (PauseReason::Paused | PauseReason::Pinned)))
        | (Some((_, Cause::Deploy)), Some(pause))
            if pause != PauseReason::Partition || !gates.approved =>
        {
            let (reason, why) = health::braked(pause);
            return status(reason, &why);
        }
        _ if method == RestartMethod::EvictOnRequest && !gates.approved => {
            return status(
                Reason::OnDelete,
                ": a new template would not replace its pods; delete them, or have freshen do so with freshen.dev/strategy: evict on the workload",
            );
        }
        _ if !facts.absent.is_empty() => {
            return status(
                Reason::SourceMissing,
                &format!(
                    " is waiting: {} does not exist{}",
                    join_truncated(&facts.absent),
                    super::CANNOT_START
                ),
            );
        }
        _ => {}
    }
    if let Some(closed) = gates.first_closed(verdict.pressed) {
        closed.until.into_iter().for_each(|until| verdict.wake_by(until));
        return Ok(Some(closed));
    }

    let loses_all = rollout.desired == 1 && rollout.strategy == RolloutStrategy::OneByOne;
    verdict.claim = Some(RolloutRequest {
        change: change.digest,
        since: change.onset.at,
        shared_keys: canary::shared_keys(facts, change),
        urgent: gates.approved || gates.is_repair(),
        fitness: (rollout.is_complete() && rollout.desired > 0).then_some((
            if loses_all { RolloutStrategy::Recreate } else { rollout.strategy },
            rollout.desired,
        )),
    });
    let near = |canary: &WorkloadId| match canary.namespace == facts.workload.id.namespace {
        true => canary.to_string(),
        false => format!("{canary} in {}", canary.namespace),
    };
    match facts
        .fleet
        .admission
        .as_ref()
        .filter(|(admitted, _)| *admitted == change.digest)
        .map(|(_, admission)| admission)
    {
        None => status(Reason::Queued, ""),
        Some(ScheduleDecision::AwaitSlot) => status(
            Reason::ConcurrencyLimit,
            &format!(": the limit of {} rollouts at a time is reached", facts.rules.max_concurrent),
        ),
        Some(ScheduleDecision::AwaitCanary(canary)) => {
            status(Reason::Canary, &format!(": it is being tried on {} first", near(canary)))
        }
        Some(ScheduleDecision::AwaitRetry(canary)) => status(
            Reason::CanaryRetry,
            &format!(": halted until the canary {}, which failed before, succeeds on it", near(canary)),
        ),
        Some(ScheduleDecision::Halted { canary, source }) => status(
            Reason::Halted,
            &format!(
                ": the canary {} failed on it; correct {source}, or let it through with freshen approve {} -n {}",
                near(canary),
                source
                    .namespace
                    .as_ref()
                    .map_or_else(|| source.to_string(), |_| facts.workload.id.to_string()),
                facts.workload.id.namespace
            ),
        ),
        Some(ScheduleDecision::Go(keys)) => {
            let mut after = restarted(facts, change, record, keys, gates.follows_failure(), now);
            let progress = after
                .restart
                .as_mut()
                .and_then(|restart| plan(facts.workload, method, record, Arc::make_mut(restart)));
            verdict.restart = Some((after, progress));
            status(Reason::Queued, "")
        }
    }
}

/// The record that goes with a restart for `change`.
fn restarted(
    facts: &Facts,
    change: &Change,
    record: &Record,
    tried: &CanaryKeys,
    repair: bool,
    now: Time,
) -> Record {
    let (rollout, previous) = (facts.workload.rollout, record.restart.as_ref());
    let mut after = Record {
        hold: None,
        trial: canary::after_change(facts, record.trial.as_ref(), tried),
        ..record.clone()
    };
    change.land(facts, &mut after);
    let mut from = record.sources.clone();
    from.retain(|name, _| change.drifts.iter().any(|drift| drift.source == *name));
    let mut onset = change.onset;
    // While pods from before the previous restart remain, an undo would go back to those.
    if let Some(previous) =
        previous.filter(|previous| facts.memory.restart <= Phase::Replacing && !previous.from.is_empty())
    {
        from.extend(previous.from.clone().into_iter().filter(|(name, _)| record.sources.contains_key(name)));
        onset = previous.onset;
    }
    let rate = facts.rules.max_restarts;
    let mut before: Vec<_> = previous
        .into_iter()
        .flat_map(|previous| previous.before.iter().chain([&previous.at]))
        .copied()
        .collect();
    before.drain(..before.len().saturating_sub((2 * rate.count).saturating_sub(1)));
    before.retain(|at| now.since(*at) < rate.period);
    let earlier = record.pending.as_ref().and_then(|pending| pending.earlier.as_ref());
    let values =
        Digest::sum(after.sources.iter().map(|(name, entry)| (name.to_string(), entry.values.sum())));
    let steady = !repair && rollout.is_replaced() && rollout.available > 0;
    after.restart = Some(Arc::new(Restart {
        // Later than the last, whatever the clock of the leader before said.
        at: previous.map_or(now, |previous| now.max(previous.at + Duration::from_millis(1))),
        // With the values alone, a return to earlier ones would revive an old ReplicaSet.
        checksum: Some(Digest::of([values.to_string(), facts.workload.version.to_string()]).to_string()),
        change: digest(facts, &from),
        onset,
        from,
        repeat: earlier.is_some_and(|earlier| earlier.cause == Cause::Replaced),
        pods: None,
        evicting: false,
        repair,
        short: if steady { rollout.desired.saturating_sub(rollout.available) } else { 0 },
        before,
        failure: None,
    }));
    after
}

/// Fills in how the restart is made, and returns what follows the patch.
fn plan(
    workload: &Workload,
    method: RestartMethod,
    before: &Record,
    restart: &mut Restart,
) -> Option<Progress> {
    let earlier = before.pending.as_ref().and_then(|pending| pending.earlier.as_ref());
    let pods = earlier.map(|earlier| earlier.pods.clone()).unwrap_or_default();
    let plan = Plan::new(workload, method, restart.checksum.as_deref()?, pods, restart.at);
    let state = plan.state(workload, restart.at);
    restart.checksum = state.checksum;
    restart.evicting = state.pods.is_some();
    restart.pods = state.pods;
    state.progress
}
