//! The operator's restarts of what a new template would not restart.

use std::time::Duration;

use crate::commands::wait_status;
use crate::support::*;
use crate::{APP, WEB, app, web};

pub const RC: &str = "replicationcontroller/web";
const DB: &str = "statefulset/db";

pub fn rc(replicas: u32) -> Object {
    replication_controller("web").env_from(APP).replicas(replicas)
}

fn db() -> Object {
    statefulset("db").auto().env_from(APP).replicas(3)
}

fn running(workload: Object) -> (Scope, Operator) {
    let t = Scope::new();
    let operator = t.operator().start();
    t.create(app("1"));
    t.deploy_tracked(workload);
    (t, operator)
}

pub fn progress(t: &Scope, target: &str) -> Value {
    serde_json::from_str(text(&t.get(target)["metadata"]["annotations"][PROGRESS])).unwrap_or_default()
}

pub fn replicas(t: &Scope, target: &str) -> Value {
    t.get(target)["spec"]["replicas"].take()
}

/// Waits for the run to end, and asserts that there were just so many starts with `LEVEL=2`, and
/// that no earlier pod is left.
#[track_caller]
fn assert_replaced(t: &Scope, target: &str, starts: usize) {
    let app = target.split_once('/').unwrap().1;
    let fresh = || t.starts(app).into_iter().filter(|it| it.value("LEVEL") == "2").map(|it| it.uid);
    wait_until("the run to end", || fresh().count() >= starts && progress(t, target).is_null());
    wait_status(t, target, "fresh/UpToDate");
    assert_eq!(fresh().count(), starts);
    let stale = |pod: &Value| {
        !pod["metadata"]["ownerReferences"].is_null() && !fresh().any(|uid| pod["metadata"]["uid"] == uid)
    };
    assert!(!t.pods(app).iter().any(stale));
}

/// The pods that were asked to go, in order.
fn evicted(operator: &Operator) -> Vec<String> {
    let requests = operator.proxy.requests("POST", "eviction");
    let mut names: Vec<_> =
        requests.iter().map(|it| it.path.rsplit('/').nth(1).unwrap().to_owned()).collect();
    names.dedup();
    names
}

/// As Helm 4 writes, which fails on a field that another manager owns.
pub fn apply(t: &Scope, workload: Object) {
    t.kubectl(&["apply", "--server-side", "-f", &t.manifest([workload])]).success();
}

#[test]
fn one_replica_never_drops_and_a_stranger_with_the_same_labels_stays() {
    let (t, operator) = running(rc(1).auto());
    let old = t.starts("web").remove(0).pod;
    // With a controller of its own, it is not adopted.
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "app", "uid": t.get(APP)["metadata"]["uid"], "controller": true});
    t.create(
        pod("stranger", "web")
            .set("/spec/containers/0/image", "unready")
            .push("/metadata/ownerReferences", owner),
    );
    t.wait_starts("web", 2);
    t.edit(APP, "LEVEL", "2");
    t.wait_starts("web", 4);
    wait_until("the run to end", || progress(&t, RC).is_null());
    assert_eq!(t.started_with("web", "LEVEL"), ["1", "-", "2", "2"]);
    assert_eq!((t.lowest_ready("web", 1), replicas(&t, RC), evicted(&operator)), (1, json!(1), vec![old]));
    assert!(t.get("pod/stranger")["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn a_killed_operator_resumes_a_replica_set_and_gives_its_count_back() {
    let set = |replicas| {
        replicaset("web").auto().env_from(APP).replicas(replicas).pod_annotation("test/ready-after-ms", "300")
    };
    let (t, target) = (Scope::new(), "replicaset/web");
    let mut operator = t.operator().start();
    t.create(app("1"));
    apply(&t, set(3));
    t.wait_rolled_out(target);
    t.wait_record(target);
    t.edit(APP, "LEVEL", "2");
    t.wait_starts("web", 5);
    operator.kill();
    assert_eq!(
        (replicas(&t, target), &progress(&t, target)["task"]["evict"]["extra"]),
        (json!(4), &json!({"addedTo": 3}))
    );

    let _operator = t.operator().start();
    assert_replaced(&t, target, 4);
    assert_eq!((t.lowest_ready("web", 3), replicas(&t, target)), (3, json!(3)));
    apply(&t, set(2));
}

#[test]
fn on_delete_goes_one_at_a_time_and_a_stateful_set_from_the_top() {
    let (t, operator) = running(db().on_delete());
    t.deploy_tracked(daemonset("agent").auto().env_from(APP).on_delete());
    t.edit(APP, "LEVEL", "2");
    assert_replaced(&t, DB, 3);
    assert_replaced(&t, "daemonset/agent", 3);
    assert_eq!([t.lowest_ready("db", 3), t.lowest_ready("agent", 3)], [2, 2]);
    let order: Vec<_> = evicted(&operator).into_iter().filter(|name| name.starts_with("db")).collect();
    assert_eq!(order, ["db-2", "db-1", "db-0"]);
}

#[test]
fn evict_keeps_to_a_partition_and_goes_on_when_it_is_lowered() {
    let (t, operator) =
        running(db().strategy("evict").set("/spec/updateStrategy/rollingUpdate/partition", 1));
    t.edit(APP, "LEVEL", "2");
    wait_status(&t, DB, "held/Partitioned");
    assert_eq!(evicted(&operator), ["db-2", "db-1"]);
    let approval = t.freshen(&["approve", DB]);
    assert!(approval.code == Some(1) && approval.stderr.contains("no approval lifts"), "{}", approval.stderr);
    t.patch(DB, json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}}));
    assert_replaced(&t, DB, 3);
    assert_eq!(t.lowest_ready("db", 3), 2);
}

