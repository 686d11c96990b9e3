//! Evictions, which keep to disruption budgets.

use crate::{
    cluster::{Cluster, Error},
    model::Pod,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Eviction {
    /// It is going, or was gone already.
    Done,
    Refused(String),
}

pub async fn evict(
    cluster: &Cluster,
    namespace: &str,
    pod: &Pod,
    grace_seconds: Option<u32>,
) -> Result<Eviction, Error> {
    match cluster.evict(namespace, &pod.name, &pod.uid, grace_seconds).await {
        Ok(()) | Err(Error::Refused { code: 404, .. }) => Ok(Eviction::Done),
        // Another pod has its name by now.
        Err(Error::Refused { code: 409, message, .. }) if message.contains("UID") => Ok(Eviction::Done),
        // Overlapping budgets are refused with 500.
        Err(Error::Refused { code: 429 | 500, message, .. })
            if message.to_ascii_lowercase().contains("budget") =>
        {
            Ok(Eviction::Refused(format!(
                "pod {} may not be evicted: {}",
                pod.name,
                message.trim_end_matches('.')
            )))
        }
        Err(error) => Err(error),
    }
}
