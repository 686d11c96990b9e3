//! The error policy: a failed reconcile is retried with jittered back-off, and reported once it lasts.

use std::time::Duration;

use super::{
    Context,
    sinks::report::{ChangeText, Report},
};
use crate::{
    cluster::{Backoff, Error},
    decide::{LastStatus, Transition},
    model::{Reason, ResourceVersion, Time, WarningReason, WorkloadId},
    state::Workload,
};

/// Fewer failures in a row than this are routine.
const FAILURES_UNTIL_LASTING: u32 = 3;
/// Conflicts are routine for longer, since a busy workload's controller writes its status all the time.
const CONFLICTS_UNTIL_LASTING: u32 = 9;
/// Up to this many conflicts in a row, a newer version of the workload ends the back-off.
const MAX_IMMEDIATE_RETRIES: u32 = 6;
/// Events expire after an hour, and the commands read this one.
const REPORT_INTERVAL: Duration = Duration::from_secs(1800);

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct ReconcileError {
    cause: Error,
    /// The version of the workload that the request was based on.
    version: ResourceVersion,
    /// The name of the action that failed, or `None` if a read did.
    action: Option<&'static str>,
    /// The change that is held up.
    change: Option<ChangeText>,
}

impl ReconcileError {
    pub fn of_read(workload: &Workload, cause: Error) -> ReconcileError {
        ReconcileError { cause, version: workload.version, action: None, change: None }
    }

    pub fn of_action(
        workload: &Workload,
        action: &'static str,
        change: Option<ChangeText>,
        cause: Error,
    ) -> ReconcileError {
        ReconcileError { cause, version: workload.version, action: Some(action), change }
    }
}

/// Returns when to try again.
pub fn error_policy(context: &Context, id: &WorkloadId, error: &ReconcileError) -> Time {
    tracing::debug!(namespace = %id.namespace, workload = %id, "{error}");
    context.metrics.api_error(&error.cause);
    let now = context.cluster.now();

    let (retry_at, report) = context.update(|state| {
        let (retry_at, is_lasting, is_report_due) = state.update_reconcile_state(id, |own| {
            let failures = own.failures.get_or_insert_default();
            let retry_at = failures.count(error, now);
            (retry_at, failures.is_lasting(), failures.take_report(now))
        });
        if is_lasting {
            // A workload whose patches are denied must not keep a slot, or stay the canary that others await.
            state.set_request(id, None, now);
            if let Some(memory) = state.index.memory_mut(id)
                && error.action.is_none()
                && memory.record.is_some()
            {
                // No decision can be made without the read, so the last status may no longer be true.
                let since = memory.last_status.and_then(|last| last.since).or(Some(now));
                memory.last_status = Some(LastStatus {
                    reason: Reason::WriteFailed,
                    since,
                    decided_at: now,
                    overdue_since: since,
                });
            }
            state.refresh_activity(id, &context.rules);
        }
        let workload = state.index.workload(id).filter(|_| is_report_due);
        (retry_at, workload.map(|workload| report_of(workload, error)))
    });
    if let Some(report) = report {
        context.publish(&report);
    }
    retry_at
}

fn report_of(workload: &Workload, error: &ReconcileError) -> Report {
    // The cause comes first, since an Event's note is cut at 1 KiB.
    let message = match &error.change {
        Some(change) => format!("{error}; the restart for {} is being retried", change.sources),
        None => error.to_string(),
    };
    let transition = Transition::Warning(WarningReason::WriteFailed.with(message));
    Report { change: error.change.clone(), ..Report::new(workload, transition) }
}

/// A run of failed reconciles of one workload.
#[derive(Default)]
pub struct Failures {
    backoff: Backoff,
    /// See [`ReconcileError::action`].
    pub action: Option<&'static str>,
    message: String,
    /// If the last failure was a conflict, the outdated version that caused it.
    conflict_on: Option<ResourceVersion>,
    /// `None` once the back-off is over.
    retry_at: Option<Time>,
    reported_at: Option<Time>,
}

pub enum NextAttempt {
    Now,
    At(Time),
    /// The watch is behind, so the workload has to be read first.
    AfterReading,
}

impl Failures {
    /// Counts one more failure, and returns when to try again.
    fn count(&mut self, error: &ReconcileError, now: Time) -> Time {
        let is_conflict = matches!(error.cause.code(), Some(404 | 409));
        self.conflict_on = is_conflict.then_some(error.version);
        self.action = error.action;
        self.message = error.to_string();
        *self.retry_at.insert(now + self.backoff.fail(error.cause.retry_after()))
    }

    fn is_lasting(&self) -> bool {
        let routine =
            if self.conflict_on.is_some() { CONFLICTS_UNTIL_LASTING } else { FAILURES_UNTIL_LASTING };
        self.backoff.failures >= routine
    }

    pub fn lasting_error(&self) -> Option<&str> {
        self.is_lasting().then_some(&self.message)
    }

    /// Whether the failures are to be reported now. If so, the next report is due only much later.
    fn take_report(&mut self, now: Time) -> bool {
        let is_due = self.is_lasting() && self.reported_at.is_none_or(|at| now.since(at) >= REPORT_INTERVAL);
        if is_due {
            self.reported_at = Some(now);
        }
        is_due
    }

    /// `version` is that of the workload in the index.
    pub fn next_attempt(&mut self, version: ResourceVersion, now: Time) -> NextAttempt {
        let Some(retry_at) = self.retry_at else { return NextAttempt::Now };
        let failures = self.backoff.failures;
        let watch_has_moved_on = self.conflict_on.is_some_and(|outdated| version > outdated);
        let may_retry_at_once = watch_has_moved_on && failures <= MAX_IMMEDIATE_RETRIES;
        if now < retry_at && !may_retry_at_once {
            return NextAttempt::At(retry_at);
        }
        self.retry_at = None;

        // A watch that is far behind would deliver one outdated version, and one conflict, after another.
        let trusts_watch = watch_has_moved_on && failures < FAILURES_UNTIL_LASTING;
        if self.conflict_on.is_some() && !trusts_watch { NextAttempt::AfterReading } else { NextAttempt::Now }
    }
}
