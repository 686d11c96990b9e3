//! Reads each kind's spec and status into the same few terms.

use serde_json::Value;

use crate::model::{
    Object, PauseReason, PodReplacement, Rollout, RolloutStrategy,
    object::{items, text},
};

fn count(value: &Value) -> u32 {
    value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or_default()
}

fn condition<'a>(object: &'a Object, name: &str) -> &'a Value {
    let mut conditions = items(&object.status["conditions"]).iter();
    conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

fn replicated(Object { metadata, spec, status }: &Object) -> Rollout {
    // Argo Rollouts writes it as a string.
    let observed =
        status["observedGeneration"].as_i64().or_else(|| text(&status["observedGeneration"]).parse().ok());
    let update = &spec["updateStrategy"];
    let paused = [spec, update, &update["rollingUpdate"]].iter().any(|settings| settings["paused"] == true);
    Rollout {
        never_observed: observed.unwrap_or_default() == 0,
        observed: observed >= metadata.generation,
        desired: if spec["replicas"].is_null() { 1 } else { count(&spec["replicas"]) },
        total: count(&status["replicas"]),
        updated: count(&status["updatedReplicas"]),
        available: count(&status["availableReplicas"]),
        min_ready_seconds: count(&spec["minReadySeconds"]),
        pause: paused.then_some(PauseReason::Paused),
        replacement: if update["type"] == "OnDelete" {
            PodReplacement::OnDelete
        } else {
            PodReplacement::Template
        },
        ..Rollout::default()
    }
}

/// Brakes a rollout that has replaced every pod that its partition lets it.
fn partitioned(rollout: Rollout, kept: u32) -> Rollout {
    let stopped = kept > 0
        && rollout.observed
        && !rollout.is_replaced()
        && rollout.updated >= rollout.desired.saturating_sub(kept)
        && rollout.available >= rollout.desired;
    Rollout { pause: rollout.pause.or(stopped.then_some(PauseReason::Partition)), ..rollout }
}

fn partition(object: &Object) -> u32 {
    count(&object.spec["updateStrategy"]["rollingUpdate"]["partition"])
}

/// `defaults` are those of `maxSurge` and `maxUnavailable`. Shares round as Kubernetes rounds them.
fn surging(rollout: Rollout, limits: &Value, defaults: [&str; 2]) -> Rollout {
    let hundredths = |field: &str, default: &str| match &limits[field] {
        Value::Number(pods) => pods.as_u64().unwrap_or_default().saturating_mul(100),
        share => share
            .as_str()
            .unwrap_or(default)
            .trim_end_matches('%')
            .parse::<u32>()
            .map_or(0, |share| u64::from(share) * u64::from(rollout.desired)),
    };
    let strategy = match (
        hundredths("maxSurge", defaults[0]).div_ceil(100),
        hundredths("maxUnavailable", defaults[1]) / 100,
    ) {
        (0, _) => RolloutStrategy::OneByOne,
        (_, 0) => RolloutStrategy::Surge,
        (_, unavailable) if unavailable >= rollout.desired.into() => RolloutStrategy::Recreate,
        _ => RolloutStrategy::Overlap,
    };
    Rollout { strategy, ..rollout }
}

fn ordered(object: &Object, rollout: Rollout) -> Rollout {
    let first = count(&object.spec["ordinals"]["start"]).saturating_add(partition(object));
    partitioned(Rollout { first_ordinal: Some(first), ..rollout }, partition(object))
}

pub fn deployment(object: &Object) -> Rollout {
    let rollout = replicated(object);
    // Until the controller has seen a new template, the condition is about the one before.
    let controller_failed =
        rollout.observed && condition(object, "Progressing")["reason"] == "ProgressDeadlineExceeded";
    let strategy = &object.spec["strategy"];
    match text(&strategy["type"]) {
        "Recreate" => Rollout { controller_failed, strategy: RolloutStrategy::Recreate, ..rollout },
        _ => surging(
            Rollout { controller_failed, ..rollout },
            strategy.get("rollingParams").unwrap_or(&strategy["rollingUpdate"]),
            ["25%"; 2],
        ),
    }
}

pub fn stateful_set(object: &Object) -> Rollout {
    ordered(object, replicated(object))
}

pub fn daemon_set(object: &Object) -> Rollout {
    let status = &object.status;
    Rollout {
        desired: count(&status["desiredNumberScheduled"]),
        total: count(&status["currentNumberScheduled"]),
        updated: count(&status["updatedNumberScheduled"]),
        available: count(&status["numberAvailable"]),
        ..replicated(object)
    }
}

pub fn replica_set(object: &Object) -> Rollout {
    let rollout = replicated(object);
    Rollout {
        updated: rollout.total,
        replacement: PodReplacement::Replicas,
        strategy: RolloutStrategy::Surge,
        ..rollout
    }
}

pub fn job(object: &Object) -> Rollout {
    Rollout {
        observed: true,
        pause: (object.spec["suspend"] == true).then_some(PauseReason::Paused),
        replacement: PodReplacement::NextRun,
        ..Rollout::default()
    }
}

