//! Custom kinds, with definitions that accept any field. `tests/corpus` runs the same with the real ones.

#[path = "../support/custom_kinds.rs"]
mod custom;

use custom::{begin, definition, install, wait_checksum};

use crate::support::*;
use crate::{APP, app};

fn definitions() -> Vec<Value> {
    let csi = "secrets-store.csi.x-k8s.io/v1";
    let mut mounts = definition(csi, "SecretProviderClassPodStatus");
    // As in the real one, so that its generation counts the writes to its status.
    mounts["spec"]["versions"][0]["subresources"] = Value::Null;
    vec![
        definition("argoproj.io/v1alpha1", "Rollout"),
        definition("apps.kruise.io/v1alpha1", "CloneSet"),
        definition("apps.kruise.io/v1beta1", "StatefulSet"),
        definition("apps.kruise.io/v1beta1", "DaemonSet"),
        definition("serving.knative.dev/v1", "Service"),
        definition("apps.openshift.io/v1", "DeploymentConfig"),
        definition(csi, "SecretProviderClass"),
        mounts,
    ]
}

#[test]
fn a_deployment_config_is_instantiated_only_if_no_trigger_would() {
    let (t, operator) = begin();
    // No definition can serve this subresource.
    operator.proxy.inject("POST", "instantiate", Fault::Status(201));
    let config = |name| custom::workload("apps.openshift.io/v1", "DeploymentConfig", name);
    let targets =
        [config("triggered"), config("manual").set("/spec/triggers", json!([]))].map(|it| t.create(it));
    for target in &targets {
        t.wait_record(target);
    }
    t.annotate(APP, "freshen.dev/canary", "false");
    t.edit(APP, "LEVEL", "2");
    for target in &targets {
        wait_checksum(&t, target);
    }
    t.barrier();
    let [request] = &operator.proxy.requests("POST", "instantiate")[..] else {
        panic!("{:?}", operator.proxy.writes())
    };
    assert!(request.matches("POST", "manual/instantiate") && request.body.contains("DeploymentRequest"));
    // `latest` would resolve the image triggers, and so ship an image with the restart.
    assert_eq!(serde_json::from_str::<Value>(&request.body).unwrap()["latest"], false);
    assert!(t.get(&targets[1])["metadata"]["annotations"][PROGRESS].is_null());
}

#[test]
fn a_deployment_config_with_an_image_that_was_never_rolled_out_is_not_instantiated() {
    let (t, operator) = begin();
    let config = custom::workload("apps.openshift.io/v1", "DeploymentConfig", "web").image("v2");
    let target = t.create(config.set("/spec/triggers", json!([])));
    t.patch(&format!("{target}/status"), json!({"status": {"latestVersion": 1}}));
    let deployed = replication_controller("web").env_from(APP).set("/metadata/name", "web-1");
    t.create(deployed.set("/spec/template/metadata/labels/deploymentconfig", "web"));
    t.wait_starts("web", 1);
    t.wait_record(&target);
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert!(operator.proxy.requests("POST", "instantiate").is_empty());
}

#[test]
fn a_kind_from_a_file_is_followed_while_its_definition_comes_and_goes() {
    let t = Scope::on(&custom::cluster());
    let row = "- {group: example.com, version: v1, kind: Widget, plural: widgets, template: spec.worker.pod}";
    let file = t.cluster.temp_file("kinds.yaml", row).display().to_string();
    let operator = t.operator().flag("--kinds-file", &file).start();
    t.create(app("1"));
    assert!(operator.proxy.requests("*", "widgets").is_empty());

    let spec =
        json!({"colour": "red", "worker": {"pod": deployment("w").env_from(APP).0["spec"]["template"]}});
    let widget = custom::workload("example.com/v1", "Widget", "w").set("/spec", spec.clone());
    for level in ["2", "3"] {
        let installed = install(&t, definition("example.com/v1", "Widget"));
        let target = t.create(widget.clone());
        t.wait_record(&target);
        t.edit(APP, "LEVEL", level);
        let annotations = "/spec/worker/pod/metadata/annotations";
        wait_until("the checksum", || t.get(&target).pointer(annotations).is_some());
        let mut after = t.get(&target)["spec"].take();
        after["worker"]["pod"]["metadata"].as_object_mut().unwrap().remove("annotations");
        assert_eq!(after, spec);
        t.patch(
            &format!("{target}/status"),
            json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
        );
        t.freshen(&["restart", "widget/w", "--kinds-file", &file]).success();
        assert!(
            t.get(&target).pointer(annotations).unwrap()["kubectl.kubernetes.io/restartedAt"].is_string()
        );

        t.delete(&installed);
        wait_until("the definition to go", || t.try_request("GET", &installed, &Value::Null).is_err());
        t.barrier();
    }
    assert_eq!(operator.log_lines(&["WARN"]), [""; 0]);
    assert_eq!(operator.http_status("/readyz"), Some(200));

    let bad = t.cluster.temp_file("kinds.yaml", row.replace("spec.worker", "status")).display().to_string();
    let output = t.freshen(&["status", "--kinds-file", &bad]);
    assert!(output.code == Some(1) && output.stderr.contains("must be a path such as"), "{output:?}");
}

#[test]
fn the_operator_watches_only_the_kinds_it_is_given() {
    let t = Scope::new();
    let operator = t.operator().flag("--kinds", "deploy").start();
    t.barrier();
    for other in ["statefulsets", "replicationcontrollers", "jobs"] {
        assert!(operator.proxy.requests("*", other).is_empty(), "{other}");
    }
}
