//! The commands that answer questions about a cluster.

use insta::assert_snapshot;

use crate::files::{HOSTILE_NAME, assert_is_plain_text};
use crate::support::*;
use crate::{APP, WEB, app, running_web, running_web_with, web};

pub fn json(t: &Scope, arguments: &[&str]) -> Value {
    serde_json::from_str(&t.freshen(&[arguments, &["-o", "json"]].concat()).success()).unwrap()
}

/// `state/reason`.
pub fn status(t: &Scope, target: &str) -> String {
    let row = &json(t, &["status", target])[0];
    format!("{}/{}", text(&row["state"]), text(&row["reason"]))
}

pub fn wait_status(t: &Scope, target: &str, expected: &str) {
    wait_for(&format!("{target} to be {expected}"), || match status(t, target) {
        found if found == expected => Ok(()),
        found => Err(format!("it is {found}")),
    });
}

/// With ages, times and the namespace replaced by fixed words.
fn steady(t: &Scope, output: &str) -> String {
    let varying = regex::Regex::new(r" [0-9]+s +|[0-9-]{10}T[0-9:]{8}Z").unwrap();
    varying
        .replace_all(&output.replace(&t.namespace, "shop"), |found: &regex::Captures| {
            if found[0].ends_with('Z') { "TIME" } else { " AGE     " }
        })
        .into()
}

/// `web` is stale, `api` is fresh, `db` lacks its Secret, `plain` is not tracked, and the operator is down.
fn shop() -> Scope {
    let t = Scope::new();
    let mut operator = t.operator().start();
    t.create(configmap("app", &[("LEVEL", "1"), ("PORT", "80"), ("note", "")]));
    t.create(secret("db", &[("PASSWORD", "hunter2")]));
    t.deploy_tracked(web().label("tier", "front").annotation("freshen.dev/ignore", "cm/app:note"));
    t.deploy_tracked(deployment("api").auto().env(APP, "PORT"));
    t.deploy_tracked(statefulset("db").auto().mount("secret/db", &[]));
    t.deploy(deployment("plain").env_from(APP));
    t.delete("secret/db");
    wait_until("the hold to be recorded", || t.record("statefulset/db").unwrap().contains("SourceMissing"));
    operator.kill();
    t.edit(APP, "LEVEL", "2");
    wait_status(&t, WEB, "waiting/Queued");
    t
}

