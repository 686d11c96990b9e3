//! Takes a restart that is in progress one step further, for the operator and the command line alike.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{Eviction, evict, rerun::rerun};
use crate::{
    cluster::{Cluster, Collection, Error, MANAGER},
    decide::{Move, next_move},
    model::{Object, PauseReason, Pod, PodSet, Rollout, WorkloadId, annotation, items},
    state::{Extra, Progress, Task, Workload},
};

/// A budget lags a little behind its pods, so a refusal is noted only once it has lasted.
const LASTING: Duration = Duration::from_secs(5);
const MOST_CONFLICTS: u32 = 5;

/// What one step came to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The progress has been written, and the next step can follow at once.
    Moved,
    Scaled(u32),
    Evicted(String),
    Created(String),
    Waiting(String),
    Blocked(String),
    Failed(String),
    Done,
}

/// A workload and its pods, as they are now.
pub struct Run<'a> {
    cluster: &'a Cluster,
    pub workload: Workload,
    pub raw: Value,
    pub pods: Vec<Pod>,
    /// The progress as it was read, or as this run has written it since.
    last_progress: Mutex<Option<Progress>>,
}

impl<'a> Run<'a> {
    pub async fn read(
        cluster: &'a Cluster,
        id: &WorkloadId,
        driver: Option<&WorkloadId>,
    ) -> Result<Run<'a>, Error> {
        let (mut workload, raw) = fetch(cluster, id).await?;
        if let Some(driver) = driver {
            workload = workload.driven_by(&fetch(cluster, driver).await?.0);
        }
        let pods = if workload.rollout.replacement.has_lasting_pods() {
            cluster.pods(&workload, None).await?
        } else {
            Vec::new()
        };
        let last_progress = Mutex::new(workload.progress.as_deref().cloned());
        Ok(Run { cluster, workload, raw, pods, last_progress })
    }

    /// Goes on with `progress` if the workload has none. Some owners remove every annotation that they
    /// did not write, so the caller remembers [`Run::last_progress`] from one step to the next.
    pub fn with_remembered(mut self, progress: Option<Progress>) -> Run<'a> {
        if self.workload.progress.is_none() {
            self.workload.progress = progress.clone().map(Box::new);
            self.last_progress = Mutex::new(progress);
        }
        self
    }

    /// The progress after the steps that this run has taken. None once the restart is over.
    pub fn last_progress(&self) -> Option<Progress> {
        self.last_progress.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// What the next step of a pod-by-pod run would be.
    pub fn upcoming(&self) -> Option<Move<'_>> {
        let progress = self.workload.progress.as_deref()?;
        let Task::Evict { pods, .. } = &progress.task else { return None };
        Some(self.next(progress, pods, Duration::MAX))
    }

    /// Whether every pod is replaced and only tidying up is left, even if the run has failed.
    pub fn is_finishing(&self) -> bool {
        let Some(mut progress) = self.workload.progress.as_deref().cloned() else { return false };
        progress.failure = None;
        let Task::Evict { pods, .. } = &progress.task else { return false };
        matches!(self.next(&progress, pods, Duration::MAX), Move::RemovePod(_) | Move::Finish)
    }

    /// It fails if it has got no further for `timeout`.
    pub async fn step(&self, timeout: Duration) -> Result<Step, Error> {
        let Some(progress) = self.workload.progress.as_deref() else { return Ok(Step::Done) };
        let id = &self.workload.id;
        match &progress.task {
            Task::Evict { pods, .. } => {
                return self.pod_by_pod(progress, self.next(progress, pods, timeout)).await;
            }
            Task::Await { pods } => return self.await_rollout(pods).await,
            Task::Rerun { job } => {
                if let Some(reason) = rerun(self.cluster, &self.workload, &self.raw, job).await? {
                    return self.block(progress, reason).await;
                }
                return self.write(None, json!({})).await.map(|()| Step::Created(job.clone()));
            }
            Task::RestartAt { at } => {
                let restart = json!({"spec": {"restartAt": at.to_string()}});
                let Some(rollout) = &self.workload.argo_rollout else {
                    return self.write(None, restart).await.map(|()| Step::Done);
                };
                let IgnoredAny = self
                    .cluster
                    .patch(
                        &Collection::workloads(rollout.kind).within(&*id.namespace),
                        &rollout.name,
                        &restart,
                    )
                    .await?;
            }
            Task::Instantiate { after } => {
                let latest = self.raw["status"]["latestVersion"].as_i64().unwrap_or_default();
                if after.is_none() {
                    let mut noted = progress.clone();
                    noted.task = Task::Instantiate { after: Some(latest) };
                    return self.write(Some(noted), json!({})).await.map(|()| Step::Moved);
                }
                if *after == Some(latest) {
                    let request = json!({"apiVersion": id.kind.api_version(), "kind": "DeploymentRequest", "name": id.name, "latest": true, "force": true});
                    self.cluster.create_under(&self.collection(), &id.name, "instantiate", &request).await?;
                }
            }
        }
        self.write(None, json!({})).await.map(|()| Step::Done)
    }

    /// One step towards ending the run where it is, with the replica count as it was.
    pub async fn abort(&self) -> Result<Step, Error> {
        let Some(progress) = self.workload.progress.as_deref() else { return Ok(Step::Done) };
        let next = match progress.extra() {
            Extra::AddedTo(before) if self.workload.rollout.desired == before.saturating_add(1) => {
                Move::RemovePod(before)
            }
            _ => Move::Finish,
        };
        self.pod_by_pod(progress, next).await
    }

    pub async fn fail(&self, cause: String) -> Result<Step, Error> {
        let Some(progress) = self.workload.progress.as_deref() else { return Ok(Step::Done) };
        self.pod_by_pod(progress, Move::Fail(cause)).await
    }

    fn next(&self, progress: &Progress, earlier: &PodSet, timeout: Duration) -> Move<'_> {
        next_move(&self.workload.rollout, progress, earlier, &self.pods, timeout, self.cluster.now())
    }

    async fn pod_by_pod(&self, progress: &Progress, next: Move<'_>) -> Result<Step, Error> {
        let mut moved = progress.clone();
        (moved.since, moved.blocked) = (self.cluster.now(), None);
        let replicas = self.workload.rollout.desired;
        let scale = |to: u32| (json!({"spec": {"replicas": to}}), Step::Scaled(to));
        let (after, (patch, step)) = match next {
            Move::Wait(what) => return Ok(Step::Waiting(what)),
            Move::Evict(pod, idle) => match self.remove(pod).await? {
                Eviction::Refused(reason) if idle < LASTING && progress.blocked.is_none() => {
                    return Ok(Step::Blocked(reason));
                }
                Eviction::Refused(reason) => return self.block(progress, reason).await,
                Eviction::Done => {
                    // Once the pod is gone, nothing else shows that the standstill is over.
                    if progress.blocked.is_some() || idle >= LASTING {
                        self.write_after_eviction(moved).await?;
                    }
                    return Ok(Step::Evicted(pod.name.clone()));
                }
            },
            Move::AddPod if self.is_autoscaled().await? => {
                (Some(moved.with_extra(Extra::Without)), (self.disown(), Step::Moved))
            }
            Move::AddPod => {
                (Some(moved.with_extra(Extra::AddedTo(replicas))), scale(replicas.saturating_add(1)))
            }
            Move::RemovePod(before) => (Some(moved.with_extra(Extra::Removed)), scale(before)),
            Move::Yield(extra) => (Some(moved.with_extra(extra)), (json!({}), Step::Moved)),
            Move::Fail(cause) => {
                moved.failure = Some(cause);
                (Some(moved), (json!({}), Step::Moved))
            }
            Move::Stay if progress.extra() == Extra::Removed => {
                (Some(moved.with_extra(Extra::Wanted)), (self.disown(), Step::Moved))
            }
            Move::Stay => return Ok(Step::Failed(progress.failure.clone().unwrap_or_default())),
            Move::Resume => {
                moved.failure = None;
                (Some(moved), (json!({}), Step::Moved))
            }
            Move::Finish => (None, (self.disown(), Step::Done)),
        };
        self.write(after, patch).await.map(|()| step)
    }

    /// An eviction changes the workload's status, so a conflict is likely, and the step cannot be made again.
    async fn write_after_eviction(&self, moved: Progress) -> Result<(), Error> {
        for _ in 0..MOST_CONFLICTS {
            let (workload, raw) = fetch(self.cluster, &self.workload.id).await?;
            let run = Run {
                cluster: self.cluster,
                workload,
                raw,
                pods: Vec::new(),
                last_progress: Mutex::default(),
            };
            if run.workload.progress != self.workload.progress {
                break;
            }
            match run.write(Some(moved.clone()), json!({})).await {
                Err(error) if error.code() == Some(409) => {}
                other => return other,
            }
        }
        Ok(())
    }

    /// A budget that is not met refuses even a pod that serves nothing, and would for ever.
    async fn remove(&self, pod: &Pod) -> Result<Eviction, Error> {
        let namespace = &*self.workload.id.namespace;
        match evict(self.cluster, namespace, pod, None).await? {
            Eviction::Refused(_) if pod.ready_since.is_none() => {
                self.cluster.delete_pod(namespace, pod).await.map(|()| Eviction::Done)
            }
            other => Ok(other),
        }
    }

    async fn await_rollout(&self, earlier: &PodSet) -> Result<Step, Error> {
        let rollout = self.workload.rollout;
        let mut failing =
            self.pods.iter().filter(|pod| !pod.terminating).filter_map(|pod| Some((pod, pod.failure()?)));
        let in_the_way = |pod: &Pod| rollout.observed && rollout.reaches(pod);
        let end = match failing.find(|(pod, _)| !earlier.contains(pod) || in_the_way(pod)) {
            Some((pod, _)) if earlier.contains(pod) => {
                return self.cluster.delete_pod(&self.workload.id.namespace, pod).await.map(|()| Step::Moved);
            }
            Some((_, failure)) => Step::Failed(failure),
            None if rollout.controller_failed => Step::Failed(Rollout::STALLED.into()),
            None if rollout.is_complete() || rollout.pause == Some(PauseReason::Partition) => Step::Done,
            None => {
                return Ok(Step::Waiting(format!(
                    "its rollout ({} of {} pods updated)",
                    rollout.updated, rollout.desired
                )));
            }
        };
        self.write(None, json!({})).await.map(|()| end)
    }

    async fn block(&self, progress: &Progress, reason: String) -> Result<Step, Error> {
        if progress.blocked.is_none() {
            let mut blocked = progress.clone();
            blocked.blocked = Some(reason.clone());
            self.write(Some(blocked), json!({})).await?;
        }
        Ok(Step::Blocked(reason))
    }

    async fn is_autoscaled(&self) -> Result<bool, Error> {
        let id = &self.workload.id;
        Ok(self.cluster.autoscaled(&id.namespace).await?.includes(id.kind.kind, &id.name))
    }

    /// The patch that gives up the replica count, so that the next apply that changes it does not
    /// conflict. A patch that changed the count too would take it right back.
    fn disown(&self) -> Value {
        let mut managers = items(&self.raw["metadata"]["managedFields"]).to_vec();
        let own = managers.iter_mut().filter(|entry| entry["manager"] == MANAGER);
        let removed = own
            .filter_map(|entry| entry.pointer_mut("/fieldsV1/f:spec")?.as_object_mut()?.remove("f:replicas"))
            .count();
        if removed == 0 { json!({}) } else { json!({"metadata": {"managedFields": managers}}) }
    }

    fn collection(&self) -> Collection {
        Collection::workloads(self.workload.id.kind).within(&*self.workload.id.namespace)
    }

    /// Sends `patch` and the progress as one, to the version that was read.
    pub async fn write(&self, progress: Option<Progress>, mut patch: Value) -> Result<(), Error> {
        patch["metadata"]["resourceVersion"] = self.workload.version.to_string().into();
        patch["metadata"]["annotations"][annotation::PROGRESS] =
            progress.as_ref().map(Progress::encode).into();
        self.cluster.patch(&self.collection(), &self.workload.id.name, &patch).await.map(|IgnoredAny| ())?;
        *self.last_progress.lock().unwrap_or_else(PoisonError::into_inner) = progress;
        Ok(())
    }
}

async fn fetch(cluster: &Cluster, id: &WorkloadId) -> Result<(Workload, Value), Error> {
    let raw: Value = cluster.get(&Collection::workloads(id.kind).within(&*id.namespace), &id.name).await?;
    Ok((Workload::reduce(id.kind, &Object::deserialize(&raw).unwrap_or_default()), raw))
}
