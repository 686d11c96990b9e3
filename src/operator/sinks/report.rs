//! A transition, together with the workload that it happened to.

use crate::{decide::Transition, model::WorkloadId, state::Workload};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub workload: WorkloadId,
    pub uid: String,
    pub transition: Transition,
    /// The change that this is about, as in `configmap/app (LEVEL)`. Workloads that read the same
    /// changed keys have the same text.
    pub change: Option<String>,
}

impl Report {
    pub fn new(workload: &Workload, transition: Transition) -> Report {
        Report { workload: workload.id.clone(), uid: workload.uid.clone(), transition, change: None }
    }
}
