//! Frees a rollout that waits for a pod which cannot become Ready on outdated copies.
//!
//! Without the shield, a crashing container recovers when its source is corrected. On a copy it never does.
//! A StatefulSet replaces no pod meanwhile, and no controller replaces a pod of its latest template.

use super::{PodValues, bound_revision, values_for};
use crate::{
    decide::{
        Facts, Need, Role,
        decision::{BRIEF_WAIT, Notes},
        inspection::next_inspection,
    },
    model::{Pod, Time},
    state::{Copies, Record},
};

/// The pod to delete, if there is one. The pods are read only while the rollout stands still.
pub fn pod_in_the_way<'a>(
    facts: &Facts<'a>,
    record: &Record,
    notes: &mut Notes,
    now: Time,
) -> Result<Option<&'a Pod>, Need> {
    let Some(present) = bound_revision(facts, record) else { return Ok(None) };
    if !may_be_stuck(facts) {
        return Ok(None);
    }
    let due = next_inspection(facts, false, facts.memory.found_no_stuck_pod_at);
    if now < due {
        notes.requeue_by(due);
        return Ok(None);
    }

    let is_stateful_set = facts.workload.rollout.first_ordinal.is_some();
    let stuck = if is_stateful_set {
        in_stateful_set(facts, record, &present.copies, now)?
    } else {
        facts.pods()?.into_iter().find(|pod| {
            let has_better_successor = match values_for(facts.workload, Some(record), pod, None) {
                PodValues::OfTemplate(copies) => has_other_values(record, pod, &copies),
                PodValues::OfEarlierRevision(_) | PodValues::CurrentAt(_) => false,
            };
            has_better_successor && pod.failure().is_some() && may_delete(facts, pod, now)
        })
    };
    if stuck.is_none() {
        notes.memory.found_no_stuck_pod_at = Some(now);
        notes.requeue_by(next_inspection(facts, false, Some(now)));
    }
    Ok(stuck)
}

fn may_be_stuck(facts: &Facts) -> bool {
    let rollout = facts.workload.rollout;
    let may_act = facts.rules.role == Role::Operator && facts.pause.is_none();
    let is_rolling = rollout.replacement.rolls() && rollout.observed && !rollout.is_replaced();
    let is_meant_to_wait = rollout.pause.is_some() || rollout.controller_in_charge;
    may_act && is_rolling && !is_meant_to_wait && rollout.available < rollout.total
}

/// `copies` are those of the latest template. That may be bad itself, so it must not reach a second pod
/// before the first is Ready. The lowest pod goes first, since the controller creates none above it.
fn in_stateful_set<'a>(
    facts: &Facts<'a>,
    record: &Record,
    copies: &Copies,
    now: Time,
) -> Result<Option<&'a Pod>, Need> {
    let rollout = facts.workload.rollout;
    let mut pods = Vec::from_iter(facts.pods_including_terminating()?);
    pods.retain(|pod| rollout.reaches(pod));
    let mut unready = pods.clone();
    unready.retain(|pod| pod.ready_since.is_none());
    if pods.iter().any(|pod| pod.terminating)
        || !unready.iter().all(|pod| has_other_values(record, pod, copies))
    {
        return Ok(None);
    }
    let Some(lowest) = unready.into_iter().min_by_key(|pod| pod.ordinal()) else { return Ok(None) };
    let (Some(first), Some(ordinal)) = (rollout.first_ordinal, lowest.ordinal()) else { return Ok(None) };
    let pods_below = pods.iter().filter(|pod| pod.ordinal() < Some(ordinal)).count();
    if pods_below < ordinal.saturating_sub(first) as usize {
        return Ok(None);
    }

    // A pod that does not crash may only be slow. It has to go before the timeout blames the new values.
    let patience = facts.rules.rollout_timeout / 2;
    let has_had_time = facts.memory.pace.idle_for(now) >= patience
        && lowest.health.unready_at.is_some_and(|at| now.since(at) >= patience);
    let will_not_recover = lowest.failure().is_some() || (has_had_time && lowest.has_started());
    Ok(if will_not_recover && may_delete(facts, lowest, now) { Some(lowest) } else { None })
}

/// Whether the pod reads a copy with other values than `copies` have. Keys that are not tracked do not count.
fn has_other_values(record: &Record, pod: &Pod, copies: &Copies) -> bool {
    let revisions = || record.shield.iter().flat_map(|shield| &shield.revisions);
    copies.0.iter().any(|(name, wanted)| {
        let Some(id) = pod.copies.get(name) else { return false };
        let known = revisions().filter_map(|revision| revision.copies.0.get(name)).find(|it| it.id == *id);
        *id != wanted.id && known.is_none_or(|known| known.sum != wanted.sum)
    })
}

fn may_delete(facts: &Facts, pod: &Pod, now: Time) -> bool {
    // A StatefulSet may create a pod of the earlier revision again. Deleting that one too would never end.
    let predates_the_stall = pod.created <= facts.memory.pace.idle_since + BRIEF_WAIT;
    predates_the_stall && !pod.is_on_dead_node(now)
}
