//! How the sources have moved away from a record.

use std::{fmt, time::Duration};

use super::{Burst, Facts, Need, Snapshot, Source};
use crate::{
    model::{Digest, Pod, ResourceVersion, SourceRef, Time, join_truncated},
    state::{
        Record,
        record::{Entries, Entry, FirstObserved, Pending, Values},
    },
};

/// Pods report their starts in whole seconds, by another clock, and a little late.
const SLACK: Duration = Duration::from_secs(2);
/// A source that never goes quiet lands after this many quiet times.
const PATIENCE: u32 = 10;

/// One source that differs from its entry, or did for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drift {
    pub source: SourceRef,
    /// None if it is back at the recorded values; empty if it is not known which keys differ.
    pub keys: Option<Vec<String>>,
    pub onset: FirstObserved,
    /// When it took its current values.
    pub last: FirstObserved,
    /// Up to this version, it is known to have had the recorded values.
    unchanged_until: ResourceVersion,
    gone: bool,
}

impl Drift {
    fn find(name: &SourceRef, source: &Source, entry: &Entry, pending: Option<&Pending>) -> Option<Drift> {
        let readable = || source.history.iter().filter(|snapshot| source.is_readable(snapshot));
        let latest = readable().next_back()?;
        let data = latest.data.as_ref();
        if data.is_some_and(|data| data.tentative) {
            return None;
        }
        let keys = entry.values.differences(data);
        let first = readable().find(|snapshot| {
            snapshot.version > entry.version && entry.values.differences(snapshot.data.as_ref()).is_some()
        });
        let noted = pending.filter(|pending| pending.sources.contains(name)).map(|pending| pending.onset);
        let onset = noted.or(first.or(keys.as_ref().map(|_| latest)).map(Snapshot::onset))?;
        let is_current = |snapshot: &&Snapshot| {
            Values::of(snapshot.data.as_ref(), &source.view).differences(data).is_none()
        };
        let last = readable().rev().take_while(is_current).last().unwrap_or(latest).onset();
        let unchanged_until = if onset.unseen { entry.version.min(onset.version) } else { onset.version };
        Some(Drift { source: name.clone(), keys, onset, last, unchanged_until, gone: data.is_none() })
    }

    /// Whether a pod may have read the source between its change and its return.
    fn reached(&self, pod: &Pod) -> bool {
        let meanwhile =
            |at: &Time| (self.onset.unseen || *at + SLACK >= self.onset.at) && *at <= self.last.at + SLACK;
        pod.node.is_some()
            && pod.version > self.unchanged_until
            && pod.starts.iter().chain([&pod.created]).any(meanwhile)
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.keys {
            None => write!(f, "{} (changed and changed back)", self.source),
            Some(_) if self.gone => write!(f, "{} (deleted)", self.source),
            Some(keys) if keys.is_empty() => write!(f, "{}", self.source),
            Some(keys) => write!(f, "{} ({})", self.source, join_truncated(keys)),
        }
    }
}

/// Everything that has yet to reach one workload's pods. It has at least one drift.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub drifts: Vec<Drift>,
    pub onset: FirstObserved,
    pub digest: Digest,
}

impl Change {
    /// Finds what has drifted, and moves the other entries up to their sources' latest versions.
    pub fn find(facts: &Facts, record: &mut Record) -> Option<Change> {
        let mut drifts = Vec::new();
        for (name, entry) in &mut record.sources {
            let Some(source) = facts.sources.get(name) else { continue };
            match Drift::find(name, source, entry, record.pending.as_ref()) {
                Some(drift) => drifts.push(drift),
                None if source.blocks(source.latest) => {}
                None => *entry = latest(source, entry),
            }
        }
        let onset = drifts.iter().map(|drift| drift.onset).min_by_key(|onset| onset.version)?;
        let unseen = drifts.iter().any(|drift| drift.onset.unseen);
        let at = drifts.iter().map(|drift| drift.onset.at).min()?;
        Some(Change {
            drifts,
            onset: FirstObserved { unseen, at, ..onset },
            digest: digest(facts, &record.sources),
        })
    }

    /// The last edit that is part of it.
    pub fn last(&self) -> FirstObserved {
        self.drifts.iter().map(|drift| drift.last).max_by_key(|last| last.version).unwrap_or(self.onset)
    }

    pub fn pending(&self, before: Option<Pending>) -> Pending {
        // A pod may have started on other values in between, even if the digest is the same again.
        let edited_since = |version: ResourceVersion| {
            self.drifts.iter().any(|drift| !drift.last.unseen && drift.last.version > version)
        };
        let earlier = before.and_then(|pending| pending.earlier);
        Pending {
            change: self.digest,
            onset: self.onset,
            sources: self.drifts.iter().map(|drift| drift.source.clone()).collect(),
            earlier: earlier
                .filter(|earlier| earlier.change == self.digest && !edited_since(earlier.version)),
        }
    }

    pub fn burst(&self, facts: &Facts) -> Burst {
        let last = self.drifts.iter().map(|drift| drift.last.at).max().unwrap_or(self.onset.at);
        let running =
            facts.memory.burst.filter(|burst| last <= burst.last || last < burst.last + facts.settle());
        Burst { start: running.map_or(last, |burst| burst.start), last }
    }

    /// When the quiet time is over.
    pub fn settles_at(&self, facts: &Facts) -> Time {
        let Burst { start, last } = self.burst(facts);
        let quiet =
            (last + facts.settle()).min(start + facts.settle() * PATIENCE).max(self.onset.at + facts.delay());
        if self.is_undone() { quiet.max(last + SLACK) } else { quiet }
    }

    /// Whether every source is back at its recorded values.
    pub fn is_undone(&self) -> bool {
        self.drifts.iter().all(|drift| drift.keys.is_none())
    }

    /// Whether it was undone before any pod or container started on it.
    pub fn left_no_trace(&self, facts: &Facts) -> Result<bool, Need> {
        if !self.is_undone() {
            return Ok(false);
        }
        let mut pods = facts.pods_since(self.burst(facts).last + SLACK)?;
        Ok(!pods.any(|pod| self.drifts.iter().any(|drift| drift.reached(pod))))
    }

    /// Records that the pods have the current values.
    pub fn land(&self, facts: &Facts, record: &mut Record) {
        for drift in &self.drifts {
            if let Some((source, entry)) =
                facts.sources.get(&drift.source).zip(record.sources.get_mut(&drift.source))
            {
                *entry = latest(source, entry);
            }
        }
        record.pending = None;
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join_truncated(&self.drifts))
    }
}

fn latest(source: &Source, entry: &Entry) -> Entry {
    Entry::new(
        source.latest.version.max(entry.version),
        Values::of(source.latest.data.as_ref(), &source.view),
    )
}

/// Names the way from `entries` to the current values: the same whoever computes it, and whenever.
pub fn digest(facts: &Facts, entries: &Entries) -> Digest {
    Digest::sum(entries.iter().filter_map(|(name, entry)| {
        let source = facts.sources.get(name)?;
        let data = source.history.iter().rfind(|snapshot| source.is_readable(snapshot))?.data.as_ref();
        entry.values.differences(data).map(|_| (name.to_string(), Values::of(data, &source.view).sum()))
    }))
}