#[test]
fn evict_waits_for_a_budget_and_never_touches_the_template() {
    let (t, operator) =
        running(web().strategy("evict").replicas(2).pod_annotation("test/ready-after-ms", "2000"));
    let (template, budget) = (t.get(WEB)["spec"]["template"].take(), t.create(budget("web", 2)));
    t.edit(APP, "LEVEL", "2");
    let event = t.wait_event(WEB, "Blocked");
    assert!(event.note.contains(APP) && event.note.contains("budget"), "{event:?}");
    assert_eq!(t.starts("web").len(), 2);
    // The eviction changes the Deployment's status before the write that follows it arrives.
    operator.proxy.inject("PATCH", "deployments/web", Fault::Delay(Duration::from_millis(300)));
    t.patch(&budget, json!({"spec": {"minAvailable": 1}}));
    wait_until("the run not to be blocked", || progress(&t, WEB)["blocked"].is_null());
    assert_eq!(t.starts("web").len(), 3);
    assert_replaced(&t, WEB, 2);
    assert_eq!((t.lowest_ready("web", 2), t.get(WEB)["spec"]["template"].take()), (1, template));
}

#[test]
fn a_stale_pod_that_is_not_ready_goes_first_even_against_a_budget() {
    let (t, operator) = running(db().on_delete());
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    t.request("STRATEGIC", "pod/db-1/status", &unready);
    let budget = t.create(budget("db", 3));
    wait_until("the budget to be unmet", || t.get(&budget)["status"]["currentHealthy"] == 2);
    t.edit(APP, "LEVEL", "2");
    assert_eq!(t.wait_starts("db", 4)[3].pod, "db-1");
    assert_eq!(operator.proxy.requests("DELETE", "pods").len(), 1);
    t.delete(&budget);
    assert_replaced(&t, DB, 3);
    assert_eq!(t.lowest_ready("db", 3), 2);
}

#[test]
fn a_failing_successor_stops_the_run_and_a_fix_finishes_it() {
    let (t, operator) = running(rc(2).auto());
    t.edit(APP, "LEVEL", "crash");
    let event = t.wait_event(RC, "RolloutFailed");
    assert!(event.note.contains("CrashLoopBackOff"), "{event:?}");
    wait_until("the extra pod to go", || replicas(&t, RC) == 2 && t.pods("web").len() == 2);
    assert_eq!(t.started_with("web", "LEVEL"), ["1", "1", "crash"]);
    assert!(evicted(&operator).is_empty());
    t.edit(APP, "LEVEL", "2");
    assert_replaced(&t, RC, 3);
    assert_eq!((t.lowest_ready("web", 2), replicas(&t, RC)), (2, json!(2)));
}

#[test]
fn a_failing_successor_of_a_stateful_set_costs_one_pod_and_is_replaced_by_the_fix() {
    let (t, _operator) = running(db().on_delete());
    t.edit(APP, "LEVEL", "crash");
    t.wait_event(DB, "RolloutFailed");
    assert_eq!(t.started_with("db", "LEVEL"), ["1", "1", "1", "crash"]);
    t.edit(APP, "LEVEL", "2");
    assert_replaced(&t, DB, 3);
    assert_eq!(t.lowest_ready("db", 3), 2);
}

#[test]
fn a_change_during_a_run_reaches_the_pods_it_has_already_replaced() {
    let (t, operator) = running(rc(2).auto().pod_annotation("test/ready-after-ms", "500"));
    operator.proxy.inject_times(1, "POST", "eviction", Fault::DropReply);
    t.edit(APP, "LEVEL", "0");
    t.wait_starts("web", 4);
    t.edit(APP, "LEVEL", "2");
    let is_fresh = |pod: &Value| {
        t.starts("web").iter().any(|it| pod["metadata"]["uid"] == it.uid && it.value("LEVEL") == "2")
    };
    wait_until("fresh pods only", || t.pods("web").iter().all(is_fresh) && progress(&t, RC).is_null());
    assert_eq!((t.lowest_ready("web", 2), replicas(&t, RC)), (2, json!(2)));
}

