//! Draining nodes, with kubectl and the operator, and with `freshen drain`.

use crate::gates::closed_window;
use crate::support::*;
use crate::{APP, WEB, app};

const SURGE: &str = "freshen.dev/surge-on-drain";

/// A namespace with one node of its own. Pods land there until another is added.
fn one_node() -> (Scope, String) {
    let t = Scope::new();
    let node = t.add_node(&[]);
    (t, node)
}

/// Deploys a workload with a budget, and waits until the budget has counted its pods.
fn guarded(t: &Scope, workload: Object, min_available: u32) {
    let name = text(&workload.0["metadata"]["name"]).to_owned();
    let replicas = workload.0["spec"]["replicas"].as_u64().unwrap_or(1);
    t.deploy(workload.on_nodes_of(t));
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": name}}});
    t.create(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec}));
    wait_until("the budget to count", || {
        t.get(&format!("poddisruptionbudgets.v1.policy/{name}"))["status"]["currentHealthy"] == replicas
    });
}

fn surging(name: &str) -> Object {
    deployment(name).annotation(SURGE, "true")
}

fn kubectl_drain(t: &Scope, node: &str, timeout: &str) -> Run {
    t.spawn(&mut t.command(&tool("kubectl"), &["drain", node, "--timeout", timeout]))
}

#[test]
fn kubectl_drain_deadlocks_without_freshen_and_finishes_with_it_on_two_nodes_across_a_kill() {
    let (t, first) = one_node();
    let slow = |name| surging(name).pod_annotation("test/ready-after-ms", "1500");
    guarded(&t, slow("web"), 1);
    let second = t.add_node(&[]);
    let stuck = kubectl_drain(&t, &first, "2s").finish();
    assert!(stuck.code == Some(1) && stuck.stderr.contains("disruption budget"), "{stuck:?}");
    guarded(&t, slow("api"), 1);
    t.add_node(&[]);

    let drains = [&first, &second].map(|node| kubectl_drain(&t, node, "1m"));
    wait_until("the second cordon", || t.get(&format!("node/{second}"))["spec"]["unschedulable"] == true);
    let mut killed = t.operator().flag("--max-concurrent", "1").start();
    killed.wait_log(&["surged"]);
    killed.kill();
    let operator = t.operator().start();
    for drain in drains {
        drain.finish().success();
    }
    t.barrier();
    for name in ["web", "api"] {
        assert_eq!((t.starts(name).len(), t.lowest_ready(name, 1)), (2, 1), "{name}");
    }
    let writes = [killed.proxy.writes(), operator.proxy.writes()].concat();
    assert!(writes.iter().any(|write| write.body.contains("freshen.dev/moved-from")), "{writes:?}");
    // The record names a replica count too, but within a string, where its quotes are escaped.
    assert!(writes.iter().all(|write| !write.body.contains(r#""replicas":"#)), "{writes:?}");
}

#[test]
fn where_surging_cannot_help_or_is_not_needed_the_pod_is_kept() {
    let (t, node) = one_node();
    let limits = |surge, unavailable| json!({"maxSurge": surge, "maxUnavailable": unavailable});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    t.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "disk"}, "spec": claim}));
    t.create(app("1"));
    let refusals = [
        (surging("recreate").set("/spec/strategy/type", "Recreate"), "Recreate"),
        (surging("nosurge").set("/spec/strategy/rollingUpdate", limits(0, 1)), "maxSurge"),
        (surging("unavailable").set("/spec/strategy/rollingUpdate", limits(1, 1)), "maxUnavailable"),
        (statefulset("db").annotation(SURGE, "true"), "StatefulSet"),
        (
            surging("disk").push(
                "/spec/template/spec/volumes",
                json!({"name": "d", "persistentVolumeClaim": {"claimName": "disk"}}),
            ),
            "ReadWriteOnce",
        ),
        (surging("pinned").set("/spec/template/spec/nodeName", node.as_str()), "pinned"),
        (
            surging("tolerant").push("/spec/template/spec/tolerations", json!({"operator": "Exists"})),
            "tolerate",
        ),
        (surging("lacking").env_from(APP), "configmap/app does not exist"),
        (surging("nowhere"), "cannot be scheduled"),
    ];
    for (workload, _) in &refusals {
        guarded(&t, Object(workload.0.clone()), 1);
    }
    guarded(&t, surging("roomy").replicas(2), 1);
    t.deploy(surging("unguarded").on_nodes_of(&t));
    t.delete(APP);
    let _operator = t.operator().start();
    t.kubectl(&["cordon", &node]).success();
    for (workload, cause) in &refusals {
        let name = text(&workload.0["metadata"]["name"]);
        let warning =
            t.wait_event(&format!("{}/{name}", text(&workload.0["kind"]).to_lowercase()), "CannotSurge");
        assert!(warning.severity == "Warning" && warning.note.contains(cause), "{warning:?}");
        assert_eq!((t.starts(name).len(), t.lowest_ready(name, 1)), (1, 1), "{name}");
    }
    assert_eq!(t.list("deployment").iter().filter(|it| it.to_string().contains("moved-from")).count(), 1);
    assert!(t.freshen(&["check", "deploy/unguarded"]).stdout.contains("PodDisruptionBudget"));
    assert_eq!(t.freshen(&["check", "deploy/roomy"]).code, Some(0));
}

