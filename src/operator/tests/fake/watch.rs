//! One open watch.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::{
    api::Refusal,
    request::Request,
    resource::Resource,
    store::{Store, Write},
};

/// How far the watches of one resource are behind.
#[derive(Clone, Copy, Debug)]
pub enum Lag {
    /// Each write is sent this long after it was made.
    By(Duration),
    /// Nothing after this version is sent.
    HeldAt(u64),
}

pub struct Watch {
    pub resource: Resource,
    request: Request,
    /// Every write up to this version has been sent. As in Kubernetes, a watch that begins at a version
    /// from the future is accepted, and stays silent until the store gets there.
    version: u64,
    ends: Duration,
    lines: UnboundedSender<String>,
    /// When this watch has something to do even if nothing is written.
    pub next_due: Duration,
}

impl Watch {
    pub fn open(
        resource: Resource,
        request: Request,
        lines: UnboundedSender<String>,
        store: &Store,
    ) -> Watch {
        let from = request.number("resourceVersion");
        let ends = store.now + request.timeout();
        let version = from.unwrap_or(store.version_of(resource));
        let mut watch = Watch { resource, request, version, ends, lines, next_due: ends };
        if from.is_none() {
            for object in store.list(resource, None, version) {
                if watch.request.selects(object) {
                    watch.send("ADDED", &watch.request.render(object));
                }
            }
        } else if store.is_compacted(resource, version) {
            watch.send("ERROR", &Refusal::new(410, "too old resource version").to_status().to_string());
            watch.version = u64::MAX;
            watch.ends = store.now;
        }
        watch
    }

    /// Sends the writes that are due. Returns whether the watch is still open.
    pub fn feed(&mut self, store: &Store, lag: Lag) -> bool {
        let history = store.history(self.resource);
        let unsent = history.iter().rev().take_while(|write| write.version > self.version).count();
        let mut caught_up = true;
        self.next_due = self.ends;
        for write in &history[history.len() - unsent..] {
            match lag {
                Lag::HeldAt(version) if write.version > version => caught_up = false,
                Lag::By(delay) if write.time + delay > store.now => {
                    self.next_due = self.ends.min(write.time + delay);
                    caught_up = false;
                }
                _ => self.send_write(write),
            }
            if !caught_up {
                break;
            }
        }
        if store.now < self.ends {
            return !self.lines.is_closed();
        }
        let latest = store.version_of(self.resource);
        if caught_up
            && latest >= self.version
            && self.request.parameter("allowWatchBookmarks") == Some("true")
        {
            let (kind, api_version) = (self.resource.kind(), self.resource.api_version());
            let metadata = format!(r#""metadata":{{"resourceVersion":"{latest}"}}"#);
            self.send("BOOKMARK", &format!(r#"{{"kind":"{kind}","apiVersion":"{api_version}",{metadata}}}"#));
        }
        false
    }

    /// To a watch, an object that stops matching its selector is deleted.
    fn send_write(&mut self, write: &Write) {
        self.version = write.version;
        let was_selected = write.previous.as_ref().is_some_and(|before| self.request.selects(&before.object));
        let is_selected = !write.deleted && self.request.selects(&write.object);
        let event = match (was_selected, is_selected) {
            (false, false) => return,
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) => "DELETED",
        };
        self.send(event, &self.request.render(&write.object));
    }

    fn send(&self, event: &str, object: &str) {
        _ = self.lines.send(format!("{{\"type\":\"{event}\",\"object\":{object}}}\n"));
    }
}
