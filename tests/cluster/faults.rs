//! Requests that fail, hang or are throttled.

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
    assert_backed_off(&tries);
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
    let patches = operator.proxy.requests("PATCH", WEB_PATH);
    let restart = patches.iter().find(|patch| patch.at > edited && patch.body.contains(CHECKSUM)).unwrap();
    assert!(restart.at - edited < Duration::from_secs(8), "it waited for the hanging write");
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
