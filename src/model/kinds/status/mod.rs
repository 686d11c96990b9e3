//! Reads each kind's spec and status into a [`Rollout`]. This file has what several kinds share.

pub mod argo;
pub mod built_in;
pub mod generic;
pub mod knative;
pub mod kruise;
pub mod openshift;
#[cfg(test)]
mod tests;

use serde_json::Value;

use crate::model::{Object, PauseReason, PodReplacement, Rollout, RolloutStrategy, text};

/// Reads a number of pods. Controllers written in Go leave out a field that is 0.
fn count(value: &Value) -> u32 {
    value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or_default()
}

#[derive(Clone, Copy)]
enum Round {
    Up,
    Down,
}

/// Reads a field that holds either a number of pods or a percentage of `total`, such as `maxSurge`.
fn count_or_percent(value: &Value, total: u32, round: Round) -> u32 {
    let Some(percent) = value.as_str() else {
        return count(value);
    };
    let percent: u32 = percent.trim_end_matches('%').parse().unwrap_or_default();
    let hundredths = u64::from(percent) * u64::from(total);
    let pods = match round {
        Round::Up => hundredths.div_ceil(100),
        Round::Down => hundredths / 100,
    };
    pods.try_into().unwrap_or(u32::MAX)
}

/// Reads the fields that Deployments and StatefulSets have, and that most other kinds have copied.
fn common_fields(object: &Object) -> Rollout {
    let Object { metadata, spec, status } = object;
    let observed_generation = match &status["observedGeneration"] {
        // Argo Rollouts writes the number as a string.
        Value::String(number) => number.parse().ok(),
        number => number.as_i64(),
    };
    let mut rollout = Rollout {
        never_observed: observed_generation.unwrap_or_default() == 0,
        observed: observed_generation >= metadata.generation,
        desired: if spec["replicas"].is_null() { 1 } else { count(&spec["replicas"]) },
        total: count(&status["replicas"]),
        updated: count(&status["updatedReplicas"]),
        available: count(&status["availableReplicas"]),
        min_ready_seconds: count(&spec["minReadySeconds"]),
        ..Rollout::default()
    };

    let update = &spec["updateStrategy"];
    if spec["paused"] == true || update["paused"] == true || update["rollingUpdate"]["paused"] == true {
        rollout.pause = Some(PauseReason::Paused);
    }
    if update["type"] == "OnDelete" {
        rollout.replacement = PodReplacement::OnDelete;
    }
    rollout
}

/// Whether the `Progressing` condition says that the current template ran out of time. Until the
/// controller has observed a new template, the condition is about the previous one.
fn is_past_deadline(object: &Object, rollout: &Rollout) -> bool {
    rollout.observed && text(&object.condition("Progressing")["reason"]) == "ProgressDeadlineExceeded"
}

/// Marks the rollout as paused if it has updated every pod but the `kept` ones of its partition.
fn pause_at_partition(rollout: &mut Rollout, kept: u32) {
    if kept == 0 || !rollout.observed || rollout.is_replaced() || rollout.pause.is_some() {
        return;
    }
    let has_reached_partition = rollout.updated >= rollout.desired.saturating_sub(kept);
    if has_reached_partition && rollout.available >= rollout.desired {
        rollout.pause = Some(PauseReason::Partition);
    }
}

/// A kind's defaults for the two limits of a rolling update.
struct DefaultLimits {
    max_surge: &'static str,
    max_unavailable: &'static str,
}

const DEPLOYMENT_LIMITS: DefaultLimits = DefaultLimits { max_surge: "25%", max_unavailable: "25%" };

/// Classifies a rolling update by its `maxSurge` and `maxUnavailable`, rounded as Kubernetes does.
fn rolling_strategy(limits: &Value, defaults: &DefaultLimits, desired: u32) -> RolloutStrategy {
    let limit = |field: &str, default: &str, round| match &limits[field] {
        Value::Null => count_or_percent(&default.into(), desired, round),
        value => count_or_percent(value, desired, round),
    };
    let max_surge = limit("maxSurge", defaults.max_surge, Round::Up);
    let max_unavailable = limit("maxUnavailable", defaults.max_unavailable, Round::Down);
    if max_surge == 0 {
        RolloutStrategy::OneByOne
    } else if max_unavailable == 0 {
        RolloutStrategy::Surge
    } else if max_unavailable >= desired {
        RolloutStrategy::Recreate
    } else {
        RolloutStrategy::Overlap
    }
}
