//! Carries out [`Plan::Evict`](crate::decide::Plan): makes the moves that [`next_move`] chooses.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Eviction, Run, Step, evict};
use crate::{
    cluster::{Error, MANAGER},
    decide::{Move, next_move},
    model::{Pod, PodSet, items},
    state::{Extra, Progress},
};

/// A PDB's status lags a little behind its pods, so a refusal is stored only once it has lasted.
const PDB_LAG: Duration = Duration::from_secs(5);
const MAX_CONFLICTS: u32 = 5;

impl Run<'_> {
    pub(super) fn next_move(&self, progress: &Progress, old_pods: &PodSet, timeout: Duration) -> Move {
        next_move(&self.workload.rollout, progress, old_pods, &self.pods, timeout, self.cluster.now())
    }

    pub(super) async fn make_move(&mut self, progress: &Progress, next: Move) -> Result<Step, Error> {
        // Every write but that of a blockage starts the timeout again.
        let mut advanced = progress.clone();
        advanced.since = self.cluster.now();
        advanced.blocked = None;

        match next {
            Move::Wait(what) => {
                if progress.blocked.is_some() {
                    self.save(advanced).await?;
                }
                return Ok(Step::Waiting(what));
            }
            Move::Blocked(mut reason) => {
                if let Some(cause) = &self.workload.creation_error {
                    reason = format!("its next pod cannot be created ({cause})");
                }
                return self.block(progress, reason).await;
            }
            Move::Evict { pod, idle } => return self.evict_old_pod(progress, advanced, &pod, idle).await,
            Move::AddReplica => return self.add_replica(advanced).await,
            Move::RemoveReplica(before) => {
                return self.scale(advanced.with_extra(Extra::Removed), before).await;
            }
            Move::YieldReplicas(extra) => self.save(advanced.with_extra(extra)).await?,
            Move::Fail(cause) => {
                advanced.failure = Some(cause);
                self.save(advanced).await?;
            }
            Move::StayFailed if progress.extra() == Extra::Removed => {
                // The run will need its extra replica again if it resumes.
                self.write(Some(advanced.with_extra(Extra::Wanted)), self.disown_replicas()).await?;
            }
            Move::StayFailed => return Ok(Step::Failed(progress.failure.clone().unwrap_or_default())),
            Move::Resume => {
                advanced.failure = None;
                self.save(advanced).await?;
            }
            Move::Finish => {
                self.write(None, self.disown_replicas()).await?;
                return Ok(Step::Done);
            }
        }
        Ok(Step::Moved)
    }

    async fn add_replica(&mut self, progress: Progress) -> Result<Step, Error> {
        let id = &self.workload.id;
        // An autoscaler would take the replica away again, and the count is not freshen's to put back.
        if self.cluster.autoscaled(&id.namespace).await?.includes(id.kind.kind, &id.name) {
            self.write(Some(progress.with_extra(Extra::Without)), self.disown_replicas()).await?;
            return Ok(Step::Moved);
        }
        let replicas = self.workload.rollout.desired;
        self.scale(progress.with_extra(Extra::AddedTo(replicas)), replicas.saturating_add(1)).await
    }

    async fn scale(&mut self, progress: Progress, replicas: u32) -> Result<Step, Error> {
        self.write(Some(progress), json!({"spec": {"replicas": replicas}})).await?;
        Ok(Step::Scaled(replicas))
    }

    /// The patch that removes freshen as the owner of `spec.replicas`, so that the next server-side
    /// apply that changes the count does not conflict. It has to be a patch of its own: one that also
    /// changed the count would make freshen the owner again.
    fn disown_replicas(&self) -> Value {
        let mut managers = items(&self.raw["metadata"]["managedFields"]).to_vec();
        let mut was_owner = false;
        for entry in &mut managers {
            if entry["manager"] == MANAGER
                && let Some(Value::Object(spec)) = entry.pointer_mut("/fieldsV1/f:spec")
            {
                was_owner |= spec.remove("f:replicas").is_some();
            }
        }
        if was_owner { json!({"metadata": {"managedFields": managers}}) } else { json!({}) }
    }

    /// `idle` is how long the run has stood still.
    async fn evict_old_pod(
        &mut self,
        progress: &Progress,
        advanced: Progress,
        pod: &Pod,
        idle: Duration,
    ) -> Result<Step, Error> {
        let has_stood_still = progress.blocked.is_some() || idle >= PDB_LAG;
        let namespace = &*self.workload.id.namespace;
        match evict(self.cluster, namespace, pod, None).await? {
            Eviction::Done => {}
            // An unmet PDB refuses even a pod that serves nothing, and would do so for ever.
            Eviction::Refused(_) if pod.ready_since.is_none() => {
                self.cluster.delete_pod(namespace, pod).await?
            }
            Eviction::Refused(reason) if has_stood_still => return self.block(progress, reason).await,
            Eviction::Refused(reason) => return Ok(Step::Blocked(reason)),
        }
        // Once the pod is gone, nothing else would show that the standstill is over.
        if has_stood_still {
            self.save_after_eviction(progress, advanced).await?;
        }
        Ok(Step::Evicted(pod.name.clone()))
    }

    /// An eviction changes the workload's status, so a conflict is likely. The step cannot be taken
    /// again as other steps are, and so only the write is retried.
    async fn save_after_eviction(&mut self, before: &Progress, after: Progress) -> Result<(), Error> {
        for _ in 0..MAX_CONFLICTS {
            let mut latest = Run::read_without_pods(self.cluster, &self.workload.id).await?;
            // Another process has taken a step, or the annotation has been removed.
            if latest.workload.progress.as_deref() != Some(before) {
                break;
            }
            match latest.save(after.clone()).await {
                Ok(()) => break,
                Err(error) if error.code() == Some(409) => {}
                Err(error) => return Err(error),
            }
        }
        self.workload.progress = Some(Box::new(after));
        Ok(())
    }
}
