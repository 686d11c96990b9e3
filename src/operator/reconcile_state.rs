//! What one reconcile of a workload leaves for the next about its requests. Most workloads have none of this.

use std::{ops::RangeInclusive, time::Duration};

use super::{
    retry::{Failures, NextAttempt},
    sinks::report::Report,
    unconfirmed::Unconfirmed,
};
use crate::{
    execute::Step,
    model::{ResourceVersion, Time},
    state::{Stored, Workload},
};

/// If the record is removed more often than this within [`RECORD_DROP_WINDOW`], some tool is doing that on
/// purpose. freshen then stops putting it back for [`RESTORE_COOLDOWN`], so that the two do not fight.
const MAX_RECORD_DROPS: u32 = 3;
const RECORD_DROP_WINDOW: Duration = Duration::from_secs(60);
const RESTORE_COOLDOWN: Duration = Duration::from_secs(3600);
/// A canary whose patches go unanswered, as behind a webhook that hangs, keeps its part for this long.
const MAX_DOUBT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct ReconcileState {
    pub failures: Option<Failures>,
    pub record_drops: RecordDrops,
    unconfirmed_restart: Option<UnconfirmedRestart>,
    /// Any other request that is to be reported, and whose reply was lost.
    pub unconfirmed: Option<Unconfirmed>,
    next_step: Option<NextStep>,
}

/// A restart whose patch was sent, and whose record has not been seen yet.
struct UnconfirmedRestart {
    /// The times of the first and the last try. Any one of the tries may be the one that was applied.
    tries: RangeInclusive<Time>,
    report: Report,
    doubt: Option<Doubt>,
}

/// Tries that ended without a refusal, so that one of them may have been applied.
struct Doubt {
    /// When the first of them ended.
    since: Time,
    /// The version of the workload that the last of them had as its precondition.
    based_on: ResourceVersion,
}

struct NextStep {
    at: Time,
    /// A later version of the workload is reason enough for another step at once.
    unless_after: ResourceVersion,
}

#[derive(Default)]
pub struct RecordDrops {
    count: u32,
    since: Time,
}

#[derive(PartialEq, Eq)]
pub enum Restoring {
    Allowed,
    Suspended,
}

impl RecordDrops {
    /// Whether the workload's record is missing and is not to be put back for now.
    pub fn leaves_record_out(&self, workload: &Workload, now: Time) -> bool {
        workload.record == Stored::Absent && self.count > MAX_RECORD_DROPS && now < self.forgotten_at()
    }

    fn forgotten_at(&self) -> Time {
        self.since + if self.count > MAX_RECORD_DROPS { RESTORE_COOLDOWN } else { RECORD_DROP_WINDOW }
    }
}

impl ReconcileState {
    pub fn is_empty(&self) -> bool {
        self.failures.is_none()
            && self.record_drops.count == 0
            && self.unconfirmed_restart.is_none()
            && self.unconfirmed.is_none()
            && self.next_step.is_none()
    }

    pub fn next_attempt(&mut self, version: ResourceVersion, now: Time) -> NextAttempt {
        match &mut self.failures {
            Some(failures) => failures.next_attempt(version, now),
            None => NextAttempt::Now,
        }
    }

    /// Notes that the action of this name has succeeded.
    pub fn succeed(&mut self, action: &'static str, only_wrote_record: bool) {
        // A policy that denies changes to the template lets the record be written, and that mends nothing.
        self.failures
            .take_if(|failures| !only_wrote_record || failures.action.is_none_or(|failed| failed == action));
    }

    /// Notes a reconcile that had nothing to do. Returns when the record is to be put back, if it is left out.
    pub fn rest(&mut self, workload: &Workload, is_queued: bool, now: Time) -> Option<Time> {
        self.next_step = None;
        if !is_queued {
            self.failures = None;
        }
        if now >= self.record_drops.forgotten_at() {
            self.record_drops = RecordDrops::default();
        }
        self.record_drops.leaves_record_out(workload, now).then(|| self.record_drops.forgotten_at())
    }

    /// Counts that the record has to be put back once more.
    pub fn count_record_drop(&mut self, now: Time) -> Restoring {
        // A write that is only being retried is no further drop.
        if self.failures.is_some() {
            return Restoring::Allowed;
        }
        let drops = &mut self.record_drops;
        if now >= drops.forgotten_at() {
            *drops = RecordDrops { count: 0, since: now };
        }
        drops.count = drops.count.saturating_add(1);
        if drops.count > MAX_RECORD_DROPS { Restoring::Suspended } else { Restoring::Allowed }
    }

    pub fn expect_restart(&mut self, at: Time, report: Report) {
        let earlier = self.unconfirmed_restart.take();
        let first_try = earlier.as_ref().map_or(at, |earlier| at.min(*earlier.tries.start()));
        // Only a retry inherits the doubt. With an earlier change's, the time limit would be used up already.
        let doubt = earlier.and_then(|earlier| earlier.doubt).filter(|_| self.failures.is_some());
        self.unconfirmed_restart = Some(UnconfirmedRestart { tries: first_try..=at, report, doubt });
    }

    /// Notes that the restart's patch got no answer that tells whether it was applied.
    pub fn doubt_restart(&mut self, based_on: ResourceVersion, now: Time) {
        if let Some(restart) = &mut self.unconfirmed_restart {
            let since = restart.doubt.as_ref().map_or(now, |doubt| doubt.since);
            restart.doubt = Some(Doubt { since, based_on });
        }
    }

    /// Until when to reckon with a restart that has begun, and that a lagging watch has yet to show.
    pub fn restart_in_doubt_until(&self, workload: &Workload) -> Option<Time> {
        let doubt = self.unconfirmed_restart.as_ref()?.doubt.as_ref()?;
        // The patch cannot be applied to a later version, and that version's record would have confirmed it.
        if workload.version > doubt.based_on && workload.record.record().is_some() {
            return None;
        }
        Some(doubt.since + MAX_DOUBT)
    }

    /// Returns the report of the unconfirmed restart, if that is the one that began `at`.
    pub fn confirm_restart(&mut self, at: Time) -> Option<Report> {
        let confirmed = self.unconfirmed_restart.take_if(|restart| restart.tries.contains(&at))?;
        self.failures = None;
        Some(confirmed.report)
    }

    /// Pods and PDBs are not watched, and not all that they do shows in the workload's status. So a restart
    /// of several steps polls.
    pub fn pace_steps(&mut self, step: &Step, version: ResourceVersion, now: Time) {
        let seconds = match step {
            Step::Failed(_) => 60,
            Step::Blocked(_) => 5,
            Step::Moved
            | Step::Scaled(_)
            | Step::Evicted(_)
            | Step::Created(_)
            | Step::Waiting(_)
            | Step::Done => 1,
        };
        self.next_step = Some(NextStep { at: now + Duration::from_secs(seconds), unless_after: version });
    }

    /// When the next step is due, if the workload is still at the version of the last one.
    pub fn next_step_after(&self, version: ResourceVersion) -> Option<Time> {
        let next = self.next_step.as_ref()?;
        (version <= next.unless_after).then_some(next.at)
    }
}
