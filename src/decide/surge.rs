//! Moving a workload's pods off a node by restarting it, where its budget would let no eviction through.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Facts, Need, RolloutRequest, ScheduleDecision, Verdict,
    drain::{DrainedPod, MAX_SURGE_AGE, PodMove, SurgeProgress, blocking_budget, plan_pod_move},
    gates::pause,
};
use crate::{
    model::{Digest, MovedFrom, Pod, Reason, State, Time, WarningReason, join_truncated},
    state::CanaryKeys,
};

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
    let surging =
        workload.moved_from.as_ref().is_some_and(|left| left.is_recent(now)) && !rollout.is_replaced();
    verdict.surging = Some(surging);
    let Some(draining) = facts.draining.filter(|_| !workload.deleting && workload.is_evicted_by_drain())
    else {
        workload
            .moved_from
            .iter()
            .filter(|_| surging)
            .for_each(|left| verdict.wake_by(left.at + MAX_SURGE_AGE));
        return Ok(None);
    };
    let on_draining = |pod: &'_ Pod| pod.node.as_ref().and_then(|node| draining.get(node)).copied();
    let staying: Vec<_> = facts.pods()?.filter_map(|pod| Some((pod, on_draining(pod)?))).collect();
    verdict.has_left = staying.is_empty();
    if staying.is_empty() {
        return Ok(None);
    }
    // Neither budgets nor pods are watched, and a node may stay cordoned for weeks.
    verdict.wake_by(now + (now.since(facts.drain_since) / 4).clamp(Duration::from_secs(2), MAX_SURGE_AGE));
    let around = facts.pods.surroundings.as_ref().ok_or(Need::DrainConstraints)?;
    let blocked: Vec<_> =
        staying.into_iter().filter(|(pod, _)| surging || blocking_budget(pod, around).is_some()).collect();
    let wanted = Wanted {
        nodes: blocked.iter().filter_map(|(pod, _)| pod.node.clone()).collect(),
        pods: blocked.iter().map(|(pod, _)| pod.name.clone()).collect(),
        uids: blocked.iter().map(|(pod, _)| pod.uid.clone()).collect(),
    };
    if blocked.is_empty() {
        return Ok(None);
    }

    let surge = if surging {
        SurgeProgress::of_running(workload, facts.pods()?, now)
    } else if wanted.uids.iter().all(|uid| facts.memory.surged.contains(uid)) {
        SurgeProgress::Undone
    } else {
        SurgeProgress::NotStarted
    };
    if matches!(surge, SurgeProgress::Stalled(_)) {
        verdict.surging = Some(false);
    }
    let mut successor_risk = None;
    if !facts.absent.is_empty() {
        let absent = join_truncated(&facts.absent);
        successor_risk = Some(format!("{absent} does not exist, so new pods could not start"));
    }
    for (pod, taints) in blocked {
        let drained = DrainedPod {
            pod,
            workload: Some(workload),
            taints,
            constraints: around,
            successor_risk: successor_risk.as_deref(),
            surge: surge.clone(),
        };
        match plan_pod_move(&drained) {
            PodMove::Surge => {}
            PodMove::Evict | PodMove::AwaitRollout => return Ok(None),
            PodMove::CannotSurge(why) | PodMove::Keep(why) => {
                wanted.refuse(&why, verdict);
                return Ok(None);
            }
        }
    }
    // An unhealthy pod would stall the surge, so the operator waits for it to recover.
    if !rollout.is_complete() {
        return Ok(None);
    }
    if let Some(why) = pause(facts) {
        wanted.refuse(&why, verdict);
        return Ok(None);
    }
    Ok(Some(wanted))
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
