//! Takes a change back: a restart on the last good copies, after which the change is pending again and held.

use std::sync::Arc;

use super::{bound_revision, contains_all, read_copies, unsafe_sources, usable_copy};
use crate::{
    decide::{
        Action, Change, Facts, GroupId, Need, Phase, Plan, RestartAction, Role, RolloutRequest,
        ScheduleDecision, Transition, Urgency,
        change::digest_of_drift,
        decision::Notes,
        gates::Gates,
        hold::{Hold, explain_pause},
        lifecycle::Assessment,
        order::named_keys,
        plan::PlannedState,
        restart,
    },
    model::{
        CopyRef, Data, Digest, PauseReason, Pod, PodSet, RestartMethod, SmallMap, SourceRef, Status, Time,
        WarningReason, join_truncated, truncate,
        verdict::{Fault, Verdict},
    },
    state::{
        CanaryKeys, CanaryStage, Copies, Record, Revision, RolledBack, SourceEntries, SourceEntry, Values,
        record::{PendingChange, Restart},
    },
};

/// The cause is stored in the record, and begins a message that has to end with the next step.
const MAX_CAUSE_BYTES: usize = 400;

/// Why a change is taken back.
enum Cause {
    /// The workload's own restart has failed, in this way.
    Failed(String),
    /// These other workloads have failed on the change since this one took it.
    Halted(String),
    /// `freshen rollback` has asked for it.
    Requested,
}

/// The value of `freshen.dev/rollback` that asks for a rollback. It is void after any restart or deploy.
pub fn request_for(record: &Record) -> Option<Digest> {
    let present = record.shield.as_ref()?.present()?;
    let last_restart = record.restart.as_ref().map(|restart| restart.at).unwrap_or_default();
    Some(Digest::of([record.uid.clone(), present.template.to_string(), last_restart.to_string()]))
}

/// The hold of a change that was taken back. Any edit of one of its sources may be the fix, and ends it.
pub fn hold(gates: &Gates) -> Option<Hold> {
    let Gates { facts, record, phase, .. } = *gates;
    let rolled_back = record.rolled_back.as_deref()?;
    let is_unchanged = |name| {
        let source = facts.sources.get(name);
        source.is_some_and(|source| rolled_back.rejects(name, source.latest.data.as_ref(), &source.filter))
    };
    if !rolled_back.sources.keys().all(is_unchanged) {
        return None;
    }

    let mut cause = truncate(&rolled_back.cause, MAX_CAUSE_BYTES).to_owned();
    if bound_revision(facts, record).is_some_and(|present| rolled_back.is_in(&present.copies)) {
        cause += ", but a later deploy or undo has given new pods those values again";
    } else if record.restart.as_ref().is_some_and(|restart| restart.is_rollback) {
        match phase {
            Phase::Failed(failure) => {
                cause += &format!(", and the rollback has failed too, as {}", failure.cause)
            }
            // An Argo Rollout takes a rollback through its steps, and the rejected values serve meanwhile.
            Phase::Paused(pause) => {
                cause += &format!(", but the rollback has not ended: {}", explain_pause(*pause).1)
            }
            Phase::Blocked(why) => cause += &format!(", but the rollback has not ended: {why}"),
            Phase::Idle
            | Phase::Applying
            | Phase::Baking(_)
            | Phase::Superseded { .. }
            | Phase::Succeeded => {}
        }
    }
    Some(Hold::RolledBack(cause))
}

/// Whether a restart that begins now goes past a halt, so that the halt is no reason to take it back.
pub fn is_past_halt(gates: &Gates) -> bool {
    let Gates { facts, record, change, .. } = *gates;
    if record.shield.is_none() {
        return false;
    }
    let mut drifts = change.drifts.iter();
    gates.is_approved()
        || drifts
            .any(|drift| failures_on(facts, &drift.source, drift.keys.clone().unwrap_or_default()).is_some())
}

