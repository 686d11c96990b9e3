//! What is read on demand, and what decisions leave to remember.

use std::sync::Arc;

use crate::index::{Read, SourceRead};
use crate::{
    decide::Verdict,
    model::{DrainConstraints, Pod, ResourceVersion, SourceId, SourceKind, Time, WorkloadId},
    state::Record,
};

use super::Index;

impl Index {
    pub fn next_read(&mut self) -> Option<Read> {
        loop {
            self.reads += 1;
            let read = std::iter::from_fn(|| self.unread.pop_first())
                .find_map(|id| self.followed.get_mut(&id)?.next_read(&id, self.reads))?;
            if read.source.kind != SourceKind::ProviderClass {
                return Some(read);
            }
            self.finish_read(&read, Ok(self.rotations.read(&read.source)));
        }
    }

    /// After a failure the source is not read again until [`Index::retry_read`], or its next version.
    pub fn finish_read(&mut self, read: &Read, result: Result<SourceRead, String>) {
        let id = &read.source;
        let Some(followed) = self.followed.get_mut(id) else { return };
        if result.is_ok() {
            self.unread.insert(id.clone());
        }
        followed.finish_read(read.serial, result);
        self.touched.extend(followed.readers.iter().cloned());
    }

    pub fn follows(&self, id: &SourceId) -> bool {
        self.followed.contains_key(id)
    }

    pub fn retry_read(&mut self, id: SourceId) {
        self.unread.insert(id);
    }

    /// Reads a source afresh, after which it is known to be at least as recent as `version`.
    pub fn confirm(&mut self, id: &SourceId, version: ResourceVersion, now: Time) {
        if let Some(followed) = self.followed.get_mut(id) {
            followed.confirm(version, now);
            self.unread.insert(id.clone());
        }
    }

    pub fn put_pods(&mut self, id: &WorkloadId, at: Option<ResourceVersion>, asked: Time, pods: Vec<Pod>) {
        if let Some(slot) = self.slot_mut(id) {
            match at {
                Some(version) => slot.pods.past = Some((version, pods)),
                None => slot.pods.current = Some((asked, pods)),
            }
        }
    }

    pub fn put_surroundings(&mut self, id: &WorkloadId, around: DrainConstraints) {
        self.slot_mut(id).into_iter().for_each(|slot| slot.pods.surroundings = Some(around.clone()));
    }

    pub fn remember(&mut self, id: &WorkloadId, verdict: &Verdict) {
        if let Some(workload) = self.workload(id).filter(|_| verdict.has_left).cloned() {
            self.drains.forget(&workload);
        }
        self.slot_mut(id).into_iter().for_each(|slot| slot.remember(verdict));
    }

    /// Takes a record as written, if it is later than the one known.
    pub fn recall(&mut self, id: &WorkloadId, record: Option<Arc<Record>>) {
        self.slot_mut(id).into_iter().for_each(|slot| slot.recall(record.clone()));
        self.touched.insert(id.clone());
    }

    pub fn note_surge(&mut self, id: &WorkloadId, pods: Vec<String>) {
        self.slot_mut(id).into_iter().for_each(|slot| slot.memory.surged.clone_from(&pods));
    }
}
