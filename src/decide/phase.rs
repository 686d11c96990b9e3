//! How freshen's last restart is going. Only a pod of that restart can fail it.

use std::{sync::Arc, time::Duration};

use super::{
    Facts, Need, RestartProgress, Role, Transition, canary,
    decision::{BRIEF_WAIT, Notes},
    hold::explain_pause,
};
use crate::{
    model::{PauseReason, Pod, Reason, Rollout, Status, Time, WarningReason, join_truncated, show_duration},
    state::{
        Progress, Record,
        record::{Failure, Restart},
    },
};

/// The pods are read once a rollout has made no progress for this long.
const INSPECT_AFTER: Duration = Duration::from_secs(15);
/// They are read sooner if another change or workload is waiting for the outcome.
const INSPECT_AFTER_IF_AWAITED: Duration = Duration::from_secs(1);
const MAX_INSPECTION_INTERVAL: Duration = Duration::from_secs(60);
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
    /// Something other than the configuration is in the way, such as a PDB or a dead node.
    Blocked(String),
    /// A deploy came before the old pods were gone, and is replacing them. Its failure blames no source.
    Superseded {
        failure: Option<String>,
    },
    Succeeded,
    Failed(Failure),
}

/// What the pods showed when they were last read.
#[derive(Clone, Debug)]
pub enum Finding {
    FailingPod(String),
    /// Every new pod on a live node is Ready, and a pod on a dead node keeps the rollout from going on.
    BlockedByDeadNode(String),
    /// Every pod on a live node is new and Ready.
    OnlyDeadNodesLeft(String),
}

/// `has_change` is whether a further change is waiting for the outcome.
pub fn of_last_restart(
    facts: &Facts,
    record: &Record,
    has_change: bool,
    notes: &mut Notes,
    now: Time,
) -> Result<Phase, Need> {
    let rollout = facts.workload.rollout;
    let Some(restart) = record.restart.as_deref() else { return Ok(Phase::Idle) };
    if let Some(progress) = facts.workload.operator_progress() {
        notes.memory.restart = RestartProgress::Replacing;
        return Ok(of_run(facts, restart, progress));
    }

    let was_undone = restart.from.is_empty();
    let ended = if was_undone { Phase::Idle } else { Phase::Succeeded };
    if rollout.is_complete() || (!rollout.replacement.rolls() && rollout.is_settled()) {
        notes.memory.restart = RestartProgress::Over;
        return Ok(ended);
    }
    if notes.memory.restart == RestartProgress::Unknown {
        notes.memory.restart = infer_progress(facts, restart, now)?;
    }
    // What happens to a pod after the restart is over, such as a scale-up, is no part of it. A canary
    // is the exception, as its pods have to stay Ready for a while.
    let is_canary = canary::is_trying(record);
    if notes.memory.restart == RestartProgress::Over && !is_canary {
        if facts.rules.role == Role::Observer && restart.over {
            // `freshen wait` would otherwise wait for a pod on a dead node.
            warn_of_dead_nodes(inspect(facts, restart, now)?.as_ref(), notes);
        }
        return Ok(ended);
    }

    let is_superseded = is_superseded(facts, restart);
    if let Some(failure) = &restart.failure
        && (is_superseded || still_stands(facts, failure))
    {
        return Ok(Phase::Failed(failure.clone()));
    }
    let has_old_pods = notes.memory.restart == RestartProgress::Replacing;
    if let Some(pause) = rollout.pause {
        // A canary that stops at a step or a partition still has to show that its new pods last.
        let watch_time = canary::MIN_HEALTHY_TIME + INSPECT_AFTER_IF_AWAITED;
        if !is_canary || facts.memory.pace.idle_for(now) > watch_time {
            return Ok(if has_old_pods || is_canary { Phase::Paused(pause) } else { Phase::Idle });
        }
    }
    if is_superseded && !has_old_pods && !is_canary {
        notes.memory.restart = RestartProgress::Over;
        return Ok(Phase::Idle);
    }

    let others_wait =
        facts.operator.scheduler.is_some_and(|scheduler| scheduler.is_anyone_waiting_for_a_slot());
    let is_awaited = has_change || is_canary || restart.repair || others_wait;
    let stall = stall(facts, notes, now);
    let finding = latest_finding(facts, restart, is_awaited, stall.is_some(), notes, now)?;
    warn_of_dead_nodes(finding.as_ref(), notes);
    let failure = match finding {
        Some(Finding::OnlyDeadNodesLeft(_)) => {
            notes.memory.restart = RestartProgress::Over;
            return Ok(ended);
        }
        Some(Finding::BlockedByDeadNode(explanation)) => return Ok(Phase::Blocked(explanation)),
        Some(Finding::FailingPod(cause)) => Some(cause),
        None => stall,
    };
    Ok(match failure {
        _ if is_superseded => Phase::Superseded { failure },
        Some(cause) => Phase::Failed(Failure { at: now, cause }),
        None => Phase::Applying,
    })
}

