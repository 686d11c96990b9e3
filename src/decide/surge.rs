//! Moves a workload's pods off a draining node by restarting it, where its PDB would let no eviction through.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Action, DrainFacts, Facts, Need, RolloutRequest, ScheduleDecision, Urgency,
    decision::Notes,
    drain::{DrainedPod, MAX_SURGE_AGE, PodMove, SurgeProgress, blocking_budget, plan_pod_move},
    lifecycle::Assessment,
};
use crate::{
    model::{Digest, MovedFrom, Pod, Reason, State, Taints, Time, WarningReason, join_truncated},
    state::{CanaryKeys, CanaryState},
};

#[derive(Clone, Debug)]
pub struct Surge {
    pub moved_from: MovedFrom,
    pub note: String,
    /// The UIDs of the pods that it is meant to move.
    pub pods: Box<[String]>,
}

/// What a drain needs of the workload.
pub enum DrainState<'a> {
    /// There is no drain, evictions will do, or a surge could not help.
    NothingToDo,
    /// No pod is left on a draining node.
    Left,
    /// These pods block the drain, and a restart would move them.
    Blocked(Vec<&'a Pod>),
}

impl DrainState<'_> {
    pub fn is_blocked(&self) -> bool {
        matches!(self, DrainState::Blocked(_))
    }

    pub fn has_left(&self) -> bool {
        matches!(self, DrainState::Left)
    }
}

pub fn assess<'a>(facts: &Facts<'a>, notes: &mut Notes, now: Time) -> Result<DrainState<'a>, Need> {
    let workload = facts.workload;
    notes.memory.surging = false;
    if let Some(moved_from) = &workload.moved_from
        && moved_from.is_recent(now)
        && !workload.rollout.is_replaced()
    {
        notes.memory.surging = true;
        notes.requeue_by(moved_from.at + MAX_SURGE_AGE);
    }

    let Some(drain) = facts.drain else { return Ok(DrainState::NothingToDo) };
    if workload.deleting || !workload.is_evicted_by_drain() {
        return Ok(DrainState::NothingToDo);
    }
    let mut on_draining_nodes = facts.pods()?;
    on_draining_nodes.retain(|pod| taints_of(pod, drain).is_some());
    if on_draining_nodes.is_empty() {
        return Ok(DrainState::Left);
    }

    // Neither PDBs nor pods are watched, and a node may stay cordoned for weeks.
    notes.requeue_by(now + (now.since(drain.since) / 4).clamp(Duration::from_secs(2), MAX_SURGE_AGE));
    let constraints = facts.fetched.drain_constraints.as_ref().ok_or(Need::DrainConstraints)?;
    let mut blocked = on_draining_nodes;
    if !notes.memory.surging {
        blocked.retain(|pod| blocking_budget(pod, constraints).is_some());
    }
    if blocked.is_empty() {
        return Ok(DrainState::NothingToDo);
    }

    let progress = if notes.memory.surging {
        SurgeProgress::of_running(workload, facts.pods()?.into_iter(), now)
    } else if blocked.iter().all(|pod| facts.memory.surged_pods.contains(&pod.uid)) {
        SurgeProgress::Undone
    } else {
        SurgeProgress::NotStarted
    };
    if matches!(progress, SurgeProgress::Stalled(_)) {
        notes.memory.surging = false;
    }
    let mut successor_risk = None;
    if !facts.untracked_missing.is_empty() {
        let missing = join_truncated(&facts.untracked_missing);
        successor_risk = Some(format!("{missing} does not exist, so new pods could not start"));
    }
    for pod in &blocked {
        let Some(taints) = taints_of(pod, drain) else { continue };
        let drained = DrainedPod {
            pod,
            workload: Some(workload),
            taints,
            constraints,
            successor_risk: successor_risk.as_deref(),
            surge: progress.clone(),
        };
        match plan_pod_move(&drained) {
            PodMove::Surge => {}
            PodMove::Evict | PodMove::AwaitRollout => return Ok(DrainState::NothingToDo),
            PodMove::CannotSurge(why) | PodMove::Keep(why) => {
                warn_cannot_surge(&blocked, &why, notes);
                return Ok(DrainState::NothingToDo);
            }
        }
    }
    // An unhealthy pod would stall the surge, so the operator waits for it to recover.
    if !workload.rollout.is_complete() {
        return Ok(DrainState::NothingToDo);
    }
    if let Some(pause) = &facts.pause {
        warn_cannot_surge(&blocked, &pause.message, notes);
        return Ok(DrainState::NothingToDo);
    }
    Ok(DrainState::Blocked(blocked))
}

/// New pods read the current sources. So if a change is pending, the restart for that change is the
/// surge, and has to wait for its canary. Otherwise the surge asks for a slot like any restart.
pub fn next_action(
    facts: &Facts,
    state: &DrainState,
    assessment: &mut Assessment,
    notes: &mut Notes,
    now: Time,
) -> Option<Action> {
    let (DrainState::Blocked(pods), Some(drain)) = (state, facts.drain) else { return None };
    if let Some(status) = &assessment.status {
        if status.state().is_stopped()
            || matches!(status.reason, Reason::Canary | Reason::After | Reason::Wave)
        {
            // The new pods keep the old values. The workload's request is its change's, so this takes no slot.
            if assessment.is_contained && status.state() != State::Failed {
                return Some(Action::Surge(surge(pods, drain, now)));
            }
            warn_cannot_surge(pods, &status.message, notes);
            return None;
        }
        let canary = notes.memory.record.as_ref().and_then(|record| record.canary.as_ref());
        if status.state() != State::Fresh || canary.is_some_and(CanaryState::is_open) {
            return None;
        }
    }

    let request = assessment.request.insert(RolloutRequest {
        change: Digest::of(pods.iter().map(|pod| &pod.uid)),
        since: drain.since,
        keys_to_prove: CanaryKeys::default(),
        sources: Vec::new(),
        urgency: Urgency::Ordinary,
        canary_rank: None,
    });
    match facts.operator.scheduler?.answer(&facts.workload.id, request)? {
        ScheduleDecision::Wait(_) => None,
        ScheduleDecision::Go(_) => Some(Action::Surge(surge(pods, drain, now))),
    }
}

fn surge(pods: &[&Pod], drain: DrainFacts, now: Time) -> Surge {
    let own_nodes = nodes_of(pods);
    let other_nodes = drain.nodes.keys().filter(|node| !own_nodes.contains(node));
    Surge {
        moved_from: MovedFrom::new(now, own_nodes.iter().copied().chain(other_nodes)),
        note: format!("surged to move pod {} off {}", names_of(pods), join_truncated(&own_nodes)),
        pods: pods.iter().map(|pod| pod.uid.clone()).collect(),
    }
}

/// `None` if the pod is not on a draining node.
fn taints_of(pod: &Pod, drain: DrainFacts) -> Option<Taints> {
    drain.nodes.get(pod.node.as_ref()?).copied()
}

fn warn_cannot_surge(pods: &[&Pod], why: &str, notes: &mut Notes) {
    let nodes = join_truncated(nodes_of(pods));
    let message =
        format!("pod {} stays on {nodes}, and its budget allows no eviction: {why}", names_of(pods));
    notes.warnings.push(WarningReason::CannotSurge.with(message));
}

fn names_of(pods: &[&Pod]) -> String {
    join_truncated(pods.iter().map(|pod| &pod.name))
}

fn nodes_of<'a>(pods: &[&'a Pod]) -> BTreeSet<&'a String> {
    pods.iter().filter_map(|pod| pod.node.as_ref()).collect()
}
