//! The steps of a decision for a tracked workload. Each returns a value that the later ones read.
//!
//! A workload has at most one change that is [`Pending`], and at most one restart, which is in some
//! [`Phase`]. `docs/architecture.md` has the diagram of both.

use super::{
    Action, Change, Facts, InPlace, Need, Outcome, Phase, RolloutRequest, StepAction, Transition, Wait, bake,
    baseline, canary,
    decision::Notes,
    gates::{self, Gates},
    history,
    hold::{CANNOT_START, Hold},
    load, missing, order,
    pending::{self, Evidence, Pending},
    phase, record_write, reload, restart, shield, undo, validation, warnings,
};
use crate::{
    model::{Reason, Status, Time, join_truncated},
    state::{CanaryKeys, Record},
};

/// A run that another workload holds up is looked at again this often. Nothing else need wake it.
const RECHECK_HALTED_RUN: std::time::Duration = std::time::Duration::from_secs(60);

/// What the workload's configuration calls for. [`super::decide`] chooses one of the actions.
#[derive(Default)]
pub struct Assessment {
    pub status: Option<Status>,
    pub change: Option<Change>,
    pub in_place: InPlace,
    pub landed: Option<Evidence>,
    pub debounce_ends: Option<Time>,
    pub request: Option<RolloutRequest>,
    /// A patch with the record in it. It may begin a restart.
    pub write: Option<Action>,
    /// Deletes a pod that is in the way of a rollout.
    pub unblock: Option<Action>,
    /// The next step of a restart that needs several.
    pub step: Option<Action>,
    pub transitions: Vec<Transition>,
    /// The shield keeps new pods from all that has changed, or is missing.
    pub is_contained: bool,
}

