//! The gates that span workloads: halts, the order, the canary, and the limit on rollouts at a time.
//!
//! kube-runtime's queue orders reconciles, not rollouts, and knows nothing of one object waiting for
//! another. So a workload whose own gates are open files a [`RolloutRequest`] here. The scheduler answers
//! it and names the workloads whose answer has changed, which are then reconciled again.
//!
//! Everything that the scheduler goes by comes from the workloads' records and statuses, so a new leader
//! reaches the same answers. It does no I/O. [`waits`] has its rules.

mod entry;
mod groups;
mod links;
mod request;
mod slots;
#[cfg(test)]
mod tests;
mod waits;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use entry::{Entry, Request};
use groups::Groups;
use links::Links;
pub use request::{
    Activity, CanaryRank, CanaryRun, ChangedSource, Condition, Failed, GroupId, OldCopies, Reading,
    RolloutRequest, ScheduleDecision, Stage, TriedKey, Urgency, Wait,
};
use slots::{Priority, Slots};

use super::Rules;
use crate::{
    model::{Time, WorkloadId},
    state::{CanaryKeys, CanaryStage},
};

/// A request waits at most this long for the reconciles that were due before it, as their reads may hang.
const MAX_WAIT_FOR_OTHER_READERS: Duration = Duration::from_secs(1);

pub struct Scheduler {
    /// Only the workloads that mean something for the others.
    entries: BTreeMap<WorkloadId, Box<Entry>>,
    groups: Groups,
    slots: Slots,
    /// 0 for no limit.
    max_failures: usize,
    /// Requests that have not been looked at yet, and when the oldest of them came.
    new_requests: BTreeSet<WorkloadId>,
    oldest_new_request: Option<Time>,
    /// Requests to look at again, because another reader of their change has moved on.
    outdated_requests: BTreeSet<WorkloadId>,
    /// When each workload's next reconcile is due, for those that may file a request then.
    expected: BTreeMap<WorkloadId, Time>,
    expected_by_time: BTreeSet<(Time, WorkloadId)>,
    /// How many workloads of each namespace are [`Activity::unchecked`].
    unchecked: BTreeMap<String, usize>,
    /// The workloads that have a request, by namespace.
    requests_by_namespace: Links<String, WorkloadId>,
    /// Whether anyone was waiting for a slot after the last run.
    had_waiters: bool,
}

impl Scheduler {
    pub fn new(rules: &Rules) -> Scheduler {
        Scheduler {
            entries: BTreeMap::new(),
            groups: Groups::default(),
            slots: Slots::new(rules.max_concurrent),
            max_failures: rules.max_failures,
            new_requests: BTreeSet::new(),
            oldest_new_request: None,
            outdated_requests: BTreeSet::new(),
            expected: BTreeMap::new(),
            expected_by_time: BTreeSet::new(),
            unchecked: BTreeMap::new(),
            requests_by_namespace: Links::default(),
            had_waiters: false,
        }
    }

    /// The answer to `request`, if the workload has filed it and it has been answered.
    pub fn answer(&self, id: &WorkloadId, request: &RolloutRequest) -> Option<&ScheduleDecision> {
        let filed = self.entries.get(id)?.request.as_ref()?;
        if filed.asked.change != request.change {
            return None;
        }
        filed.answer.as_ref()
    }

    pub fn is_granted(&self, id: &WorkloadId) -> bool {
        self.entries.get(id).is_some_and(|entry| entry.is_granted())
    }

    pub fn is_granted_as_canary(&self, id: &WorkloadId) -> bool {
        matches!(self.current_answer(id), Some(ScheduleDecision::Go(keys)) if !keys.is_empty())
    }

    pub fn is_anyone_waiting_for_a_slot(&self) -> bool {
        self.slots.has_waiters()
    }

    /// Notes when the workload will next be reconciled, or with `None` that nothing is expected of it.
    ///
    /// The readers of an edit are reconciled one after another. If the first were answered at once, it
    /// would be the canary however badly it suits, and its namespace could take every slot.
    pub fn expect(&mut self, id: &WorkloadId, at: Option<Time>) {
        if let Some(before) = self.expected.remove(id) {
            self.expected_by_time.remove(&(before, id.clone()));
        }
        if let Some(at) = at {
            self.expected.insert(id.clone(), at);
            self.expected_by_time.insert((at, id.clone()));
        }
    }

    /// Like [`Scheduler::expect`], but keeps an earlier time.
    pub fn expect_by(&mut self, id: &WorkloadId, at: Time) {
        if self.expected.get(id).is_none_or(|expected| at < *expected) {
            self.expect(id, Some(at));
        }
    }

