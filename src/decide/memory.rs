//! What the operator has learnt from watching a workload, beyond the record. A new leader starts without
//! it, which can cost time or an extra restart, but never loses a change.

use std::{sync::Arc, time::Duration};

use super::inspection::Finding;
use crate::{
    model::{Digest, Reason, ResourceVersion, Rollout, Status, Time},
    state::{BakeStart, Record, Workload},
};

#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The latest record. The annotation may have lost it to `kubectl replace`, or not have it yet.
    pub record: Option<Arc<Record>>,
    /// `record` is known to be the latest, and not one that an undo put back while no one watched.
    pub record_is_latest: bool,
    /// The last time that the template changed, or that a paused rollout was resumed.
    pub last_rollout: Option<ObservedRollout>,
    /// The workload's resourceVersion when it began to track something that has no baseline yet.
    pub tracked_at: Option<ResourceVersion>,
    pub restart: RestartProgress,
    /// This operator has seen the last restart under way, and so is the one to report its success.
    pub reports_success: bool,
    /// What the last restart means for the workloads that have the same change.
    pub outcome: Outcome,
    /// When the last restart's rollout was seen to end, and whether its pods have baked since. The record
    /// has these too, unless the bake is the default one.
    pub bake_start: Option<BakeStart>,
    pub bake_passed: bool,
    /// When a bake last polled the pods or Prometheus.
    pub polled_at: Option<Time>,
    /// The last time that a pod stopped being available outside of a rollout.
    pub dipped_at: Option<Time>,
    /// The pods have not been read since then.
    pub has_unread_dip: bool,
    /// The last decision found the restart failed, blocked or paused, so it takes no slot.
    pub restart_has_stopped: bool,
    pub pace: Pace,
    /// When the pods were last read to judge the restart, and what they showed.
    pub inspected_at: Option<Time>,
    pub finding: Option<Box<Finding>>,
    /// When the pods of a shielded rollout last showed none that is stuck on a copy.
    pub found_no_stuck_pod_at: Option<Time>,
    /// For the edit at this version, the pods have shown that only a restart will replace them.
    pub needs_restart_for: Option<ResourceVersion>,
    pub burst: Option<Burst>,
    /// A surge for a drain is under way, and takes one of the `--max-concurrent` slots.
    pub surging: bool,
    /// The UIDs of the pods that the last surge was meant to move.
    pub surged_pods: Box<[String]>,
    /// `None` until this process has decided on the workload while it is tracked.
    pub last_status: Option<LastStatus>,
    /// Hashes of the warnings and the hold that still apply and have been announced.
    pub announced: Box<[Digest]>,
}

impl Memory {
    pub fn remember_record(&mut self, record: Record, workload: &Workload) {
        // Sharing the annotation's copy halves what an idle workload costs.
        self.record = match workload.record.record() {
            Some(stored) if **stored == record => Some(Arc::clone(stored)),
            _ => Some(Arc::new(record)),
        };
        self.tracked_at = None;
    }

