//! What the commands show of `freshen.dev/after`, waves and shared sources, and the order that `restart` keeps.

use crate::commands::{json, wait_status};
use crate::support::*;
use crate::{APP, WEB, app, web};

const AFTER: &str = "freshen.dev/after";
const WAVE: &str = "freshen.dev/wave";

fn reader(name: &str) -> Object {
    deployment(name).auto().env_from(APP)
}

fn field_of_each<'a>(entries: &'a Value, field: &str) -> Vec<&'a str> {
    items(entries).iter().map(|entry| text(&entry[field])).collect()
}

#[track_caller]
fn assert_has_line(output: &str, parts: &[&str]) {
    let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
    assert!(output.lines().any(has_all), "no line has {parts:?} in:\n{output}");
}

/// `web` follows `db`, `api` is in the next wave, and `other` reads another source. The operator is down.
fn ordered_shop() -> Scope {
    let t = Scope::new();
    let mut operator = t.operator().start();
    t.create(app("1"));
    t.create(configmap("other", &[("LEVEL", "1")]));
    t.deploy_tracked(statefulset("db").auto().env_from(APP).annotation("freshen.dev/canary", "true"));
    t.deploy_tracked(web().annotation(AFTER, "sts/db, deploy/other").annotation("freshen.dev/bake", "2m"));
    t.deploy_tracked(reader("api").annotation(WAVE, "1").label("tier", "back"));
    t.deploy_tracked(deployment("other").auto().env_from("configmap/other"));
    operator.kill();
    t
}

#[test]
fn status_explain_and_plan_show_the_order_while_the_operator_is_down() {
    let t = ordered_shop();
    let file = t.manifest([app("2")]);
    assert_eq!(field_of_each(&json(&t, &["plan", "-f", &file]), "name"), ["db", "web", "api"]);
    let narrowed = json(&t, &["plan", "-f", &file, "-l", "tier=back"]);
    assert_eq!(field_of_each(&narrowed, "name"), ["api"]);
    assert_eq!(field_of_each(&narrowed[0]["waitsFor"], "name"), ["web", "db"]);
    assert_has_line(&t.freshen(&["plan", "-f", &file]).success(), &["deployment/api", "wave 1", "(wave 0)"]);
    assert_eq!(json(&t, &["status", WEB])[0]["waitsFor"], json!([]));

    t.edit(APP, "LEVEL", "2");
    t.edit("configmap/other", "LEVEL", "2");
    let row = &json(&t, &["status", WEB])[0];
    let after = ["sts/db", "deploy/other"];
    assert_eq!(
        row["order"],
        json!({"wave": 0, "after": after, "canary": null, "bake": "2m", "unreadable": false})
    );
    assert_eq!(field_of_each(&row["waitsFor"], "name"), ["db"]);
    assert_eq!(row["waitsFor"][0]["reason"], "After");
    assert_has_line(&t.freshen(&["status"]).success(), &["statefulset/db", "preferred as canary"]);
    let explained = t.freshen(&["explain", "deploy/api"]).success();
    assert_has_line(&explained, &["Order:", "wave 1"]);
    assert_has_line(&explained, &["Waits for:", "deployment/web (wave 0), statefulset/db (wave 0)"]);

    t.freshen(&["approve", "deploy/api"]).success();
    assert_eq!(json(&t, &["status", "deploy/api"])[0]["waitsFor"], json!([]));
}

#[test]
fn the_operators_holds_and_the_commands_name_the_same_workload_during_its_bake() {
    let t = ordered_shop();
    t.annotate("statefulset/db", "freshen.dev/bake", "1h");
    let _operator = t.operator().start();
    t.edit(APP, "LEVEL", "2");
    wait_status(&t, "sts/db", "rolling/Baking");
    wait_status(&t, WEB, "waiting/After");
    wait_status(&t, "deploy/api", "waiting/Wave");
    let table = t.freshen(&["status"]).success();
    assert_has_line(&table, &[WEB, "After", "bake 2m", "statefulset/db"]);
    assert_has_line(&table, &["deployment/api", "Wave", "statefulset/db (wave 0)"]);
}