#[test]
fn status_explain_sources_and_check_are_right_while_the_operator_is_down() {
    let t = shop();
    assert_snapshot!("status", steady(&t, &t.freshen(&["status"]).success()));
    let explained = t.freshen(&["explain", WEB, "sts/db", "deploy/plain"]).success();
    assert_snapshot!("explain", steady(&t, &explained));
    assert_eq!(t.freshen(&["status", "--check"]).code, Some(1));
    assert_eq!(t.freshen(&["status", "--check", "deployment", "api"]).code, Some(0));
    assert_eq!(t.freshen(&["status", "--check", "-l", "tier=none"]).code, Some(1));
    assert!(t.freshen(&["status", "deploy/plain"]).stderr.contains("not tracked"));
    assert!(t.freshen(&["status", "deploy/typo"]).stderr.contains("not found"));

    let names = |arguments: &[&str]| {
        items(&json(&t, arguments)).iter().map(|it| text(&it["name"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(names(&["status", "-l", "tier=front"]), ["web"]);
    assert_eq!(names(&["status", "cm/app"]), ["api", "web"]);
    assert_eq!(names(&["sources", "cm/app"]), ["api", "plain", "web"]);
    assert!(t.freshen(&["status", "-o", "yaml", WEB]).success().contains("state: waiting"));
    assert!(
        items(&json(&t, &["status", "-A", "-l", "tier=front"]))
            .iter()
            .any(|it| it["namespace"] == t.namespace)
    );

    t.annotate(APP, "freshen.dev/ignor", "true");
    let checked = t.freshen(&["check"]);
    assert_eq!(checked.code, Some(1));
    assert_snapshot!("check_cluster", checked.stdout);
}

#[test]
fn a_record_shows_what_the_operators_flags_track() {
    let t = Scope::new();
    let _operator = t.operator().arg("--all").flag("--sources", "configmaps").start();
    t.create(app("1"));
    t.deploy_tracked(deployment("web").env_from(APP).optional_env_from("secret/db"));
    t.create(secret("db", &[("PASSWORD", "1")]));
    assert_eq!(status(&t, WEB), "fresh/UpToDate");
    assert!(t.freshen(&["explain", WEB]).success().contains("--all"));
}

#[test]
fn plan_names_the_workloads_and_keys_and_writes_nothing() {
    let t = Scope::new();
    let apply = |source: Object| t.kubectl(&["apply", "-f", &t.manifest([source])]).success();
    apply(configmap("app", &[("LEVEL", "1"), ("PORT", "80"), ("OLD", "1")]));
    t.edit(APP, "BY_HAND", "1");
    // The patch takes the key from kubectl in the managed fields, and the next apply deletes it all the same.
    t.kubectl(&["patch", APP, "-p", r#"{"data": {"OLD": "2"}}"#]).success();
    apply(secret("db", &[("PASSWORD", "hunter2")]));
    t.deploy(web());
    t.deploy(deployment("api").auto().env(APP, "PORT").env_from("secret/db"));
    t.deploy(deployment("old").auto().env(APP, "OLD"));
    t.deploy(deployment("plain").env_from(APP));

    let proxy = Proxy::start(t.cluster.api.clone());
    let config =
        t.cluster.temp_file("kubeconfig", kubeconfig(json!({"server": proxy.url}), json!({}), &t.namespace));
    let plan = |password: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"PASSWORD": password}});
        let file = t.manifest([configmap("app", &[("LEVEL", "2"), ("PORT", "80")]).0, secret]);
        t.freshen(&["plan", "-f", &file, "--kubeconfig", config.to_str().unwrap()]).success()
    };
    assert!(!plan("hunter2").contains("api"));
    assert_snapshot!("plan", plan("other"));
    assert!(proxy.writes().is_empty());

    apply(configmap("app", &[("LEVEL", "2"), ("PORT", "80")]));
    assert_eq!(t.get(APP)["data"], json!({"LEVEL": "2", "PORT": "80", "BY_HAND": "1"}));
}

#[test]
fn wait_returns_only_when_the_pods_run_the_current_values() {
    let (t, mut operator) = running_web_with(&[("--settle", "1s")]);
    t.edit(APP, "LEVEL", "2");
    t.freshen(&["wait", WEB, "--timeout", "1m"]).success();
    assert_eq!((t.started_with("web", "LEVEL"), t.pods("web").len()), (vec!["1".into(), "2".into()], 1));

    operator.kill();
    t.edit(APP, "LEVEL", "3");
    let output = t.freshen(&["wait", APP, "--timeout", "1s"]);
    assert!(
        output.code == Some(1)
            && output.stderr.contains("timed out")
            && output.stderr.contains("configmap/app (LEVEL)"),
        "{output:?}"
    );
}

#[test]
fn wait_follows_a_helm_release_and_fails_with_its_rollout() {
    let (t, _operator) = running_web();
    t.annotate(WEB, "meta.helm.sh/release-name", "shop");
    t.patch(WEB, json!({"spec": {"progressDeadlineSeconds": 2}}));
    assert_eq!(t.freshen(&["wait", "--release", "other"]).code, Some(1));
    t.edit(APP, "LEVEL", "crash");
    let output = t.freshen(&["wait", "--release", "shop", "--timeout", "1m"]);
    assert!(output.code == Some(1) && output.stderr.contains("failed"), "{output:?}");
}

#[test]
fn status_watch_prints_each_change() {
    let (t, mut operator) = running_web();
    operator.kill();
    let mut command = t.command(&freshen_binary(), &["status", "--watch"]);
    let watch = Process::spawn(&mut command, t.cluster.temp_path("watch"));
    wait_until("the first row", || watch.stdout().contains("fresh"));
    t.edit(APP, "LEVEL", "2");
    wait_until("the change", || watch.stdout().contains("configmap/app (LEVEL)"));
    let _operator = t.operator().start();
    wait_until("its end", || watch.stdout().matches("fresh").count() == 2);
}

#[test]
fn a_credential_plugin_and_a_proxy_are_used() {
    use std::io::{BufRead, BufReader, Write};

    let (t, _operator) = running_web();
    let mut config: Value = serde_json::from_str(&std::fs::read_to_string(&t.kubeconfig).unwrap()).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": config["users"][0]["user"]["token"]}});
    config["users"][0]["user"] = json!({"exec": {"apiVersion": version, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never"}});

    let tunnel = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = &mut config["clusters"][0]["cluster"];
    let server = text(&cluster["server"]).trim_start_matches("https://").to_owned();
    // Nothing listens there, so only the tunnel leads to the API server.
    cluster["server"] = format!("https://127.0.0.1:{}", free_port()).into();
    cluster["proxy-url"] = format!("http://{}", tunnel.local_addr().unwrap()).into();
    std::thread::spawn(move || {
        for mut client in tunnel.incoming().map(Result::unwrap) {
            BufReader::new(&client).lines().map(Result::unwrap).find(String::is_empty);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let upstream = std::net::TcpStream::connect(&server).unwrap();
            for (from, to) in [(&client, &upstream), (&upstream, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    t.freshen(&[
        "status",
        "--check",
        "--kubeconfig",
        t.cluster.temp_file("kubeconfig", config).to_str().unwrap(),
    ])
    .success();
}

#[test]
fn explain_names_a_misspelt_opt_in() {
    let t = Scope::new();
    t.create(deployment("web").annotation("freshen.dev/atuo", "true"));
    assert!(t.freshen(&["explain", WEB]).success().contains("write freshen.dev/auto"));
}

#[test]
fn no_control_character_from_the_cluster_is_printed() {
    let t = Scope::new();
    t.create(deployment("web").auto().mount(&format!("configmap/{HOSTILE_NAME}"), &[]));
    for arguments in [
        &["wait", "--timeout", "0s"][..],
        &["status", "-o", "wide"],
        &["status", "-o", "yaml"],
        &["explain", WEB],
        &["explain", WEB, "-o", "json"],
        &["sources"],
        &["check"],
    ] {
        let output = t.freshen(arguments);
        assert_is_plain_text(&(output.stdout + &output.stderr));
    }
}

#[test]
fn check_names_a_cronjob_that_reloader_used_to_rerun() {
    let t = Scope::new();
    let spec =
        json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("report").env_from(APP).0["spec"]}});
    let metadata = json!({"name": "report", "annotations": {"reloader.stakater.com/auto": "true"}});
    t.create(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec}));
    let output = t.freshen(&["check"]);
    assert!(
        output.code == Some(1) && output.stdout.contains("add freshen.dev/strategy: rerun"),
        "{output:?}"
    );
}

#[test]
fn explain_lists_the_sources_that_only_the_pods_read() {
    let t = Scope::new();
    let _operator = t.operator().start();
    t.create(app("1"));
    t.create(secret("mesh", &[("CERT", "1")]));
    // The ReplicaSet adopts this pod, which looks as if a webhook had injected a sidecar into it.
    let sidecar = json!({"name": "proxy", "image": "v1", "envFrom": [{"secretRef": {"name": "mesh"}}]});
    t.create(pod("injected", "web").push("/spec/containers", sidecar));
    t.deploy_tracked(replicaset("web").auto().env_from(APP));

    assert_eq!(json(&t, &["explain", "rs/web"])[0]["podOnlySources"], json!(["secret/mesh"]));
    assert!(t.freshen(&["explain", "rs/web"]).success().contains("freshen.dev/watch: secret/mesh"));
}

#[test]
fn a_patch_that_an_admission_policy_denies_is_shown_with_the_policys_words() {
    let (t, _operator) = running_web();
    let api_version = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]});
    let policy = json!({
        "apiVersion": api_version, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": t.namespace},
        "spec": {
            "matchConstraints": {
                "resourceRules": [rule],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.namespace}},
            },
            "validations": [{"expression": "object.spec.template == oldObject.spec.template", "message": "change freeze"}],
        },
    });
    let binding = json!({
        "apiVersion": api_version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": t.namespace},
        "spec": {"policyName": t.namespace, "validationActions": ["Deny"]},
    });
    t.kubectl(&["create", "-f", &t.manifest([policy, binding])]).success();
    let edit = json!({"spec": {"template": {"metadata": {"labels": {"probe": "1"}}}}});
    wait_until("the policy to apply", || {
        t.try_request("PATCH", &format!("{WEB}?dryRun=All"), &edit).is_err()
    });

    t.edit(APP, "LEVEL", "2");
    wait_status(&t, WEB, "held/WriteFailed");
    assert!(t.freshen(&["explain", WEB]).success().contains("change freeze"));
    t.kubectl(&["delete", "validatingadmissionpolicybinding", &t.namespace]).success();
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
}
