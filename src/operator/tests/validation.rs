//! Values that must not reach a pod, and certificates that expire behind a hold.
//!
//! The clock starts on Monday, 2026-01-05, at 12:00.

use serde_json::{Value, json};

use super::{fake::RECORD, log, rig::Rig, staleness::APP};
use crate::manifest::value::fixtures::{dated, pem};

const TLS: &str = "secret/tls";
const TEMPLATE: &str = "{\"port\": {{ .Port }}}";
const DAY: u64 = 24 * 3600;

/// `web` reads `source`, and its pods started with these values.
fn running(source: &str, values: &[(&str, &str)]) -> Rig {
    let mut rig = Rig::new();
    for (key, value) in values {
        rig.edit(source, key, value);
    }
    rig.create("web", 2, &[source]);
    rig.pass(60);
    rig
}

fn running_tls(certificate: &str) -> Rig {
    running(TLS, &[("tls.crt", certificate), ("tls.key", &pem("ec.key"))])
}

#[track_caller]
fn assert_held(rig: &mut Rig, restarts: usize, cause: &str) {
    rig.pass(30);
    assert_eq!((rig.restarts("web"), rig.hold("web").as_str()), (restarts, "Invalid"));
    let message = rig.stored("web", RECORD)["hold"]["message"].to_string();
    assert!(message.contains(cause), "{message}");
}

#[track_caller]
fn assert_free(rig: &mut Rig, restarts: usize) {
    rig.pass(30);
    assert_eq!((rig.restarts("web"), rig.hold("web").as_str()), (restarts, ""));
}

/// Leaves the record as the first release would have written it, with no operator running.
fn downgrade(rig: &mut Rig) {
    rig.kill_operator();
    rig.update_record("web", |record| {
        for entry in record["sources"].as_object_mut().unwrap().values_mut() {
            entry.as_object_mut().unwrap().remove("checked");
        }
    });
    rig.pass(10);
}

#[test]
fn bad_edits_are_held_across_failovers_without_a_leak_and_the_fix_lands_once() {
    let mut rig = running("secret/app", &[("app.json", "{}")]);
    rig.edit("secret/app", "app.json", "{\n\"password\": hunter2}");
    assert_held(&mut rig, 0, "key app.json of secret/app is not valid JSON (line 2); correct it");
    for bad in ["hunter2", TEMPLATE, ""] {
        rig.kill_operator();
        rig.edit("secret/app", "app.json", bad);
        rig.start_operator();
        assert_held(&mut rig, 0, "is not valid JSON (line 1)");
    }
    rig.edit("secret/app", "app.json", "[]");
    assert_free(&mut rig, 1);
    let published = format!("{:?}{}{}", rig.warnings(), rig.object("web"), log::text());
    assert!(published.contains("Invalid: held") && !published.contains("hunter2"), "{published}");
}

#[test]
fn a_revert_restarts_nothing_unless_a_pod_started_on_the_bad_value() {
    for lose_a_pod in [false, true] {
        let mut rig = running(APP, &[("app.yaml", "a: 1")]);
        rig.edit(APP, "app.yaml", "a: [");
        assert_held(&mut rig, 0, "is not valid YAML");
        if lose_a_pod {
            rig.lose_pod("web");
            rig.pass(10);
        }
        rig.edit(APP, "app.yaml", "a: 1");
        assert_free(&mut rig, usize::from(lose_a_pod));
    }
}

#[test]
fn what_did_not_parse_is_not_checked_until_it_has() {
    let mut rig = running(APP, &[("app.json", "not json")]);
    rig.kill_operator();
    rig.edit(APP, "app.json", "still not json");
    rig.edit(APP, "new.toml", "a new key");
    rig.start_operator();
    assert_free(&mut rig, 1);
    rig.set_data(APP, json!({"app.json": "{}"}));
    assert_free(&mut rig, 2);
    rig.edit(APP, "app.json", "not json");
    assert_held(&mut rig, 2, "key app.json");
}

#[test]
fn a_key_that_is_ignored_is_not_checked_and_one_that_begins_to_count_is_known() {
    let mut rig = running(APP, &[("a.json", "{}"), ("b.json", "{}")]);
    rig.annotate("web", "ignore", "configmap/app:b.json");
    rig.pass(10);
    rig.edit(APP, "a.json", "[]");
    rig.edit(APP, "b.json", "not json");
    assert_free(&mut rig, 1);
    rig.annotate("web", "ignore", "configmap/other");
    rig.pass(10);
    rig.kill_operator();
    rig.edit(APP, "b.json", "still not json");
    rig.start_operator();
    assert_free(&mut rig, 2);
}

#[test]
fn an_upgrade_writes_only_the_records_that_have_something_to_note() {
    for (value, writes) in [("{}", 0), (TEMPLATE, 1)] {
        let mut rig = running(APP, &[("app.json", value)]);
        downgrade(&mut rig);
        rig.server.log.clear();
        rig.start_operator();
        assert_free(&mut rig, 0);
        assert_eq!(rig.patches(), writes);

        // The history shows what the record does not: that the value parsed, or did not.
        rig.edit(APP, "app.json", "{{ .All }}");
        rig.pass(30);
        rig.start_operator();
        rig.pass(30);
        assert_eq!(rig.restarts("web"), writes);
    }
}

#[test]
fn with_a_record_of_the_first_release_and_no_history_only_a_template_passes() {
    for (value, hold) in [("{\"port\": {{ .Other }}}", ""), ("{\"port\": 1", "Invalid")] {
        let mut rig = running(APP, &[("app.json", TEMPLATE)]);
        downgrade(&mut rig);
        rig.edit(APP, "app.json", value);
        rig.start_operator();
        rig.pass(30);
        assert_eq!((rig.restarts("web"), rig.hold("web").as_str()), (usize::from(hold.is_empty()), hold));
    }
}

