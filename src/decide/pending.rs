//! The life of a change, from the edit to the restart. [`super::phase`] has the part after the restart.

use std::time::Duration;

use super::{
    Change, Facts, InPlace, Need, Phase, RolloutRequest, ScheduleDecision, StartedBy, Urgency, Wait, canary,
    decision::Notes,
    gates::{self, Gates},
    health,
    hold::Hold,
    order, phase, reload,
    restart::{self, Start},
    shield,
    stale_pods::{self, OldPodsState},
};
use crate::{
    model::{PauseReason, RestartMethod, Strategy, Time},
    state::{
        Record,
        record::{OldPods, OldPodsCause},
    },
};

const RECHECK_WAVE: Duration = Duration::from_secs(60);

/// Where a change stands that freshen has not restarted the workload for.
#[derive(Debug)]
pub enum Pending {
    /// The sources have not been quiet for long enough.
    Debouncing { until: Time },
    /// A rollout that is already under way may replace the old pods.
    CarriedByRollout,
    /// That rollout has failed, for this cause.
    CarryingRolloutFailed(String),
    /// Something about this workload holds the restart back.
    Held(Hold),
    /// The workload is ready to restart, and the scheduler has not let it yet.
    Queued { request: RolloutRequest, hold: Option<Hold> },
    /// The restart begins now.
    Due { request: RolloutRequest, start: Start },
    /// No restart is needed.
    Landed(Evidence),
}

/// Why a change needs no restart.
#[derive(Clone, Copy, Debug)]
pub enum Evidence {
    /// The change was reverted, and no container started in between.
    NoPodStartedOnIt,
    /// Every pod from before the change is gone, or there was none.
    OldPodsGone,
    /// The pods end by themselves, and those of the next run read the current values.
    NoLastingPods,
}

/// The pods from before the change, if freshen has to follow them. An ordinary restart does not.
pub fn old_pods(
    facts: &Facts,
    change: &Change,
    record: &Record,
    in_place: &InPlace,
    notes: &mut Notes,
) -> Result<Option<OldPods>, Need> {
    // The successor of an old pod would be old too, so there is nothing to follow.
    if shield::withholds(facts, record, change) {
        return Ok(None);
    }
    if let Some(counted) = change.counted_old_pods(record) {
        return Ok(Some(counted));
    }
    let method = match restart::method(facts, record) {
        None | Some(RestartMethod::Rerun) => return Ok(None),
        Some(method) => method,
    };
    if let Some(expected) = stale_pods::expected_to_go(facts, change, notes)? {
        return Ok(Some(expected));
    }
    if method.goes_pod_by_pod() || in_place.is_reload() || facts.policy.strategy == Strategy::Notify {
        return Ok(Some(stale_pods::to_be_replaced(facts, change)?));
    }
    Ok(None)
}

/// Takes a change as far as it can go now.
pub fn advance(gates: &Gates, notes: &mut Notes) -> Result<Pending, Need> {
    let Gates { facts, change, record, now, .. } = *gates;
    let Some(method) = restart::method(facts, record) else {
        return Ok(Pending::Landed(Evidence::NoLastingPods));
    };

    let until = change.debounce_ends(facts);
    if now < until {
        notes.requeue_by(until);
        return Ok(Pending::Debouncing { until });
    }

    if change.is_reverted() {
        if method == RestartMethod::Rerun {
            return Ok(Pending::Landed(Evidence::NoLastingPods));
        }
        if !stale_pods::any_started_on_reverted_values(facts, record, change)? && copies_agree(gates)? {
            return Ok(Pending::Landed(Evidence::NoPodStartedOnIt));
        }
    }

    if let Some(old_pods) = record.pending.as_ref().and_then(|pending| pending.old_pods.as_ref())
        && let Some(outcome) = follow(gates, old_pods, notes)?
    {
        return Ok(outcome);
    }

    if let Some(hold) = gates.first_hold(method) {
        if let Some(until) = hold.until() {
            notes.requeue_by(until);
        }
        return Ok(Pending::Held(hold));
    }

    let urgency = if gates.is_approved() {
        Urgency::Approved
    } else if gates.is_repair() {
        Urgency::Repair
    } else {
        Urgency::Ordinary
    };
    let request = RolloutRequest {
        change: change.digest,
        since: change.first.at,
        keys_to_prove: canary::keys_to_prove(facts, change),
        sources: order::changed_sources(facts, change, record, notes, now),
        urgency,
        canary_rank: canary::rank(facts.workload, &facts.policy.order, health::lately_lost_a_pod(facts, now)),
    };
    let answer =
        facts.operator.scheduler.and_then(|scheduler| scheduler.answer(&facts.workload.id, &request));
    Ok(match answer {
        None => Pending::Queued { request, hold: None },
        Some(ScheduleDecision::Wait(wait)) => {
            if matches!(wait, Wait::Wave(_)) {
                // The message names a workload that holds the earlier wave up, which can change unannounced.
                notes.requeue_by(now + RECHECK_WAVE);
            }
            Pending::Queued { request, hold: Some(Hold::Scheduler(wait.clone())) }
        }
        Some(ScheduleDecision::Go(keys)) => {
            Pending::Due { request, start: Start::new(gates, method, keys.clone(), notes)? }
        }
    })
}

