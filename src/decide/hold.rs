//! The reasons for which a change is held, and what freshen says about each.

use super::{Change, Facts, Failed, Wait, order, validation::Invalid};
use crate::model::{
    ActivePause, OrderProblem, PauseReason, Reason, SourceRef, Status, Strategy, Time, WorkloadId,
    join_truncated, show_duration,
};

pub const CANNOT_START: &str = "so new pods could not start: create it, or make the reference optional";

#[derive(Clone, Debug)]
pub enum Hold {
    /// Someone undid the restart for this change, and old pods survived. See [`super::undo`].
    Undone,
    /// The shield has taken the change back, for this cause.
    RolledBack(String),
    /// A restart would start the pods on files that a reload has failed on, for this cause.
    ReloadFailed(String),
    /// The workload's own settings keep a new template from reaching its pods.
    RolloutPaused(PauseReason),
    /// The update strategy is OnDelete, and the workload has not itself asked for evictions.
    OnDelete,
    /// The pods need these sources, which are not tracked and do not exist.
    SourceMissing(Vec<SourceRef>),
    Paused(ActivePause),
    Notify,
    Invalid(Invalid),
    /// `freshen.dev/wave` or `after` cannot be read.
    BadOrder,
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
            Hold::RolledBack(_) => Reason::RolledBack,
            Hold::ReloadFailed(_) => Reason::ReloadFailed,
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
            Hold::Scheduler(Wait::Canary(_) | Wait::CanaryChoice) => Reason::Canary,
            Hold::Scheduler(Wait::Retry(_)) => Reason::CanaryRetry,
            Hold::Scheduler(Wait::Halted(..)) => Reason::Halted,
            Hold::Scheduler(Wait::After(_)) => Reason::After,
            Hold::Scheduler(Wait::Wave(_) | Wait::Copies(_)) | Hold::BadOrder => Reason::Wave,
        }
    }

    /// When the hold ends by itself, if it does.
    pub fn until(&self) -> Option<Time> {
        match self {
            Hold::Window { opens: until, .. } | Hold::RestartLimit { until, .. } => Some(*until),
            Hold::Invalid(invalid) => invalid.until,
            Hold::Paused(pause) => pause.until,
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
            Hold::RolledBack(cause) => {
                format!("it was rolled back, since {cause}; correct the source, or {approve} tries it again")
            }
            Hold::ReloadFailed(cause) => format!(
                "a restart would start its pods on files that failed to reload, as {cause}; correct those, or {approve} restarts it"
            ),
            Hold::RolloutPaused(pause) => explain_pause(*pause).1.into(),
            Hold::OnDelete if facts.memory.record.as_ref().is_some_and(|record| record.shield.is_some()) => {
                format!(
                    "a new template would not replace its pods, and a deleted pod comes back on the same values; \
                 {approve} has freshen evict them"
                )
            }
            Hold::OnDelete => {
                "a new template would not replace its pods; delete them, or have freshen do so with \
                 freshen.dev/strategy: evict on the workload"
                    .into()
            }
            Hold::SourceMissing(sources) => {
                format!("{} does not exist, {CANNOT_START}", join_truncated(sources))
            }
            Hold::Paused(pause) => pause.message.clone(),
            Hold::Notify => {
                format!("its strategy is notify, so restart it yourself; {approve} lets it through")
            }
            Hold::Invalid(invalid) => {
                format!("{}; correct it, or {approve} lets it through", invalid.explanation)
            }
            Hold::BadOrder => {
                "freshen.dev/wave or freshen.dev/after cannot be read, so the workload is held; correct it"
                    .into()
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
            Hold::Scheduler(wait) => explain_wait(facts, wait, &approve),
        }
    }
}

fn explain_wait(facts: &Facts, wait: &Wait, approve: &str) -> String {
    let id = &facts.workload.id;
    let wave = facts.policy.order.wave;
    match wait {
        Wait::Slot => format!("the limit of {} rollouts at a time is reached", facts.rules.max_concurrent),
        Wait::Canary(canary) => format!("it is being tried on {} first", name_for(id, canary)),
        Wait::CanaryChoice => "a better canary is about to try it first".into(),
        Wait::Retry(failed @ Failed::TooMany(ids)) if ids.len() > 1 => {
            format!("halted until {}, which failed before, succeed on it", failed.name(id))
        }
        Wait::Retry(failed) => {
            format!("halted until {}, which failed before, succeeds on it", failed.name(id))
        }
        Wait::Halted(failed, source) => {
            // `freshen approve` cannot name a source in another namespace.
            let target = if source.namespace.is_some() { id.to_string() } else { source.to_string() };
            let cure = failed.first().and_then(|first| order::cure_for(facts, first, source));
            format!(
                "{} failed on it; correct {source}, or let it through with freshen approve {target} -n {}{}",
                failed.name(id),
                id.namespace,
                cure.map(|cure| format!("; {cure}")).unwrap_or_default()
            )
        }
        Wait::After(other) => match order::problems(facts).into_iter().find(OrderProblem::is_deadlock) {
            Some(problem) => format!("it waits for {other}, but {problem}"),
            None => format!("it waits for {other} to apply the change and bake; {approve} lets it through"),
        },
        Wait::Wave(source) => {
            let stopped =
                facts.operator.scheduler.and_then(|scheduler| scheduler.stopped_in_earlier_wave(id, source));
            let stopped =
                stopped.map(|other| format!(", and {} is held", name_for(id, other))).unwrap_or_default();
            format!(
                "it is in wave {wave}, and waits for the earlier waves to apply the change and bake{stopped}; {approve} lets it through"
            )
        }
        Wait::Copies(source) => format!(
            "it is in wave {wave}, and waits up to ten minutes for the earlier waves' copies of {source} to change too; {approve} lets it through"
        ),
    }
}

impl Failed {
    /// Names the failed workloads in a message about `reader`.
    pub fn name(&self, reader: &WorkloadId) -> String {
        match self {
            Failed::Canary(id) => format!("the canary {}", name_for(reader, id)),
            Failed::EarlierCanary => "a canary".into(),
            Failed::Predecessor(id) => format!("{}, which has to go first,", name_for(reader, id)),
            Failed::TooMany(ids) => join_truncated(ids.iter().map(|id| name_for(reader, id))),
        }
    }

    fn first(&self) -> Option<&WorkloadId> {
        match self {
            Failed::Canary(id) => Some(id),
            Failed::EarlierCanary | Failed::Predecessor(_) => None,
            Failed::TooMany(ids) => ids.first(),
        }
    }
}

/// Only a shared source makes one workload wait for another in a different namespace.
fn name_for(reader: &WorkloadId, other: &WorkloadId) -> String {
    if other.namespace == reader.namespace {
        other.to_string()
    } else {
        format!("{other} in {}", other.namespace)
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