#[test]
fn a_source_that_is_recorded_as_a_sum_may_not_gain_a_flaw() {
    let mut data: Value = (0..400).map(|n| (format!("dashboard-{n}.json"), "{}")).collect();
    data["a-template.json"] = TEMPLATE.into();
    let mut rig = Rig::new();
    rig.set_data(APP, data);
    rig.create("web", 2, &[APP]);
    rig.pass(60);
    assert!(rig.stored("web", RECORD)["sources"][APP]["sum"].is_string());

    rig.kill_operator();
    rig.edit(APP, "dashboard-7.json", "{");
    rig.start_operator();
    assert_held(&mut rig, 0, "key dashboard-7.json");
    rig.edit(APP, "dashboard-7.json", "[]");
    assert_free(&mut rig, 1);
}

#[test]
fn a_rotation_waits_for_both_halves_of_the_pair() {
    let halves = [("tls.crt", "rsa.crt"), ("tls.key", "rsa.key")];
    for [first, second] in [halves, [halves[1], halves[0]]] {
        let mut rig = running_tls(&pem("ec.crt"));
        rig.edit(TLS, first.0, &pem(first.1));
        assert_held(
            &mut rig,
            0,
            "tls.crt of secret/tls holds a certificate that does not match the private key in tls.key",
        );
        rig.edit(TLS, second.0, &pem(second.1));
        assert_free(&mut rig, 1);
    }
}

#[test]
fn what_held_pem_must_go_on_holding_it_after_downtime() {
    for (key, value, cause) in [
        ("tls.crt", String::new(), "no longer holds PEM"),
        ("tls.key", "garbage".into(), "no longer holds PEM"),
        ("tls.crt", pem("ec.crt")[..300].into(), "is not valid PEM (line 1)"),
        ("tls.crt", pem("ec.key"), "no longer holds a certificate"),
        ("tls.key", pem("ec.crt"), "holds a certificate in place of a key"),
        ("tls.crt", dated("ec.crt", "2001010000", "2501010000"), "expired at 2025-01-01T00:00:00Z"),
        ("added.crt", dated("ec.crt", "2001010000", "2501010000"), "expired at 2025-01-01T00:00:00Z"),
    ] {
        let mut rig = running_tls(&pem("ec.crt"));
        rig.kill_operator();
        rig.edit(TLS, key, &value);
        rig.start_operator();
        assert_held(&mut rig, 0, cause);
    }
}

#[test]
fn an_old_fault_holds_no_other_change() {
    let mut rig = running_tls(&dated("rsa.crt", "2001010000", "2501010000"));
    rig.edit(TLS, "password", "new");
    assert_free(&mut rig, 1);
    rig.edit(TLS, "tls.crt", &pem("rsa.crt"));
    assert_free(&mut rig, 2);
}

#[test]
fn a_certificate_that_is_not_yet_valid_lands_when_it_is() {
    let mut rig = running_tls(&pem("ec.crt"));
    rig.edit(TLS, "tls.crt", &dated("ec.crt", "2601051205", "2701010000"));
    assert_held(&mut rig, 0, "is not valid until 2026-01-05T12:05:00Z");
    rig.pass(190);
    assert_eq!(rig.restarts("web"), 0);
    assert_free(&mut rig, 1);
}

#[test]
fn a_hold_is_warned_of_a_week_before_the_old_certificate_expires_and_again_when_it_has() {
    let mut rig = running_tls(&dated("ec.crt", "2001010000", "2601121205"));
    rig.annotate("web", "paused", "true");
    rig.edit(TLS, "tls.crt", &pem("ec.crt"));
    rig.pass(30);
    rig.start_operator();
    rig.pass(200);
    assert_eq!(rig.notes("CertificateExpiring"), [""; 0]);
    rig.pass(20);
    assert_eq!(
        rig.notes("CertificateExpiring"),
        ["the pods still have the certificate from key tls.crt of secret/tls that expires at \
          2026-01-12T12:05:00Z, and its replacement is held back (Paused)"]
    );
    rig.pass(7 * DAY + 60);
    assert!(matches!(rig.notes("CertificateExpiring")[..], [_, last] if last.contains("that expired at")));
}

#[test]
fn a_window_is_warned_of_only_if_it_opens_too_late_for_a_certificate_that_changed() {
    for (window, key, warnings) in [("Tue", "tls.crt", 0), ("Fri", "tls.crt", 1), ("Fri", "other.crt", 0)] {
        let mut rig = running_tls(&dated("ec.crt", "2001010000", "2601080000"));
        rig.annotate("web", "window", window);
        rig.edit(TLS, key, &pem("ec.crt"));
        rig.pass(30);
        assert_eq!((rig.hold("web").as_str(), rig.notes("CertificateExpiring").len()), ("Window", warnings));
    }
}

#[test]
fn a_pod_by_pod_restart_evicts_no_further_pod_onto_an_invalid_value() {
    let mut rig = running(APP, &[("app.json", "1")]);
    rig.annotate("web", "strategy", "evict");
    rig.create_budget("web", 2);
    rig.edit(APP, "app.json", "2");
    rig.pass(20);
    rig.edit(APP, "app.json", "{");
    rig.create_budget("web", 1);
    rig.pass(60);
    assert_eq!((rig.serving("web", "app.json"), rig.hold("web").as_str()), (vec!["1", "1"], "Invalid"));
}
