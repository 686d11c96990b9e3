//! Keeps the record's history. It changes only when the record is written anyway, or someone restarts by hand.

use std::time::Duration;

use super::{Action, Change, Drift, Facts, Phase, Role, StartedBy, Transition, lifecycle::Assessment};
use crate::{
    model::{Digest, KeyFilter, Time, truncate},
    state::{Author, Edit, History, HistoryAction, HistoryEntry, HistoryResult, Record},
};

/// With the longest names, one entry of this size still fits into the history.
const MAX_EDITS: usize = 4;
const MAX_KEY_BYTES: usize = 300;
const MAX_WRITERS: usize = 2;
const MAX_DETAIL_BYTES: usize = 200;

/// `change` is what the decision found, even if that has landed since.
pub fn update(
    facts: &Facts,
    record: &mut Record,
    phase: &Phase,
    change: Option<&Change>,
    assessment: &mut Assessment,
) {
    let mut entries = record.history.entries();
    let before = entries.clone();
    let begins_restart = matches!(assessment.write, Some(Action::Restart(_)));
    note_outcome(facts, record, phase, begins_restart, &mut entries);

    if let Some(by_hand) = restart_by_hand(facts)
        && entries.iter().all(|entry| entry.id != by_hand.id)
    {
        assessment.transitions.push(Transition::RestartedByHand);
        entries.push(by_hand);
    }
    match change {
        Some(change) => note_change(facts, record, change, assessment, &mut entries),
        // A revert that a new operator did not see leaves no change at all.
        None if record.pending.is_none() => close_open_entry(&mut entries, HistoryResult::Reverted),
        None => {}
    }
    if entries != before {
        record.history = History::new(&entries);
    }

    if let Some(Action::Restart(restart)) = &mut assessment.write {
        note_start(facts, &restart.record, change, &mut entries);
        restart.record.history = History::new(&entries);
    }
}

/// Notes how the last restart has gone.
fn note_outcome(facts: &Facts, record: &Record, phase: &Phase, is_final: bool, entries: &mut [HistoryEntry]) {
    let Some(restart) = record.restart.as_deref() else { return };
    let Some(entry) = entries.iter_mut().rfind(|entry| entry.began == Some(restart.at)) else { return };
    let has_ended = match phase {
        Phase::Idle | Phase::Succeeded => true,
        // The default bake only delays the workloads that follow.
        Phase::Baking(_) => restart.bake.is_none(),
        Phase::Applying
        | Phase::Paused(_)
        | Phase::Blocked(_)
        | Phase::Superseded { .. }
        | Phase::Failed(_) => false,
    };

    if restart.from.is_empty() {
        entry.result = Some(HistoryResult::Undone);
    } else if let Some(failure) = &restart.failure {
        entry.result = Some(HistoryResult::Failed);
        entry.detail = Some(truncate(&failure.cause, MAX_DETAIL_BYTES).into());
    } else {
        entry.detail = None;
        entry.result = None;
        if has_ended && (is_final || facts.rules.role == Role::Observer) {
            entry.result = Some(HistoryResult::Succeeded);
        } else if is_final {
            entry.result = Some(HistoryResult::Superseded);
        }
    }
}

/// `kubectl rollout restart` and `freshen restart` leave a time in the template, or their progress.
fn restart_by_hand(facts: &Facts) -> Option<HistoryEntry> {
    let workload = facts.workload;
    let by_hand = |id, at| HistoryEntry {
        id,
        at,
        action: Some(HistoryAction::RestartByHand),
        ..HistoryEntry::default()
    };
    if let (Some(id), Some(progress)) = (workload.manual_run(), &workload.progress) {
        return Some(by_hand(id, progress.since));
    }
    // The operator notes only what it sees happen. Otherwise an upgrade would write many records.
    let has_seen_it =
        facts.memory.last_rollout.is_some_and(|rollout| rollout.started_by == StartedBy::Deploy)
            || workload.progress.as_ref().is_some_and(|progress| progress.by == Author::Command);
    let at = workload.restarted_at?;
    let first_kept = facts.memory.record.iter().flat_map(|record| record.history.entries()).next();
    let is_recent = first_kept.is_none_or(|first| at + Duration::from_secs(1) > first.at);
    if facts.rules.role == Role::Observer || (has_seen_it && is_recent) {
        return Some(by_hand(Digest::of([at.to_string()]), at));
    }
    None
}

fn last_change(entries: &mut [HistoryEntry]) -> Option<&mut HistoryEntry> {
    entries.iter_mut().rfind(|entry| entry.action != Some(HistoryAction::RestartByHand))
}

