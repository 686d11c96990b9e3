//! Workloads that carry Reloader's or Wave's annotations. R and W number the cases that were taken
//! from the two tools' behaviour. What each annotation selects is tested beside the dialects.

use std::time::Duration;

use crate::commands::{status, wait_status};
use crate::support::*;
use crate::{APP, WEB, app};

const AUTO: &str = "reloader.stakater.com/auto";
const NAMED: &str = "configmap.reloader.stakater.com/reload";
const WAVE: &str = "wave.pusher.com/update-on-config-change";
const PAUSE: &str = "deployment.reloader.stakater.com/pause-period";
const PAUSED_AT: &str = "deployment.reloader.stakater.com/paused-at";
const SCHEDULING: &str = "wave.pusher.com/scheduling-disabled";

fn start() -> (Scope, Operator) {
    let t = Scope::new();
    let operator = t.operator().arg("--canary=false").start();
    t.create(configmap("app", &[("LEVEL", "1"), ("OTHER", "1")]));
    (t, operator)
}

/// R1, R2, R4, R20, W2 to W5.
#[test]
fn either_opt_in_rolls_for_visible_keys_alone_and_writes_none_of_the_old_markers() {
    let (t, _operator) = start();
    let mut names = Vec::new();
    for (tool, key) in [("reloader", AUTO), ("wave", WAVE)] {
        let named = |suffix: &str| deployment(&format!("{tool}-{suffix}")).annotation(key, "true");
        for workload in [
            named("env").env(APP, "LEVEL"),
            named("items").mount(APP, &["LEVEL"]),
            named("projected").mount_projected(APP, &["LEVEL"]),
            named("init").env(APP, "LEVEL").in_init_container(),
        ] {
            names.push(text(&workload.0["metadata"]["name"]).to_owned());
            t.deploy_tracked(workload);
        }
    }
    t.patch(APP, json!({"metadata": {"labels": {"a": "b"}}, "data": {"OTHER": "2"}}));
    t.barrier();
    t.edit(APP, "LEVEL", "2");
    t.freshen(&["wait", APP]).success();
    t.barrier();
    for name in &names {
        assert_eq!(t.started_with(name, "LEVEL"), ["1", "2"], "{name}");
    }
    let written = t.get("deployment").to_string();
    for marker in ["STAKATER_", "config-hash", "last-reloaded"] {
        assert!(!written.contains(marker), "{marker}");
    }
    assert!(
        t.freshen(&["explain", "deploy/wave-env"]).success().contains(&format!("by {WAVE} on the workload"))
    );
}

/// R7, R9, R18, R19.
#[test]
fn a_named_source_counts_whole_when_it_appears_changes_or_goes_and_a_bad_pattern_is_a_warning() {
    let (t, _operator) = start();
    t.deploy_tracked(deployment("web").env(APP, "LEVEL").annotation(NAMED, "bad[,app,late-.*"));
    assert!(t.wait_event(WEB, "BadAnnotation").note.contains("bad["));
    t.edit(APP, "OTHER", "2");
    t.assert_started_with("web", "LEVEL", &["1"; 2]);
    t.create(configmap("late-1", &[("A", "1")]));
    t.assert_started_with("web", "LEVEL", &["1"; 3]);
    t.delete("configmap/late-1");
    t.assert_started_with("web", "LEVEL", &["1"; 4]);
}

/// R10, R12, R27.
#[test]
fn marks_on_sources_are_followed_and_no_dialect_is_read_beside_the_old_tool() {
    let (t, mut operator) = start();
    t.deploy_tracked(deployment("web").env_from(APP).annotation("reloader.stakater.com/search", "true"));
    let edit = |mark: &str, level, starts: &[&str]| {
        t.annotate(APP, mark, "true");
        t.barrier();
        t.edit(APP, "LEVEL", level);
        t.assert_started_with("web", "LEVEL", starts);
    };
    edit("example.com/match", "2", &["1"]);
    edit("reloader.stakater.com/match", "3", &["1", "3"]);
    edit("reloader.stakater.com/ignore", "4", &["1", "3"]);
    operator.kill();
    t.annotate(APP, "reloader.stakater.com/ignore", None);
    let _operator = t.operator().flag("--dialects", "none").start();
    t.edit(APP, "LEVEL", "5");
    t.assert_started_with("web", "LEVEL", &["1", "3"]);
    assert_eq!(t.record(WEB), None);
}

/// R21, R22.
#[test]
fn a_pause_period_is_a_delay_and_a_persons_pause_is_kept() {
    let (t, _operator) = start();
    t.deploy_tracked(deployment("web").env_from(APP).annotation(AUTO, "true").annotation(PAUSE, "4s"));
    t.deploy_tracked(deployment("held").env_from(APP).annotation(AUTO, "true").annotation(PAUSE, "1s"));
    t.patch("deployment/held", json!({"spec": {"paused": true}}));
    t.edit(APP, "LEVEL", "2");
    assert_stays(Duration::from_secs(1), || {
        assert_eq!((t.starts("web").len(), &t.get(WEB)["spec"]["paused"]), (1, &Value::Null))
    });
    t.edit(APP, "LEVEL", "3");
    t.assert_started_with("web", "LEVEL", &["1", "3"]);
    assert_eq!((status(&t, "deploy/held"), t.starts("held").len()), ("held/RolloutPaused".into(), 1));
}

