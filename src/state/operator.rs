//! What the commands have to know of the operator that wrote a record, to say why a workload waits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A record has this only where it differs from a default installation's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OperatorSettings {
    /// freshen's own Namespace, which has the stop switch and the Lease.
    #[serde(skip_serializing_if = "is_default_name")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default_name")]
    pub lease: String,
    pub settle_millis: u64,
    pub max_concurrent: usize,
}

const DEFAULT_NAME: &str = "freshen";

fn is_default_name(name: &str) -> bool {
    name == DEFAULT_NAME
}

impl Default for OperatorSettings {
    fn default() -> OperatorSettings {
        OperatorSettings {
            namespace: DEFAULT_NAME.into(),
            lease: DEFAULT_NAME.into(),
            settle_millis: 3000,
            max_concurrent: 10,
        }
    }
}

impl OperatorSettings {
    pub fn settle(&self) -> Duration {
        Duration::from_millis(self.settle_millis)
    }
}
