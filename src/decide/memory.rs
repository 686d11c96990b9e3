//! What watching a workload has shown. Losing it can cost time or a restart, but never a change.

use std::sync::Arc;

use crate::{
    model::{ResourceVersion, Rollout, Time},
    state::Record,
};

#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The latest record, which the annotation may have lost or not have been given yet.
    pub record: Option<Arc<Record>>,
    /// That record is known to be the latest, and not one that an unseen undo put back.
    pub recalled: bool,
    pub deploy: Option<Deploy>,
    /// The version at which it was seen to start tracking something that has no baseline yet.
    pub tracked_at: Option<ResourceVersion>,
    pub restart: Phase,
    pub burst: Option<Burst>,
    /// A decision has been made on it.
    pub decided: bool,
    pub pace: Pace,
    /// Whether a surge is taking a slot; none until that has been decided.
    pub surging: Option<bool>,
    /// The UIDs of the pods that the last surge was for.
    pub surged: Vec<String>,
    /// When its pods were last read.
    pub inspected: Option<Time>,
}

/// The last time that someone else set a rollout going, at a version between these two.
#[derive(Clone, Copy, Debug)]
pub struct Deploy {
    pub at_least: ResourceVersion,
    pub at_most: ResourceVersion,
    pub at: Time,
    pub completed: Option<ResourceVersion>,
}

/// How far freshen's last restart has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// It began unseen, and only the pods can tell it from a later rollout.
    Unknown,
    /// Pods from before it remain.
    Replacing,
    Starting,
    #[default]
    Finished,
}

/// A run of edits with no quiet time between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Burst {
    pub start: Time,
    pub last: Time,
}

/// When the present rollout last got further than it had been. A pod that flaps is no progress.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// The most pods updated, old ones gone, and new ones available.
    best: Option<[i64; 3]>,
    /// When it last advanced, or else began, was first seen or had no reason to advance.
    pub idle_since: Time,
    pub advanced: Option<Time>,
    pub complete_since: Option<Time>,
    resting: bool,
}

impl Pace {
    pub fn starting(now: Time) -> Pace {
        Pace { idle_since: now, ..Pace::default() }
    }

    pub fn note(&mut self, rollout: &Rollout, now: Time) {
        self.complete_since = rollout.is_complete().then(|| self.complete_since.unwrap_or(now));
        if std::mem::replace(&mut self.resting, rollout.is_complete() || rollout.pause.is_some()) {
            self.idle_since = now;
        }
        if rollout.observed {
            let [total, updated, available] =
                [rollout.total, rollout.updated, rollout.available].map(i64::from);
            let marks = [updated, updated - total, (available - (total - updated)).max(0)];
            let best = self.best.get_or_insert(marks);
            if marks.iter().zip(&*best).any(|(mark, best)| mark > best) {
                *best = std::array::from_fn(|index| marks[index].max(best[index]));
                (self.idle_since, self.advanced) = (now, Some(now));
            }
        }
    }
}
