//! What the operator says, what it keeps to itself, and what it asks of the API server.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use sha2::{Digest, Sha256};

use crate::support::*;
use crate::{APP, WEB, app, running_web, running_web_with, web};

#[test]
fn each_restart_gives_one_event_and_one_log_line_that_name_the_source_and_keys() {
    let t = Scope::new();
    let operator = t.operator().start();
    t.create(configmap("app", &[("LOG_LEVEL", "1"), ("PORT", "1"), ("SAME", "1")]));
    t.deploy_tracked(web());
    t.patch(APP, json!({"data": {"LOG_LEVEL": "2", "PORT": "2"}}));
    t.assert_started_with("web", "PORT", &["1", "2"]);
    t.edit(APP, "PORT", "3");
    t.assert_started_with("web", "PORT", &["1", "2", "3"]);

    let events = t.events(WEB, "Restarted");
    assert_eq!(t.event_count(WEB, "Restarted"), 2, "{events:?}");
    for cause in ["configmap/app (LOG_LEVEL, PORT)", "configmap/app (PORT)"] {
        assert!(events.iter().any(|it| it.severity == "Normal" && it.note.contains(cause)), "{events:?}");
        assert_eq!(operator.log_lines(&["restarted", WEB, cause]).len(), 1, "{cause}");
    }
    assert_eq!(operator.process.stdout(), "");
}

#[test]
fn a_restart_writes_only_the_workload_and_an_event_as_field_manager_freshen() {
    let (t, operator) = running_web();
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    let workload = t.get(WEB);
    assert!(workload["spec"]["template"]["metadata"]["annotations"][CHECKSUM].is_string());
    assert!(items(&workload["metadata"]["managedFields"]).iter().any(|entry| entry["manager"] == "freshen"));
    for write in operator.proxy.writes() {
        assert!(write.matches("PATCH", "deployments") || write.matches("*", "events"), "{write:?}");
    }
}

#[test]
fn json_logs_are_one_object_a_line() {
    let (t, mut operator) = running_web_with(&[("--log-format", "json")]);
    t.edit(APP, "LEVEL", "2");
    operator.wait_log(&["restarted", WEB, "configmap/app (LEVEL)"]);
    operator.terminate();
    for line in operator.log().lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|entry| entry.is_object()), "{line}");
    }
}

