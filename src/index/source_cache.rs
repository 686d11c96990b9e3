//! A source that some workload tracks: its recent values, and the versions that are still to be read.
//!
//! Sources are watched as metadata only. For each version that the watch announces, the data of that very
//! version is then read, so that a value that came and went is seen too.

use std::{collections::VecDeque, time::Duration};

use super::{Read, ReadError, SeenVia, SourceRead};
use crate::{
    decide::Snapshot,
    model::{ResourceVersion, SourceId, SourceSettings, Time, WorkloadId},
};

const MAX_SNAPSHOTS: usize = 16;
/// A source with thousands of keys gets a shorter history, of about this many digests in all.
const MAX_DIGESTS_IN_HISTORY: usize = 40_000;
const MAX_UNREAD: usize = 8;
const MAX_UIDS: usize = 4;
/// This is long enough for a follower that takes over to see what its leader had not yet dealt with.
const HISTORY_AGE: Duration = Duration::from_secs(300);
/// Decisions wait this long for a version that is being read. The limit lets a source land that changes
/// faster than it can be read.
const READ_GRACE: Duration = Duration::from_secs(2);
/// One 429 or timeout is routine. A source counts as unreadable after this many in a row.
const FAILURES_UNTIL_UNREADABLE: u32 = 3;

#[derive(Debug, Default)]
pub struct SourceCache {
    /// The workloads that track the source, sorted.
    pub readers: Vec<WorkloadId>,
    /// Oldest first.
    pub history: Vec<Snapshot>,
    /// The history is complete up to this version.
    pub read_up_to: ResourceVersion,
    /// See [`SourceCache::reread`].
    pub reread_for: ResourceVersion,
    /// The settings from before the source was deleted, so that an ignored source stays ignored.
    pub last_settings: SourceSettings,
    /// The UIDs that a Secret of this name has had, the latest first.
    pub uids: Vec<String>,
    /// `None` while every announced version has been read, as is so for most sources most of the time.
    backlog: Option<Box<Backlog>>,
}

#[derive(Debug)]
struct Backlog {
    versions: VecDeque<UnreadVersion>,
    since: Time,
    /// The serial number of the latest read of the first version, and whether that is still under way.
    serial: u64,
    is_reading: bool,
    failures: u32,
    last_error: Option<ReadError>,
}

#[derive(Clone, Copy, Debug)]
struct UnreadVersion {
    /// `None` for whichever is the latest.
    version: Option<ResourceVersion>,
    seen_at: Time,
    seen_via: SeenVia,
    reread_for: ResourceVersion,
}

