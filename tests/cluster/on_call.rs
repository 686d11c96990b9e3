//! What the person on call, the app team and the pipeline ask: `history`, `scan`, `plan --check` and `wait -f`.

use crate::commands::{json, status, wait_status};
use crate::support::*;
use crate::{APP, WEB, app, running_web, running_web_with, web};

/// `managedFields` and a container's start have whole seconds.
fn wait_for_the_next_second() {
    let second = jiff::Timestamp::now().as_second();
    wait_until("the next second", || jiff::Timestamp::now().as_second() > second);
}

fn edit_as(t: &Scope, manager: &str, value: &str) {
    t.patch(&format!("{APP}?fieldManager={manager}"), json!({"data": {"LEVEL": value}}));
}

#[test]
fn a_halted_change_shows_what_changed_who_wrote_it_and_the_way_back() {
    let (t, operator) = running_web_with(&[("--bake", "1s"), ("--log-format", "json")]);
    t.deploy_tracked(deployment("api").auto().env_from(APP).replicas(2));
    t.deploy_tracked(deployment("worker").auto().env_from(APP).replicas(2));
    edit_as(&t, "flux", "2");
    t.freshen(&["wait", APP]).success();
    wait_for_the_next_second();
    t.kubectl(&["rollout", "restart", "deployment/api"]).success();
    t.wait_rolled_out("deployment/api");
    wait_for_the_next_second();
    edit_as(&t, "alice", "crash");
    wait_status(&t, "deployment/api", "held/Halted");

    let story = |target| {
        let line = |row: &Value| {
            let edit = &row["changes"][0];
            format!("{} {} {} {}", edit["keys"][0], edit["managers"][0], row["action"], row["result"])
                .replace('"', "")
        };
        items(&json(&t, &["history", target])).iter().map(line).collect::<Vec<_>>()
    };
    assert_eq!(story(WEB), ["LEVEL flux restart succeeded", "LEVEL alice restart failed"]);
    assert_eq!(
        story("deployment/api"),
        ["LEVEL flux restart succeeded", "null null restartByHand null", "LEVEL alice null held"]
    );
    assert_eq!(items(&json(&t, &["history", APP])).len(), 6);
    assert_eq!(json(&t, &["history", "--since", "2999-01-01"]), json!([]));
    let logged: Value = serde_json::from_str(&operator.wait_log(&["alice", "Halted"])).unwrap();
    assert_eq!((text(&logged["change"]), text(&logged["writers"])), ("configmap/app (LEVEL)", "alice"));

    assert_eq!(json(&t, &["status", WEB])[0]["pods"], json!({"desired": 1, "ready": 1, "updated": 1}));
    assert_eq!(
        json(&t, &["status", "deploy/api"])[0]["pods"],
        json!({"desired": 2, "ready": 2, "updated": 0})
    );
    let pods = t.pods("web");
    let newest = pods.iter().max_by_key(|pod| text(&pod["metadata"]["creationTimestamp"])).unwrap();
    let explained = t.freshen(&["explain", "pod", text(&newest["metadata"]["name"])]).success();
    for part in [
        "deployment/web in",
        "written by alice",
        "after freshen's restart",
        "configmap/app (LEVEL)",
        "Way back:",
    ] {
        assert!(explained.contains(part), "{part}: {explained}");
    }

    // The halted workloads' pods are stale on purpose.
    let scanned = t.freshen(&["scan", "deploy/api"]);
    assert!(
        scanned.stdout.contains("the workload is held (Halted)") && !scanned.stderr.contains("--stale"),
        "{scanned:?}"
    );
    let renewed = t.freshen(&["restart", "--stale"]);
    assert_eq!((renewed.code, renewed.stdout.as_str()), (Some(1), ""), "{renewed:?}");
    assert!(renewed.stderr.contains("deployment/api is left to the operator"), "{renewed:?}");
    assert!(!t.started_with("api", "LEVEL").contains(&"crash".into()));
    assert!(t.freshen(&["restart", "deploy/api", "--dry-run"]).stderr.contains("is held as Halted"));

    edit_as(&t, "flux", "2");
    wait_status(&t, "deployment/api", "fresh/UpToDate");
    assert!(t.freshen(&["history", "deploy/api"]).success().contains("reverted (it was Halted until then)"));
}