/// Adds a rollback to `assessment`, if there is a cause for one and there are values to return to.
pub fn consider(
    facts: &Facts,
    record: &Record,
    phase: &Phase,
    status: &Status,
    assessment: &mut Assessment,
    notes: &mut Notes,
    now: Time,
) -> Result<(), Need> {
    if facts.rules.role == Role::Observer || assessment.write.is_some() {
        return Ok(());
    }
    let Some(present) = bound_revision(facts, record) else { return Ok(()) };
    let Some(cause) = cause(facts, record, phase, status, assessment.change.as_ref()) else { return Ok(()) };
    let rollback = match Rollback::prepare(facts, record, present, cause, assessment.change.as_ref(), now)? {
        Prepared::Ready(rollback) => rollback,
        Prepared::NothingToReturnTo => return Ok(()),
        Prepared::Unsafe(why) => {
            notes
                .warnings
                .push(WarningReason::CannotRollBack.with(format!("it is not rolled back, since {why}")));
            return Ok(());
        }
    };
    if facts.pause.is_some() {
        return Ok(());
    }

    // A broken workload returns at once. Healthy ones may be hundreds, and keep to `--max-concurrent`.
    if !matches!(rollback.cause, Cause::Failed(_)) {
        let request = assessment.request.insert(RolloutRequest {
            change: request_for(record).unwrap_or_default(),
            since: record.restart.as_ref().map(|restart| restart.at).unwrap_or_default(),
            sources: Vec::new(),
            keys_to_prove: CanaryKeys::default(),
            urgency: Urgency::Approved,
            canary_rank: None,
        });
        let answer =
            facts.operator.scheduler.and_then(|scheduler| scheduler.answer(&facts.workload.id, request));
        if !matches!(answer, Some(ScheduleDecision::Go(_))) {
            return Ok(());
        }
    }
    assessment.write = Some(Action::Restart(Box::new(rollback.begin(now)?)));
    Ok(())
}

fn cause(
    facts: &Facts,
    record: &Record,
    phase: &Phase,
    status: &Status,
    change: Option<&Change>,
) -> Option<Cause> {
    if facts.workload.rollback.is_some() && facts.workload.rollback == request_for(record) {
        return Some(Cause::Requested);
    }
    let restart = record.restart.as_deref()?;
    if restart.is_rollback || restart.was_failing_before() || restart.is_superseded_by(facts.workload) {
        return None;
    }
    if let Phase::Failed(failure) = phase {
        // A correction that is on its way is the better cure.
        return if status.state().is_stopped() { Some(Cause::Failed(failure.cause.clone())) } else { None };
    }
    if restart.past_halt {
        return None;
    }
    for (name, before) in &restart.from {
        let Some(source) = facts.sources.get(name) else { continue };
        if !change.is_some_and(|change| change.includes(name))
            && let Some(failed) =
                failures_on(facts, name, before.values.changed_keys(source.latest.data.as_ref()))
        {
            return Some(Cause::Halted(failed));
        }
    }
    None
}

/// Names the other workloads whose failure on the present values of these keys halts the change.
fn failures_on(facts: &Facts, name: &SourceRef, keys: Vec<String>) -> Option<String> {
    let id = &facts.workload.id;
    let data = facts.sources.get(name)?.latest.data.as_ref();
    let group = GroupId::new(&id.namespace, name, data, facts.rules);
    Some(facts.operator.scheduler?.failure_of_change(id, &group, &named_keys(keys))?.name(id))
}

/// Records that the values which `left` has for `sources` were taken back.
pub(super) fn reject(record: &mut Record, left: &Copies, sources: &[SourceRef], cause: String, failed: bool) {
    let rejected = left.0.iter().filter(|(name, _)| sources.contains(name));
    let sums: SmallMap<_, _> = rejected.map(|(name, copied)| (name.clone(), copied.sum)).collect();
    // After a second step back, the source still has the values that the first one rejected.
    let mut rolled_back =
        RolledBack { sources: sums, cause: truncate(&cause, MAX_CAUSE_BYTES).into(), failed };
    if let Some(earlier) = record.rolled_back.take() {
        rolled_back.sources.extend(earlier.sources);
        rolled_back.failed |= earlier.failed;
    }
    record.rolled_back = Some(Box::new(rolled_back));
    record.unbaked.retain(|name| !sources.contains(name));

    // A canary that goes back has not shown that the values are good, so the other readers must not follow.
    if let Some(canary) = &mut record.canary
        && canary.is_open()
    {
        canary.stage = CanaryStage::Failed;
    }
}

enum Prepared<'a> {
    Ready(Rollback<'a>),
    NothingToReturnTo,
    Unsafe(String),
}

/// A rollback that has been checked, and can begin.
struct Rollback<'a> {
    facts: &'a Facts<'a>,
    record: &'a Record,
    present: &'a Revision,
    cause: Cause,
    /// The copies of the revision that the rollback begins.
    copies: Copies,
    /// The sources that go back, with the values that they go back to.
    entries: SourceEntries,
}

