//! A kind from the kinds file, of which freshen knows only the conventions.

use super::{common_fields, count};
use crate::model::{Object, Rollout};

/// Reads whichever of the usual fields the status has.
pub fn by_convention(object: &Object) -> Rollout {
    let status = &object.status;
    let mut rollout = common_fields(object);
    // Not every controller writes `observedGeneration`.
    rollout.observed |= rollout.never_observed;
    rollout.updated = count(status.get("updatedReplicas").unwrap_or(&status["replicas"]));
    rollout.available = count(status.get("availableReplicas").unwrap_or(&status["readyReplicas"]));

    let mut ready = &object.condition("Ready")["status"];
    if ready.is_null() {
        ready = &object.condition("Available")["status"];
    }
    if !ready.is_null() {
        rollout.finished = Some(ready == "True");
    } else if status["replicas"].is_null() {
        // The status has neither a condition nor counts, so there is nothing to wait for.
        rollout.finished = Some(true);
    }
    rollout
}
