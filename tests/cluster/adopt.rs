//! `freshen adopt`, with real Helm.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use crate::support::*;
use crate::{APP, WEB};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/chart");
const PLUGIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/plugins/adopt");

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn adopt(t: &Scope, helm: u8, line: &str) -> Output {
    t.freshen(&words(&format!("adopt --helm {} {line}", tool(&format!("helm{helm}")).display())))
}

fn new_path(t: &Scope) -> String {
    t.cluster.temp_path("chart").display().to_string()
}

fn apply(t: &Scope, objects: impl IntoIterator<Item = Object>) {
    t.kubectl(&["apply", "--validate=false", "-f", &t.manifest(objects)]).success();
}

fn records(t: &Scope) -> Vec<String> {
    let records = t.list("secret/?labelSelector=owner%3Dhelm");
    records.iter().map(|record| text(&record["metadata"]["labels"]["status"]).into()).collect()
}

#[track_caller]
fn assert_refused(output: &Output, phrases: &[&str]) {
    assert_eq!(output.code, Some(1), "{output:?}");
    for phrase in phrases {
        assert!(output.stderr.contains(phrase), "no {phrase:?} in {output:?}");
    }
}

fn rewrite(path: &str, from: &str, to: &str) {
    let before = fs::read_to_string(path).unwrap();
    assert!(before.contains(from), "{before}");
    fs::write(path, before.replace(from, to)).unwrap();
}

#[test]
fn a_helm_4_upgrade_after_adoption_changes_and_removes_keys_and_restarts_nothing() {
    for helm in [3, 4] {
        let (t, odd) =
            (Scope::new(), ["{{{ .a }}", "no", "1:30", "0o7", "<no value>", "a\n---\n\t{{b}}\n", " a\n\n"]);
        let data = odd.iter().enumerate().map(|(n, value)| (format!("k{n}"), *value)).collect::<Value>();
        let objects = [
            configmap("app", &[("LEVEL", "one"), ("OLD", "gone")]),
            configmap("odd", &[]).set("/data", data.clone()),
            secret("db", &[("password", "hunter2")]),
            deployment("web").env_from(APP),
            statefulset("db").push(
                "/spec/volumeClaimTemplates",
                json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}}),
            ).replicas(0),
        ];
        apply(&t, objects.map(|object| object.label("app", "web")));
        let stamp = json!({"spec": {"template": {"metadata": {"annotations": {CHECKSUM: "1"}}}}});
        t.patch(&format!("{WEB}?fieldManager=freshen"), stamp);
        t.wait_rolled_out(WEB);
        let (template, chart) = (t.get(WEB)["spec"]["template"].clone(), new_path(&t));
        let line = format!("-l app=web --name shop --output {chart} --debug");

        let output = adopt(&t, helm, &line);
        assert!(output.stderr.contains("secret-db.yaml holds Secret data"), "{output:?}");
        let shown = output.success();
        assert!(
            shown.contains("a controller owns it") && shown.contains("password: \"(hidden)\""),
            "{shown}"
        );
        let mode = fs::metadata(format!("{chart}/templates/secret-db.yaml")).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
        let written = fs::read_to_string(format!("{chart}/templates/deployment-web.yaml")).unwrap();
        assert!(
            ["checksum", "status", "uid", "last-applied"].iter().all(|it| !written.contains(it)),
            "{written}"
        );
        adopt(&t, helm, &line).success();
        assert_eq!(records(&t), ["deployed"]);

        rewrite(&format!("{chart}/templates/configmap-app.yaml"), "one\n  OLD: gone", "two");
        t.helm(4, &["upgrade", "shop", &chart, "--server-side=true"]).success();
        assert_eq!(t.get(APP)["data"], json!({"LEVEL": "two"}));
        assert_eq!(t.get("configmap/odd")["data"], data);
        assert_eq!(t.get(WEB)["spec"]["template"], template);
    }
}

