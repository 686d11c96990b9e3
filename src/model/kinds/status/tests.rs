//! What freshen makes of the statuses of custom kinds.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Kinds, Object, Pod, Policy, RestartMethod, WorkloadObject, text};

fn reduce(workload: &Value) -> WorkloadObject {
    let kind = Kinds::default().of(text(&workload["apiVersion"]), text(&workload["kind"])).unwrap();
    WorkloadObject::reduce(kind, &Object::deserialize(workload).unwrap())
}

fn method(workload: &WorkloadObject) -> Option<RestartMethod> {
    RestartMethod::of(workload, &Policy::default())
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
