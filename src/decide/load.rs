//! The record that a decision starts from. A tenant can write it, so it is believed only within bounds.

use std::{sync::Arc, time::Duration};

use super::{Facts, Need, Role, reload};
use crate::{
    model::{ResourceVersion, SourceRef, Time, kinds},
    state::Record,
};

/// The previous leader's clock may have been ahead by this much. A time further ahead is forged.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(600);

pub fn record(facts: &Facts, now: Time) -> Result<Record, Need> {
    let Some(known) = facts.memory.record.as_deref() else {
        return Ok(Record {
            uid: facts.workload.uid.clone(),
            shared: shared_sources(facts),
            recipe: reload::known_recipe(facts),
            operator: facts.operator.settings.cloned(),
            ..Record::default()
        });
    };
    if may_have_been_rolled_back(facts, known) {
        return Err(Need::CopiedRecord);
    }
    let mut record = known.clone();
    clamp_future_times(&mut record, now);
    reset_future_versions(facts, &mut record)?;

    // A canary holds back other workloads, so it may speak only for sources that it tracks itself.
    if let Some(canary) = &mut record.canary {
        canary.keys.retain(|source, _, _| facts.sources.contains_key(source));
    }
    record.canary.take_if(|canary| canary.keys.is_empty());
    record.unbaked.retain(|source| facts.sources.contains_key(source));
    if facts.rules.role == Role::Operator {
        record.shared = shared_sources(facts);
        record.recipe = reload::known_recipe(facts);
        record.operator = facts.operator.settings.cloned();
    }
    Ok(record)
}

fn shared_sources(facts: &Facts) -> Vec<SourceRef> {
    facts.sources.keys().filter(|source| facts.rules.is_shared(source)).cloned().collect()
}

/// `kubectl rollout undo` restores a Deployment's older annotations. If that happened while the operator
/// was down, the record is an old one. That can matter only where a source has moved on from the record.
fn may_have_been_rolled_back(facts: &Facts, record: &Record) -> bool {
    if facts.memory.record_is_latest || *facts.workload.id.kind != kinds::DEPLOYMENT {
        return false;
    }
    record.sources.iter().any(|(name, entry)| {
        let source = facts.sources.get(name);
        source.is_some_and(|source| source.latest.unseen && source.latest.version > entry.version)
    })
}

/// A change first seen in the year 9999 would be debounced for ever, and so would a restart limit last.
fn clamp_future_times(record: &mut Record, now: Time) {
    let is_forged = |time: Time| time > now + MAX_CLOCK_SKEW;
    if let Some(pending) = &mut record.pending {
        pending.first_edit.at = pending.first_edit.at.min(now);
        pending.first_edit.written.take_if(|written| is_forged(*written));
    }
    if let Some(hold) = &mut record.hold {
        hold.since.take_if(|since| is_forged(*since));
    }
    let Some(restart) = &mut record.restart else { return };
    let failed_at = restart.failure.as_ref().map(|failure| failure.at);
    let bake = restart.bake.unwrap_or_default();
    let bake_times = [bake.start.map(|start| start.at), bake.alerts_before];
    let mut times = restart
        .earlier_restarts
        .iter()
        .copied()
        .chain([restart.at, restart.first_edit.at])
        .chain(failed_at)
        .chain(bake_times.into_iter().flatten());
    if times.any(is_forged) {
        let restart = Arc::make_mut(restart);
        restart.at = restart.at.min(now);
        restart.first_edit.at = restart.first_edit.at.min(now);
        restart.earlier_restarts.retain(|time| *time <= now);
        if let Some(failure) = &mut restart.failure {
            failure.at = failure.at.min(now);
        }
        if let Some(bake) = &mut restart.bake {
            bake.start.take_if(|start| is_forged(start.at));
            bake.alerts_before = bake.alerts_before.map(|before| before.min(now));
        }
    }
}

fn reset_future_versions(facts: &Facts, record: &mut Record) -> Result<(), Need> {
    for (name, entry) in record.sources.iter_mut() {
        let Some(source) = facts.sources.get(name) else { continue };
        if entry.version <= source.read_up_to {
            continue;
        }
        // Usually the previous leader has read a version that this process's watch has yet to deliver.
        if entry.version > source.reread_for {
            return Err(Need::Source(name.clone(), entry.version));
        }
        // Even a fresh read is older, so the version is forged or from before a restore of etcd. Left
        // as it is, it would hide every edit that is made and undone until the counter catches up.
        entry.version = ResourceVersion(0);
    }
    Ok(())
}

/// Whether the progress is dated so far ahead that its restart could never time out.
pub fn has_forged_progress(facts: &Facts, now: Time) -> bool {
    facts.workload.operator_progress().is_some_and(|progress| progress.since > now + MAX_CLOCK_SKEW)
}
