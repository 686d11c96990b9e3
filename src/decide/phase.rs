//! How freshen's last restart is going. Only a pod of that restart can fail it.

use std::{sync::Arc, time::Duration};

use super::{
    Change, Facts, Need, Outcome, RestartProgress, Role, Transition,
    bake::{self, BakeWait},
    canary,
    decision::{BRIEF_WAIT, Notes},
    hold::explain_pause,
    inspection::{Finding, INSPECT_AFTER_IF_AWAITED, inspect, latest_finding},
    order, reload,
};
use crate::{
    model::{PauseReason, Pod, Reason, Rollout, Status, Time, WarningReason, join_truncated, show_duration},
    state::{
        BakeStart, Progress, Record,
        record::{Failure, Restart},
    },
};

/// A restart this old that has left no old pod is over, even if not every pod is Ready.
const SURELY_OVER: Duration = Duration::from_secs(600);
const NO_PROGRESS: &str = "it has made no progress for";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// There has been no restart, or the last one was undone or overtaken by a deploy.
    Idle,
    /// The pods are being replaced.
    Applying,
    /// The workload's own settings have stopped the rollout part of the way.
    Paused(PauseReason),
    /// Something other than the configuration is in the way, such as a PDB, a quota or a dead node.
    Blocked(String),
    /// The pods are replaced, and have yet to stay healthy for long enough.
    Baking(BakeWait),
    /// A deploy came before the old pods were gone, and is replacing them. Its failure blames no source.
    Superseded {
        failure: Option<String>,
    },
    Succeeded,
    Failed(Failure),
}

/// `change` is a further change, which may be waiting for the outcome.
pub fn of_last_restart(
    facts: &Facts,
    record: &mut Record,
    change: Option<&Change>,
    notes: &mut Notes,
    now: Time,
) -> Result<Phase, Need> {
    let Some(restart) = record.restart.clone() else { return Ok(Phase::Idle) };
    if let Some(progress) = facts.workload.operator_progress() {
        notes.memory.restart = RestartProgress::Replacing;
        return Ok(of_run(facts, &restart, progress));
    }
    if let Some(phase) = of_rollout(facts, record, &restart, change.is_some(), notes, now)? {
        return Ok(phase);
    }
    notes.memory.restart = RestartProgress::Over;
    let was_undone = restart.from.is_empty();
    if was_undone {
        return Ok(Phase::Idle);
    }
    bake::assess(facts, record, change, notes, now)
}

/// `None` once the restart's rollout has ended.
fn of_rollout(
    facts: &Facts,
    record: &Record,
    restart: &Restart,
    has_change: bool,
    notes: &mut Notes,
    now: Time,
) -> Result<Option<Phase>, Need> {
    let rollout = facts.workload.rollout;
    if rollout.is_complete() || (!rollout.replacement.rolls() && rollout.is_settled()) {
        return Ok(None);
    }
    if notes.memory.restart == RestartProgress::Unknown {
        notes.memory.restart = infer_progress(facts, restart, now)?;
    }
    let is_canary = canary::is_trying(record);
    let is_superseded = restart.is_superseded_by(facts.workload);
    if notes.memory.restart == RestartProgress::Over {
        // What happens to a pod after the rollout, such as a scale-up, is no part of it. A canary is the
        // exception where its bake cannot judge the pods, as after an undo or a later deploy.
        let has_begun_to_bake = restart.has_ended()
            || notes.memory.bake_start.is_some()
            || restart.is_shown_complete_by(&rollout);
        let can_bake = has_begun_to_bake && !is_superseded && !restart.from.is_empty();
        if can_bake || !is_canary {
            if facts.rules.role == Role::Observer && restart.over {
                // `freshen wait` would otherwise wait for a pod on a dead node.
                warn_of_dead_nodes(inspect(facts, restart, false, now)?.as_ref(), notes);
            }
            return Ok(None);
        }
    }

    if let Some(failure) = &restart.failure
        && (is_superseded || still_stands(facts, failure))
    {
        return Ok(Some(Phase::Failed(failure.clone())));
    }
    let has_old_pods = notes.memory.restart == RestartProgress::Replacing;
    if let Some(pause) = rollout.pause {
        // A canary that stops at a step or a partition still has to show that its new pods last.
        let paused_since = facts.memory.pace.paused_since.unwrap_or(now);
        let watched_until = paused_since + bake::time(facts, record) + INSPECT_AFTER_IF_AWAITED;
        // A command, or a new leader, learns from the record that this time is over.
        let is_recorded = record.hold.as_ref().is_some_and(|hold| hold.reason == explain_pause(pause).0);
        if !is_canary || is_recorded || now > watched_until {
            return Ok(Some(if has_old_pods || is_canary { Phase::Paused(pause) } else { Phase::Idle }));
        }
    }
    if is_superseded && !has_old_pods && !is_canary {
        return Ok(None);
    }

    let others_wait =
        facts.operator.scheduler.is_some_and(|scheduler| scheduler.is_anyone_waiting_for_a_slot());
    // The sooner a failure is found, the sooner the shield brings the missing pods back.
    let may_need_rollback = record.shield.is_some() && rollout.available < rollout.desired;
    let is_awaited =
        has_change || is_canary || restart.repair || others_wait || may_need_rollback || facts.is_followed();
    // For a moment, the controller may still report the failure that the rollback is to mend.
    let stall = if restart.is_rollback && now < restart.at + BRIEF_WAIT {
        notes.requeue_by(restart.at + BRIEF_WAIT);
        None
    } else {
        stall(facts, notes, now)
    };
    let finding = latest_finding(facts, restart, is_awaited, stall.is_some(), notes, now)?;
    warn_of_dead_nodes(finding.as_ref(), notes);
    let failure = match finding {
        Some(Finding::OnlyDeadNodesLeft(_)) => {
            notes.memory.bake_start = Some(BakeStart { at: now, unavailable: 0 });
            return Ok(None);
        }
        Some(Finding::Obstacle(explanation)) => {
            notes.memory.pace.obstructed_at = Some(now);
            return Ok(Some(Phase::Blocked(explanation)));
        }
        Some(Finding::FailingPod(cause)) => Some(cause),
        None => stall,
    };
    Ok(Some(match failure {
        _ if is_superseded => Phase::Superseded { failure },
        Some(cause) => Phase::Failed(Failure { at: now, cause }),
        None => Phase::Applying,
    }))
}

