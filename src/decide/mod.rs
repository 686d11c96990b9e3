//! Facts in, a decision out. Nothing here does I/O or reads a clock.
//!
//! [`decide`] is the entry point, and [`lifecycle`] has the steps for a tracked workload. A decision that
//! depends on something not yet read returns that as a [`Need`], and is made again once the caller has
//! fetched it. One that depends on other workloads files a [`RolloutRequest`], and is made again once
//! the [`Scheduler`] has answered.

mod bake;
mod baseline;
mod canary;
mod change;
mod decision;
mod drain;
mod facts;
mod gates;
mod health;
mod history;
mod hold;
mod inspection;
mod lifecycle;
mod load;
mod memory;
mod missing;
mod order;
mod pending;
mod phase;
mod plan;
mod pod_by_pod;
mod record_write;
mod reload;
mod restart;
mod rules;
mod schedule;
mod shield;
mod stale_pods;
mod surge;
mod takeover;
mod transition;
mod undo;
mod validation;
mod warnings;

pub use canary::rank as canary_rank;
pub use change::{Change, Drift};
use decision::Notes;
pub use decision::{Action, Decision, RestartAction, StepAction, Write};
pub use drain::{
    DrainedPod, PodMove, SurgeProgress, blocking_budget, failing_successor, inherent_obstacle, plan_pod_move,
};
pub use facts::{
    AlertQuery, DrainFacts, Facts, Fetched, LatestVersion, Need, OperatorFacts, PastPods, Reader, Readers,
    Snapshot, Source,
};
pub use gates::approval;
use lifecycle::Assessment;
pub use memory::{Burst, LastStatus, Memory, ObservedRollout, Outcome, Pace, RestartProgress, StartedBy};
pub use order::named_keys;
use phase::Phase;
pub use plan::Plan;
pub use pod_by_pod::{Move, next_move};
pub use reload::{InPlace, ReloadMove, ReloadOrder, container_for as reload_container, next_reload_move};
pub use rules::{Rate, Role, Rules};
pub use schedule::{Activity, CanaryRun, GroupId, Reading, RolloutRequest, Scheduler, Stage, TriedKey};
use schedule::{CanaryRank, ChangedSource, Condition, Failed, OldCopies, ScheduleDecision, Urgency, Wait};
pub use shield::{
    CopyState, CopyStates, DEPLOY_GRACE, PodValues, applies_to as is_shielded, can_shield, is_known_revision,
    request_for as rollback_request, values_for,
};
pub use surge::Surge;
pub use transition::{Transition, describe_reload};

use crate::{
    model::{Reason, Status, Time},
    state::{Stored, record::MAX_SOURCES},
};

pub fn decide(facts: &Facts, now: Time) -> Result<Decision, Need> {
    let warnings = warnings::about_annotations(facts);
    let mut notes = Notes { memory: facts.memory.clone(), requeue_at: None, warnings };

    let takeover = takeover::next_action(facts, &mut notes, now)?;
    let drain = surge::assess(facts, &mut notes, now)?;
    let mut assessment = if facts.policy.opt_in.is_none() || facts.workload.deleting {
        untracked(facts)
    } else if let Some(status) = why_undecidable(facts) {
        // No timeout runs in this state, so a restart that is under way would keep its slot for ever.
        notes.memory.restart_has_stopped = true;
        Assessment { status: Some(status), ..Assessment::default() }
    } else {
        lifecycle::assess(facts, drain.is_blocked(), &mut notes, now)?
    };
    let surge = surge::next_action(facts, &drain, &mut assessment, &mut notes, now);

    // The record comes first, so that it is never behind what is done to the pods.
    let may_reload = matches!(assessment.step, Some(Action::Reload(_))) && facts.pause.is_none();
    let by_priority = [assessment.write, surge, assessment.unblock, takeover, assessment.step];
    let is_paused = facts.pause.is_some();
    if let Some(until) = facts.pause.as_ref().and_then(|pause| pause.until) {
        notes.requeue_by(until);
    }
    let mut allowed =
        by_priority.into_iter().flatten().filter(|action| !(is_paused && action.disturbs_pods()));
    let action = allowed.next().unwrap_or(Action::None);

    let status = assessment.status;
    let mut transitions = assessment.transitions;
    transitions.extend(transition::newly_true(
        facts,
        status.as_ref(),
        assessment.change.as_ref(),
        &mut notes,
        now,
    ));
    notes.memory.last_status =
        status.as_ref().map(|status| LastStatus::new(status, is_paused, facts.memory.last_status, now));

    Ok(Decision {
        status,
        action,
        may_reload,
        transitions,
        requeue_at: notes.requeue_at,
        request: assessment.request,
        change: assessment.change,
        in_place: assessment.in_place,
        landed: assessment.landed,
        debounce_ends: assessment.debounce_ends,
        warnings: notes.warnings,
        left_draining_nodes: drain.has_left(),
        memory: notes.memory,
    })
}

/// Whether [`decide`] is sure to do nothing and say nothing. That is so for most workloads of a cluster,
/// and the operator does not queue those.
pub fn is_irrelevant(facts: &Facts) -> bool {
    let Facts { workload, policy, memory, .. } = facts;
    let is_or_was_tracked = policy.opt_in.is_some() || memory.last_status.is_some();
    let has_own_annotations = workload.record != Stored::Absent || workload.progress.is_some();
    let has_warnings = !memory.announced.is_empty() || !warnings::about_annotations(facts).is_empty();
    let is_in_a_drain = facts.drain.is_some() || memory.surging;
    !(is_or_was_tracked || has_own_annotations || has_warnings || is_in_a_drain)
        && workload.leftovers.is_empty()
}

/// A workload that has opted out is left as freshen found it: first its restart is ended, then its
/// record is removed.
fn untracked(facts: &Facts) -> Assessment {
    let workload = facts.workload;
    if workload.deleting {
        return Assessment::default();
    }
    if workload.operator_progress().is_some() {
        return Assessment { step: Some(Action::Step(StepAction::Abort)), ..Assessment::default() };
    }
    let write = match workload.record {
        Stored::Absent | Stored::NotUnderstood(_) => None,
        Stored::Present(_) | Stored::Foreign | Stored::Damaged => Some(Action::RemoveRecord),
    };
    Assessment { write, ..Assessment::default() }
}

/// Why nothing can be decided for a tracked workload, if that is so. Its record is then left as it is.
fn why_undecidable(facts: &Facts) -> Option<Status> {
    if let Stored::NotUnderstood(stored) = &facts.workload.record {
        let message =
            format!("{}: upgrade freshen, or remove the annotation {}", stored.what, stored.annotation);
        return Some(Status::new(Reason::BadRecord, message, None));
    }
    if facts.sources.len() + facts.ignored.len() + facts.unreadable.len() > MAX_SOURCES {
        let message = format!("more than {MAX_SOURCES} sources are tracked: narrow freshen.dev/watch");
        return Some(Status::new(Reason::TooManySources, message, None));
    }
    let (source, cause) = facts.unreadable.first()?;
    Some(Status::new(Reason::SourceUnreadable, format!("{source} cannot be read: {cause}"), None))
}