#[test]
fn a_tenants_control_characters_reach_no_log_event_or_notification() {
    let receiver = MockServer::start(|_| ("204 No Content", String::new()));
    let (t, operator) = running_web_with(&[("--notify-url", &receiver.url)]);
    // Kubernetes does not validate the name in a volume, and the pod waits for that ConfigMap.
    let name = "absent\x1b[2J\u{9b}\nFORGED";
    let container = json!({"name": "app", "image": "v1", "volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    let pod = json!({"containers": [container], "volumes": [{"name": "v", "configMap": {"name": name}}]});
    t.patch(WEB, json!({"spec": {"template": {"spec": pod}}}));

    let notification = receiver.wait_received(1)[0].json();
    let event = t.wait_event(WEB, text(&notification["reason"]));
    for output in [text(&notification["message"]), &event.note, &operator.wait_log(&["WARN", "FORGED"])] {
        assert!(output.contains("absent") && output.contains("FORGED"), "{output:?}");
        assert!(!output.contains(char::is_control), "{output:?}");
    }
    let log = operator.log();
    assert!(
        log.lines().all(|line| !line.starts_with("FORGED") && !line.contains(char::is_control)),
        "{log:?}"
    );
}

#[test]
fn a_dry_run_logs_what_it_would_do_and_writes_nothing() {
    let t = Scope::new();
    t.create(app("1"));
    t.deploy(web());
    t.deploy(deployment("typo").annotation("freshen.dev/auto", "perhaps"));
    let mut operator = t.operator().arg("--dry-run").start();
    // Nothing shows when the record is made in memory, so edit until one edit has come after it.
    let mut level = 1;
    wait_until("a restart to be considered", || {
        level += 1;
        t.edit(APP, "LEVEL", &level.to_string());
        !operator.log_lines(&["would restart", WEB, "configmap/app (LEVEL)"]).is_empty()
    });
    // How many of those edits are reported depends on the machine's speed. One more is reported exactly
    // once, since the record in memory keeps it from being repeated.
    t.edit(APP, "LAST", "1");
    operator.wait_log(&["INFO", "would restart", WEB, "LAST"]);
    let reported = operator.log_lines(&["INFO", "would restart", WEB]).len();
    assert_stays(Duration::from_secs(2), || {
        assert_eq!(operator.log_lines(&["INFO", "would restart", WEB, "LAST"]).len(), 1);
        assert_eq!(operator.log_lines(&["INFO", "would restart", WEB]).len(), reported);
    });
    operator.terminate();
    assert!(operator.proxy.writes().is_empty(), "{:?}", operator.proxy.writes());
    assert_eq!(t.started_with("web", "LEVEL"), ["1"]);
}

#[test]
fn an_idle_operator_makes_no_request_but_its_watches() {
    let (t, operator) = running_web();
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    let requests = || {
        let mut requests = operator.proxy.requests("*", "");
        // When the watches are renewed, which a slow run lives to see, one asks for etcd's version.
        let renewal = requests[0].at + Duration::from_secs(48);
        let is_probe = |it: &Request| it.at > renewal && it.query.split('&').any(|pair| pair == "limit=1");
        if let Some(probe) = requests.iter().position(is_probe) {
            requests.remove(probe);
        }
        requests.retain(|request| request.method != "WATCH" && !request.matches("*", "leases"));
        requests
    };
    wait_until("the operator to go idle", || {
        requests().last().unwrap().at.elapsed() > Duration::from_secs(2)
    });
    let before = requests().len();

    // None of this concerns it.
    t.create(secret("unused", &[("KEY", "1")]));
    t.deploy(deployment("untracked").env_from("secret/unused"));
    t.edit("secret/unused", "KEY", "2");
    t.patch(WEB, json!({"spec": {"replicas": 2}}));
    t.wait_rolled_out(WEB);
    assert_stays(Duration::from_secs(8), || {
        assert_eq!(requests().len(), before, "{:?}", &requests()[before..])
    });
}

/// The value, and the ways in which it or a plain hash of it could be written, even cut short.
fn disguises(value: &str) -> Vec<String> {
    let encoded = BASE64_STANDARD.encode(value);
    let mut found = vec![value.to_owned(), format!("{:?}", value.as_bytes()).replace(['[', ']'], "")];
    for hash in [Sha256::digest(value), Sha256::digest(&encoded)] {
        found.push(hash[..4].iter().map(|byte| format!("{byte:02x}")).collect());
        found.extend([BASE64_STANDARD.encode(&hash[..6]), BASE64_URL_SAFE.encode(&hash[..6])]);
    }
    found.push(encoded.trim_end_matches('=').to_owned());
    found
}

#[test]
fn no_secret_value_plain_hash_or_uid_appears_in_any_output() {
    let values = ["first-hunter2-value", "second-hunter2-value", "third-hunter2-value"];
    let t = Scope::new();
    let mut operator = t.operator().env("RUST_LOG", "trace").start();
    let mut forbidden: Vec<_> = values.into_iter().flat_map(disguises).collect();
    // Client-side apply also puts the value in an annotation, where a metadata watch receives it.
    let mut apply = |value| {
        t.kubectl(&["apply", "-f", &t.manifest([secret("db", &[("PASSWORD", value)])])]).success();
        forbidden.push(text(&t.get("secret/db")["metadata"]["uid"]).to_owned());
    };
    apply(values[0]);
    t.deploy_tracked(deployment("web").auto().env_from("secret/db"));
    operator.proxy.inject_times(1, "PATCH", "deployments/web", Fault::Status(500));
    apply(values[1]);
    t.wait_starts("web", 2);
    t.delete("secret/db");
    t.wait_event(WEB, "SourceMissing");
    apply(values[2]);
    t.assert_started_with("web", "PASSWORD", &values);
    operator.wait_log(&["restarted", WEB, "secret/db (PASSWORD)"]);

    let pages = ["/healthz", "/readyz", "/metrics"].map(|path| operator.http(path));
    operator.terminate();
    for (name, output) in [
        ("the log", operator.log() + &operator.process.stdout()),
        ("a request", format!("{:?}", operator.proxy.requests("*", ""))),
        ("an HTTP page", format!("{pages:?}")),
        ("an object", ["deployment", "replicaset", "event"].map(|kind| t.get(kind).to_string()).concat()),
    ] {
        for needle in &forbidden {
            assert!(!output.contains(needle), "{name} contains {needle}");
        }
    }
}

#[test]
fn equal_secrets_give_different_digests() {
    let records = [Scope::new(), Scope::new()].map(|t| {
        let _operator = t.operator().start();
        t.create(secret("db", &[("PASSWORD", "same")]));
        t.deploy_tracked(deployment("web").auto().env_from("secret/db"));
        let mut record = t.wait_record(WEB);
        record["uid"].take();
        record
    });
    assert_ne!(records[0], records[1]);
}
