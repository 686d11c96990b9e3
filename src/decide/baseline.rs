//! Brings a record in line with what is tracked now.
//!
//! A change in what is tracked restarts nothing. When a key begins to count, the pods are taken to have
//! the value that it had at that moment. That value is the key's baseline.

use super::{Facts, Need, Snapshot, Source};
use crate::{
    model::{Digests, KeyFilter, ResourceVersion, SourceRef},
    state::{Checked, Record, SourceEntries, SourceEntry, Values, record::MAX_PARKED},
};

pub fn align(facts: &Facts, mut record: Record) -> Result<Record, Need> {
    let patterns = facts.policy.patterns();
    let same_patterns = facts.memory.record.is_some() && record.patterns == patterns;
    let references = Some(facts.workload.references.digest());
    let references_changed = record.references.is_some() && record.references != references;
    let deployed_unseen = references_changed && facts.memory.tracked_at.is_none();

    let mut entries = SourceEntries::with_capacity(facts.sources.len());
    for (name, source) in &facts.sources {
        let mut entry = match record.sources.get(name) {
            Some(entry) => entry.clone(),
            // An unchanged pattern has a new match, so the source was just created. That is a change.
            None if same_patterns && source.reference.is_none() && facts.policy.matches_pattern(name) => {
                SourceEntry::new(ResourceVersion(0), Values::of(None, &KeyFilter::ALL))
            }
            None => SourceEntry::without_keys(),
        };
        // A deploy that dropped the source was undone, and the old pods still have the parked values.
        if !tracks_all_of(&entry, &source.filter)
            && let Some(parked) = record.parked.remove(name)
        {
            entry = parked;
        }
        let entry = recall_checks(source, expand_sum(source, entry));
        entries.insert(name.clone(), fit_to_filter(facts, name, source, entry, deployed_unseen)?);
    }
    // Without an entry, a source that stops being ignored would look as if it had just been created.
    for name in facts.ignored.iter().filter(|name| facts.policy.matches_pattern(name)) {
        entries.insert(name.clone(), SourceEntry::without_keys());
    }

    let previous_entries = std::mem::replace(&mut record.sources, entries);
    if facts.workload.rollout.is_replaced() {
        record.parked.clear();
    } else if references_changed {
        park(&mut record, previous_entries);
    }
    record.patterns = patterns;
    record.references = references;
    record.scope = facts.policy.scope.clone();
    Ok(record)
}

/// Keeps what a deploy has stopped reading until its old pods are gone, since the deploy may yet be undone.
fn park(record: &mut Record, previous_entries: SourceEntries) {
    for (name, previous) in previous_entries {
        let is_still_tracked = match (record.sources.get(&name), &previous.values) {
            (None, _) => false,
            (Some(current), Values::Keys { filter, .. }) => tracks_all_of(current, filter),
            (Some(_), Values::Sum(_)) => true,
        };
        if !is_still_tracked && record.parked.len() < MAX_PARKED {
            record.parked.entry(name).or_insert(previous);
        }
    }
}

fn tracks_all_of(entry: &SourceEntry, wanted: &KeyFilter) -> bool {
    match &entry.values {
        Values::Keys { filter, .. } => filter.includes(wanted),
        Values::Sum(_) => true,
    }
}

/// Gets back the digest of each key from a sum, if the source is known to have had those values.
fn expand_sum(source: &Source, entry: SourceEntry) -> SourceEntry {
    let Values::Sum(sum) = entry.values else { return entry };
    // A workload that gains an unmounted volume's keys has summed only the others so far.
    for filter in std::iter::once(&source.filter).chain(&source.filter_without_sidecars) {
        let has_sum = |snapshot: &&Snapshot| filter.gives_sum(snapshot.data.as_ref(), sum);
        if let Some(snapshot) = source.history.iter().find(has_sum) {
            let expanded = SourceEntry::of(entry.version, snapshot.data.as_ref(), filter);
            return SourceEntry { awaited: entry.awaited, ..expanded };
        }
    }
    entry
}

/// Adds what the checks found to an entry of the first release, if the history still has its values.
fn recall_checks(source: &Source, mut entry: SourceEntry) -> SourceEntry {
    if entry.checked.is_none()
        && let Values::Keys { filter, .. } = &entry.values
        && let Some(same) = source.history.iter().rfind(|past| !entry.values.differ_from(past.data.as_ref()))
    {
        entry.checked = Some(Checked::of(same.data.as_ref(), filter).shared());
    }
    entry
}

