//! Moving a workload's pods off a node by restarting it, where its budget would let no eviction through.

use std::{collections::BTreeSet, time::Duration};

use super::{Facts, Need, RolloutRequest, ScheduleDecision, Verdict, gates::pause};
use crate::{
    model::{
        Digest, DrainConstraints, MovedFrom, Pod, PodReplacement, Reason, RolloutStrategy, State, Taints,
        Time, WarningReason, join_truncated,
    },
    state::{CanaryKeys, Workload},
};

/// A surge this old is over, one way or another.
const RECENT: Duration = Duration::from_secs(600);
/// A new pod without a node is no cause for concern for this long.
const SCHEDULING: Duration = Duration::from_secs(10);

/// The budget that will never let the pod be evicted, if there is one.
pub fn blocking_budget<'a>(pod: &Pod, around: &'a DrainConstraints) -> Option<&'a str> {
    let covering: Vec<_> = around.budgets.iter().filter(|budget| budget.covers(&pod.labels)).collect();
    // Kubernetes evicts no pod that has two.
    covering.iter().find(|budget| budget.leaves_no_room || covering.len() > 1).map(|budget| &*budget.name)
}

/// Why no restart of this workload could move a pod without downtime.
pub fn inherent_obstacle(workload: &Workload, taints: Taints) -> Option<&'static str> {
    let rollout = workload.rollout;
    Some(match rollout.strategy {
        _ if rollout.first_ordinal.is_some() => "a StatefulSet removes a pod before it makes its successor",
        _ if !matches!(rollout.replacement, PodReplacement::Template | PodReplacement::Environment) => {
            "a new template does not replace its pods"
        }
        RolloutStrategy::Recreate => {
            "its strategy (Recreate, or its maxUnavailable) removes the old pods first"
        }
        RolloutStrategy::OneByOne => "its maxSurge is 0",
        RolloutStrategy::Overlap => "its maxUnavailable lets an old pod go first",
        _ if workload.placement.pinned => "its pods are pinned to one node",
        _ if workload.placement.tolerated.cover(taints) => {
            "its pods tolerate the cordon, so the new one could land on the same node"
        }
        RolloutStrategy::Surge => return None,
    })
}

/// Why a restart would not move this pod.
pub fn obstacle(workload: &Workload, pod: &Pod, taints: Taints, around: &DrainConstraints) -> Option<String> {
    let exclusive = pod.claims.iter().find(|claim| around.exclusive_claims.contains(claim));
    let came_back = pod.moved_from.as_ref().is_some_and(|left| {
        pod.created.since(left.at) < RECENT && pod.node.iter().any(|node| left.nodes.contains(node))
    });
    (inherent_obstacle(workload, taints).map(str::to_owned))
        .or_else(|| {
            exclusive.map(|claim| {
                format!(
                    "its volume {claim} is ReadWriteOnce, so a new pod on another node could not mount it"
                )
            })
        })
        .or_else(|| workload.rollout.pause.map(|_| "its rollout is paused or partitioned".into()))
        .or_else(|| came_back.then(|| "the last surge put the new pod on this very node".into()))
}

/// Why the new pods of a surge are getting nowhere.
pub fn setback<'a>(workload: &Workload, pods: impl Iterator<Item = &'a Pod>, now: Time) -> Option<String> {
    pods.filter(|pod| pod.moved_from == workload.moved_from).find_map(|pod| match pod.failure() {
        Some(failure) => Some(format!("the new {failure}")),
        None => (pod.node.is_none() && now.since(pod.created) >= SCHEDULING)
            .then(|| format!("the new pod {} cannot be scheduled", pod.name)),
    })
}

/// A workload that stands in the way of a drain, and that a restart would get out of it.
pub struct Wanted {
    nodes: BTreeSet<String>,
    pods: Vec<String>,
    uids: Vec<String>,
}

impl Wanted {
    fn refuse(&self, why: &str, verdict: &mut Verdict) {
        let message = format!(
            "pod {} stays on {}, and its budget allows no eviction: {why}",
            join_truncated(&self.pods),
            join_truncated(&self.nodes)
        );
        verdict.warnings.push(WarningReason::CannotSurge.with(message));
    }
}