/// A restart of several steps keeps its own account, in `freshen.dev/progress`.
fn of_run(facts: &Facts, restart: &Restart, progress: &Progress) -> Phase {
    if let Some(explanation) = facts.pause() {
        return Phase::Blocked(explanation);
    }
    if let Some(cause) = &progress.failure {
        if is_superseded(facts, restart) {
            return Phase::Superseded { failure: Some(cause.clone()) };
        }
        return Phase::Failed(Failure { at: progress.since, cause: cause.clone() });
    }
    progress.blocked.clone().map_or(Phase::Applying, Phase::Blocked)
}

fn is_superseded(facts: &Facts, restart: &Restart) -> bool {
    restart.pod_spec.is_some_and(|restarted| restarted != facts.workload.pod_spec)
}

/// Works out how far a restart has come that this process did not see begin.
fn infer_progress(facts: &Facts, restart: &Restart, now: Time) -> Result<RestartProgress, Need> {
    let rollout = facts.workload.rollout;
    let has_failed = restart.failure.is_some();
    let run_has_finished = restart.pods.is_some() && !restart.evicting && !restart.from.is_empty();
    if restart.over || run_has_finished || (!has_failed && restart.is_shown_complete_by(&rollout)) {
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
    if let Some(cause) = rollout.failure([]) {
        return Some(cause);
    }
    // An analysis or a scale-down delay may well outlast the timeout.
    if rollout.controller_in_charge {
        return None;
    }
    let timeout = facts.rules.rollout_timeout;
    let deadline = facts.memory.pace.idle_since + timeout;
    if now < deadline {
        notes.requeue_by(deadline);
        return None;
    }
    Some(format!("{NO_PROGRESS} {}", show_duration(timeout)))
}

/// Reads the pods if that is due, and otherwise returns what they last showed.
fn latest_finding(
    facts: &Facts,
    restart: &Restart,
    is_awaited: bool,
    has_stalled: bool,
    notes: &mut Notes,
    now: Time,
) -> Result<Option<Finding>, Need> {
    let memory = facts.memory;
    if facts.workload.rollout.never_observed {
        return Ok(None);
    }
    let is_outdated = memory.inspected_at.is_none_or(|inspected| inspected < memory.pace.idle_since);
    let last_finding = if is_outdated { None } else { memory.finding.as_deref().cloned() };

    let due = next_inspection(facts, is_awaited, memory.inspected_at);
    // Before a stall is called a failure, the pods get to show a dead node as its cause.
    let must_explain_stall = has_stalled && last_finding.is_none() && !is_superseded(facts, restart);
    if now < due && !must_explain_stall && facts.rules.role == Role::Operator {
        notes.requeue_by(due);
        return Ok(last_finding);
    }
    let finding = inspect(facts, restart, now)?;
    notes.memory.inspected_at = Some(now);
    notes.memory.finding = finding.clone().map(Box::new);
    notes.requeue_by(next_inspection(facts, is_awaited, Some(now)));
    Ok(finding)
}

/// The longer a rollout stands still, and the more pods it has, the less often they are read.
fn next_inspection(facts: &Facts, is_awaited: bool, last_inspection: Option<Time>) -> Time {
    let idle_since = facts.memory.pace.idle_since;
    let base = if is_awaited { INSPECT_AFTER_IF_AWAITED } else { INSPECT_AFTER };
    let shortest = base + Duration::from_millis(10).saturating_mul(facts.workload.rollout.total);
    let last = last_inspection.unwrap_or_default().max(idle_since);
    last + (last.since(idle_since) / 8).min(MAX_INSPECTION_INTERVAL).max(shortest)
}

fn inspect(facts: &Facts, restart: &Restart, now: Time) -> Result<Option<Finding>, Need> {
    let rollout = facts.workload.rollout;
    let all_pods = facts.pods_including_terminating()?;
    let (on_dead_nodes, live): (Vec<_>, Vec<_>) = all_pods.iter().partition(|pod| pod.is_on_dead_node(now));
    let is_new = |pod: &Pod| {
        let has_new_template = restart.pods.is_some() || pod.checksum == facts.workload.checksum;
        has_new_template && !restart.replaces(pod)
    };
    let new_pods: Vec<&Pod> = live.iter().copied().filter(|pod| !pod.terminating && is_new(pod)).collect();
    if let Some(cause) = new_pods.iter().find_map(|pod| pod.failure()) {
        return Ok(Some(Finding::FailingPod(cause)));
    }

    // A dead node is the cause only if nothing else could be: the live pods are Ready, none of them is
    // still shutting down, and the rollout has had time to go on.
    let Some(explanation) = on_dead_nodes.iter().find_map(|pod| pod.dead_node_message(now)) else {
        return Ok(None);
    };
    let live_pods_are_well = new_pods.iter().all(|pod| pod.ready_since.is_some())
        && live.iter().all(|pod| pod.deletion_deadline.is_none());
    let time_to_go_on = INSPECT_AFTER + Duration::from_secs(rollout.min_ready_seconds.into());
    let has_had_time = restart.over || facts.memory.pace.idle_for(now) >= time_to_go_on;
    if !live_pods_are_well || !has_had_time {
        return Ok(None);
    }
    let no_old_pod_is_live = live.iter().all(|pod| pod.terminating || is_new(pod));
    if no_old_pod_is_live && new_pods.len() + on_dead_nodes.len() >= rollout.desired as usize {
        return Ok(Some(Finding::OnlyDeadNodesLeft(explanation)));
    }
    Ok(Some(Finding::BlockedByDeadNode(explanation)))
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
        Phase::Applying | Phase::Superseded { failure: None } | Phase::Idle | Phase::Succeeded => false,
        Phase::Paused(_) | Phase::Blocked(_) | Phase::Superseded { failure: Some(_) } | Phase::Failed(_) => {
            true
        }
    };
    let Some(restart) = &mut record.restart else { return };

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
        !restart.is_shown_complete_by(&facts.workload.rollout) && !is_superseded(facts, restart);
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
    let restart = record.restart.as_ref()?;
    match phase {
        Phase::Applying => notes.memory.reports_success = true,
        Phase::Idle => notes.memory.reports_success = false,
        // A canary has not succeeded until its pods have stayed Ready.
        Phase::Succeeded if notes.memory.reports_success && !canary::is_trying(record) => {
            notes.memory.reports_success = false;
            return Some(Transition::RestartSucceeded {
                sources: restarted_sources(record),
                took: now.since(restart.at),
            });
        }
        Phase::Succeeded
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
    if sources.is_empty() { "the last change".into() } else { sources }
}

impl Phase {
    /// The status of a workload that has no change pending.
    pub fn status(&self, record: &Record) -> Status {
        let sources = || restarted_sources(record);
        let (reason, message) = match self {
            Phase::Idle | Phase::Succeeded => return Status::new(Reason::UpToDate, "", None),
            Phase::Applying => (Reason::Restarting, sources()),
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
            Phase::Failed(Failure { cause, .. }) => (
                Reason::RolloutFailed,
                format!("{}: the restart has failed, as {cause}; correct the source", sources()),
            ),
        };
        Status::new(reason, message, record.restart.as_ref().map(|restart| restart.at))
    }
}