/// `blocks_drain` is whether a drain is waiting for the workload to restart.
pub fn assess(facts: &Facts, blocks_drain: bool, notes: &mut Notes, now: Time) -> Result<Assessment, Need> {
    // 1. Which values do the pods have?
    let record = load::record(facts, now)?;
    let record = undo::account_for_undo(facts, record, notes)?;
    let record = baseline::align(facts, record)?;
    let record = shield::follow_template(facts, record, notes, now)?;

    // 2. Do the sources have others?
    let (change, mut record) = Change::find(facts, record)?;
    shield::bind_revision(facts, &mut record, change.as_ref(), notes, now)?;
    let is_contained = shield::contains_all(facts, &record, change.as_ref(), now);
    let missing_source = missing::status(facts, is_contained, notes, now);
    let unshielded_change = if is_contained { None } else { change.as_ref() };

    // 3. How is the last restart going?
    let mut phase = phase::of_last_restart(facts, &mut record, change.as_ref(), notes, now)?;
    let obstacle = obstacle_to_run(facts, unshielded_change, &record, notes, now);
    if let Some(explanation) = &obstacle
        && phase == Phase::Applying
    {
        phase = Phase::Blocked(explanation.clone());
    }
    phase::store(facts, &phase, &mut record, notes, now);
    shield::confirm(facts, &mut record, &phase, change.as_ref(), notes, now)?;
    let has_current_values = change.is_none() && missing_source.is_none();
    record.canary = canary::next_state(facts, &record, &phase, has_current_values, notes, now);
    order::clear_unbaked(facts, &phase, &mut record, notes, now);
    order::warn_of_problems(facts, notes, now);
    let in_place = reload::choose(facts, &record, &phase, change.as_ref(), notes)?;
    let lacks_a_source = (missing_source.is_some() && !is_contained) || !facts.untracked_missing.is_empty();
    // The kubelet brings any later change to the pods of a reload, whether or not it has passed the gates.
    let is_overtaken = reload::run_of(facts).is_some() && unshielded_change.is_some();
    let step = next_step(facts, lacks_a_source || is_overtaken, obstacle.is_some(), now);
    let pod_in_the_way = match phase::pod_in_the_way(facts, &record, &phase, now) {
        Some(pod) => Some(pod),
        None => shield::pod_in_the_way(facts, &record, notes, now)?,
    };
    let mut assessment = Assessment {
        transitions: Vec::from_iter(phase::newly_succeeded(&phase, &record, notes, now)),
        unblock: pod_in_the_way.map(|pod| Action::DeletePod(Box::new(pod.clone()))),
        step,
        is_contained,
        ..Assessment::default()
    };

    // 4. How far can the change go?
    let status = match (&change, missing_source) {
        (None, None) => {
            record.pending = None;
            record.rolled_back = None;
            if !lacks_a_source {
                assessment.write = reload::consider_fallback(facts, &record, notes, now)?;
            }
            phase.status(facts, &record)
        }
        (None, Some(status)) => status,
        (Some(change), Some(status)) => {
            let old_pods = change.counted_old_pods(&record);
            record_write::set_pending(&mut record, change.to_pending(old_pods));
            status
        }
        (Some(change), None) => {
            let old_pods = pending::old_pods(facts, change, &record, &in_place, notes)?;
            record_write::set_pending(&mut record, change.to_pending(old_pods));
            let gates = Gates {
                facts,
                change,
                record: &record,
                phase: &phase,
                in_place: &in_place,
                blocks_drain,
                now,
            };
            let pending = pending::advance(&gates, notes)?;
            let wait = match &pending {
                Pending::Queued { hold: Some(Hold::Scheduler(wait)), .. } => Some(wait.clone()),
                _ => None,
            };
            let status = act_on(pending, &gates, notes, &mut assessment);
            if let Some(wait) = wait {
                order::note_halt(facts, &wait, &mut record);
            }
            status
        }
    };

    assessment.in_place = in_place;

    // 5. What has to be stored?
    match (&change, assessment.landed) {
        (Some(change), Some(evidence)) => land(facts, change, evidence, &mut record, notes, now),
        (_, None) | (None, _) => assessment.change.clone_from(&change),
    }
    if let Some(change) = &assessment.change {
        notes.warnings.extend(warnings::about_immutable_sources(facts, change));
        validation::warn_of_expiry(facts, change, &record, &status, notes, now);
    }
    shield::consider_rollback(facts, &record, &phase, &status, &mut assessment, notes, now)?;
    notes.memory.burst = assessment.change.as_ref().map(|change| change.burst(facts));
    let status = record_write::set_hold(&mut record, status, notes, now);
    history::update(facts, &mut record, &phase, change.as_ref(), &mut assessment);
    warnings::warn_of_lost_pods(facts, &status, notes, now);
    if assessment.write.is_none() && record_write::is_due(facts, &record, &status, assessment.change.as_ref())
    {
        assessment.write = Some(Action::WriteRecord);
    }
    notes.memory.remember_record(record, facts.workload);
    assessment.status = Some(status);
    Ok(assessment)
}

/// Adds to `assessment` what the change calls for in its present state, and returns the status to show.
fn act_on(pending: Pending, gates: &Gates, notes: &Notes, assessment: &mut Assessment) -> Status {
    let Gates { facts, change, .. } = *gates;
    let status = |reason, message: String| Status::new(reason, message, Some(change.first.at));
    let queued = || match facts.operator.write_error {
        Some(error) => status(Reason::WriteFailed, format!("{change}: {error}")),
        None => status(Reason::Queued, change.to_string()),
    };
    match pending {
        Pending::Debouncing { until } => {
            assessment.debounce_ends = Some(until);
            status(Reason::Settling, change.to_string())
        }
        Pending::CarriedByRollout => status(
            Reason::Deploying,
            format!("{change}: a rollout in progress may already bring this change"),
        ),
        Pending::CarryingRolloutFailed(cause) => status(
            Reason::RolloutFailed,
            format!("{change}: the rollout that would carry this has failed, as {cause}; repair or undo it"),
        ),
        Pending::Held(hold) => hold.status(facts, change),
        Pending::Queued { request, hold } => {
            assessment.request = Some(request);
            hold.map_or_else(queued, |hold| hold.status(facts, change))
        }
        Pending::Due { request, start } => {
            assessment.request = Some(request);
            let restart = restart::begin(gates, &start, &notes.memory);
            assessment.write = Some(Action::Restart(Box::new(restart)));
            queued()
        }
        Pending::Landed(evidence) => {
            assessment.landed = Some(evidence);
            gates.phase.status(facts, gates.record)
        }
    }
}

