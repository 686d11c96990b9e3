//! Facts in, verdict out. Nothing here does I/O or reads a clock.
//!
//! A decision that depends on something not yet read returns that as a [`Need`], and is made again
//! once it is among the facts. One that depends on other workloads makes a [`RolloutRequest`], and is made
//! again once [`admit`] has answered it.

mod admit;
mod baseline;
mod canary;
mod change;
mod drain;
mod earlier;
mod facts;
mod gates;
mod health;
mod memory;
mod plan;
mod pod_by_pod;
mod pursue;
mod rules;
mod surge;
mod tidy;
mod verdict;
mod warnings;

pub use admit::{RolloutRequest, ScheduleDecision, Standing, admit};
pub use change::{Change, Drift};
pub use drain::{
    DrainedPod, PodMove, SurgeProgress, blocking_budget, failing_successor, inherent_obstacle, plan_pod_move,
};
pub use facts::{Census, Facts, Fleet, Need, PodLists, Setting, Snapshot, Source};
pub use gates::approval;
use health::Health;
pub use memory::{Burst, Deploy, Memory, Pace, Phase};
pub use plan::Plan;
pub use pod_by_pod::{Move, next_move};
pub use rules::{Rate, Role, Rules};
pub use surge::Surge;
pub use verdict::{StepAction, Verdict, Write};

use crate::{
    model::{Reason, Status, Time, join_truncated},
    state::{
        Author, CanaryKeys, Record,
        record::{MAX_SOURCES, Stored},
    },
};

const CANNOT_START: &str = ", so new pods could not start: create it, or make the reference optional";

pub fn decide(facts: &Facts, now: Time) -> Result<Verdict, Need> {
    let mut verdict = Verdict { warnings: warnings::standing(facts), ..Verdict::default() };
    tidy::tidy(facts, &mut verdict, now)?;
    let wanted = surge::assess(facts, &mut verdict, now)?;
    verdict.pressed = wanted.is_some();
    let mut verdict = keep_fresh(facts, verdict, now)?;
    wanted.into_iter().for_each(|wanted| surge::pursue(facts, wanted, &mut verdict, now));
    Ok(verdict)
}

fn keep_fresh(facts: &Facts, mut verdict: Verdict, now: Time) -> Result<Verdict, Need> {
    let running = facts.workload.progress.as_ref().is_some_and(|run| run.by == Author::Operator)
        && !facts.workload.deleting;
    if facts.policy.opt_in.is_none() || facts.workload.deleting {
        verdict.errand = running.then_some(StepAction::Abort);
        return Ok(verdict);
    }
    if let Some(status) = hands_off(facts) {
        return Ok(verdict.with_status(status, now));
    }

    let blank = || Record { uid: facts.workload.uid.clone(), ..Record::default() };
    let mut record = facts.memory.record.as_deref().cloned().unwrap_or_else(blank);
    earlier::recall(facts, &record)?;
    earlier::notice_undo(facts, &mut record)?;
    baseline::align(facts, &mut record)?;
    let mut change = Change::find(facts, &mut record);
    let missing = missing(facts, &mut verdict, now);
    let health = health::assess(facts, &mut record, change.is_some(), &mut verdict, now)?;
    let paused = gates::pause(facts).filter(|_| running);
    verdict.errand = (running && paused.is_none() && missing.is_none()).then_some(StepAction::Advance);
    let health = paused.map_or(health, Health::Blocked);
    canary::judge(facts, &mut record, &health, change.is_none() && missing.is_none(), &mut verdict, now);

    if let Some(change) = &change {
        record.pending = Some(change.pending(record.pending.take()));
    }
    let status = match (missing, &change) {
        (None, Some(change)) => pursue::pursue(facts, change, &mut record, &health, &mut verdict, now)?,
        (missing, _) => missing,
    };
    let status = status.unwrap_or_else(|| {
        if let Some(landed) = change.take() {
            landed.land(facts, &mut record);
            if record.trial.as_ref().is_some_and(|trial| trial.is_open()) {
                record.trial = canary::after_change(facts, record.trial.as_ref(), &CanaryKeys::default());
                verdict.wake_by(now);
            }
        }
        record.pending = None;
        health::status(&health, &record)
    });
    if let Some(change) = &change {
        verdict.warnings.extend(warnings::immutable(facts, change));
        verdict.burst = Some(change.burst(facts));
        // Only this process knows of a change that was undone, or will have for long.
        verdict.lingering = change.is_undone() || facts.settle().max(facts.delay()) > verdict::BRIEF;
    }
    Ok(Verdict { record: Some(record), change, ..verdict }.with_status(status, now))
}

/// Why no decision can be made at all.
fn hands_off(facts: &Facts) -> Option<Status> {
    let tracked = facts.sources.len() + facts.ignored.len() + facts.unreadable.len();
    let (reason, message) = if let Stored::Newer(format) = facts.workload.record {
        let next = "upgrade freshen, or remove the annotation freshen.dev/record";
        (Reason::BadRecord, format!("the record has format {format}, of a later release: {next}"))
    } else if tracked > MAX_SOURCES {
        (
            Reason::TooManySources,
            format!("more than {MAX_SOURCES} sources are tracked: narrow freshen.dev/watch"),
        )
    } else {
        let (source, cause) = facts.unreadable.first()?;
        (Reason::SourceUnreadable, format!("{source} cannot be read: {cause}"))
    };
    Some(Status::new(reason, message, None))
}

/// Holds a workload whose new pods could not start. A source that is being re-created gets the
/// quiet time to come back.
fn missing(facts: &Facts, verdict: &mut Verdict, now: Time) -> Option<Status> {
    let blocked = || facts.sources.iter().filter(|(_, source)| source.blocks(source.latest));
    let since = blocked().map(|(_, source)| source.latest.at).min()?;
    let what =
        join_truncated(blocked().map(|(name, source)| match (&source.latest.data, source.reference) {
            (Some(data), Some(reference)) => {
                let lacking =
                    reference.required_keys().into_iter().filter(|key| !data.digests.contains_key(*key));
                format!("{name} has no key {}", join_truncated(lacking))
            }
            _ => format!("{name} does not exist"),
        }));
    if now < since + facts.settle() {
        verdict.wake_by(since + facts.settle());
        return Some(Status::new(Reason::Settling, what, Some(since)));
    }
    Some(Status::new(Reason::SourceMissing, what + CANNOT_START, Some(since)))
}