#[test]
fn a_mistyped_namespace_or_source_is_named_and_gives_no_all_clear() {
    let t = Scope::new();
    let file = t.manifest([app("1")]);
    let in_no_namespace: [(&[&str], i32); 7] = [
        (&["status"], 0),
        (&["sources"], 0),
        (&["history"], 1),
        (&["wait", "-f", &file], 1),
        (&["scan"], 1),
        (&["restart", "--stale"], 1),
        (&["restart", "deployments"], 1),
    ];
    for (arguments, code) in in_no_namespace {
        let output = t.freshen(&[arguments, &["-n", "shpo"]].concat());
        assert!(
            output.code == Some(code) && output.stderr.contains("namespace shpo does not exist"),
            "{output:?}"
        );
    }
    for command in
        ["status", "sources", "explain", "history", "diff", "approve", "rollback", "wait", "scan", "restart"]
    {
        let output = t.freshen(&[command, "cm/chekout"]);
        assert!(output.stderr.contains("configmap/chekout does not exist"), "{command}: {output:?}");
    }
    let planned = t.freshen(&["plan", "--check", "-f", &file, "-n", "shpo"]);
    assert!(planned.stderr.contains("would create configmap/app in shpo"), "{planned:?}");
}

#[test]
fn status_names_the_quiet_time_a_pause_and_an_operator_that_is_gone() {
    let t = Scope::new();
    let mut operator = t.operator().flag("--settle", "1h").arg("--leader-elect").start();
    t.create(app("1"));
    t.deploy_tracked(web());
    t.edit(APP, "LEVEL", "2");
    assert_eq!(status(&t, WEB), "waiting/Settling");

    let namespace = format!("namespace/{}", t.namespace);
    t.annotate(&namespace, "freshen.dev/paused-reason", "sale");
    t.annotate(&namespace, "freshen.dev/paused", "2999-01-01");
    assert_eq!(status(&t, WEB), "held/Paused");
    let said = t.freshen(&["status"]).stderr;
    assert!(
        said.contains("all restarts are paused until 2999-01-01T00:00:00Z (sale)") && !said.contains("Lease"),
        "{said}"
    );

    t.annotate(&namespace, "freshen.dev/paused", "04.01.2999");
    assert!(
        t.freshen(&["status"]).stderr.contains("paused with no end, since freshen.dev/paused is neither")
    );

    operator.terminate();
    assert!(t.freshen(&["status"]).stderr.contains("no operator holds the Lease"));
}

