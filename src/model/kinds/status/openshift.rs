//! OpenShift's DeploymentConfig.

use super::built_in;
use crate::model::{Object, PodReplacement, Rollout, items};

pub fn deployment_config(object: &Object) -> Rollout {
    let mut rollout = built_in::deployment(object);
    let progressing = &object.condition("Progressing")["reason"];

    // Unlike a Deployment, a DeploymentConfig is never Available without a pod. One with `test` is
    // scaled to zero after each rollout.
    let needs_no_pod = rollout.desired == 0 || object.spec["test"] == true;
    let is_available = needs_no_pod || object.condition("Available")["status"] == "True";
    rollout.finished = Some(is_available && progressing == "NewReplicationControllerAvailable");

    // OpenShift gives a ConfigChange trigger to a DeploymentConfig that has no `triggers` field.
    let triggers = &object.spec["triggers"];
    let rolls_on_change =
        triggers.is_null() || items(triggers).iter().any(|trigger| trigger["type"] == "ConfigChange");
    if progressing == "RolloutCancelled" {
        rollout.replacement = PodReplacement::Aborted;
        rollout.controller_failed = rollout.observed;
    } else if !rolls_on_change {
        rollout.replacement = PodReplacement::Instantiate;
    }
    rollout
}
