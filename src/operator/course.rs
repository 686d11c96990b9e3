//! The engine's dealings with one workload: the request under way, failures, and what has been said.

use std::time::Duration;

use super::sinks::report::Transition;
use crate::{
    cluster::{Backoff, Error},
    decide::Verdict,
    execute::Step,
    model::{Digest, ResourceVersion, Status, Time, WarningReason},
    state::{Workload, record::Stored},
};

/// Fewer failures in a row than this are routine.
const FAILURES_TO_REPORT: u32 = 3;
/// A hold is announced again this often, so that a certificate does not expire behind it.
const REMINDER: Duration = Duration::from_secs(6 * 3600);
/// A record that is removed this often within `DROP_WINDOW` is left out for `DROP_TRUCE`.
const MOST_DROPS: u32 = 3;
const DROP_WINDOW: Duration = Duration::from_secs(60);
const DROP_TRUCE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Course {
    pub status: Option<Status>,
    decided: Time,
    pub busy: bool,
    /// It is in line for a write.
    pub deferred: bool,
    /// Its facts changed while a request was under way.
    pub outdated: bool,
    /// The version that the request under way was based on.
    pub based_on: ResourceVersion,
    /// The restart to report once a record with its time shows, since a reply can be lost.
    pub expected: Option<(Time, Transition)>,
    backoff: Backoff,
    retry: Option<Retry>,
    /// When to take the next step of a restart in progress, if the workload is still at that version.
    step: Option<(Time, ResourceVersion)>,
    said: Vec<Digest>,
    drops: Option<(u32, Time)>,
}

#[derive(Clone, Copy)]
struct Retry {
    at: Time,
    /// The write was made on an outdated view, so a newer one ends the wait.
    conflict: bool,
}

pub enum Next {
    Decide,
    Wait(Time),
    /// The watch has not delivered the version that a write conflicted with, or is far behind.
    Fetch,
}

impl Course {
    pub fn next(&mut self, version: ResourceVersion, now: Time) -> Next {
        let Some(retry) = self.retry else { return Next::Decide };
        let caught_up = retry.conflict && version > self.based_on;
        if now < retry.at && !(caught_up && self.backoff.failures <= 2 * FAILURES_TO_REPORT) {
            return Next::Wait(retry.at);
        }
        self.retry = None;
        // A watch that is far behind would bring one outdated version, and one conflict, after another.
        let trusted = caught_up && self.backoff.failures < FAILURES_TO_REPORT;
        if retry.conflict && !trusted { Next::Fetch } else { Next::Decide }
    }

    pub fn succeeded(&mut self) {
        (self.backoff, self.retry) = (Backoff::default(), None);
    }

    pub fn stepped(&mut self, step: &Step, now: Time) {
        self.succeeded();
        // Pods and budgets are not watched, and not all that they do shows in the workload's status.
        let seconds = match step {
            Step::Failed(_) => 60,
            Step::Blocked(_) => 5,
            _ => 1,
        };
        self.step = Some((now + Duration::from_secs(seconds), self.based_on));
    }

    pub fn next_step(&self, version: ResourceVersion) -> Time {
        self.step.filter(|(_, stepped)| *stepped == version).map(|(at, _)| at).unwrap_or_default()
    }

    /// Whether its writes fail so often that it must not keep others waiting.
    pub fn is_failing(&self) -> bool {
        self.backoff.failures >= FAILURES_TO_REPORT && self.retry.is_none_or(|retry| !retry.conflict)
            || self.backoff.failures >= 3 * FAILURES_TO_REPORT
    }

    /// Returns a warning once for each run of failures.
    pub fn failed(&mut self, error: &Error, now: Time) -> Option<Transition> {
        let conflict = matches!(error.code(), Some(404 | 409));
        self.retry = Some(Retry { at: now + self.backoff.fail(error.retry_after()), conflict });
        let worth_saying =
            self.backoff.failures == if conflict { 3 * FAILURES_TO_REPORT } else { FAILURES_TO_REPORT };
        let cause = match &self.expected {
            Some((_, Transition::Restarted { cause, .. })) => {
                format!("the restart for {cause} is being retried: ")
            }
            _ => String::new(),
        };
        worth_saying.then(|| Transition::Warning(WarningReason::WriteFailed.with(format!("{cause}{error}"))))
    }

    /// Takes in a verdict, and returns what in it has not been said yet. A hold that the record
    /// already tells of was announced by whoever wrote it.
    pub fn news(&mut self, verdict: &Verdict, workload: &Workload, now: Time) -> Vec<Transition> {
        let reminding = self.next_reminder().is_some_and(|at| at <= now);
        (self.status, self.decided) = (verdict.status.clone(), now);
        let stopped = verdict.stoppage().into_iter();
        let all: Vec<_> = verdict
            .warnings
            .iter()
            .cloned()
            .map(Transition::Warning)
            .chain(stopped.cloned().map(Transition::Stopped))
            .collect();
        let before = std::mem::replace(&mut self.said, all.iter().map(Transition::digest).collect());
        let recorded = workload.record.record().and_then(|record| record.hold.as_ref());
        let is_news = |news: &Transition| match news {
            Transition::Stopped(_) if reminding => true,
            Transition::Stopped(status) if Some(status) == recorded => false,
            _ => !before.contains(&news.digest()),
        };
        all.into_iter().filter(is_news).collect()
    }

    /// Counted from the start of the hold, so that a restart of the operator does not put it off.
    pub fn next_reminder(&self) -> Option<Time> {
        let since = self.status.as_ref().filter(|status| status.state().is_stopped())?.since?;
        let past = self.decided.since(since).as_secs() / REMINDER.as_secs();
        Some(since + REMINDER.saturating_mul(u32::try_from(past + 1).ok()?))
    }

    /// Whether to put back a record that someone removed. Memory serves in its place during a truce,
    /// which ends at the time given.
    pub fn may_restore(
        &mut self,
        workload: &Workload,
        written_before: bool,
        now: Time,
    ) -> Result<(), (Time, Option<Transition>)> {
        if workload.record != Stored::Absent || !written_before || self.backoff.failures > 0 {
            return Ok(());
        }
        let lasts = |count| if count > MOST_DROPS { DROP_TRUCE } else { DROP_WINDOW };
        let (before, since) =
            self.drops.filter(|(count, since)| now < *since + lasts(*count)).unwrap_or((0, now));
        self.drops = Some((before.saturating_add(1), since));
        let advice = "something keeps removing freshen.dev/record, so it is kept in memory only: have that tool ignore it";
        match before {
            ..MOST_DROPS => Ok(()),
            _ => Err((
                since + DROP_TRUCE,
                (before == MOST_DROPS)
                    .then(|| Transition::Warning(WarningReason::RecordDropped.with(advice))),
            )),
        }
    }
}