#[test]
fn every_problem_is_listed_before_anything_is_written() {
    let t = Scope::new();
    t.create(configmap("app", &[]));
    t.create(configmap("theirs", &[]).annotation("meta.helm.sh/release-name", "other"));
    t.create(secret("db", &[("password", "hunter2")]));
    t.grant(
        "reader",
        json!([{"apiGroups": [""], "resources": ["configmaps", "secrets"], "verbs": ["get", "list"]}]),
    );
    let (chart, before) = (new_path(&t), t.get(APP));
    let line = format!("cm:app,ConfigMap/theirs cm:gone --name shop -o {chart}");
    let reader = t.cluster.kubeconfig_as("reader", &t.namespace);

    let output = adopt(&t, 4, &format!("{line} nonsense:x -l a=b --kubeconfig {}", reader.display()));
    let phrases = [
        "--ignore-missing",
        "--take-ownership",
        "no such kind",
        "matches a=b",
        "cannot patch configmap/app",
        "cannot create secrets",
    ];
    assert_refused(&output, &phrases);
    let line = format!("{line} --ignore-missing --take-ownership");
    assert!(adopt(&t, 4, &format!("{line} --dry-run")).success().contains("it does not exist"));
    assert!(!Path::new(&chart).exists());

    fs::create_dir(&chart).unwrap();
    fs::write(format!("{chart}/Chart.yaml"), "mine").unwrap();
    assert_refused(&adopt(&t, 4, &line), &["Chart.yaml exists"]);
    assert_eq!((t.get(APP), records(&t).len()), (before, 0));
    for wrong in
        ["--name shop", "app --name shop", "cm:app", "cm:app --into shop", "cm:app --name shop --set a=b"]
    {
        assert_eq!(adopt(&t, 4, wrong).code, Some(2), "{wrong}");
    }

    fs::remove_file(format!("{chart}/Chart.yaml")).unwrap();
    adopt(&t, 4, &line).success();
    assert_eq!(t.get("configmap/theirs")["metadata"]["annotations"]["meta.helm.sh/release-name"], "shop");
    assert_refused(&adopt(&t, 4, &format!("secret:db --name shop -o {}", new_path(&t))), &["--into"]);
}

/// Text that gzip cannot shrink by more than a quarter, as with certificates or an archive.
fn incompressible(seed: u8, bytes: usize) -> String {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use sha2::{Digest, Sha256};
    let blocks = (0..bytes * 3 / 4 / 32).flat_map(|block| Sha256::digest(format!("{seed} {block}")));
    STANDARD.encode(blocks.collect::<Vec<u8>>())
}

#[test]
fn a_release_that_helm_could_not_store_is_refused_before_anything_is_written() {
    let t = Scope::new();
    for seed in 0..3 {
        t.create(configmap(&format!("large-{seed}"), &[("data", &incompressible(seed, 200_000))]));
    }
    let (chart, before) = (new_path(&t), t.list("configmap"));
    let line = format!("cm:large-0,cm:large-1,cm:large-2 --name shop -o {chart}");
    assert_refused(&adopt(&t, 4, &format!("{line} --dry-run")), &["the release is too large"]);
    assert_refused(&adopt(&t, 4, &line), &["the release is too large"]);
    let large = |all: &[Value]| {
        all.iter().filter(|object| object["data"]["data"].is_string()).cloned().collect::<Vec<_>>()
    };
    assert!(large(&t.list("configmap")) == large(&before) && !Path::new(&chart).exists());

    // Two of them fit, and then leave no room for the third.
    adopt(&t, 4, &format!("cm:large-0,cm:large-1 --name shop -o {chart}")).success();
    for helm in [3, 4] {
        let output = adopt(&t, helm, &format!("cm:large-2 --into shop --chart {chart} --dry-run"));
        assert_refused(&output, &["the release is too large"]);
    }
}

#[test]
fn a_quota_that_leaves_no_room_for_helms_record_stops_the_dry_run() {
    let t = Scope::new();
    t.create(configmap("app", &[]));
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"secrets": "0"}}});
    t.kubectl(&["create", "-f", &t.manifest([quota])]).success();
    let status = r#"{"status": {"hard": {"secrets": "0"}, "used": {"secrets": "0"}}}"#;
    t.kubectl(&["patch", "resourcequota/none", "--subresource=status", "--type=merge", "-p", status])
        .success();
    wait_until("the quota to refuse a Secret", || {
        t.kubectl(&["create", "secret", "generic", "probe", "--dry-run=server"]).code == Some(1)
    });
    let output = adopt(&t, 4, &format!("cm:app --name shop -o {} --dry-run", new_path(&t)));
    assert_refused(&output, &["Helm could not store the release", "quota"]);
}

