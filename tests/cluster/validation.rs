//! Values that must not reach a pod, as the operator and the commands show them.

use crate::WEB;
use crate::commands::{json, status};
use crate::support::*;

const CERTIFICATE: &str = include_str!("../pem/ec.crt");
const KEY: &str = include_str!("../pem/ec.key");
const OTHER_KEY: &str = include_str!("../pem/rsa.key");

#[test]
fn a_broken_file_is_planned_held_and_shown_as_invalid_until_it_is_approved() {
    const BROKEN: &str = "{\n\"password\": hunter2\n}";
    const CAUSE: &str = "key app.json of secret/app is not valid JSON (line 2)";
    let t = Scope::new();
    let mut operator = t.operator().start();
    t.create(secret("app", &[("app.json", "{}")]));
    t.deploy_tracked(deployment("web").auto().mount("secret/app", &[]));

    let file = t.manifest([secret("app", &[("app.json", BROKEN)])]);
    let planned = &json(&t, &["plan", "-f", &file])[0];
    assert!(planned["held"] == "Invalid" && text(&planned["message"]).contains(CAUSE), "{planned}");

    // The commands and the next operator have only the record to tell them that the key parsed before.
    operator.kill();
    t.edit("secret/app", "app.json", BROKEN);
    assert_eq!(status(&t, WEB), "held/Invalid");
    let operator = t.operator().start();
    let warning = t.wait_event(WEB, "Invalid");
    assert!(warning.severity == "Warning" && warning.note.contains(CAUSE), "{warning:?}");
    t.assert_started_with("web", "app.json", &["{}"]);
    let shown = format!("{}{}{}", t.freshen(&["explain", WEB]).success(), t.get(WEB), operator.log());
    assert!(!shown.contains("hunter2"), "{shown}");

    t.freshen(&["approve", WEB]).success();
    t.assert_started_with("web", "app.json", &["{}", BROKEN]);
}

#[test]
fn a_source_can_turn_the_checks_off_during_a_hold() {
    let t = Scope::new();
    let _operator = t.operator().start();
    t.create(configmap("app", &[("app.xml", "<a/>")]));
    t.deploy_tracked(deployment("web").auto().mount("configmap/app", &[]));
    t.edit("configmap/app", "app.xml", "<a>");
    t.wait_event(WEB, "Invalid");
    t.annotate("configmap/app", "freshen.dev/validate", "false");
    t.assert_started_with("web", "app.xml", &["<a/>", "<a>"]);
}

#[test]
fn check_finds_mistakes_in_files_and_passes_over_templates() {
    let t = Scope::new();
    let file = t.manifest([
        secret("good", &[("tls.crt", CERTIFICATE), ("tls.key", KEY)]),
        secret("mismatched", &[("tls.crt", CERTIFICATE), ("tls.key", OTHER_KEY)]),
        configmap(
            "broken",
            &[("app.toml", "a = 1\nb =\n"), ("template.yaml", "{{ range . }}\na: 1\n{{ end }}")],
        ),
        configmap("exempt", &[("app.json", "{")]).annotation("freshen.dev/validate", "false"),
    ]);
    let output = t.freshen(&["check", "-f", &file, "-o", "json"]);
    let objects: Value = serde_json::from_str(&output.stdout).unwrap();
    let findings: Vec<_> = items(&objects).iter().flat_map(|object| items(&object["findings"])).collect();
    let causes: Vec<_> = findings.iter().map(|finding| text(finding).split(':').next().unwrap()).collect();
    assert_eq!(
        causes,
        [
            "key tls.crt holds a certificate that does not match the private key in tls.key",
            "key app.toml is not valid TOML (line 2)"
        ]
    );
    assert_eq!(output.code, Some(1));
}
