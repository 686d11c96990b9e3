//! The gates that concern one workload alone. Each gives a status, or lets the change through.

use super::{Change, Facts, Health};
use crate::{
    model::{Digest, Reason, Status, Strategy, Time, WindowSetting, show_duration},
    state::{CanaryStage, Record},
};

/// What `freshen approve` writes. It names one change, and is void after any restart.
pub fn approval(record: &Record, change: &Change) -> String {
    let last = record.restart.as_ref().map(|restart| restart.at).unwrap_or_default();
    Digest::of([
        &record.uid,
        &change.digest.to_string(),
        &jiff::Timestamp::from(last).as_millisecond().to_string(),
    ])
    .to_string()
}

/// Why restarts are paused, if they are.
pub fn pause(facts: &Facts) -> Option<String> {
    let place = match &facts.fleet.stopped_by {
        Some(own) => format!("freshen's own Namespace, {own}"),
        None => facts.policy.paused?.to_string(),
    };
    Some(format!("restarts are paused; remove freshen.dev/paused from {place}"))
}

pub struct Gates<'a> {
    facts: &'a Facts<'a>,
    change: &'a Change,
    record: &'a Record,
    health: &'a Health,
    now: Time,
    pub approved: bool,
}

impl<'a> Gates<'a> {
    pub fn new(
        facts: &'a Facts,
        change: &'a Change,
        record: &'a Record,
        health: &'a Health,
        now: Time,
    ) -> Gates<'a> {
        let approved =
            facts.workload.approved.as_ref().is_some_and(|given| *given == approval(record, change));
        Gates { facts, change, record, health, now, approved }
    }

    pub fn first_closed(&self, pressed: bool) -> Option<Status> {
        (self.paused())
            .or_else(|| self.notify().filter(|_| !self.approved))
            .or_else(|| self.window().filter(|_| !self.approved && !pressed && !self.is_repair()))
            .or_else(|| {
                self.limit().filter(|_| {
                    !self.approved && !pressed && !self.is_at(&[CanaryStage::Failed, CanaryStage::Retrying])
                })
            })
            .or_else(|| self.finishing())
    }

    pub fn follows_failure(&self) -> bool {
        matches!(self.health, Health::Failed(_)) || self.is_at(&[CanaryStage::Failed, CanaryStage::Retrying])
    }

    /// Whether its last restart failed on a source that has now changed, so that a restart can only help.
    pub fn is_repair(&self) -> bool {
        let blamed = |source| {
            self.record.restart.as_ref().is_some_and(|restart| restart.from.contains_key(source))
                || self.record.trial.as_ref().is_some_and(|trial| trial.is_open_on(source))
        };
        self.follows_failure() && self.change.drifts.iter().any(|drift| blamed(&drift.source))
    }

    fn is_at(&self, stages: &[CanaryStage]) -> bool {
        self.record.trial.as_ref().is_some_and(|trial| stages.contains(&trial.stage))
    }

    fn closed(&self, reason: Reason, why: String, until: Option<Time>) -> Option<Status> {
        Some(Status {
            until,
            ..Status::new(reason, format!("{}: {why}", self.change), Some(self.change.onset.at))
        })
    }

    fn or_approve(&self) -> String {
        let id = &self.facts.workload.id;
        format!("freshen approve {id} -n {} lets it through", id.namespace)
    }

    fn paused(&self) -> Option<Status> {
        self.closed(Reason::Paused, pause(self.facts)?, None)
    }

    fn notify(&self) -> Option<Status> {
        (self.facts.policy.strategy == Strategy::Notify).then_some(())?;
        self.closed(
            Reason::Notify,
            format!("its strategy is notify, so restart it yourself; {}", self.or_approve()),
            None,
        )
    }

    fn window(&self) -> Option<Status> {
        let windows = match &self.facts.policy.window {
            WindowSetting::Unreadable => {
                return self.closed(
                    Reason::BadWindow,
                    "freshen.dev/window cannot be read, so no window opens; correct it".into(),
                    None,
                );
            }
            WindowSetting::Set(own) => own,
            WindowSetting::Unset => self.facts.rules.window.as_ref()?,
        };
        let opens = windows.next_open(self.now).filter(|opens| *opens > self.now)?;
        self.closed(
            Reason::Window,
            format!("its window ({windows}) opens at {opens}; {}", self.or_approve()),
            Some(opens),
        )
    }

    fn limit(&self) -> Option<Status> {
        let (rate, last) = (self.facts.rules.max_restarts, self.record.restart.as_ref()?);
        // A correction must get through, and a source that flaps between bad values must not for ever.
        let count = if self.is_repair() { 2 * rate.count } else { rate.count };
        let oldest = last.before.iter().chain([&last.at]).nth_back(count.checked_sub(1)?)?;
        let free = Some(*oldest + rate.period).filter(|free| *free > self.now)?;
        let period = show_duration(rate.period);
        let why = format!(
            "it has restarted {count} times in {period}, and takes the last value at {free}; {}",
            self.or_approve()
        );
        self.closed(Reason::RestartLimit, why, Some(free))
    }

    fn finishing(&self) -> Option<Status> {
        let busy = match self.health {
            Health::Rolling => {
                !self.facts.workload.rollout.never_observed || self.facts.workload.progress.is_some()
            }
            Health::Idle => self.is_at(&[CanaryStage::Running, CanaryStage::Retrying]),
            Health::Braked(_) | Health::Blocked(_) | Health::Failed(_) => false,
        };
        busy.then_some(())?;
        self.closed(Reason::Finishing, "its previous restart is still under way".into(), None)
    }
}