    /// Notes that a restart by freshen has just begun.
    pub fn begin_restart(&mut self, now: Time) {
        self.outcome = Outcome::UnderWay;
        self.bake_start = None;
        self.bake_passed = false;
        self.has_unread_dip = false;
        self.restart = RestartProgress::Replacing;
        self.restart_has_stopped = false;
        self.pace = Pace::starting(now);
        self.last_rollout = None;
        self.burst = None;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    /// The pods have baked, or their state says nothing about the change.
    #[default]
    Done,
    UnderWay,
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub struct LastStatus {
    pub reason: Reason,
    pub since: Option<Time>,
    pub decided_at: Time,
    /// Since when the workload has not been fresh, leaving out a pause or a closed window.
    pub overdue_since: Option<Time>,
}

impl LastStatus {
    pub fn new(status: &Status, is_paused: bool, before: Option<LastStatus>, now: Time) -> LastStatus {
        let mut overdue_since = None;
        if !is_paused
            && status.reason != Reason::Window
            && let Some(since) = status.since
        {
            let resumed_at = match before {
                Some(LastStatus { since: Some(_), overdue_since: None, .. }) => Some(now),
                Some(LastStatus { overdue_since, .. }) => overdue_since,
                None => None,
            };
            overdue_since = Some(since).max(resumed_at);
        }
        LastStatus { reason: status.reason, since: status.since, decided_at: now, overdue_since }
    }
}

/// The start of a rollout.
#[derive(Clone, Copy, Debug)]
pub struct ObservedRollout {
    pub started_by: StartedBy,
    /// The write that started it has a resourceVersion between these two. They differ if a list
    /// revealed the write.
    pub earliest: ResourceVersion,
    pub latest: ResourceVersion,
    pub seen_at: Time,
    /// The workload's resourceVersion when the rollout was first seen complete.
    pub completed: Option<ResourceVersion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartedBy {
    Freshen,
    Deploy,
}

/// How far freshen's last restart has come, as the workload's status has shown it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RestartProgress {
    /// The restart began before this process watched. Only the pods can tell it from a later rollout.
    Unknown,
    /// Pods from before the restart remain.
    Replacing,
    /// The old pods are gone, and not all new ones are available yet.
    Starting,
    #[default]
    Over,
}

impl RestartProgress {
    pub fn may_have_old_pods(self) -> bool {
        matches!(self, RestartProgress::Unknown | RestartProgress::Replacing)
    }
}

/// A run of edits that are each less than the debounce time apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Burst {
    pub first_edit: Time,
    pub last_edit: Time,
}

/// Tracks when the present rollout last got further than it had been. A pod that flaps between Ready
/// and not Ready is no progress.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    best: Option<Counts>,
    /// When the rollout last advanced, began, was first seen, or last had no reason to advance.
    pub idle_since: Time,
    pub advanced_at: Option<Time>,
    pub complete_since: Option<Time>,
    pub paused_since: Option<Time>,
    /// When an obstacle, such as a quota, was last seen. The timeout counts from then.
    pub obstructed_at: Option<Time>,
    at_rest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Counts {
    most_updated: u32,
    fewest_old: u32,
    most_new_available: u32,
}

impl Pace {
    pub fn starting(now: Time) -> Pace {
        Pace { idle_since: now, ..Pace::default() }
    }

    pub fn observe(&mut self, rollout: &Rollout, now: Time) {
        // Under OnDelete, a later template is never rolled out, and the pods that there are have to do.
        if rollout.is_complete() || (rollout.is_settled() && rollout.finished != Some(false)) {
            self.complete_since.get_or_insert(now);
        } else {
            self.complete_since = None;
        }

        if rollout.pause.is_some() {
            self.paused_since.get_or_insert(now);
        } else {
            self.paused_since = None;
        }

        // Time spent complete, paused, at a step or aborted does not count towards the timeout.
        if self.at_rest {
            self.idle_since = now;
        }
        self.at_rest = rollout.is_complete()
            || rollout.pause.is_some()
            || rollout.controller_in_charge
            || rollout.controller_failed;

        if !rollout.observed {
            return;
        }
        let old = rollout.total.saturating_sub(rollout.updated);
        let current = Counts {
            most_updated: rollout.updated,
            fewest_old: old,
            most_new_available: rollout.available.saturating_sub(old),
        };
        let before = self.best.unwrap_or(current);
        let best = Counts {
            most_updated: before.most_updated.max(current.most_updated),
            fewest_old: before.fewest_old.min(current.fewest_old),
            most_new_available: before.most_new_available.max(current.most_new_available),
        };
        self.best = Some(best);
        if best != before {
            self.idle_since = now;
            self.advanced_at = Some(now);
        }
    }

    pub fn idle_for(&self, now: Time) -> Duration {
        now.since(self.idle_since)
    }
}
