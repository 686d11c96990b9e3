//! Chooses the next move of a pod-by-pod restart.
//!
//! The move follows from the cluster's state alone. So a run that is killed can be resumed, and two
//! processes that drive the same run pick the same pod.

use std::{cmp::Reverse, time::Duration};

use super::health::{OBSTACLE_GRACE, POD_NOT_CREATED};
use crate::{
    model::{Pod, PodReplacement, PodSet, Rollout, Time, show_duration},
    state::{Extra, Progress},
};

/// A crashing pod is Ready for a moment at each start. So a failed run resumes only once its new pods
/// have been Ready for this long.
const RECOVERY_TIME: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum Move {
    /// Raise the replica count by one, so that the number of Ready pods does not drop.
    AddReplica,
    /// Evict this pod. The run has stood still for `idle`.
    Evict {
        pod: Box<Pod>,
        idle: Duration,
    },
    /// Wait for this, up to the timeout.
    Wait(String),
    /// Wait without a timeout, since the configuration is not what is in the way.
    Blocked(String),
    /// Put the replica count back to this.
    RemoveReplica(u32),
    /// Someone else has set the replica count. Leave it to them, and go on with this [`Extra`].
    YieldReplicas(Extra),
    Fail(String),
    /// The run has failed, and its pods have not recovered.
    StayFailed,
    /// The run had failed, but its pods have recovered.
    Resume,
    Finish,
}

/// `old_pods` are those that the run has to replace, and `pods` are all that the workload has now.
pub fn next_move(
    rollout: &Rollout,
    progress: &Progress,
    old_pods: &PodSet,
    pods: &[Pod],
    timeout: Duration,
    now: Time,
) -> Move {
    let extra = progress.extra();
    if let Extra::AddedTo(before) = extra {
        if rollout.desired == before {
            // Whoever put the count back, such as Argo CD's self-heal, would do so again.
            return Move::YieldReplicas(Extra::Without);
        }
        if rollout.desired != before.saturating_add(1) {
            return Move::YieldReplicas(Extra::Wanted);
        }
        if progress.failure.is_some() {
            return Move::RemoveReplica(before);
        }
    }

    let pods = Pods::sort(rollout, old_pods, pods, now);
    if progress.failure.is_some() {
        return if pods.have_recovered(extra) { Move::Resume } else { Move::StayFailed };
    }
    if let Some(cause) = pods.new.iter().find_map(|pod| pod.failure()) {
        return Move::Fail(cause);
    }

    let idle = now.since(pods.last_advance().max(progress.since));
    match pods.awaited() {
        Some(Awaited::DeadNode(reason)) => return Move::Blocked(reason),
        Some(Awaited::Obstacle { reason, .. })
            if idle >= OBSTACLE_GRACE.min(timeout) || progress.blocked.is_some() =>
        {
            return Move::Blocked(reason);
        }
        Some(Awaited::Obstacle { what, .. }) => return Move::Wait(what),
        // The time for which the run was blocked does not count.
        Some(Awaited::Event(what)) if idle >= timeout && progress.blocked.is_none() => {
            return Move::Fail(format!("it waited {} for {what}", show_duration(timeout)));
        }
        Some(Awaited::Event(what)) => return Move::Wait(what),
        None => {}
    }

    let Some(pod) = pods.next_to_evict() else {
        return match extra {
            Extra::AddedTo(before) => Move::RemoveReplica(before),
            Extra::Without | Extra::Wanted | Extra::Removed => Move::Finish,
        };
    };
    // A pod that is not Ready serves nothing, so it needs no stand-in.
    if matches!(extra, Extra::Wanted | Extra::Removed) && pod.ready_since.is_some() {
        return Move::AddReplica;
    }
    Move::Evict { pod: Box::new(pod.clone()), idle }
}

/// What has to happen before the next eviction.
enum Awaited {
    Event(String),
    DeadNode(String),
    /// If `what` does not happen soon, `reason` is the cause, and not the configuration.
    Obstacle {
        what: String,
        reason: String,
    },
}

