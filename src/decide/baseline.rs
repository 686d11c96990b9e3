//! Brings a record in line with what is tracked now. A change in what is tracked is no change: the
//! pods are taken to have whatever a key held when it began to count.

use super::{Facts, Need, Snapshot, Source};
use crate::{
    model::{Digest, KeyFilter, SourceRef},
    state::{
        Record,
        record::{Entries, Entry, MAX_PARKED, Values},
    },
};

pub fn align(facts: &Facts, record: &mut Record) -> Result<(), Need> {
    let patterns = facts.policy.patterns();
    let same_patterns = facts.memory.record.is_some() && record.patterns == patterns;
    let references = Some(facts.workload.references.digest());
    let redeployed = record.references.is_some() && record.references != references;
    let mut sources = Entries::new();
    for (name, source) in &facts.sources {
        let appeared = same_patterns && source.reference.is_none() && facts.policy.matches_pattern(name);
        let unknown = if appeared {
            Entry { values: Values::of(None, &KeyFilter::ALL), ..Entry::NOTHING }
        } else {
            Entry::NOTHING
        };
        let mut entry = record.sources.get(name).cloned().unwrap_or(unknown);
        if record.parked.contains_key(name) && !covers(&entry, &source.view) {
            entry = record.parked.remove(name).unwrap_or(entry);
        }
        if source.confirmed < entry.version {
            return Err(Need::Source(name.clone(), entry.version));
        }
        let unwatched = entry.awaited || redeployed && facts.memory.tracked_at.is_none();
        sources.insert(name.clone(), fit(facts, name, source, expand(source, entry), unwatched)?);
    }
    // Without an entry, a source that stops being ignored would look as if it had just appeared.
    let ignored = facts.ignored.iter().filter(|name| facts.policy.matches_pattern(name));
    sources.extend(ignored.map(|name| (name.clone(), Entry::NOTHING)));
    let before = std::mem::replace(&mut record.sources, sources);
    if facts.workload.rollout.is_replaced() {
        record.parked.clear();
    } else if redeployed {
        park(record, before);
    }
    (record.patterns, record.references, record.scope) = (patterns, references, facts.policy.scope.clone());
    Ok(())
}

/// Keeps what a deploy has stopped reading until its old pods are gone: it may yet be undone.
fn park(record: &mut Record, before: Entries) {
    for (name, entry) in before {
        let now = record.sources.get(&name);
        let narrowed = match &entry.values {
            Values::Keys { view, .. } => now.is_none_or(|now| !covers(now, view)),
            Values::Sum { .. } => now.is_none(),
        };
        if narrowed && record.parked.len() < MAX_PARKED {
            record.parked.entry(name).or_insert(entry);
        }
    }
}

fn covers(entry: &Entry, wanted: &KeyFilter) -> bool {
    !matches!(&entry.values, Values::Keys { view, .. } if view.intersect(wanted) != *wanted)
}

/// Gets back the digests behind a sum, if the source is known to have had those values.
fn expand(source: &Source, entry: Entry) -> Entry {
    let Values::Sum { sum } = entry.values else { return entry };
    let gives_sum = |snapshot: &&Snapshot| match &snapshot.data {
        None => sum == Digest::sum::<&str>([]),
        Some(data) => data.keyings().any(|digests| {
            sum == Digest::sum(
                digests.iter().filter(|(key, _)| source.view.covers(key)).map(|(key, digest)| (key, *digest)),
            )
        }),
    };
    match source.history.iter().find(gives_sum) {
        Some(snapshot) => Entry { values: Values::of(snapshot.data.as_ref(), &source.view), ..entry },
        None => entry,
    }
}

/// Drops the keys that no longer count, and takes a baseline for those that have begun to. If
/// pods began to read those `unwatched`, the source may have moved on since.
fn fit(
    facts: &Facts,
    name: &SourceRef,
    source: &Source,
    entry: Entry,
    unwatched: bool,
) -> Result<Entry, Need> {
    let Values::Keys { view: recorded, keys } = &entry.values else { return Ok(entry) };
    let mut keys = keys.clone();
    keys.retain(|key, _| source.view.covers(key));
    let kept = recorded.intersect(&source.view);
    let mut version = entry.version;
    if kept != source.view {
        let start = match first_values(facts, source, &entry) {
            Some(start) if unwatched && start.unseen && may_have_moved_on(facts, name, source, start)? => {
                None
            }
            Some(start) => Some(start),
            None if entry.awaited || keeps_pods_waiting(facts, name, source)? => {
                let version = if entry.awaited { version } else { version.max(source.latest.version) };
                return Ok(Entry { version, values: Values::Keys { view: kept, keys }, awaited: true });
            }
            None => Some(source.latest),
        };
        let found = start
            .and_then(|start| start.data.as_ref())
            .into_iter()
            .flat_map(|data| data.within(&source.view));
        keys.extend(found.filter(|(key, _)| !kept.covers(key)).map(|(key, digest)| (key.clone(), digest)));
        version = start.map_or(version, |start| version.max(start.version));
    }
    Ok(Entry::new(version, Values::Keys { view: source.view.clone(), keys }))
}

/// The values on which the pods started, for keys that the record does not cover.
fn first_values<'a>(facts: &Facts, source: &Source<'a>, entry: &Entry) -> Option<&'a Snapshot> {
    let mut usable = source.history.iter().filter(|snapshot| !source.blocks(snapshot));
    if entry.awaited {
        return usable.find(|snapshot| snapshot.version > entry.version);
    }
    let by_then = |snapshot: &&Snapshot| facts.memory.tracked_at.is_none_or(|at| snapshot.version <= at);
    usable.clone().rfind(by_then).or_else(|| usable.next())
}

/// Whether what is missing has kept every pod from reading the source at all.
fn keeps_pods_waiting(facts: &Facts, name: &SourceRef, source: &Source) -> Result<bool, Need> {
    if source.is_readable(source.latest) {
        return Ok(false);
    }
    if facts.workload.rollout.total == 0 {
        return Ok(true);
    }
    let data = source.latest.data.as_ref();
    let mut running = facts.pods()?.filter(|pod| pod.has_started() && pod.starts.len() >= pod.containers);
    Ok(!running.any(|pod| pod.references.get(name).is_some_and(|reference| reference.is_blocked_by(data))))
}

/// Whether a source may have been written after a pod started on it.
fn may_have_moved_on(
    facts: &Facts,
    name: &SourceRef,
    source: &Source,
    found: &Snapshot,
) -> Result<bool, Need> {
    let mut readers =
        facts.pods()?.filter(|pod| pod.has_started() && pod.references.get(name) == source.reference);
    Ok(readers.any(|pod| {
        pod.version < found.version || pod.starts.iter().any(|start| found.written > Some(*start))
    }))
}