#[test]
fn an_autoscalers_taint_surges_past_a_window_but_spreads_no_change_that_is_held() {
    let (t, node) = one_node();
    t.create(app("1"));
    let _operator = t.operator().arg("--surge-on-drain").start();
    guarded(&t, crate::web().annotation("freshen.dev/window", &closed_window()), 1);
    guarded(&t, deployment("told").auto().env_from(APP).annotation("freshen.dev/strategy", "notify"), 1);
    t.wait_record("deployment/told");
    t.edit(APP, "LEVEL", "2");
    t.wait_event(WEB, "Window");
    t.add_node(&[]);
    t.kubectl(&["taint", "node", &node, "karpenter.sh/disrupted:NoSchedule"]).success();
    assert!(t.wait_event("deployment/told", "CannotSurge").note.contains("configmap/app (LEVEL)"));
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert_eq!((t.starts("told").len(), t.lowest_ready("web", 1)), (1, 1));
}

#[test]
fn freshen_drain_leaves_a_pod_whose_change_failed_its_canary_even_behind_a_window() {
    let (t, node) = one_node();
    let _operator = t.operator().start();
    t.create(app("1"));
    guarded(&t, crate::web().annotation("freshen.dev/window", &closed_window()), 1);
    for name in ["a", "b"] {
        t.deploy_tracked(deployment(name).auto().env_from(APP));
    }
    t.edit(APP, "LEVEL", "crash");
    t.wait_event("deployment/b", "Halted");
    let left = t.freshen(&["drain", &node, "--timeout", "1s"]);
    assert!(left.code == Some(1) && left.stderr.contains("has not passed its canary"), "{left:?}");
    assert!(!t.get(WEB).to_string().contains("moved-from"));
}

