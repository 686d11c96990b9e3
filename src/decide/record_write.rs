//! What the record says about a change that is waiting, and when that is worth a write.
//!
//! An ordinary restart costs one write: the patch that begins it. So a short wait is kept in memory only.

use super::{
    Change, Facts,
    decision::{BRIEF_WAIT, Notes},
};
use crate::{
    model::{Reason, State, Status, Time},
    state::{Record, record::PendingChange},
};

pub fn set_pending(record: &mut Record, mut pending: PendingChange) {
    // `strategy: notify` reports each change, and a hold that stayed on record would count as reported.
    if record.pending.as_ref().is_some_and(|before| before.change != pending.change) {
        record.hold.take_if(|hold| hold.reason == Reason::Notify);
    }
    if let Some(before) = record.pending.take_if(|before| before.change == pending.change) {
        pending.halted_on = before.halted_on;
    }
    record.pending = Some(Box::new(pending));
}

/// Brings the record's hold in line with `status`. Returns the status, dated from the start of that hold.
pub fn set_hold(record: &mut Record, mut status: Status, notes: &mut Notes, now: Time) -> Status {
    // These two come before the gates are asked, so the hold that is on record may well go on.
    if matches!(status.reason, Reason::Settling | Reason::Queued) {
        return status;
    }

    // A wait for an order is recorded at once, since it shows that the order is being kept.
    let mut is_lasting = status.state().is_stopped() || matches!(status.reason, Reason::After | Reason::Wave);
    if !is_lasting
        && status.reason.is_gate()
        && let Some(since) = status.since
    {
        is_lasting = now >= since + BRIEF_WAIT;
        if !is_lasting {
            notes.requeue_by(since + BRIEF_WAIT);
        }
    }

    if let Some(before) = record.hold.take()
        && before.reason == status.reason
    {
        status.since = before.since.or(status.since);
    }
    if is_lasting {
        record.hold = Some(Box::new(status.clone()));
    }
    status
}

/// Whether `record` has to be written now, although no restart begins.
pub fn is_due(facts: &Facts, record: &Record, status: &Status, change: Option<&Change>) -> bool {
    if facts.operator.keeps_record_in_memory {
        return false;
    }
    let Some(stored) = facts.workload.record.record() else { return true };
    if status.state() == State::Waiting && can_wait_for_restart(facts, stored, record, status, change) {
        return false;
    }
    !record.says_the_same_as(stored)
}

/// Whether a new leader, and the commands, would come to the same result from the `stored` record.
fn can_wait_for_restart(
    facts: &Facts,
    stored: &Record,
    record: &Record,
    status: &Status,
    change: Option<&Change>,
) -> bool {
    // An undo has put an older record back.
    if stored.revision < record.revision {
        return false;
    }
    if stored.hold != record.hold || stored.canary != record.canary || stored.parked != record.parked {
        return false;
    }
    let bake = |record: &Record| record.restart.as_ref().and_then(|restart| restart.bake);
    if bake(stored) != bake(record) || stored.unbaked != record.unbaked {
        return false;
    }
    // The commands believe a hold only if it is for the present change.
    if record.hold.as_deref() == Some(status) && stored.pending != record.pending {
        return false;
    }
    // Only this process knows that a source was changed and changed back. And after a long debounce
    // time, a new leader should not begin to wait all over again.
    let must_outlive_process =
        change.is_some_and(|change| change.is_reverted() || facts.debounce().max(facts.delay()) > BRIEF_WAIT);
    let stored_sources = stored.pending.as_ref().map(|pending| &pending.sources);
    let sources = record.pending.as_ref().map(|pending| &pending.sources);
    !must_outlive_process || stored_sources == sources
}
