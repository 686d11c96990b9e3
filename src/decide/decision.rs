//! What a decision comes to.

use std::time::Duration;

use super::{Change, InPlace, Memory, ReloadOrder, RolloutRequest, Surge, Transition, pending::Evidence};
use crate::{
    model::{Pod, Status, Time, Warning, dialect::Leftover},
    state::{Progress, Record},
};

/// A wait that is shorter than this is worth neither a write nor an Event.
pub const BRIEF_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Decision {
    /// `None` if the workload is not tracked.
    pub status: Option<Status>,
    /// The one thing to do now. Anything further is decided by the next reconcile.
    pub action: Action,
    /// A reload that is under way may go on, even if `action` has to come first.
    pub may_reload: bool,
    /// What has newly become true, for the log, Events, notifications and metrics.
    pub transitions: Vec<Transition>,
    /// When to decide again, even if no watch reports anything.
    pub requeue_at: Option<Time>,
    /// What the workload asks of the scheduler.
    pub request: Option<RolloutRequest>,
    /// The change that has not reached the pods, if there is one.
    pub change: Option<Change>,
    /// Whether a reload is enough for that change.
    pub in_place: InPlace,
    /// Why a change has turned out to need no restart, if this decision found that.
    pub landed: Option<Evidence>,
    /// When the change will have been quiet for long enough, if it has not been yet.
    pub debounce_ends: Option<Time>,
    /// All warnings that apply, whether or not they are new.
    pub warnings: Vec<Warning>,
    /// None of the workload's pods is on a draining node any more.
    pub left_draining_nodes: bool,
    /// The memory for the next decision. Its record is the one that holds if no restart is made.
    pub memory: Memory,
}

#[derive(Debug)]
pub enum Action {
    None,
    /// Write [`Memory::record`] to the annotation, which restarts nothing.
    WriteRecord,
    /// Remove the annotation from a workload that is no longer tracked.
    RemoveRecord,
    /// Send the one patch that begins a restart.
    Restart(Box<RestartAction>),
    /// Take one step of a restart that needs several, such as one pod by pod.
    Step(StepAction),
    /// Let a reload go on.
    Reload(Box<ReloadOrder>),
    /// Delete a pod that is not Ready and keeps its workload from rolling.
    DeletePod(Box<Pod>),
    /// End a state that Reloader or Wave left the workload in.
    TakeOver(Leftover),
    /// Restart the workload to move its pods off a draining node.
    Surge(Surge),
}

impl Action {
    /// Whether the action can make a pod go, or reload one. No such action is taken during a pause.
    pub fn disturbs_pods(&self) -> bool {
        match self {
            Action::None | Action::WriteRecord | Action::RemoveRecord => false,
            // Ending a run removes its extra replica, and taking over may resume a paused Deployment.
            Action::Restart(_)
            | Action::Step(_)
            | Action::Reload(_)
            | Action::DeletePod(_)
            | Action::TakeOver(_)
            | Action::Surge(_) => true,
        }
    }

    /// For the debug log.
    pub fn name(&self) -> &'static str {
        match self {
            Action::None => "none",
            Action::WriteRecord => "write-record",
            Action::RemoveRecord => "remove-record",
            Action::Restart(_) => "restart",
            Action::Step(StepAction::Advance) => "advance-restart",
            Action::Step(StepAction::Abort) => "abort-restart",
            Action::Reload(_) => "reload",
            Action::DeletePod(_) => "delete-pod",
            Action::TakeOver(_) => "take-over",
            Action::Surge(_) => "surge",
        }
    }
}

#[derive(Debug)]
pub struct RestartAction {
    /// The record that goes into the same patch as the new checksum.
    pub record: Record,
    /// What is left to do after the patch, if a new template alone does not restart the pods.
    pub progress: Option<Progress>,
    /// To be published once the patch is known to have been applied.
    pub transition: Transition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepAction {
    Advance,
    Abort,
}

/// A write of a workload's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write<'a> {
    /// Sets the record, which restarts nothing.
    Record(&'a Record),
    /// Sets the record, the checksum that it names, and any progress.
    Restart(&'a Record, Option<&'a Progress>),
    /// Removes the record.
    Forget,
}

/// What the steps of a decision add to it beside their results.
pub(super) struct Notes {
    pub memory: Memory,
    pub requeue_at: Option<Time>,
    pub warnings: Vec<Warning>,
}

impl Notes {
    /// Asks for another decision at `at`, or sooner.
    pub fn requeue_by(&mut self, at: Time) {
        self.requeue_at = Some(self.requeue_at.map_or(at, |earlier| earlier.min(at)));
    }
}
