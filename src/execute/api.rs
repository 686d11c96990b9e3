//! The library's public [`restart`] function, with its options, events and error.

use std::time::Duration;

use super::ManualRestart;
use crate::{
    cluster::{Cluster, Error},
    model::Kinds,
    view::{Selection, Target},
};

/// The settings of a [`restart`]. Start from the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RestartOptions {
    /// The pause between one pod's successor being Ready and the next eviction. None by default.
    pub update_period: Duration,
    /// How often to look at the pods. Every second by default.
    pub poll_interval: Duration,
    /// How long the whole restart may take. Ten minutes by default.
    pub timeout: Duration,
}

impl Default for RestartOptions {
    fn default() -> RestartOptions {
        RestartOptions {
            update_period: Duration::ZERO,
            poll_interval: Duration::from_secs(1),
            timeout: Duration::from_secs(600),
        }
    }
}

/// Something that happened during a [`restart`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RestartEvent {
    /// An earlier run was interrupted, and this one carries it on.
    Resumed,
    /// The replica count was set to this.
    Scaled(u32),
    /// The old pod of this name is being deleted, or is gone.
    PodRemoved(String),
    /// The new pod of this name is Ready.
    PodReady(String),
    /// The Job of this name was created.
    JobCreated(String),
    /// The restart has to wait for this reason, such as a disruption budget.
    Blocked(String),
}

impl std::fmt::Display for RestartEvent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            RestartEvent::Resumed => write!(f, "resuming an interrupted restart"),
            RestartEvent::Scaled(replicas) => write!(f, "scaled to {replicas}"),
            RestartEvent::PodRemoved(name) => write!(f, "pod/{name} is being replaced"),
            RestartEvent::PodReady(name) => write!(f, "pod/{name} is Ready"),
            RestartEvent::JobCreated(name) => write!(f, "job/{name} created"),
            RestartEvent::Blocked(reason) => write!(f, "waiting: {reason}"),
        }
    }
}

/// Why a [`restart`] did not finish. Its text names the workload and the next step.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RestartError(pub(super) String);

impl From<Error> for RestartError {
    fn from(error: Error) -> RestartError {
        RestartError(error.to_string())
    }
}

/// Restarts one workload in the way that is proper to its kind, and returns when its pods are replaced.
///
/// `target` is `KIND/NAME`, as kubectl takes it. A kind that rolls by itself gets a new template.
/// ReplicationControllers, ReplicaSets and OnDelete workloads are evicted pod by pod, keeping to their
/// disruption budgets. Progress is kept on the workload: if the future is dropped, a second call resumes.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let mut options = freshen::RestartOptions::default();
/// options.update_period = std::time::Duration::from_secs(10);
/// let config = kube::Config::infer().await?;
/// freshen::restart(config, "shop", "rc/web", &options, |event| println!("{event}")).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If the workload does not exist or cannot be restarted, if a new pod does not become Ready, if the
/// workload's owner reverts the template, or at the timeout. The remaining pods are left serving, and the replica count is put back.
pub async fn restart(
    config: kube::Config,
    namespace: &str,
    target: &str,
    options: &RestartOptions,
    on_event: impl FnMut(RestartEvent),
) -> Result<(), RestartError> {
    let cluster = Cluster::new(config).map_err(RestartError)?;
    let kinds = Kinds::default();
    let parsed = target.split_once('/').and_then(|(kind, name)| Some((kinds.named(kind)?, name)));
    let Some((kind, name)) = parsed else {
        return Err(RestartError(format!("{target:?} is not KIND/NAME of a workload")));
    };
    // A selection, unlike a plain read, joins an Argo Rollout with its `workloadRef`.
    let targets = vec![Target::Workload(kind, name.into())];
    let selection =
        Selection { namespace: Some(namespace.into()), targets, labels: None, release: None, kinds };
    let Some(workload) = selection.read(&cluster).await?.workloads.pop() else {
        return Err(RestartError(format!("{target} does not exist")));
    };
    let annotations = cluster.namespace_annotations(namespace).await?;
    let restart = ManualRestart::new(&cluster, &workload, &annotations)
        .map_err(|left_alone| RestartError(left_alone.to_string()))?;
    restart.run(options, on_event).await?;
    Ok(())
}
