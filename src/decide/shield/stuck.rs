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
        in_stateful_set(facts, &present.copies, now)?
    } else {
        facts.pods()?.into_iter().find(|pod| {
            let has_better_successor = match values_for(facts.workload, Some(record), pod, None) {
                PodValues::OfTemplate(copies) => reads_other_copies(pod, &copies),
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

/// `copies` are those of the latest template.
fn in_stateful_set<'a>(facts: &Facts<'a>, copies: &Copies, now: Time) -> Result<Option<&'a Pod>, Need> {
    let mut unready = facts.pods()?;
    unready.retain(|pod| pod.ready_since.is_none());
    // The latest template may be bad itself, and must not reach a second pod before the first is Ready.
    if !unready.iter().all(|pod| reads_other_copies(pod, copies)) {
        return Ok(None);
    }
    // A pod that does not crash may only be slow. It has to go before the timeout blames the new values.
    let has_had_time = facts.memory.pace.idle_for(now) >= facts.rules.rollout_timeout / 2;
    unready.retain(|pod| {
        let will_not_recover = pod.failure().is_some() || (has_had_time && pod.has_started());
        will_not_recover && facts.workload.rollout.reaches(pod) && may_delete(facts, pod, now)
    });
    Ok(unready.into_iter().max_by_key(|pod| pod.ordinal()))
}

fn reads_other_copies(pod: &Pod, copies: &Copies) -> bool {
    copies.0.iter().any(|(name, copied)| pod.copies.get(name).is_some_and(|id| *id != copied.id))
}

fn may_delete(facts: &Facts, pod: &Pod, now: Time) -> bool {
    // A StatefulSet may create a pod of the earlier revision again. Deleting that one too would never end.
    let predates_the_stall = pod.created <= facts.memory.pace.idle_since + BRIEF_WAIT;
    predates_the_stall && !pod.is_on_dead_node(now)
}
