//! Turns a live object back into the manifest that its author would have written.

use serde_json::{Value, json};

use super::{
    fields::{self, is_empty},
    object::{MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE, is_core},
    ownership::Owners,
};
use crate::model::{annotation, kinds::JOB_LABELS, text};

/// These are removed from an object and from the templates in it. Hook annotations are among them, because
/// Helm would delete such an object in order to run it.
const UNWANTED_ANNOTATIONS: [&str; 14] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubectl.kubernetes.io/restartedAt",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "helm.sh/hook",
    "helm.sh/hook-delete-policy",
    RELEASE_NAME,
    RELEASE_NAMESPACE,
    annotation::CHECKSUM,
    annotation::RECORD,
    annotation::APPROVED,
    annotation::PROGRESS,
    annotation::RENDERED_CHECKSUM,
    annotation::MOVED_FROM,
];

/// `autoscaled` says that the replica count is an autoscaler's, even if that has yet to change it.
pub fn clean(live: &Value, autoscaled: bool) -> Value {
    let owners = Owners::of(live);
    let authored = owners.authors_fields();
    let mut object = live.clone();
    fields::subtract(&mut object, &owners.controllers_fields(), &authored);
    remove(&mut object, "", &["status"]);
    remove(&mut object, "/metadata/labels", &[MANAGED_BY]);
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|key, _| ["name", "labels", "annotations"].contains(&key.as_str()));
    }
    if autoscaled {
        remove(&mut object, "/spec", &["replicas"]);
    }
    remove_assigned(&mut object, &authored["f:spec"]);
    // Only `spec` is searched for templates, since a ConfigMap's data may well have a key called `metadata`.
    clean_metadata(&mut object["metadata"]);
    if let Some(spec) = object.get_mut("spec") {
        clean_templates(spec);
    }
    remove_defaults(&mut object);
    object
}

/// Removes `keys` from the map at the JSON pointer, if there is one.
fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(map)) = object.pointer_mut(pointer) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

fn items_mut<'a>(object: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Removes what the server chose, such as a Service's IP address, unless the author asked for that very value.
fn remove_assigned(object: &mut Value, authored_spec: &Value) {
    let mut assigned = Vec::new();
    if is_core(object, "Service") {
        assigned.extend(["clusterIPs", "ipFamilies", "ipFamilyPolicy", "healthCheckNodePort"]);
        let is_headless = object["spec"]["clusterIP"] == "None";
        if !is_headless {
            assigned.push("clusterIP");
        }
        for port in items_mut(object, "/spec/ports") {
            if fields::of_item(&authored_spec["f:ports"], port)["f:nodePort"].is_null() {
                remove(port, "", &["nodePort"]);
            }
        }
    } else if is_core(object, "Pod") {
        assigned.push("nodeName");
    } else if is_core(object, "Namespace") {
        remove(object, "", &["spec"]);
        remove(object, "/metadata/labels", &["kubernetes.io/metadata.name"]);
    } else if object["apiVersion"] == "batch/v1"
        && object["kind"] == "Job"
        && object["spec"]["manualSelector"] != true
    {
        remove(object, "/spec", &["selector"]);
        remove(object, "/metadata/labels", &JOB_LABELS);
        remove(object, "/spec/template/metadata/labels", &JOB_LABELS);
    }
    assigned.retain(|key| authored_spec[format!("f:{key}")].is_null());
    remove(object, "/spec", &assigned);
}

fn clean_metadata(metadata: &mut Value) {
    remove(metadata, "/annotations", &UNWANTED_ANNOTATIONS);
    if let Value::Object(map) = metadata {
        map.retain(|_, value| !is_empty(value));
    }
}

fn clean_templates(spec: &mut Value) {
    for (key, child) in spec.as_object_mut().into_iter().flatten() {
        if key == "metadata" { clean_metadata(child) } else { clean_templates(child) }
    }
}

/// Removes common default values. That is safe only for Kubernetes' own kinds, where the server fills in the same again.
fn remove_defaults(object: &mut Value) {
    fn remove_equal(value: Option<&mut Value>, defaults: Value) {
        if let Some(Value::Object(map)) = value {
            map.retain(|key, value| defaults.get(key) != Some(value));
        }
    }
    if is_core(object, "Service") {
        remove_equal(
            object.get_mut("spec"),
            json!({"sessionAffinity": "None", "internalTrafficPolicy": "Cluster"}),
        );
    }
    if !["apps/v1", "batch/v1"].contains(&text(&object["apiVersion"])) {
        return;
    }
    remove_equal(object.get_mut("spec"), json!({"progressDeadlineSeconds": 600, "revisionHistoryLimit": 10}));
    for claim in items_mut(object, "/spec/volumeClaimTemplates") {
        remove(claim, "", &["status"]);
        remove(claim, "/metadata", &["creationTimestamp"]);
    }
    for pod in ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec"] {
        // The server keeps this as a deprecated copy of `serviceAccountName`.
        remove(object, pod, &["serviceAccount"]);
        let defaults = json!({
            "dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": "default-scheduler",
            "securityContext": {}, "terminationGracePeriodSeconds": 30,
        });
        remove_equal(object.pointer_mut(pod), defaults);
        for list in ["containers", "initContainers"] {
            for container in items_mut(object, &format!("{pod}/{list}")) {
                let defaults = json!({
                    "resources": {}, "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
                });
                remove_equal(Some(container), defaults);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_loses_what_the_server_and_controllers_wrote() {
        let containers = |name: &str| {
            let key = format!(r#"k:{{"name":"{name}"}}"#);
            json!({"f:spec": {"f:template": {"f:spec": {"f:containers": {key: {".": {}, "f:name": {}}}}}}})
        };
        let live = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "status": {"replicas": 3},
            "metadata": {
                "name": "web", "namespace": "shop", "uid": "1", "annotations": {annotation::RECORD: "{}"},
                "managedFields": [
                    {"manager": "kubectl-create", "fieldsV1": containers("main")},
                    {"manager": "injector", "fieldsV1": containers("sidecar")},
                    {"manager": "keda", "subresource": "scale", "fieldsV1": {"f:spec": {"f:replicas": {}}}},
                ],
            },
            "spec": {"replicas": 3, "revisionHistoryLimit": 2, "template": {
                "metadata": {"annotations": {annotation::CHECKSUM: "1", "freshen.dev/auto": "true"}},
                "spec": {"dnsPolicy": "ClusterFirst", "containers": [{"name": "main"}, {"name": "sidecar"}]},
            }},
        });
        let expected = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
            "spec": {"revisionHistoryLimit": 2, "template": {
                "metadata": {"annotations": {"freshen.dev/auto": "true"}},
                "spec": {"containers": [{"name": "main"}]},
            }},
        });
        assert_eq!(clean(&live, false), expected);
    }

    #[test]
    fn a_service_keeps_only_the_addresses_that_its_author_chose() {
        let authored = json!({"f:spec": {"f:ports": {r#"k:{"port":80}"#: {"f:nodePort": {}}}}});
        let service = |address: &str| {
            json!({
                "apiVersion": "v1", "kind": "Service",
                "metadata": {"managedFields": [{"manager": "kubectl", "fieldsV1": authored}]},
                "spec": {"clusterIP": address, "ports": [{"port": 80, "nodePort": 1}, {"port": 81, "nodePort": 2}]},
            })
        };
        let expected = json!({"ports": [{"port": 80, "nodePort": 1}, {"port": 81}]});
        assert_eq!(clean(&service("10.0.0.1"), false)["spec"], expected);
        assert_eq!(clean(&service("None"), false)["spec"]["clusterIP"], "None");
    }
}