    pub fn set_activity(&mut self, id: &WorkloadId, activity: Activity) {
        let was_unchecked = self.entries.get(id).is_some_and(|entry| entry.activity.unchecked);
        if activity.unchecked != was_unchecked {
            self.count_unchecked(&id.namespace, activity.unchecked);
        }
        let before = self.entries.get(id).map(|entry| &entry.activity);
        if before.unwrap_or(&Activity::default()) == &activity {
            return;
        }
        if before.is_some_and(|before| before.wave != activity.wave || before.after != activity.after) {
            self.outdated_requests.insert(id.clone());
        }
        self.update(id, |entry| entry.activity = activity);
    }

    /// Files or withdraws the workload's request. A slot that was granted lasts while the change is the same.
    pub fn set_request(&mut self, id: &WorkloadId, asked: Option<RolloutRequest>, now: Time) {
        let entry = self.entries.get(id);
        let filed = entry.and_then(|entry| entry.request.as_ref()).map(|request| &request.asked);
        let same_change = filed.map(|filed| filed.change) == asked.as_ref().map(|asked| asked.change);
        if filed == asked.as_ref() || (same_change && entry.is_some_and(|entry| entry.is_granted())) {
            return;
        }
        self.new_requests.remove(id);
        let Some(asked) = asked else {
            self.update(id, |entry| entry.request = None);
            return;
        };

        if self.slots.is_unlimited() && asked.keys_to_prove.is_empty() {
            // The request competes with no other, so it need not wait for the others to be filed.
            self.outdated_requests.insert(id.clone());
        } else {
            self.new_requests.insert(id.clone());
            self.oldest_new_request.get_or_insert(now);
        }
        self.update(id, |entry| {
            // The old answer stays until there is a new one, so that the status does not flicker.
            let answer = entry.request.take().and_then(|request| request.answer).filter(|_| same_change);
            entry.request =
                Some(Box::new(Request { asked, answer, chosen_for: CanaryKeys::default(), queued: None }));
        });
    }

    /// Forgets a workload that was deleted.
    pub fn remove(&mut self, id: &WorkloadId) {
        self.expect(id, None);
        self.set_request(id, None, Time::default());
        self.set_activity(id, Activity::default());
    }

    /// When [`Scheduler::run`] has to be called again, even if nothing else happens.
    pub fn next_run(&self) -> Option<Time> {
        Some(self.oldest_new_request? + MAX_WAIT_FOR_OTHER_READERS)
    }

    /// Answers what can be answered. Returns the workloads that have to be reconciled again.
    pub fn run(&mut self, now: Time) -> BTreeSet<WorkloadId> {
        if let Some(oldest) = self.oldest_new_request {
            let all_are_heard = self.expected_by_time.first().is_none_or(|(due, _)| *due > oldest);
            if !all_are_heard && now < oldest + MAX_WAIT_FOR_OTHER_READERS {
                return BTreeSet::new();
            }
            self.outdated_requests.append(&mut self.new_requests);
            self.oldest_new_request = None;
        }

        let mut answers_before = BTreeMap::new();
        // Choosing a canary outdates the other requests on its source, so this can take a second round.
        while !self.outdated_requests.is_empty() {
            for id in self.take_outdated_requests() {
                answers_before.entry(id.clone()).or_insert_with(|| self.current_answer(&id).cloned());
                self.evaluate(&id);
            }
        }
        while let Some(id) = self.slots.next_to_start() {
            answers_before.entry(id.clone()).or_insert_with(|| self.current_answer(&id).cloned());
            self.update(&id, Entry::grant);
        }
        answers_before.retain(|id, before| before.as_ref() != self.current_answer(id));
        let mut changed: BTreeSet<_> = answers_before.into_keys().collect();

        // A failure among the running restarts now has to be found quickly, as it frees a slot.
        if self.slots.has_waiters() && !self.had_waiters {
            changed.extend(
                self.entries.iter().filter(|(_, entry)| entry.activity.rolling).map(|(id, _)| id.clone()),
            );
        }
        self.had_waiters = self.slots.has_waiters();
        changed
    }

    fn current_answer(&self, id: &WorkloadId) -> Option<&ScheduleDecision> {
        self.entries.get(id)?.request.as_ref()?.answer.as_ref()
    }

    /// The best canary comes first, since the first fit workload to be evaluated is chosen.
    fn take_outdated_requests(&mut self) -> Vec<WorkloadId> {
        let mut ranked = Vec::new();
        for id in std::mem::take(&mut self.outdated_requests) {
            let Some(entry) = self.entries.get(&id) else { continue };
            let Some(request) = &entry.request else { continue };
            if !entry.is_granted() {
                let RolloutRequest { urgency, canary_rank, .. } = request.asked;
                ranked.push(((urgency, canary_rank.is_none(), canary_rank), id));
            }
        }
        ranked.sort();
        ranked.into_iter().map(|(_, id)| id).collect()
    }

