//! Which namespaces and kinds the operator works in, and with which rights.

use crate::support::*;
use crate::{APP, WEB, app, web};

fn grant_operator(t: &Scope, sources: &[&str]) {
    t.grant(
        "operator",
        json!([
            {"apiGroups": [""], "resources": sources, "verbs": ["list", "watch"]},
            {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": [t.namespace], "verbs": ["get", "watch"]},
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
            {"apiGroups": ["", "apps"], "resources": ["deployments", "statefulsets", "daemonsets", "replicasets", "replicationcontrollers"], "verbs": ["list", "watch", "patch"]},
            {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create"]},
        ]),
    );
}

#[test]
fn a_selector_is_followed_live_and_excluded_namespaces_are_left_alone() {
    let [selected, later, excluded] = [(); 3].map(|()| Scope::new());
    let label = |t: &Scope, value: Value| {
        t.patch(&format!("namespace/{}", t.namespace), json!({"metadata": {"labels": {"suite": value}}}))
    };
    label(&selected, json!(selected.namespace));
    label(&excluded, json!(selected.namespace));
    let launch =
        selected.operator().without("--namespaces").flag("--exclude-namespaces", &excluded.namespace);
    let _operator = launch.flag("--namespace-selector", &format!("suite={}", selected.namespace)).start();
    for t in [&later, &excluded] {
        t.create(app("1"));
        t.deploy(web());
        t.edit(APP, "LEVEL", "2");
    }
    selected.barrier();
    assert_eq!([later.record(WEB), excluded.record(WEB)], [None, None]);

    label(&later, json!(selected.namespace));
    later.wait_record(WEB);
    // Coming into scope is opting in: the edit from before it restarts nothing.
    later.assert_started_with("web", "LEVEL", &["1"]);
    later.edit(APP, "LEVEL", "3");
    later.assert_started_with("web", "LEVEL", &["1", "3"]);
    label(&later, Value::Null);
    wait_until("the record to go", || later.record(WEB).is_none());
    later.edit(APP, "LEVEL", "4");
    selected.barrier();
    assert_eq!([later.starts("web").len(), excluded.starts("web").len()], [2, 1]);
}

#[test]
fn with_roles_alone_a_namespace_that_is_refused_holds_up_no_other_and_annotations_are_followed() {
    let (t, refused) = (Scope::new(), Scope::new());
    grant_operator(&t, &["configmaps", "secrets"]);
    let launch = t.operator().flag("--namespaces", &format!("{},{}", t.namespace, refused.namespace));
    launch.proxy.act_as("operator");
    let operator = launch.start();
    operator.wait_log(&["WARN", &refused.namespace, "forbidden"]);
    operator.wait_log(&["no cluster-wide right", "off in this form"]);
    t.create(app("1"));
    t.deploy(deployment("web").env_from(APP));
    t.annotate(&format!("namespace/{}", t.namespace), "freshen.dev/auto", "true");
    t.wait_record(WEB);
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    let watches = operator.proxy.requests("*", &format!("watch/namespaces/{}", t.namespace));
    assert!(watches.iter().any(|watch| watch.status == Some(200)), "{watches:?}");
}

#[test]
fn with_configmaps_alone_no_secret_is_asked_for() {
    let t = Scope::new();
    grant_operator(&t, &["configmaps"]);
    let launch = t.operator().flag("--sources", "configmaps");
    launch.proxy.act_as("operator");
    let operator = launch.start();
    t.create(app("1"));
    t.create(secret("db", &[("PASSWORD", "1")]));
    t.deploy_tracked(web().env_from("secret/db").annotation("freshen.dev/watch", "secret/db"));
    t.edit("secret/db", "PASSWORD", "2");
    t.barrier();
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert!(operator.proxy.requests("*", "secrets").is_empty());
}

#[test]
fn sources_with_large_annotations_are_listed_a_few_at_a_time_and_none_is_missed() {
    let (t, filler) = (Scope::new(), "x".repeat(200_000));
    let names = Vec::from_iter((0..12).map(|n| format!("dashboard-{n}")));
    for name in &names {
        t.create(
            configmap(name, &[("KEY", "0")])
                .annotation("kubectl.kubernetes.io/last-applied-configuration", &filler),
        );
    }
    let operator = t.operator().start();
    let pages = operator.proxy.requests("GET", "configmaps");
    assert!(
        pages.iter().filter(|page| page.query.contains("continue=")).count() >= 2,
        "{} pages",
        pages.len()
    );

    // A pattern finds only what the list has shown.
    t.deploy_tracked(deployment("web").annotation("freshen.dev/watch", "configmap/dashboard-*"));
    let record = t.get(WEB)["metadata"]["annotations"][RECORD].to_string();
    assert!(names.iter().all(|name| record.contains(&format!("configmap/{name}\\\""))), "{record}");
}