impl<'a> Rollback<'a> {
    fn prepare(
        facts: &'a Facts<'a>,
        record: &'a Record,
        present: &'a Revision,
        cause: Cause,
        change: Option<&Change>,
        now: Time,
    ) -> Result<Prepared<'a>, Need> {
        let Some(good) = record.shield.as_ref().and_then(|shield| shield.last_good()) else {
            return Ok(Prepared::NothingToReturnTo);
        };
        let going_back: Vec<_> = good.copies.differing_from(&present.copies).collect();
        let before_restart =
            |name: &SourceRef| record.restart.as_ref().and_then(|restart| restart.from.get(name));
        let is_requested = matches!(cause, Cause::Requested);
        let was_restarted_for_them = going_back.iter().any(|name| before_restart(name).is_some());
        if !facts.workload.rollout.replacement.has_lasting_pods() || !(is_requested || was_restarted_for_them)
        {
            return Ok(Prepared::NothingToReturnTo);
        }
        // Values that the pods had just before the restart are safe even if a deploy has not finished on them.
        let were_running = going_back.iter().all(|name| {
            before_restart(name).map(|entry| entry.values.sum())
                == good.copies.0.get(*name).map(|copied| copied.sum)
        });
        if !is_requested && !were_running && good.pod_spec != facts.workload.pod_spec {
            return Ok(Prepared::Unsafe(
                "its present pod spec has never been healthy on the earlier values".into(),
            ));
        }
        // Only a person takes back the values that someone's deploy is still bringing.
        let is_contained = if is_requested {
            unsafe_sources(facts, change).all(|name| usable_copy(facts, present, name, now).is_some())
        } else {
            contains_all(facts, record, change, now)
        };
        if let Some(why) = obstacle(facts, is_contained) {
            return Ok(Prepared::Unsafe(why.into()));
        }

