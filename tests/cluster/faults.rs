//! Failed writes and lost watches.

use std::time::Duration;

use crate::support::*;
use crate::{APP, WEB, app, running_web, web};

const WEB_PATH: &str = "deployments/web";

fn rolls_once_despite(times: usize, fault: Fault) {
    let (t, operator) = running_web();
    let earlier = operator.proxy.requests("PATCH", WEB_PATH).len();
    operator.proxy.inject_times(times, "PATCH", WEB_PATH, fault);
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert!(operator.proxy.requests("PATCH", WEB_PATH).len() >= earlier + times);
}

#[test]
fn a_conflicting_write_is_retried() {
    rolls_once_despite(3, Fault::Status(409));
}

#[test]
fn throttled_lists_reads_and_writes_wait_as_long_as_the_server_asks() {
    let t = Scope::new();
    let launch = t.operator();
    launch.proxy.inject_times(2, "GET", "secrets", Fault::Status(429));
    let operator = launch.start();
    t.create(app("1"));
    t.deploy_tracked(web());
    operator.proxy.inject_times(2, "GET", "configmaps", Fault::Status(429));
    operator.proxy.inject_times(2, "PATCH", WEB_PATH, Fault::Status(429));
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    for (method, path) in [("GET", "secrets"), ("GET", "configmaps"), ("PATCH", WEB_PATH)] {
        let tries = operator.proxy.requests(method, path);
        let throttled = tries.windows(2).filter(|pair| pair[0].status == Some(429));
        let pauses: Vec<_> = throttled.map(|pair| pair[1].at - pair[0].at).collect();
        // Without Retry-After, they would be a quarter and a half of that.
        let asked = Duration::from_millis(990);
        assert!(pauses.len() == 2 && pauses.iter().all(|pause| *pause >= asked), "{path}: {pauses:?}");
    }
}

#[test]
fn a_write_that_loses_its_reply_is_not_repeated() {
    rolls_once_despite(1, Fault::DropReply);
}

#[test]
fn a_failing_write_backs_off_and_is_reported_as_a_restart_only_once_it_succeeds() {
    let (t, operator) = running_web();
    operator.proxy.inject("PATCH", WEB_PATH, Fault::Status(500));
    t.edit(APP, "LEVEL", "2");
    let tries = wait_for("four failed writes", || {
        let mut tries = operator.proxy.requests("PATCH", WEB_PATH);
        tries.retain(|patch| patch.status == Some(500));
        if tries.len() >= 4 { Ok(tries) } else { Err(format!("there were {}", tries.len())) }
    });
    let pauses: Vec<_> = tries.windows(2).map(|pair| pair[1].at - pair[0].at).collect();
    assert!(pauses[2] > pauses[0] && pauses[2] > Duration::from_millis(200), "the pauses were {pauses:?}");
    assert_eq!(t.wait_event(WEB, "WriteFailed").severity, "Warning");
    assert_eq!(t.events(WEB, "Restarted"), []);
    assert_eq!(operator.log_lines(&["restarted", WEB]), [""; 0]);

    operator.proxy.clear_faults();
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert_eq!(t.event_count(WEB, "Restarted"), 1);
}

#[test]
fn workloads_whose_writes_fail_or_hang_hold_up_no_other() {
    let (t, operator) = running_web();
    for (name, fault) in
        [("refused", Fault::Status(403)), ("hanging", Fault::Delay(Duration::from_secs(600)))]
    {
        let (source, path) = (t.create(configmap(name, &[("LEVEL", "1")])), format!("deployments/{name}"));
        t.deploy_tracked(deployment(name).auto().env_from(&source));
        let earlier = operator.proxy.requests("PATCH", &path).len();
        operator.proxy.inject("PATCH", &path, fault);
        t.edit(&source, "LEVEL", "2");
        wait_until("the bad write", || operator.proxy.requests("PATCH", &path).len() > earlier);
    }
    let edited = std::time::Instant::now();
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert!(t.starts("web")[1].at - edited < Duration::from_secs(8), "it waited for the hanging write");
    assert_eq!(["refused", "hanging"].map(|app| t.starts(app).len()), [1, 1]);
}

#[test]
fn a_failed_read_of_a_source_is_retried_and_not_taken_for_a_missing_source() {
    let (t, operator) = running_web();
    operator.proxy.inject_times(2, "GET", "configmaps", Fault::Status(500));
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert_eq!(t.events(WEB, "SourceMissing"), []);
}

#[test]
fn edits_and_deletions_that_an_expired_watch_lost_roll_once() {
    let (t, operator) = running_web();
    t.create(configmap("extra", &[("EXTRA", "1")]));
    t.deploy_tracked(deployment("api").auto().optional_env_from("configmap/extra"));
    // The barrier shows that the watch is open, so that expiring it loses these very events.
    t.barrier();
    operator.proxy.stall_watches("configmaps");
    t.edit(APP, "LEVEL", "2");
    t.delete("configmap/extra");
    operator.proxy.expire_watches("");
    operator.proxy.release_watches("configmaps");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    t.assert_started_with("api", "EXTRA", &["1", "-"]);
}

#[test]
fn a_right_that_is_taken_away_and_given_back_loses_no_edit_and_is_asked_for_with_back_off() {
    let t = Scope::new();
    let grant = |resources: &[&str], verbs: &[&str]| {
        t.grant("operator", json!([{"apiGroups": ["*"], "resources": resources, "verbs": verbs}]))
    };
    grant(&["*"], &["get", "list", "watch", "create"]);
    let patching = grant(&["deployments"], &["patch"]);
    let launch = t.operator();
    launch.proxy.act_as("operator");
    let operator = launch.start();
    t.create(app("1"));
    t.deploy_tracked(web());
    t.delete(&patching);
    wait_until("the right to be gone", || {
        t.kubectl(&["auth", "can-i", "patch", "deployments", "--as=operator"]).code == Some(1)
    });
    t.edit(APP, "LEVEL", "2");
    assert!(t.wait_event(WEB, "WriteFailed").note.contains("grant that right"));
    assert!(
        operator.proxy.requests("PATCH", WEB_PATH).iter().filter(|it| it.status == Some(403)).count() < 10
    );
    grant(&["deployments"], &["patch"]);
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
}

#[test]
fn a_watch_that_stays_open_and_silent_is_replaced() {
    let (t, operator) = running_web();
    operator.proxy.silence_watches("configmaps");
    t.edit(APP, "LEVEL", "2");
    wait_for_long("the restart", Duration::from_secs(120), || {
        (t.starts("web").len() > 1).then_some(()).ok_or(String::new())
    });
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
}

#[test]
fn a_restart_of_the_api_server_restarts_nothing_and_loses_no_edit() {
    let t = Scope::on(&Cluster::start(&[]));
    let _operator = t.operator().start();
    t.create(app("1"));
    t.deploy_tracked(web());
    t.cluster.restart_api_server();
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
}
