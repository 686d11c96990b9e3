//! After a restart's rollout, its pods have to stay healthy for the bake time.
//!
//! ```text
//! rollout ends ── bake time ──▶ passed ── rollout timeout ──▶ no longer watched
//!                     └──▶ failed ◀──────────┘
//! ```
//!
//! Pods are not watched. They are read when the workload's status shows that one is no longer available,
//! and during a bake that someone is waiting for.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    AlertQuery, Change, Facts, Need, Phase, Role, Rules, canary,
    decision::{BRIEF_WAIT, Notes},
    health::{self, CRASH_MEMORY, Readiness},
};
use crate::{
    model::{Pod, Reason, Time, glob_matches, kinds::KindClass},
    state::{
        Bake, BakeStart, Record,
        record::{Failure, Restart},
    },
};

const MIN_POLL_INTERVAL: Duration = Duration::from_secs(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// A crashing pod is Ready for a moment at each start. So after a failed rollout, the bake begins only
/// once no container has exited for this long.
const QUIET_AFTER_CRASH: Duration = Duration::from_secs(60);

/// What a bake is waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BakeWait {
    Until(Time),
    /// A later deploy has replaced the restart's pods, and its own have to stay available.
    LaterDeploy,
    /// This alert began with an earlier, failed restart, and is still firing.
    Alert(String),
    /// Prometheus does not answer, for this cause.
    Prometheus(String),
}

impl BakeWait {
    pub fn reason(&self) -> Reason {
        match self {
            BakeWait::Until(_) | BakeWait::LaterDeploy | BakeWait::Alert(_) => Reason::Baking,
            BakeWait::Prometheus(_) => Reason::Blocked,
        }
    }
}

impl fmt::Display for BakeWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            BakeWait::Until(until) => write!(f, "its pods have to stay healthy until {until}"),
            BakeWait::LaterDeploy => {
                f.write_str("the pods of a later deploy have to stay available for the bake time")
            }
            BakeWait::Alert(alert) => {
                write!(f, "its bake ends once the alert {alert}, from an earlier restart, has resolved")
            }
            BakeWait::Prometheus(cause) => {
                write!(f, "its bake cannot end until Prometheus answers ({cause}); check --prometheus-url")
            }
        }
    }
}

/// How long the workload's pods must stay healthy.
pub fn time(facts: &Facts, record: &Record) -> Duration {
    let recorded = record.restart.as_ref().and_then(|restart| restart.bake?.time());
    match facts.rules.role {
        Role::Operator => facts.policy.bake.unwrap_or(facts.rules.bake),
        Role::Observer => facts.policy.bake.or(recorded).unwrap_or(facts.rules.bake),
    }
}

/// Whether someone has asked for a bake. The default one only delays the workloads that follow, so that
/// a good change is shown as fresh, and ends `freshen wait`, as soon as its pods are Ready.
pub fn is_requested(facts: &Facts) -> bool {
    let time = facts.policy.bake.unwrap_or(facts.rules.bake);
    let is_chosen = facts.policy.bake.is_some() || time != Rules::DEFAULT_BAKE;
    let has_pods = facts.workload.rollout.replacement.has_lasting_pods();
    has_pods && ((is_chosen && !time.is_zero()) || checks_alerts(facts))
}

fn checks_alerts(facts: &Facts) -> bool {
    facts.rules.has_prometheus && !facts.policy.alerts.is_empty()
}

/// The bake to record with a restart that begins `at`.
pub fn for_new_restart(facts: &Facts, before: &Record, at: Time) -> Option<Bake> {
    let alerts_before = before.restart.as_deref().and_then(inherited_alerts_before);
    let bake = with_present_settings(facts, before, Bake { alerts_before, ..Bake::default() }, at);
    bake.seconds.and(Some(bake))
}

/// The alert that failed the last restart is still firing, and must not count as one from before. A bake
/// that a further edit has merely cut short leaves no such alert.
fn inherited_alerts_before(previous: &Restart) -> Option<Time> {
    let before = previous.bake.filter(|bake| !bake.passed)?.alerts_before?;
    let had_inherited = before < previous.at;
    if previous.failure.is_some() || previous.rejected || had_inherited { Some(before) } else { None }
}

/// The annotations can change during a bake, as when someone shortens it.
fn with_present_settings(facts: &Facts, record: &Record, mut bake: Bake, restarted_at: Time) -> Bake {
    if facts.rules.role == Role::Observer {
        return bake;
    }
    bake.seconds = None;
    if is_requested(facts) {
        bake.seconds = u32::try_from(time(facts, record).as_millis().div_ceil(1000)).ok();
    }
    if checks_alerts(facts) {
        bake.alerts_before.get_or_insert(restarted_at);
    } else {
        bake.alerts_before = None;
    }
    bake
}