/// A workload's pods, sorted by their part in the run.
struct Pods<'a> {
    rollout: &'a Rollout,
    now: Time,
    /// The old pods that are still to be evicted.
    stale: Vec<&'a Pod>,
    /// The number of old pods that a partition keeps.
    kept: usize,
    /// The pods that were created since the run began.
    new: Vec<&'a Pod>,
    /// The pods that are being deleted.
    leaving: Vec<&'a Pod>,
}

impl<'a> Pods<'a> {
    fn sort(rollout: &'a Rollout, old_pods: &PodSet, pods: &'a [Pod], now: Time) -> Pods<'a> {
        let staying = pods.iter().filter(|pod| !pod.terminating);
        let (old, new): (Vec<_>, Vec<_>) = staying.partition(|pod| old_pods.contains(pod));
        let (kept, stale) = rollout.split_at_partition(old);
        let leaving = pods.iter().filter(|pod| pod.deletion_deadline.is_some()).collect();
        Pods { rollout, now, stale, kept: kept.len(), new, leaving }
    }

    /// Pods that are not Ready go first. Then a StatefulSet goes from its highest ordinal down, as its
    /// own controller does, and any other kind from its oldest pod.
    fn next_to_evict(&self) -> Option<&'a Pod> {
        self.stale.iter().copied().min_by_key(|pod| {
            let ordinal = if self.is_stateful_set() { pod.ordinal() } else { None };
            (pod.ready_since.is_some(), Reverse(ordinal), pod.created, &pod.name)
        })
    }

    fn awaited(&self) -> Option<Awaited> {
        if let Some(pod) = self.pod_still_leaving() {
            return Some(self.awaiting(pod, "to go"));
        }
        // A StatefulSet creates no pod while another is not Ready, so that one must not wait its turn.
        if self.is_stateful_set() && self.next_to_evict().is_some_and(|pod| pod.ready_since.is_none()) {
            return None;
        }
        if let Some(pod) = self.unavailable_successor() {
            return Some(self.awaiting(pod, "to be Ready"));
        }
        if self.is_a_pod_missing() {
            return Some(Awaited::Obstacle {
                what: "the next pod to be created".into(),
                reason: POD_NOT_CREATED.into(),
            });
        }
        None
    }

    fn awaiting(&self, pod: &Pod, what: &str) -> Awaited {
        if let Some(message) = pod.dead_node_message(self.now) {
            return Awaited::DeadNode(format!("{message}; repair or delete that node"));
        }
        let what = format!("pod {} {what}", pod.name);
        match pod.obstacle() {
            Some(reason) => Awaited::Obstacle { what, reason },
            None => Awaited::Event(what),
        }
    }

    /// A pod on a dead node never goes. Only a StatefulSet has to wait for it, as it needs the name.
    fn pod_still_leaving(&self) -> Option<&'a Pod> {
        self.leaving.iter().copied().find(|pod| self.is_stateful_set() || !self.is_stuck(pod))
    }

    fn is_stuck(&self, leaving: &Pod) -> bool {
        leaving.is_overdue(self.now) || leaving.is_on_dead_node(self.now)
    }

    fn unavailable_successor(&self) -> Option<&'a Pod> {
        // A DaemonSet's pod on a dead node will not start, and no other node can stand in for it.
        let can_start = |pod: &Pod| !(self.rollout.one_pod_per_node && pod.is_on_dead_node(self.now));
        self.new.iter().copied().find(|pod| can_start(pod) && !self.is_available(pod))
    }

    fn is_available(&self, pod: &Pod) -> bool {
        let Some(ready_since) = pod.ready_since else {
            return false;
        };
        // `ready_since` is rounded down to a whole second.
        self.min_ready().is_zero() || self.now >= ready_since + self.min_ready() + Duration::from_secs(1)
    }

    fn is_a_pod_missing(&self) -> bool {
        let mut present = self.stale.len() + self.kept + self.new.len();
        // A ReplicaSet replaces a pod that is stuck in deletion. Other kinds may keep its place for it.
        if self.rollout.replacement != PodReplacement::Replicas {
            present += self.leaving.iter().filter(|pod| self.is_stuck(pod)).count();
        }
        present < self.rollout.desired as usize
    }

    /// Whether a failed run can go on, or finish.
    fn have_recovered(&self, extra: Extra) -> bool {
        if self.pod_still_leaving().is_some()
            || self.unavailable_successor().is_some()
            || self.is_a_pod_missing()
        {
            return false;
        }
        if self.stale.is_empty() {
            return true;
        }
        // If the extra pod was the one that failed, it has been removed, and its absence proves nothing.
        let had_no_extra_pod =
            extra == Extra::Without && self.rollout.replacement != PodReplacement::Replicas;
        let has_stayed_ready =
            |pod: &&Pod| pod.ready_since.is_some_and(|since| self.now >= since + RECOVERY_TIME);
        had_no_extra_pod && !self.new.is_empty() && self.new.iter().all(has_stayed_ready)
    }

    /// The latest time at which a pod was created or became available, or is due to be gone.
    fn last_advance(&self) -> Time {
        let arrivals =
            self.new.iter().map(|pod| pod.ready_since.map_or(pod.created, |since| since + self.min_ready()));
        let departures = self.leaving.iter().filter_map(|pod| pod.deletion_deadline);
        arrivals.chain(departures).max().unwrap_or_default()
    }

    fn min_ready(&self) -> Duration {
        Duration::from_secs(self.rollout.min_ready_seconds.into())
    }

    fn is_stateful_set(&self) -> bool {
        self.rollout.first_ordinal.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{Author, Task};

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    /// The run began at 100 s, and pods from before then are stale.
    fn pod(name: &str, created: u64, ready: Option<u64>) -> Pod {
        Pod {
            name: name.into(),
            uid: name.into(),
            created: at(created),
            ready_since: ready.map(at),
            ..Pod::default()
        }
    }

    fn next(rollout: Rollout, extra: Extra, pods: &[Pod], now: u64) -> String {
        let earlier = PodSet::of(pods.iter().filter(|pod| pod.created < at(100)));
        let progress =
            Progress::new("", Author::Command, Task::Evict { pods: earlier.clone(), extra }, at(100));
        match next_move(&rollout, &progress, &earlier, pods, Duration::from_secs(600), at(now)) {
            Move::Evict { pod, .. } => pod.name,
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_stateful_set_goes_unready_first_then_from_the_top_down_to_its_partition() {
        let rollout = Rollout { desired: 3, first_ordinal: Some(9), ..Rollout::default() };
        let next = |pods: [Pod; 3]| next(rollout, Extra::Without, &pods, 200);
        assert_eq!(next([pod("db-8", 1, None), pod("db-9", 2, None), pod("db-10", 3, Some(3))]), "db-9");
        assert_eq!(
            next([pod("db-8", 1, Some(1)), pod("db-9", 2, Some(2)), pod("db-10", 3, Some(3))]),
            "db-10"
        );
        assert_eq!(
            next([pod("db-8", 1, Some(1)), pod("db-9", 110, Some(111)), pod("db-10", 101, Some(102))]),
            "Finish"
        );
    }

    #[test]
    fn a_successor_gets_its_minimum_time_and_no_more_than_the_timeout() {
        let rollout = Rollout { desired: 2, min_ready_seconds: 30, ..Rollout::default() };
        let next = |ready, now| {
            next(rollout, Extra::Without, &[pod("old", 1, Some(1)), pod("new", 110, ready)], now)
        };
        assert!(next(Some(120), 149).starts_with("Wait"));
        assert_eq!(next(Some(120), 151), "old");
        assert!(next(None, 709).starts_with("Wait") && next(None, 710).starts_with("Fail"));
    }

    #[test]
    fn a_run_that_failed_on_a_pod_that_will_not_go_stays_failed() {
        let rollout = Rollout { desired: 2, first_ordinal: Some(0), ..Rollout::default() };
        let stuck = Pod { terminating: true, deletion_deadline: Some(at(130)), ..pod("db-0", 1, None) };
        let (earlier, pods) = (PodSet::of([&stuck]), [stuck, pod("db-1", 110, Some(111))]);
        let mut progress = Progress::new(
            "",
            Author::Operator,
            Task::Evict { pods: earlier.clone(), extra: Extra::Without },
            at(100),
        );
        let next = |progress: &Progress| {
            next_move(&rollout, progress, &earlier, &pods, Duration::from_secs(600), at(800))
        };
        let Move::Fail(cause) = next(&progress) else { panic!("{:?}", next(&progress)) };
        progress.failure = Some(cause);
        assert!(matches!(next(&progress), Move::StayFailed));
    }

    #[test]
    fn a_failed_run_resumes_only_once_its_successor_has_stayed_ready() {
        let rollout = Rollout { desired: 2, ..Rollout::default() };
        let pods = [pod("old", 1, Some(1)), pod("new", 110, Some(300))];
        let earlier = PodSet::of(&pods[..1]);
        let task = Task::Evict { pods: earlier.clone(), extra: Extra::Without };
        let mut progress = Progress::new("", Author::Operator, task, at(100));
        progress.failure = Some("it crashed".into());
        let next = |now| next_move(&rollout, &progress, &earlier, &pods, Duration::MAX, at(now));
        assert!(matches!((next(359), next(360)), (Move::StayFailed, Move::Resume)));
    }

    #[test]
    fn a_partition_by_count_keeps_that_many_old_pods() {
        let mut rollout = Rollout { desired: 3, ..Rollout::default() };
        rollout.count_partition.pods = 2;
        let next =
            |third| next(rollout, Extra::Without, &[pod("a", 1, Some(1)), pod("b", 2, Some(2)), third], 200);
        assert_eq!(next(pod("c", 3, Some(3))), "c");
        assert_eq!(next(pod("d", 110, Some(110))), "Finish");
    }

    /// No kubelet reports on the pod.
    fn on_dead_node(pod: Pod) -> Pod {
        Pod { node: Some("node-2".into()), kubelet_answers: false, ready_since: None, ..pod }
    }

    #[test]
    fn a_daemon_set_goes_on_past_a_dead_node() {
        let rollout = Rollout { desired: 2, one_pod_per_node: true, ..Rollout::default() };
        let leaving = Pod { terminating: true, deletion_deadline: Some(at(900)), ..pod("a", 1, None) };
        for dead in [leaving, pod("never-started", 110, None)] {
            assert_eq!(next(rollout, Extra::Without, &[on_dead_node(dead), pod("b", 2, Some(2))], 200), "b");
        }
    }

    #[test]
    fn a_dead_node_blocks_a_stateful_set_and_never_fails_it() {
        let rollout = Rollout { desired: 2, first_ordinal: Some(0), ..Rollout::default() };
        let leaving = Pod { terminating: true, deletion_deadline: Some(at(130)), ..pod("db-1", 1, None) };
        let next = next(rollout, Extra::Without, &[pod("db-0", 1, Some(1)), on_dead_node(leaving)], 9000);
        assert!(next.starts_with("Blocked") && next.contains("node-2"), "{next}");
    }

    #[test]
    fn a_replica_count_that_someone_else_set_is_theirs() {
        let next = |desired| {
            next(
                Rollout { desired, ..Rollout::default() },
                Extra::AddedTo(1),
                &[pod("a", 110, Some(110)), pod("b", 110, Some(110))],
                200,
            )
        };
        assert_eq!(
            [next(2), next(1), next(5)],
            ["RemoveReplica(1)", "YieldReplicas(Without)", "YieldReplicas(Wanted)"]
        );
    }
}
