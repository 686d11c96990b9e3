//! The requests that the engine asks for, and their answers.

use std::{sync::Arc, time::Duration};

use crate::{
    cluster::{Cluster, Error},
    decide::{StepAction, Surge},
    execute::{Patch, Run, Step},
    index::{Read, SourceRead},
    model::{DrainConstraints, Object, Pod, ResourceVersion, Time, WorkloadId},
    state::{Record, Workload},
};

#[derive(Debug)]
pub enum Job {
    Read(Read),
    Pods {
        workload: Arc<Workload>,
        at: Option<ResourceVersion>,
        asked: Time,
    },
    Patch(Patch),
    /// Reads a workload that the watch is not delivering.
    Fetch(WorkloadId),
    CopiedRecord(Arc<Workload>),
    PodsOn(String),
    DrainConstraints(WorkloadId),
    Surge(Patch, Surge),
    Tidy(Patch, &'static str),
    Step {
        id: WorkloadId,
        driver: Option<WorkloadId>,
        errand: StepAction,
        timeout: Duration,
    },
    DeletePod(WorkloadId, Box<Pod>),
}

#[derive(Debug)]
pub enum Done {
    PodsOn(String, Result<Vec<Object>, Error>),
    Read(Read, Result<SourceRead, Error>),
    Workload(WorkloadId, Result<Answer, Error>),
}

#[derive(Debug)]
pub enum Answer {
    Pods {
        at: Option<ResourceVersion>,
        asked: Time,
        pods: Vec<Pod>,
    },
    /// With the record that was sent.
    Patched(Box<Workload>, Option<Arc<Record>>),
    CopiedRecord(Option<Arc<Record>>),
    Deleted(String),
    DrainConstraints(DrainConstraints),
    Surged(Box<Workload>, Surge),
    Tidied(Box<Workload>, &'static str),
    Stepped(Step),
    Fetched(Option<Box<Workload>>),
}

impl Job {
    pub fn workload(&self) -> Option<&WorkloadId> {
        match self {
            Job::Read(_) | Job::PodsOn(_) => None,
            Job::Pods { workload, .. } | Job::CopiedRecord(workload) => Some(&workload.id),
            Job::Patch(Patch { workload, .. })
            | Job::Step { id: workload, .. }
            | Job::Tidy(Patch { workload, .. }, _)
            | Job::DrainConstraints(workload)
            | Job::Surge(Patch { workload, .. }, _)
            | Job::Fetch(workload)
            | Job::DeletePod(workload, _) => Some(workload),
        }
    }

    pub async fn perform(self, cluster: Cluster) -> Done {
        match self {
            Job::Read(read) => {
                let reading = read.perform(&cluster).await;
                Done::Read(read, reading)
            }
            Job::Pods { workload, at, asked } => {
                let pods = cluster.pods(&workload, at).await;
                Done::Workload(workload.id.clone(), pods.map(|pods| Answer::Pods { at, asked, pods }))
            }
            Job::Patch(patch) => {
                let patched = patch.send(&cluster).await;
                Done::Workload(
                    patch.workload,
                    patched.map(|workload| Answer::Patched(Box::new(workload), patch.record)),
                )
            }
            Job::CopiedRecord(workload) => Done::Workload(
                workload.id.clone(),
                cluster.copied_record(&workload).await.map(Answer::CopiedRecord),
            ),
            Job::DeletePod(id, pod) => {
                let deleted = cluster.delete_pod(&id.namespace, &pod).await;
                Done::Workload(id, deleted.map(|()| Answer::Deleted(pod.name)))
            }
            Job::Step { id, driver, errand, timeout } => {
                let step = async {
                    let mut run = Run::read(&cluster, &id, driver.as_ref()).await?;
                    match errand {
                        StepAction::Advance => run.step(timeout).await,
                        StepAction::Abort => run.abort().await,
                    }
                };
                let answer = step.await.map(Answer::Stepped);
                Done::Workload(id, answer)
            }
            Job::Tidy(patch, note) => {
                let patched = patch.send(&cluster).await;
                Done::Workload(
                    patch.workload,
                    patched.map(|workload| Answer::Tidied(Box::new(workload), note)),
                )
            }
            Job::PodsOn(node) => {
                let pods = cluster.pods_on(&node).await;
                Done::PodsOn(node, pods)
            }
            Job::DrainConstraints(id) => {
                let around = cluster.surroundings(&id.namespace).await;
                Done::Workload(id, around.map(Answer::DrainConstraints))
            }
            Job::Surge(patch, surge) => {
                let patched = patch.send(&cluster).await;
                Done::Workload(
                    patch.workload,
                    patched.map(|workload| Answer::Surged(Box::new(workload), surge)),
                )
            }
            Job::Fetch(id) => {
                let found = cluster.workload(&id).await;
                Done::Workload(id, found.map(|workload| Answer::Fetched(workload.map(Box::new))))
            }
        }
    }
}