#[test]
fn scan_finds_the_pods_from_before_an_edit_and_restart_renews_only_those() {
    let t = Scope::new();
    t.create(configmap("app", &[("LEVEL", "1"), ("PORT", "80")]));
    t.deploy(deployment("web").env_from(APP));
    t.deploy(deployment("api").env(APP, "PORT"));
    t.deploy(deployment("bare"));
    wait_for_the_next_second();
    edit_as(&t, "alice", "2");
    t.patch(&format!("{APP}?fieldManager=labeller"), json!({"metadata": {"labels": {"team": "a"}}}));
    t.deploy(deployment("young").env_from(APP));

    let stale = || {
        let rows = json(&t, &["scan"]);
        assert_eq!(items(&rows).len(), 4);
        items(&rows)
            .iter()
            .filter(|row| row["possiblyStale"] == true)
            .map(|row| text(&row["name"]).to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(stale(), ["web"]);
    assert!(t.freshen(&["scan"]).success().contains("1 of 1 possibly stale: configmap/app was written at"));
    t.freshen(&["restart", "--stale"]).success();
    assert_eq!(["web", "api", "young"].map(|app| t.starts(app).len()), [2, 1, 1]);
    assert_eq!((stale(), t.record(WEB)), (vec![], None));

    // A StatefulSet that this user may not list could be stale too.
    let resources = ["configmaps", "secrets", "deployments", "replicasets", "pods"];
    t.grant("team", json!([{"apiGroups": ["", "apps"], "resources": resources, "verbs": ["get", "list"]}]));
    let as_team = |targets: &[&str]| t.freshen(&[&["restart", "--stale", "--as", "team"], targets].concat());
    assert_eq!([as_team(&[]).code, as_team(&["deployments"]).code], [Some(1), Some(0)]);
}

#[test]
fn a_team_without_the_right_to_read_secrets_gets_their_part_from_the_record() {
    let t = Scope::new();
    let _operator = t.operator().start();
    t.create(app("1"));
    t.create(secret("db", &[("PASSWORD", "1")]));
    t.deploy_tracked(web().env_from("secret/db"));
    let resources = ["configmaps", "deployments", "pods"];
    t.grant("viewer", json!([{"apiGroups": ["", "apps"], "resources": resources, "verbs": ["get", "list"]}]));
    let as_viewer = |arguments: &[&str]| t.freshen(&[arguments, &["--as", "viewer"]].concat());

    t.edit(APP, "LEVEL", "2");
    let waited = as_viewer(&["wait", APP]);
    assert!(waited.stderr.contains("you may not read secret/db"), "{waited:?}");
    waited.success();
    assert_eq!(t.started_with("web", "LEVEL"), ["1", "2"]);
    assert_eq!(as_viewer(&["wait", "secret/db"]).code, Some(1));
    let unjudged = as_viewer(&["restart", "--stale"]);
    assert!(unjudged.code == Some(1) && unjudged.stderr.contains("not read enough to tell"), "{unjudged:?}");
    assert!(t.freshen(&["status", "--as", "nobody"]).stderr.contains("cannot list deployments"));

    t.annotate(WEB, "freshen.dev/paused", "true");
    t.edit("secret/db", "PASSWORD", "2");
    t.wait_event(WEB, "Paused");
    let row = wait_for("the record to have the hold", || {
        let rows: Value = serde_json::from_str(&as_viewer(&["status", "-o", "json"]).success()).unwrap();
        if rows[0]["reason"] == "Paused" { Ok(rows[0].clone()) } else { Err(rows.to_string()) }
    });
    assert_eq!(
        (&row["changes"][0]["keys"], &row["fromRecord"]),
        (&json!(["PASSWORD"]), &json!(["secret/db"]))
    );
}

#[test]
fn a_pipeline_is_stopped_before_a_bad_apply_and_waits_for_a_good_one() {
    let (t, _operator) = running_web();
    let source = |data: &[(&str, &str)]| t.manifest([configmap("conf", data)]);
    t.kubectl(&["apply", "-f", &source(&[("PORT", "80"), ("a.json", "{}")])]).success();
    t.deploy_tracked(deployment("api").auto().env("configmap/conf", "PORT").mount("configmap/conf", &[]));
    t.deploy(deployment("plain").env("configmap/conf", "PORT"));

    for bad in [source(&[("a.json", "{}")]), source(&[("PORT", "80"), ("a.json", "{")])] {
        assert_eq!(
            [&[][..], &["--check"]].map(|flag| t.freshen(&[&["plan", "-f", &bad], flag].concat()).code),
            [Some(0), Some(1)]
        );
    }
    let unread_by_plain = t.freshen(&["plan", "--check", "-f", &source(&[("PORT", "80"), ("a.json", "[]")])]);
    assert_eq!((unread_by_plain.code, unread_by_plain.stderr.as_str()), (Some(0), ""));

    let good = source(&[("PORT", "81"), ("a.json", "{}")]);
    let stays_stale = "deployment/plain in";
    assert!(t.freshen(&["plan", "--check", "-f", &good]).stderr.contains(stays_stale));
    let not_applied = "check that the file was applied";
    for (file, key) in [(&source(&[("PORT", "80")]), "a.json"), (&good, "PORT")] {
        let said = t.freshen(&["wait", "-f", file]).stderr;
        assert!(said.contains(&format!("configmap/conf ({key})")) && said.contains(not_applied), "{said}");
    }
    t.kubectl(&["apply", "-f", &good]).success();
    let waited = t.freshen(&["wait", "-f", &good]);
    assert_eq!((waited.code, waited.stderr.matches(stays_stale).count()), (Some(0), 1), "{waited:?}");
    assert!(!waited.stdout.contains("deployment/web") && !waited.stderr.contains(not_applied));
    assert!(t.serving("api")[0].values.values().any(|value| value == "81"));
}

#[test]
fn plan_and_explain_tell_a_reload_from_a_restart() {
    let t = Scope::new();
    let recipes =
        t.cluster.temp_file("recipes.yaml", json!([{"name": "nginx", "exec": ["nginx", "-s", "reload"]}]));
    let _operator = t.operator().flag("--reload-recipes", recipes.to_str().unwrap()).start();
    t.create(configmap("app", &[("LEVEL", "1"), ("site.conf", "a")]));
    let proxy = deployment("proxy").auto().env(APP, "LEVEL").mount(APP, &["site.conf"]);
    t.deploy_tracked(
        proxy.annotation("freshen.dev/reload", "nginx").annotation("freshen.dev/strategy", "notify"),
    );

    let planned = |level, conf| {
        json(&t, &["plan", "-f", &t.manifest([configmap("app", &[("LEVEL", level), ("site.conf", conf)])])])
    };
    assert_eq!(planned("1", "b")[0]["method"], "reload");
    let both = planned("2", "b");
    assert_eq!(both[0]["method"], "restart");
    assert!(text(&both[0]["whyNotReload"]).starts_with("key LEVEL of configmap/app is read through env"));
    t.edit(APP, "site.conf", "b");
    assert_eq!(json(&t, &["explain", "deploy/proxy"])[0]["method"], "reload");
}

/// What `freshen` draws on a terminal of 120 columns. `script` gives it one.
fn on_terminal(t: &Scope, arguments: &str, variables: &[(&str, &str)]) -> String {
    let line = format!("stty cols 120 rows 40; {} {arguments}", freshen_binary().display());
    let mut command = t.command("script".as_ref(), &["--quiet", "--return", "--command", &line, "/dev/null"]);
    t.spawn(command.env("TERM", "xterm").envs(variables.iter().copied())).finish().success()
}

#[test]
fn a_terminal_gets_bars_in_colour_unless_that_is_declined_and_a_pipe_gets_plain_lines() {
    const GREEN: &str = "\x1b[32m";
    let (t, _operator) = running_web();
    let node = t.add_node(&[]);
    t.deploy_tracked(
        deployment("api")
            .auto()
            .env_from(APP)
            .replicas(2)
            .annotation("freshen.dev/wave", "1")
            .on_nodes_of(&t),
    );
    t.add_node(&[]);
    t.edit(APP, "LEVEL", "2");

    let waited = on_terminal(&t, "wait", &[]);
    for part in ["configmap/app (LEVEL): ", "wave 1", "2/2", "2 of 2 done", "█", GREEN] {
        assert!(waited.contains(part), "{part}: {waited}");
    }
    let restarted = on_terminal(&t, "restart deploy/api", &[("NO_COLOR", "1")]);
    assert!(
        restarted.contains("█") && restarted.contains("1 of 1 done") && !restarted.contains(GREEN),
        "{restarted}"
    );
    let drained = on_terminal(&t, &format!("drain {node}"), &[]);
    assert!(drained.contains(&format!("node/{node}: ")) && drained.contains("drained"), "{drained}");
    let piped = t.freshen(&["wait"]);
    assert!(piped.stdout.ends_with(": fresh\n") && !(piped.stdout + &piped.stderr).contains('\x1b'));
}
