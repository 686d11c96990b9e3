//! The kinds that Kubernetes itself serves.

use super::{
    DEPLOYMENT_LIMITS, common_fields, count, is_past_deadline, pause_at_partition, rolling_strategy,
};
use crate::model::{Object, PauseReason, PodReplacement, Rollout, RolloutStrategy, text};

pub fn deployment(object: &Object) -> Rollout {
    let mut rollout = common_fields(object);
    rollout.controller_failed = is_past_deadline(object, &rollout);

    let strategy = &object.spec["strategy"];
    // OpenShift's DeploymentConfig has the same limits under another name.
    let limits = strategy.get("rollingParams").unwrap_or(&strategy["rollingUpdate"]);
    rollout.strategy = match text(&strategy["type"]) {
        "Recreate" => RolloutStrategy::Recreate,
        _ => rolling_strategy(limits, &DEPLOYMENT_LIMITS, rollout.desired),
    };
    rollout
}

pub fn stateful_set(object: &Object) -> Rollout {
    let mut rollout = common_fields(object);
    let partition = count(&object.spec["updateStrategy"]["rollingUpdate"]["partition"]);
    rollout.first_ordinal = Some(count(&object.spec["ordinals"]["start"]).saturating_add(partition));
    pause_at_partition(&mut rollout, partition);
    rollout
}

pub fn daemon_set(object: &Object) -> Rollout {
    let status = &object.status;
    Rollout {
        desired: count(&status["desiredNumberScheduled"]),
        total: count(&status["currentNumberScheduled"]),
        updated: count(&status["updatedNumberScheduled"]),
        available: count(&status["numberAvailable"]),
        one_pod_per_node: true,
        ..common_fields(object)
    }
}

/// Reads a ReplicaSet or a ReplicationController.
pub fn replica_set(object: &Object) -> Rollout {
    let mut rollout = common_fields(object);
    // These controllers do not tell one template from another, so every pod counts as updated.
    rollout.updated = rollout.total;
    rollout.replacement = PodReplacement::Replicas;
    // freshen adds a replica while it replaces the pods.
    rollout.strategy = RolloutStrategy::Surge;
    rollout
}

/// Reads a Job or a CronJob.
pub fn job(object: &Object) -> Rollout {
    let mut rollout = Rollout { observed: true, replacement: PodReplacement::NextRun, ..Rollout::default() };
    if object.spec["suspend"] == true {
        rollout.pause = Some(PauseReason::Paused);
    }
    rollout.one_run_at_a_time = matches!(text(&object.spec["concurrencyPolicy"]), "Forbid" | "Replace");
    rollout
}

pub fn pod(_: &Object) -> Rollout {
    Rollout { observed: true, replacement: PodReplacement::Never, ..Rollout::default() }
}
