//! Tests of the custom kinds, for whichever `definitions()` the including module gives.
//!
//! No controller of theirs runs: the tests write the status that it would.

use std::sync::{Arc, OnceLock};

use kube::core::{ApiResource, GroupVersionKind};

use crate::support::*;

const APP: &str = "configmap/app";
const ARGO: &str = "argoproj.io/v1alpha1";
const CSI: &str = "secrets-store.csi.x-k8s.io/v1";

/// One that accepts any field.
#[allow(dead_code, reason = "the corpus brings its own")]
pub fn definition(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)).plural;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

pub fn install(t: &Scope, definition: Value) -> String {
    let spec = &definition["spec"];
    let parts = [&spec["names"]["plural"], &spec["versions"][0]["name"], &spec["group"]];
    let kind = parts.map(text).join(".");
    let target = t.create(definition);
    wait_until(&format!("{kind} to be served"), || t.try_request("GET", &kind, &Value::Null).is_ok());
    target
}

/// Apart from the shared cluster, whose operators would all watch these kinds.
pub fn cluster() -> Arc<Cluster> {
    static CLUSTER: OnceLock<Arc<Cluster>> = OnceLock::new();
    let start = || {
        let t = Scope::on(&Cluster::start(&[]));
        super::definitions().into_iter().for_each(|definition| _ = install(&t, definition));
        t.cluster.clone()
    };
    CLUSTER.get_or_init(start).clone()
}

pub fn begin() -> (Scope, Operator) {
    let t = Scope::on(&cluster());
    let operator = t.operator().start();
    t.create(configmap("app", &[("LEVEL", "1")]));
    (t, operator)
}

pub fn workload(api_version: &str, kind: &str, name: &str) -> Object {
    daemonset(name).auto().env_from(APP).set("/apiVersion", api_version).set("/kind", kind)
}

/// Writes the status, as of the current generation.
fn report(t: &Scope, target: &str, mut status: Value) {
    let generation = t.get(target)["metadata"]["generation"].take();
    status["observedGeneration"] =
        if target.starts_with("rollouts") { generation.to_string().into() } else { generation };
    t.patch(&format!("{target}/status"), json!({"status": status}));
}

fn checksum(t: &Scope, target: &str) -> Value {
    t.get(target)["spec"]["template"]["metadata"]["annotations"][CHECKSUM].take()
}

#[track_caller]
pub fn wait_checksum(t: &Scope, target: &str) -> Value {
    wait_until(&format!("a checksum on {target}"), || checksum(t, target).is_string());
    checksum(t, target)
}

/// Reports `status` until freshen says `expected`, since each of its writes may raise the generation.
#[track_caller]
fn assert_read_as(t: &Scope, target: &str, status: &Value, expected: &str) {
    let (kind, name) = target.split_once('/').unwrap();
    let (plural, rest) = kind.split_once('.').unwrap();
    let named = format!("{plural}.{}/{name}", rest.split_once('.').unwrap().1);
    wait_for(&format!("{target} to be {expected}"), || {
        report(t, target, status.clone());
        let rows: Value =
            serde_json::from_str(&t.freshen(&["status", &named, "-o", "json"]).success()).unwrap();
        (rows[0]["reason"] == expected).then_some(()).ok_or(rows.to_string())
    });
}

/// Creates the workload and a pod of it, as its controller would, and waits until it is recorded.
fn track(t: &Scope, workload: Object, status: &Value) -> String {
    let target = t.create(workload);
    add_pod(t, &target, "0");
    t.wait_record(&target);
    assert_read_as(t, &target, status, "UpToDate");
    target
}

fn add_pod(t: &Scope, target: &str, suffix: &str) {
    let it = t.get(target);
    let name = text(&it["metadata"]["name"]);
    let others = t.pods(name).len();
    let owner = json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": name, "uid": it["metadata"]["uid"], "controller": true});
    if it["kind"] == "Rollout" {
        let set = replicaset(name).env_from(APP).set("/metadata/name", format!("{name}-{suffix}"));
        t.create(
            set.set("/spec/template/metadata/labels/rollouts-pod-template-hash", suffix)
                .push("/metadata/ownerReferences", owner),
        );
    } else {
        let pod = pod(&format!("{name}-{suffix}"), name).label("serving.knative.dev/service", name);
        t.create(
            pod.set("/spec", it["spec"]["template"]["spec"].clone()).push("/metadata/ownerReferences", owner),
        );
    }
    wait_until("its pod to be Ready", || t.ready_counts(name).last() == Some(&(others + 1)));
}