/// Whether a decision can be made on the source.
pub enum Availability<'a> {
    Read { latest: &'a Snapshot },
    BeingRead,
    Unreadable { cause: &'a str },
}

impl SourceCache {
    pub fn add_reader(&mut self, id: &WorkloadId) {
        // Most sources have one reader, and a Vec would take room for four.
        if self.readers.is_empty() {
            self.readers.reserve_exact(1);
        }
        if let Err(position) = self.readers.binary_search(id) {
            self.readers.insert(position, id.clone());
        }
    }

    /// Whether the source has never been read or asked for. That stays so while no key of it counts.
    pub fn is_unused(&self) -> bool {
        self.history.is_empty() && self.backlog.is_none()
    }

    pub fn availability(&self, now: Time) -> Availability<'_> {
        if let Some(backlog) = &self.backlog {
            if let Some(error) = &backlog.last_error {
                if error.is_permanent || backlog.failures >= FAILURES_UNTIL_UNREADABLE {
                    return Availability::Unreadable { cause: &error.message };
                }
                return Availability::BeingRead;
            }
            if now.since(backlog.since) < READ_GRACE {
                return Availability::BeingRead;
            }
        }
        match self.history.last() {
            Some(latest) => Availability::Read { latest },
            None => Availability::BeingRead,
        }
    }

    /// Notes a version to be read, or with `None` whichever is the latest.
    pub fn announce(&mut self, version: Option<ResourceVersion>, mut seen_via: SeenVia, now: Time) {
        if version.is_some_and(|version| version <= self.read_up_to) {
            return;
        }
        let backlog = self.backlog.get_or_insert_with(|| {
            let versions = VecDeque::with_capacity(1);
            Box::new(Backlog {
                versions,
                since: now,
                serial: 0,
                is_reading: false,
                failures: 0,
                last_error: None,
            })
        });
        if backlog.versions.len() >= MAX_UNREAD {
            backlog.versions.pop_back();
            seen_via = SeenVia::List;
        }
        backlog.versions.push_back(UnreadVersion {
            version,
            seen_at: now,
            seen_via,
            reread_for: ResourceVersion(0),
        });
    }

    /// Has the latest version read, because a record names the later version `recorded`. Afterwards
    /// `reread_for` shows that asking again is of no use.
    pub fn reread(&mut self, recorded: ResourceVersion, now: Time) {
        let last = self.backlog.as_ref().and_then(|backlog| backlog.versions.back());
        if last.is_none_or(|last| last.version.is_some()) {
            self.announce(None, SeenVia::List, now);
        }
        if let Some(last) = self.backlog.as_mut().and_then(|backlog| backlog.versions.back_mut()) {
            last.reread_for = last.reread_for.max(recorded);
        }
    }

    /// For a source whose version has gone back, after a restore of etcd.
    pub fn forget_versions(&mut self) {
        self.history.clear();
        self.backlog = None;
        self.read_up_to = ResourceVersion(0);
        self.reread_for = ResourceVersion(0);
    }

    /// The next read to make. Versions are read one at a time, in order.
    pub fn start_read(&mut self, source: &SourceId, serial: u64) -> Option<Read> {
        let backlog = self.backlog.as_mut()?;
        if backlog.is_reading {
            return None;
        }
        let at = backlog.versions.front()?.version;
        backlog.serial = serial;
        backlog.is_reading = true;
        Some(Read { source: source.clone(), at, uids: self.uids.clone(), serial })
    }

    /// Whether no other read has been started since `read`.
    pub fn is_latest_read(&self, read: &Read) -> bool {
        self.backlog.as_ref().is_some_and(|backlog| backlog.serial == read.serial)
    }

    /// Returns how many reads in a row have now failed.
    pub fn fail_read(&mut self, error: ReadError) -> u32 {
        let Some(backlog) = &mut self.backlog else { return 0 };
        backlog.is_reading = false;
        backlog.last_error = Some(error);
        backlog.failures = backlog.failures.saturating_add(1);
        backlog.failures
    }

    pub fn finish_read(&mut self, answer: SourceRead) {
        let Some(backlog) = &mut self.backlog else { return };
        backlog.is_reading = false;
        backlog.last_error = None;
        backlog.failures = 0;
        let Some(asked) = backlog.versions.pop_front() else { return };
        // The answer may be of a later version than was asked for, and then stands in for those between.
        backlog.versions.retain(|unread| unread.version.is_none_or(|version| version > answer.as_of));
        if backlog.versions.is_empty() {
            self.backlog = None;
        }

        self.read_up_to = self.read_up_to.max(answer.as_of);
        self.reread_for = self.reread_for.max(asked.reread_for);
        if answer.data.is_some() && !self.uids.contains(&answer.uid) {
            self.uids.reserve_exact(1);
            self.uids.insert(0, answer.uid);
            self.uids.truncate(MAX_UIDS);
        }
        let unseen = asked.seen_via == SeenVia::List || asked.version != Some(answer.as_of);
        self.append(Snapshot {
            version: answer.version,
            at: asked.seen_at,
            unseen,
            written: answer.written,
            writers: answer.writers,
            data: answer.data,
        });
    }

    fn append(&mut self, mut snapshot: Snapshot) {
        if let Some(last) = self.history.last()
            && (has_same_data(last, &snapshot) || snapshot.version < last.version)
        {
            return;
        }
        // A snapshot matters until some time after the next one took its place.
        let successors = self.history.iter().skip(1);
        let outdated = successors.take_while(|next| snapshot.at.since(next.at) > HISTORY_AGE).count();
        self.history.drain(..outdated);

        let keys = snapshot.data.as_ref().map_or(0, |data| data.digests.len());
        let room = (MAX_DIGESTS_IN_HISTORY / keys.max(1)).clamp(3, MAX_SNAPSHOTS);
        if self.history.len() >= room {
            self.history.drain(..=self.history.len() - room);
            // The edits that were dropped are recent, so a pod may have started on one of them.
            self.history.first_mut().unwrap_or(&mut snapshot).unseen = true;
        }
        self.history.reserve_exact(1);
        self.history.push(snapshot);
    }
}

fn has_same_data(one: &Snapshot, other: &Snapshot) -> bool {
    match (&one.data, &other.data) {
        (Some(one), Some(other)) => {
            one.digests == other.digests
                && one.copy_id == other.copy_id
                && one.immutable == other.immutable
                && one.tentative == other.tentative
        }
        (None, None) => true,
        (Some(_), None) | (None, Some(_)) => false,
    }
}