/// Drops the keys that no longer count, and takes a baseline for those that have begun to.
fn fit_to_filter(
    facts: &Facts,
    name: &SourceRef,
    source: &Source,
    entry: SourceEntry,
    deployed_unseen: bool,
) -> Result<SourceEntry, Need> {
    let Values::Keys { filter: recorded, digests } = &entry.values else { return Ok(entry) };
    let kept = recorded.intersect(&source.filter);
    if kept == source.filter {
        let values = Values::Keys { filter: kept, digests: digests.clone() };
        return Ok(SourceEntry { values, awaited: false, ..entry });
    }

    let snapshot = match find_baseline(facts, name, source, &entry, deployed_unseen)? {
        Baseline::Known(snapshot) => Some(snapshot),
        // With no digests for the new keys, they all count as changed, and the workload restarts.
        Baseline::Unknown => None,
        Baseline::Awaited => {
            let version =
                if entry.awaited { entry.version } else { entry.version.max(source.latest.version) };
            let values = Values::Keys { filter: kept, digests: digests.clone() };
            return Ok(SourceEntry { version, values, awaited: true, ..entry });
        }
    };
    let version = snapshot.map_or(entry.version, |snapshot| entry.version.max(snapshot.version));
    let data = snapshot.and_then(|snapshot| snapshot.data.as_ref());
    if kept == KeyFilter::NONE {
        return Ok(SourceEntry::of(version, data, &source.filter));
    }
    let added =
        data.into_iter().flat_map(|data| data.within(&source.filter)).filter(|(key, _)| !kept.covers(key));
    let merged: Digests =
        digests.within(&kept).chain(added).map(|(key, digest)| (key.clone(), digest)).collect();
    let values = Values::Keys { filter: source.filter.clone(), digests: merged.into() };
    let checked = entry
        .checked
        .map(|recorded| Checked::of(data, &source.filter).with_keys_of(&recorded, &kept).shared());
    Ok(SourceEntry { version, values, awaited: false, checked })
}

enum Baseline<'a> {
    /// The pods started on these values.
    Known(&'a Snapshot),
    /// The source was written after a pod started, and no one saw the values from before that.
    Unknown,
    /// Something required is missing, so no pod has read the source yet.
    Awaited,
}

fn find_baseline<'a>(
    facts: &Facts,
    name: &SourceRef,
    source: &Source<'a>,
    entry: &SourceEntry,
    deployed_unseen: bool,
) -> Result<Baseline<'a>, Need> {
    let usable: Vec<_> = source.history.iter().filter(|snapshot| !source.blocks(snapshot)).collect();
    let Some(&newest) = usable.last() else {
        if entry.awaited || keeps_pods_waiting(facts, name, source)? {
            return Ok(Baseline::Awaited);
        }
        return Ok(Baseline::Known(source.latest));
    };

    // The pods were waiting for the source, so they started on its first usable values.
    if entry.awaited {
        return match usable.iter().find(|snapshot| snapshot.version > entry.version) {
            Some(first) if first.unseen => check_against_pods(facts, name, source, first),
            Some(first) => Ok(Baseline::Known(first)),
            None => Ok(Baseline::Awaited),
        };
    }

    // The source seems to have been edited since the workload began to track it. The baseline is then
    // from before the edit, provided that the two resourceVersions can be compared at all.
    if let Some(tracked_at) = facts.memory.tracked_at
        && newest.version > tracked_at
    {
        if !facts.shares_etcd()? {
            return check_against_pods(facts, name, source, newest);
        }
        let by_then = usable.iter().rfind(|snapshot| snapshot.version <= tracked_at);
        return Ok(Baseline::Known(by_then.or(usable.first()).unwrap_or(&newest)));
    }

    if deployed_unseen && newest.unseen {
        return check_against_pods(facts, name, source, newest);
    }
    Ok(Baseline::Known(newest))
}

/// Whether what is missing has kept every pod from reading the source at all.
fn keeps_pods_waiting(facts: &Facts, name: &SourceRef, source: &Source) -> Result<bool, Need> {
    if source.is_readable(source.latest) {
        return Ok(false);
    }
    if facts.workload.rollout.total == 0 {
        return Ok(true);
    }
    // A pod that runs although the source would block it started before the source went missing.
    let data = source.latest.data.as_ref();
    let started_earlier = facts.pods()?.into_iter().any(|pod| {
        let all_containers_started = pod.has_started() && pod.starts.len() >= pod.containers;
        all_containers_started
            && pod.references.get(name).is_some_and(|reference| reference.is_blocked_by(data))
    });
    Ok(!started_earlier)
}

/// `snapshot` is the baseline, unless it was written after one of the pods started.
fn check_against_pods<'a>(
    facts: &Facts,
    name: &SourceRef,
    source: &Source,
    snapshot: &'a Snapshot,
) -> Result<Baseline<'a>, Need> {
    for pod in facts.pods()? {
        if !pod.has_started() || pod.references.get(name) != source.reference {
            continue;
        }
        let earlier_by_time = pod.starts.iter().any(|start| snapshot.written > Some(*start));
        if earlier_by_time || (pod.version < snapshot.version && facts.shares_etcd()?) {
            return Ok(Baseline::Unknown);
        }
    }
    Ok(Baseline::Known(snapshot))
}