#[test]
fn a_workload_waits_until_the_restart_before_it_has_ended_well() {
    let t = Scope::new();
    let mut operator = t.operator().start();
    t.create(app("1"));
    t.deploy_tracked(reader("first").annotation(WAVE, "-1"));
    t.deploy_tracked(web().annotation("freshen.dev/paused", "true"));
    t.edit(APP, "LEVEL", "crash");
    t.wait_starts("first", 2);
    assert_eq!(field_of_each(&json(&t, &["status", WEB])[0]["waitsFor"], "name"), ["first"]);

    t.edit(APP, "LEVEL", "2");
    t.freshen(&["wait", "deploy/first"]).success();
    operator.kill();
    assert_eq!(json(&t, &["status", WEB])[0]["waitsFor"], json!([]));
}

#[test]
fn a_long_list_of_earlier_workloads_is_cut_and_says_so() {
    let t = Scope::new();
    let mut operator = t.operator().start();
    t.create(app("1"));
    let earlier: Vec<_> = (0..51).map(|n| t.create(reader(&format!("d{n}")))).collect();
    t.deploy_tracked(web().annotation(WAVE, "1"));
    for target in &earlier {
        t.wait_rolled_out(target);
        t.wait_record(target);
    }
    operator.kill();
    t.edit(APP, "LEVEL", "2");
    let row = &json(&t, &["status", WEB])[0];
    assert_eq!((items(&row["waitsFor"]).len(), &row["waitsForMore"]), (50, &json!(true)));
}

#[test]
fn check_finds_an_order_that_cannot_be_kept_on_a_cluster_and_in_files() {
    let t = Scope::new();
    let objects = [
        app("1"),
        reader("a").annotation(AFTER, "deploy/b"),
        reader("b").annotation(AFTER, "deploy/a"),
        reader("late").annotation(WAVE, "2"),
        deployment("off").annotation("freshen.dev/auto", "false"),
        web().annotation(AFTER, "deploy/late deploy/off sts/typo deplyo/a"),
    ];
    for object in objects.clone() {
        t.create(object);
    }
    let file = t.manifest(objects);
    for arguments in [&["check"][..], &["check", "deploy/a", WEB], &["check", "-f", &file]] {
        let output = t.freshen(arguments);
        assert_eq!(output.code, Some(1), "{output:?}");
        assert_has_line(&output.stdout, &["cycle (deployment/a after deployment/b after deployment/a)"]);
        assert_has_line(&output.stdout, &[WEB, "deployment/late, which is in the later wave 2"]);
        assert_has_line(&output.stdout, &[WEB, "deployment/off, which is not tracked"]);
        assert_has_line(&output.stdout, &[WEB, "deplyo/a, which is of no kind"]);
        let absence = if arguments.contains(&"-f") { "is not in the files" } else { "does not exist" };
        assert_has_line(&output.stdout, &[WEB, "sts/typo", absence]);
    }
    t.freshen(&["check", "deploy/late"]).success();
    assert_has_line(&t.freshen(&["explain", "deploy/a"]).success(), &["Warning:", "forms a cycle"]);

    // A caller who may read only that workload cannot tell that a name is wrong.
    t.grant(
        "viewer",
        json!([{"apiGroups": ["", "apps"], "resources": ["configmaps", "deployments"], "verbs": ["get"]}]),
    );
    let config = t.cluster.kubeconfig_as("viewer", &t.namespace);
    wait_until("the check to pass", || {
        let output = t.freshen(&["check", "deploy/a", "--kubeconfig", config.to_str().unwrap()]);
        output.code == Some(0) && output.stderr.contains("deploy/b, which is not checked")
    });
}

#[test]
fn check_of_standard_input_finds_a_rollout_as_its_deployment_and_passes_a_name_that_may_be_elsewhere() {
    let t = Scope::new();
    let rollout = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout",
        "metadata": {"name": "canary", "annotations": {WAVE: "1"}},
        "spec": {"workloadRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "api"}},
    });
    let check = |follower: Object| {
        let file = t.manifest([rollout.clone(), reader("api").0, deployment("plain").0, follower.0]);
        let script = format!("{} check -f - < {file}", freshen_binary().display());
        t.spawn(&mut t.command("/bin/sh".as_ref(), &["-c", &script])).finish()
    };
    let follower = web().annotation(AFTER, "rollout/canary, sts/db, deploy/plain");
    assert_has_line(&check(follower.clone()).stdout, &["deployment/api, which is in the later wave 1"]);
    let advice = check(follower.annotation(WAVE, "1")).success();
    assert_has_line(&advice, &["sts/db, which is not in the files"]);
    assert_has_line(&advice, &["deployment/plain, which nothing in the files opts in"]);
}

