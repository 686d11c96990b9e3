//! The plan for one restart. The operator and `freshen restart` both make theirs here, and
//! `execute/` has one file that carries out each kind of plan.
//!
//! To add a strategy, add a [`RestartMethod`] and a [`Plan`], and have [`RestartMethod::of`] choose it.
//! The compiler then points at every match that has to learn about it.

use std::time::Duration;

use crate::{
    model::{Digest, PodReplacement, PodSet, RestartMethod, Time, truncate},
    state::{Author, Extra, Progress, ReloadRun, Task, Workload},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Plan {
    /// Change the pod template, and let the workload's controller roll it out. Only a rollback has no
    /// checksum, where it returns to a template from before the first restart.
    Template { checksum: Option<String> },
    /// Evict `pods` one by one, perhaps with an `extra` replica meanwhile.
    Evict { pods: PodSet, extra: Extra },
    /// Have Argo Rollouts evict every pod that was created before `at`. Those include `pods`.
    RestartAt { pods: PodSet, at: Time },
    /// Create the Job of this name.
    Rerun { job: String },
    /// Have the programs in `pods` read their files again.
    Reload { pods: PodSet, run: Box<ReloadRun> },
}

/// What a plan leaves on the workload. The first two fields go into the record's `restart`.
#[derive(Debug)]
pub struct PlannedState {
    /// The checksum that the template holds once the restart has begun.
    pub checksum: Option<String>,
    /// The pods to be replaced, if the template does not tell them from their successors.
    pub pods: Option<PodSet>,
    /// What is left to do after the first patch, if anything.
    pub progress: Option<Progress>,
}

impl Plan {
    /// `token` is unique to this restart, and has to be valid as a label's value. `old_pods` are the
    /// pods to replace; the plans `Template` and `Rerun` do not use them.
    pub fn new(workload: &Workload, method: RestartMethod, token: &str, old_pods: PodSet, now: Time) -> Plan {
        match method {
            RestartMethod::Template => Plan::Template { checksum: Some(workload.new_checksum(token)) },
            RestartMethod::Evict | RestartMethod::EvictOnRequest => {
                Plan::Evict { pods: old_pods, extra: extra_replica(workload) }
            }
            RestartMethod::RestartAt => {
                // Argo compares whole seconds, and spares a pod that was created at `restartAt` itself.
                let at = now.max(old_pods.newest_creation() + Duration::from_secs(1));
                Plan::RestartAt { pods: old_pods, at }
            }
            RestartMethod::Rerun => Plan::Rerun { job: job_name(workload, token) },
        }
    }

    /// What the operator stores when it begins this plan.
    pub fn state(&self, workload: &Workload, now: Time) -> PlannedState {
        let (checksum, pods) = match self {
            Plan::Template { checksum } => (checksum.clone(), None),
            Plan::Evict { pods, .. } | Plan::RestartAt { pods, .. } | Plan::Reload { pods, .. } => {
                (workload.checksum.clone(), Some(pods.clone()))
            }
            Plan::Rerun { .. } => (workload.checksum.clone(), None),
        };
        let mut progress =
            self.task(workload).map(|task| Progress::new(&workload.uid, Author::Operator, task, now));
        if let (Plan::Reload { run, .. }, Some(progress)) = (self, &mut progress) {
            progress.reload = Some(run.clone());
        }
        PlannedState { checksum, pods, progress }
    }

    /// What is left to do after the first patch. None if the workload's controller does the rest unasked.
    pub fn task(&self, workload: &Workload) -> Option<Task> {
        match self {
            Plan::Template { .. } if workload.rollout.replacement == PodReplacement::Instantiate => {
                Some(Task::Instantiate { after: None })
            }
            Plan::Template { .. } => None,
            Plan::Evict { pods, extra } => Some(Task::Evict { pods: pods.clone(), extra: *extra }),
            Plan::RestartAt { at, .. } => Some(Task::RestartAt { at: *at }),
            Plan::Rerun { job } => Some(Task::Rerun { job: job.clone() }),
            Plan::Reload { pods, .. } => Some(Task::Await { pods: pods.clone() }),
        }
    }
}

/// A ReplicaSet gets one more replica during the evictions, so that its number of Ready pods does not drop.
fn extra_replica(workload: &Workload) -> Extra {
    // The restart that this one supersedes has already added the replica. This one has to remove it.
    if let Some(added @ Extra::AddedTo(_)) = workload.progress.as_deref().map(Progress::extra) {
        return added;
    }
    if workload.rollout.replacement == PodReplacement::Replicas { Extra::Wanted } else { Extra::Without }
}

/// A Job's name is also a label's value, and so has at most 63 characters.
fn job_name(workload: &Workload, token: &str) -> String {
    let prefix = truncate(&workload.id.name, 46).trim_end_matches(['.', '-']);
    format!("{prefix}-{}", Digest::of([token]))
}
