//! The operator as a process: flags, health, signals, and what it says when it cannot work.

use std::time::{Duration, Instant};

use crate::support::*;
use crate::{APP, WEB, app, running_web, web};

#[test]
fn sigterm_exits_0_promptly_even_during_a_write() {
    let (t, mut operator) = running_web();
    let earlier = operator.proxy.writes().len();
    operator.proxy.inject("PATCH", "", Fault::Delay(Duration::from_secs(600)));
    t.edit(APP, "LEVEL", "2");
    wait_until("the write to begin", || operator.proxy.writes().len() > earlier);
    let signalled = Instant::now();
    assert_eq!(operator.terminate().code(), Some(0));
    assert!(signalled.elapsed() < Duration::from_secs(5), "it took {:?}", signalled.elapsed());
}

#[test]
fn until_every_list_is_complete_it_is_healthy_but_not_ready_and_decides_nothing() {
    let (t, mut first) = running_web();
    first.kill();
    t.edit(APP, "LEVEL", "2");
    let launch = t.operator();
    launch.proxy.inject("GET", "secrets", Fault::Status(500));
    let mut operator = launch.spawn();
    wait_until("the list to be tried again", || operator.proxy.requests("GET", "secrets").len() >= 3);
    assert_eq!(operator.http_status("/healthz"), Some(200));
    assert_eq!(operator.http_status("/readyz"), Some(503));
    assert_eq!(operator.http_status("/other"), Some(404));
    assert!(operator.proxy.writes().is_empty(), "{:?}", operator.proxy.writes());

    operator.proxy.clear_faults();
    operator.wait_ready();
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
}

#[test]
fn flags_can_be_given_as_variables() {
    let t = Scope::new();
    let operator = t.operator().flag("--all", "true").flag("--log-format", "json").flags_as_env().start();
    t.create(app("1"));
    t.deploy_tracked(deployment("web").env_from(APP));
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert!(operator.wait_log(&["restarted", WEB]).starts_with('{'));
}

#[test]
fn the_help_names_a_variable_for_each_flag_and_a_loopback_default() {
    let help = Scope::new().freshen(&["run", "--help"]).success();
    for flag in [
        "all",
        "context",
        "dry-run",
        "kubeconfig",
        "listen",
        "log-format",
        "log-level",
        "namespaces",
        "settle",
    ] {
        let variable = format!("FRESHEN_{}", flag.replace('-', "_").to_uppercase());
        assert!(
            help.contains(&format!("--{flag}")) && help.contains(&variable),
            "{variable} is not in:\n{help}"
        );
    }
    assert!(help.contains("127.0.0.1:"), "{help}");
}

#[test]
fn wrong_usage_exits_2() {
    let output = Scope::new().freshen(&["run", "--settle", "soon"]);
    assert_eq!(output.code, Some(2));
    assert!(output.stderr.contains("--settle"), "{output:?}");
}

#[test]
fn context_picks_a_context_other_than_the_current_one() {
    let t = Scope::new();
    let launch = t.operator();
    let mut config = kubeconfig(json!({"server": launch.proxy.url}), json!({}), &t.namespace);
    config["current-context"] = "absent".into();
    let path = t.cluster.temp_file("kubeconfig", config);
    let _operator = launch.flag("--kubeconfig", path.to_str().unwrap()).flag("--context", "test").start();
    t.create(app("1"));
    t.deploy_tracked(web());
    assert_eq!(t.wait_record(WEB)["v"], 1);
}

#[test]
fn a_bad_kubeconfig_exits_1_with_one_message_that_names_the_cause() {
    let t = Scope::new();
    let absent = t.cluster.temp_path("absent");
    let garbled = t.cluster.temp_file("garbled", "clusters: [\nusers: {");
    for (flag, value) in [
        ("--kubeconfig", absent.to_str().unwrap()),
        ("--kubeconfig", garbled.to_str().unwrap()),
        ("--context", "typo"),
    ] {
        let mut operator = t.operator().without("--log-level").flag(flag, value).spawn();
        assert_eq!(operator.wait_exit().code(), Some(1));
        let log = operator.log();
        assert!(log.lines().count() == 1 && log.contains(value), "with {flag} {value}:\n{log}");
    }
}

#[test]
fn an_unreachable_cluster_gives_one_message_and_the_operator_keeps_running_unready() {
    let t = Scope::new();
    let closed = format!("127.0.0.1:{}", free_port());
    let config = kubeconfig(json!({"server": format!("http://{closed}")}), json!({}), &t.namespace);
    let path = t.cluster.temp_file("kubeconfig", config);
    let launch = t.operator().flag("--kubeconfig", path.to_str().unwrap());
    let mut operator = launch.flag("--log-level", "warn").spawn();
    operator.wait_log(&["refused"]);
    assert_stays(Duration::from_secs(4), || {
        assert_eq!(operator.log().lines().count(), 1);
        assert_eq!(operator.http_status("/readyz"), Some(503));
    });
    assert_eq!(operator.terminate().code(), Some(0));
}

#[test]
fn a_missing_right_gives_one_message_and_is_retried_with_back_off_until_granted() {
    let t = Scope::new();
    let allow = |group: &str, resources: &[&str], verbs: &[&str]| {
        t.grant("operator", json!([{"apiGroups": [group], "resources": resources, "verbs": verbs}]))
    };
    let read = ["get", "list", "watch"];
    allow("", &["configmaps", "pods", "namespaces", "replicationcontrollers"], &read);
    allow("apps", &["*"], &["get", "list", "watch", "patch"]);
    allow("events.k8s.io", &["events"], &["create", "patch"]);
    let launch = t.operator().flag("--log-level", "warn");
    launch.proxy.act_as("operator");
    let mut operator = launch.spawn();

    let tries = wait_for("four refused lists", || match operator.proxy.requests("GET", "secrets") {
        tries if tries.len() >= 4 => Ok(tries),
        tries => Err(format!("there were {}", tries.len())),
    });
    assert_backed_off(&tries);
    assert_eq!(operator.log_lines(&["secrets"]).len(), 1);
    assert_eq!(operator.http_status("/readyz"), Some(503));

    allow("", &["secrets"], &read);
    operator.wait_ready();
    t.create(app("1"));
    t.deploy_tracked(web());
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
}
