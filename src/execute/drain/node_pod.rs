//! A pod on the node, and what the drain does with it next.

use crate::{
    model::{Object, Pod},
    state::Workload,
};

pub struct NodePod {
    pub namespace: String,
    pub pod: Pod,
    /// Its workload or controller, as in `deployment/web`, or else the pod itself.
    pub owner: String,
    pub action: DrainAction,
}

impl NodePod {
    pub(super) fn new(object: &Object, pod: Pod, action: DrainAction) -> NodePod {
        let metadata = &object.metadata;
        let deployment_suffix = metadata.labels.get("pod-template-hash").map(|hash| format!("-{hash}"));
        let owner = match metadata.controller() {
            None => format!("pod/{}", pod.name),
            Some(owner) => match deployment_suffix.and_then(|suffix| owner.name.strip_suffix(&suffix)) {
                Some(deployment) => format!("deployment/{deployment}"),
                None => format!("{}/{}", owner.kind.to_ascii_lowercase(), owner.name),
            },
        };
        NodePod { namespace: metadata.namespace.clone(), pod, owner, action }
    }
}

/// Each text is the reason that the user is shown.
pub enum DrainAction {
    /// The pod stays, and the drain ends without it.
    Ignore(&'static str),
    /// The drain does not begin until the user gives a flag.
    NeedsFlag(&'static str),
    /// The pod is already being deleted.
    Terminating,
    /// There is a reason if the eviction will be refused, or may cost downtime.
    Evict(Option<String>),
    Surge(Box<Workload>),
    /// A rollout of the pod's workload will take the pod away.
    AwaitRollout,
    /// A read has failed in a way that may pass.
    Retry(String),
    /// The pod is serving, and its successor could not start.
    Keep(String),
}
