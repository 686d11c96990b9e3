//! The Service of Knative Serving.

use super::{common_fields, count};
use crate::model::{Object, PauseReason, Rollout, RolloutStrategy, items, rollout::revision_digest, text};

pub fn service(object: &Object) -> Rollout {
    let status = &object.status;
    let ready = object.condition("Ready");
    let latest_is_ready = status["latestReadyRevisionName"] == status["latestCreatedRevisionName"];

    let mut rollout = common_fields(object);
    rollout.strategy = RolloutStrategy::Surge;
    rollout.finished = Some(ready["status"] == "True" && latest_is_ready);
    rollout.latest_revision = revision_digest(text(&status["latestCreatedRevisionName"]));
    if rollout.observed {
        rollout.controller_failed = ready["status"] == "False";
        // With a `rollout-duration`, Knative shifts the traffic to a Ready revision step by step.
        let is_shifting_traffic = ready["reason"] == "RolloutInProgress";
        rollout.controller_in_charge = latest_is_ready && (ready["status"] == "True" || is_shifting_traffic);
    }
    if names_a_revision(object) {
        rollout.pause = Some(PauseReason::Pinned);
    }
    rollout.is_promoted = latest_is_ready && !sends_traffic_to_a_named_revision(object);
    rollout
}

/// Knative refuses a changed template that keeps its name, and a new revision gets none of the
/// traffic that goes to a named one.
fn names_a_revision(object: &Object) -> bool {
    let template_name = text(&object.spec["template"]["metadata"]["name"]);
    !template_name.is_empty() || sends_traffic_to_a_named_revision(object)
}

fn sends_traffic_to_a_named_revision(object: &Object) -> bool {
    let targets = items(&object.spec["traffic"]);
    targets.iter().any(|target| target["revisionName"].is_string() && count(&target["percent"]) > 0)
}
