//! Finds how the sources have drifted from the record.

use std::{collections::BTreeSet, fmt, time::Duration};

use super::{Burst, Facts, Need, Snapshot, Source};
use crate::{
    model::{Digest, KeyFilter, ResourceVersion, SourceRef, Time, join_truncated, truncate},
    state::{
        Record, SourceEntries, SourceEntry, Values,
        record::{FirstObserved, OldPods, PendingChange},
    },
};

/// A kubelet reports a container's start a little late, and in whole seconds.
pub const KUBELET_LAG: Duration = Duration::from_secs(2);
/// A source that is edited without pause still lands, after this many times the debounce time.
const MAX_DEBOUNCE_FACTOR: u32 = 10;
/// Messages begin with the change and end with the cause, so the change must leave room for the cause.
const MAX_DESCRIPTION_BYTES: usize = 400;

/// One source that differs from the record, or did for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drift {
    pub source: SourceRef,
    /// The keys that differ. `None` if the source is back at the recorded values, and empty if the
    /// record has only a sum, which cannot tell.
    pub keys: Option<Vec<String>>,
    /// The first edit that a pod could have started on.
    pub first: FirstObserved,
    /// The edit that gave the source its current values.
    pub last: FirstObserved,
    /// Up to this resourceVersion, the source is known to have had the recorded values.
    pub unchanged_until: ResourceVersion,
    /// The field managers that wrote those keys. No one is on record for a key that was removed.
    pub writers: Vec<String>,
    deleted: bool,
}

impl Drift {
    fn find(
        name: &SourceRef,
        source: &Source,
        entry: &SourceEntry,
        pending: Option<&PendingChange>,
    ) -> Option<Drift> {
        let latest = source.readable_history().next_back()?;
        let data = latest.data.as_ref();
        if data.is_some_and(|data| data.tentative) {
            return None;
        }
        let differs = |snapshot: &Snapshot| entry.values.differ_from(snapshot.data.as_ref());
        let differs_now = differs(latest);

        // The record remembers the first edit for longer than the history does, and across a failover.
        let first = if let Some(pending) = pending.filter(|pending| pending.sources.contains(name)) {
            pending.first_edit
        } else if let Some(edit) =
            source.readable_history().find(|edit| edit.version > entry.version && differs(edit))
        {
            edit.as_edit()
        } else if differs_now {
            latest.as_edit()
        } else {
            return None;
        };

        // Later edits may have touched only keys that this workload does not see.
        let has_current_values =
            |snapshot: &&Snapshot| !Values::of(snapshot.data.as_ref(), &source.filter).differ_from(data);
        let last = source.readable_history().rev().take_while(has_current_values).last().unwrap_or(latest);
        let keys = if differs_now { Some(entry.values.changed_keys(data)) } else { None };
        Some(Drift {
            source: name.clone(),
            writers: keys.as_deref().map(|keys| writers_of(last, keys)).unwrap_or_default(),
            keys,
            first,
            last: last.as_edit(),
            unchanged_until: if first.unseen { entry.version.min(first.version) } else { first.version },
            deleted: data.is_none(),
        })
    }

    /// Whether any container can see the drift. For a volume that the template declares and does not
    /// mount, only the running pods show whether an injected sidecar mounts it.
    fn is_visible(&self, facts: &Facts, source: &Source) -> Result<bool, Need> {
        let Some(without_sidecars) = &source.filter_without_sidecars else { return Ok(true) };
        let passes = |filter: &KeyFilter| match self.keys.as_deref() {
            Some([]) | None => *filter != KeyFilter::NONE,
            Some(keys) => keys.iter().any(|key| filter.covers(key)),
        };
        if passes(without_sidecars) {
            return Ok(true);
        }
        let pods = facts.pods()?;
        let mut references = pods.iter().filter_map(|pod| pod.references.get(&self.source));
        Ok(references.any(|reference| passes(&reference.key_filter())))
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.keys {
            None => write!(f, "{} (changed and changed back)", self.source),
            Some(_) if self.deleted => write!(f, "{} (deleted)", self.source),
            Some(keys) if keys.is_empty() => write!(f, "{}", self.source),
            Some(keys) => write!(f, "{} ({})", self.source, join_truncated(keys)),
        }
    }
}

/// Everything that has yet to reach one workload's pods. It has at least one drift.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub drifts: Vec<Drift>,
    /// No edit that is part of the change came before this.
    pub first: FirstObserved,
    /// Identifies the values that the change leads to.
    pub digest: Digest,
}

impl Change {
    /// Returns the change, if any, and the record with all other sources moved up to their latest versions.
    pub fn find(facts: &Facts, mut record: Record) -> Result<(Option<Change>, Record), Need> {
        let mut drifts = Vec::new();
        for (name, entry) in record.sources.iter_mut() {
            let Some(source) = facts.sources.get(name) else { continue };
            match Drift::find(name, source, entry, record.pending.as_deref()) {
                Some(drift) if drift.is_visible(facts, source)? => drifts.push(drift),
                // The entry keeps the last good values, to compare them with the source when it returns.
                _ if source.blocks(source.latest) => {}
                _ => *entry = latest_entry(source, entry),
            }
        }
        let first = drifts.iter().map(|drift| drift.first).reduce(earliest_of);
        let change =
            first.map(|first| Change { drifts, first, digest: digest_of_drift(facts, &record.sources) });
        Ok((change, record))
    }

