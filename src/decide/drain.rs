//! What a drain does with one pod. The operator and `freshen drain` both ask [`plan_pod_move`].
//!
//! To *surge* a workload is to roll it out while the pod's node is cordoned: the new pod starts on
//! another node, and the old one leaves once the new one is Ready.

use std::time::Duration;

use crate::{
    model::{DrainConstraints, MovedFrom, Pod, PodReplacement, RolloutStrategy, Taints, Time},
    state::Workload,
};

/// A surge that began this long ago is over, whether it worked or not.
pub const MAX_SURGE_AGE: Duration = MovedFrom::MAX_AGE;
/// The scheduler gets this long to find a node for a new pod.
const SCHEDULING_GRACE: Duration = Duration::from_secs(10);

/// A pod on a node that is being drained, with all that decides how it can leave.
pub struct DrainedPod<'a> {
    pub pod: &'a Pod,
    /// None if the pod's controller is not of a kind that freshen can restart.
    pub workload: Option<&'a Workload>,
    /// The taints that mark the node as draining.
    pub taints: Taints,
    pub constraints: &'a DrainConstraints,
    /// Why a new pod could not start, or would start on a value that is being held back.
    pub successor_risk: Option<&'a str>,
    pub surge: SurgeProgress,
}

/// How far a surge for this pod has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SurgeProgress {
    NotStarted,
    UnderWay,
    /// It is under way, but its new pods are getting nowhere, for this reason.
    Stalled(String),
    /// The workload was surged for this pod, and someone has taken the new template back.
    Undone,
}

/// How a pod leaves its node, or why it does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodMove {
    /// A plain eviction is enough: no budget blocks it for good, and it is not the only Ready replica.
    Evict,
    /// The workload has to be surged.
    Surge,
    /// A rollout that is under way, a surge or any other, will take the pod away.
    AwaitRollout,
    /// An eviction would be refused or cost downtime, and for this reason no surge avoids that.
    CannotSurge(String),
    /// The pod is serving and has to stay, since for this reason its successor would not serve.
    Keep(String),
}

/// Decides how a pod leaves a node that is being drained.
pub fn plan_pod_move(drained: &DrainedPod) -> PodMove {
    let pod = drained.pod;
    let is_serving = pod.ready_since.is_some();

    // The pod may be the last one that has the good values, however many replicas there are.
    if is_serving && let Some(risk) = drained.successor_risk {
        return PodMove::Keep(risk.to_owned());
    }
    match &drained.surge {
        SurgeProgress::UnderWay => return PodMove::AwaitRollout,
        SurgeProgress::Stalled(why) => return PodMove::CannotSurge(why.clone()),
        SurgeProgress::NotStarted | SurgeProgress::Undone => {}
    }

    let is_blocked = blocking_budget(pod, drained.constraints).is_some();
    let Some(workload) = drained.workload else {
        if is_blocked {
            return PodMove::CannotSurge("it belongs to no workload that freshen can restart".into());
        }
        return PodMove::Evict;
    };
    let is_only_replica = is_serving && workload.rollout.desired <= 1;
    if !is_blocked && !is_only_replica {
        return PodMove::Evict;
    }

    if let Some(why) = obstacle(workload, pod, drained.taints, drained.constraints) {
        return PodMove::CannotSurge(why);
    }
    // This pod is not Ready and so may go, but a surge would roll the workload's other pods too.
    if let Some(risk) = drained.successor_risk {
        return PodMove::CannotSurge(risk.to_owned());
    }
    if workload.rollout.controller_failed {
        return PodMove::CannotSurge("its last rollout has failed".into());
    }
    if !workload.rollout.is_replaced() {
        return PodMove::AwaitRollout;
    }
    // A second surge would only start a fight with whoever undid the first.
    if drained.surge == SurgeProgress::Undone {
        return PodMove::CannotSurge("its surge was undone".into());
    }
    PodMove::Surge
}

/// The name of the budget that will never let the pod be evicted, if there is one.
pub fn blocking_budget<'a>(pod: &Pod, constraints: &'a DrainConstraints) -> Option<&'a str> {
    let covering: Vec<_> = constraints.budgets.iter().filter(|budget| budget.covers(&pod.labels)).collect();
    // Kubernetes refuses to evict a pod that more than one budget covers.
    let overlap = covering.len() > 1;
    let blocking = covering.iter().find(|budget| overlap || budget.leaves_no_room)?;
    Some(&blocking.name)
}

/// Why no rollout of this workload could move a pod without downtime, wherever the pod is.
pub fn inherent_obstacle(workload: &Workload, taints: Taints) -> Option<&'static str> {
    let rollout = workload.rollout;
    if rollout.first_ordinal.is_some() {
        return Some("a StatefulSet removes a pod before it makes its successor");
    }
    if rollout.replacement != PodReplacement::Template {
        return Some("a new template does not replace its pods");
    }
    match rollout.strategy {
        RolloutStrategy::Recreate => {
            return Some("its strategy (Recreate, or its maxUnavailable) removes the old pods first");
        }
        RolloutStrategy::OneByOne => return Some("its maxSurge is 0"),
        RolloutStrategy::Overlap => return Some("its maxUnavailable lets an old pod go first"),
        RolloutStrategy::Surge => {}
    }
    if workload.placement.pinned {
        return Some("its pods are pinned to one node");
    }
    if workload.placement.tolerated.cover(taints) {
        return Some("its pods tolerate the cordon, so the new one could land on the same node");
    }
    None
}

/// Why a surge would not move this pod.
pub fn obstacle(
    workload: &Workload,
    pod: &Pod,
    taints: Taints,
    constraints: &DrainConstraints,
) -> Option<String> {
    if let Some(why) = inherent_obstacle(workload, taints) {
        return Some(why.to_owned());
    }
    if let Some(claim) = pod.claims.iter().find(|claim| constraints.exclusive_claims.contains(claim)) {
        return Some(format!(
            "its volume {claim} is ReadWriteOnce, so a new pod on another node could not mount it"
        ));
    }
    if workload.rollout.pause.is_some() {
        return Some("its rollout is paused or partitioned".into());
    }
    if came_back(pod) {
        return Some("the last surge put the new pod on this very node".into());
    }
    None
}

/// Whether a surge created this pod on one of the nodes that the surge was meant to leave.
fn came_back(pod: &Pod) -> bool {
    let (Some(moved_from), Some(node)) = (&pod.moved_from, &pod.node) else { return false };
    pod.created.since(moved_from.at) < MAX_SURGE_AGE && moved_from.nodes.contains(node)
}

/// Why the new pods of a surge are getting nowhere. `pods` are all of the workload's.
pub fn setback<'a>(workload: &Workload, pods: impl Iterator<Item = &'a Pod>, now: Time) -> Option<String> {
    for pod in pods.filter(|pod| pod.moved_from == workload.moved_from) {
        if let Some(failure) = pod.failure() {
            return Some(format!("the new {failure}"));
        }
        if pod.node.is_none() && now.since(pod.created) >= SCHEDULING_GRACE {
            return Some(format!("the new pod {} cannot be scheduled", pod.name));
        }
    }
    None
}

impl SurgeProgress {
    /// The progress of a surge that is known to be under way. `pods` are all of the workload's.
    pub fn of_running<'a>(
        workload: &Workload,
        pods: impl Iterator<Item = &'a Pod>,
        now: Time,
    ) -> SurgeProgress {
        match setback(workload, pods, now) {
            Some(why) => SurgeProgress::Stalled(why),
            None => SurgeProgress::UnderWay,
        }
    }
}