#[test]
fn freshen_drain_tells_in_advance_surges_evicts_and_goes_on_when_run_again() {
    let (t, node) = one_node();
    guarded(&t, deployment("web"), 1);
    guarded(&t, statefulset("db"), 1);
    t.deploy(deployment("single").on_nodes_of(&t));
    t.deploy(
        deployment("pair")
            .replicas(2)
            .on_nodes_of(&t)
            .push("/spec/template/spec/volumes", json!({"name": "d", "emptyDir": {}})),
    );
    t.deploy(daemonset("agent").on_nodes_of(&t));
    let spec = &deployment("bare").on_nodes_of(&t).0["spec"]["template"];
    t.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare", "labels": {"app": "bare"}}, "spec": spec["spec"]}));
    t.wait_starts("bare", 1);
    t.add_node(&[]);
    let drain = |more: &[&str]| {
        t.freshen(
            &[&["drain", &node, "--ignore-daemonsets", "--delete-emptydir-data", "--force"], more].concat(),
        )
    };

    let refused = t.freshen(&["drain", &format!("node/{node}"), "--dry-run"]);
    assert!(
        refused.code == Some(1)
            && ["--ignore-daemonsets", "--delete-emptydir-data", "--force"]
                .iter()
                .all(|flag| refused.stdout.contains(flag)),
        "{refused:?}"
    );
    let plan = drain(&["--dry-run=client"]).success();
    assert!(
        plan.matches(" surge  ").count() == 2
            && plan.contains("the budget db allows no eviction, and it cannot surge"),
        "{plan}"
    );
    assert_eq!(t.get(&format!("node/{node}"))["spec"]["unschedulable"], Value::Null);
    assert_eq!((t.freshen(&["drain", &node]).code, t.pods("bare").len()), (Some(1), 1));

    drain(&["--pod-selector", "app!=db", "--grace-period", "1", "--timeout", "1m"]).success();
    let late = drain(&["--timeout", "1s"]);
    assert!(
        late.code == Some(1) && late.stderr.contains("pod/db-0") && late.stderr.contains("StatefulSet"),
        "{late:?}"
    );
    t.delete("poddisruptionbudgets.v1.policy/db");
    assert!(drain(&["--timeout", "1m"]).success().contains("drained"));
    for name in ["web", "single"] {
        assert_eq!((t.starts(name).len(), t.lowest_ready(name, 1)), (2, 1), "{name}");
    }
    let left: Vec<_> = t.list("pod").into_iter().filter(|pod| pod["spec"]["nodeName"] == node).collect();
    assert!(left.len() == 1 && left[0]["metadata"]["labels"]["app"] == "agent");
}

/// The action and reason that a dry run shows for each pod whose name starts with `prefix`.
fn planned<'a>(plan: &'a str, prefix: &str) -> Vec<&'a str> {
    let after_name = |line: &'a str| line.split_once(&format!(" {prefix}-"))?.1.split_once(' ');
    plan.lines().filter_map(after_name).map(|(_, rest)| rest.trim()).collect()
}

#[test]
fn freshen_drain_keeps_serving_pods_whose_successors_could_not_start_unless_told_to() {
    let (t, node) = one_node();
    let _operator = t.operator().start();
    t.create(app("1"));
    for name in ["gone", "keys", "told"] {
        t.create(configmap(name, &[("A", "1"), ("B", "1")]));
    }
    let pair = |name| deployment(name).replicas(2).on_nodes_of(&t);
    // A change gets a canary only if it has three readers.
    for name in ["canary", "other"] {
        t.deploy_tracked(deployment(name).auto().env_from(APP));
    }
    t.deploy_tracked(pair("halted").auto().env_from(APP));
    t.deploy_tracked(pair("told").auto().env_from("configmap/told").strategy("notify"));
    t.deploy(pair("gone").env_from("configmap/gone"));
    t.deploy(pair("keys").env("configmap/keys", "A"));
    t.add_node(&[]);
    t.edit(APP, "LEVEL", "crash");
    t.edit("configmap/told", "A", "2");
    t.delete("configmap/gone");
    t.patch("configmap/keys", json!({"data": {"A": null}}));
    t.wait_event("deployment/halted", "Halted");
    t.wait_event("deployment/told", "Notify");

    let kept =
        [("halted", "configmap/app"), ("gone", "configmap/gone does not exist"), ("keys", "has no key A")];
    let plan = t.freshen(&["drain", &node, "--dry-run"]).success();
    for (name, cause) in kept {
        let says_why =
            |row: &&str| row.starts_with("leave") && row.contains(cause) && row.contains("--ignore-holds");
        assert_eq!(planned(&plan, name).into_iter().filter(says_why).count(), 2, "{name}:\n{plan}");
    }
    let left = t.freshen(&["drain", &node, "--timeout", "1s"]);
    assert_eq!((left.code, left.stderr.matches(": leave: ").count()), (Some(1), 6), "{left:?}");
    // Nothing speaks against a change that is only reported, so its pods go as with kubectl.
    t.wait_starts("told", 4);
    for (name, _) in kept {
        assert_eq!(t.lowest_ready(name, 2), 2, "{name}");
    }
    assert!(t.freshen(&["drain", &node, "--ignore-holds"]).success().contains("drained"));
}

