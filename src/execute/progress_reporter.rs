//! Turns the steps of a manual restart into [`RestartEvent`]s, and reports each only once.

use std::collections::{BTreeMap, BTreeSet};

use super::{RestartEvent, Step};
use crate::model::{Pod, PodSet};

pub struct ProgressReporter<F> {
    on_event: F,
    /// The names of the old pods that were still there at the last look, by UID.
    remaining: BTreeMap<String, String>,
    /// The UIDs of the new pods that have been Ready.
    ready: BTreeSet<String>,
    wait: Wait,
}

#[derive(PartialEq, Eq)]
enum Wait {
    For(String),
    BlockedBy(String),
}

impl<F: FnMut(RestartEvent)> ProgressReporter<F> {
    pub fn new(on_event: F) -> ProgressReporter<F> {
        ProgressReporter {
            on_event,
            remaining: BTreeMap::new(),
            ready: BTreeSet::new(),
            wait: Wait::For("its first step".into()),
        }
    }

    pub fn report(&mut self, event: RestartEvent) {
        (self.on_event)(event);
    }

    /// Reports the old pods that have gone since the last call, and the new ones that have turned Ready.
    pub fn report_pods(&mut self, old_pods: &PodSet, pods: &[Pod]) {
        let staying = pods.iter().filter(|pod| !pod.terminating);
        let (old, new): (Vec<_>, Vec<_>) = staying.partition(|pod| old_pods.contains(pod));

        let remaining = old.iter().map(|pod| (pod.uid.clone(), pod.name.clone())).collect();
        for (uid, name) in std::mem::replace(&mut self.remaining, remaining) {
            if !self.remaining.contains_key(&uid) {
                self.report(RestartEvent::PodRemoved(name));
            }
        }
        for pod in new {
            if pod.ready_since.is_some() && self.ready.insert(pod.uid.clone()) {
                self.report(RestartEvent::PodReady(pod.name.clone()));
            }
        }
    }

    pub fn report_step(&mut self, step: &Step) {
        match step {
            Step::Scaled(replicas) => self.report(RestartEvent::Scaled(*replicas)),
            Step::Created(job) => self.report(RestartEvent::JobCreated(job.clone())),
            Step::Waiting(what) => self.wait = Wait::For(what.clone()),
            Step::Blocked(reason) => {
                let wait = Wait::BlockedBy(reason.clone());
                if self.wait != wait {
                    self.wait = wait;
                    self.report(RestartEvent::Blocked(reason.clone()));
                }
            }
            // An eviction is reported with the pods, since a controller may remove them as well.
            Step::Evicted(_) | Step::Moved | Step::Failed(_) | Step::Done => {}
        }
    }

    /// Completes the sentence "it timed out, waiting for".
    pub fn waiting_for(&self) -> String {
        match &self.wait {
            Wait::For(what) => what.clone(),
            Wait::BlockedBy(reason) => format!("this to pass: {reason}"),
        }
    }
}
