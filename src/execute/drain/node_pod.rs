//! What is to become of each pod on a node that is emptied by hand.

use super::Drain;
use crate::{
    decide::{blocking_budget, obstacle},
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
    drain: &Drain,
    owner: Option<&WorkloadReport>,
    judged: &[WorkloadReport],
    pod: &Pod,
    around: &DrainConstraints,
) -> DrainAction {
    let budget = blocking_budget(pod, around);
    let cost = budget
        .map_or("it is the only replica".into(), |name| format!("the budget {name} allows no eviction"));
    let Some(owner @ WorkloadReport { workload, status, .. }) = owner else {
        return DrainAction::Evict(budget.map(|_| cost));
    };
    let rollout = workload.rollout;
    if budget.is_none() && (rollout.desired > 1 || pod.ready_since.is_none()) {
        return DrainAction::Evict(None);
    }
    let held = status.iter().find(|status| {
        status.state().is_stopped() && !matches!(status.reason, Reason::Window | Reason::SourceUnreadable)
            || status.reason == Reason::Canary
    });
    match (obstacle(workload, pod, Taints::CORDON, around), held, owner.missing_inputs().next()) {
        (Some(obstacle), ..) => DrainAction::Evict(Some(format!("{cost}, and it cannot surge: {obstacle}"))),
        (_, Some(status), _) => DrainAction::Held(status.message.clone()),
        (.., Some(missing_inputs)) => {
            DrainAction::Held(format!("{missing_inputs}, so a new pod could not start"))
        }
        _ if let Some(source) = on_trial(owner, judged) => {
            DrainAction::Held(format!("the change to {source} has not passed its canary"))
        }
        _ if drain.surged.contains(&pod.uid) && rollout.is_replaced() => {
            DrainAction::Held("its surge was undone".into())
        }
        _ if !rollout.is_replaced() => {
            DrainAction::Rolling(rollout.controller_failed.then(|| "that rollout has failed".into()))
        }
        _ => DrainAction::Surge(Box::new(workload.clone())),
    }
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
