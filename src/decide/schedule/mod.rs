//! The gates that span workloads: the canary, and the limit on rollouts at a time.
//!
//! kube-runtime's queue orders reconciles, not rollouts, and knows nothing of one object waiting for
//! another. So a workload whose own gates are open files a [`RolloutRequest`] here. The scheduler answers
//! it and names the workloads whose answer has changed, which are then reconciled again.
//!
//! Everything that the scheduler goes by comes from the workloads' records and statuses, so a new leader
//! reaches the same answers. It does no I/O.

mod canaries;
mod slots;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use canaries::Canaries;
use slots::{Priority, Slots};

use crate::{
    model::{Digest, RolloutStrategy, SourceRef, Time, WorkloadId},
    state::{CanaryKeys, CanaryStage, CanaryState},
};

/// A request waits at most this long for the reconciles that were due before it, as their reads may hang.
const MAX_WAIT_FOR_OTHER_READERS: Duration = Duration::from_secs(1);

/// A restart that is due, and that the workload's own gates have let through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RolloutRequest {
    pub change: Digest,
    pub since: Time,
    /// The changed keys that call for a canary.
    pub shared_keys: CanaryKeys,
    /// The change is approved or a repair. It waits for no canary, and gets the next slot.
    pub urgent: bool,
    /// `None` if the workload is not fit to be a canary.
    pub canary_rank: Option<CanaryRank>,
}

/// The lowest rank is the best canary: the gentlest strategy, and of those the fewest replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CanaryRank {
    pub strategy: RolloutStrategy,
    pub replicas: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScheduleDecision {
    /// The workload has a slot. It is the canary for these keys, if there are any.
    Go(CanaryKeys),
    Wait(Wait),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    Slot,
    /// This canary is trying the change.
    Canary(WorkloadId),
    /// This canary failed on earlier values, and has to succeed on the new ones.
    CanaryRetry(WorkloadId),
    Halted {
        canary: WorkloadId,
        source: SourceRef,
    },
}

/// What a workload means for the others, whether or not it has a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// A restart or surge of freshen's is under way, and takes a slot.
    pub rolling: bool,
    pub canary: Option<CanaryState>,
    /// The workload has a record that this process has not checked yet. It may turn out to be a canary
    /// whose record an undo replaced, so no new canary is chosen in its namespace until then.
    pub unchecked: bool,
}

#[derive(Default)]
struct Entry {
    activity: Activity,
    request: Option<Box<Request>>,
}

struct Request {
    asked: RolloutRequest,
    answer: Option<ScheduleDecision>,
    /// The keys that the workload has been chosen to try, also while it waits for a slot.
    chosen_for: CanaryKeys,
    /// Its place in the queue for a slot, if it is in that queue.
    queued: Option<Priority>,
}

impl Entry {
    fn is_granted(&self) -> bool {
        self.request.as_ref().is_some_and(|request| matches!(request.answer, Some(ScheduleDecision::Go(_))))
    }

    /// A slot is taken from the moment that it is granted, before the patch is sent.
    fn has_slot(&self) -> bool {
        self.activity.rolling || self.is_granted()
    }

    /// The keys that the workload holds the other readers back on, or has cleared for them.
    fn canary_states(&self) -> Vec<CanaryState> {
        let mut states = Vec::new();
        if let Some(mut recorded) = self.activity.canary.clone() {
            // A failed canary that asks for a restart is about to try newer values.
            if recorded.stage == CanaryStage::Failed && self.request.is_some() {
                recorded.stage = CanaryStage::Retrying;
            }
            states.push(recorded);
        }
        if let Some(request) = &self.request
            && !request.chosen_for.is_empty()
        {
            states.push(CanaryState { stage: CanaryStage::Running, keys: request.chosen_for.clone() });
        }
        states
    }
}

pub struct Scheduler {
    /// Only the workloads that mean something for the others.
    entries: BTreeMap<WorkloadId, Entry>,
    canaries: Canaries,
    slots: Slots,
    /// Requests that have not been looked at yet, and when the oldest of them came.
    new_requests: BTreeSet<WorkloadId>,
    oldest_new_request: Option<Time>,
    /// Requests to look at again, because a canary on their source has moved on.
    outdated_requests: BTreeSet<WorkloadId>,
    /// When each workload's next reconcile is due, for those that may file a request then.
    expected: BTreeMap<WorkloadId, Time>,
    expected_by_time: BTreeSet<(Time, WorkloadId)>,
    /// How many workloads of each namespace are [`Activity::unchecked`].
    unchecked: BTreeMap<String, usize>,
    /// Whether anyone was waiting for a slot after the last run.
    had_waiters: bool,
}

