//! Reads the pods of a rollout that stands still, to find out why.

use std::time::Duration;

use super::{
    Facts, Need, Role,
    decision::Notes,
    health::{self, OBSTACLE_GRACE},
};
use crate::{
    model::{Pod, Time},
    state::record::Restart,
};

/// The pods are read once a rollout has made no progress for this long.
const INSPECT_AFTER: Duration = Duration::from_secs(15);
/// They are read sooner if another change or workload is waiting for the outcome.
pub const INSPECT_AFTER_IF_AWAITED: Duration = Duration::from_secs(1);
const MAX_INSPECTION_INTERVAL: Duration = Duration::from_secs(60);

/// What the pods showed when they were last read.
#[derive(Clone, Debug)]
pub enum Finding {
    FailingPod(String),
    /// Nothing is wrong with the new pods that run, and a quota, a lack of room or a dead node is in the way.
    Obstacle(String),
    /// Every pod on a live node is new and Ready.
    OnlyDeadNodesLeft(String),
}

/// Reads the pods if that is due, and otherwise returns what they last showed.
pub fn latest_finding(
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
    // A rollback begins in the very decision that finds the failing pod of the restart before it.
    let is_outdated = memory.inspected_at.is_none_or(|at| at < memory.pace.idle_since || at <= restart.at);
    let last_finding = if is_outdated { None } else { memory.finding.as_deref().cloned() };

    let due = next_inspection(facts, is_awaited, memory.inspected_at);
    // Before a stall is called a failure, the pods get to show an obstacle as its cause.
    let must_explain_stall =
        has_stalled && last_finding.is_none() && !restart.is_superseded_by(facts.workload);
    if now < due && !must_explain_stall && facts.rules.role == Role::Operator {
        notes.requeue_by(due);
        return Ok(last_finding);
    }
    let finding = inspect(facts, restart, has_stalled, now)?;
    notes.memory.inspected_at = Some(now);
    notes.memory.finding = finding.clone().map(Box::new);
    notes.requeue_by(next_inspection(facts, is_awaited, Some(now)));
    Ok(finding)
}

/// The longer a rollout stands still, and the more pods it has, the less often they are read.
pub fn next_inspection(facts: &Facts, is_awaited: bool, last_inspection: Option<Time>) -> Time {
    let idle_since = facts.memory.pace.idle_since;
    let base = if is_awaited { INSPECT_AFTER_IF_AWAITED } else { INSPECT_AFTER };
    let shortest = base + Duration::from_millis(10).saturating_mul(facts.workload.rollout.total);
    let last = last_inspection.unwrap_or_default().max(idle_since);
    last + (last.since(idle_since) / 8).min(MAX_INSPECTION_INTERVAL).max(shortest)
}

pub fn inspect(
    facts: &Facts,
    restart: &Restart,
    has_stalled: bool,
    now: Time,
) -> Result<Option<Finding>, Need> {
    let rollout = facts.workload.rollout;
    let all_pods = facts.pods_including_terminating()?;
    let (on_dead_nodes, live): (Vec<_>, Vec<_>) = all_pods.iter().partition(|pod| pod.is_on_dead_node(now));
    let is_new = |pod: &Pod| health::is_from_restart(facts, restart, pod);
    let new_pods: Vec<&Pod> = live.iter().copied().filter(|pod| !pod.terminating && is_new(pod)).collect();
    // As many pods may crash as did before. If all did, the workload has failed, though not on the change.
    let excused = if restart.was_failing_before() { 0 } else { restart.ailing_before as usize };
    if let Some(cause) = new_pods.iter().filter_map(|pod| pod.failure()).nth(excused) {
        return Ok(Some(Finding::FailingPod(cause)));
    }

    // A dead node is the cause only if nothing else could be: the live pods are Ready, none of them is
    // still shutting down, and the rollout has had time to go on.
    let live_pods_are_well = new_pods.iter().all(|pod| pod.ready_since.is_some())
        && live.iter().all(|pod| pod.deletion_deadline.is_none());
    let mut dead_node = None;
    if live_pods_are_well {
        dead_node = on_dead_nodes.iter().find_map(|pod| pod.dead_node_message(now));
    }
    let Some(explanation) = dead_node else {
        let has_waited = facts.memory.pace.idle_for(now) >= OBSTACLE_GRACE.min(facts.rules.rollout_timeout);
        if !has_waited && !has_stalled {
            return Ok(None);
        }
        return Ok(health::obstacle(facts, &live, &new_pods, now).map(Finding::Obstacle));
    };
    let time_to_go_on = INSPECT_AFTER + Duration::from_secs(rollout.min_ready_seconds.into());
    let has_had_time = restart.over || facts.memory.pace.idle_for(now) >= time_to_go_on;
    if !has_had_time {
        return Ok(None);
    }
    let no_old_pod_is_live = live.iter().all(|pod| pod.terminating || is_new(pod));
    if no_old_pod_is_live && new_pods.len() + on_dead_nodes.len() >= rollout.desired as usize {
        return Ok(Some(Finding::OnlyDeadNodesLeft(explanation)));
    }
    Ok(Some(Finding::Obstacle(explanation)))
}