    /// Holds one request behind other workloads, or puts it in the queue for a slot.
    fn evaluate(&mut self, id: &WorkloadId) {
        let Some(entry) = self.entries.get(id) else { return };
        let Some(request) = &entry.request else { return };
        let asked = &request.asked;
        let wait = match asked.urgency {
            Urgency::Approved => None,
            Urgency::Repair => self.predecessor(id, &asked.sources),
            Urgency::Ordinary => {
                let halt = self.halt(id, &asked.sources, &asked.keys_to_prove);
                halt.or_else(|| self.predecessor(id, &asked.sources)).or_else(|| self.canary(id, asked))
            }
        };
        if wait.is_some() || self.awaits_unchecked(id, &entry.activity, asked) {
            self.update(id, |entry| entry.hold(wait));
            return;
        }

        let chosen_for = self.canary_keys(&entry.activity, asked);
        let priority = Priority::new(asked, !chosen_for.is_empty());
        self.update(id, |entry| {
            if let Some(request) = &mut entry.request {
                request.chosen_for = chosen_for;
                request.answer = Some(ScheduleDecision::Wait(Wait::Slot));
                request.queued = Some(priority);
            }
            // A workload that is rolling already has its slot.
            if entry.activity.rolling {
                entry.grant();
            }
        });
    }

    /// Whether a workload that has not been checked yet could turn out to be one that the request waits for.
    fn awaits_unchecked(&self, id: &WorkloadId, activity: &Activity, asked: &RolloutRequest) -> bool {
        let needs_canary = asked.urgency == Urgency::Ordinary && !asked.keys_to_prove.is_empty();
        let may_follow = asked.urgency != Urgency::Approved && !activity.readings.is_empty();
        if !needs_canary && !may_follow {
            return false;
        }
        let mut copies = asked.sources.iter().filter_map(|source| source.group.with_values(None));
        self.unchecked.contains_key(&id.namespace)
            || copies.any(|unchecked| self.groups.copies.has(&unchecked))
    }

    /// The keys for which a workload that waits for no one is the canary.
    fn canary_keys(&self, activity: &Activity, asked: &RolloutRequest) -> CanaryKeys {
        let is_fit = asked.urgency == Urgency::Ordinary && asked.canary_rank.is_some();
        let mut keys = asked.keys_to_prove.clone();
        keys.retain(|name, key, _| {
            let Some(source) = asked.sources.iter().find(|source| source.name == *name) else { return false };
            // A canary that is broken stays the canary for the sources that broke it, and takes on no other.
            let own_run = activity.reading(&source.group).and_then(|reading| reading.canary.as_ref());
            let is_canary_already = own_run.is_some_and(|run| run.stage != CanaryStage::Passed);
            (is_fit || is_canary_already) && !self.has_passed(&source.group, key)
        });
        keys
    }

    /// Changes one entry, and keeps the slots and the groups in step with it.
    fn update(&mut self, id: &WorkloadId, change: impl FnOnce(&mut Entry)) {
        let mut entry = self.entries.remove(id).unwrap_or_default();
        let (had_slot, was_queued) = (entry.has_slot(), entry.place_in_queue());
        let seen_before = entry.seen_as().clone();
        if let Some(request) = &entry.request {
            self.groups.link_request(id, entry.activity.wave, &request.asked, false);
        }

        change(&mut entry);

        if entry.has_slot() != had_slot {
            self.slots.set_taken(id, entry.has_slot());
        }
        if entry.place_in_queue() != was_queued {
            self.slots.requeue(id, was_queued, entry.place_in_queue());
        }
        entry.with_request = match entry.with_request() {
            Cow::Borrowed(_) => None,
            Cow::Owned(activity) => Some(Box::new(activity)),
        };
        // The workload's own request is not linked just now, so it is not among those that this outdates.
        self.outdated_requests.extend(self.groups.update(id, &seen_before, entry.seen_as()));
        if let Some(request) = &entry.request {
            self.groups.link_request(id, entry.activity.wave, &request.asked, true);
        }
        self.requests_by_namespace.set(&id.namespace, id.clone(), entry.request.is_some());
        if entry.request.is_some() || entry.activity != Activity::default() {
            self.entries.insert(id.clone(), entry);
        }
    }

    fn count_unchecked(&mut self, namespace: &str, one_more: bool) {
        let count = self.unchecked.entry(namespace.to_owned()).or_default();
        *count = if one_more { *count + 1 } else { count.saturating_sub(1) };
        if *count == 0 {
            self.unchecked.remove(namespace);
            self.outdated_requests.extend(self.requests_by_namespace.get(&namespace.to_owned()).cloned());
        }
    }
}
