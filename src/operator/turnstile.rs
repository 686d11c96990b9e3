//! Keeps the standings that `admit` goes by, and its answers.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    decide::{RolloutRequest, ScheduleDecision, Standing, admit},
    model::{Digest, WorkloadId},
};

#[derive(Default)]
pub struct Scheduler {
    /// Only of the workloads that mean something for the others.
    standings: BTreeMap<WorkloadId, Standing>,
    /// When each namespace last got a slot, by a count of slots.
    turns: BTreeMap<String, u64>,
    turn: u64,
    changed: bool,
    /// How many claims have no slot.
    waiting: usize,
    /// Until each has been decided on once, not every trial is known.
    undecided: BTreeSet<WorkloadId>,
    /// Whether any workload is waiting for a slot.
    pub queue: bool,
}

impl Scheduler {
    pub fn admission(&self, id: &WorkloadId) -> Option<(Digest, ScheduleDecision)> {
        let standing = self.standings.get(id)?;
        Some((standing.claim.as_ref()?.change, standing.admission.clone()?))
    }

    /// Takes in the part of a standing that comes from the workload itself.
    pub fn observe(&mut self, id: &WorkloadId, Standing { rolling, trial, .. }: Standing) {
        self.update(id, |standing| (standing.rolling, standing.trial) = (rolling, trial));
    }

    pub fn set_undecided(&mut self, id: &WorkloadId, undecided: bool) {
        if undecided {
            self.undecided.insert(id.clone());
        } else {
            self.changed |= self.undecided.remove(id) && self.undecided.is_empty();
        }
    }

    /// An answer lasts as long as the claim is for the same change.
    pub fn claim(&mut self, id: &WorkloadId, claim: Option<RolloutRequest>) {
        self.update(id, |standing| {
            if standing.claim.as_ref().map(|claim| claim.change) != claim.as_ref().map(|claim| claim.change) {
                standing.admission = None;
            }
            standing.claim = claim;
        });
    }

    fn update(&mut self, id: &WorkloadId, change: impl FnOnce(&mut Standing)) {
        let before = self.standings.remove(id).unwrap_or_default();
        let mut after = before.clone();
        change(&mut after);
        self.changed |= after != before;
        self.waiting = self.waiting + usize::from(after.is_waiting()) - usize::from(before.is_waiting());
        if after != Standing::default() {
            self.standings.insert(id.clone(), after);
        }
    }

    /// Answers the claims, and adds to `touched` the workloads that have to be decided on again.
    pub fn turn(&mut self, max_concurrent: usize, touched: &mut BTreeSet<WorkloadId>) {
        if !std::mem::take(&mut self.changed) {
            return;
        }
        // `admit` goes through every standing, and each patch of a large fan-out changes one.
        let answers = match self.waiting {
            0 => Vec::new(),
            _ => admit(&self.standings, self.undecided.is_empty(), max_concurrent, &self.turns),
        };
        let queue = answers.iter().any(|(_, admission)| *admission == ScheduleDecision::AwaitSlot);
        for (id, admission) in answers {
            if matches!(admission, ScheduleDecision::Go(_)) {
                self.turn += 1;
                self.waiting -= 1;
                self.turns.insert(id.namespace.clone(), self.turn);
            }
            if let Some(standing) =
                self.standings.get_mut(&id).filter(|standing| standing.admission.as_ref() != Some(&admission))
            {
                standing.admission = Some(admission);
                touched.insert(id);
            }
        }
        if !queue {
            self.turns.clear();
        } else if !self.queue {
            // A failure among these now has to be found quickly.
            touched.extend(
                self.standings.iter().filter(|(_, standing)| standing.rolling).map(|(id, _)| id.clone()),
            );
        }
        self.queue = queue;
    }
}