/// The entry of a change that is still waiting or held.
fn open_entry(entries: &mut [HistoryEntry]) -> Option<&mut HistoryEntry> {
    last_change(entries).filter(|entry| entry.action.is_none() && entry.result.is_none())
}

fn close_open_entry(entries: &mut [HistoryEntry], result: HistoryResult) {
    if let Some(open) = open_entry(entries) {
        open.result = Some(result);
    }
}

fn note_change(
    facts: &Facts,
    record: &Record,
    change: &Change,
    assessment: &mut Assessment,
    entries: &mut Vec<HistoryEntry>,
) {
    let has_landed = assessment.landed.is_some();
    if has_landed {
        assessment.transitions.push(Transition::Landed(change.to_string()));
    }
    if change.is_reverted() {
        return close_open_entry(entries, HistoryResult::Reverted);
    }
    let is_known = last_change(entries).is_some_and(|last| {
        let is_pending_again = matches!(last.result, Some(HistoryResult::RolledBack | HistoryResult::Undone));
        let is_open = last.action.is_none() && last.result.is_none();
        last.id == change.digest && (is_open || is_pending_again)
    });
    if !is_known {
        close_open_entry(entries, HistoryResult::Superseded);
        // A short wait is kept in memory only.
        if has_landed || record.hold.is_some() || facts.rules.role == Role::Observer {
            entries.push(entry_for(facts, change));
        }
    }
    if let Some(open) = open_entry(entries)
        && let Some(hold) = &record.hold
    {
        open.detail = Some(hold.reason.to_string());
    }
    if has_landed {
        close_open_entry(entries, HistoryResult::Landed);
    }
}

/// `record` is the one that goes into the patch that begins a restart, a reload or a rollback.
fn note_start(facts: &Facts, record: &Record, change: Option<&Change>, entries: &mut Vec<HistoryEntry>) {
    let Some(restart) = record.restart.as_deref() else { return };
    if restart.is_rollback {
        let mut taken = entries.iter_mut().filter(|entry| !entry.edits.is_empty());
        let was_taken = |entry: &&mut HistoryEntry| {
            let has_reached_pods = entry.began.is_some() || entry.result == Some(HistoryResult::Landed);
            has_reached_pods && entry.result != Some(HistoryResult::RolledBack)
        };
        if let Some(entry) = taken.rfind(was_taken) {
            entry.result = Some(HistoryResult::RolledBack);
            entry.detail =
                record.rolled_back.as_ref().map(|back| truncate(&back.cause, MAX_DETAIL_BYTES).into());
        }
        return;
    }

    // Without a change, a restart takes the place of the last reload.
    if let Some(change) = change
        && open_entry(entries).is_none()
    {
        entries.push(entry_for(facts, change));
    }
    if let Some(entry) = last_change(entries) {
        entry.action =
            Some(if restart.reload.is_some() { HistoryAction::Reload } else { HistoryAction::Restart });
        entry.began = Some(restart.at);
        entry.result = None;
        entry.detail = None;
    }
}

fn entry_for(facts: &Facts, change: &Change) -> HistoryEntry {
    HistoryEntry {
        id: change.digest,
        at: change.drifts.iter().map(|drift| time_of_edit(facts, drift)).max().unwrap_or_default(),
        edits: change.drifts.iter().take(MAX_EDITS).map(edit_of).collect(),
        ..HistoryEntry::default()
    }
}

/// If no watch showed the edit, the time at which freshen learnt of it may be days late.
fn time_of_edit(facts: &Facts, drift: &Drift) -> Time {
    let source = facts.sources.get(&drift.source);
    let keys = drift.keys.iter().flatten().cloned().collect();
    let written = source.and_then(|source| source.latest.writers.latest(&KeyFilter::Only(keys))?.time);
    match written {
        Some(written) if drift.last.unseen => written.min(drift.last.at),
        Some(_) | None => drift.last.at,
    }
}

fn edit_of(drift: &Drift) -> Edit {
    let all = drift.keys.as_deref().unwrap_or_default();
    let mut keys = Vec::new();
    let mut bytes = 0;
    for key in all {
        bytes += key.len() + 3;
        if bytes <= MAX_KEY_BYTES {
            keys.push(key.clone());
        }
    }
    let more = if keys.len() < all.len() { Some(all.len() - keys.len()) } else { None };
    Edit {
        source: drift.source.clone(),
        keys,
        more,
        by: drift.writers.iter().take(MAX_WRITERS).cloned().collect(),
    }
}
