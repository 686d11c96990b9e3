//! The commands that need no cluster.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use insta::assert_snapshot;

use crate::support::*;

/// The exit status, and both outputs.
pub fn offline(arguments: &[&str], input: &[u8]) -> (i32, String, String) {
    let mut command = Command::new(freshen_binary());
    command
        .args(arguments)
        .env("KUBECONFIG", "absent")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

const SHOP: &str = include_str!("manifests/shop.yaml");

#[test]
fn sources_shows_what_each_workload_in_a_file_or_folder_reads() {
    let (code, table, _) = offline(&["sources", "-f", "manifests"], b"");
    assert_eq!(code, 0);
    assert_snapshot!("sources", table);
    let windows: Vec<_> =
        format!("\u{feff}{}", SHOP.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(offline(&["sources", "-f", "-", "-f", "manifests/shop.yaml"], &windows).1, table);

    let (_, json, _) =
        offline(&["sources", "secret/db", "-n", "shop", "-o", "json", "-f", "-"], SHOP.as_bytes());
    let read =
        json!({"kind": "Secret", "name": "db", "keys": ["password"], "optional": true, "via": ["env"]});
    let expected = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web", "sources": [read]}]);
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), expected);
}

#[test]
fn check_names_each_mistake_in_a_file_with_its_fix() {
    let (code, table, _) = offline(&["check", "-f", "manifests/shop.yaml"], b"");
    assert_eq!(code, 1);
    assert_snapshot!("check", table);
    assert_eq!(offline(&["check", "-f", "-"], crate::web().0.to_string().as_bytes()).0, 0);
}

/// What `check -f` finds in these objects, as one text.
fn findings(objects: impl IntoIterator<Item = Object>) -> String {
    let stream: String = objects.into_iter().map(|object| object.0.to_string()).collect();
    let (code, table, error) = offline(&["check", "-f", "-"], stream.as_bytes());
    assert_eq!(code, i32::from(!table.is_empty()), "{table}{error}");
    table
}

#[test]
fn check_finds_an_opt_in_that_a_repeated_key_hides() {
    let file = "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: web\n  \
        annotations: {freshen.dev/auto: 'true'}\n  annotations: {team: shop}\n";
    let (code, table, _) = offline(&["check", "-f", "-"], file.as_bytes());
    assert!(
        code == 1
            && table.contains("annotations is given twice")
            && table.contains("freshen.dev/auto is lost"),
        "{table}"
    );
}

#[test]
fn check_finds_a_required_key_that_a_source_in_the_files_lacks() {
    let db = || secret("db", &[("user", "hunter2")]);
    let web = || deployment("web").auto();
    for workload in [web().env("secret/db", "password"), web().mount("secret/db", &["password"])] {
        let found = findings([workload, db()]);
        assert!(found.contains("secret/db has no key password"), "{found}");
    }
    assert_eq!(findings([web().env("secret/db", "user"), db()]), "");
    // These may be in the cluster.
    assert_eq!(findings([web().env("secret/other", "password"), db()]), "");
    let in_shop = web().env("secret/db", "password").set("/metadata/namespace", "shop");
    assert_eq!(findings([in_shop, db().set("/metadata/namespace", "pay")]), "");
}

#[test]
fn check_finds_a_job_that_has_opted_in_and_is_not_rerun() {
    for opt_in in ["reloader.stakater.com/auto", "freshen.dev/auto"] {
        let opted_in = || job("report").annotation(opt_in, "true").env_from("configmap/app");
        assert!(findings([opted_in()]).contains("add freshen.dev/strategy: rerun"), "{opt_in}");
        assert_eq!(findings([opted_in().strategy("rerun")]), "", "{opt_in}");
    }
    assert_eq!(findings([job("report").env_from("configmap/app")]), "");
}

#[test]
fn the_limit_on_values_counts_all_files_in_either_format() {
    let folder = tempfile::tempdir().unwrap();
    let zeros = |count: usize| {
        format!("{{\"apiVersion\": \"v1\", \"kind\": \"A\", \"a\": [{}0]}}", "0,".repeat(count))
    };
    std::fs::write(folder.path().join("a.json"), zeros(1_999_000)).unwrap();
    std::fs::write(folder.path().join("b.yaml"), format!("---\n{}", zeros(2_000))).unwrap();
    let (code, _, error) = offline(&["check", "-f", folder.path().to_str().unwrap()], b"");
    assert!(code == 1 && error.contains("b.yaml") && error.contains("limit of 2000000 values"), "{error}");
}

#[test]
fn the_limit_on_objects_counts_the_items_of_every_list() {
    let list = json!({"apiVersion": "v1", "kind": "ServiceList", "items": vec![json!({}); 60_000]});
    for command in [&["check", "-f", "-"][..], &["post-render"]] {
        let (code, _, error) = offline(command, list.to_string().repeat(2).as_bytes());
        assert!(code == 1 && error.contains("limit of 100000 objects"), "{error}");
    }
}

/// A name that would clear the screen, forge a line and reverse the text after it.
pub const HOSTILE_NAME: &str = "a\x1b[2J\nforged\u{9b}\x7f\u{202e}";

#[track_caller]
pub fn assert_is_plain_text(printed: &str) {
    let has_control = printed.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}');
    let has_forged_line = printed.lines().any(|line| line.trim_start().starts_with("forged"));
    assert!(printed.contains("forged") && !has_control && !has_forged_line, "{printed:?}");
}

#[test]
fn no_control_character_from_a_file_is_printed() {
    let workload = deployment("web").auto().mount(&format!("configmap/{HOSTILE_NAME}"), &[HOSTILE_NAME]);
    let file = workload.set("/metadata/name", HOSTILE_NAME).0.to_string();
    for command in ["sources", "check"] {
        for format in ["wide", "json", "yaml"] {
            let (_, out, error) = offline(&[command, "-o", format, "-f", "-"], file.as_bytes());
            assert_is_plain_text(&(out + &error));
        }
    }
    assert_is_plain_text(&offline(&["check", "-f", HOSTILE_NAME], b"").2);
}

#[test]
fn bad_input_gives_the_file_and_line_and_wrong_usage_exits_2() {
    let (code, out, error) =
        offline(&["sources", "-f", "-"], b"kind: Secret\nstringData:\n  a: hunter2: b\n");
    assert!(
        code == 1 && out.is_empty() && error.contains("standard input: line 3") && !error.contains("hunter2"),
        "{error}"
    );
    for arguments in [
        &["status", "web"][..],
        &["status", "deploy/a/../b"],
        &["explain"],
        &["plan"],
        &["wait", "--timeout", "5"],
    ] {
        assert_eq!(offline(arguments, b"").0, 2, "{arguments:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        Command::new(freshen_binary()).args(["completions", "bash"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn kubectl_runs_and_completes_the_plugin() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(freshen_binary(), folder.path().join("kubectl-freshen")).unwrap();
    let script = r#"kubectl freshen completions kubectl > kubectl_complete-freshen && chmod +x kubectl_complete-freshen &&
        kubectl freshen status --help && kubectl __complete freshen status --che &&
        source <(kubectl freshen completions bash) && complete -p freshen"#;
    let path =
        format!("{}:{}:/usr/bin:/bin", folder.path().display(), tool("kubectl").parent().unwrap().display());
    let output = Command::new("bash")
        .args(["-c", script])
        .env("PATH", path)
        .env("KUBECONFIG", "absent")
        .current_dir(&folder)
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success()
            && printed.contains("Usage: kubectl freshen status")
            && printed.contains("\n--check\n"),
        "{output:?}"
    );
}