fn rollout() -> Object {
    workload(ARGO, "Rollout", "web").replicas(1).set("/spec/strategy/canary/maxSurge", 1)
}

fn phase(phase: &str) -> Value {
    json!({"phase": phase, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1})
}

#[test]
fn a_rollout_gets_a_new_template_and_is_followed_by_its_phase() {
    let (t, _operator) = begin();
    let target = track(&t, rollout(), &phase("Healthy"));
    let before = t.get(&target)["spec"].take();
    t.edit(APP, "LEVEL", "2");
    let sum = wait_checksum(&t, &target);
    assert_eq!(
        t.get(&target)["spec"],
        Object(before).set("/template/metadata/annotations", json!({CHECKSUM: sum})).0
    );
    for (said, read) in [
        ("Progressing", "Restarting"),
        ("Paused", "RolloutPaused"),
        ("Degraded", "RolloutFailed"),
        ("Healthy", "UpToDate"),
    ] {
        assert_read_as(&t, &target, &phase(said), read);
    }
    assert_eq!(checksum(&t, &target), sum);
}

#[test]
fn a_rollout_is_still_the_canary_at_a_pause_so_that_an_abort_halts_the_rest() {
    let (t, _operator) = begin();
    let target = track(&t, rollout().annotation("freshen.dev/canary", "true"), &phase("Healthy"));
    t.deploy_tracked(deployment("api").auto().env_from(APP));
    t.edit(APP, "LEVEL", "2");
    wait_checksum(&t, &target);
    // The pause is shown only once the canary's pods have been watched for the bake time.
    assert_read_as(&t, &target, &phase("Paused"), "RolloutPaused");
    t.barrier();
    assert_eq!(t.wait_record(&target)["hold"]["reason"], "RolloutPaused");
    assert_eq!(t.event_count(&target, "RolloutPaused"), 1);
    assert_read_as(&t, &target, &Object(phase("Degraded")).set("/abort", true).0, "RolloutFailed");
    t.wait_event("deployment/api", "Halted");
    assert_eq!(t.started_with("api", "LEVEL"), ["1"]);
}

/// Waits for `restartAt`, and then removes the Rollout's pods as Argo would.
fn restart_as_argo(t: &Scope, target: &str) -> Value {
    let old = t.pods("web");
    wait_until("restartAt", || t.get(target)["spec"]["restartAt"].is_string());
    let at = t.get(target)["spec"]["restartAt"].take();
    let due = text(&at).parse::<jiff::Timestamp>().unwrap();
    wait_until("restartAt to come", || jiff::Timestamp::now() >= due);
    for pod in old.iter().filter(|pod| pod["metadata"]["labels"]["rollouts-pod-template-hash"].is_string()) {
        _ = t.try_request("DELETE", &format!("pod/{}", text(&pod["metadata"]["name"])), &Value::Null);
    }
    at
}

#[test]
fn under_evict_a_rollout_restarts_its_own_pods() {
    let (t, operator) = begin();
    let target = track(&t, rollout().strategy("evict"), &phase("Healthy"));
    t.edit(APP, "LEVEL", "2");
    let at = restart_as_argo(&t, &target);
    let restarted = Object(phase("Healthy")).set("/restartedAt", whole_seconds(&at)).0;
    assert_read_as(&t, &target, &restarted, "UpToDate");
    assert_eq!(t.started_with("web", "LEVEL"), ["1", "2"]);
    assert_eq!((checksum(&t, &target), t.get(&target)["spec"]["restartAt"].take()), (Value::Null, at));
    assert!(operator.proxy.requests("POST", "eviction").is_empty());
}

#[test]
fn a_restart_at_behind_a_budget_is_blocked_until_the_old_pod_is_gone() {
    let (t, _operator) = begin();
    let target = track(&t, rollout().strategy("evict"), &phase("Healthy"));
    let budget = t.create(budget("web", 1));
    t.edit(APP, "LEVEL", "2");
    assert_read_as(&t, &target, &phase("Progressing"), "Blocked");
    assert_eq!(t.started_with("web", "LEVEL"), ["1"]);
    t.delete(&budget);
    let at = t.get(&target)["spec"]["restartAt"].take();
    assert_read_as(&t, &target, &Object(phase("Healthy")).set("/restartedAt", at).0, "UpToDate");
    assert_eq!(t.started_with("web", "LEVEL"), ["1", "2"]);
}

