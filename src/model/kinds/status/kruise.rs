//! OpenKruise's CloneSet, Advanced StatefulSet and Advanced DaemonSet.

use serde_json::Value;

use super::{
    DefaultLimits, Round, built_in, common_fields, count, count_or_percent, is_past_deadline,
    pause_at_partition, rolling_strategy,
};
use crate::model::{
    Object, PauseReason, PodReplacement, Rollout, items,
    rollout::{CountPartition, revision_digest},
    text,
};

const CLONE_SET_LIMITS: DefaultLimits = DefaultLimits { max_surge: "0%", max_unavailable: "20%" };

pub fn clone_set(object: &Object) -> Rollout {
    let update = &object.spec["updateStrategy"];
    // In v1alpha1 the settings are directly under `updateStrategy`, and its `type` is the policy.
    let settings = update.get("rollingUpdate").unwrap_or(update);
    let policy = settings.get("podUpdatePolicy").unwrap_or(&update["type"]);

    let mut rollout = common_fields(object);
    rollout.strategy = rolling_strategy(settings, &CLONE_SET_LIMITS, rollout.desired);
    rollout.controller_failed = is_past_deadline(object, &rollout);
    if object.status["availableReplicas"].is_null() {
        rollout.available = count(&object.status["updatedReadyReplicas"]);
    }
    let kept = clone_set_partition(&settings["partition"], rollout.desired);
    set_count_partition(&mut rollout, object, kept);
    set_update_policy(&mut rollout, policy);
    rollout
}

/// The number of pods that a CloneSet's partition keeps. `status.expectedUpdatedReplicas` cannot tell,
/// because it is left out when the partition keeps them all.
fn clone_set_partition(partition: &Value, replicas: u32) -> u32 {
    let kept = count_or_percent(partition, replicas, Round::Up).min(replicas);
    let is_below_100_percent = partition.is_string() && partition != "100%";
    if is_below_100_percent && replicas > 1 && kept == replicas {
        // Kruise updates at least one pod in this case.
        return replicas - 1;
    }
    kept
}

pub fn stateful_set(object: &Object) -> Rollout {
    let Object { spec, status, .. } = object;
    let settings = &spec["updateStrategy"]["rollingUpdate"];
    let partition = count(&settings["partition"]);
    let start = count(&spec["ordinals"]["start"]);

    let mut rollout = common_fields(object);
    rollout.available = count(status.get("availableReplicas").unwrap_or(&status["readyReplicas"]));
    if settings["unorderedUpdate"].is_null() {
        rollout.first_ordinal = Some(first_ordinal_to_update(start, partition, &spec["reserveOrdinals"]));
        set_count_partition(&mut rollout, object, 0);
        pause_at_partition(&mut rollout, partition);
    } else {
        // Under `unorderedUpdate`, the partition is a number of pods and not an ordinal.
        rollout.first_ordinal = Some(start);
        set_count_partition(&mut rollout, object, partition);
    }
    set_update_policy(&mut rollout, &settings["podUpdatePolicy"]);
    rollout
}

/// The partition counts pods from `start`, and a reserved ordinal has no pod. Each item of `reserved`
/// is a number or a range such as `3-5`.
fn first_ordinal_to_update(start: u32, partition: u32, reserved: &Value) -> u32 {
    let mut ranges = Vec::new();
    for item in items(reserved) {
        let item = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
        let (low, high) = item.split_once('-').unwrap_or((&item, &item));
        if let (Ok(low), Ok(high)) = (low.trim().parse::<u32>(), high.trim().parse::<u32>()) {
            ranges.push(low..high.saturating_add(1));
        }
    }
    ranges.sort_by_key(|range| range.start);

    let mut first = start.saturating_add(partition);
    // Ranges may overlap, and each ordinal must be skipped only once.
    let mut skipped_until = start;
    for range in ranges {
        let low = range.start.max(skipped_until);
        if low < first && low < range.end {
            first = first.saturating_add(range.end - low);
            skipped_until = range.end;
        }
    }
    first
}

pub fn daemon_set(object: &Object) -> Rollout {
    let settings = &object.spec["updateStrategy"]["rollingUpdate"];
    let mut rollout = built_in::daemon_set(object);
    let kept = count_or_percent(&settings["partition"], rollout.desired, Round::Down);
    set_count_partition(&mut rollout, object, kept);

    // A selector limits the update to some nodes. freshen may have no right to read nodes, so it takes
    // every pod that Kruise has not updated for one that the selector leaves out.
    if !settings["selector"].is_null() {
        rollout.count_partition.keeps_all_outdated = true;
        let desired = rollout.desired;
        pause_at_partition(&mut rollout, desired);
    }
    set_update_policy(&mut rollout, &settings["rollingUpdateType"]);
    rollout
}

fn set_count_partition(rollout: &mut Rollout, object: &Object, kept: u32) {
    let status = &object.status;
    let revision = status.get("updateRevision").unwrap_or(&status["daemonSetHash"]);
    rollout.latest_revision = revision_digest(text(revision));
    rollout.count_partition = CountPartition {
        pods: kept,
        // Kruise would create an evicted pod again from the template whose update is paused.
        keeps_all_outdated: rollout.pause == Some(PauseReason::Paused),
    };
    pause_at_partition(rollout, kept);
}

/// An in-place update would put a new checksum on the running pods, and restart no container.
fn set_update_policy(rollout: &mut Rollout, policy: &Value) {
    if rollout.replacement == PodReplacement::OnDelete {
        return;
    }
    rollout.updates_in_place = text(policy).starts_with("InPlace");
    rollout.replacement = match text(policy) {
        "InPlaceIfPossible" => PodReplacement::InPlace,
        // The owner has asked that pods are never recreated, so freshen evicts only if told to.
        "InPlaceOnly" => PodReplacement::OnDelete,
        _ => PodReplacement::Template,
    };
}
