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
    /// Why a new pod of the workload could not start, or must not.
    pub successor_risk: Option<&'a str>,
    pub surge: SurgeProgress,
}

impl DrainedPod<'_> {
    /// Whether evicting the pod would take its workload down.
    pub fn is_only_replica(&self) -> bool {
        self.pod.ready_since.is_some() && self.workload.is_some_and(|workload| workload.rollout.desired == 1)
    }
}

/// How far a surge for this pod has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SurgeProgress {
    NotStarted,
    /// The surge has not started, and for this reason must not.
    Refused(String),
    UnderWay,
    /// The surge is under way, but its new pods are getting nowhere, for this reason.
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

    // The workload is being deleted or scaled to zero, so its pods have no successors to care about.
    if drained.workload.is_some_and(|workload| workload.deleting || workload.rollout.desired == 0) {
        return PodMove::Evict;
    }
    // The pod may be the last one that has the good values, however many replicas there are.
    if is_serving && let Some(risk) = drained.successor_risk {
        return PodMove::Keep(risk.to_owned());
    }
    match &drained.surge {
        SurgeProgress::UnderWay => return PodMove::AwaitRollout,
        SurgeProgress::Stalled(why) => return PodMove::CannotSurge(why.clone()),
        SurgeProgress::NotStarted | SurgeProgress::Refused(_) | SurgeProgress::Undone => {}
    }

    let is_blocked = blocking_budget(pod, drained.constraints).is_some();
    let Some(workload) = drained.workload else {
        if is_blocked {
            return PodMove::CannotSurge("it belongs to no workload that freshen can restart".into());
        }
        return PodMove::Evict;
    };
    if !is_blocked && !drained.is_only_replica() {
        return PodMove::Evict;
    }

    if let Some(why) = obstacle(workload, pod, drained.taints, drained.constraints) {
        return PodMove::CannotSurge(why);
    }
    // This pod is not Ready and so may go, but a surge would roll the workload's other pods too.
    if let Some(risk) = drained.successor_risk {
        return PodMove::CannotSurge(risk.to_owned());
    }
    if let SurgeProgress::Refused(why) = &drained.surge {
        return PodMove::CannotSurge(why.clone());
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
fn obstacle(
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

/// How a new pod of the workload's surge has failed, if one has. `pods` are all of the workload's.
pub fn failing_successor<'a>(workload: &Workload, pods: impl Iterator<Item = &'a Pod>) -> Option<String> {
    let failure = pods.filter(|pod| is_from_surge(workload, pod)).find_map(Pod::failure)?;
    Some(format!("the new {failure}"))
}

fn is_from_surge(workload: &Workload, pod: &Pod) -> bool {
    pod.moved_from == workload.moved_from && !pod.terminating
}

impl SurgeProgress {
    /// The progress of a surge that is known to be under way. `pods` are all of the workload's.
    pub fn of_running<'a>(
        workload: &Workload,
        pods: impl Iterator<Item = &'a Pod>,
        now: Time,
    ) -> SurgeProgress {
        let new_pods: Vec<_> = pods.filter(|pod| is_from_surge(workload, pod)).collect();
        if let Some(failure) = failing_successor(workload, new_pods.iter().copied()) {
            return SurgeProgress::Stalled(failure);
        }
        let is_unschedulable = |pod: &&Pod| pod.node.is_none() && now.since(pod.created) >= SCHEDULING_GRACE;
        match new_pods.into_iter().find(is_unschedulable) {
            Some(pod) => SurgeProgress::Stalled(format!("the new pod {} cannot be scheduled", pod.name)),
            None => SurgeProgress::UnderWay,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Object, Pdb, kinds};

    struct Case {
        replicas: u32,
        is_ready: bool,
        has_blocking_budget: bool,
        risk: Option<&'static str>,
        surge: SurgeProgress,
    }

    /// The one Ready pod of a healthy Deployment that has no budget.
    const SINGLE: Case = Case {
        replicas: 1,
        is_ready: true,
        has_blocking_budget: false,
        risk: None,
        surge: SurgeProgress::NotStarted,
    };

    fn plan(case: Case) -> PodMove {
        let object = |json| serde_json::from_value::<Object>(json).unwrap();
        let count = case.replicas;
        let strategy =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
        let deployment = object(json!({
            "metadata": {"generation": 1},
            "spec": {"replicas": count, "strategy": strategy},
            "status": {"observedGeneration": 1, "replicas": count, "updatedReplicas": count, "availableReplicas": count},
        }));
        let mut constraints = DrainConstraints::default();
        if case.has_blocking_budget {
            let status = json!({"desiredHealthy": count, "expectedPods": count});
            constraints.budgets.push(Pdb::from(&object(json!({"spec": {"selector": {}}, "status": status}))));
        }
        plan_pod_move(&DrainedPod {
            pod: &Pod { ready_since: case.is_ready.then(Time::default), ..Pod::default() },
            workload: Some(&Workload::reduce(&kinds::DEPLOYMENT, &deployment)),
            taints: Taints::CORDON,
            constraints: &constraints,
            successor_risk: case.risk,
            surge: case.surge,
        })
    }

    #[test]
    fn only_the_last_replica_and_a_blocked_pod_are_surged() {
        assert_eq!(plan(SINGLE), PodMove::Surge);
        assert_eq!(plan(Case { replicas: 2, has_blocking_budget: true, ..SINGLE }), PodMove::Surge);
        assert_eq!(plan(Case { replicas: 2, ..SINGLE }), PodMove::Evict);
        assert_eq!(plan(Case { is_ready: false, ..SINGLE }), PodMove::Evict);
    }

    #[test]
    fn a_serving_pod_whose_successor_could_not_start_is_kept_whatever_else_holds() {
        let (risk, kept) = (Some("halted"), PodMove::Keep("halted".into()));
        assert_eq!(plan(Case { replicas: 3, risk, ..SINGLE }), kept);
        assert_eq!(plan(Case { surge: SurgeProgress::Stalled("slow".into()), risk, ..SINGLE }), kept);
        assert_eq!(plan(Case { is_ready: false, risk, ..SINGLE }), PodMove::Evict);
        assert_eq!(plan(Case { replicas: 0, risk, ..SINGLE }), PodMove::Evict);
    }

    #[test]
    fn a_surge_that_is_refused_stalls_or_is_undone_is_not_waited_for() {
        let why = || "why".to_owned();
        for surge in [SurgeProgress::Refused(why()), SurgeProgress::Stalled(why()), SurgeProgress::Undone] {
            assert!(matches!(plan(Case { surge, ..SINGLE }), PodMove::CannotSurge(_)));
        }
        assert_eq!(
            plan(Case { replicas: 2, surge: SurgeProgress::Refused(why()), ..SINGLE }),
            PodMove::Evict
        );
    }
}
