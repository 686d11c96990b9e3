//! The shield, with the API server calling the real webhook for the pods of the real controllers.

use crate::commands::{json, wait_status};
use crate::support::*;
use crate::{APP, WEB, app, web};

const DB: &str = "secret/db";

fn shielded() -> (Scope, Operator) {
    let t = Scope::new();
    let operator = t.operator().flag("--bake", "1s").shield("configmaps,secrets").start();
    (t, operator)
}

/// Creates the workloads, and waits until all their pods read copies.
fn deploy_shielded(t: &Scope, workloads: impl IntoIterator<Item = Object>) {
    let targets: Vec<_> = workloads.into_iter().map(|workload| t.create(workload)).collect();
    for target in &targets {
        t.wait_shielded(target);
    }
}

/// What a command prints, with the namespace as `shop` and single spaces between columns.
#[track_caller]
fn output_of(t: &Scope, arguments: &[&str]) -> String {
    let printed = t.freshen(arguments).success().replace(&t.namespace, "shop");
    printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

type AddReference = fn(Object, &str) -> Object;

/// Each way to read a source. Every one has a ConfigMap and a Secret of its own, which are named after it.
const REFERENCES: [(&str, AddReference); 7] = [
    ("init-env", |workload, source| workload.env(source, "LEVEL")),
    ("init-volume", |workload, source| workload.mount(source, &[])),
    ("env", |workload, source| workload.env(source, "LEVEL")),
    ("env-from", |workload, source| workload.env_from(source)),
    ("volume", |workload, source| workload.mount(source, &["LEVEL"])),
    ("sub-path", |workload, source| workload.mount_sub_path(source, "LEVEL")),
    ("projected", |workload, source| workload.mount_projected(source, &[])),
];

fn with_every_reference(mut workload: Object) -> Object {
    for (name, add) in REFERENCES {
        if name == "env" {
            workload = workload.in_init_container();
        }
        for kind in ["configmap", "secret"] {
            workload = add(workload, &format!("{kind}/{name}"));
        }
    }
    workload
}

#[test]
fn a_held_change_reaches_no_new_pod_of_any_controller_through_any_reference() {
    let (t, _operator) = shielded();
    let mut sources = Vec::new();
    for (name, _) in REFERENCES {
        sources.push(t.create(configmap(name, &[("LEVEL", "1")])));
        sources.push(t.create(secret(name, &[("LEVEL", "1")])));
    }
    let held = |workload: Object| workload.auto().annotation("freshen.dev/paused", "true");
    let workloads = [deployment("web"), statefulset("db"), daemonset("agent"), replicaset("set")];
    deploy_shielded(&t, workloads.map(with_every_reference).map(held));
    let job_spec = with_every_reference(job("report")).0["spec"].take();
    let cron_job = crate::pod_by_pod::cron_job("report").set("/spec/jobTemplate/spec", job_spec);
    let cron_job = t.create(held(cron_job).strategy("rerun"));
    wait_until("the CronJob's copies", || {
        let revision = &t.wait_record(&cron_job)["shield"]["revisions"][0];
        revision.is_object() && revision["bindAt"].is_null()
    });

    for source in &sources {
        t.edit(source, "LEVEL", "2");
    }
    t.wait_event(WEB, "Paused");
    for app in ["web", "db", "agent", "set"] {
        let starts = t.starts(app).len();
        let pod = text(&t.pods(app)[0]["metadata"]["name"]).to_owned();
        t.restart_container(&pod);
        t.evict(&pod);
        t.wait_starts(app, starts + 2);
    }
    // The controller makes up at once for a run that it has missed.
    t.patch(&format!("{cron_job}/status"), json!({"status": {"lastScheduleTime": "2020-03-01T00:00:00Z"}}));
    t.wait_starts("report", 1);
    for start in t.all_starts() {
        assert_eq!(Vec::from_iter(start.values.values()), vec!["1"; sources.len()], "{start:?}");
    }

    t.annotate(WEB, "freshen.dev/paused", None);
    t.wait_serving("web", 1, "LEVEL", "2");
    assert_eq!(Vec::from_iter(t.serving("web")[0].values.values()), vec!["2"; sources.len()]);
    assert!(!t.get(WEB)["spec"].to_string().contains("-freshen-"), "the template names a copy");
}

#[test]
fn a_failed_restart_of_each_kind_is_taken_back_and_held_until_the_source_is_corrected() {
    let (t, _operator) = shielded();
    let workloads = [
        (deployment("web").replicas(2), WEB, "web", 2),
        (deployment("job").replicas(2).set("/spec/strategy/type", "Recreate"), "deployment/job", "job", 2),
        (statefulset("db").replicas(2), "statefulset/db", "db", 2),
        (daemonset("agent"), "daemonset/agent", "agent", 3),
    ];
    // Each has a source of its own, or only the canary would take the change.
    let source_of = |app: &str| format!("configmap/{app}");
    for (_, _, app, _) in &workloads {
        t.create(configmap(app, &[("LEVEL", "1")]));
    }
    deploy_shielded(&t, workloads.clone().map(|(object, _, app, _)| object.auto().env_from(&source_of(app))));

    for (_, _, app, _) in &workloads {
        t.edit(&source_of(app), "LEVEL", "crash");
    }
    for (_, target, app, pods) in &workloads {
        let event = t.wait_event(target, "RolledBack");
        assert!(event.note.contains("CrashLoopBackOff"), "{event:?}");
        t.wait_serving(app, *pods, "LEVEL", "1");
        wait_status(&t, target, "held/RolledBack");
        assert_eq!(t.get(&source_of(app))["data"]["LEVEL"], "crash");
    }

    for (_, _, app, _) in &workloads {
        t.edit(&source_of(app), "LEVEL", "2");
    }
    for (_, _, app, pods) in &workloads {
        t.wait_serving(app, *pods, "LEVEL", "2");
    }
}

#[test]
fn during_a_halt_the_commands_show_the_shield_and_a_drain_moves_shielded_pods() {
    let (t, mut operator) = shielded();
    let node = t.add_node(&[]);
    t.create(app("1"));
    let exposed = deployment("exposed").replicas(2).annotation("freshen.dev/shield", "false");
    t.deploy_tracked(exposed.auto().env_from(APP).on_nodes_of(&t));
    deploy_shielded(&t, [deployment("canary").auto().env_from(APP), web().replicas(2).on_nodes_of(&t)]);
    let second_node = t.add_node(&[]);
    t.edit(APP, "LEVEL", "crash");
    t.wait_event("deployment/canary", "RolledBack");
    t.wait_serving("canary", 1, "LEVEL", "1");
    wait_status(&t, WEB, "held/Halted");
    wait_status(&t, "deployment/exposed", "held/Halted");

    let counts: Value = items(&json(&t, &["status"])).iter().map(|row| row["shielded"].clone()).collect();
    assert_eq!(counts, json!([{"pods": 1, "of": 1}, null, {"pods": 2, "of": 2}]));
    let status = output_of(&t, &["status"]);
    let last_column: Vec<_> = status.lines().filter_map(|row| row.split(' ').next_back()).collect();
    assert_eq!(last_column, ["SHIELDED", "1/1", "-", "2/2"], "{status}");
    let explained = output_of(&t, &["explain", APP]);
    for line in [
        "Shielded: yes, new pods read copies of configmap/app; 2 of 2 pods read copies now",
        "Shielded: no, by freshen.dev/shield: false",
        "State: held (RolledBack)",
    ] {
        assert!(explained.contains(line), "{explained}");
    }

    let drained = t.freshen(&["drain", &node, "--timeout", "3s"]);
    let left: Vec<_> = drained.stderr.lines().filter(|line| line.contains(": leave: ")).collect();
    assert_eq!((drained.code, left.len()), (Some(1), 2), "{drained:?}");
    assert!(left.iter().all(|line| line.contains("exposed")), "{drained:?}");
    wait_until("the pods of web to move", || {
        t.pods("web").iter().filter(|pod| pod["spec"]["nodeName"] == second_node).count() == 2
    });
    t.wait_serving("web", 2, "LEVEL", "1");

    // With the operator down the webhook fails open, so a successor would read the bad value.
    operator.kill();
    let plan = output_of(&t, &["drain", &second_node, "--dry-run"]);
    assert_eq!(plan.matches("see that freshen is running").count(), 2, "{plan}");
    t.scale(WEB, 3);
    wait_until("a pod on the source itself", || t.started_with("web", "LEVEL").contains(&"crash".into()));
}

#[test]
fn an_undo_and_a_rollback_bring_the_earlier_values_back_and_an_approval_tries_again() {
    let (t, _operator) = shielded();
    t.create(app("1"));
    deploy_shielded(&t, [web(), statefulset("db").auto().env_from(APP)]);
    let refused = t.freshen(&["rollback", WEB]);
    assert!(refused.code == Some(1) && refused.stderr.contains("has no earlier values"), "{refused:?}");
    let wait_landed = |workload: &str| {
        t.wait_serving(workload.split_once('/').unwrap().1, 1, "LEVEL", "2");
        wait_status(&t, workload, "fresh/UpToDate");
    };
    let wait_taken_back = |workload: &str| {
        t.wait_serving(workload.split_once('/').unwrap().1, 1, "LEVEL", "1");
        wait_status(&t, workload, "held/RolledBack");
    };
    t.edit(APP, "LEVEL", "2");
    wait_landed(WEB);
    wait_landed("statefulset/db");

    t.kubectl(&["rollout", "undo", WEB]).success();
    wait_taken_back(WEB);
    assert_eq!(
        output_of(&t, &["approve", WEB]),
        "deployment/web in shop is approved for configmap/app (LEVEL)\n"
    );
    wait_landed(WEB);

    let returning = "in shop is returning to the earlier configmap/app";
    assert_eq!(output_of(&t, &["rollback", WEB]), format!("deployment/web {returning}\n"));
    wait_taken_back(WEB);
    let by_source = output_of(&t, &["rollback", APP]);
    assert!(
        by_source.contains("web in shop is left alone, since it does not run the current values"),
        "{by_source}"
    );
    assert!(by_source.contains(&format!("statefulset/db {returning}")), "{by_source}");
    wait_taken_back("statefulset/db");
    assert_eq!(t.get(APP)["data"]["LEVEL"], "2");

    let explained = output_of(&t, &["explain", "pod/db-0"]);
    assert!(explained.contains("after freshen's rollback at"), "{explained}");
    // freshen's own labels and annotations on the copies are no mistakes.
    t.freshen(&["check"]).success();

    t.edit(APP, "LEVEL", "1");
    wait_status(&t, WEB, "fresh/UpToDate");
    let again = t.freshen(&["diff", APP, "--manifest"]);
    assert!(again.stdout.is_empty() && again.stderr.contains("reverted already"), "{again:?}");
}

#[test]
fn a_stateful_set_whose_deploy_crashed_on_a_bad_value_takes_a_corrected_deploy_or_a_rollback() {
    let (t, _operator) = shielded();
    let db = "statefulset/db";
    t.create(app("1"));
    deploy_shielded(&t, [statefulset("db").replicas(2).auto().env_from(APP)]);
    t.wait_good_values(db);
    t.annotate(db, "freshen.dev/strategy", "notify");
    t.edit(APP, "LEVEL", "crash");
    t.set_image(db, "v2");
    let wait_for_crash = || {
        wait_until("the new pod to crash", || json!(t.pods("db")).to_string().contains("CrashLoopBackOff"))
    };
    wait_for_crash();

    t.edit(APP, "LEVEL", "2");
    t.set_image(db, "v3");
    assert!(t.wait_event(db, "PodDeleted").note.contains("db-1"));
    t.wait_serving("db", 2, "LEVEL", "2");
    wait_status(&t, db, "fresh/UpToDate");

    // The other way out is to keep the image, and return to the earlier values.
    wait_until("the corrected values to count as good", || {
        items(&t.wait_record(db)["shield"]["good"]).len() == 2
    });
    t.edit(APP, "LEVEL", "crash");
    t.set_image(db, "v4");
    wait_for_crash();
    t.freshen(&["rollback", db]).success();
    t.wait_serving("db", 2, "LEVEL", "2");
    wait_status(&t, db, "held/RolledBack");
    assert_eq!(t.lowest_ready("db", 2), 1);
}

#[test]
fn a_rollback_that_times_out_or_is_interrupted_leaves_no_request_behind() {
    let (t, mut operator) = shielded();
    t.create(app("1"));
    deploy_shielded(&t, [web(), deployment("worker").auto().env_from(APP)]);
    t.edit(APP, "LEVEL", "2");
    for name in ["web", "worker"] {
        t.wait_serving(name, 1, "LEVEL", "2");
        wait_status(&t, &format!("deployment/{name}"), "fresh/UpToDate");
    }
    operator.terminate();

    let has_request = || t.get(WEB)["metadata"]["annotations"]["freshen.dev/rollback"].is_string();
    let assert_withdrawn = |output: Output| {
        assert!(output.code == Some(1) && output.stderr.contains("the request is withdrawn"), "{output:?}");
        assert!(!has_request());
    };
    assert_withdrawn(t.freshen(&["rollback", WEB, "--timeout", "1s"]));
    for signal in ["INT", "TERM"] {
        let mut run = t.spawn(&mut t.command(&freshen_binary(), &["rollback", WEB, "--timeout", "0s"]));
        wait_until("the request", has_request);
        run.0.signal(signal);
        assert_withdrawn(run.finish());
    }

    let proxy = Proxy::start(t.cluster.api.clone());
    let config =
        t.cluster.temp_file("kubeconfig", kubeconfig(json!({"server": proxy.url}), json!({}), &t.namespace));
    let config = config.to_str().unwrap();
    proxy.inject_times(1, "PATCH", "deployments/web", Fault::Delay(std::time::Duration::from_secs(5)));
    let mut run = t.spawn(&mut t.command(&freshen_binary(), &["rollback", APP, "--kubeconfig", config]));
    wait_until("the first request", || !proxy.writes().is_empty());
    run.0.signal("INT");
    let output = run.finish();
    let not_asked = format!("deployment/worker in {} is not rolled back", t.namespace);
    assert!(output.stderr.contains(&not_asked), "{output:?}");
    assert_withdrawn(output);

    proxy.inject_times(1, "PATCH", "deployments/web", Fault::DropReply);
    assert_withdrawn(t.freshen(&["rollback", WEB, "--timeout", "1s", "--kubeconfig", config]));
}

#[test]
fn diff_shows_the_lines_of_a_config_map_and_only_the_keys_of_a_secret() {
    let (t, operator) = shielded();
    t.create(configmap("app", &[("app.conf", "port 80\nworkers 4\n"), ("LEVEL", "1")]).label("team", "blue"));
    t.create(secret("db", &[("PASSWORD", "old-hunter"), ("USER", "shop")]));
    deploy_shielded(&t, [web().mount(DB, &[]).strategy("notify")]);
    let same = t.freshen(&["diff", WEB]);
    assert!(same.stdout.is_empty() && same.stderr.contains("the pods run the current values"), "{same:?}");

    t.patch(APP, json!({"data": {"app.conf": "port 80\nworkers 8\n", "NEW": "on"}}));
    t.edit(DB, "PASSWORD", "new-hunter");
    t.wait_event(WEB, "Notify");
    let diff = t.freshen(&["diff", WEB]).success().replace(&t.namespace, "shop");
    insta::assert_snapshot!("diff", diff);

    let of_secret = t.freshen(&["diff", DB, "--manifest"]);
    assert!(of_secret.code == Some(1) && of_secret.stdout.is_empty(), "{of_secret:?}");
    let manifest = t.freshen(&["diff", WEB, "--manifest"]).success();
    for printed in [&manifest, &of_secret.stderr, &operator.log()] {
        // The last two are the values in base64.
        for value in ["hunter", "b2xkLWh1bnRlc", "bmV3LWh1bnRlc"] {
            assert!(!printed.contains(value), "{printed}");
        }
    }
    let earlier = json!({"app.conf": "port 80\nworkers 4\n", "LEVEL": "1"});
    let write = |verb, manifest| {
        t.kubectl(&[verb, "-f", &t.cluster.temp_file("app.yaml", manifest).to_string_lossy()]).success();
        t.get(APP)
    };
    let restored = write("replace", manifest);
    assert_eq!((&restored["data"], text(&restored["metadata"]["labels"]["team"])), (&earlier, "blue"));

    t.delete(APP);
    assert_eq!(write("create", t.freshen(&["diff", WEB, "--manifest"]).success())["data"], earlier);
}

#[test]
fn a_full_quota_gives_a_warning_and_blocks_neither_a_pod_nor_a_restart() {
    let (t, _operator) = shielded();
    t.create(secret("db", &[("PASSWORD", "1")]));
    let spec = json!({"hard": {"secrets": "1"}});
    let quota = t.create(
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full"}, "spec": spec}),
    );
    wait_until("the quota to be counted", || t.get(&quota)["status"]["used"]["secrets"] == "1");

    t.deploy_tracked(deployment("web").auto().env_from(DB));
    let event = t.wait_event(WEB, "Unshielded");
    assert!(event.severity == "Warning" && event.note.contains("exceeded quota"), "{event:?}");
    t.edit(DB, "PASSWORD", "2");
    t.wait_serving("web", 1, "PASSWORD", "2");
    assert_eq!(t.copies("secret").len(), 0);
    let explained = output_of(&t, &["explain", WEB]);
    assert!(explained.contains("Shielded: no, as none of its sources has a copy"), "{explained}");
}

#[test]
fn a_dry_run_of_a_pod_gets_the_copies_that_exist_and_makes_none() {
    let (t, _operator) = shielded();
    t.create(app("1"));
    t.create(secret("db", &[("PASSWORD", "1")]));
    deploy_shielded(&t, [web()]);
    let mut owners = t.pods("web")[0]["metadata"]["ownerReferences"].take();

    // The new template of a paused Deployment gets its copies only when a pod of it is made.
    let template = web().env_from(DB).0["spec"]["template"].take();
    t.patch(WEB, json!({"spec": {"paused": true, "template": template}}));
    let labels = json!({"app": "web", "pod-template-hash": "new"});
    owners[0]["name"] = "web-new".into();
    let pod = json!({"metadata": {"name": "trial", "labels": labels, "ownerReferences": owners}, "spec": template["spec"]});
    let made = t.request("POST", "pod/?dryRun=All", &pod);

    let read = &made["spec"]["containers"][0]["envFrom"];
    assert_eq!(read[0]["configMapRef"]["name"], t.copies("configmap")[0]["metadata"]["name"]);
    assert_eq!((text(&read[1]["secretRef"]["name"]), t.copies("secret").len()), ("db", 0));
}

/// A certificate that is due after ten days is renewed by the same steps.
#[test]
fn a_running_replica_renews_its_certificate_when_the_webhook_gets_another_host_name() {
    let (t, _operator) = shielded();
    t.create(app("1"));
    deploy_shielded(&t, [web()]);

    let all = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    let listed = t.cluster.api.call("GET", all, &Value::Null).unwrap();
    let is_own = |configuration: &&Value| {
        configuration["webhooks"][0]["namespaceSelector"]["matchExpressions"][0]["values"]
            == json!([t.namespace])
    };
    let mut own = items(&listed["items"]).iter().find(is_own).unwrap().clone();
    let path = format!("{all}/{}", text(&own["metadata"]["name"]));
    let client = &mut own["webhooks"][0]["clientConfig"];
    client["url"] = text(&client["url"]).replace("127.0.0.1", "localhost").into();
    let old_bundle = client["caBundle"].clone();
    t.cluster.api.call("PUT", &path, &own).unwrap();

    wait_until("a new certificate in the bundle", || {
        let latest = t.cluster.api.call("GET", &path, &Value::Null).unwrap();
        latest["webhooks"][0]["clientConfig"]["caBundle"] != old_bundle
    });
    // The old certificate is not valid for this name, so only the new one gets a pod its copy.
    let metadata = t.pods("web")[0]["metadata"].take();
    let pod = json!({
        "metadata": {"name": "trial", "labels": metadata["labels"], "ownerReferences": metadata["ownerReferences"]},
        "spec": web().0["spec"]["template"]["spec"],
    });
    wait_until("a pod that reads a copy", || {
        t.request("POST", "pod/?dryRun=All", &pod)["spec"].to_string().contains("app-freshen-")
    });
}
