//! A pod on the node, and what the drain does with it next.

use crate::{model::Pod, state::Workload};

pub struct NodePod {
    pub namespace: String,
    pub pod: Pod,
    pub action: DrainAction,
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