impl Scheduler {
    /// `max_concurrent` is 0 for no limit.
    pub fn new(max_concurrent: usize) -> Scheduler {
        Scheduler {
            entries: BTreeMap::new(),
            canaries: Canaries::default(),
            slots: Slots::new(max_concurrent),
            new_requests: BTreeSet::new(),
            oldest_new_request: None,
            outdated_requests: BTreeSet::new(),
            expected: BTreeMap::new(),
            expected_by_time: BTreeSet::new(),
            unchecked: BTreeMap::new(),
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

    /// The canary that the workload would have to wait for, if it asked to restart on these keys.
    pub fn canary_ahead_of(&self, id: &WorkloadId, keys: &CanaryKeys) -> Option<Wait> {
        self.canaries.wait_for(id, keys)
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
        self.update(id, |entry| entry.activity = activity);
    }

    /// Files or withdraws the workload's request. A slot that was granted lasts while the change is the same.
    pub fn set_request(&mut self, id: &WorkloadId, asked: Option<RolloutRequest>, now: Time) {
        let entry = self.entries.get(id);
        let filed = entry.and_then(|entry| entry.request.as_ref()).map(|request| &request.asked);
        let same_change = filed.map(|filed| filed.change) == asked.as_ref().map(|asked| asked.change);
        if filed == asked.as_ref() || (same_change && entry.is_some_and(Entry::is_granted)) {
            return;
        }
        if let Some(filed) = filed {
            self.canaries.remove_request(id, &filed.shared_keys);
        }
        self.new_requests.remove(id);
        let Some(asked) = asked else {
            self.update(id, |entry| entry.request = None);
            return;
        };

        self.canaries.add_request(id, &asked.shared_keys);
        if self.slots.is_unlimited() && asked.shared_keys.is_empty() {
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
            if all_are_heard || now >= oldest + MAX_WAIT_FOR_OTHER_READERS {
                self.outdated_requests.append(&mut self.new_requests);
                self.oldest_new_request = None;
            }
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
            self.update(&id, grant);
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
            if !entry.is_granted() && !self.new_requests.contains(&id) {
                let RolloutRequest { urgent, canary_rank, .. } = request.asked;
                ranked.push(((!urgent, canary_rank.is_none(), canary_rank), id));
            }
        }
        ranked.sort();
        ranked.into_iter().map(|(_, id)| id).collect()
    }

    /// Holds one request behind a canary, or puts it in the queue for a slot.
    fn evaluate(&mut self, id: &WorkloadId) {
        let Some(entry) = self.entries.get(id) else { return };
        let Some(request) = &entry.request else { return };
        let asked = &request.asked;
        if !asked.urgent && !asked.shared_keys.is_empty() {
            let wait = self.canaries.wait_for(id, &asked.shared_keys);
            if wait.is_some() || self.unchecked.contains_key(&id.namespace) {
                self.update(id, |entry| hold(entry, wait));
                return;
            }
        }

        // A canary that is broken stays the canary for the sources that broke it, and takes on no other.
        let is_fit = !asked.urgent && asked.canary_rank.is_some();
        let mut chosen_for = asked.shared_keys.clone();
        chosen_for.retain(|source, key, value| {
            let is_canary_already = entry.activity.canary.as_ref().is_some_and(|own| own.is_open_on(source));
            (is_fit || is_canary_already) && !self.canaries.has_passed(id, source, key, value)
        });
        let priority = Priority::new(asked, !chosen_for.is_empty());
        self.update(id, |entry| {
            if let Some(request) = &mut entry.request {
                request.chosen_for = chosen_for;
                request.answer = Some(ScheduleDecision::Wait(Wait::Slot));
                request.queued = Some(priority);
            }
            // A workload that is rolling already has its slot.
            if entry.activity.rolling {
                grant(entry);
            }
        });
    }

    /// Changes one entry, and keeps the slots and the canaries in step with it.
    fn update(&mut self, id: &WorkloadId, change: impl FnOnce(&mut Entry)) {
        let mut entry = self.entries.remove(id).unwrap_or_default();
        let place =
            |entry: &Entry| (entry.has_slot(), entry.request.as_ref().and_then(|request| request.queued));
        let (had_slot, was_queued) = place(&entry);
        let canary_states_before = entry.canary_states();

        change(&mut entry);

        let (has_slot, is_queued) = place(&entry);
        if has_slot != had_slot {
            self.slots.set_taken(id, has_slot);
        }
        if is_queued != was_queued {
            self.slots.requeue(id, was_queued, is_queued);
        }
        let canary_states = entry.canary_states();
        if canary_states != canary_states_before {
            let affected = self.canaries.set(id, &canary_states_before, canary_states);
            self.outdated_requests.extend(affected);
        }
        if entry.request.is_some() || entry.activity != Activity::default() {
            self.entries.insert(id.clone(), entry);
        }
    }

    fn count_unchecked(&mut self, namespace: &str, one_more: bool) {
        let count = self.unchecked.entry(namespace.to_owned()).or_default();
        *count = if one_more { *count + 1 } else { count.saturating_sub(1) };
        if *count == 0 {
            self.unchecked.remove(namespace);
            self.outdated_requests.extend(self.canaries.requests_in(namespace));
        }
    }
}

fn grant(entry: &mut Entry) {
    if let Some(request) = &mut entry.request {
        request.answer = Some(ScheduleDecision::Go(request.chosen_for.clone()));
        request.queued = None;
    }
}

fn hold(entry: &mut Entry, wait: Option<Wait>) {
    if let Some(request) = &mut entry.request {
        request.answer = wait.map(ScheduleDecision::Wait);
        request.chosen_for = CanaryKeys::default();
        request.queued = None;
    }
}