#[test]
fn check_suggests_an_order_for_a_shared_password_and_still_passes() {
    let t = Scope::new();
    let objects = [
        secret("db", &[("PASSWORD", "hunter2"), ("TOKEN", "1")]),
        statefulset("db").auto().env("secret/db", "PASSWORD"),
        deployment("web").auto().env_from("secret/db"),
        deployment("api").auto().env("secret/db", "TOKEN"),
    ];
    for object in objects.clone() {
        t.create(object);
    }
    let file = t.manifest(objects);
    for arguments in [&["check"][..], &["check", WEB], &["check", "-f", &file]] {
        let checked = t.freshen(&[arguments, &["-o", "json"]].concat());
        let suggestions: Vec<_> = checked.stderr.lines().filter(|line| line.contains("suggestion")).collect();
        assert!(
            matches!(suggestions[..], [only] if only.contains(WEB) && only.ends_with("add freshen.dev/after: statefulset/db")),
            "{checked:?}"
        );
        assert_eq!(checked.success().trim(), "[]");
    }
    t.annotate(WEB, AFTER, "statefulset/db");
    assert_eq!(t.freshen(&["check"]).success(), "");
}

#[test]
fn check_of_all_namespaces_suggests_sharing_the_copies_that_are_alike() {
    let cluster = Cluster::start(&[]);
    let scopes = [(); 3].map(|()| Scope::on(&cluster));
    for t in &scopes {
        t.create(secret("tls", &[("KEY", "hunter2")]));
        t.create(app(&t.namespace));
        t.create(web().env_from("secret/tls").mount("configmap/kube-root-ca.crt", &[]));
        t.wait_rolled_out(WEB);
    }
    let t = &scopes[0];
    let output = t.freshen(&["check", "-A"]).success();
    assert_has_line(&output, &["3 namespaces", "--shared-sources secret/tls"]);
    assert!(output.lines().count() == 2 && !output.contains("hunter2"), "{output}");
    t.edit("secret/tls", "KEY", "other");
    assert_eq!(t.freshen(&["check", "-A"]).success(), "");
}

#[test]
fn the_readers_of_a_shared_source_wait_across_namespaces_and_are_not_advised_to_share_it() {
    let cluster = Cluster::start(&[]);
    let scopes = [(); 3].map(|()| Scope::on(&cluster));
    let [dev, other, prod] = &scopes;
    prod.annotate(&format!("namespace/{}", prod.namespace), WAVE, "1");
    let mut operator = dev.operator().without("--namespaces").flag("--shared-sources", APP).start();
    for t in &scopes {
        t.create(app("1"));
        t.deploy_tracked(web());
    }
    operator.kill();
    assert_eq!(dev.freshen(&["check", "-A"]).success(), "");

    dev.edit(APP, "LEVEL", "2");
    other.edit(APP, "LEVEL", "another change");
    let planned = json(prod, &["plan", "-f", &prod.manifest([app("2")])]);
    assert_eq!(field_of_each(&planned[0]["waitsFor"], "namespace"), [&dev.namespace]);
    prod.edit(APP, "LEVEL", "2");
    let expected = format!("deployment/web in {} (wave 0)", dev.namespace);
    assert_has_line(&prod.freshen(&["explain", WEB]).success(), &["Waits for:", &expected]);
}

#[test]
fn restart_keeps_the_order_typed_and_within_a_target_that_of_the_annotations() {
    let t = Scope::new();
    t.deploy(deployment("a").annotation(WAVE, "1"));
    t.deploy(deployment("b").annotation(AFTER, "deploy/c"));
    t.deploy(deployment("c"));
    t.deploy(statefulset("db"));
    let turns = |targets: &[&str]| {
        let output = t.freshen(&[&["restart", "--dry-run"], targets].concat()).success();
        output.lines().map(|line| line.split(['/', ':']).nth(1).unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(turns(&["sts/db", "deploy/b", "deploy/a", "deploy/c", "deploy/b"]), "db b a c");
    assert_eq!(turns(&["sts,deploy"]), "db c b a");
    assert_eq!(turns(&["-l", "!absent"]), "c db b a");

    t.freshen(&["restart", "sts/db", "deploy/a", "--poll-interval", "50ms"]).success();
    assert!(t.starts("db")[1].at < t.starts("a")[1].at);
}