#[test]
fn an_aborted_update_stays_aborted() {
    let (t, _operator) = begin();
    let target = track(&t, rollout(), &phase("Healthy"));
    let aborted = Object(phase("Degraded")).set("/abort", true).set("/abortedAt", "2020-01-01T00:00:00Z");
    report(&t, &target, aborted.0.clone());
    let template = t.get(&target)["spec"]["template"].take();
    t.edit(APP, "LEVEL", "2");
    let at = restart_as_argo(&t, &target);
    assert_read_as(&t, &target, &aborted.set("/restartedAt", at).0, "UpToDate");
    assert_eq!(t.started_with("web", "LEVEL"), ["1", "2"]);
    assert_eq!(t.get(&target)["spec"]["template"], template);
}

#[test]
fn under_evict_the_pods_of_a_workload_ref_are_replaced_too() {
    let (t, _operator) = begin();
    let holder = t.create(deployment("web").env_from(APP).replicas(2));
    t.wait_rolled_out(&holder);
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let rollout = rollout().strategy("evict").set("/spec/template", Value::Null);
    let target = t.create(rollout.set("/spec/workloadRef", reference));
    add_pod(&t, &target, "0");
    t.wait_record(&holder);
    t.wait_starts("web", 3);
    report(&t, &target, phase("Healthy"));
    t.edit(APP, "LEVEL", "2");
    restart_as_argo(&t, &target);
    t.assert_started_with("web", "LEVEL", &["1", "1", "1", "2", "2", "2"]);
    assert_eq!((t.lowest_ready("web", 3), checksum(&t, &holder)), (2, Value::Null));
}

/// As a controller in Go writes a time back.
fn whole_seconds(time: &Value) -> String {
    format!("{:.0}", text(time).parse::<jiff::Timestamp>().unwrap())
}

#[test]
fn a_workload_ref_is_followed_to_the_template() {
    let (t, _operator) = begin();
    let holder = t.create(deployment("web").env_from(APP).replicas(0));
    let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let target = t.create(rollout().set("/spec/template", Value::Null).set("/spec/workloadRef", reference));
    add_pod(&t, &target, "0");
    t.wait_record(&holder);
    let seen = |said| {
        let generation = t.get(&holder)["metadata"]["generation"].to_string();
        Object(phase(said)).set("/workloadObservedGeneration", generation).0
    };
    assert_read_as(&t, &target, &seen("Healthy"), "UpToDate");
    t.edit(APP, "LEVEL", "2");
    wait_checksum(&t, &holder);
    assert_read_as(&t, &target, &seen("Progressing"), "Restarting");
    assert_read_as(&t, &target, &seen("Healthy"), "UpToDate");

    t.annotate(&target, "freshen.dev/strategy", "evict");
    let sum = checksum(&t, &holder);
    t.edit(APP, "LEVEL", "3");
    wait_until("restartAt", || t.get(&target)["spec"]["restartAt"].is_string());
    assert_eq!(
        (checksum(&t, &holder), t.record(&target), t.get(&target)["spec"]["template"].take()),
        (sum, None, Value::Null)
    );
}

fn replica_counts() -> Value {
    json!({"replicas": 1, "readyReplicas": 1, "availableReplicas": 1, "currentReplicas": 1, "updatedReplicas": 1, "updatedReadyReplicas": 1})
}

#[test]
fn an_in_place_workload_is_evicted_and_keeps_its_template() {
    let (t, _operator) = begin();
    t.annotate(APP, "freshen.dev/canary", "false");
    let node_counts = json!({
        "desiredNumberScheduled": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1,
        "numberReady": 1, "numberMisscheduled": 0, "daemonSetHash": "abc",
    });
    let kinds = [
        ("v1alpha1", "CloneSet", "type", replica_counts()),
        ("v1beta1", "StatefulSet", "rollingUpdate/podUpdatePolicy", replica_counts()),
        ("v1beta1", "DaemonSet", "rollingUpdate/rollingUpdateType", node_counts),
    ];
    let tracked = kinds.map(|(version, kind, policy, status)| {
        let it = workload(&format!("apps.kruise.io/{version}"), kind, &kind.to_lowercase()).env(APP, "LEVEL");
        // An earlier release restarted these kinds through this variable, which has to stay.
        let variable = json!({"name": "FRESHEN_CHECKSUM", "value": "0123456789abcdef"});
        let it = it.push("/spec/template/spec/containers/0/env", variable);
        (track(&t, it.set(&format!("/spec/updateStrategy/{policy}"), "InPlaceIfPossible"), &status), status)
    });
    let plain = track(&t, workload("apps.kruise.io/v1alpha1", "CloneSet", "plain"), &replica_counts());
    let template = |target: &str| t.get(target)["spec"]["template"].take();
    let before = tracked.each_ref().map(|(target, _)| template(target));
    t.edit(APP, "LEVEL", "2");
    for ((target, status), before) in tracked.iter().zip(before) {
        let (_, name) = target.split_once('/').unwrap();
        wait_until("the pod to go", || t.pods(name).is_empty());
        add_pod(&t, target, "1");
        assert_read_as(&t, target, status, "UpToDate");
        assert_eq!(t.started_with(name, "LEVEL"), ["1", "2"]);
        assert_eq!(template(target), before);
    }
    wait_checksum(&t, &plain);
}

