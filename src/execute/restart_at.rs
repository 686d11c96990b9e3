//! Carries out [`Plan::RestartAt`](crate::decide::Plan): sets an Argo Rollout's `spec.restartAt`, and
//! follows the pods until the old ones are gone.
//!
//! Argo evicts the pods and leaves the template alone, so an aborted update stays aborted and a paused
//! one stays at its step. But Argo does not report a PDB that refuses it, evicts nothing while too few
//! pods are available, and ignores the pods of a `workloadRef`. So freshen follows the pods as in a
//! pod-by-pod restart, and itself evicts those that Argo leaves.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{Run, Step, run::collection_of};
use crate::{
    cluster::Error,
    decide::{Move, next_move},
    model::{Pod, PodReplacement, PodSet, Rollout, Time},
    state::Progress,
};

/// Argo gets this long to evict a pod once nothing else is in the way.
const ARGOS_TURN: Duration = Duration::from_secs(10);

impl Run<'_> {
    pub(super) async fn restart_through_argo(
        &mut self,
        progress: &Progress,
        at: Time,
        timeout: Duration,
    ) -> Result<Step, Error> {
        let next = self.next_move_beside_argo(progress, at, timeout);
        let is_going_on = matches!(next, Move::Wait(_) | Move::Evict { .. } | Move::Blocked(_));
        if is_going_on && self.next_pod_for_argo(at).is_some() && !self.has_restart_at(at) {
            self.set_restart_at(progress, at).await?;
        }
        self.make_move(progress, next).await
    }

    pub(super) fn next_move_beside_argo(&self, progress: &Progress, at: Time, timeout: Duration) -> Move {
        let mut rollout = self.workload.rollout;
        if let Some(holder) = &self.workload.template_holder {
            rollout.desired = rollout.desired.saturating_add(holder.desired);
            rollout.min_ready_seconds = rollout.min_ready_seconds.max(holder.min_ready_seconds);
        }
        let old_pods = old_pods(at);
        let pods = pods_that_count(&rollout, &old_pods, &self.pods);
        let next = next_move(&rollout, progress, &old_pods, &pods, timeout, self.cluster.now());
        let Move::Evict { pod, idle } = &next else {
            return next;
        };
        // A pod that is not Ready goes at once. So does a `workloadRef`'s pod, once Argo is done.
        let (Some(_), Some(argos_pod)) = (pod.ready_since, self.next_pod_for_argo(at)) else {
            return next;
        };
        if *idle < ARGOS_TURN && progress.blocked.is_none() {
            return Move::Wait(format!("Argo Rollouts to evict pod {}", argos_pod.name));
        }
        Move::Evict { pod: Box::new(argos_pod.clone()), idle: *idle }
    }

    /// Argo goes through the pods by name. freshen picks the same one, so that only one pod goes even
    /// if both act at the same moment.
    fn next_pod_for_argo(&self, at: Time) -> Option<&Pod> {
        let old_pods = old_pods(at);
        let is_left =
            |pod: &&Pod| pod.belongs_to_argo_rollout() && !pod.terminating && old_pods.contains(pod);
        self.pods.iter().filter(is_left).min_by_key(|pod| &pod.name)
    }

    fn has_restart_at(&self, at: Time) -> bool {
        let rollout = self.raw_argo_rollout.as_ref().unwrap_or(&self.raw);
        Time::deserialize(&rollout["spec"]["restartAt"]).is_ok_and(|set| set >= whole_seconds(at))
    }

    async fn set_restart_at(&mut self, progress: &Progress, at: Time) -> Result<(), Error> {
        let patch = json!({"spec": {"restartAt": whole_seconds(at).to_string()}});
        let Some(rollout) = &self.workload.argo_rollout else {
            return self.write(Some(progress.clone()), patch).await;
        };
        let IgnoredAny = self.cluster.patch(&collection_of(rollout), &rollout.name, &patch).await?;
        Ok(())
    }
}

/// The pods that Argo evicts for a `restartAt` of `at`.
pub(super) fn old_pods(at: Time) -> PodSet {
    PodSet::created_before(whole_seconds(at))
}

/// Argo keeps the pods of an aborted update for `abortScaleDownDelaySeconds`, and their successors are
/// likely to fail as they did. That says nothing about the configuration, so the run leaves those out.
fn pods_that_count(rollout: &Rollout, old_pods: &PodSet, pods: &[Pod]) -> Vec<Pod> {
    let has_aborted_update = rollout.replacement == PodReplacement::Aborted && !rollout.is_promoted;
    let is_aborted =
        |pod: &Pod| has_aborted_update && pod.belongs_to_argo_rollout() && !rollout.is_outdated(pod);
    pods.iter().filter(|pod| old_pods.contains(pod) || !is_aborted(pod)).cloned().collect()
}

/// Kubernetes stores times without fractions of a second.
fn whole_seconds(time: Time) -> Time {
    Time::default() + Duration::from_secs(time.since(Time::default()).as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Digest;

    #[test]
    fn the_successors_of_an_aborted_update_are_left_out_of_the_run() {
        let at = |seconds| Time::default() + Duration::from_secs(seconds);
        let pod = |name: &str, revision: &str, created| Pod {
            name: name.into(),
            created: at(created),
            labels: [("rollouts-pod-template-hash".into(), revision.into())].into(),
            ..Pod::default()
        };
        let pods = [pod("old", "update", 1), pod("new", "update", 110), pod("stable", "stable", 110)];
        let counted = |replacement| {
            let rollout =
                Rollout { replacement, latest_revision: Some(Digest::of(["update"])), ..Rollout::default() };
            let counted = pods_that_count(&rollout, &old_pods(at(100)), &pods);
            counted.into_iter().map(|pod| pod.name).collect::<Vec<_>>()
        };
        assert_eq!(counted(PodReplacement::Aborted), ["old", "stable"]);
        assert_eq!(counted(PodReplacement::Template), ["old", "new", "stable"]);
    }
}