#[test]
fn the_same_command_finishes_an_adoption_that_was_killed() {
    for helm in [3, 4] {
        let t = Scope::new();
        t.create(configmap("app", &[("LEVEL", "1")]));
        let uid = t.get(APP)["metadata"]["uid"].clone();
        // Helm stops short of marking its record as deployed.
        let proxy = Proxy::start(t.cluster.api.clone());
        proxy.inject("PUT", "secrets", Fault::Delay(Duration::from_secs(3600)));
        let config = t
            .cluster
            .temp_file("kubeconfig", kubeconfig(json!({"server": proxy.url}), json!({}), &t.namespace));
        let (pid, program) = (t.cluster.temp_path("pid"), tool(&format!("helm{helm}")));
        let script = format!("#!/bin/sh\necho $$ >{}\nexec {} \"$@\"\n", pid.display(), program.display());
        let wrapper = t.cluster.temp_file("helm", script);
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        let line = format!("cm:app --name shop -o {}", new_path(&t));
        let first = format!("adopt {line} --helm {} --kubeconfig {}", wrapper.display(), config.display());
        let mut run = t.spawn(&mut t.command(&freshen_binary(), &words(&first)));
        wait_until("Helm's last write", || !proxy.requests("PUT", "secrets").is_empty());
        run.0.kill();
        let kill = format!("kill -KILL {}", fs::read_to_string(pid).unwrap());
        t.spawn(&mut t.command(Path::new("sh"), &["-c", &kill])).finish().success();
        assert_eq!(records(&t), ["pending-install"]);

        adopt(&t, helm, &line).success();
        assert_eq!(records(&t), ["deployed"]);
        assert_eq!(t.get(APP)["metadata"]["uid"], uid);
    }
}

#[test]
fn into_keeps_the_values_and_a_rollback_keeps_what_was_adopted() {
    for helm in [3, 4] {
        let t = Scope::new();
        let chart = new_path(&t);
        fs::create_dir_all(format!("{chart}/templates")).unwrap();
        for file in ["Chart.yaml", "values.yaml", "templates/app.yaml"] {
            fs::copy(format!("{CHART}/{file}"), format!("{chart}/{file}")).unwrap();
        }
        t.helm(helm, &["install", "shop", &chart, "--set=level=7,image=v7"]).success();
        t.create(configmap("extra", &[("A", "1")]));
        let (template, line) =
            (t.get(WEB)["spec"]["template"].clone(), format!("cm:extra --into shop --chart {chart}"));

        let output = adopt(&t, helm, &line);
        assert!(output.code == Some(0) && output.stderr.contains("resource-policy: keep"), "{output:?}");
        assert_eq!((&t.get(APP)["data"]["LEVEL"], &t.get(WEB)["spec"]["template"]), (&json!("7"), &template));
        assert_eq!(records(&t), ["superseded", "deployed"]);
        t.helm(helm, &["rollback", "shop", "1"]).success();
        assert_eq!(t.get("configmap/extra")["data"]["A"], "1");

        fs::remove_file(format!("{chart}/templates/app.yaml")).unwrap();
        assert_refused(&adopt(&t, helm, &line), &["deployment/web is in the release but not in the chart"]);
    }
}

