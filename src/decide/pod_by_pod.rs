//! The next move of a pod-by-pod restart. It follows from the cluster alone, so a run that is killed
//! resumes, and two processes that drive one run pick the same pod.

use std::{cmp::Reverse, time::Duration};

use crate::{
    model::{Pod, PodReplacement, PodSet, Rollout, Time, show_duration},
    state::{Extra, Progress},
};

/// A pod that outstays its grace period by this much is on a node that no longer answers.
const OVERDUE: Duration = Duration::from_secs(30);
/// A pod that crashes is Ready for a moment at each start, so a failed run waits this long.
const RECOVERY: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum Move<'a> {
    AddPod,
    /// With how long the run has stood still.
    Evict(&'a Pod, Duration),
    Wait(String),
    /// Back to this many replicas.
    RemovePod(u32),
    /// Someone else has set the replica count, so it is theirs again.
    Yield(Extra),
    Fail(String),
    /// It has failed, and there is nothing left to tidy.
    Stay,
    /// It failed, but the pods have recovered since.
    Resume,
    Finish,
}

pub fn next_move<'a>(
    rollout: &Rollout,
    progress: &Progress,
    earlier: &PodSet,
    pods: &'a [Pod],
    timeout: Duration,
    now: Time,
) -> Move<'a> {
    let extra = progress.extra();
    if let Extra::AddedTo(before) = extra {
        if rollout.desired != before.saturating_add(1) {
            // Whoever put the count back would do so again.
            return Move::Yield(if rollout.desired == before { Extra::Without } else { Extra::Wanted });
        }
        if progress.failure.is_some() {
            return Move::RemovePod(before);
        }
    }

    let staying = || pods.iter().filter(|pod| !pod.terminating);
    let stale = || staying().filter(|pod| earlier.contains(pod) && !rollout.keeps(pod));
    let fresh = || staying().filter(|pod| !earlier.contains(pod));
    let deadlines = || pods.iter().filter_map(|pod| Some((pod, pod.deletion_deadline?)));
    let going = deadlines().find(|(_, by)| now < *by + OVERDUE || rollout.first_ordinal.is_some());
    let min_ready = Duration::from_secs(rollout.min_ready_seconds.into());
    let unavailable = fresh().find(|pod| {
        pod.ready_since
            .is_none_or(|since| !min_ready.is_zero() && now < since + min_ready + Duration::from_secs(1))
    });
    let present = staying().count()
        + deadlines()
            .filter(|(_, by)| now >= *by + OVERDUE && rollout.replacement != PodReplacement::Replicas)
            .count();
    let short = present < rollout.desired as usize;

    if progress.failure.is_some() {
        // Where the extra pod was the one that failed, its going is no recovery.
        let recovered = extra == Extra::Without
            && rollout.replacement != PodReplacement::Replicas
            && fresh().count() > 0
            && fresh().all(|pod| pod.ready_since.is_some_and(|since| now >= since + RECOVERY));
        let steady = going.is_none() && unavailable.is_none() && !short;
        return if steady && (recovered || stale().count() == 0) { Move::Resume } else { Move::Stay };
    }
    if let Some(cause) = fresh().find_map(Pod::failure) {
        return Move::Fail(cause);
    }

    let moments = fresh()
        .map(|pod| pod.ready_since.map_or(pod.created, |since| since + min_ready))
        .chain(deadlines().map(|(_, by)| by));
    let idle = now.since(moments.fold(progress.since, Time::max));
    let wait = |what: String| match idle >= timeout {
        true => Move::Fail(format!("it waited {} for {what}", show_duration(timeout))),
        false => Move::Wait(what),
    };
    let next = stale().min_by_key(|pod| {
        (
            pod.ready_since.is_some(),
            Reverse(pod.ordinal().filter(|_| rollout.first_ordinal.is_some())),
            pod.created,
            &pod.name,
        )
    });
    // A StatefulSet makes no successor while another of its pods is not Ready.
    let is_in_the_way = next.is_some_and(|pod| pod.ready_since.is_none()) && rollout.first_ordinal.is_some();
    match (going, unavailable, next, extra) {
        (Some((pod, _)), ..) => wait(format!("pod {} to go", pod.name)),
        (_, Some(pod), ..) if !is_in_the_way => wait(format!("pod {} to be Ready", pod.name)),
        _ if short && !is_in_the_way => wait("the next pod to be created".into()),
        (.., Some(pod), Extra::Wanted | Extra::Removed) if pod.ready_since.is_some() => Move::AddPod,
        (.., Some(pod), _) => Move::Evict(pod, idle),
        (.., Extra::AddedTo(before)) => Move::RemovePod(before),
        _ => Move::Finish,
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
            Move::Evict(pod, _) => pod.name.clone(),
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
        assert!(matches!(next(&progress), Move::Stay));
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
        assert!(matches!((next(359), next(360)), (Move::Stay, Move::Resume)));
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
        assert_eq!([next(2), next(1), next(5)], ["RemovePod(1)", "Yield(Without)", "Yield(Wanted)"]);
    }
}
