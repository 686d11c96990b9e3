//! The workloads that have to be reconciled, and that kube-runtime has not been given yet.
//!
//! kube-runtime's queue has no priorities. When one edit reaches 5,000 readers, each would file its request
//! before the first could act on its answer, and the operator would hold 5,000 pending changes at once.
//! Its timers take 1.3 KiB each, so those that are a long way off are kept here too.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Time, WorkloadId};

#[derive(Default)]
pub struct Backlog {
    places: BTreeMap<WorkloadId, Place>,
    in_order: BTreeSet<(Place, WorkloadId)>,
    arrivals: u64,
    /// The requeues that are a long way off.
    timers: BTreeMap<WorkloadId, Time>,
    timers_by_time: BTreeSet<(Time, WorkloadId)>,
}

/// The lowest place goes first. The number counts arrivals, so no namespace can starve another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Answered(u64),
    Changed(u64),
}

impl Backlog {
    /// Adds a workload whose facts have changed.
    pub fn push(&mut self, id: WorkloadId) {
        self.move_up(id, Place::Changed);
    }

    /// Adds a workload that the scheduler has answered. It goes ahead of the others.
    pub fn push_answered(&mut self, id: WorkloadId) {
        self.move_up(id, Place::Answered);
    }

    pub fn pop(&mut self) -> Option<WorkloadId> {
        let (_, id) = self.in_order.pop_first()?;
        self.places.remove(&id);
        Some(id)
    }

    pub fn contains(&self, id: &WorkloadId) -> bool {
        self.places.contains_key(id)
    }

    pub fn remove(&mut self, id: &WorkloadId) {
        if let Some(place) = self.places.remove(id) {
            self.in_order.remove(&(place, id.clone()));
        }
    }

    pub fn set_timer(&mut self, id: WorkloadId, at: Time) {
        self.cancel_timer(&id);
        self.timers.insert(id.clone(), at);
        self.timers_by_time.insert((at, id));
    }

    pub fn cancel_timer(&mut self, id: &WorkloadId) {
        if let Some(at) = self.timers.remove(id) {
            self.timers_by_time.remove(&(at, id.clone()));
        }
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.timers_by_time.first().map(|(at, _)| *at)
    }

    /// Adds the workloads whose timers have run out.
    pub fn wake_due(&mut self, now: Time) {
        while let Some((at, id)) = self.timers_by_time.first().cloned()
            && at <= now
        {
            self.cancel_timer(&id);
            self.push(id);
        }
    }

    fn move_up(&mut self, id: WorkloadId, place: fn(u64) -> Place) {
        self.arrivals += 1;
        let place = place(self.arrivals);
        if self.places.get(&id).is_some_and(|present| *present < place) {
            return;
        }
        self.remove(&id);
        self.places.insert(id.clone(), place);
        self.in_order.insert((place, id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kinds::DEPLOYMENT;

    #[test]
    fn answered_workloads_go_first_and_the_others_as_they_came_and_each_once() {
        let id = |name| WorkloadId::new("shop", &DEPLOYMENT, name);
        let mut backlog = Backlog::default();
        for name in ["z", "a", "gone", "m", "z"] {
            backlog.push(id(name));
        }
        backlog.push_answered(id("m"));
        backlog.push(id("m"));
        backlog.remove(&id("gone"));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| backlog.pop())), ["m", "z", "a"].map(id));
    }
}
