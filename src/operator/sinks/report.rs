//! A transition, together with the workload that it happened to.

use crate::{
    decide::{Change, Transition},
    model::WorkloadId,
    state::Workload,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub workload: WorkloadId,
    pub uid: String,
    pub transition: Transition,
    pub change: Option<ChangeText>,
}

/// The change that a report is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChangeText {
    /// It reads as `configmap/app (LEVEL)`. Workloads that read the same changed keys have the same text.
    pub sources: String,
    /// The field managers that wrote it.
    pub writers: String,
}

impl From<&Change> for ChangeText {
    fn from(change: &Change) -> ChangeText {
        ChangeText { sources: change.to_string(), writers: change.writers() }
    }
}

impl Report {
    pub fn new(workload: &Workload, transition: Transition) -> Report {
        Report { workload: workload.id.clone(), uid: workload.uid.clone(), transition, change: None }
    }
}
