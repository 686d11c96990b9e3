//! What the caller of a restart by hand has been told so far.

use std::collections::{BTreeMap, BTreeSet};

use super::{RestartEvent, Run, Step};
use crate::model::PodSet;

pub struct ProgressReporter<F> {
    pub on_event: F,
    /// The pods to be replaced, once the run has begun.
    pub earlier: Option<PodSet>,
    /// The names of those that were still there at the last look, by UID.
    remaining: BTreeMap<String, String>,
    /// The UIDs of the new pods that have been Ready.
    ready: BTreeSet<String>,
    pub waiting_for: Wait,
}

#[derive(PartialEq, Eq)]
pub enum Wait {
    For(String),
    BlockedBy(String),
}

impl std::fmt::Display for Wait {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Wait::For(what) => f.write_str(what),
            Wait::BlockedBy(reason) => write!(f, "this to pass: {reason}"),
        }
    }
}

impl<F: FnMut(RestartEvent)> ProgressReporter<F> {
    pub fn new(on_event: F) -> ProgressReporter<F> {
        ProgressReporter {
            on_event,
            earlier: None,
            remaining: BTreeMap::new(),
            ready: BTreeSet::new(),
            waiting_for: Wait::For("its first step".into()),
        }
    }

    pub fn tell_of_pods(&mut self, run: &Run) {
        let Some(earlier) = &self.earlier else { return };
        let (old, new): (Vec<_>, Vec<_>) =
            run.pods.iter().filter(|pod| !pod.terminating).partition(|pod| earlier.contains(pod));
        let before = std::mem::replace(
            &mut self.remaining,
            old.iter().map(|pod| (pod.uid.clone(), pod.name.clone())).collect(),
        );
        let gone = before
            .into_iter()
            .filter(|(uid, _)| !self.remaining.contains_key(uid))
            .map(|(_, name)| RestartEvent::PodRemoved(name));
        let ready =
            new.into_iter().filter(|pod| pod.ready_since.is_some() && self.ready.insert(pod.uid.clone()));
        gone.chain(ready.map(|pod| RestartEvent::PodReady(pod.name.clone()))).for_each(&mut self.on_event);
    }

    pub fn tell_of(&mut self, step: &Step) {
        match step {
            Step::Scaled(replicas) => (self.on_event)(RestartEvent::Scaled(*replicas)),
            Step::Created(job) => (self.on_event)(RestartEvent::JobCreated(job.clone())),
            Step::Waiting(what) => self.waiting_for = Wait::For(what.clone()),
            Step::Blocked(reason) if self.waiting_for != Wait::BlockedBy(reason.clone()) => {
                self.waiting_for = Wait::BlockedBy(reason.clone());
                (self.on_event)(RestartEvent::Blocked(reason.clone()));
            }
            _ => {}
        }
    }
}
