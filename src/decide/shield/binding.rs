//! Chooses the copies of the present revision, and has them made.

use super::{CopyState, bound_revision, shieldable_sources, shielded_sources};
use crate::{
    decide::{Change, Facts, Need, Role, decision::Notes},
    model::{PauseReason, SourceRef, Time, WarningReason},
    state::{Copies, MAX_SHIELDED_SOURCES, Record},
};

/// Gives a deploy the current values once that is due, and mends a revision that lacks a copy.
pub fn bind_revision(
    facts: &Facts,
    record: &mut Record,
    change: Option<&Change>,
    notes: &mut Notes,
    now: Time,
) -> Result<(), Need> {
    if facts.rules.role == Role::Observer {
        return Ok(());
    }
    let Some(present) = record.shield.as_ref().and_then(|shield| shield.present()) else { return Ok(()) };
    if shieldable_sources(facts).len() > MAX_SHIELDED_SOURCES {
        let message = format!("only the first {MAX_SHIELDED_SOURCES} of its sources are shielded");
        notes.warnings.push(WarningReason::Unshielded.with(message));
    }

    let copies = match present.bind_at {
        // A paused Deployment makes no pod of its new template, which takes the values from its resumption.
        Some(_) if facts.workload.rollout.pause == Some(PauseReason::Paused) => {
            // Any time in the past will do, and this one does not change from one decision to the next.
            set_bind_time(record, Time::default());
            return Ok(());
        }
        Some(bind_at) if now < bind_at && bind_at <= now + super::DEPLOY_GRACE => {
            notes.requeue_by(bind_at);
            return Ok(());
        }
        Some(_) => current_copies(facts, notes, now)?,
        None => reconciled_copies(facts, record, &present.copies, change, notes, now)?,
    };

    if let Some(present) = record.shield.as_mut().and_then(|shield| shield.revisions.last_mut()) {
        if !present.copies.has_same_values_as(&copies) {
            present.confirmed = None;
        }
        present.bind_at = None;
        present.copies = copies;
    }
    Ok(())
}

fn set_bind_time(record: &mut Record, at: Time) {
    if let Some(present) = record.shield.as_mut().and_then(|shield| shield.revisions.last_mut()) {
        present.bind_at = Some(at);
    }
}

/// The copies of what the sources hold at this moment, even if their watch has not delivered that yet.
fn current_copies(facts: &Facts, notes: &mut Notes, now: Time) -> Result<Copies, Need> {
    let sources = shielded_sources(facts);
    require_latest(facts, sources.iter().map(|(name, _)| *name))?;
    let mut wanted = Copies::default();
    for (name, source) in sources {
        // A pod that is waiting for a source or a key has to start as soon as that is there.
        if !source.blocks(source.latest) {
            wanted.0.insert(name.clone(), source.copied_values(source.latest));
        }
    }
    available(facts, wanted, notes, now)
}

/// `present`, without the sources that are no longer shielded. A source that has not changed gets a new
/// copy if it has none that fits, as after a change in which keys are tracked.
fn reconciled_copies(
    facts: &Facts,
    record: &Record,
    present: &Copies,
    change: Option<&Change>,
    notes: &mut Notes,
    now: Time,
) -> Result<Copies, Need> {
    let mut kept = Copies::default();
    for (name, _) in shielded_sources(facts) {
        if let Some(copied) = present.0.get(name) {
            kept.0.insert(name.clone(), *copied);
        }
    }
    // A copy may have been deleted, or a quota may refuse it.
    let usable = available(facts, kept.clone(), notes, now)?;

    // The source itself has the pods' values, unless a change is pending.
    let mut wanted = Copies::default();
    for (name, source) in shielded_sources(facts) {
        let recorded = record.sources.get(name).map(|entry| entry.values.sum());
        let fits = usable.0.get(name).is_some_and(|copied| Some(copied.sum) == recorded);
        let has_changed = change.is_some_and(|change| change.includes(name));
        if !fits && !has_changed && !source.blocks(source.latest) {
            wanted.0.insert(name.clone(), source.copied_values(source.latest));
        } else if !kept.0.contains_key(name) && has_changed {
            let message = format!(
                "the shield has no copy of the running values of {name}, so new pods get the edited ones"
            );
            notes.warnings.push(WarningReason::Unshielded.with(message));
        }
    }

    // The last leader may have given a deploy values that this process's watch has yet to deliver.
    require_latest(facts, wanted.differing_from(&kept))?;
    let made = available(facts, wanted.clone(), notes, now)?;
    // A copy of other values than the pods' is worse than none, even if its successor could not be made.
    for name in wanted.differing_from(&kept.clone()) {
        kept.0.remove(name);
    }
    kept.0.extend(made.0);
    Ok(kept)
}

/// The copies for the revision that a restart begins. `None` if the workload is not shielded.
pub fn copies_for_restart(
    facts: &Facts,
    record: &Record,
    notes: &mut Notes,
    now: Time,
) -> Result<Option<Copies>, Need> {
    if record.shield.is_none() {
        return Ok(None);
    }
    let present = bound_revision(facts, record).map(|revision| &revision.copies);
    let mut wanted = Copies::default();
    for (name, source) in shielded_sources(facts) {
        let latest = source.copied_values(source.latest);
        // An edit of a key that the workload does not see is not worth another copy.
        let same = present.and_then(|copies| copies.0.get(name)).filter(|copied| copied.sum == latest.sum);
        wanted.0.insert(name.clone(), same.copied().unwrap_or(latest));
    }
    available(facts, wanted, notes, now).map(Some)
}

/// Those of `wanted` that exist or could be made. For each of the others, it warns and asks for a retry.
pub(super) fn available(
    facts: &Facts,
    mut wanted: Copies,
    notes: &mut Notes,
    now: Time,
) -> Result<Copies, Need> {
    let mut unchecked = Vec::new();
    for copy in wanted.references().collect::<Vec<_>>() {
        match facts.copies.state(&facts.workload.id.namespace, &copy, now) {
            CopyState::Ready => {}
            CopyState::Unchecked => unchecked.push(copy),
            CopyState::Unavailable { cause, retry_at } => {
                let message = format!("new pods read {} itself, and not a copy: {cause}", copy.source);
                notes.warnings.push(WarningReason::Unshielded.with(message));
                notes.requeue_by(retry_at);
                wanted.0.remove(&copy.source);
            }
        }
    }
    if unchecked.is_empty() { Ok(wanted) } else { Err(Need::Copies(unchecked)) }
}

/// Makes sure that the facts have the latest version of each of these sources.
fn require_latest<'a>(facts: &Facts, names: impl Iterator<Item = &'a SourceRef>) -> Result<(), Need> {
    let mut unasked = Vec::new();
    for name in names {
        let Some(source) = facts.sources.get(name) else { continue };
        let Some(latest) = facts.fetched.latest_versions.get(name) else {
            unasked.push(name.clone());
            continue;
        };
        let is_known_to_be_absent = !latest.exists && source.latest.data.is_none();
        if !is_known_to_be_absent && latest.version > source.read_up_to.max(source.reread_for) {
            return Err(Need::Source(name.clone(), latest.version));
        }
    }
    if unasked.is_empty() { Ok(()) } else { Err(Need::LatestVersions(unasked)) }
}
