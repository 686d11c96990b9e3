//! What the operator has to say about a workload: one log line and one Event each.

use crate::{
    model::{Digest, Status, Time, Warning, WorkloadId},
    state::Workload,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub workload: WorkloadId,
    pub uid: String,
    pub transition: Transition,
    /// The change that this is about, as in `configmap/app (LEVEL)`. Workloads that read the same
    /// changed keys have the same text.
    pub change: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transition {
    Restarted {
        cause: String,
        changed: Time,
    },
    /// The name of a pod that was in the way of a restart.
    PodDeleted(String),
    Surged(String),
    TakenOver(&'static str),
    WouldRestart {
        cause: String,
    },
    /// It is held, has failed, cannot be judged, or has been waiting for a while.
    Stopped(Status),
    Warning(Warning),
}

impl Transition {
    pub fn about(self, workload: &Workload) -> Report {
        Report { workload: workload.id.clone(), uid: workload.uid.clone(), transition: self, change: None }
    }

    pub fn reason(&self) -> String {
        match self {
            Transition::Restarted { .. } => "Restarted".into(),
            Transition::WouldRestart { .. } => "WouldRestart".into(),
            Transition::PodDeleted(_) => "PodDeleted".into(),
            Transition::Surged(_) => "Surged".into(),
            Transition::TakenOver(_) => "TakenOver".into(),
            Transition::Stopped(status) => status.reason.to_string(),
            Transition::Warning(warning) => warning.reason.to_string(),
        }
    }

    pub fn note(&self) -> String {
        match self {
            Transition::Restarted { cause, .. } => format!("restarted for {cause}"),
            Transition::PodDeleted(name) => format!(
                "deleted pod {name}, which was stale and not Ready, and kept the rollout from going on"
            ),
            Transition::TakenOver(note) => (*note).into(),
            Transition::Surged(note) => note.clone(),
            Transition::WouldRestart { cause } => format!("would restart for {cause}"),
            Transition::Stopped(status) => format!("{}: {}", status.state(), status.message),
            Transition::Warning(warning) => warning.message.clone(),
        }
    }

    pub fn is_warning(&self) -> bool {
        match self {
            Transition::Restarted { .. }
            | Transition::WouldRestart { .. }
            | Transition::PodDeleted(_)
            | Transition::TakenOver(_)
            | Transition::Surged(_) => false,
            Transition::Stopped(status) => !status.reason.is_intentional(),
            Transition::Warning(_) => true,
        }
    }

    pub fn digest(&self) -> Digest {
        Digest::of([self.reason(), self.note()])
    }
}