#[test]
fn in_place_only_is_evicted() {
    let (t, _operator) = begin();
    let set = workload("apps.kruise.io/v1alpha1", "CloneSet", "web")
        .set("/spec/updateStrategy/type", "InPlaceOnly");
    let target = track(&t, set, &replica_counts());
    t.edit(APP, "LEVEL", "2");
    wait_until("the pod to go", || t.pods("web").is_empty());
    add_pod(&t, &target, "1");
    assert_read_as(&t, &target, &replica_counts(), "UpToDate");
    assert_eq!(
        (t.started_with("web", "LEVEL"), checksum(&t, &target)),
        (vec!["1".into(), "2".into()], Value::Null)
    );
}

#[test]
fn a_knative_service_gets_a_new_revision_unless_it_names_one() {
    let (t, _operator) = begin();
    let service =
        |name| workload("serving.knative.dev/v1", "Service", name).set("/spec/selector", Value::Null);
    let ready = |latest| {
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        json!({"conditions": conditions, "latestCreatedRevisionName": latest, "latestReadyRevisionName": "a"})
    };
    let target = track(&t, service("web"), &ready("a"));
    let pinned = track(&t, service("named").set("/spec/template/metadata/name", "named-1"), &ready("a"));
    t.edit(APP, "LEVEL", "2");
    wait_checksum(&t, &target);
    assert_read_as(&t, &target, &ready("b"), "Restarting");
    assert_read_as(&t, &target, &ready("a"), "UpToDate");
    t.wait_event(&pinned, "Pinned");
    assert!(checksum(&t, &pinned).is_null());
}

#[test]
fn a_rotation_rolls_once_and_a_first_mount_not_at_all() {
    let (t, mut operator) = begin();
    t.create(json!({"apiVersion": CSI, "kind": "SecretProviderClass", "metadata": {"name": "vault"}, "spec": {"provider": "vault"}}));
    let csi =
        json!({"driver": "secrets-store.csi.k8s.io", "volumeAttributes": {"secretProviderClass": "vault"}});
    let web = deployment("web")
        .auto()
        .replicas(2)
        .push("/spec/template/spec/volumes", json!({"name": "vault", "csi": csi}));
    t.deploy_tracked(web.push(
        "/spec/template/spec/containers/0/volumeMounts",
        json!({"name": "vault", "mountPath": "/vault"}),
    ));
    let status = |version| json!({"secretProviderClassName": "vault", "mounted": true, "objects": [{"id": "password", "version": version}]});
    let mount = |name, version| {
        t.create(json!({"apiVersion": CSI, "kind": "SecretProviderClassPodStatus", "metadata": {"name": name}, "status": status(version)}))
    };
    let rotate = |mount: &str, version| t.patch(mount, json!({"status": status(version)}));
    let assert_rollouts = |count: usize| {
        t.wait_starts("web", 2 + 2 * count);
        t.barrier();
        assert_eq!(t.rollouts("web"), count);
    };
    let [first, second] = [mount("first", "1"), mount("second", "1")];
    assert_rollouts(0);
    rotate(&first, "2");
    t.wait_starts("web", 4);
    rotate(&second, "2");
    let third = mount("third", "2");
    assert_rollouts(1);

    // The pods that saw the rotation go, and a new operator has only their successor's first mount.
    operator.kill();
    t.delete(&first);
    t.delete(&second);
    let mut operator = t.operator().start();
    assert_rollouts(1);
    operator.kill();
    rotate(&third, "3");
    let _operator = t.operator().start();
    assert_rollouts(2);
}
