//! One workload's place in the order of a change. [`super::schedule`] keeps that order.

use std::time::Duration;

use super::{
    Change, ChangedSource, Drift, Facts, Failed, GroupId, OldCopies, Outcome, Phase, Role, Source, Wait,
    bake,
    decision::{BRIEF_WAIT, Notes},
};
use crate::{
    model::{OrderProblem, SourceKind, SourceRef, Time, WarningReason, WorkloadId},
    state::{CanaryKeys, Record},
};

/// A copy of a shared source that has not changed within this time is no longer waited for.
const MAX_WAIT_FOR_COPIES: Duration = Duration::from_secs(600);
/// `freshen check` finds a longer cycle too.
const MAX_CYCLE_SEARCH: usize = 64;

/// What the scheduler has to know of each source of the change.
pub fn changed_sources(
    facts: &Facts,
    change: &Change,
    record: &Record,
    notes: &mut Notes,
    now: Time,
) -> Vec<ChangedSource> {
    let mut changed = Vec::with_capacity(change.drifts.len());
    for drift in &change.drifts {
        let Some(source) = facts.sources.get(&drift.source) else { continue };
        let namespace = &facts.workload.id.namespace;
        let mut old_copies = OldCopies::NotAwaited;
        let awaited_until = last_edited(source, drift) + MAX_WAIT_FOR_COPIES;
        if facts.rules.is_shared(&drift.source) && now < awaited_until {
            notes.requeue_by(awaited_until);
            old_copies = old_values(source, drift);
        }
        changed.push(ChangedSource {
            group: GroupId::new(namespace, &drift.source, source.latest.data.as_ref(), facts.rules),
            name: drift.source.clone(),
            keys: named_keys(drift.keys.clone().unwrap_or_default()),
            old_copies,
            was_halted: record
                .pending
                .as_ref()
                .is_some_and(|pending| pending.halted_on.as_ref() == Some(&drift.source)),
        });
    }
    changed
}

/// An edit that a list revealed is older than that list, and each failover must not renew the wait for it.
fn last_edited(source: &Source, drift: &Drift) -> Time {
    if !drift.last.unseen {
        return drift.last.at;
    }
    drift.first.at.max(source.latest.written.unwrap_or_default()).min(drift.last.at)
}

/// Records that a canary has failed on the values of the workload's copy of a shared source. Once the
/// canary's own copy is corrected, its record no longer says so.
pub fn note_halt(facts: &Facts, wait: &Wait, record: &mut Record) {
    if let Wait::Halted(Failed::Canary(_), source) = wait
        && facts.rules.is_shared(source)
        && let Some(pending) = &mut record.pending
    {
        pending.halted_on = Some(source.clone());
    }
}

/// Where the keys are not known, or are too many, the source counts whole.
pub fn named_keys(mut keys: Vec<String>) -> Vec<String> {
    if keys.is_empty() || keys.len() > CanaryKeys::MAX_KEYS_PER_SOURCE {
        return vec![CanaryKeys::WHOLE.into()];
    }
    keys.shrink_to_fit();
    keys
}

/// The values that the workload's copy of a shared source has had, from just before the change.
fn old_values(source: &Source, drift: &Drift) -> OldCopies {
    let Some(before) = source.history.iter().rposition(|snapshot| snapshot.version < drift.first.version)
    else {
        return OldCopies::Any;
    };
    let current = GroupId::fingerprint(source.latest.data.as_ref());
    let since_then =
        source.history.iter().skip(before).map(|snapshot| GroupId::fingerprint(snapshot.data.as_ref()));
    OldCopies::Holding(since_then.filter(|fingerprint| *fingerprint != current).collect())
}

pub fn problems(facts: &Facts) -> Vec<OrderProblem> {
    facts.policy.order.problems(&facts.workload.id, facts.readers, MAX_CYCLE_SEARCH)
}

/// Warns of an order that cannot be kept. A command knows too few workloads to tell.
pub fn warn_of_problems(facts: &Facts, notes: &mut Notes, now: Time) {
    if facts.rules.role == Role::Observer {
        return;
    }
    if !facts.policy.alerts.is_empty() && !facts.rules.has_prometheus {
        let message = "freshen.dev/alerts has no effect, since the operator has no --prometheus-url";
        notes.warnings.push(WarningReason::BadAnnotation.with(message));
    }
    // Helm creates a release's Deployments a moment before the StatefulSets that they follow.
    let created_until = facts.memory.last_rollout.map(|started| started.seen_at + BRIEF_WAIT);
    for problem in problems(facts) {
        if let Some(until) = created_until
            && now < until
            && facts.memory.announced.is_empty()
        {
            notes.requeue_by(until);
            return;
        }
        notes.warnings.push(WarningReason::BadAnnotation.with(problem.to_string()));
    }
}

pub fn add_unbaked<'a>(record: &mut Record, sources: impl IntoIterator<Item = &'a SourceRef>) {
    record.unbaked.extend(sources.into_iter().cloned());
    record.unbaked.sort();
    record.unbaked.dedup();
}

/// Notes that a deploy has brought the change to the pods. Those that follow still wait for its bake.
pub fn note_landing(facts: &Facts, change: &Change, record: &mut Record) {
    let sources = change.drifts.iter().map(|drift| &drift.source);
    let may_be_followed = facts.is_followed() || sources.clone().any(|source| facts.rules.is_shared(source));
    if may_be_followed && facts.workload.rollout.desired > 0 {
        add_unbaked(record, sources);
    }
}

/// Clears [`Record::unbaked`] once the pods have baked.
pub fn clear_unbaked(facts: &Facts, phase: &Phase, record: &mut Record, notes: &mut Notes, now: Time) {
    if record.unbaked.is_empty() || !matches!(phase, Phase::Idle | Phase::Succeeded) {
        return;
    }
    let restart_has_baked =
        !facts.memory.bake_passed && notes.memory.bake_passed && facts.memory.outcome != Outcome::Done;
    if restart_has_baked || bake::has_stayed_available(facts, record, notes, now) {
        record.unbaked.clear();
    }
}

/// A database and its clients share a password, and a client cannot start until the database has it.
/// If a client has failed on such a Secret, this says how to have the database go first.
pub fn cure_for(facts: &Facts, failed: &WorkloadId, source: &SourceRef) -> Option<String> {
    if source.kind != SourceKind::Secret || failed.namespace != facts.workload.id.namespace {
        return None;
    }
    let readers = || facts.readers.of_source(&failed.namespace, source).take(MAX_CYCLE_SEARCH);
    let client = facts.readers.order_of(failed)?;
    if readers().any(|reader| reader.id == failed && reader.is_stateful_set) {
        return None;
    }
    let predecessors = client.predecessors(failed, facts.readers);
    let own = facts.workload.rollout.first_ordinal.map(|_| (&facts.workload.id, &facts.policy.order));
    let others = readers()
        .filter(|reader| reader.is_stateful_set)
        .filter_map(|reader| Some((reader.id, reader.order?)));
    let mut stateful_sets = own.into_iter().chain(others);
    let (server, _) = stateful_sets
        .find(|(id, order)| *id != failed && order.wave >= client.wave && !predecessors.contains(id))?;
    Some(format!("if {server} has to have it first, set freshen.dev/after: {server} on {failed}"))
}