    /// The last edit that is part of the change.
    pub fn last(&self) -> FirstObserved {
        self.drifts.iter().map(|drift| drift.last).max_by_key(|last| last.version).unwrap_or(self.first)
    }

    /// The field managers that wrote the change, for the log.
    pub fn writers(&self) -> String {
        join_truncated(self.drifts.iter().flat_map(|drift| &drift.writers).collect::<BTreeSet<_>>())
    }

    pub fn includes(&self, source: &SourceRef) -> bool {
        self.drifts.iter().any(|drift| drift.source == *source)
    }

    /// Whether every source is back at its recorded values.
    pub fn is_reverted(&self) -> bool {
        self.drifts.iter().all(|drift| drift.keys.is_none())
    }

    /// The old pods that the record already has for this change, unless they have to be counted again.
    pub fn counted_old_pods(&self, record: &Record) -> Option<OldPods> {
        let old_pods = record.pending.as_ref()?.old_pods.as_ref()?;
        // After edits from b to c and back to b the digest is the same, but a pod may have started on c.
        let edited_since =
            self.drifts.iter().any(|drift| !drift.last.unseen && drift.last.version > old_pods.version);
        if old_pods.change != self.digest || edited_since {
            return None;
        }
        Some(old_pods.clone())
    }

    pub fn to_pending(&self, old_pods: Option<OldPods>) -> PendingChange {
        let sources = self.drifts.iter().map(|drift| drift.source.clone()).collect();
        PendingChange { change: self.digest, first_edit: self.first, sources, old_pods, halted_on: None }
    }

    pub fn burst(&self, facts: &Facts) -> Burst {
        let last_edit = self.drifts.iter().map(|drift| drift.last.at).max().unwrap_or(self.first.at);
        if let Some(burst) = facts.memory.burst
            && (last_edit <= burst.last_edit || last_edit < burst.last_edit + facts.debounce())
        {
            return Burst { first_edit: burst.first_edit, last_edit };
        }
        Burst { first_edit: last_edit, last_edit }
    }

    pub fn debounce_ends(&self, facts: &Facts) -> Time {
        let Burst { first_edit, last_edit } = self.burst(facts);
        let quiet = last_edit + facts.debounce();
        let at_the_latest = first_edit + facts.debounce().saturating_mul(MAX_DEBOUNCE_FACTOR);
        let ends = quiet.min(at_the_latest).max(self.first.at + facts.delay());
        // A container that started just before the revert needs a moment to show in its pod's status.
        if self.is_reverted() { ends.max(last_edit + KUBELET_LAG) } else { ends }
    }

    /// Records that the pods have the current values.
    pub fn land(&self, facts: &Facts, record: &mut Record) {
        for drift in &self.drifts {
            if let Some(source) = facts.sources.get(&drift.source)
                && let Some(entry) = record.sources.get_mut(&drift.source)
            {
                *entry = latest_entry(source, entry);
            }
        }
        record.pending = None;
        record.rolled_back = None;
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let description = join_truncated(&self.drifts);
        if description.len() <= MAX_DESCRIPTION_BYTES {
            return f.write_str(&description);
        }
        write!(f, "{}… ({} sources in all)", truncate(&description, MAX_DESCRIPTION_BYTES), self.drifts.len())
    }
}

/// `keys` is empty if the record cannot tell which have changed.
fn writers_of(edit: &Snapshot, keys: &[String]) -> Vec<String> {
    let Some(data) = &edit.data else { return Vec::new() };
    let present = keys.iter().filter(|key| data.digests.contains_key(*key));
    let mut writers: Vec<_> = present.filter_map(|key| edit.writers.of_key(key)).collect();
    if keys.is_empty() {
        writers.extend(edit.writers.latest(&KeyFilter::ALL));
    }
    let names: BTreeSet<_> = writers.iter().map(|writer| writer.manager.to_string()).collect();
    names.into_iter().collect()
}

/// A bound that lies before both edits, by every measure.
fn earliest_of(one: FirstObserved, other: FirstObserved) -> FirstObserved {
    FirstObserved {
        version: one.version.min(other.version),
        at: one.at.min(other.at),
        unseen: one.unseen || other.unseen,
        written: one.written.min(other.written),
    }
}

fn latest_entry(source: &Source, entry: &SourceEntry) -> SourceEntry {
    let version = source.latest.version.max(entry.version);
    SourceEntry::of(version, source.latest.data.as_ref(), &source.filter)
}

/// Identifies the way from `entries` to the current values. The operator and the commands both compute
/// it, and approvals name it, so it must stay the same from release to release.
pub fn digest_of_drift(facts: &Facts, entries: &SourceEntries) -> Digest {
    let mut drifted = Vec::new();
    for (name, entry) in entries {
        let Some(source) = facts.sources.get(name) else { continue };
        let Some(latest) = source.readable_history().next_back() else { continue };
        if entry.values.differ_from(latest.data.as_ref()) {
            drifted.push((name.to_string(), Values::of(latest.data.as_ref(), &source.filter).sum()));
        }
    }
    Digest::sum(drifted)
}
