//! A workload's state and the reason for it: the same words in Events, metrics and the command line.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Time, truncate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Fresh,
    Waiting,
    Held,
    Rolling,
    Failed,
    Unknown,
}

impl State {
    pub const ALL: [State; 6] =
        [State::Fresh, State::Waiting, State::Held, State::Rolling, State::Failed, State::Unknown];

    /// Whether it will not get anywhere by itself, or not soon.
    pub fn is_stopped(self) -> bool {
        matches!(self, State::Held | State::Failed | State::Unknown)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Reason {
    UpToDate,
    /// It has opted in, and no operator has seen it.
    Unrecorded,
    Settling,
    /// Its restart is due.
    Queued,
    /// Its previous restart is still under way.
    Finishing,
    Canary,
    ConcurrencyLimit,
    Halted,
    CanaryRetry,
    Paused,
    Notify,
    Window,
    BadWindow,
    RestartLimit,
    Restarting,
    /// Someone else's rollout may carry the change.
    Deploying,
    RolloutFailed,
    SourceMissing,
    SourceUnreadable,
    Undone,
    RolloutPaused,
    Partitioned,
    Pinned,
    /// A restart in progress is waiting for a budget, or for a Job to end.
    Blocked,
    OnDelete,
    BadRecord,
    TooManySources,
    /// One that a later release wrote.
    #[serde(other)]
    Other,
}

impl Reason {
    /// Whether a hold for this reason is what someone set up, and so no cause for alarm.
    pub fn is_intentional(self) -> bool {
        matches!(
            self,
            Reason::RolloutPaused
                | Reason::Partitioned
                | Reason::Paused
                | Reason::Notify
                | Reason::Window
                | Reason::CanaryRetry
        ) || self.state() == State::Waiting
    }

    /// Whether it stops a restart that is otherwise due.
    pub fn is_gate(self) -> bool {
        use Reason::*;
        matches!(
            self,
            Finishing
                | Canary
                | ConcurrencyLimit
                | Halted
                | CanaryRetry
                | Paused
                | Notify
                | Window
                | BadWindow
                | RestartLimit
                | Other
        )
    }

    pub fn yields_to_approval(self) -> bool {
        self.is_gate() && self != Reason::Paused
            || matches!(self, Reason::Undone | Reason::RolloutFailed | Reason::Partitioned | Reason::OnDelete)
    }

    pub fn state(self) -> State {
        match self {
            Reason::UpToDate => State::Fresh,
            Reason::Unrecorded
            | Reason::Settling
            | Reason::Queued
            | Reason::Finishing
            | Reason::Canary
            | Reason::ConcurrencyLimit => State::Waiting,
            Reason::Restarting | Reason::Deploying => State::Rolling,
            Reason::RolloutFailed => State::Failed,
            Reason::SourceUnreadable => State::Unknown,
            _ => State::Held,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub reason: Reason,
    /// Names the source and, where there is one, the next step.
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

impl Status {
    pub fn new(reason: Reason, message: impl AsRef<str>, since: Option<Time>) -> Status {
        Status { reason, message: truncate(message.as_ref(), 1000).to_owned(), since, until: None }
    }

    pub fn state(&self) -> State {
        self.reason.state()
    }
}

/// Something that a person should know about a workload, whatever its state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    pub reason: WarningReason,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum WarningReason {
    BadAnnotation,
    BadRecord,
    CannotSurge,
    ImmutableSource,
    NotRerun,
    RecordDropped,
    SettingsChanged,
    WriteFailed,
}

impl WarningReason {
    pub fn with(self, message: impl Into<String>) -> Warning {
        Warning { reason: self, message: message.into() }
    }
}

impl fmt::Display for WarningReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