        let mut rollback = Rollback {
            facts,
            record,
            present,
            cause,
            copies: present.copies.clone(),
            entries: SourceEntries::new(),
        };
        let copies: Vec<CopyRef> =
            good.copies.references().filter(|copy| going_back.contains(&&copy.source)).collect();
        for (copy, data) in copies.iter().zip(read_copies(facts, &copies)?) {
            if let Err(why) = rollback.add(copy, data, now) {
                return Ok(Prepared::Unsafe(why));
            }
        }
        Ok(Prepared::Ready(rollback))
    }

    /// Has one source go back to `copy`, which holds `data`. An error says why it must not.
    fn add(&mut self, copy: &CopyRef, data: Option<&Data>, now: Time) -> Result<(), String> {
        let name = &copy.source;
        let (Some(source), Some(entry)) = (self.facts.sources.get(name), self.record.sources.get(name))
        else {
            return Ok(());
        };
        let Some(data) = data else { return Err(format!("the earlier copy of {name} is gone")) };
        if source.reference.is_some_and(|reference| reference.is_blocked_by(Some(data))) {
            return Err(format!("the earlier values of {name} lack a key that its pods need now"));
        }
        // A record that has only a sum names no key, and then every key may be one that goes back.
        let changed = entry.values.changed_keys(Some(data));
        for (key, verdict) in data.verdicts.iter().filter(|(key, _)| source.filter.covers(key)) {
            if let Verdict::Pem(pem) = verdict
                && let Some(fault @ Fault::Expired(_)) = pem.out_of_date(now)
                && (changed.is_empty() || changed.contains(key))
            {
                return Err(format!("key {key} of the earlier {name} {fault}"));
            }
        }

        let sum = Values::of(Some(data), &source.filter).sum();
        self.copies.0.insert(name.clone(), crate::state::CopiedValues { id: copy.id, sum });
        self.entries.insert(name.clone(), SourceEntry::of(entry.version, Some(data), &source.filter));
        Ok(())
    }

    fn begin(self, now: Time) -> Result<RestartAction, Need> {
        let Rollback { facts, record: before, .. } = self;
        let sources: Vec<_> = self.entries.keys().cloned().collect();
        let mut record = before.clone();
        let mut from = before.sources.clone();
        from.retain(|name, _| sources.contains(name));
        record.sources.extend(self.entries.clone());
        record.hold = None;
        record.unknown.forget_within("restart");

        let (cause, failed) = match &self.cause {
            Cause::Failed(how) => (format!("its restart failed, as {how}"), true),
            Cause::Halted(others) => (format!("{others} failed on it"), false),
            Cause::Requested => ("someone ran freshen rollback".to_owned(), false),
        };
        let description = format!("the rollback of {}, since {cause}", join_truncated(&sources));
        reject(&mut record, &self.present.copies, &sources, cause, failed);
        let mut pending = sources.clone();
        pending.extend(self.turn_back_unshielded(&mut record)?);
        record.pending = self.pending_again(&record, &pending).map(Box::new);

        let at = restart::next_time(before, now);
        let planned = self.plan(&record, at, now)?;
        if let Some(shield) = &mut record.shield {
            shield.forget_good(&self.present.copies);
        }
        restart::add_revision(facts, &mut record, &planned, self.copies.clone());
        let first_edit = record.pending.as_ref().map(|pending| pending.first_edit).unwrap_or_default();
        record.restart = Some(Arc::new(Restart {
            change: digest_of_drift(facts, &from),
            first_edit,
            from,
            is_rollback: true,
            ailing_before: before.restart.as_ref().map_or(0, |restart| restart.ailing_before),
            ..restart::without_change(facts, before, &planned, at, failed)
        }));

        let transition = Transition::RollbackBegun(description);
        Ok(RestartAction { record, progress: planned.progress, transition })
    }

    /// The restart may have been for a source without a copy too. Pods that outlive both it and the rollback
    /// still have that source's earlier values, so its change is pending again. Returns those sources.
    fn turn_back_unshielded(&self, record: &mut Record) -> Result<Vec<SourceRef>, Need> {
        let Some(restart) = self.record.restart.as_deref() else { return Ok(Vec::new()) };
        let keeps_old_pods = self.revision_to_restore()?.is_some()
            && self.facts.pods()?.iter().any(|pod| restart.replaces(pod));
        let mut turned_back = Vec::new();
        if !keeps_old_pods {
            return Ok(turned_back);
        }
        for (name, before) in restart.from.iter().filter(|(name, _)| !self.copies.0.contains_key(*name)) {
            let Some(entry) = record.sources.get_mut(name) else { continue };
            if entry.values.sum() == before.values.sum() {
                continue;
            }
            let rejected = std::mem::replace(entry, before.clone());
            // This source may be the one at fault, so its correction has to end the hold too.
            if let Some(rolled_back) = &mut record.rolled_back {
                rolled_back.sources.insert(name.clone(), rejected.values.sum());
            }
            turned_back.push(name.clone());
        }
        Ok(turned_back)
    }

    /// The change is pending again from its first edit, since a pod from before the shield may have read it.
    fn pending_again(&self, record: &Record, sources: &[SourceRef]) -> Option<PendingChange> {
        let latest_edits =
            sources.iter().filter_map(|name| Some(self.facts.sources.get(name)?.latest.as_edit()));
        let restarted_for = self.record.restart.iter().filter(|restart| !restart.from.is_empty());
        let edits = latest_edits
            .chain(restarted_for.map(|restart| restart.first_edit))
            .chain(self.record.pending.iter().map(|pending| pending.first_edit));
        let changed_since = self.record.pending.iter().flat_map(|pending| &pending.sources);
        let changed_since = changed_since.filter(|name| !sources.contains(name));
        Some(PendingChange {
            change: digest_of_drift(self.facts, &record.sources),
            first_edit: edits.min_by_key(|edit| edit.version)?,
            sources: sources.iter().chain(changed_since).cloned().collect(),
            old_pods: None,
            halted_on: None,
        })
    }

    /// Where it can, a rollback puts the earlier checksum back, as `kubectl rollout undo` does. The pods
    /// that never left that revision then stay as they are.
    fn plan(&self, record: &Record, at: Time, now: Time) -> Result<PlannedState, Need> {
        let facts = self.facts;
        let pods = facts.pods()?;
        if let Some(earlier) = self.revision_to_restore()? {
            let plan = Plan::Template { checksum: earlier.checksum.clone() };
            return Ok(plan.state(facts.workload, now));
        }
        let method = restart::method(facts, record).unwrap_or(RestartMethod::Template);
        let old_pods = PodSet::of(pods.iter().copied());
        Ok(Plan::new(facts.workload, method, &restart::token(facts, record), old_pods, at)
            .state(facts.workload, now))
    }

    /// A pod of the earlier revision that reads no copy and is not Ready may have started on the rejected
    /// values. The earlier checksum would keep that pod, so then the rollback takes a new one.
    fn revision_to_restore(&self) -> Result<Option<&Revision>, Need> {
        let Some(earlier) = self.earlier_revision() else { return Ok(None) };
        let may_be_harmed = |pod: &&Pod| {
            pod.checksum == earlier.checksum && pod.copies.is_empty() && pod.ready_since.is_none()
        };
        Ok(if self.facts.pods()?.iter().any(may_be_harmed) { None } else { Some(earlier) })
    }

    /// The revision that differs from the present one only in its checksum, and has the values to return to.
    fn earlier_revision(&self) -> Option<&Revision> {
        let workload = self.facts.workload;
        let was_by_template = self.record.restart.as_ref().is_some_and(|restart| restart.pods.is_none());
        if !was_by_template || !workload.rollout.replacement.rolls() {
            return None;
        }
        self.record.shield.as_ref()?.revisions.iter().rfind(|earlier| {
            earlier.template == self.present.template
                && earlier.checksum != self.present.checksum
                && earlier.copies.has_same_values_as(&self.copies)
        })
    }
}

/// Why no restart at all should begin now.
fn obstacle(facts: &Facts, is_contained: bool) -> Option<&'static str> {
    if matches!(facts.workload.rollout.pause, Some(PauseReason::Paused | PauseReason::Pinned)) {
        return Some("its rollout is paused");
    }
    if !facts.untracked_missing.is_empty() || !is_contained {
        return Some("new pods would read a source that is missing or has changed, and is not shielded");
    }
    None
}
