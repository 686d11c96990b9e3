//! The reads that the index asks for, and their answers.

use super::{Index, Read, ReadError, SourceRead};
use crate::model::{Object, ResourceVersion, SourceId, SourceKind, Time};

impl Index {
    /// The next source to read. The caller answers with [`Index::finish_read`] or [`Index::fail_read`].
    pub fn next_read(&mut self) -> Option<Read> {
        while let Some(id) = self.unread.pop_first() {
            self.last_read_serial += 1;
            let serial = self.last_read_serial;
            let Some(read) = self.caches.get_mut(&id).and_then(|cache| cache.start_read(&id, serial)) else {
                continue;
            };
            if id.kind != SourceKind::ProviderClass {
                return Some(read);
            }
            // The versions of a SecretProviderClass come from a watch, so there is nothing to ask for.
            self.finish_read(&read, self.csi.read(&id));
        }
        None
    }

    pub fn finish_read(&mut self, read: &Read, answer: SourceRead) {
        let Some(cache) = self.caches.get_mut(&read.source) else { return };
        if cache.is_latest_read(read) {
            cache.finish_read(answer);
            self.unread.insert(read.source.clone());
            self.dirty.extend(cache.readers.iter().cloned());
        }
    }

    /// Returns how many reads of the source have failed in a row, or 0 if no one needs it any more. The
    /// source is not read again until [`Index::retry_read`], or until it changes.
    pub fn fail_read(&mut self, read: &Read, error: ReadError) -> u32 {
        let Some(cache) = self.caches.get_mut(&read.source) else { return 0 };
        if !cache.is_latest_read(read) {
            return 0;
        }
        self.dirty.extend(cache.readers.iter().cloned());
        cache.fail_read(error)
    }

    pub fn retry_read(&mut self, failed: &Read) {
        if self.caches.get(&failed.source).is_some_and(|cache| cache.is_latest_read(failed)) {
            self.unread.insert(failed.source.clone());
        }
    }

    /// Answers [`crate::decide::Need::Source`].
    pub fn reread(&mut self, id: &SourceId, recorded: ResourceVersion, now: Time) {
        if let Some(cache) = self.caches.get_mut(id) {
            cache.reread(recorded, now);
            self.unread.insert(id.clone());
        }
    }

    /// The next draining node whose pods have to be listed. The caller answers with
    /// [`Index::put_node_pods`], or later calls [`Index::retry_node`].
    pub fn next_unread_node(&mut self) -> Option<String> {
        self.drains.take_unread()
    }

    pub fn retry_node(&mut self, node: String) {
        self.drains.mark_unread(node);
    }

    pub fn put_node_pods(&mut self, node: String, pods: Vec<Object>, now: Time) {
        for namespace in self.drains.put_pods(node, pods, now) {
            self.invalidate_namespace(&namespace);
        }
    }
}
