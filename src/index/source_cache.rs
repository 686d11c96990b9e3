//! A source that some tracked workload uses: its recent values, and the versions still to be read.

use std::{collections::VecDeque, time::Duration};

use super::{Read, SeenVia, SourceRead};
use crate::{
    decide::Snapshot,
    model::{ResourceVersion, SourceId, SourceSettings, Time, WorkloadId},
};

const MOST_SNAPSHOTS: usize = 16;
const MOST_UNREAD: usize = 8;
const MOST_UIDS: usize = 4;
/// Long enough for a follower that takes over to see what its leader had not yet dealt with.
const REMEMBERED: Duration = Duration::from_secs(300);
/// A decision waits this long for a version that is being read, so that a source that changes
/// faster than it can be read still lands.
const READ_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
struct Unread {
    version: Option<ResourceVersion>,
    at: Time,
    sight: SeenVia,
    /// Once it is read, the history counts as complete up to here.
    confirms: ResourceVersion,
}

#[derive(Debug, Default)]
pub struct SourceCache {
    /// Sorted.
    pub readers: Vec<WorkloadId>,
    pub history: Vec<Snapshot>,
    pub confirmed: ResourceVersion,
    /// Why the last read failed.
    pub error: Option<String>,
    /// Kept while the source is missing, so that an ignored one stays ignored.
    pub marks: SourceSettings,
    read_up_to: ResourceVersion,
    uids: Vec<String>,
    unread: VecDeque<Unread>,
    /// The serial number of the read of the first of those, if it is under way.
    reading: Option<u64>,
    behind_since: Option<Time>,
}

impl SourceCache {
    pub fn add_reader(&mut self, id: &WorkloadId) {
        match self.readers.binary_search(id) {
            // Most sources have one reader, and a Vec would take room for four.
            _ if self.readers.is_empty() => self.readers = vec![id.clone()],
            Err(position) => self.readers.insert(position, id.clone()),
            Ok(_) => {}
        }
    }

    /// Notes a version to be read, or none for whichever is the latest.
    pub fn expect(&mut self, version: Option<ResourceVersion>, mut sight: SeenVia, now: Time) {
        if version.is_some_and(|version| version <= self.read_up_to) {
            return;
        }
        if self.unread.len() >= MOST_UNREAD {
            self.unread.pop_back();
            sight = SeenVia::List;
        }
        self.unread.push_back(Unread { version, at: now, sight, confirms: ResourceVersion(0) });
        self.behind_since.get_or_insert(now);
    }

    /// Has the latest version read. Whatever that shows, a version up to `confirms` is no news: after
    /// etcd is restored from a backup, a record can name one that will not come.
    pub fn confirm(&mut self, confirms: ResourceVersion, now: Time) {
        if self.unread.back().is_none_or(|last| last.version.is_some()) {
            self.expect(None, SeenVia::List, now);
        }
        self.unread.back_mut().into_iter().for_each(|last| last.confirms = last.confirms.max(confirms));
    }

    /// For when etcd has been restored, and versions start over.
    pub fn forget_versions(&mut self) {
        *self = SourceCache {
            readers: std::mem::take(&mut self.readers),
            uids: std::mem::take(&mut self.uids),
            ..SourceCache::default()
        };
    }

    pub fn is_untouched(&self) -> bool {
        self.history.is_empty() && self.unread.is_empty()
    }

    /// Whether a decision should wait for a read.
    pub fn is_behind(&self, now: Time) -> bool {
        let fresh = self.behind_since.is_some_and(|since| now.since(since) < READ_GRACE);
        self.error.is_none() && (self.history.is_empty() || fresh)
    }

    pub fn next_read(&mut self, source: &SourceId, serial: u64) -> Option<Read> {
        let next = self.unread.front().filter(|_| self.reading.is_none())?;
        self.reading = Some(serial);
        Some(Read { source: source.clone(), at: next.version, uids: self.uids.clone(), serial })
    }

    pub fn finish_read(&mut self, serial: u64, result: Result<SourceRead, String>) {
        if self.reading.take_if(|reading| *reading == serial).is_none() {
            return;
        }
        let reading = match result {
            Ok(reading) => reading,
            Err(error) => return self.error = Some(error),
        };
        self.error = None;
        let Some(asked) = self.unread.pop_front() else { return };
        self.read_up_to = self.read_up_to.max(reading.as_of);
        self.confirmed = self.confirmed.max(reading.as_of).max(asked.confirms);
        // The reading of a later version than was asked for stands in for those it passed over.
        self.unread.retain(|unread| unread.version.is_none_or(|version| version > reading.as_of));
        if self.unread.is_empty() {
            self.unread = VecDeque::new();
            self.behind_since = None;
        }
        if reading.data.is_some() && !self.uids.contains(&reading.uid) {
            self.uids.reserve_exact(1);
            self.uids.insert(0, reading.uid);
            self.uids.truncate(MOST_UIDS);
        }
        let unseen = asked.sight == SeenVia::List || asked.version != Some(reading.as_of);
        self.remember(Snapshot {
            version: reading.version,
            at: asked.at,
            unseen,
            written: reading.written,
            data: reading.data,
        });
    }

    fn remember(&mut self, snapshot: Snapshot) {
        let same = |last: &Snapshot| {
            last.data.as_ref().map(|data| (&data.digests, data.immutable, data.tentative))
                == snapshot.data.as_ref().map(|data| (&data.digests, data.immutable, data.tentative))
        };
        if self.history.last().is_some_and(|last| same(last) || snapshot.version < last.version) {
            return;
        }
        // A snapshot matters until some time after the next one took its place.
        let outdated =
            self.history.iter().skip(1).take_while(|next| snapshot.at.since(next.at) > REMEMBERED).count();
        self.history.drain(..outdated.max((self.history.len() + 1).saturating_sub(MOST_SNAPSHOTS)));
        self.history.reserve_exact(1);
        self.history.push(snapshot);
    }
}
