//! What a decision comes to.

use std::time::Duration;

use super::{Burst, Change, Phase, RolloutRequest, Surge};
use crate::{
    model::{Pod, Reason, State, Status, Time, Warning, dialect::Leftover},
    state::{Progress, Record, Workload, record::Stored},
};

/// A wait that is shorter than this is worth neither a write nor an Event.
pub const BRIEF: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// None if the workload is not tracked.
    pub status: Option<Status>,
    /// The record as it stands without a restart; none if the annotation is not freshen's to touch.
    pub record: Option<Record>,
    pub change: Option<Change>,
    /// That change must be in the annotation, though it is only waiting.
    pub lingering: bool,
    pub claim: Option<RolloutRequest>,
    /// The record that goes with a restart, if one is admitted, and what is to follow the patch.
    pub restart: Option<(Record, Option<Progress>)>,
    /// What to do about a restart that is in progress.
    pub errand: Option<StepAction>,
    /// A pod to delete, since it keeps a StatefulSet from rolling.
    pub broken_pod: Option<Pod>,
    pub leftover: Option<Leftover>,
    pub surge: Option<Surge>,
    pub surging: Option<bool>,
    /// It stands in the way of a drain, so its restart does not wait for a window or a limit.
    pub pressed: bool,
    /// None of its pods is on a draining node any more.
    pub has_left: bool,
    /// When to decide again, even if nothing happens.
    pub wake: Option<Time>,
    pub burst: Option<Burst>,
    pub phase: Option<Phase>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepAction {
    Advance,
    Abort,
}

/// A write to a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write<'a> {
    /// Sets the record, which restarts nothing.
    Record(&'a Record),
    /// Sets the record, the checksum that it names, and any progress.
    Restart(&'a Record, Option<&'a Progress>),
    /// Removes the record.
    Forget,
}

impl Verdict {
    pub fn wake_by(&mut self, at: Time) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    /// Sets the status, and keeps the record's account of a hold in step with it.
    pub fn with_status(mut self, mut status: Status, now: Time) -> Verdict {
        let noted_from = status.since.filter(|_| status.reason.is_gate()).map(|since| since + BRIEF);
        noted_from
            .filter(|from| *from > now && !status.state().is_stopped())
            .into_iter()
            .for_each(|from| self.wake_by(from));
        // These two come before the gates, so the hold that is on record may well go on.
        if let Some(record) =
            self.record.as_mut().filter(|_| !matches!(status.reason, Reason::Settling | Reason::Queued))
        {
            let before = record.hold.take().filter(|hold| hold.reason == status.reason);
            status.since = before.and_then(|hold| hold.since).or(status.since);
            record.hold = (status.state().is_stopped() || noted_from.is_some_and(|from| from <= now))
                .then(|| status.clone());
        }
        Verdict { status: Some(status), ..self }
    }

    /// The status, if it is one to tell people of.
    pub fn stoppage(&self) -> Option<&Status> {
        let hold = self.record.as_ref().and_then(|record| record.hold.as_ref());
        self.status.as_ref().filter(|status| status.state().is_stopped() || hold == Some(status))
    }

    pub fn write(&self, workload: &Workload) -> Option<Write<'_>> {
        let Some(status) = &self.status else {
            let leftover = !matches!(workload.record, Stored::Absent | Stored::Newer(_));
            return (leftover && !workload.deleting && self.errand.is_none()).then_some(Write::Forget);
        };
        if let Some((record, progress)) = &self.restart {
            return Some(Write::Restart(record, progress.as_ref()));
        }
        let record = self.record.as_ref()?;
        let Some(stored) = workload.record.record() else { return Some(Write::Record(record)) };
        // The restart that follows will write it anyway, and an ordinary one should cost one write.
        let pending = |record: &Record| record.pending.as_ref().map(|pending| pending.sources.clone());
        let held_anew = record.hold.as_ref() == Some(status) && stored.pending != record.pending;
        let can_wait = status.state() == State::Waiting
            && stored.revision >= record.revision
            && (&stored.hold, &stored.trial, &stored.parked) == (&record.hold, &record.trial, &record.parked)
            && !held_anew
            && !(self.lingering && pending(stored) != pending(record));
        (!can_wait && !record.says_the_same_as(stored)).then_some(Write::Record(record))
    }
}
