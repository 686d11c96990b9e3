//! The gates that concern one workload alone. Those that concern several are in [`super::schedule`].

use super::{Change, Facts, InPlace, Phase, bake, hold::Hold, reload, shield, validation};
use crate::{
    model::{Digest, PauseReason, RestartMethod, Strategy, Time, WindowSetting},
    state::{CanaryStage, Record},
};

/// The value that `freshen approve` writes. It names one change, and is void after any restart.
pub fn approval(record: &Record, change: Digest) -> String {
    let last_restart = record.restart.as_ref().map(|restart| restart.at).unwrap_or_default();
    let milliseconds = jiff::Timestamp::from(last_restart).as_millisecond();
    Digest::of([&record.uid, &change.to_string(), &milliseconds.to_string()]).to_string()
}

pub fn is_approved(facts: &Facts, record: &Record, change: &Change) -> bool {
    facts.workload.approved.as_ref().is_some_and(|given| *given == approval(record, change.digest))
}

/// Whether a hold still applies, given whether the change is approved.
pub fn applies(hold: &Hold, is_approved: bool) -> bool {
    !(is_approved && hold.reason().yields_to_approval())
}

#[derive(Clone, Copy)]
pub struct Gates<'a> {
    pub facts: &'a Facts<'a>,
    pub change: &'a Change,
    pub record: &'a Record,
    pub phase: &'a Phase,
    pub in_place: &'a InPlace,
    /// The workload blocks a drain, so its restart waits for no window and no restart limit.
    pub blocks_drain: bool,
    pub now: Time,
}

impl Gates<'_> {
    /// The first gate that is closed.
    pub fn first_hold(&self, method: RestartMethod) -> Option<Hold> {
        let facts = self.facts;
        let in_order = [
            shield::hold(self),
            validation::check(facts, self.change, self.record, self.now).map(Hold::Invalid),
            reload::hold_after_refusal(self),
            self.paused_rollout(),
            (method == RestartMethod::EvictOnRequest && !self.in_place.is_reload()).then_some(Hold::OnDelete),
            (!facts.untracked_missing.is_empty())
                .then(|| Hold::SourceMissing(facts.untracked_missing.clone())),
            facts.pause.clone().map(Hold::Paused),
            (facts.policy.strategy == Strategy::Notify).then_some(Hold::Notify),
            facts.policy.order.is_unreadable.then_some(Hold::BadOrder),
            self.window(),
            self.restart_limit(),
            self.is_previous_restart_under_way().then_some(Hold::Finishing),
        ];
        let is_approved = self.is_approved();
        in_order.into_iter().flatten().find(|hold| applies(hold, is_approved))
    }

    pub fn is_approved(&self) -> bool {
        is_approved(self.facts, self.record, self.change)
    }

    /// Whether the last restart failed.
    pub fn follows_failure(&self) -> bool {
        matches!(self.phase, Phase::Failed(_)) || self.is_failed_canary()
    }

    /// Whether the last restart failed on a source that has now changed again. The edit is probably the
    /// fix, and the workload is broken anyway, so a repair waits for no window and no canary.
    pub fn is_repair(&self) -> bool {
        let failed_on = |source| {
            self.record.restart.as_ref().is_some_and(|restart| restart.from.contains_key(source))
                || self.record.canary.as_ref().is_some_and(|canary| canary.is_open_on(source))
        };
        self.follows_failure() && self.change.drifts.iter().any(|drift| failed_on(&drift.source))
    }

    fn canary_stage(&self) -> Option<CanaryStage> {
        self.record.canary.as_ref().map(|canary| canary.stage)
    }

    fn is_failed_canary(&self) -> bool {
        matches!(self.canary_stage(), Some(CanaryStage::Failed | CanaryStage::Retrying))
    }

    fn paused_rollout(&self) -> Option<Hold> {
        match self.facts.workload.rollout.pause? {
            pause @ (PauseReason::Paused | PauseReason::Pinned) => Some(Hold::RolloutPaused(pause)),
            // A restart still renews the pods that the partition or the step lets it reach.
            PauseReason::Partition | PauseReason::Step => None,
        }
    }

    fn window(&self) -> Option<Hold> {
        if self.blocks_drain || self.is_repair() {
            return None;
        }
        let windows = match &self.facts.policy.window {
            WindowSetting::Unreadable => return Some(Hold::BadWindow),
            WindowSetting::Set(own) => own,
            WindowSetting::Unset => self.facts.rules.window.as_ref()?,
        };
        let opens = windows.next_open(self.now)?;
        (opens > self.now).then(|| Hold::Window { windows: windows.to_string(), opens })
    }

    fn restart_limit(&self) -> Option<Hold> {
        // Every other reader waits for a failed canary, so its fix is never held back.
        if self.blocks_drain || self.is_failed_canary() {
            return None;
        }
        let limit = self.facts.rules.max_restarts;
        let last = self.record.restart.as_ref()?;
        // If a rollout failed, the fix is not held back until it has been tried twice as often. A source
        // that flaps between two bad values is still stopped in the end.
        let count = if self.is_repair() { 2 * limit.count } else { limit.count };
        let oldest_that_counts =
            last.earlier_restarts.iter().chain([&last.at]).nth_back(count.checked_sub(1)?)?;
        let until = *oldest_that_counts + limit.period;
        (until > self.now).then_some(Hold::RestartLimit { count, until })
    }

    fn is_previous_restart_under_way(&self) -> bool {
        let workload = self.facts.workload;
        match self.phase {
            // The kubelet brings the later change to the pods anyway, so that takes the reload's place.
            Phase::Applying if reload::run_of(self.facts).is_some() => false,
            // A kind whose controller reports nothing would otherwise be waited for until the timeout.
            Phase::Applying => !workload.rollout.never_observed || workload.progress.is_some(),
            // A bake of minutes is for values that are now outdated, and must not hold up their correction.
            Phase::Baking(_) if bake::is_requested(self.facts) => false,
            // A canary's pods have to stay Ready for a moment before its restart counts.
            Phase::Idle | Phase::Baking(_) | Phase::Succeeded | Phase::Superseded { failure: None } => {
                matches!(self.canary_stage(), Some(CanaryStage::Running | CanaryStage::Retrying))
            }
            Phase::Paused(_)
            | Phase::Blocked(_)
            | Phase::Superseded { failure: Some(_) }
            | Phase::Failed(_) => false,
        }
    }
}
