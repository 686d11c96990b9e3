//! Upgrades from the first release, and the way back. `PREVIOUS` names that release's binary, which
//! `make upgrade` builds.

#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};

use support::*;

#[test]
fn an_upgrade_restarts_nothing_and_carries_on_with_what_was_under_way() {
    hand_over(&previous_binary(), &freshen_binary());
}

#[test]
fn the_way_back_restarts_nothing_and_carries_on_with_what_was_under_way() {
    hand_over(&freshen_binary(), &previous_binary());
}

fn previous_binary() -> PathBuf {
    std::path::absolute(std::env::var_os("PREVIOUS").expect("PREVIOUS names no binary")).unwrap()
}

const READERS: [&str; 3] = ["reader-a", "reader-b", "reader-c"];

fn hand_over(first: &Path, second: &Path) {
    let t = Scope::new();
    let mut operator = t.operator_from(first).start();
    for name in ["idle", "held", "shared", "evicted"] {
        t.create(configmap(name, &[("LEVEL", "1")]));
    }
    t.create(secret("idle", &[("TOKEN", "1")]));

    // One workload has been restarted and is at rest. Its pod does not mount one of its volumes.
    let unmounted = json!({"name": "unmounted", "configMap": {"name": "held"}});
    let idle = deployment("idle").auto().env_from("configmap/idle").mount("secret/idle", &[]);
    t.deploy_tracked(idle.push("/spec/template/spec/volumes", unmounted));
    t.edit("configmap/idle", "LEVEL", "2");
    t.wait_starts("idle", 2);
    t.wait_rolled_out("deployment/idle");

    // One has a change held.
    t.deploy_tracked(
        deployment("held").auto().env_from("configmap/held").annotation("freshen.dev/paused", "true"),
    );
    t.edit("configmap/held", "LEVEL", "2");
    wait_for_hold(&t, "held", "Paused");

    // One is a canary that has failed, and has halted two others.
    for name in READERS {
        t.deploy_tracked(deployment(name).auto().env_from("configmap/shared"));
    }
    t.edit("configmap/shared", "LEVEL", "crash");
    wait_for_hold(&t, "reader-b", "Halted");
    wait_for_hold(&t, "reader-c", "Halted");

    // One is being restarted pod by pod, and waits for its budget.
    t.deploy_tracked(
        deployment("evicted").auto().strategy("evict").replicas(2).env_from("configmap/evicted"),
    );
    let budget = t.create(budget("evicted", 2));
    t.edit("configmap/evicted", "LEVEL", "2");
    wait_for_hold(&t, "evicted", "Blocked");

    let apps = ["idle", "held", "reader-a", "reader-b", "reader-c", "evicted"];
    let starts_before = apps.map(|app| t.started_with(app, "LEVEL"));
    assert_eq!(operator.terminate().code(), Some(0));
    let _operator = t.operator_from(second).start();
    t.barrier();

    assert_eq!(apps.map(|app| t.started_with(app, "LEVEL")), starts_before);
    // The commands of either release read what the operator of either has written.
    for binary in [first, second] {
        let rows = t.spawn(&mut t.command(binary, &["status", "-o", "json"])).finish().success();
        let rows: Value = serde_json::from_str(&rows).unwrap();
        let reasons =
            apps.map(|app| text(&items(&rows).iter().find(|row| row["name"] == app).unwrap()["reason"]));
        assert_eq!(
            reasons,
            ["UpToDate", "Paused", "RolloutFailed", "Halted", "Halted", "Blocked"],
            "{binary:?}"
        );
    }

    t.annotate("deployment/held", "freshen.dev/paused", None);
    t.edit("configmap/shared", "LEVEL", "2");
    t.delete(&budget);
    t.wait_starts("held", 2);
    t.wait_starts("reader-b", 2);
    t.wait_starts("reader-c", 2);
    wait_until("the pod-by-pod restart to end", || {
        t.get("deployment/evicted")["metadata"]["annotations"][PROGRESS].is_null()
    });
    t.barrier();
    let expected: [&[&str]; 6] =
        [&["1", "2"], &["1", "2"], &["1", "crash", "2"], &["1", "2"], &["1", "2"], &["1", "1", "2", "2"]];
    assert_eq!(apps.map(|app| t.started_with(app, "LEVEL")), expected);
}

fn wait_for_hold(t: &Scope, name: &str, reason: &str) {
    let workload = format!("deployment/{name}");
    wait_until(&format!("{workload} to be held as {reason}"), || {
        t.wait_record(&workload)["hold"]["reason"] == reason
    });
}
