//! A workload together with what freshen has stored on it.

use std::ops::Deref;

use super::{Author, Progress, record::Stored};
use crate::model::{Annotations, Kind, Object, Policy, Scope, WorkloadObject, annotation};

/// It dereferences to the [`WorkloadObject`], so `workload.id` and `workload.rollout` work on both.
#[derive(Clone, Debug)]
pub struct Workload {
    pub object: WorkloadObject,
    pub record: Stored,
    pub progress: Option<Box<Progress>>,
}

impl Deref for Workload {
    type Target = WorkloadObject;

    fn deref(&self) -> &WorkloadObject {
        &self.object
    }
}

impl Workload {
    pub fn reduce(kind: &'static Kind, object: &Object) -> Workload {
        let metadata = &object.metadata;
        let stored = |key| metadata.annotations.get(key).map(String::as_str);
        let record = Stored::read(stored(annotation::RECORD), &metadata.uid);
        let progress = stored(annotation::PROGRESS).and_then(|text| Progress::read(text, &metadata.uid));

        let mut object = WorkloadObject::reduce(kind, object);
        // The workload's own controller knows nothing of a restart that the operator does pod by pod.
        if progress.as_ref().is_some_and(|progress| progress.by == Author::Operator) {
            object.rollout.finished = Some(false);
        }
        Workload { object, record, progress: progress.map(Box::new) }
    }

    /// Joins a Deployment and the Argo Rollout that names it in `workloadRef` into one workload.
    pub fn driven_by(&self, argo_rollout: &Workload) -> Workload {
        Workload { object: self.object.driven_by(argo_rollout), ..self.clone() }
    }

    /// The policy under which the operator wrote the record. A record proves that the workload is
    /// tracked, even to a caller who may not read the Namespace that opted it in.
    pub fn recorded_policy(&self, namespace: &Annotations) -> Policy {
        match self.record.record() {
            Some(record) => record.scope.policy_of_tracked(self, namespace),
            None => Scope::default().policy(self, namespace),
        }
    }
}
