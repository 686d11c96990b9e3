//! A workload's state and the reason for it: the same words in Events, metrics and the command line.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Time, escape_controls, truncate};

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

    /// Whether a workload in this state will not get anywhere by itself, or not soon.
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
    /// The workload has opted in, and no operator has seen it.
    Unrecorded,
    Settling,
    /// The restart is due.
    Queued,
    /// The previous restart is still under way.
    Finishing,
    /// It waits for a workload that `freshen.dev/after` names.
    After,
    /// It waits for an earlier wave.
    Wave,
    Canary,
    ConcurrencyLimit,
    Halted,
    CanaryRetry,
    Paused,
    Notify,
    Window,
    BadWindow,
    RestartLimit,
    /// A new value does not parse, or is a certificate that cannot work.
    Invalid,
    /// The shield has taken the change back.
    RolledBack,
    Restarting,
    Reloading,
    /// The pods are replaced, and have yet to stay healthy for the bake time.
    Baking,
    /// Someone else's rollout may carry the change.
    Deploying,
    RolloutFailed,
    /// A program has refused its new files, or come to harm on them.
    ReloadFailed,
    SourceMissing,
    SourceUnreadable,
    Undone,
    RolloutPaused,
    Partitioned,
    Pinned,
    /// A restart in progress is waiting for a PDB, a running Job or a dead node.
    Blocked,
    OnDelete,
    BadRecord,
    TooManySources,
    /// The API server keeps refusing the patch, as when an admission policy denies it.
    WriteFailed,
    /// Another tool keeps removing the record, so a command cannot tell what the pods have.
    RecordDropped,
    /// A later release wrote a reason that this one does not know.
    #[serde(other)]
    Other,
}

impl Reason {
    /// Whether a hold for this reason is what someone set up, and so no cause for alarm.
    pub fn is_intentional(self) -> bool {
        use Reason::*;
        matches!(self, RolloutPaused | Partitioned | Paused | Notify | Window | CanaryRetry)
            || self.state() == State::Waiting
    }

    /// Whether the reason stops a restart that is otherwise due.
    pub fn is_gate(self) -> bool {
        use Reason::*;
        let by_fleet = matches!(self, After | Wave | Canary | ConcurrencyLimit | Halted | CanaryRetry);
        let by_workload = matches!(self, Finishing | Paused | Notify | Window | BadWindow | RestartLimit);
        by_fleet || by_workload || self == Other
    }

    /// Whether `freshen approve` lets a change past a hold for this reason. The operator's gates and
    /// the command both go by this, so the command cannot promise what the operator will not do.
    pub fn yields_to_approval(self) -> bool {
        use Reason::*;
        match self {
            Canary | ConcurrencyLimit | Halted | CanaryRetry | Notify | Window | BadWindow | RestartLimit
            | After | Wave | Invalid | RolledBack | Undone | OnDelete | Deploying | RolloutFailed
            | ReloadFailed | Other => true,
            UpToDate | Unrecorded | Settling | Queued | Finishing | Paused | Restarting | Reloading
            | Baking | SourceMissing | SourceUnreadable | RolloutPaused | Partitioned | Pinned | Blocked
            | BadRecord | TooManySources | WriteFailed | RecordDropped => false,
        }
    }

    pub fn state(self) -> State {
        use Reason::*;
        match self {
            UpToDate => State::Fresh,
            Unrecorded | Settling | Queued | Finishing | After | Wave | Canary | ConcurrencyLimit => {
                State::Waiting
            }
            Restarting | Reloading | Baking | Deploying => State::Rolling,
            RolloutFailed | ReloadFailed => State::Failed,
            SourceUnreadable | RecordDropped => State::Unknown,
            Halted | CanaryRetry | Paused | Notify | Window | BadWindow | RestartLimit | SourceMissing
            | Undone | RolloutPaused | Partitioned | Pinned | Blocked | OnDelete | BadRecord
            | TooManySources | WriteFailed | Invalid | RolledBack | Other => State::Held,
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
        let message = truncate(&escape_controls(message.as_ref()), 1000).to_owned();
        Status { reason, message, since, until: None }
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
    CannotReload,
    CannotRollBack,
    CannotSurge,
    CertificateExpiring,
    DeadNode,
    ImmutableSource,
    LosingPods,
    MayOverlap,
    NotRerun,
    RecordDropped,
    SettingsChanged,
    Unshielded,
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