/// Looks at what has become of the old pods. `None` means that it is up to freshen to replace them.
fn follow(gates: &Gates, old_pods: &OldPods, notes: &mut Notes) -> Result<Option<Pending>, Need> {
    let Gates { facts, change, now, .. } = *gates;
    let rollout = facts.workload.rollout;
    let state = stale_pods::state_of(facts, old_pods, |pod| reload::is_reloaded_by_hand(gates, pod))?;
    if matches!(state, OldPodsState::Remaining | OldPodsState::Retiring) {
        // Pods are not watched, and one can be replaced without a trace in its workload's status.
        let pause = (now.since(change.first.at) / 2).clamp(Duration::from_secs(2), Duration::from_secs(900));
        notes.requeue_by(now + pause);
    }
    match state {
        OldPodsState::Gone if copies_agree(gates)? => {
            return Ok(Some(Pending::Landed(Evidence::OldPodsGone)));
        }
        OldPodsState::Gone => return Ok(None),
        OldPodsState::Retiring => return Ok(Some(Pending::CarriedByRollout)),
        // An approval says not to wait for the other rollout.
        OldPodsState::BeingReplaced if gates.is_approved() => return Ok(None),
        OldPodsState::BeingReplaced => return Ok(Some(carrying_rollout(gates, notes))),
        OldPodsState::Remaining => {}
    }

    let hold = match old_pods.cause {
        OldPodsCause::Undone => Some(Hold::Undone),
        // The deploy stopped at a step or a partition. Resuming it will replace the rest of the pods.
        OldPodsCause::Deploy => rollout.pause.map(Hold::RolloutPaused),
        OldPodsCause::Partition => {
            let mut remaining = facts.pods()?;
            remaining.retain(|pod| old_pods.pods.contains(pod));
            rollout.keeps_all(remaining).then_some(Hold::RolloutPaused(PauseReason::Partition))
        }
        OldPodsCause::Manual | OldPodsCause::Replaced => None,
    };
    Ok(hold.filter(|hold| gates::applies(hold, gates.is_approved())).map(Pending::Held))
}

/// Whether every copy that a pod reads, or that a new pod would get, has the current values.
fn copies_agree(gates: &Gates) -> Result<bool, Need> {
    let Gates { facts, change, record, now, .. } = *gates;
    Ok(!shield::withholds(facts, record, change) && !shield::has_pod_on_other_values(facts, record, now)?)
}

fn carrying_rollout(gates: &Gates, notes: &mut Notes) -> Pending {
    let is_own_restart =
        gates.facts.memory.last_rollout.is_some_and(|last| last.started_by == StartedBy::Freshen);
    if is_own_restart && let Phase::Failed(failure) = gates.phase {
        return Pending::CarryingRolloutFailed(failure.cause.clone());
    }
    match phase::stall(gates.facts, notes, gates.now) {
        Some(cause) => Pending::CarryingRolloutFailed(cause),
        None => Pending::CarriedByRollout,
    }
}
