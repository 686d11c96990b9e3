//! What is to become of each pod on a node that is emptied by hand.

use super::Drain;
use crate::{
    decide::{DrainedPod, PodMove, SurgeProgress, blocking_budget, plan_pod_move},
    model::{DrainConstraints, Object, Pod, Reason, SourceRef, Taints, items},
    state::Workload,
    view::WorkloadReport,
};

pub struct NodePod {
    pub namespace: String,
    pub pod: Pod,
    pub action: DrainAction,
}

pub enum DrainAction {
    Ignored(&'static str),
    /// The drain does not begin without this flag.
    Forbidden(&'static str),
    Going,
    /// With why that will be refused, or cost downtime, if it will.
    Evict(Option<String>),
    Surge(Box<Workload>),
    /// Its workload's rollout will take it away, unless for this reason.
    Rolling(Option<String>),
    /// Its successor would start on values that are being held back.
    Held(String),
}

/// What kubectl's flags alone say of a pod.
pub fn by_flags(drain: &Drain, object: &Object, pod: &Pod) -> Option<DrainAction> {
    let controller = object.metadata.controller().map(|owner| &*owner.kind);
    Some(match controller {
        Some("Node") => DrainAction::Ignored("it is a static pod"),
        Some("DaemonSet") if !pod.terminating && drain.ignore_daemonsets => {
            DrainAction::Ignored("it belongs to a DaemonSet")
        }
        Some("DaemonSet") if !pod.terminating => {
            DrainAction::Forbidden("it belongs to a DaemonSet; give --ignore-daemonsets")
        }
        _ if pod.deletion_deadline.is_some() => DrainAction::Going,
        _ if pod.terminating => DrainAction::Evict(None),
        _ if !drain.delete_emptydir_data
            && items(&object.spec["volumes"]).iter().any(|volume| volume.get("emptyDir").is_some()) =>
        {
            DrainAction::Forbidden(
                "it has an emptyDir, whose data would be lost; give --delete-emptydir-data",
            )
        }
        None if !drain.force => DrainAction::Forbidden("nothing would replace it; give --force"),
        _ => return None,
    })
}

/// Whether a surge that is under way is to take the pod off this node.
pub fn is_departing(workload: &Workload, pod: &Pod, node: &str) -> bool {
    let left = workload.moved_from.as_ref();
    left.is_some_and(|left| left.nodes.iter().any(|from| from == node))
        && pod.moved_from.as_ref() != left
        && !workload.rollout.is_replaced()
}

/// `judged` are all the workloads of the pod's namespace.
pub fn by_workload(
    owner: Option<&WorkloadReport>,
    judged: &[WorkloadReport],
    pod: &Pod,
    constraints: &DrainConstraints,
    surge: SurgeProgress,
) -> DrainAction {
    let workload = owner.map(|owner| &owner.workload);
    let risk = owner.and_then(|owner| successor_risk(owner, judged));
    let drained = DrainedPod {
        pod,
        workload,
        taints: Taints::CORDON,
        constraints,
        successor_risk: risk.as_deref(),
        surge,
    };
    let cost = match blocking_budget(pod, constraints) {
        Some(name) => format!("the budget {name} allows no eviction"),
        None => "it is the only replica".into(),
    };
    match plan_pod_move(&drained) {
        PodMove::Evict => DrainAction::Evict(None),
        PodMove::Surge => workload
            .map_or(DrainAction::Evict(None), |workload| DrainAction::Surge(Box::new(workload.clone()))),
        PodMove::AwaitRollout => DrainAction::Rolling(None),
        PodMove::CannotSurge(why) => DrainAction::Evict(Some(format!("{cost}, and it cannot surge: {why}"))),
        PodMove::Keep(why) => DrainAction::Held(why),
    }
}

fn successor_risk(owner: &WorkloadReport, judged: &[WorkloadReport]) -> Option<String> {
    if let Some(status) = &owner.status {
        let is_held = status.state().is_stopped()
            && !matches!(status.reason, Reason::Window | Reason::SourceUnreadable);
        if is_held || status.reason == Reason::Canary {
            return Some(status.message.clone());
        }
    }
    if let Some(missing) = owner.missing_inputs().next() {
        return Some(format!("{missing}, so a new pod could not start"));
    }
    on_trial(owner, judged).map(|source| format!("the change to {source} has not passed its canary"))
}

/// A changed source of `owner` that a canary is trying or has failed on. Its own record does not say
/// so while it is also waiting for a window.
fn on_trial<'a>(owner: &'a WorkloadReport, all: &[WorkloadReport]) -> Option<&'a SourceRef> {
    let trials = all.iter().filter_map(|it| it.workload.record.record()?.trial.as_ref());
    let change = owner.change.as_ref().filter(|_| owner.approval != owner.workload.approved)?;
    change
        .drifts
        .iter()
        .map(|drift| &drift.source)
        .find(|source| trials.clone().any(|trial| trial.is_open_on(source)))
}