/// R23, R24.
#[test]
fn jobs_and_cron_jobs_are_told_that_they_need_rerun() {
    let (t, _operator) = start();
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "v1", "envFrom": [{"configMapRef": {"name": "app"}}]}]}});
    let object = |kind: &str, spec| json!({"apiVersion": "batch/v1", "kind": kind, "metadata": {"name": "report", "annotations": {AUTO: "true"}}, "spec": spec});
    t.create(object("Job", json!({"template": pod})));
    t.create(object(
        "CronJob",
        json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": {"template": pod}}}),
    ));
    let job = t.list("jobs.v1.batch")[0]["metadata"]["uid"].clone();
    t.edit(APP, "LEVEL", "2");
    for target in ["job/report", "cronjob/report"] {
        assert!(t.wait_event(target, "NotRerun").note.contains("freshen.dev/strategy: rerun"));
    }
    t.barrier();
    assert_eq!(t.list("jobs.v1.batch").iter().map(|it| &it["metadata"]["uid"]).collect::<Vec<_>>(), [&job]);
}

/// W6 to W9.
#[test]
fn waves_extras_reach_into_watched_namespaces_and_dropping_them_rolls_nothing() {
    let (t, other) = (Scope::new(), Scope::new());
    let _operator =
        t.operator().flag("--namespaces", &format!("{},{}", t.namespace, other.namespace)).start();
    t.create(app("1"));
    let extras = format!("{}/shared,unwatched/shared", other.namespace);
    t.deploy_tracked(
        deployment("web")
            .env_from(APP)
            .annotation(WAVE, "true")
            .annotation("wave.pusher.com/extra-secrets", &extras),
    );
    assert!(t.wait_event(WEB, "BadAnnotation").note.contains("secret/unwatched/shared"));
    other.create(secret("shared", &[("A", "1")]));
    t.assert_started_with("web", "LEVEL", &["1"; 2]);
    other.edit("secret/shared", "A", "2");
    t.freshen(&["wait", WEB]).success();
    t.assert_started_with("web", "LEVEL", &["1"; 3]);
    t.annotate(WEB, "wave.pusher.com/extra-secrets", None);
    other.edit("secret/shared", "A", "3");
    t.annotate(WEB, WAVE, None);
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1"; 3]);
}

/// W10 to W12.
#[test]
fn taking_over_every_leftover_replaces_no_running_pod_except_by_a_queued_rollout() {
    let t = Scope::new();
    t.create(app("1"));
    let marker = json!({"name": "STAKATER_APP_CONFIGMAP", "value": "f83e99e3"});
    let reloaded = |name| deployment(name).env_from(APP).annotation(AUTO, "true");
    t.deploy(reloaded("variable").push("/spec/template/spec/containers/0/env", marker));
    t.deploy(reloaded("annotated").pod_annotation("reloader.stakater.com/last-reloaded-from", "{}"));
    let waved = |workload: Object| {
        workload.env_from(APP).annotation(WAVE, "true").pod_annotation("wave.pusher.com/config-hash", "69a1")
    };
    t.deploy(waved(deployment("hashed")).set("/metadata/finalizers", json!(["wave.pusher.com/finalizer"])));
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "hashed", "uid": t.get("deployment/hashed")["metadata"]["uid"], "controller": false, "blockOwnerDeletion": true});
    t.patch(APP, json!({"metadata": {"ownerReferences": [owner]}}));
    t.deploy(reloaded("queued").annotation(PAUSE, "1m"));
    let queued = json!({"paused": true, "template": {"metadata": {"annotations": {"reloader.stakater.com/last-reloaded-from": "{}"}}}});
    t.patch(
        "deployment/queued",
        json!({"metadata": {"annotations": {PAUSED_AT: "2020-01-01T00:00:00Z"}}, "spec": queued}),
    );
    let stranded = |workload| {
        waved(workload)
            .annotation(SCHEDULING, "default-scheduler")
            .set("/spec/template/spec/schedulerName", "wave.pusher.com/invalid")
    };
    t.create(stranded(deployment("stranded")));
    t.create(stranded(statefulset("db")));
    t.create(stranded(deployment("lacking")).env(APP, "ABSENT"));
    wait_until("the stranded pod", || t.pods("db").len() == 1);
    let templates = || {
        ["variable", "annotated", "hashed"]
            .map(|name| t.get(&format!("deployment/{name}"))["spec"]["template"].clone())
    };
    let before = templates();

    let _operator = t.operator().start();
    for target in ["deployment/queued", "deployment/stranded", "statefulset/db"] {
        t.wait_event(target, "TakenOver");
    }
    wait_status(&t, "deploy/lacking", "held/SourceMissing");
    let has_leftover = |workload: &Value| {
        [SCHEDULING, PAUSED_AT].iter().any(|key| workload["metadata"]["annotations"][key].is_string())
    };
    wait_until("the leftovers to go", || {
        !t.list("deployment").iter().chain(&t.list("statefulset")).any(has_leftover)
    });
    t.assert_started_with("queued", "LEVEL", &["1", "1"]);
    t.assert_started_with("db", "LEVEL", &["1"]);
    assert_eq!(["variable", "annotated", "hashed", "stranded"].map(|app| t.starts(app).len()), [1; 4]);
    assert_eq!((templates(), t.starts("lacking").len()), (before, 0));

    let found = t.freshen(&["check"]).stdout;
    assert!(
        found.contains("owner reference to deployment/hashed") && found.contains("then the finalizer"),
        "{found}"
    );
    t.patch("deployment/hashed", json!({"metadata": {"finalizers": null}}));
}
