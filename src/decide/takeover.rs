//! Takes a workload out of a state that Reloader or Wave left it in. This applies to every workload in
//! scope, tracked or not.

use super::{Action, Facts, Need, decision::Notes};
use crate::model::Time;

pub fn next_action(facts: &Facts, notes: &mut Notes, now: Time) -> Result<Option<Action>, Need> {
    let workload = facts.workload;
    let dialects_left_out = &facts.policy.scope.without;
    let leftover = workload.leftovers.iter().find(|leftover| !dialects_left_out.contains(&leftover.dialect));
    let Some(leftover) = leftover else { return Ok(None) };
    if workload.deleting {
        return Ok(None);
    }
    if now < leftover.due {
        notes.requeue_by(leftover.due);
        return Ok(None);
    }
    if leftover.after_pods {
        // Until the controller has seen the restored template, it would create another stranded pod.
        if !workload.rollout.observed {
            return Ok(None);
        }
        if let Some(stranded) = facts.pods()?.into_iter().find(|pod| pod.stranded) {
            return Ok(Some(Action::DeletePod(Box::new(stranded.clone()))));
        }
    }
    Ok(Some(Action::TakeOver(leftover.clone())))
}
