//! Order, bake and obstacles on the real controllers. Their many cases are tested in memory.

use std::time::Duration;

use crate::commands::{json, status, wait_status};
use crate::support::*;
use crate::{APP, WEB, app, running_web_with, web};

#[test]
fn wait_outlasts_the_bake_and_fails_if_a_container_is_killed_within_it() {
    let (t, _operator) = running_web_with(&[("--bake", "12s")]);
    t.edit(APP, "LEVEL", "2");
    assert!(t.freshen(&["wait", WEB]).success().contains("baking"));
    assert!(t.starts("web")[1].at.elapsed() >= Duration::from_secs(11));

    t.edit(APP, "LEVEL", "oom-6");
    let waited = t.freshen(&["wait", WEB]);
    assert!(waited.code == Some(1) && waited.stderr.contains("killed for lack of memory"), "{waited:?}");
    assert!(t.wait_event(WEB, "RolloutFailed").note.contains(APP));
}

#[test]
fn the_operator_reports_a_crash_after_the_default_bake() {
    let (t, operator) = running_web_with(&[]);
    t.edit(APP, "LEVEL", "oom-12");
    t.wait_event(WEB, "RolloutFailed");
    operator.wait_metric(r#"freshen_workloads{state="failed"}"#, 1.0);
    assert_eq!(status(&t, WEB), "failed/RolloutFailed");
}

#[test]
fn a_shared_secret_goes_wave_by_wave_and_a_bad_one_reaches_one_workload_across_a_kill() {
    let scopes = [Scope::new(), Scope::new(), Scope::new()];
    let [prod, dev, _] = &scopes;
    let namespaces = scopes.each_ref().map(|t| t.namespace.as_str()).join(",");
    let launch = || {
        dev.operator()
            .flag("--namespaces", &namespaces)
            .flag("--shared-sources", "secret/ca")
            .flag("--bake", "8s")
    };
    for (t, wave) in scopes.iter().zip(["1", "0", "1"]) {
        t.annotate(&format!("namespace/{}", t.namespace), "freshen.dev/wave", wave);
        t.create(secret("ca", &[("CA", "1")]));
        t.create(statefulset("db").auto().env_from("secret/ca"));
        t.create(deployment("web").auto().env_from("secret/ca").annotation("freshen.dev/after", "sts/db"));
    }
    let mut operator = launch().start();
    for t in &scopes {
        t.freshen(&["wait"]).success();
    }

    prod.edit("secret/ca", "CA", "oom-4");
    wait_status(prod, "sts/db", "waiting/Wave");
    for t in &scopes[1..] {
        t.edit("secret/ca", "CA", "oom-4");
    }
    dev.wait_starts("db", 2);
    operator.kill();
    let _operator = launch().start();
    for t in &scopes {
        wait_status(t, WEB, "held/Halted");
    }
    assert_eq!(scopes.each_ref().map(|t| t.all_starts().len()), [2, 3, 2]);

    for t in &scopes {
        t.edit("secret/ca", "CA", "2");
    }
    let last_start = |t: &Scope, app| {
        wait_until("the corrected value", || t.started_with(app, "CA").last().unwrap() == "2");
        t.starts(app).last().unwrap().at
    };
    let starts = [(dev, "db"), (dev, "web"), (prod, "db"), (prod, "web")].map(|(t, app)| last_start(t, app));
    assert!(starts.windows(2).all(|pair| pair[1] >= pair[0] + Duration::from_secs(7)), "{starts:?}");
    assert_eq!(prod.started_with("web", "CA"), ["1", "2"]);
}

#[test]
fn a_quota_and_a_lack_of_room_are_named_and_fail_nothing() {
    let t = Scope::new();
    let _operator = t.operator().flag("--rollout-timeout", "4s").start();
    let node = t.add_node(&[]);
    t.create(app("1"));
    t.deploy_tracked(web().on_nodes_of(&t));
    let message = || text(&json(&t, &["status", WEB])[0]["message"]).to_owned();

    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}});
    let quota = t.create(quota);
    wait_until("the quota to count", || t.get(&quota)["status"]["used"]["pods"] == "1");
    t.edit(APP, "LEVEL", "2");
    wait_until("the quota to be named", || message().contains("exceeded quota: one"));
    assert_eq!(status(&t, WEB), "held/Blocked");

    t.patch(&format!("node/{node}"), json!({"spec": {"unschedulable": true}}));
    t.delete(&quota);
    wait_until("the lack of room to be named", || message().contains("cannot be scheduled"));
    t.patch(&format!("node/{node}"), json!({"spec": {"unschedulable": false}}));
    t.freshen(&["wait", WEB]).success();
    assert_eq!(t.events(WEB, "RolloutFailed"), []);
}
