//! The Rollout of Argo Rollouts.

use serde::Deserialize;

use super::{DEPLOYMENT_LIMITS, common_fields, count, rolling_strategy};
use crate::model::{
    Object, PauseReason, PodReplacement, Rollout, RolloutStrategy, Time, rollout::revision_digest, text,
};

pub fn rollout(object: &Object) -> Rollout {
    let Object { spec, status, .. } = object;
    let mut rollout = common_fields(object);
    rollout.strategy = match spec["strategy"].get("blueGreen") {
        Some(_) => RolloutStrategy::Surge,
        None => rolling_strategy(&spec["strategy"]["canary"], &DEPLOYMENT_LIMITS, rollout.desired),
    };
    rollout.latest_revision = revision_digest(text(&status["currentPodHash"]));
    rollout.is_promoted = status["stableRS"] == status["currentPodHash"];

    let phase = text(&status["phase"]);
    let is_restarting = !spec["restartAt"].is_null() && spec["restartAt"] != status["restartedAt"];
    rollout.finished = Some(phase == "Healthy" && !is_restarting);
    if rollout.observed {
        rollout.controller_failed = phase == "Degraded";
        rollout.controller_in_charge = match phase {
            "Healthy" | "Paused" => true,
            // With every pod available, Argo can only be waiting for something of its own, such as a
            // load balancer. Its `progressDeadlineSeconds` covers that.
            "Progressing" => is_at_a_step(object) || rollout.available >= rollout.total.max(rollout.desired),
            _ => false,
        };
        if phase == "Paused" && rollout.pause.is_none() {
            rollout.pause = Some(PauseReason::Step);
        }
    }

    if status["abort"] == true {
        rollout.replacement = PodReplacement::Aborted;
        // An aborted Rollout stays Degraded while its stable pods serve. If those pods were restarted
        // after the abort, Degraded is about the aborted update and says nothing about the restart.
        if was_restarted_after_abort(object) {
            rollout.controller_failed = false;
            rollout.updated = rollout.total;
            rollout.finished = Some(!is_restarting && rollout.available >= rollout.desired);
        }
    }
    rollout
}

/// Whether Argo is running an analysis, an experiment, a plugin or a timed pause. These take as long
/// as their owner has configured, and the pod counts stand still meanwhile.
fn is_at_a_step(object: &Object) -> bool {
    let Object { spec, status, .. } = object;
    let step = &spec["strategy"]["canary"]["steps"][count(&status["currentStepIndex"]) as usize];
    if ["analysis", "experiment", "pause", "plugin"].iter().any(|kind| !step[kind].is_null()) {
        return true;
    }
    let analysis_runs = [
        &status["canary"]["currentStepAnalysisRunStatus"],
        &status["blueGreen"]["prePromotionAnalysisRunStatus"],
        &status["blueGreen"]["postPromotionAnalysisRunStatus"],
    ];
    // A run that Argo has only just created has an empty status.
    analysis_runs
        .iter()
        .any(|run| run.is_object() && matches!(text(&run["status"]), "" | "Pending" | "Running"))
}

fn was_restarted_after_abort(object: &Object) -> bool {
    let Ok(restart_at) = Time::deserialize(&object.spec["restartAt"]) else {
        return false;
    };
    restart_at >= Time::deserialize(&object.status["abortedAt"]).unwrap_or_default()
}