/// Whether the workload's status has shown every pod available for the bake time. Pods that a deploy
/// made are judged by this alone, as their failure would blame no source.
pub fn has_stayed_available(facts: &Facts, record: &Record, notes: &mut Notes, now: Time) -> bool {
    let Some(complete_since) = facts.memory.pace.complete_since else { return false };
    let ends = complete_since + time(facts, record);
    if now < ends {
        notes.requeue_by(ends);
    }
    now >= ends
}

/// Has the bake start over, because the pods have been replaced by others with newer values.
pub fn start_over(record: &mut Record, notes: &mut Notes) {
    notes.memory.bake_start = None;
    notes.memory.bake_passed = false;
    let Some(restart) = &mut record.restart else { return };
    let Some(bake) = restart.bake else { return };
    let restart = Arc::make_mut(restart);
    restart.bake = Some(Bake { start: None, passed: false, failed: false, ..bake });
    if bake.failed {
        restart.failure = None;
    }
}

/// The phase of a restart whose rollout has ended. It also brings the record's bake up to date.
pub fn assess(
    facts: &Facts,
    record: &mut Record,
    change: Option<&Change>,
    notes: &mut Notes,
    now: Time,
) -> Result<Phase, Need> {
    let Some(restart) = record.restart.clone() else { return Ok(Phase::Idle) };
    let mut bake = restart.bake.unwrap_or_default();
    bake.start = bake.start.or(notes.memory.bake_start);
    bake.passed |= notes.memory.bake_passed && !bake.failed;
    if !bake.passed && restart.bake.is_some() {
        bake = with_present_settings(facts, record, bake, restart.at);
    }

    let baking = Baking { facts, record, restart: &restart, change, time: time(facts, record), now };
    let phase = baking.phase(&mut bake, notes)?;

    notes.memory.bake_start = bake.start;
    notes.memory.bake_passed = bake.passed;
    let stored = if bake.seconds.is_some() || bake.failed { Some(bake) } else { None };
    if restart.bake != stored {
        record.restart = Some(Arc::new(Restart { bake: stored, ..Restart::clone(&restart) }));
    }
    Ok(phase)
}

struct Baking<'a> {
    facts: &'a Facts<'a>,
    record: &'a Record,
    restart: &'a Restart,
    /// A further change, which the pods do not have yet.
    change: Option<&'a Change>,
    time: Duration,
    now: Time,
}