pub fn assess(facts: &Facts, verdict: &mut Verdict, now: Time) -> Result<Option<Wanted>, Need> {
    let (workload, rollout) = (facts.workload, facts.workload.rollout);
    let surging = workload.moved_from.as_ref().is_some_and(|left| now.since(left.at) < RECENT)
        && !rollout.is_replaced();
    verdict.surging = Some(surging);
    let Some(draining) = facts.draining.filter(|_| !workload.deleting && workload.is_evicted_by_drain())
    else {
        workload.moved_from.iter().filter(|_| surging).for_each(|left| verdict.wake_by(left.at + RECENT));
        return Ok(None);
    };
    let on_draining = |pod: &'_ Pod| pod.node.as_ref().and_then(|node| draining.get(node)).copied();
    let staying: Vec<_> = facts.pods()?.filter_map(|pod| Some((pod, on_draining(pod)?))).collect();
    verdict.has_left = staying.is_empty();
    if staying.is_empty() {
        return Ok(None);
    }
    // Neither budgets nor pods are watched, and a node may stay cordoned for weeks.
    verdict.wake_by(now + (now.since(facts.drain_since) / 4).clamp(Duration::from_secs(2), RECENT));
    let around = facts.pods.surroundings.as_ref().ok_or(Need::DrainConstraints)?;
    let blocked: Vec<_> =
        staying.into_iter().filter(|(pod, _)| surging || blocking_budget(pod, around).is_some()).collect();
    let wanted = Wanted {
        nodes: blocked.iter().filter_map(|(pod, _)| pod.node.clone()).collect(),
        pods: blocked.iter().map(|(pod, _)| pod.name.clone()).collect(),
        uids: blocked.iter().map(|(pod, _)| pod.uid.clone()).collect(),
    };
    let refusal = match blocked.iter().find_map(|(pod, taints)| obstacle(workload, pod, *taints, around)) {
        _ if blocked.is_empty() => return Ok(None),
        _ if surging => setback(workload, facts.pods()?, now).inspect(|_| verdict.surging = Some(false)),
        Some(obstacle) => Some(obstacle),
        None if rollout.controller_failed => Some("its last rollout has failed".into()),
        // A rollout that is under way moves the pod as well, and an unhealthy pod would stall another.
        None if !rollout.is_complete() => None,
        None if wanted.uids.iter().all(|uid| facts.memory.surged.contains(uid)) => {
            Some("its surge was undone".into())
        }
        None if !facts.absent.is_empty() => {
            Some(format!("{} does not exist, so new pods could not start", join_truncated(&facts.absent)))
        }
        None if pause(facts).is_some() => pause(facts),
        None => return Ok(Some(wanted)),
    };
    refusal.iter().for_each(|why| wanted.refuse(why, verdict));
    Ok(None)
}

/// New pods read the current sources. So with a change pending, the restart for that change is the
/// surge, and is subject to its canary; otherwise a surge is claimed like any restart.
pub fn pursue(facts: &Facts, wanted: Wanted, verdict: &mut Verdict, now: Time) {
    let on_trial =
        verdict.record.as_ref().and_then(|record| record.trial.as_ref()).is_some_and(|trial| trial.is_open());
    match verdict.status.clone() {
        Some(status) if status.state().is_stopped() || status.reason == Reason::Canary => {
            wanted.refuse(&status.message, verdict)
        }
        Some(status) if status.state() != State::Fresh || on_trial => {}
        _ => {
            let change = Digest::of(&wanted.uids);
            verdict.claim = Some(RolloutRequest {
                change,
                since: facts.drain_since,
                shared_keys: CanaryKeys::default(),
                urgent: false,
                fitness: None,
            });
            if matches!(&facts.fleet.admission, Some((admitted, ScheduleDecision::Go(_))) if *admitted == change)
            {
                let others = facts
                    .draining
                    .into_iter()
                    .flat_map(|all| all.keys())
                    .filter(|node| !wanted.nodes.contains(*node));
                let moved_from = MovedFrom::new(now, wanted.nodes.iter().chain(others));
                verdict.surge = Some(Surge {
                    moved_from,
                    note: format!(
                        "surged to move pod {} off {}",
                        join_truncated(&wanted.pods),
                        join_truncated(&wanted.nodes)
                    ),
                    pods: wanted.uids,
                });
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Surge {
    pub moved_from: MovedFrom,
    pub note: String,
    /// The UIDs of the pods that it is for.
    pub pods: Vec<String>,
}