pub fn pod(_: &Object) -> Rollout {
    Rollout { observed: true, replacement: PodReplacement::Never, ..Rollout::default() }
}

pub fn argo_rollout(object: &Object) -> Rollout {
    let rollout = match object.spec["strategy"].get("blueGreen") {
        Some(_) => Rollout { strategy: RolloutStrategy::Surge, ..replicated(object) },
        None => surging(replicated(object), &object.spec["strategy"]["canary"], ["25%"; 2]),
    };
    let phase = text(&object.status["phase"]);
    let restarting =
        !object.spec["restartAt"].is_null() && object.spec["restartAt"] != object.status["restartedAt"];
    Rollout {
        finished: Some(phase == "Healthy" && !restarting),
        controller_failed: rollout.observed && phase == "Degraded",
        pause: rollout.pause.or((rollout.observed && phase == "Paused").then_some(PauseReason::Step)),
        ..rollout
    }
}

/// An in-place update would put a new annotation on the live pods and restart no container.
fn kruise(rollout: Rollout, policies: [&Value; 2]) -> Rollout {
    let replacement = match policies.map(text) {
        _ if rollout.replacement == PodReplacement::OnDelete => PodReplacement::OnDelete,
        // Its webhook refuses any change but that of an image.
        policies if policies.contains(&"InPlaceOnly") => PodReplacement::OnDelete,
        policies if policies.contains(&"InPlaceIfPossible") => PodReplacement::Environment,
        _ => PodReplacement::Template,
    };
    Rollout { replacement, ..rollout }
}

pub fn clone_set(object: &Object) -> Rollout {
    let (update, status) = (&object.spec["updateStrategy"], &object.status);
    let rollout = surging(replicated(object), update.get("rollingUpdate").unwrap_or(update), ["0", "20%"]);
    let expected = status.get("expectedUpdatedReplicas").map_or(rollout.desired, count);
    let available = if status["availableReplicas"].is_null() {
        count(&status["updatedReadyReplicas"])
    } else {
        rollout.available
    };
    let rollout = partitioned(Rollout { available, ..rollout }, rollout.desired.saturating_sub(expected));
    kruise(rollout, [&update["type"], &update["rollingUpdate"]["podUpdatePolicy"]])
}

pub fn kruise_stateful_set(object: &Object) -> Rollout {
    let status = &object.status;
    let available = count(status.get("availableReplicas").unwrap_or(&status["readyReplicas"]));
    let rollout = ordered(object, Rollout { available, ..replicated(object) });
    kruise(rollout, [&object.spec["updateStrategy"]["rollingUpdate"]["podUpdatePolicy"], &Value::Null])
}

pub fn kruise_daemon_set(object: &Object) -> Rollout {
    let rollout = partitioned(daemon_set(object), partition(object));
    kruise(rollout, [&object.spec["updateStrategy"]["rollingUpdate"]["rollingUpdateType"], &Value::Null])
}

pub fn knative_service(object: &Object) -> Rollout {
    let (rollout, ready) = (replicated(object), &condition(object, "Ready")["status"]);
    let latest = object.status["latestReadyRevisionName"] == object.status["latestCreatedRevisionName"];
    let named = !text(&object.spec["template"]["metadata"]["name"]).is_empty();
    let traffic = items(&object.spec["traffic"]);
    let pinned =
        traffic.iter().any(|target| target["revisionName"].is_string() && count(&target["percent"]) > 0);
    Rollout {
        finished: Some(*ready == "True" && latest),
        controller_failed: rollout.observed && *ready == "False",
        strategy: RolloutStrategy::Surge,
        pause: (named || pinned).then_some(PauseReason::Pinned),
        ..rollout
    }
}

pub fn deployment_config(object: &Object) -> Rollout {
    let (rollout, progressing) = (deployment(object), condition(object, "Progressing"));
    let triggers = &object.spec["triggers"];
    let rolls = triggers.is_null() || items(triggers).iter().any(|trigger| trigger["type"] == "ConfigChange");
    let available = condition(object, "Available")["status"] == "True";
    Rollout {
        finished: Some(available && progressing["reason"] == "NewReplicationControllerAvailable"),
        replacement: if rolls { PodReplacement::Template } else { PodReplacement::Instantiate },
        ..rollout
    }
}

/// For a kind from a file: whichever of the usual fields its status has.
pub fn conventional(object: &Object) -> Rollout {
    let (rollout, status) = (replicated(object), &object.status);
    let first = |fields: [&str; 2]| fields.iter().find_map(|field| status.get(field)).map_or(0, count);
    let ready = ["Ready", "Available"]
        .map(|name| &condition(object, name)["status"])
        .into_iter()
        .find(|said| !said.is_null());
    Rollout {
        observed: rollout.observed || rollout.never_observed,
        updated: first(["updatedReplicas", "replicas"]),
        available: first(["availableReplicas", "readyReplicas"]),
        finished: ready.map(|said| *said == "True").or(status["replicas"].is_null().then_some(true)),
        ..rollout
    }
}