/// A restart of several steps keeps its own account, in `freshen.dev/progress`.
fn of_run(facts: &Facts, restart: &Restart, progress: &Progress) -> Phase {
    if let Some(pause) = &facts.pause {
        return Phase::Blocked(pause.message.clone());
    }
    if let Some(cause) = &progress.failure {
        if restart.is_superseded_by(facts.workload) && progress.reload.is_none() {
            return Phase::Superseded { failure: Some(cause.clone()) };
        }
        return Phase::Failed(Failure { at: progress.since, cause: cause.clone() });
    }
    progress.blocked.clone().map_or(Phase::Applying, Phase::Blocked)
}

/// Works out how far a restart has come that this process did not see begin.
fn infer_progress(facts: &Facts, restart: &Restart, now: Time) -> Result<RestartProgress, Need> {
    let rollout = facts.workload.rollout;
    let has_failed = restart.failure.is_some();
    let run_has_finished = restart.pods.is_some() && !restart.evicting && !restart.from.is_empty();
    if restart.has_ended() || run_has_finished || (!has_failed && restart.is_shown_complete_by(&rollout)) {
        return Ok(RestartProgress::Over);
    }
    if !rollout.is_replaced() {
        let pods = facts.pods()?;
        if pods.iter().any(|pod| restart.replaces(pod)) {
            return Ok(RestartProgress::Replacing);
        }
        // A later rollout or scale-up is under way, and the restart's own pods are all still Ready.
        let ready = pods.iter().filter(|pod| pod.ready_since.is_some()).count();
        let needed = restart.replicas.map(|replicas| replicas.saturating_sub(restart.unavailable_before));
        if !has_failed && needed.is_some_and(|needed| ready >= needed as usize) {
            return Ok(RestartProgress::Over);
        }
    }
    if !has_failed && now.since(restart.at) > SURELY_OVER {
        return Ok(RestartProgress::Over);
    }
    Ok(RestartProgress::Starting)
}

/// A failure stands until the rollout advances, or until its controller says otherwise, as Argo Rollouts
/// does when an aborted update is retried.
fn still_stands(facts: &Facts, failure: &Failure) -> bool {
    let rollout = facts.workload.rollout;
    let has_advanced = facts.memory.pace.advanced_at > Some(failure.at);
    let controller_resumed =
        failure.cause == Rollout::STALLED && rollout.observed && !rollout.controller_failed;
    let timeout_is_void = failure.cause.starts_with(NO_PROGRESS) && rollout.controller_in_charge;
    !(has_advanced || controller_resumed || timeout_is_void)
}

