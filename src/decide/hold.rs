//! The reasons for which a change is held, and what freshen says about each.

use super::{Change, Facts, Wait, validation::Invalid};
use crate::model::{PauseReason, Reason, SourceRef, Status, Strategy, Time, join_truncated, show_duration};

pub const CANNOT_START: &str = "so new pods could not start: create it, or make the reference optional";

#[derive(Clone, Debug)]
pub enum Hold {
    /// Someone undid the restart for this change, and old pods survived. See [`super::undo`].
    Undone,
    /// The workload's own settings keep a new template from reaching its pods.
    RolloutPaused(PauseReason),
    /// The update strategy is OnDelete, and the workload has not itself asked for evictions.
    OnDelete,
    /// The pods need these sources, which are not tracked and do not exist.
    SourceMissing(Vec<SourceRef>),
    /// `freshen.dev/paused` is set. The text says where.
    Paused(String),
    Notify,
    Invalid(Invalid),
    BadWindow,
    Window {
        windows: String,
        opens: Time,
    },
    RestartLimit {
        count: usize,
        until: Time,
    },
    /// The previous restart is still under way.
    Finishing,
    /// The change waits for other workloads.
    Scheduler(Wait),
}

impl Hold {
    pub fn reason(&self) -> Reason {
        match self {
            Hold::Undone => Reason::Undone,
            Hold::RolloutPaused(pause) => explain_pause(*pause).0,
            Hold::OnDelete => Reason::OnDelete,
            Hold::SourceMissing(_) => Reason::SourceMissing,
            Hold::Paused(_) => Reason::Paused,
            Hold::Notify => Reason::Notify,
            Hold::Invalid(_) => Reason::Invalid,
            Hold::BadWindow => Reason::BadWindow,
            Hold::Window { .. } => Reason::Window,
            Hold::RestartLimit { .. } => Reason::RestartLimit,
            Hold::Finishing => Reason::Finishing,
            Hold::Scheduler(Wait::Slot) => Reason::ConcurrencyLimit,
            Hold::Scheduler(Wait::Canary(_)) => Reason::Canary,
            Hold::Scheduler(Wait::CanaryRetry(_)) => Reason::CanaryRetry,
            Hold::Scheduler(Wait::Halted { .. }) => Reason::Halted,
        }
    }

    /// When the hold ends by itself, if it does.
    pub fn until(&self) -> Option<Time> {
        match self {
            Hold::Window { opens: until, .. } | Hold::RestartLimit { until, .. } => Some(*until),
            Hold::Invalid(invalid) => invalid.until,
            _ => None,
        }
    }

    pub fn status(&self, facts: &Facts, change: &Change) -> Status {
        let message = format!("{change}: {}", self.explain(facts));
        Status { until: self.until(), ..Status::new(self.reason(), message, Some(change.first.at)) }
    }

    /// The cause, and the next step.
    fn explain(&self, facts: &Facts) -> String {
        let id = &facts.workload.id;
        let approve = format!("freshen approve {id} -n {}", id.namespace);
        match self {
            Hold::Undone => {
                let undone = format!(
                    "the restart for this was undone, and is not repeated until the source changes or {approve}"
                );
                if facts.policy.strategy == Strategy::Evict {
                    return undone;
                }
                format!("{undone}; if a tool keeps reverting the template, use freshen.dev/strategy: evict")
            }
            Hold::RolloutPaused(pause) => explain_pause(*pause).1.into(),
            Hold::OnDelete => {
                "a new template would not replace its pods; delete them, or have freshen do so with \
                 freshen.dev/strategy: evict on the workload"
                    .into()
            }
            Hold::SourceMissing(sources) => {
                format!("{} does not exist, {CANNOT_START}", join_truncated(sources))
            }
            Hold::Paused(explanation) => explanation.clone(),
            Hold::Notify => {
                format!("its strategy is notify, so restart it yourself; {approve} lets it through")
            }
            Hold::Invalid(invalid) => {
                format!("{}; correct it, or {approve} lets it through", invalid.explanation)
            }
            Hold::BadWindow => "freshen.dev/window cannot be read, so no window opens; correct it".into(),
            Hold::Window { windows, opens } => {
                format!("its window ({windows}) opens at {opens}; {approve} lets it through")
            }
            Hold::RestartLimit { count, until } => {
                let period = show_duration(facts.rules.max_restarts.period);
                format!(
                    "it has restarted {count} times in {period}, and takes the last value at {until}; \
                     {approve} lets it through"
                )
            }
            Hold::Finishing => "its previous restart is still under way".into(),
            Hold::Scheduler(Wait::Slot) => {
                format!("the limit of {} rollouts at a time is reached", facts.rules.max_concurrent)
            }
            Hold::Scheduler(Wait::Canary(canary)) => format!("it is being tried on {canary} first"),
            Hold::Scheduler(Wait::CanaryRetry(canary)) => {
                format!("halted until the canary {canary}, which failed before, succeeds on it")
            }
            Hold::Scheduler(Wait::Halted { canary, source }) => {
                // `freshen approve` cannot name a source in another namespace.
                let target = if source.namespace.is_some() { id.to_string() } else { source.to_string() };
                format!(
                    "the canary {canary} failed on it; correct {source}, or let it through with \
                     freshen approve {target} -n {}",
                    id.namespace
                )
            }
        }
    }
}

pub fn explain_pause(pause: PauseReason) -> (Reason, &'static str) {
    match pause {
        PauseReason::Paused => {
            (Reason::RolloutPaused, "the workload is paused or suspended; resume it to go on")
        }
        PauseReason::Step => (Reason::RolloutPaused, "its rollout is waiting at a step of its own strategy"),
        PauseReason::Partition => {
            (Reason::Partitioned, "its partition keeps pods on earlier values; lower it to go on")
        }
        PauseReason::Pinned => (
            Reason::Pinned,
            "it names a revision, so a new one would be refused or get no traffic; deploy one yourself",
        ),
    }
}
