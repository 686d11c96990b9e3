//! The things that happen to a workload. The log, Events, notifications and metrics all derive from these.

use std::time::Duration;

use super::{Change, Facts, decision::Notes};
use crate::model::{Digest, Reason, Status, Time, Warning};

/// A hold is announced again this often, so that a certificate does not expire behind it unnoticed.
const REMINDER_INTERVAL: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transition {
    /// The patch that begins a restart was applied.
    Restarted {
        cause: String,
        changed_at: Time,
    },
    /// A restart has replaced every old pod, and the new ones are available.
    RestartSucceeded {
        what: String,
        took: Duration,
    },
    /// The patch that begins a return to the last good values was applied.
    RollbackBegun(String),
    /// The patch that begins a reload was applied.
    ReloadBegun(String),
    /// A reload has reached every pod. In `unproved` of them, the files were not seen to arrive.
    Reloaded {
        sources: String,
        pods: usize,
        unproved: usize,
    },
    /// This change has turned out to need no restart.
    Landed(String),
    /// Someone has run `kubectl rollout restart` or `freshen restart`.
    RestartedByHand,
    /// A dry run has decided on a restart.
    WouldRestart {
        cause: String,
        is_reload: bool,
    },
    /// The workload is held, has failed, cannot be judged, or has been waiting for a while.
    Stopped(Status),
    /// The pod of this name was in the way of a restart.
    PodDeleted(String),
    Surged(String),
    TakenOver(&'static str),
    Warning(Warning),
}

impl Transition {
    /// The `reason` of its Event.
    pub fn reason(&self) -> String {
        match self {
            Transition::Restarted { .. } | Transition::RollbackBegun(_) => "Restarted".into(),
            Transition::RestartSucceeded { .. } => "RestartSucceeded".into(),
            Transition::ReloadBegun(_) => "Reloading".into(),
            Transition::Reloaded { .. } => "Reloaded".into(),
            Transition::Landed(_) => "Landed".into(),
            Transition::RestartedByHand => "RestartedByHand".into(),
            Transition::WouldRestart { .. } => "WouldRestart".into(),
            Transition::Stopped(status) => status.reason.to_string(),
            Transition::PodDeleted(_) => "PodDeleted".into(),
            Transition::Surged(_) => "Surged".into(),
            Transition::TakenOver(_) => "TakenOver".into(),
            Transition::Warning(warning) => warning.reason.to_string(),
        }
    }

    /// The `note` of its Event.
    pub fn note(&self) -> String {
        match self {
            Transition::Restarted { cause, .. } | Transition::RollbackBegun(cause) => {
                format!("restarted for {cause}")
            }
            Transition::RestartSucceeded { what, took } => {
                format!("{what} succeeded after {}s", took.as_secs())
            }
            Transition::ReloadBegun(cause) => format!("reloading for {cause}"),
            Transition::Reloaded { sources, pods, unproved } => {
                format!("{} for {sources}", describe_reload(*pods, *unproved))
            }
            Transition::Landed(change) => format!("{change} needs no restart, since no pod has other values"),
            Transition::RestartedByHand => "someone has restarted it by hand".into(),
            Transition::WouldRestart { cause, is_reload: false } => format!("would restart for {cause}"),
            Transition::WouldRestart { cause, is_reload: true } => format!("would reload for {cause}"),
            Transition::Stopped(status) => format!("{}: {}", status.state(), status.message),
            Transition::PodDeleted(name) => {
                format!(
                    "deleted pod {name}, which was stale and not Ready, and kept the rollout from going on"
                )
            }
            Transition::Surged(note) => note.clone(),
            Transition::TakenOver(note) => (*note).into(),
            Transition::Warning(warning) => warning.message.clone(),
        }
    }

    pub fn is_warning(&self) -> bool {
        match self {
            Transition::Restarted { .. }
            | Transition::RestartSucceeded { .. }
            | Transition::RollbackBegun(_)
            | Transition::ReloadBegun(_)
            | Transition::Landed(_)
            | Transition::RestartedByHand
            | Transition::Reloaded { .. }
            | Transition::WouldRestart { .. }
            | Transition::PodDeleted(_)
            | Transition::Surged(_)
            | Transition::TakenOver(_) => false,
            Transition::Stopped(status) => !status.reason.is_intentional(),
            Transition::Warning(_) => true,
        }
    }
}

/// Says how many pods were reloaded, and in how many of them the files were not seen to arrive.
pub fn describe_reload(pods: usize, unproved: usize) -> String {
    let reloaded = format!("reloaded {pods} {}", if pods == 1 { "pod" } else { "pods" });
    if unproved == 0 {
        return reloaded;
    }
    format!(
        "{reloaded} (in {unproved} of them, freshen waited for the files, but their arrival was not proved)"
    )
}

/// The warnings and the hold that apply now and have not been announced yet.
pub(super) fn newly_true(
    facts: &Facts,
    status: Option<&Status>,
    change: Option<&Change>,
    notes: &mut Notes,
    now: Time,
) -> Vec<Transition> {
    let mut announced = Vec::new();
    let mut transitions = Vec::new();
    for warning in &notes.warnings {
        let hash = Digest::of([&warning.reason.to_string(), &warning.message]);
        if !facts.memory.announced.contains(&hash) && !announced.contains(&hash) {
            transitions.push(Transition::Warning(warning.clone()));
        }
        announced.push(hash);
    }

    if let Some(status) = status
        && is_worth_announcing(status, notes)
    {
        // Reporting is all that `strategy: notify` does, so it reports a second edit of the same key too.
        let notified_change = change.filter(|_| status.reason == Reason::Notify).map(|change| change.digest);
        let hash = Digest::of([
            &status.reason.to_string(),
            &status.message,
            &notified_change.unwrap_or_default().to_string(),
        ]);
        let is_known = facts.memory.announced.contains(&hash) || is_on_record(facts, status, notified_change);
        if !is_known || is_reminder_due(facts, now) {
            transitions.push(Transition::Stopped(status.clone()));
        }
        announced.push(hash);
        if let Some(since) = status.since
            && status.state().is_stopped()
        {
            notes.requeue_by(next_reminder(since, now));
        }
    }
    notes.memory.announced = announced.into();
    transitions
}

fn is_worth_announcing(status: &Status, notes: &Notes) -> bool {
    // The error policy announces a failing write, with the API server's answer.
    if status.reason == Reason::WriteFailed {
        return false;
    }
    let recorded_hold = notes.memory.record.as_ref().and_then(|record| record.hold.as_deref());
    status.state().is_stopped() || recorded_hold == Some(status)
}

/// A hold that the annotation already has was announced by the leader that wrote it.
fn is_on_record(facts: &Facts, status: &Status, notified_change: Option<Digest>) -> bool {
    let Some(stored) = facts.workload.record.record() else { return false };
    let stored_change = stored.pending.as_ref().map(|pending| pending.change);
    stored.hold.as_deref() == Some(status) && (notified_change.is_none() || notified_change == stored_change)
}

fn is_reminder_due(facts: &Facts, now: Time) -> bool {
    let Some(last) = facts.memory.last_status else { return false };
    let Some(since) = last.since else { return false };
    last.reason.state().is_stopped() && next_reminder(since, last.decided_at) <= now
}

/// Reminders are counted from the start of the hold, so that restarting the operator does not put one off.
fn next_reminder(since: Time, after: Time) -> Time {
    let intervals_past = after.since(since).as_secs() / REMINDER_INTERVAL.as_secs();
    since + REMINDER_INTERVAL.saturating_mul(u32::try_from(intervals_past + 1).unwrap_or(u32::MAX))
}
