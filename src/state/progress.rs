//! A restart that takes more than one write, as the annotation `freshen.dev/progress` keeps it.

use serde::{Deserialize, Serialize};

use super::{FORMAT, ReloadRun, unknown::UnknownFields};
use crate::model::{PodSet, Time, truncate};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    v: u64,
    /// The workload's UID. Progress that was copied to another workload counts as none.
    uid: String,
    pub by: Author,
    /// When the restart began, or last advanced in a way that the pods do not show.
    pub since: Time,
    pub task: Task,
    /// What the restart is waiting for, if that is out of freshen's hands, such as a PDB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The pods of the task `await` are reloaded. This is no task of its own, so that earlier releases can read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload: Option<Box<ReloadRun>>,
    #[serde(skip)]
    unknown: UnknownFields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Author {
    Operator,
    Command,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    /// Replace these pods, one by one.
    Evict { pods: PodSet, extra: Extra },
    /// Wait until the workload's own controller has replaced these.
    Await { pods: PodSet },
    /// Create the Job of this name.
    Rerun { job: String },
    /// Set an Argo Rollout's `restartAt`.
    RestartAt { at: Time },
    /// Ask for a DeploymentConfig's next version, unless it is already past this one.
    Instantiate { after: Option<i64> },
}

/// The extra replica that keeps a ReplicaSet's number of Ready pods from dropping during evictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Extra {
    /// The restart does without one.
    Without,
    /// One is to be added before the next eviction.
    Wanted,
    /// One was added, and the replica count was this before.
    AddedTo(u32),
    /// The replica count is back, but `managedFields` still lists freshen as its owner.
    Removed,
}

impl Progress {
    pub fn new(uid: &str, by: Author, task: Task, now: Time) -> Progress {
        Progress {
            v: FORMAT,
            uid: uid.into(),
            by,
            since: now,
            task,
            blocked: None,
            failure: None,
            reload: None,
            unknown: UnknownFields::default(),
        }
    }

    /// `None` if the annotation is damaged, is another workload's, or is not understood.
    pub fn read(annotation: &str, uid: &str) -> Option<Progress> {
        Progress::read_strictly(annotation, uid).ok().flatten()
    }

    /// An error is a clause about a value that a later release may have written.
    pub(super) fn read_strictly(annotation: &str, uid: &str) -> Result<Option<Progress>, String> {
        #[derive(Deserialize)]
        struct Header {
            v: u64,
            uid: String,
        }
        let Ok(header) = serde_json::from_str::<Header>(annotation) else { return Ok(None) };
        if header.uid != uid || header.v < FORMAT {
            return Ok(None);
        }
        if header.v > FORMAT {
            return Err(format!("the restart's progress has format {}, of a later release", header.v));
        }
        let mut progress: Progress = serde_json::from_str(annotation).map_err(|error| {
            format!("the restart's progress is not understood ({})", truncate(&error.to_string(), 200))
        })?;
        progress.unknown = UnknownFields::between(annotation, &progress);
        Ok(Some(progress))
    }

    pub fn encode(&self) -> String {
        self.unknown.encode_with(self)
    }

    pub fn failed(self, cause: &str, now: Time) -> Progress {
        Progress { failure: Some(cause.into()), blocked: None, since: now, ..self }
    }

    pub fn unable_to_reload(mut self, why: &str) -> Progress {
        self.blocked = None;
        if let Some(run) = &mut self.reload {
            run.cannot_run = Some(why.into());
        }
        self
    }

    pub fn extra(&self) -> Extra {
        if let Task::Evict { extra, .. } = self.task { extra } else { Extra::Without }
    }

    pub fn with_extra(mut self, new: Extra) -> Progress {
        if let Task::Evict { extra, .. } = &mut self.task {
            *extra = new;
        }
        self
    }
}