#[test]
fn an_existing_chart_is_adopted_into_only_if_no_pod_restarts() {
    for helm in [3, 4] {
        let t = Scope::new();
        let manifest =
            t.cluster.temp_file("app.yaml", t.helm(helm, &["template", CHART, "--set=image=v5"]).success());
        t.kubectl(&["apply", "--validate=false", "-f", manifest.to_str().unwrap()]).success();
        let (template, line) =
            (t.get(WEB)["spec"]["template"].clone(), format!("--name shop --chart {CHART}"));

        let output = adopt(&t, helm, &line);
        assert_refused(&output, &["--allow-restart"]);
        assert!(output.stdout.contains(r#"image: "v5" -> "v1""#), "{output:?}");
        adopt(&t, helm, &format!("{line} --allow-restart --dry-run")).success();
        let values = t.cluster.temp_file("values.yaml", "image: v5");
        adopt(&t, helm, &format!("{line} -f {} --set level=2", values.display())).success();
        assert_eq!((&t.get(APP)["data"]["LEVEL"], &t.get(WEB)["spec"]["template"]), (&json!("2"), &template));
    }
}

#[test]
fn an_immutable_field_that_differs_stops_the_adoption() {
    let t = Scope::new();
    t.create(configmap("app", &[("LEVEL", "9")]).set("/immutable", true));
    assert_refused(&adopt(&t, 3, &format!("--name shop --chart {CHART}")), &["configmap/app", "immutable"]);
    assert!(records(&t).is_empty() && t.list("deployment").is_empty());
}

#[test]
fn the_plugin_follows_helms_flags_and_leaves_an_autoscalers_count_alone() {
    for helm in [3, 4] {
        let (t, elsewhere) = (Scope::new(), Scope::new());
        t.create(deployment("web").replicas(2));
        t.create(json!({
            "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"},
            "spec": {"minReplicas": 2, "maxReplicas": 5, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}},
        }));
        // Only the context that the flag names leads anywhere.
        let mut config: Value = serde_json::from_slice(&fs::read(&elsewhere.kubeconfig).unwrap()).unwrap();
        config["current-context"] = "none".into();
        let (config, chart, data) = (t.cluster.temp_file("kubeconfig", config), new_path(&t), new_path(&t));
        let path = format!("{}:/usr/bin:/bin", freshen_binary().parent().unwrap().display());
        let flags = format!("-n {} --kube-context test --kubeconfig {}", t.namespace, config.display());
        for line in [
            format!("plugin install {PLUGIN}"),
            format!("adopt deploy:web hpa:web --name shop -o {chart} {flags}"),
        ] {
            let mut command = elsewhere.command(&tool(&format!("helm{helm}")), &words(&line));
            t.spawn(command.env("PATH", &path).env("HELM_DATA_HOME", &data)).finish().success();
        }
        assert_eq!(t.get(WEB)["spec"]["replicas"], 2);
        t.patch(
            &format!("{WEB}/scale?fieldManager=kube-controller-manager"),
            json!({"spec": {"replicas": 3}}),
        );
        t.helm(helm, &["upgrade", "shop", &chart]).success();
        assert_eq!(t.get(WEB)["spec"]["replicas"], 3);
    }
}

#[test]
fn a_chart_does_not_overwrite_a_secret_unless_told_to_and_no_copy_of_one_is_printed() {
    let (t, chart) = (Scope::new(), tempfile::tempdir().unwrap());
    apply(&t, [secret("db", &[("password", "hunter2")]).annotation("kapp.k14s.io/original", "hunter2")]);
    let shown =
        adopt(&t, 4, &format!("secret/db --name shop -o {} --dry-run --debug", new_path(&t))).success();
    assert!(shown.contains("kapp.k14s.io/original") && !shown.contains("hunter2"), "{shown}");

    fs::create_dir(chart.path().join("templates")).unwrap();
    fs::write(chart.path().join("Chart.yaml"), "apiVersion: v2\nname: shop\nversion: 1.0.0").unwrap();
    fs::write(chart.path().join("templates/db.yaml"), secret("db", &[("password", "default")]).0.to_string())
        .unwrap();
    let (line, before) = (format!("--name shop --chart {}", chart.path().display()), t.get("secret/db"));
    assert_refused(&adopt(&t, 4, &line), &["data.password", "--overwrite-secrets"]);
    assert_eq!(t.get("secret/db"), before);
    adopt(&t, 4, &format!("{line} --overwrite-secrets")).success();
    assert_ne!(t.get("secret/db")["data"], before["data"]);
}
