//! What is to become of each pod on a node that is emptied by hand.

use super::Drain;
use crate::{
    decide::{blocking_budget, obstacle},
    facts::Judgement,
    model::{Object, Pod, Reason, SourceRef, Surroundings, Taints, Workload, items},
};

pub struct Resident {
    pub namespace: String,
    pub pod: Pod,
    pub fate: Fate,
}

pub enum Fate {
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
pub fn by_flags(drain: &Drain, object: &Object, pod: &Pod) -> Option<Fate> {
    let controller = object.metadata.controller().map(|owner| &*owner.kind);
    Some(match controller {
        Some("Node") => Fate::Ignored("it is a static pod"),
        Some("DaemonSet") if !pod.leaving && drain.ignore_daemonsets => {
            Fate::Ignored("it belongs to a DaemonSet")
        }
        Some("DaemonSet") if !pod.leaving => {
            Fate::Forbidden("it belongs to a DaemonSet; give --ignore-daemonsets")
        }
        _ if pod.deleted_by.is_some() => Fate::Going,
        _ if pod.leaving => Fate::Evict(None),
        _ if !drain.delete_emptydir_data
            && items(&object.spec["volumes"]).iter().any(|volume| volume.get("emptyDir").is_some()) =>
        {
            Fate::Forbidden("it has an emptyDir, whose data would be lost; give --delete-emptydir-data")
        }
        None if !drain.force => Fate::Forbidden("nothing would replace it; give --force"),
        _ => return None,
    })
}

/// Whether a surge that is under way is to take the pod off this node.
pub fn is_departing(workload: &Workload, pod: &Pod, node: &str) -> bool {
    let left = workload.departure.as_ref();
    left.is_some_and(|left| left.nodes.iter().any(|from| from == node))
        && pod.departure.as_ref() != left
        && !workload.rollout.is_replaced()
}

/// `judged` are all the workloads of the pod's namespace.
pub fn by_workload(
    drain: &Drain,
    owner: Option<&Judgement>,
    judged: &[Judgement],
    pod: &Pod,
    around: &Surroundings,
) -> Fate {
    let budget = blocking_budget(pod, around);
    let cost = budget
        .map_or("it is the only replica".into(), |name| format!("the budget {name} allows no eviction"));
    let Some(owner @ Judgement { workload, status, .. }) = owner else {
        return Fate::Evict(budget.map(|_| cost));
    };
    let rollout = workload.rollout;
    if budget.is_none() && (rollout.desired > 1 || pod.ready_since.is_none()) {
        return Fate::Evict(None);
    }
    let held = status.iter().find(|status| {
        status.state().is_stopped() && !matches!(status.reason, Reason::Window | Reason::SourceUnreadable)
            || status.reason == Reason::Canary
    });
    match (obstacle(workload, pod, Taints::CORDON, around), held, owner.unmet().next()) {
        (Some(obstacle), ..) => Fate::Evict(Some(format!("{cost}, and it cannot surge: {obstacle}"))),
        (_, Some(status), _) => Fate::Held(status.message.clone()),
        (.., Some(unmet)) => Fate::Held(format!("{unmet}, so a new pod could not start")),
        _ if let Some(source) = on_trial(owner, judged) => {
            Fate::Held(format!("the change to {source} has not passed its canary"))
        }
        _ if drain.surged.contains(&pod.uid) && rollout.is_replaced() => {
            Fate::Held("its surge was undone".into())
        }
        _ if !rollout.is_replaced() => {
            Fate::Rolling(rollout.stalled.then(|| "that rollout has failed".into()))
        }
        _ => Fate::Surge(Box::new(workload.clone())),
    }
}

/// A changed source of `owner` that a canary is trying or has failed on. Its own record does not say
/// so while it is also waiting for a window.
fn on_trial<'a>(owner: &'a Judgement, all: &[Judgement]) -> Option<&'a SourceRef> {
    let trials = all.iter().filter_map(|it| it.workload.record.record()?.trial.as_ref());
    let change = owner.change.as_ref().filter(|_| owner.approval != owner.workload.approved)?;
    change
        .drifts
        .iter()
        .map(|drift| &drift.source)
        .find(|source| trials.clone().any(|trial| trial.is_open_on(source)))
}
