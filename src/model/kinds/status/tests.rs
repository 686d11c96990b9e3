//! What freshen makes of the statuses of custom kinds.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Kinds, Object, PauseReason, Pod, Policy, RestartMethod, WorkloadObject, items, text};

fn reduce(workload: &Value) -> WorkloadObject {
    let kind = Kinds::default().of(text(&workload["apiVersion"]), text(&workload["kind"])).unwrap();
    WorkloadObject::reduce(kind, &Object::deserialize(workload).unwrap())
}

fn method(workload: &WorkloadObject) -> Option<RestartMethod> {
    RestartMethod::of(workload, &Policy::default())
}

// The controllers themselves wrote these statuses. `tests/fixtures/README.md` says how they were taken.

const ARGO: &str = include_str!("../../../../tests/fixtures/argo-rollouts-1.9.1.json");
const KRUISE: &str = include_str!("../../../../tests/fixtures/openkruise-1.9.0.json");

/// What a status says about the rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reading {
    Complete,
    /// The rollout is under way, and `--rollout-timeout` applies.
    Rolling,
    /// The rollout is under way, and its controller may take as long as it likes.
    InCharge,
    Paused(PauseReason),
    Failed,
}

fn reading(workload: &WorkloadObject) -> Reading {
    let rollout = workload.rollout;
    if rollout.controller_failed {
        Reading::Failed
    } else if let Some(pause) = rollout.pause {
        Reading::Paused(pause)
    } else if rollout.is_complete() {
        Reading::Complete
    } else if rollout.controller_in_charge {
        Reading::InCharge
    } else {
        Reading::Rolling
    }
}

fn fixture(file: &str, name: &str) -> Value {
    serde_json::from_str::<Value>(file).unwrap()[name].take()
}

fn pods(fixture: &Value) -> Vec<Pod> {
    let reduce = |metadata| Pod::reduce(&Object::deserialize(json!({"metadata": metadata})).unwrap());
    items(&fixture["pods"]).iter().map(reduce).collect()
}

/// Checks every fixture in `file` against the row of its name.
fn assert_replayed(file: &str, expected: &[(&str, Reading, RestartMethod)]) {
    let fixtures: serde_json::Map<String, Value> = serde_json::from_str(file).unwrap();
    assert_eq!(fixtures.len(), expected.len());
    for &(name, expected_reading, expected_method) in expected {
        let workload = reduce(&fixtures[name]);
        assert_eq!(
            (reading(&workload), method(&workload)),
            (expected_reading, Some(expected_method)),
            "{name}"
        );
    }
}

#[test]
fn the_statuses_of_argo_rollouts_are_replayed() {
    use Reading::{Complete, Failed, InCharge, Paused, Rolling};
    use RestartMethod::{RestartAt, Template};
    assert_replayed(
        ARGO,
        &[
            ("healthy", Complete, Template),
            ("workload-ref", Complete, Template),
            ("paused", Paused(PauseReason::Paused), Template),
            ("new-pod-crashing", Rolling, Template),
            ("past-its-deadline", Failed, Template),
            // The update is freshen's own restart, so a further checksum may take its place.
            ("restart-at-a-step", Paused(PauseReason::Step), Template),
            ("timed-pause", Paused(PauseReason::Step), Template),
            ("in-analysis", InCharge, Template),
            ("blue-green-in-analysis", InCharge, Template),
            ("blue-green-scaling-down", InCharge, Template),
            // The update is someone's new image.
            ("deploy-at-a-step", Paused(PauseReason::Step), RestartAt),
            ("deploy-in-analysis", InCharge, RestartAt),
            ("blue-green-before-promotion", Paused(PauseReason::Step), RestartAt),
            // An abort stands, whoever began the update.
            ("aborted", Failed, RestartAt),
            ("blue-green-aborted", Failed, RestartAt),
            ("restart-aborted", Failed, RestartAt),
            ("aborted-and-restarted", Complete, RestartAt),
            ("restart-at-behind-a-budget", InCharge, Template),
        ],
    );
}

#[test]
fn the_pods_of_a_blue_green_rollout_retire_after_the_cutover() {
    let fixture = fixture(ARGO, "blue-green-scaling-down");
    let (workload, pods) = (reduce(&fixture), pods(&fixture));
    let (retiring, active): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| workload.is_retiring(pod));
    assert_eq!((retiring.len(), active.len()), (2, 2));
    assert!(retiring[0].created < active[0].created);
}