/// Why the present rollout, whoever began it, is getting nowhere. This reads no pods.
pub fn stall(facts: &Facts, notes: &mut Notes, now: Time) -> Option<String> {
    let rollout = facts.workload.rollout;
    let pace = facts.memory.pace;
    // A Deployment passes its progress deadline behind an obstacle too, and says so until it advances.
    if pace.obstructed_at.is_none()
        && let Some(cause) = rollout.failure([])
    {
        return Some(cause);
    }
    // An analysis or a scale-down delay may well outlast the timeout.
    if rollout.controller_in_charge {
        return None;
    }
    let timeout = facts.rules.rollout_timeout;
    let deadline = pace.idle_since.max(pace.obstructed_at.unwrap_or_default()) + timeout;
    if now < deadline {
        notes.requeue_by(deadline);
        return None;
    }
    Some(format!("{NO_PROGRESS} {}", show_duration(timeout)))
}

fn warn_of_dead_nodes(finding: Option<&Finding>, notes: &mut Notes) {
    if let Some(Finding::OnlyDeadNodesLeft(explanation)) = finding {
        let message = format!("every pod on a live node has the current values, but {explanation}");
        notes.warnings.push(WarningReason::DeadNode.with(message));
    }
}

/// A StatefulSet goes no further while one of its pods is not Ready, even an old one that the new
/// template would mend. Returns that pod, if the pods have just been read.
pub fn pod_in_the_way<'a>(facts: &Facts<'a>, record: &Record, phase: &Phase, now: Time) -> Option<&'a Pod> {
    let rollout = facts.workload.rollout;
    let restart = record.restart.as_ref()?;
    if !matches!(phase, Phase::Applying | Phase::Failed(_)) || facts.workload.operator_progress().is_some() {
        return None;
    }
    if !rollout.observed || !rollout.replacement.rolls() {
        return None;
    }
    let is_broken = |pod: &Pod| pod.ready_since.is_none() && (restart.repair || pod.failure().is_some());
    let mut pods = facts.pods().ok()?;
    pods.retain(|pod| {
        rollout.reaches(pod) && restart.replaces(pod) && is_broken(pod) && !pod.is_on_dead_node(now)
    });
    pods.into_iter().max_by_key(|pod| pod.ordinal())
}

/// Keeps in the record what the commands and the next leader cannot tell from the workload's status.
pub fn store(facts: &Facts, phase: &Phase, record: &mut Record, notes: &mut Notes, now: Time) {
    notes.memory.restart_has_stopped = match phase {
        Phase::Applying
        | Phase::Baking(_)
        | Phase::Superseded { failure: None }
        | Phase::Idle
        | Phase::Succeeded => false,
        Phase::Paused(_) | Phase::Blocked(_) | Phase::Superseded { failure: Some(_) } | Phase::Failed(_) => {
            true
        }
    };
    let Some(restart) = &mut record.restart else { return };
    // A reload may wait minutes for one slow pod, and puts no load on the cluster meanwhile.
    if reload::run_of(facts).is_some() {
        if now >= restart.at + BRIEF_WAIT {
            notes.memory.restart_has_stopped = true;
        } else {
            notes.requeue_by(restart.at + BRIEF_WAIT);
        }
    }
    let serves_old_values = notes.memory.restart.may_have_old_pods() && facts.workload.rollout.available > 0;
    notes.memory.outcome = match phase {
        Phase::Idle | Phase::Succeeded => Outcome::Done,
        // Say a deploy is stuck on a crashing image. That halts no one, but while the pods from before it
        // serve the old values, the workload has not taken the change.
        Phase::Failed(_) if restart.was_failing_before() && serves_old_values => Outcome::UnderWay,
        Phase::Failed(_) if restart.was_failing_before() => Outcome::Done,
        Phase::Failed(_) => Outcome::Failed,
        // No controller reports on the workload, so nothing would ever end the wait for it.
        Phase::Applying if facts.workload.rollout.never_observed && facts.workload.progress.is_none() => {
            Outcome::Done
        }
        Phase::Applying
        | Phase::Baking(_)
        | Phase::Paused(_)
        | Phase::Blocked(_)
        | Phase::Superseded { .. } => Outcome::UnderWay,
    };

    let failure = match phase {
        Phase::Failed(failure) => Some(failure.clone()),
        // Pausing a run that has failed does not mend it.
        Phase::Blocked(_) if facts.workload.operator_progress().is_some() => restart.failure.clone(),
        _ => None,
    };
    if restart.failure != failure {
        Arc::make_mut(restart).failure = failure;
    }

    // Say a pod crashes an hour after a good restart. The status then looks as it did during the restart.
    let looks_unfinished =
        !restart.is_shown_complete_by(&facts.workload.rollout) && !restart.is_superseded_by(facts.workload);
    let is_over = notes.memory.restart == RestartProgress::Over && restart.failure.is_none();
    if is_over && looks_unfinished && !restart.over {
        let lasting_from = facts.memory.pace.idle_since + BRIEF_WAIT;
        if now >= lasting_from {
            Arc::make_mut(restart).over = true;
        } else {
            notes.requeue_by(lasting_from);
        }
    }
}