impl Baking<'_> {
    fn phase(&self, bake: &mut Bake, notes: &mut Notes) -> Result<Phase, Need> {
        let Baking { facts, restart, now, .. } = *self;
        if !facts.workload.rollout.replacement.has_lasting_pods() {
            return Ok(Phase::Succeeded);
        }
        if restart.is_superseded_by(facts.workload) {
            return Ok(self.under_later_deploy(bake, notes));
        }
        if let Some(failure) = &restart.failure {
            if !self.has_recovered(failure, bake, notes)? {
                return Ok(Phase::Failed(failure.clone()));
            }
            bake.passed = bake.failed;
            bake.failed = false;
            bake.start = Some(BakeStart::of(&facts.workload.rollout, now));
        }
        bake.failed = false;
        let Some(start) = self.start(bake)? else { return Ok(Phase::Succeeded) };
        bake.start = Some(start);

        let phase = if bake.passed {
            self.after_bake(bake, start, notes)?
        } else {
            self.during_bake(bake, start, notes)?
        };
        bake.failed = matches!(phase, Phase::Failed(_));
        bake.passed = phase == Phase::Succeeded;
        Ok(phase)
    }

    /// `None` if the restart is too old to be judged, or a command has no bake to wait for.
    fn start(&self, bake: &Bake) -> Result<Option<BakeStart>, Need> {
        let Baking { facts, restart, now, .. } = *self;
        let rollout = &facts.workload.rollout;
        if facts.rules.role == Role::Observer {
            if bake.seconds.is_none() || bake.passed {
                return Ok(None);
            }
            if bake.start.is_some() {
                return Ok(bake.start);
            }
            // The operator has not stored the start yet, or is down.
            let last_ready = self.pods(None)?.iter().filter_map(|pod| pod.health.ready_at).max();
            return Ok(Some(BakeStart::of(rollout, last_ready.unwrap_or(restart.at).min(now))));
        }
        if bake.start.is_some() {
            return Ok(bake.start);
        }
        // The rollout ended before this process watched, so the bake begins anew if it can still matter.
        let is_awaited = bake.seconds.is_some() || canary::is_open(self.record);
        let is_recent = now < restart.at + self.time + self.watch_time();
        Ok(if is_awaited || is_recent { Some(BakeStart::of(rollout, now)) } else { None })
    }

    fn during_bake(&self, bake: &Bake, start: BakeStart, notes: &mut Notes) -> Result<Phase, Need> {
        let Baking { facts, restart, now, .. } = *self;
        let ends = start.at + self.time;
        let is_over = now >= ends + facts.rules.role.lead();
        let is_awaited = bake.seconds.is_some() || canary::is_open(self.record) || facts.is_followed();

        let interval = (self.time / 8).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        let is_due = is_awaited && (is_over || self.is_poll_due(start.at, interval, notes));
        if (is_due || facts.memory.has_unread_dip)
            && let Some(cause) = self.symptom(start, Readiness::AnyLoss, notes)?
        {
            return Ok(self.failed(cause));
        }

        if let Some(before) = bake.alerts_before
            && is_due
        {
            if facts.rules.role == Role::Observer {
                // Only the operator can ask Prometheus, so only its record can end this bake.
                return Ok(Phase::Baking(BakeWait::Until(ends)));
            }
            let is_inherited = before < restart.at;
            let from = if is_inherited { now } else { restart.at };
            let wait = match self.new_alert(AlertQuery { before, from })? {
                Ok(None) => None,
                // The alert from the failed restart takes time to resolve, even on a good value.
                Ok(Some(alert)) if is_inherited && now < ends + self.watch_time() => {
                    Some(BakeWait::Alert(alert))
                }
                Ok(Some(alert)) => return Ok(self.failed(alert_is_firing(&alert))),
                Err(cause) => Some(BakeWait::Prometheus(cause)),
            };
            if is_over && let Some(wait) = wait {
                notes.requeue_by(now + interval);
                return Ok(Phase::Baking(wait));
            }
        }

        if is_over {
            if bake.alerts_before.is_some() {
                notes.requeue_by(now + MAX_POLL_INTERVAL);
            }
            return Ok(Phase::Succeeded);
        }
        notes.requeue_by(ends);
        Ok(Phase::Baking(BakeWait::Until(ends)))
    }

    /// A failure soon after the bake is still the restart's. But from here on, one probe that fails under
    /// load is no failure: a pod has to stay not Ready for a moment.
    fn after_bake(&self, bake: &Bake, start: BakeStart, notes: &mut Notes) -> Result<Phase, Need> {
        let Baking { facts, restart, now, .. } = *self;
        // A container that restarts now reads the newer values, so its crashes say nothing about these.
        let has_newer_values =
            self.change.is_some_and(|change| restart.from.keys().any(|name| change.includes(name)));
        if has_newer_values || now >= start.at + self.time + self.watch_time() {
            notes.memory.has_unread_dip = false;
            return Ok(Phase::Succeeded);
        }

        let memory = facts.memory;
        let lasting_from = memory.dipped_at.map(|at| at + BRIEF_WAIT);
        let is_short = !facts.workload.rollout.is_complete();
        let mut readiness = Readiness::Ignored;
        if let Some(lasting_from) = lasting_from
            && is_short
        {
            if now < lasting_from {
                notes.requeue_by(lasting_from);
            } else if memory.inspected_at.is_none_or(|inspected| inspected < lasting_from) {
                readiness = Readiness::PresentLoss;
            }
        }
        if (memory.has_unread_dip || readiness == Readiness::PresentLoss)
            && let Some(cause) = self.symptom(start, readiness, notes)?
        {
            return Ok(self.failed(cause));
        }

        if let Some(before) = bake.alerts_before
            && checks_alerts(facts)
            && self.is_poll_due(start.at + self.time, MAX_POLL_INTERVAL, notes)
            && let Ok(Some(alert)) = self.new_alert(AlertQuery { before, from: now })?
        {
            return Ok(self.failed(alert_is_firing(&alert)));
        }
        Ok(Phase::Succeeded)
    }

    fn under_later_deploy(&self, bake: &mut Bake, notes: &mut Notes) -> Phase {
        bake.failed = false;
        let is_awaited = bake.seconds.is_some() || canary::is_open(self.record) || self.facts.is_followed();
        // A command cannot tell for how long the deploy's pods have been available.
        let is_unknowable = self.facts.rules.role == Role::Observer;
        if bake.passed
            || !is_awaited
            || is_unknowable
            || has_stayed_available(self.facts, self.record, notes, self.now)
        {
            bake.passed = true;
            return Phase::Succeeded;
        }
        Phase::Baking(BakeWait::LaterDeploy)
    }

    /// A pod that crashes every few minutes is healthy most of the time, so a failed bake stands until
    /// there has been no symptom for a long while.
    fn has_recovered(&self, failure: &Failure, bake: &Bake, notes: &mut Notes) -> Result<bool, Need> {
        let Baking { facts, restart, now, .. } = *self;
        let rollout = &facts.workload.rollout;
        if !bake.failed {
            let has_crashed =
                self.pods(None)?.iter().any(|pod| health::crash(pod, now - QUIET_AFTER_CRASH).is_some());
            let has_recovered = !has_crashed || restart.ailing_before > 0;
            if !has_recovered {
                notes.requeue_by(now + BRIEF_WAIT);
            }
            return Ok(has_recovered);
        }

        let quiet_time = self.time.max(CRASH_MEMORY);
        let earliest = failure.at + quiet_time - MAX_POLL_INTERVAL;
        if facts.rules.role == Role::Observer || !self.is_poll_due(earliest, MAX_POLL_INTERVAL, notes) {
            return Ok(false);
        }
        let start = BakeStart { at: now - quiet_time, unavailable: restart.unavailable_before };
        let is_available = restart.is_shown_complete_by(rollout);
        if !is_available || self.symptom(start, Readiness::AnyLoss, notes)?.is_some() {
            return Ok(false);
        }
        match bake.alerts_before {
            Some(before) => Ok(self.new_alert(AlertQuery { before, from: start.at })? == Ok(None)),
            None => Ok(true),
        }
    }

    fn symptom(
        &self,
        start: BakeStart,
        readiness: Readiness,
        notes: &mut Notes,
    ) -> Result<Option<String>, Need> {
        let workload = self.facts.workload;
        let pods = self.pods(Some(start))?;
        notes.memory.has_unread_dip = false;
        notes.memory.inspected_at = Some(self.now);
        // For a custom kind, finding no pods may only mean that freshen does not recognise them.
        let has_only_status = self.facts.pods()?.is_empty() && workload.id.kind.class == KindClass::Custom;
        if has_only_status
            && readiness != Readiness::Ignored
            && !self.restart.is_shown_complete_by(&workload.rollout)
        {
            return Ok(Some("its status shows that it is no longer available".into()));
        }
        Ok(health::new_symptom(self.restart, &pods, start, readiness))
    }

    /// The pods that have the restart's values, on nodes that answer.
    fn pods(&self, start: Option<BakeStart>) -> Result<Vec<&Pod>, Need> {
        let facts = self.facts;
        let mut pods = facts.pods()?;
        pods.retain(|pod| pod.kubelet_answers && health::is_from_restart(facts, self.restart, pod));
        if let Some(start) = start
            && self.change.is_some()
        {
            pods.retain(|pod| health::existed_at(pod, start));
        }
        Ok(pods)
    }

    /// The first of the workload's alerts that the query finds, or why Prometheus has not answered.
    fn new_alert(&self, query: AlertQuery) -> Result<Result<Option<String>, String>, Need> {
        let firing = match self.facts.fetched.alerts.as_ref().ok_or(Need::Alerts(query))? {
            Ok(firing) => firing,
            Err(cause) => return Ok(Err(cause.clone())),
        };
        let is_named =
            |alert: &&String| self.facts.policy.alerts.iter().any(|glob| glob_matches(glob, alert));
        Ok(Ok(firing.iter().find(is_named).cloned()))
    }

    /// Whether `interval` has passed since `from` and since the last poll. It asks for the next one.
    fn is_poll_due(&self, from: Time, interval: Duration, notes: &mut Notes) -> bool {
        let due = self.facts.memory.polled_at.unwrap_or_default().max(from) + interval;
        if self.now < due && self.facts.rules.role == Role::Operator {
            notes.requeue_by(due);
            return false;
        }
        notes.memory.polled_at = Some(self.now);
        notes.requeue_by(self.now + interval);
        true
    }

    /// For how long after the bake a failure is still the restart's.
    fn watch_time(&self) -> Duration {
        let timeout = self.facts.rules.rollout_timeout;
        if timeout == Duration::MAX { CRASH_MEMORY } else { timeout }
    }

    fn failed(&self, cause: String) -> Phase {
        Phase::Failed(Failure { at: self.now, cause })
    }
}

fn alert_is_firing(alert: &str) -> String {
    format!("the alert {alert} has begun to fire")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_restart_that_failed_passes_its_alerts_on_to_the_next() {
        const AT: &str = "2026-01-01T00:10:00Z";
        let mut restart: Restart = serde_json::from_value(json!({
            "at": AT, "checksum": null, "change": "0000000000000001", "onset": {"rv": 1, "at": AT},
            "from": {}, "bake": {"seconds": 60, "alertsBefore": AT},
        }))
        .unwrap();
        let began = restart.at;
        assert_eq!(inherited_alerts_before(&restart), None);

        restart.failure = Some(Failure { at: began, cause: alert_is_firing("HighErrorRate") });
        assert_eq!(inherited_alerts_before(&restart), Some(began));

        // A repair that a further edit cuts short hands on what it had inherited.
        restart.failure = None;
        restart.at = began + Duration::from_secs(60);
        assert_eq!(inherited_alerts_before(&restart), Some(began));
    }
}
