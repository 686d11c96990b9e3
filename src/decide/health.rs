//! How freshen's last restart is going, and whether it has failed.

use std::{sync::Arc, time::Duration};

use super::{Facts, Need, Phase, Verdict, canary::SOAK};
use crate::{
    model::{PauseReason, Pod, Reason, Rollout, Status, Time, join_truncated, show_duration},
    state::{
        Author, CanaryStage, Record,
        record::{Failure, Restart},
    },
};

/// Pods are read once a rollout has made no progress for this long, and sooner if it is waited on.
const UNHURRIED: Duration = Duration::from_secs(15);
const HURRIED: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A restart this old that has left no earlier pod is over, even if not all pods are Ready.
const SURELY_OVER: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// No restart is under way.
    Idle,
    Rolling,
    Braked(PauseReason),
    Blocked(String),
    Failed(String),
}

/// Keeps the record's account of a failure up to date. `awaited` is whether a change of the
/// workload's own is waiting for the outcome.
pub fn assess(
    facts: &Facts,
    record: &mut Record,
    awaited: bool,
    verdict: &mut Verdict,
    now: Time,
) -> Result<Health, Need> {
    let (rollout, pace) = (facts.workload.rollout, facts.memory.pace);
    let on_trial = record
        .trial
        .as_ref()
        .is_some_and(|trial| matches!(trial.stage, CanaryStage::Running | CanaryStage::Retrying));
    let Some(restart) = &mut record.restart else { return Ok(Health::Idle) };
    if let Some(run) = facts.workload.progress.as_ref().filter(|run| run.by == Author::Operator) {
        verdict.phase = Some(Phase::Replacing);
        set_failure(restart, run.failure.clone().map(|cause| Failure { at: run.since, cause }));
        return Ok(run
            .failure
            .clone()
            .map(Health::Failed)
            .or(run.blocked.clone().map(Health::Blocked))
            .unwrap_or(Health::Rolling));
    }
    let phase = *verdict.phase.insert(phase(facts, restart, now)?);
    if rollout.is_complete()
        || !rollout.replacement.rolls() && rollout.is_settled()
        || phase == Phase::Finished && !on_trial
    {
        set_failure(restart, None);
        return Ok(Health::Idle);
    }
    set_failure(restart, restart.failure.clone().filter(|failure| pace.advanced <= Some(failure.at)));
    match (&restart.failure, rollout.pause) {
        (Some(failure), _) => return Ok(Health::Failed(failure.cause.clone())),
        // A canary that stops at a step or a partition still has to show that its new pods last.
        (_, Some(_)) if on_trial && now <= pace.idle_since + SOAK + HURRIED => {}
        (_, Some(pause)) if phase == Phase::Replacing || on_trial => return Ok(Health::Braked(pause)),
        (_, Some(_)) => return Ok(Health::Idle),
        _ => {}
    }

    let mut cause = stuck(facts, verdict, now);
    let hurried = awaited || on_trial || restart.repair || facts.fleet.waiting;
    let next = next_inspection(facts, hurried, facts.memory.inspected);
    if cause.is_none() && !rollout.never_observed && now >= next {
        let pods = facts.pods()?;
        cause = rollout.failure(pods.clone().filter(|pod| is_new(facts, restart, pod)));
        verdict.broken_pod =
            pods.filter(|pod| blocks_the_rest(facts, restart, pod)).max_by_key(|pod| pod.ordinal()).cloned();
        verdict.wake_by(next_inspection(facts, hurried, Some(now)));
    } else if !rollout.never_observed {
        verdict.wake_by(next);
    }
    set_failure(restart, cause.clone().map(|cause| Failure { at: now, cause }));
    Ok(cause.map_or(Health::Rolling, Health::Failed))
}

/// Copies the restart only if that changes it.
fn set_failure(restart: &mut Arc<Restart>, failure: Option<Failure>) {
    if restart.failure != failure {
        Arc::make_mut(restart).failure = failure;
    }
}