/// The transition for a restart that this operator has seen under way, and that has now succeeded.
pub fn newly_succeeded(phase: &Phase, record: &Record, notes: &mut Notes, now: Time) -> Option<Transition> {
    // A reload reports its own end.
    let restart = record.restart.as_ref().filter(|restart| restart.reload.is_none())?;
    match phase {
        Phase::Applying => notes.memory.reports_success = true,
        Phase::Baking(_) if restart.bake.is_some() => notes.memory.reports_success = true,
        Phase::Idle => notes.memory.reports_success = false,
        Phase::Succeeded if notes.memory.reports_success => {
            notes.memory.reports_success = false;
            let sources = restarted_sources(record);
            return Some(Transition::RestartSucceeded {
                what: if restart.is_rollback { sources } else { format!("the restart for {sources}") },
                took: now.since(restart.at),
            });
        }
        Phase::Succeeded
        | Phase::Baking(_)
        | Phase::Paused(_)
        | Phase::Blocked(_)
        | Phase::Superseded { .. }
        | Phase::Failed(_) => {}
    }
    None
}

/// The sources that the last restart was for.
pub fn restarted_sources(record: &Record) -> String {
    let sources = join_truncated(record.restart.iter().flat_map(|restart| restart.from.keys()));
    if sources.is_empty() {
        return "the last change".into();
    }
    let is_rollback = record.restart.as_ref().is_some_and(|restart| restart.is_rollback);
    if is_rollback { format!("the rollback of {sources}") } else { sources }
}

impl Phase {
    /// The status of a workload that has no change pending.
    pub fn status(&self, facts: &Facts, record: &Record) -> Status {
        let sources = || restarted_sources(record);
        let restart = record.restart.as_deref();
        let is_bake_shown = restart.and_then(|restart| restart.bake?.seconds).is_some();
        let is_reload = restart.is_some_and(|restart| restart.reload.is_some());
        let (reason, message) = match self {
            Phase::Idle | Phase::Succeeded => return Status::new(Reason::UpToDate, "", None),
            Phase::Applying if is_reload => (Reason::Reloading, sources()),
            Phase::Applying => (Reason::Restarting, sources()),
            Phase::Baking(_) if !is_bake_shown => return Status::new(Reason::UpToDate, "", None),
            Phase::Baking(wait) => (wait.reason(), format!("{}: {wait}", sources())),
            Phase::Paused(pause) => {
                let (reason, explanation) = explain_pause(*pause);
                (reason, format!("{}: {explanation}", sources()))
            }
            Phase::Blocked(explanation) => (Reason::Blocked, format!("{}: {explanation}", sources())),
            Phase::Superseded { failure: None } => {
                (Reason::Deploying, format!("{}: a later deploy is replacing the pods", sources()))
            }
            Phase::Superseded { failure: Some(cause) } => (
                Reason::RolloutFailed,
                format!("{}: a later deploy has failed, as {cause}; repair or undo that deploy", sources()),
            ),
            Phase::Failed(Failure { cause, .. }) if is_reload => (
                Reason::ReloadFailed,
                format!("{}: the reload has failed, as {cause}; correct the source", sources()),
            ),
            Phase::Failed(Failure { cause, .. }) if restart.is_some_and(Restart::was_failing_before) => (
                Reason::RolloutFailed,
                format!(
                    "{}: the restart has not helped, as {cause}; its pods were failing before it too",
                    sources()
                ),
            ),
            Phase::Failed(Failure { cause, .. }) => {
                let mut restarted_for = restart.into_iter().flat_map(|restart| restart.from.keys());
                let cure =
                    restarted_for.find_map(|source| order::cure_for(facts, &facts.workload.id, source));
                let cure = cure.map(|cure| format!(", or {cure}")).unwrap_or_default();
                (
                    Reason::RolloutFailed,
                    format!("{}: the restart has failed, as {cause}; correct the source{cure}", sources()),
                )
            }
        };
        let until = if let Phase::Baking(BakeWait::Until(until)) = self { Some(*until) } else { None };
        Status { until, ..Status::new(reason, message, restart.map(|restart| restart.at)) }
    }
}
