//! Waits until a workload's own controller has rolled out the template that `freshen restart` gave it.

use super::{Run, Step};
use crate::{
    cluster::Error,
    model::{PauseReason, Pod, PodSet, Time, WorkloadObject, join_truncated},
    state::Progress,
};

impl Run<'_> {
    pub(super) async fn await_rollout(
        &mut self,
        progress: &Progress,
        old_pods: &PodSet,
    ) -> Result<Step, Error> {
        let now = self.cluster.now();
        if let Some(pod) = pod_in_the_way(&self.workload, old_pods, &self.pods) {
            self.cluster.delete_pod(&self.workload.id.namespace, pod).await?;
            return Ok(Step::Moved);
        }
        let is_reverted = !self.workload.has_restarted_at(&self.raw["spec"], progress.since);
        match state_of_rollout(&self.workload, old_pods, &self.pods, is_reverted, now) {
            waiting @ Step::Waiting(_) => Ok(waiting),
            outcome => self.finish(outcome).await,
        }
    }
}

/// A StatefulSet goes no further while one of its pods is failing, even an old one that the restart
/// would mend.
fn pod_in_the_way<'a>(workload: &WorkloadObject, old_pods: &PodSet, pods: &'a [Pod]) -> Option<&'a Pod> {
    let rollout = workload.rollout;
    if !rollout.observed {
        return None;
    }
    pods.iter().find(|pod| {
        !pod.terminating && old_pods.contains(pod) && pod.failure().is_some() && rollout.reaches(pod)
    })
}

/// `is_reverted` is whether the template has lost the restart's annotation.
fn state_of_rollout(
    workload: &WorkloadObject,
    old_pods: &PodSet,
    pods: &[Pod],
    is_reverted: bool,
    now: Time,
) -> Step {
    let rollout = workload.rollout;
    let dead_nodes: Vec<_> = pods.iter().filter_map(|pod| pod.dead_node_message(now)).collect();
    let live = pods.iter().filter(|pod| !pod.terminating && !pod.is_on_dead_node(now));
    let (old, new): (Vec<_>, Vec<_>) = live.partition(|pod| old_pods.contains(pod));
    if let Some(cause) = rollout.failure(new.iter().copied()) {
        return Step::Failed(cause);
    }

    // The controller's word is not enough. After a revert it reports a complete rollout too.
    let (_, left) = rollout.split_at_partition(old);
    let controller_is_done = rollout.is_complete() || rollout.pause == Some(PauseReason::Partition);
    if controller_is_done && left.is_empty() {
        return Step::Done;
    }
    let names = join_truncated(left.iter().map(|pod| &pod.name));
    if !left.is_empty() && left.iter().all(|pod| workload.is_retiring(pod)) {
        return Step::Waiting(format!(
            "its controller to remove the pods of the previous revision ({names})"
        ));
    }
    if controller_is_done && is_reverted {
        return Step::Failed(format!(
            "something reverted its pod template, and the old pods are still there ({names}); if an operator or a GitOps \
             tool owns the template, have it set the annotation freshen.dev/strategy: evict on the workload"
        ));
    }
    if controller_is_done {
        return Step::Waiting(format!("the old pods to be replaced ({names})"));
    }

    // A DaemonSet never completes while it counts a dead node, and nothing can be done for that node.
    let is_done_on_live_nodes = rollout.one_pod_per_node
        && !dead_nodes.is_empty()
        && left.is_empty()
        && new.iter().all(|pod| pod.ready_since.is_some())
        && new.len() + dead_nodes.len() >= rollout.desired as usize;
    if is_done_on_live_nodes {
        return Step::Done;
    }
    let counts = format!("{} of {} pods updated", rollout.updated, rollout.desired);
    Step::Waiting(match dead_nodes.first() {
        Some(dead_node) => format!("its rollout ({counts}; {dead_node})"),
        None if rollout.pause == Some(PauseReason::Step) => {
            format!("its rollout ({counts}; paused at a step)")
        }
        None => format!("its rollout ({counts})"),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{Object, Rollout, kinds};

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    /// The restart began at 100 s.
    fn pod(name: &str, created: u64) -> Pod {
        Pod { name: name.into(), created: at(created), ready_since: Some(at(created)), ..Pod::default() }
    }

    fn state(rollout: Rollout, pods: &[Pod], is_reverted: bool) -> Step {
        let mut workload = WorkloadObject::reduce(&kinds::DEPLOYMENT, &Object::default());
        workload.rollout = rollout;
        state_of_rollout(&workload, &PodSet::created_before(at(100)), pods, is_reverted, at(200))
    }

    #[test]
    fn a_complete_rollout_is_not_done_while_an_old_pod_runs() {
        let complete =
            Rollout { observed: true, desired: 1, total: 1, updated: 1, available: 1, ..Rollout::default() };
        assert!(
            matches!(state(complete, &[pod("old", 1)], false), Step::Waiting(what) if what.contains("(old)"))
        );
        assert!(
            matches!(state(complete, &[pod("old", 1)], true), Step::Failed(why) if why.contains("reverted"))
        );
        // The revert came too late to keep an old pod.
        assert_eq!(state(complete, &[pod("new", 110)], true), Step::Done);
    }

    #[test]
    fn a_daemon_set_is_done_once_every_live_node_has_a_new_pod() {
        let rollout =
            Rollout { observed: true, desired: 2, total: 2, one_pod_per_node: true, ..Rollout::default() };
        let dead = Pod { node: Some("node-2".into()), ready_since: None, ..pod("dead", 1) };
        let waiting = state(rollout, &[dead.clone(), pod("old", 1)], false);
        assert!(matches!(waiting, Step::Waiting(what) if what.contains("node-2")));
        assert_eq!(state(rollout, &[dead, pod("new", 110)], false), Step::Done);
    }
}