fn phase(facts: &Facts, restart: &Restart, now: Time) -> Result<Phase, Need> {
    Ok(match facts.memory.restart {
        Phase::Unknown
            if !facts.workload.rollout.is_replaced() && facts.pods()?.any(|pod| restart.came_after(pod)) =>
        {
            Phase::Replacing
        }
        Phase::Unknown if restart.failure.is_none() && now.since(restart.at) > SURELY_OVER => Phase::Finished,
        Phase::Unknown => Phase::Starting,
        known => known,
    })
}

/// Why the present rollout, whoever began it, has failed by the clock.
pub fn stuck(facts: &Facts, verdict: &mut Verdict, now: Time) -> Option<String> {
    let timeout = facts.rules.rollout_timeout;
    let deadline = facts.memory.pace.idle_since + timeout;
    if facts.workload.rollout.controller_failed {
        Some(Rollout::STALLED.into())
    } else if facts.workload.rollout.controller_in_charge {
        None
    } else if now >= deadline {
        Some(format!("it has made no progress for {}", show_duration(timeout)))
    } else {
        verdict.wake_by(deadline);
        None
    }
}

/// The longer a rollout stands still, and the more pods it has, the less often they are read.
fn next_inspection(facts: &Facts, hurried: bool, last: Option<Time>) -> Time {
    let idle_since = facts.memory.pace.idle_since;
    let shortest =
        if hurried { HURRIED } else { UNHURRIED } + Duration::from_millis(10) * facts.workload.rollout.total;
    let last = last.unwrap_or_default().max(idle_since);
    last + (last.since(idle_since) / 8).min(LONGEST_PAUSE).max(shortest)
}

fn is_new(facts: &Facts, restart: &Restart, pod: &Pod) -> bool {
    (restart.pods.is_some() || pod.checksum == facts.workload.checksum) && !restart.came_after(pod)
}

/// A StatefulSet goes no further while a pod is unready, even one that its new template would mend.
fn blocks_the_rest(facts: &Facts, restart: &Restart, pod: &Pod) -> bool {
    let rollout = facts.workload.rollout;
    let broken = pod.ready_since.is_none() && (restart.repair || pod.failing.is_some());
    rollout.reaches(pod)
        && broken
        && rollout.observed
        && rollout.replacement.rolls()
        && restart.came_after(pod)
}

/// The status of a workload that has no change pending.
pub fn status(health: &Health, record: &Record) -> Status {
    let (reason, why) = match health {
        Health::Idle => return Status::new(Reason::UpToDate, "", None),
        Health::Rolling => (Reason::Restarting, String::new()),
        Health::Braked(pause) => braked(*pause),
        Health::Blocked(why) => (Reason::Blocked, format!(": {why}")),
        Health::Failed(cause) => {
            (Reason::RolloutFailed, format!(": the restart has failed, as {cause}; correct the source"))
        }
    };
    let sources = join_truncated(record.restart.iter().flat_map(|restart| restart.from.keys()));
    let sources = if sources.is_empty() { "the last change".into() } else { sources };
    Status::new(reason, sources + &why, record.restart.as_ref().map(|restart| restart.at))
}

/// The reason, and what to say after the name of the source.
pub fn braked(pause: PauseReason) -> (Reason, String) {
    let (reason, why) = match pause {
        PauseReason::Paused => {
            (Reason::RolloutPaused, "the workload is paused or suspended; resume it to go on")
        }
        PauseReason::Step => (Reason::RolloutPaused, "its rollout is waiting at a step of its own strategy"),
        PauseReason::Partition => {
            (Reason::Partitioned, "its partition keeps pods on earlier values; lower it to go on")
        }
        PauseReason::Pinned => (
            Reason::Pinned,
            "it names a revision, so a new one would be refused or get no traffic; deploy one yourself",
        ),
    };
    (reason, format!(": {why}"))
}
