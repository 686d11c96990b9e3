//! A restart that takes more than one write, as the annotation `freshen.dev/progress` keeps it.
//!
//! It is stored in clusters, so every later release reads this format whole.

use serde::{Deserialize, Serialize};

use crate::model::{PodSet, Time};

const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    v: u64,
    /// The workload's: a copy on another counts as none.
    uid: String,
    pub by: Author,
    /// When it began, or last moved in a way that the pods do not show.
    pub since: Time,
    pub task: Task,
    /// What it is waiting for, if that is out of freshen's hands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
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

/// The one pod more that keeps the number of Ready pods from dropping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Extra {
    Without,
    Wanted,
    /// The replica count was this before.
    AddedTo(u32),
    /// The count is back, and freshen still owns its field.
    Removed,
}

impl Progress {
    pub fn new(uid: &str, by: Author, task: Task, now: Time) -> Progress {
        Progress { v: FORMAT, uid: uid.into(), by, since: now, task, blocked: None, failure: None }
    }

    pub fn read(annotation: &str, uid: &str) -> Option<Progress> {
        serde_json::from_str(annotation)
            .ok()
            .filter(|progress: &Progress| progress.v == FORMAT && progress.uid == uid)
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("progress has no map")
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

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn format_1_is_read_whole_and_written_the_same() {
        let golden: Vec<Value> =
            serde_json::from_str(include_str!("../../tests/golden/progress-v1.json")).unwrap();
        for example in golden {
            let written = Progress::read(&example.to_string(), "workload-uid").unwrap().encode();
            assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), example);
            assert_eq!(Progress::read(&written, "another"), None);
        }
    }
}