#[test]
fn freshen_drain_evicts_when_a_surge_does_not_finish_but_not_when_its_pod_crashes() {
    let (t, node) = one_node();
    for name in ["unready", "crash"] {
        t.create(configmap(name, &[("A", "1")]));
        t.deploy(deployment(name).env_from(&format!("configmap/{name}")).on_nodes_of(&t));
        t.edit(&format!("configmap/{name}"), "A", name);
    }
    t.add_node(&[]);
    let drain = |app, timeout| t.freshen(&["drain", &node, "--timeout", timeout, "--pod-selector", app]);

    assert!(drain("app=crash", "1ms").stdout.contains("surge"));
    wait_until("the new pod to crash", || json!(t.pods("crash")).to_string().contains("CrashLoopBackOff"));
    let left = drain("app=crash", "2s");
    assert!(left.code == Some(1) && left.stderr.contains("leave: the new pod"), "{left:?}");

    let output = drain("app=unready", "20s").success();
    assert!(output.contains("evict") && output.contains("not replaced it in half of --timeout"), "{output}");
    assert_eq!(t.lowest_ready("crash", 1), 1);
}

#[test]
fn freshen_drain_evicts_when_it_may_not_read_or_patch_the_workload() {
    let (t, node) = one_node();
    let proxy = Proxy::start(t.cluster.api.clone());
    let config = kubeconfig(json!({"server": proxy.url}), json!({}), &t.namespace);
    let config = t.cluster.temp_file("kubeconfig", config);
    for (name, method, path, says) in [
        ("unpatched", "PATCH", "deployments", "it cannot surge: cannot"),
        ("unbudgeted", "GET", "poddisruptionbudgets", "it cannot surge: cannot"),
        ("unread", "GET", &*format!("namespaces/{}", t.namespace), "its workload cannot be checked"),
    ] {
        t.patch(&format!("node/{node}"), json!({"spec": {"unschedulable": false}}));
        t.deploy(deployment(name).on_nodes_of(&t));
        proxy.clear_faults();
        proxy.inject(method, path, Fault::Status(403));
        let selector = format!("--pod-selector=app={name}");
        let output =
            t.freshen(&["drain", &node, &selector, "--kubeconfig", config.to_str().unwrap()]).success();
        assert!(output.contains(says) && output.contains("drained"), "{name}: {output}");
    }
}

#[test]
fn freshen_drain_waits_for_the_pods_of_a_namespace_that_is_being_deleted() {
    let (t, node) = one_node();
    // The budget keeps the drain asking for the eviction until the namespace refuses it instead.
    guarded(&t, statefulset("db"), 1);
    let drain = t.spawn(&mut t.command(&freshen_binary(), &["drain", &node]));
    wait_until("the first eviction", || drain.0.stdout().contains("may not be evicted"));
    t.delete(&format!("namespace/{}", t.namespace));
    let output = drain.finish().success();
    assert!(output.contains("its namespace is being deleted") && output.contains("drained"), "{output}");
}

#[test]
fn with_roles_alone_a_wish_to_surge_gives_one_warning_and_no_failing_watch() {
    let t = Scope::new();
    let launch = t.operator();
    launch.proxy.inject("*", "nodes", Fault::Status(403));
    let operator = launch.start();
    t.create(surging("web"));
    operator.wait_log(&["WARN", "no workload is surged"]);
    t.barrier();
    assert_eq!(operator.proxy.requests("*", "nodes").len(), 1);
    assert!(!operator.http("/metrics").unwrap().1.contains("nodes"));
}

#[test]
fn a_dry_run_tells_of_the_surge_of_a_tracked_workload() {
    let (t, node) = one_node();
    t.create(app("1"));
    guarded(&t, surging("web").auto().env_from(APP), 1);
    let operator = t.operator().arg("--dry-run").start();
    t.patch(&format!("node/{node}"), json!({"spec": {"unschedulable": true}}));
    operator.wait_log(&["would have surged", WEB]);
    assert!(operator.proxy.writes().is_empty(), "{:?}", operator.proxy.writes());
}
