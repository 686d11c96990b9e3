//! The `--max-concurrent` slots, and the queue for them. Namespaces take turns, so that one tenant's large
//! change cannot keep another's waiting.

use std::collections::{BTreeMap, BTreeSet};

use super::{CanaryRank, RolloutRequest, Urgency};
use crate::model::{Time, WorkloadId};

/// The order within one namespace. The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority {
    class: Class,
    since: Time,
    /// Among the readers of one edit, the healthy and gentle ones go first.
    is_unhealthy: bool,
    rank: Option<CanaryRank>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Urgent,
    /// Every other reader of the change is waiting for it.
    Canary,
    Ordinary,
}

impl Priority {
    pub fn new(request: &RolloutRequest, is_canary: bool) -> Priority {
        let class = if request.urgency != Urgency::Ordinary {
            Class::Urgent
        } else if is_canary {
            Class::Canary
        } else {
            Class::Ordinary
        };
        let rank = request.canary_rank;
        Priority { class, since: request.since, is_unhealthy: rank.is_none(), rank }
    }
}

/// The order between namespaces. The lowest gets the next slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct NamespaceRank {
    has_nothing_urgent: bool,
    slots_taken: usize,
    last_turn: u64,
}

#[derive(Default)]
struct NamespaceQueue {
    slots_taken: usize,
    /// The number of the last slot that the namespace took.
    last_turn: u64,
    waiting: BTreeSet<(Priority, WorkloadId)>,
}

impl NamespaceQueue {
    fn rank(&self) -> Option<NamespaceRank> {
        let (first, _) = self.waiting.first()?;
        let has_nothing_urgent = first.class != Class::Urgent;
        Some(NamespaceRank { has_nothing_urgent, slots_taken: self.slots_taken, last_turn: self.last_turn })
    }
}

pub struct Slots {
    /// 0 for no limit.
    limit: usize,
    taken: usize,
    turns: u64,
    namespaces: BTreeMap<String, NamespaceQueue>,
    /// The namespaces in which a workload is waiting.
    order: BTreeSet<(NamespaceRank, String)>,
}

impl Slots {
    pub fn new(limit: usize) -> Slots {
        Slots { limit, taken: 0, turns: 0, namespaces: BTreeMap::new(), order: BTreeSet::new() }
    }

    pub fn is_unlimited(&self) -> bool {
        self.limit == 0
    }

    pub fn has_waiters(&self) -> bool {
        !self.order.is_empty()
    }

    /// The workload that gets the next slot, if one is free.
    pub fn next_to_start(&self) -> Option<WorkloadId> {
        if !self.is_unlimited() && self.taken >= self.limit {
            return None;
        }
        let (_, namespace) = self.order.first()?;
        let (_, id) = self.namespaces.get(namespace)?.waiting.first()?;
        Some(id.clone())
    }

    /// Counts a slot that the workload has taken, or given back.
    pub fn set_taken(&mut self, id: &WorkloadId, is_taken: bool) {
        if is_taken {
            self.taken += 1;
            self.turns += 1;
            let turn = self.turns;
            self.update(&id.namespace, |queue| {
                queue.slots_taken += 1;
                queue.last_turn = turn;
            });
        } else {
            self.taken = self.taken.saturating_sub(1);
            self.update(&id.namespace, |queue| queue.slots_taken = queue.slots_taken.saturating_sub(1));
        }
    }

    /// Moves the workload within the queue. `None` is outside of it.
    pub fn requeue(&mut self, id: &WorkloadId, from: Option<Priority>, to: Option<Priority>) {
        self.update(&id.namespace, |queue| {
            if let Some(priority) = from {
                queue.waiting.remove(&(priority, id.clone()));
            }
            if let Some(priority) = to {
                queue.waiting.insert((priority, id.clone()));
            }
        });
    }

    fn update(&mut self, namespace: &str, change: impl FnOnce(&mut NamespaceQueue)) {
        let mut queue = self.namespaces.remove(namespace).unwrap_or_default();
        if let Some(rank) = queue.rank() {
            self.order.remove(&(rank, namespace.to_owned()));
        }
        change(&mut queue);
        if let Some(rank) = queue.rank() {
            self.order.insert((rank, namespace.to_owned()));
        }
        if queue.slots_taken > 0 || !queue.waiting.is_empty() {
            self.namespaces.insert(namespace.to_owned(), queue);
        }
    }
}
