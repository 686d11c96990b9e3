//! Takes a restart that needs several writes one step further, for the operator and for
//! `freshen restart` alike.
//!
//! A step reads the workload and its pods, does one thing, and stores its [`Progress`] on the workload.
//! So any process can take the next step, and a process may be killed between any two.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Collection, Error},
    decide::Move,
    model::{Object, Pod, PodSet, WorkloadId, annotation},
    state::{Extra, Progress, Task, Workload},
};

/// The outcome of one step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The progress has been written, and the next step can follow at once.
    Moved,
    /// The replica count was set to this.
    Scaled(u32),
    /// The pod of this name was evicted.
    Evicted(String),
    /// The Job of this name was created.
    Created(String),
    /// The restart is waiting for this, in the normal course of things.
    Waiting(String),
    /// Something that is not the configuration's fault is in the way, such as a PDB or a dead node.
    Blocked(String),
    Failed(String),
    Done,
}

/// A workload and its pods, as they were just read.
pub struct Run<'a> {
    pub(super) cluster: &'a Cluster,
    /// Its `progress` follows what this run writes.
    pub workload: Workload,
    pub pods: Vec<Pod>,
    /// The whole workload, as the API server sent it.
    pub(super) raw: Value,
    /// The whole Argo Rollout that names the workload in its `workloadRef`, if one does.
    pub(super) raw_argo_rollout: Option<Value>,
    /// Whether the workload has the progress annotation. A remembered progress is only in memory.
    pub(super) has_annotation: bool,
}

impl<'a> Run<'a> {
    /// `argo_rollout` is the Rollout that names the workload in its `workloadRef`, if one does.
    pub async fn read(
        cluster: &'a Cluster,
        id: &WorkloadId,
        argo_rollout: Option<&WorkloadId>,
    ) -> Result<Run<'a>, Error> {
        let mut run = Run::read_without_pods(cluster, id).await?;
        if let Some(argo_rollout) = argo_rollout {
            let rollout = Run::read_without_pods(cluster, argo_rollout).await?;
            run.workload = run.workload.driven_by(&rollout.workload);
            run.raw_argo_rollout = Some(rollout.raw);
        }
        if run.workload.rollout.replacement.has_lasting_pods() {
            run.pods = cluster.pods(&run.workload, None).await?;
        }
        Ok(run)
    }

    pub async fn read_without_pods(cluster: &'a Cluster, id: &WorkloadId) -> Result<Run<'a>, Error> {
        let raw: Value = cluster.get(&collection_of(id), &id.name).await?;
        let workload = Workload::reduce(id.kind, &Object::deserialize(&raw).unwrap_or_default());
        let has_annotation = workload.progress.is_some();
        Ok(Run { cluster, workload, pods: Vec::new(), raw, raw_argo_rollout: None, has_annotation })
    }

    /// Goes on with `progress` if the workload has none. Some owners remove every annotation that they
    /// did not write, so the caller remembers [`Run::last_progress`] from one step to the next.
    pub fn with_remembered(mut self, progress: Option<Progress>) -> Run<'a> {
        if self.workload.progress.is_none() {
            // The workload may have been deleted and created again under the same name.
            let own = progress.and_then(|progress| Progress::read(&progress.encode(), &self.workload.uid));
            self.workload.progress = own.map(Box::new);
        }
        self
    }

    /// The progress after the steps that this run has taken. None once the restart is over.
    pub fn last_progress(&self) -> Option<Progress> {
        self.workload.progress.as_deref().cloned()
    }

    /// Takes the next step. The restart fails if its pods have got no further for `timeout`.
    pub async fn step(&mut self, timeout: Duration) -> Result<Step, Error> {
        let Some(progress) = self.last_progress() else {
            return Ok(Step::Done);
        };
        match &progress.task {
            Task::Evict { pods, .. } => {
                let next = self.next_move(&progress, pods, timeout);
                self.make_move(&progress, next).await
            }
            Task::RestartAt { at } => self.restart_through_argo(&progress, *at, timeout).await,
            Task::Await { pods } => self.await_rollout(&progress, pods).await,
            Task::Instantiate { after } => self.instantiate(&progress, *after).await,
            Task::Rerun { job } => self.rerun(&progress, job).await,
        }
    }

    /// Takes one step towards ending the restart where it is, with the replica count as it was before.
    pub async fn abort(&mut self) -> Result<Step, Error> {
        let Some(mut progress) = self.last_progress() else {
            return Ok(Step::Done);
        };
        // With no pod left to replace, another process that drives this run does not add the replica again.
        if let Task::Evict { pods, .. } = &mut progress.task {
            *pods = PodSet::of([]);
        }
        let next = match progress.extra() {
            Extra::AddedTo(before) if self.workload.rollout.desired == before.saturating_add(1) => {
                Move::RemoveReplica(before)
            }
            _ => Move::Finish,
        };
        self.make_move(&progress, next).await
    }

    /// Stores what the restart is blocked by, so that `freshen status` can show it.
    pub(super) async fn block(&mut self, progress: &Progress, reason: String) -> Result<Step, Error> {
        // A PDB's refusal quotes counts that keep changing, so only the first reason is stored.
        if progress.blocked.is_none() {
            let mut blocked = progress.clone();
            blocked.blocked = Some(reason.clone());
            self.save(blocked).await?;
        }
        Ok(Step::Blocked(reason))
    }

    pub(super) async fn save(&mut self, progress: Progress) -> Result<(), Error> {
        self.write(Some(progress), json!({})).await
    }

    /// Removes the progress annotation, and returns `outcome`.
    pub(super) async fn finish(&mut self, outcome: Step) -> Result<Step, Error> {
        self.write(None, json!({})).await?;
        Ok(outcome)
    }

    /// Sends `patch` and the progress in one request. It fails with a conflict if the workload has
    /// changed since it was read.
    pub async fn write(&mut self, progress: Option<Progress>, mut patch: Value) -> Result<(), Error> {
        let changes_nothing = progress.is_none() && !self.has_annotation && patch == json!({});
        if !changes_nothing {
            let id = &self.workload.id;
            let metadata = &mut patch["metadata"];
            metadata["resourceVersion"] = self.raw["metadata"]["resourceVersion"].clone();
            metadata["annotations"][annotation::PROGRESS] = progress.as_ref().map(Progress::encode).into();
            self.raw = self.cluster.patch(&collection_of(id), &id.name, &patch).await?;
        }
        self.has_annotation = progress.is_some();
        self.workload.progress = progress.map(Box::new);
        Ok(())
    }
}

pub(super) fn collection_of(id: &WorkloadId) -> Collection {
    Collection::workloads(id.kind).within(&*id.namespace)
}