/// Records that the change has reached the pods without a restart by freshen.
fn land(
    facts: &Facts,
    change: &Change,
    evidence: Evidence,
    record: &mut Record,
    notes: &mut Notes,
    now: Time,
) {
    change.land(facts, record);
    if matches!(evidence, Evidence::OldPodsGone) {
        // The pods are new, so what earlier ones have shown says nothing about these.
        notes.memory.pace.complete_since = notes.memory.pace.complete_since.map(|_| now);
        order::note_landing(facts, change, record);
        if canary::is_open(record) || notes.memory.outcome == Outcome::Failed {
            bake::start_over(record, notes);
        }
        notes.requeue_by(now);
    }
    // A deploy has carried the fix to a failed canary, which is now judged on the new values.
    if canary::is_open(record) && !canary::is_empty_after_failure(facts, record) {
        record.canary = canary::on_new_values(facts, record.canary.as_ref(), &CanaryKeys::default());
        notes.requeue_by(now);
    }
}

/// Why a pod-by-pod restart must evict no further pod. A new pod reads the current values, so one bad
/// edit during the run would turn each eviction into the loss of a serving pod.
fn obstacle_to_run(
    facts: &Facts,
    change: Option<&Change>,
    record: &Record,
    notes: &mut Notes,
    now: Time,
) -> Option<String> {
    facts.workload.operator_progress()?;
    if !facts.untracked_missing.is_empty() {
        return Some(format!("{} does not exist, {CANNOT_START}", join_truncated(&facts.untracked_missing)));
    }
    if reload::run_of(facts).is_some() {
        return match change {
            Some(change) => reload::awaits_later_change(facts, change, notes, now),
            None => reload::obstacle(facts, record),
        };
    }
    let change = change?;
    if gates::is_approved(facts, record, change) {
        return None;
    }
    if let Some(invalid) = validation::check(facts, change, record, now) {
        return Some(format!("new pods would read a later change that is invalid: {}", invalid.explanation));
    }
    let sources = order::changed_sources(facts, change, record, notes, now);
    let (scheduler, id) = (facts.operator.scheduler?, &facts.workload.id);
    let halt = scheduler.halt(id, &sources, &canary::keys_to_prove(facts, change));
    let explanation = match halt.or_else(|| scheduler.predecessor(id, &sources))? {
        Wait::Halted(failed, _) | Wait::Retry(failed) => {
            format!("{} failed on a later change, which new pods would read too", failed.name(id))
        }
        Wait::After(other) => format!("new pods would read a later change, which {other} has to take first"),
        Wait::Wave(_) | Wait::Copies(_) => {
            "new pods would read a later change, which an earlier wave has to take first".into()
        }
        Wait::Slot | Wait::Canary(_) | Wait::CanaryChoice => return None,
    };
    notes.requeue_by(now + RECHECK_HALTED_RUN);
    Some(explanation)
}

/// A reload that is blocked still has to notice that someone has replaced its pods.
fn next_step(facts: &Facts, would_harm_pods: bool, is_blocked: bool, now: Time) -> Option<Action> {
    facts.workload.operator_progress()?;
    if load::has_forged_progress(facts, now) {
        return Some(Action::Step(StepAction::Abort));
    }
    if would_harm_pods {
        return None;
    }
    if let Some(order) = reload::order(facts) {
        return Some(Action::Reload(Box::new(order)));
    }
    if is_blocked { None } else { Some(Action::Step(StepAction::Advance)) }
}