#[test]
fn the_statuses_of_open_kruise_are_replayed() {
    use Reading::{Complete, Failed, Paused, Rolling};
    use RestartMethod::{Evict, EvictOnRequest, Template};
    assert_replayed(
        KRUISE,
        &[
            ("cloneset", Complete, Template),
            ("cloneset-in-place", Complete, Evict),
            ("cloneset-in-place-only", Complete, EvictOnRequest),
            ("cloneset-paused", Paused(PauseReason::Paused), Template),
            ("cloneset-new-pod-crashing", Rolling, Template),
            ("cloneset-past-its-deadline", Failed, Template),
            ("cloneset-partition-100-percent", Paused(PauseReason::Partition), Template),
            ("cloneset-partition-90-percent", Paused(PauseReason::Partition), Template),
            ("cloneset-in-place-deploy-at-partition", Paused(PauseReason::Partition), Evict),
            ("statefulset", Complete, Template),
            ("statefulset-in-place", Complete, Evict),
            ("statefulset-on-delete", Complete, EvictOnRequest),
            ("statefulset-paused", Paused(PauseReason::Paused), Template),
            ("statefulset-reserved-ordinal", Paused(PauseReason::Partition), Template),
            // freshen has evicted one pod, and Kruise's status shows nothing of that.
            ("statefulset-unordered-partition-2", Complete, Evict),
            ("daemonset", Complete, Template),
            ("daemonset-in-place", Complete, Evict),
            ("daemonset-on-delete", Complete, EvictOnRequest),
            ("daemonset-paused", Paused(PauseReason::Paused), Template),
            ("daemonset-partition-50-percent", Paused(PauseReason::Partition), Template),
            ("daemonset-selector", Paused(PauseReason::Partition), Template),
            ("daemonset-v1alpha1-partition-2", Paused(PauseReason::Partition), Template),
        ],
    );
}

#[test]
fn a_partition_keeps_the_very_pods_that_kruise_kept() {
    for (name, count) in [
        ("cloneset-partition-100-percent", 3),
        ("cloneset-partition-90-percent", 2),
        ("cloneset-in-place-deploy-at-partition", 2),
        ("statefulset-reserved-ordinal", 2),
        ("daemonset-partition-50-percent", 1),
        ("daemonset-selector", 2),
        ("daemonset-v1alpha1-partition-2", 2),
    ] {
        let fixture = fixture(KRUISE, name);
        let (rollout, pods) = (reduce(&fixture).rollout, pods(&fixture));
        let (kept, others) = rollout.split_at_partition(&pods);
        assert_eq!(kept.len(), count, "{name}");
        assert!(kept.iter().all(|pod| rollout.is_outdated(pod)), "{name}");
        assert!(!others.iter().any(|pod| rollout.is_outdated(pod)), "{name}");
    }
}

#[test]
fn an_unordered_partition_is_a_count_and_keeps_the_oldest_pods() {
    let fixture = fixture(KRUISE, "statefulset-unordered-partition-2");
    let (rollout, pods) = (reduce(&fixture).rollout, pods(&fixture));
    let (kept, others) = rollout.split_at_partition(&pods);
    assert_eq!((rollout.first_ordinal, kept.len(), others.len()), (Some(0), 2, 1));
    assert!(kept.iter().all(|pod| pod.created < others[0].created));
}

// The statuses below are written by hand, from the source of their controllers.

fn deployment_config(replicas: u32, available: &str, progressing: &str) -> WorkloadObject {
    let conditions = json!([
        {"type": "Available", "status": available},
        {"type": "Progressing", "reason": progressing},
    ]);
    reduce(&json!({
        "apiVersion": "apps.openshift.io/v1", "kind": "DeploymentConfig",
        "metadata": {"generation": 2},
        "spec": {"replicas": replicas},
        "status": {"observedGeneration": 2, "conditions": conditions},
    }))
}

#[test]
fn a_deployment_config_without_replicas_is_complete_though_not_available() {
    assert!(deployment_config(0, "False", "NewReplicationControllerAvailable").rollout.is_complete());
    assert!(!deployment_config(1, "False", "NewReplicationControllerAvailable").rollout.is_complete());
}

#[test]
fn a_cancelled_deployment_config_keeps_its_template() {
    assert_eq!(method(&deployment_config(1, "True", "RolloutCancelled")), Some(RestartMethod::Evict));
}

#[test]
fn the_pods_of_a_knative_revision_retire_once_its_successor_is_ready() {
    let service = |latest_ready: &str| {
        reduce(&json!({
            "apiVersion": "serving.knative.dev/v1", "kind": "Service",
            "metadata": {"generation": 2},
            "status": {
                "observedGeneration": 2,
                "conditions": [{"type": "Ready", "status": "True"}],
                "latestCreatedRevisionName": "web-00002",
                "latestReadyRevisionName": latest_ready,
            },
        }))
    };
    let pod = |revision: &str| Pod {
        labels: [("serving.knative.dev/revision".into(), revision.into())].into(),
        ..Pod::default()
    };
    assert!(!service("web-00001").is_retiring(&pod("web-00001")));
    assert!(service("web-00002").is_retiring(&pod("web-00001")));
    assert!(!service("web-00002").is_retiring(&pod("web-00002")));
}
