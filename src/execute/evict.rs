//! Evictions, which keep to disruption budgets.

use crate::{
    cluster::{Cluster, Error},
    model::Pod,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Eviction {
    /// The pod is being deleted, or was gone already.
    Done,
    /// The pod may not be evicted now, for this reason. Asking again later may succeed.
    Refused(String),
}

/// Evicts this very pod, and never a successor that has taken its name.
pub async fn evict(
    cluster: &Cluster,
    namespace: &str,
    pod: &Pod,
    grace_seconds: Option<u32>,
) -> Result<Eviction, Error> {
    let Err(error) = cluster.evict(namespace, &pod.name, &pod.uid, grace_seconds).await else {
        return Ok(Eviction::Done);
    };
    let Error::Refused { code, message, .. } = &error else { return Err(error) };
    let refused = |why: &str| Ok(Eviction::Refused(format!("pod {} may not be evicted: {why}", pod.name)));
    match code {
        404 => Ok(Eviction::Done),
        // The precondition on the UID failed, so another pod has the name by now.
        409 if message.contains("UID") => Ok(Eviction::Done),
        // A budget without room answers 429, and two that overlap answer 500.
        429 | 500 if message.to_ascii_lowercase().contains("budget") => {
            refused(message.trim_end_matches('.'))
        }
        // OpenKruise's own kind of budget is an admission webhook, which answers 403.
        403 if message.contains("podunavailablebudget") => refused(message.trim_end_matches('.')),
        // An Eviction is an object to create, and nothing can be created in a namespace that is terminating.
        403 if message.contains("is being terminated") => {
            refused("its namespace is being deleted, which will remove it")
        }
        _ => Err(error),
    }
}