#[test]
fn opting_out_during_a_run_puts_the_count_back() {
    let (t, _operator) = running(rc(1).auto());
    t.edit(APP, "LEVEL", "unready");
    t.wait_starts("web", 2);
    t.annotate(RC, "freshen.dev/auto", None);
    wait_until("the run to end", || progress(&t, RC).is_null());
    assert_eq!((t.lowest_ready("web", 1), replicas(&t, RC)), (1, json!(1)));
}

#[test]
fn an_autoscaled_count_is_left_alone() {
    let (t, operator) = running(rc(2).auto());
    let scaled = json!({"apiVersion": "v1", "kind": "ReplicationController", "name": "web"});
    t.create(json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {"scaleTargetRef": scaled, "minReplicas": 2, "maxReplicas": 4},
    }));
    t.edit(APP, "LEVEL", "2");
    assert_replaced(&t, RC, 2);
    assert_eq!(t.lowest_ready("web", 2), 1);
    assert!(!operator.proxy.writes().iter().any(|write| write.body.contains(r#""replicas""#)));
}

#[test]
fn under_all_on_delete_is_only_reported_and_a_controller_is_evicted() {
    let t = Scope::new();
    let _operator = t.operator().arg("--all").start();
    t.create(app("1"));
    t.deploy_tracked(statefulset("db").env_from(APP).on_delete());
    t.deploy_tracked(rc(1));
    t.edit(APP, "LEVEL", "2");
    assert!(t.wait_event(DB, "OnDelete").note.contains("freshen.dev/strategy: evict"));
    assert_replaced(&t, RC, 2);
    assert_eq!(t.started_with("db", "LEVEL"), ["1"]);
    t.annotate(DB, "freshen.dev/strategy", "evict");
    assert_replaced(&t, DB, 1);
}

/// It is not due for years.
pub fn cron_job(name: &str) -> Object {
    let spec = json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": job(name).env_from(APP).0["spec"]}});
    Object(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec}))
}

#[test]
fn a_job_or_cron_job_runs_again_only_if_it_asks_and_once_for_each_change() {
    let t = Scope::new();
    let _operator = t.operator().start();
    t.create(app("1"));
    t.create(job("plain").auto().env_from(APP));
    t.create(cron_job("nightly").auto());
    for asking in [job("migrate").env_from(APP), cron_job("report")] {
        t.wait_record(&t.create(asking.auto().strategy("rerun")));
    }
    t.wait_starts("plain", 1);
    t.wait_starts("migrate", 1);
    t.edit(APP, "LEVEL", "2");
    t.wait_starts("migrate", 2);
    t.wait_starts("report", 1);
    t.edit(APP, "LEVEL", "3");
    t.wait_starts("report", 2);
    t.assert_started_with("migrate", "LEVEL", &["1", "2", "3"]);
    assert_eq!(t.started_with("report", "LEVEL"), ["2", "3"]);
    assert_eq!(t.list("job").len(), 6);
}

#[test]
fn a_rerun_waits_for_a_suspended_cron_job_and_for_its_concurrency_policy() {
    let t = Scope::new();
    let operator = t.operator().start();
    t.create(app("1"));
    let report = cron_job("report").auto().strategy("rerun").set("/spec/concurrencyPolicy", "Forbid");
    let target = t.create(report.set("/spec/suspend", true));
    t.wait_record(&target);
    t.edit(APP, "LEVEL", "2");
    t.wait_event(&target, "RolloutPaused");
    assert!(t.list("job").is_empty());
    t.patch(&target, json!({"spec": {"suspend": false}}));
    let first = t.wait_starts("report", 1).remove(0);
    t.edit(APP, "LEVEL", "3");
    assert!(t.wait_event(&target, "Blocked").note.contains(&first.owner));
    assert_eq!(t.list("job").len(), 1);
    t.patch(&target, json!({"spec": {"suspend": true}}));
    t.patch(&format!("pod/{}/status", first.pod), json!({"status": {"phase": "Succeeded"}}));
    wait_until("the Job to end", || t.get(&first.owner)["status"]["completionTime"].is_string());
    let looks = || operator.proxy.requests("GET", "cronjobs/report").len();
    let before = looks();
    wait_until("two more steps", || looks() >= before + 2);
    assert_eq!(t.list("job").len(), 1);
    t.patch(&target, json!({"spec": {"suspend": false}}));
    assert_eq!(t.wait_starts("report", 2)[1].value("LEVEL"), "3");
    assert_eq!(t.list("job").len(), 2);
}
