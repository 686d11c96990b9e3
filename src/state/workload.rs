//! A workload together with what freshen has stored on it.

use std::{ops::Deref, sync::Arc};

use super::{Author, Progress, Stored, Task, stored::NotUnderstood, to_json};
use crate::model::{
    Annotations, Digest, Kind, Object, Policy, ResourceVersion, Scope, WorkloadObject, annotation,
};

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
        let mut record = Stored::read(stored(annotation::RECORD), &metadata.uid);
        // A record is written on top of the version that it names, so it cannot name a later one. A
        // forged revision would otherwise outrank every record that freshen writes afterwards.
        if let Stored::Present(record) = &mut record
            && record.revision >= metadata.version
        {
            Arc::make_mut(record).revision = ResourceVersion(0);
        }

        let mut progress = None;
        match stored(annotation::PROGRESS).map(|text| Progress::read_strictly(text, &metadata.uid)) {
            Some(Ok(read)) => progress = read,
            Some(Err(what)) if !matches!(record, Stored::NotUnderstood(_)) => {
                let canary = record.record().and_then(|record| record.canary.clone());
                record = Stored::NotUnderstood(Box::new(NotUnderstood {
                    what,
                    annotation: annotation::PROGRESS,
                    canary,
                }));
            }
            Some(Err(_)) | None => {}
        }

        let mut workload = Workload { object: WorkloadObject::reduce(kind, object), record, progress: None };
        if let Some(progress) = progress {
            workload.set_progress(progress);
        }
        workload
    }

    pub fn set_progress(&mut self, progress: Progress) {
        // The workload's own controller knows nothing of a restart that the operator does pod by pod.
        if progress.by == Author::Operator {
            self.object.rollout.finished = Some(false);
        }
        self.progress = Some(Box::new(progress));
    }

    /// The restart of several steps that the operator is carrying out, if there is one.
    pub fn operator_progress(&self) -> Option<&Progress> {
        self.progress.as_deref().filter(|progress| progress.by == Author::Operator)
    }

    /// Identifies the run of `freshen restart` that is replacing the pods without a new template, if there is one.
    pub fn manual_run(&self) -> Option<Digest> {
        let progress = self.progress.as_deref().filter(|progress| progress.by == Author::Command)?;
        match &progress.task {
            // An abort empties the set, and is no further run.
            Task::Evict { pods, .. } if pods.is_empty() => None,
            Task::Evict { pods, .. } => Some(Digest::of([to_json(pods)])),
            Task::RestartAt { at } => Some(Digest::of([to_json(at)])),
            Task::Rerun { job } => Some(Digest::of([job])),
            Task::Await { .. } | Task::Instantiate { .. } => None,
        }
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
