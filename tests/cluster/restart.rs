//! `freshen restart`, and the library function behind it.

use std::time::Duration;

use freshen::{RestartEvent, RestartOptions};
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::pod_by_pod::{RC, apply, cron_job, progress, rc, replicas};
use crate::support::*;
use crate::{APP, WEB, app, running_web, web};

const RESTART: [&str; 3] = ["restart", "--poll-interval", "50ms"];

fn restart(t: &Scope, arguments: &[&str]) -> Output {
    t.freshen(&[&RESTART, arguments].concat())
}

fn deployed(workload: Object) -> Scope {
    let t = Scope::new();
    t.create(app("1"));
    t.deploy(workload);
    t
}

/// Kills a restart of [`RC`] in its pause after the first pod.
fn interrupt(t: &Scope) {
    let before = t.starts("web").len();
    let arguments = [&RESTART[..], &[RC, "--update-period", "1h"]].concat();
    let run = t.spawn(&mut t.command(&freshen_binary(), &arguments));
    t.wait_starts("web", before + 2);
    drop(run);
    assert_eq!(progress(t, RC)["by"], "command");
}

fn images(t: &Scope) -> Vec<String> {
    t.pods("web").iter().map(|pod| text(&pod["spec"]["containers"][0]["image"]).into()).collect()
}

#[test]
fn after_an_apply_it_does_the_job_of_rolling_update() {
    let t = Scope::new();
    t.create(app("1"));
    apply(&t, rc(2));
    t.wait_rolled_out(RC);
    apply(&t, rc(2).image("v2"));
    let printed = restart(&t, &["rc/web", "--update-period", "700ms"]).success();
    let starts = t.starts("web");
    for old in &starts[..2] {
        assert!(printed.contains(&format!("{RC}: pod/{} is being replaced\n", old.pod)), "{printed}");
    }
    assert!(printed.ends_with("restarted\n"), "{printed}");
    wait_until("the extra pod to go", || images(&t) == ["v2", "v2"]);
    assert_eq!((starts.len(), t.lowest_ready("web", 2)), (5, 2));
    assert!(starts[4].at - starts[3].at >= Duration::from_millis(700));
}

#[test]
fn killed_half_way_it_resumes_and_gives_the_count_back() {
    let t = Scope::new();
    t.create(app("1"));
    apply(&t, rc(3));
    t.wait_rolled_out(RC);
    interrupt(&t);
    assert_eq!(replicas(&t, RC), 4);
    assert!(restart(&t, &[RC]).success().contains("resuming"));
    assert_eq!((t.starts("web").len(), t.lowest_ready("web", 3), replicas(&t, RC)), (7, 3, json!(3)));
    apply(&t, rc(2));
}

#[test]
fn abort_restores_the_count_unless_someone_else_has_set_it() {
    let t = Scope::new();
    t.create(app("1"));
    apply(&t, rc(2));
    t.wait_rolled_out(RC);
    interrupt(&t);
    assert!(restart(&t, &[RC, "--abort"]).success().contains("the restart is ended"));
    assert_eq!((replicas(&t, RC), progress(&t, RC), t.lowest_ready("web", 2)), (json!(2), Value::Null, 2));
    assert!(restart(&t, &[RC, "--abort"]).success().contains("no restart is in progress"));
    apply(&t, rc(3));

    t.wait_rolled_out(RC);
    interrupt(&t);
    t.patch(RC, json!({"spec": {"replicas": 6}}));
    restart(&t, &[RC, "--abort"]).success();
    assert_eq!(replicas(&t, RC), 6);
}

#[test]
fn abort_stops_a_command_that_is_still_running_with_an_extra_pod() {
    let t = deployed(rc(1));
    t.edit(APP, "LEVEL", "unready");
    let run = t.spawn(&mut t.command(&freshen_binary(), &[&RESTART[..], &[RC]].concat()));
    t.wait_starts("web", 2);
    restart(&t, &[RC, "--abort"]).success();
    let output = run.finish();
    assert!(output.code == Some(1) && output.stderr.contains("someone else ended the restart"), "{output:?}");
    assert_eq!((replicas(&t, RC), progress(&t, RC), t.lowest_ready("web", 1)), (json!(1), Value::Null, 1));
}

#[test]
fn a_rerun_warns_that_the_concurrency_policy_does_not_cover_it() {
    let t = Scope::new();
    t.create(app("1"));
    t.create(cron_job("alone").strategy("rerun").set("/spec/concurrencyPolicy", "Forbid"));
    t.create(cron_job("any").strategy("rerun"));
    let output = restart(&t, &["cj/alone", "cj/any"]);
    let warnings: Vec<_> = output.stderr.lines().filter(|line| line.contains("concurrency policy")).collect();
    assert!(matches!(warnings[..], [line] if line.contains("cronjob/alone")), "{output:?}");
    output.success();
}

#[test]
fn a_dry_run_names_the_pods_and_writes_nothing() {
    let t = deployed(rc(1));
    t.deploy(deployment("api"));
    let version = |target| t.get(target)["metadata"]["generation"].take();
    let printed = restart(&t, &[RC, "deploy/api", "--dry-run"]).success();
    let [web, api] = ["web", "api"].map(|app| t.starts(app).remove(0).pod);
    assert_eq!(
        printed,
        format!(
            "{RC}: would be replaced pod by pod: pod/{web}\ndeployment/api: would get a new template, replacing pod/{api}\n"
        )
    );
    assert_eq!((version(RC), version("deployment/api"), progress(&t, RC)), (json!(1), json!(1), Value::Null));
}

#[test]
fn a_successor_that_is_never_ready_times_out_and_the_mended_template_reaches_every_pod() {
    let t = deployed(rc(2));
    t.set_image(RC, "unready");
    let output = restart(&t, &[RC, "--timeout", "1s"]);
    assert!(output.code == Some(1) && output.stderr.contains("timed out after 1s"), "{output:?}");
    assert_eq!(replicas(&t, RC), 2);
    wait_until("the extra pod to go", || images(&t) == ["v1", "v1"]);
    t.set_image(RC, "v2");
    restart(&t, &[RC]).success();
    wait_until("the extra pod to go", || images(&t) == ["v2", "v2"]);
    assert_eq!(t.lowest_ready("web", 2), 2);
}

#[test]
fn a_failed_stateful_set_is_mended_by_running_it_again() {
    for bad in ["crash", "unready"] {
        let (t, target) = (deployed(statefulset("web").on_delete().replicas(2)), "statefulset/web");
        t.set_image(target, bad);
        assert_eq!(restart(&t, &[target, "--timeout", "2s"]).code, Some(1));
        assert_eq!(images(&t), ["v1", bad]);
        t.set_image(target, "v2");
        restart(&t, &[target, "--timeout", "20s"]).success();
        assert_eq!((images(&t), t.lowest_ready("web", 2)), (vec!["v2".to_owned(); 2], 1));
    }
}

#[test]
fn a_run_that_times_out_between_healthy_pods_ends_and_can_be_resumed() {
    let (t, target) = (deployed(statefulset("db").on_delete().replicas(2)), "statefulset/db");
    let output = restart(&t, &[target, "--update-period", "1h", "--timeout", "2s"]);
    assert!(output.code == Some(1) && output.stderr.contains("timed out after 2s"), "{output:?}");
    assert!(restart(&t, &[target]).success().contains("resuming"));
    assert_eq!((t.starts("db").len(), t.lowest_ready("db", 2)), (4, 1));
}

#[test]
fn it_says_which_budget_it_waits_for() {
    let t = deployed(statefulset("db").on_delete());
    t.create(budget("db", 1));
    let output = restart(&t, &["sts/db", "--timeout", "1s"]);
    assert!(
        output.code == Some(1) && output.stdout.contains("waiting: pod db-0 may not be evicted"),
        "{output:?}"
    );
    assert_eq!(t.starts("db").len(), 1);
}

#[test]
fn a_selector_restarts_each_kind_in_its_way_and_names_what_it_leaves() {
    let t = deployed(web().label("tier", "front"));
    t.deploy(statefulset("db").on_delete().label("tier", "front"));
    t.deploy(deployment("other"));
    t.create(pod("bare", "bare").label("tier", "front"));
    t.create(cron_job("nightly").label("tier", "front").set("/spec/suspend", true));
    t.create(cron_job("report").label("tier", "front").strategy("rerun"));
    let output = restart(&t, &["-l", "tier=front"]);
    for alone in ["pod/bare is left alone", "cronjob/nightly is left alone"] {
        assert!(output.stderr.contains(alone), "{output:?}");
    }
    output.success();
    t.wait_starts("report", 1);
    let starts = ["web", "db", "other", "bare", "nightly"].map(|app| t.starts(app).len());
    assert_eq!((starts, t.rollouts("web"), t.rollouts("db")), ([2, 2, 1, 1, 0], 1, 0));
    assert_eq!((t.lowest_ready("web", 1), progress(&t, WEB)), (1, Value::Null));
    assert_eq!([restart(&t, &[]).code, restart(&t, &["rc/none"]).code], [Some(2), Some(1)]);
}

#[test]
fn a_release_is_restarted_after_an_upgrade_and_after_a_rollback() {
    let t = Scope::new();
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/chart");
    t.helm(4, &["install", "shop", chart]).success();
    t.wait_rolled_out(WEB);
    t.deploy(deployment("other").env_from(APP));
    for step in [&["upgrade", "shop", chart, "--set", "level=2"][..], &["rollback", "shop"]] {
        t.helm(4, step).success();
        restart(&t, &["--release", "shop"]).success();
    }
    assert_eq!(t.started_with("web", "LEVEL"), ["1", "2", "1"]);
    assert_eq!((t.lowest_ready("web", 1), t.starts("other").len()), (1, 1));
}

#[test]
fn the_library_function_tells_of_each_step() {
    let t = deployed(rc(1));
    let (mut options, mut events) = (RestartOptions::default(), Vec::new());
    options.poll_interval = Duration::from_millis(50);
    let run = async {
        let file = Kubeconfig::read_from(&t.kubeconfig).unwrap();
        let mut config =
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        config.proxy_url = None;
        freshen::restart(config, &t.namespace, "rc/web", &options, |event| events.push(event)).await
    };
    tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap();
    let pods: Vec<_> = t.starts("web").into_iter().map(|start| start.pod).collect();
    use RestartEvent::*;
    assert_eq!(
        events,
        [
            Scaled(2),
            PodReady(pods[1].clone()),
            PodRemoved(pods[0].clone()),
            PodReady(pods[2].clone()),
            Scaled(1)
        ]
    );
}

/// Kills a restart by template once its first new pod has started.
fn interrupt_rollout(t: &Scope, target: &str, app: &str) {
    let before = t.starts(app).len();
    let run = t.spawn(&mut t.command(&freshen_binary(), &["restart", target, "--poll-interval", "1h"]));
    t.wait_starts(app, before + 1);
    drop(run);
    assert!(progress(t, target)["task"]["await"].is_object());
}

#[test]
fn a_rollout_that_was_left_to_finish_by_itself_does_not_stand_in_for_the_next_restart() {
    let t = deployed(web().pod_annotation("test/ready-after-ms", "1500"));
    interrupt_rollout(&t, WEB, "web");
    t.wait_rolled_out(WEB);
    t.edit(APP, "LEVEL", "2");
    assert!(!restart(&t, &[WEB]).success().contains("resuming"));
    assert_eq!(t.started_with("web", "LEVEL"), ["1", "1", "2"]);
}

#[test]
fn an_interrupted_rollout_is_not_resumed_for_a_workload_that_no_longer_rolls() {
    let (t, target) = (deployed(statefulset("db").env_from(APP)), "statefulset/db");
    t.edit(APP, "LEVEL", "unready");
    interrupt_rollout(&t, target, "db");
    t.edit(APP, "LEVEL", "2");
    t.patch(target, json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}}));
    restart(&t, &[target, "--timeout", "30s"]).success();
    assert_eq!(t.started_with("db", "LEVEL"), ["1", "unready", "2"]);
}

#[test]
fn a_restart_by_template_takes_over_from_a_failed_run_of_the_operator() {
    let (t, mut operator) = running_web();
    t.annotate(WEB, "freshen.dev/strategy", "evict");
    t.edit(APP, "LEVEL", "crash");
    t.wait_event(WEB, "RolloutFailed");
    operator.kill();
    t.annotate(WEB, "freshen.dev/strategy", None);
    t.patch(WEB, json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "v2"}]}}}}));
    t.wait_rolled_out(WEB);
    restart(&t, &[WEB, "--timeout", "30s"]).success();
    assert_eq!(progress(&t, WEB), Value::Null);
}

#[test]
fn it_names_the_pods_that_a_partition_keeps() {
    let partition = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 1}});
    let t = deployed(statefulset("db").replicas(2).set("/spec/updateStrategy", partition));
    let planned = restart(&t, &["sts/db", "--dry-run"]).success();
    assert!(planned.ends_with("replacing pod/db-1; its partition keeps pod/db-0\n"), "{planned}");
    assert!(restart(&t, &["sts/db"]).success().ends_with("restarted; its partition keeps pod/db-0\n"));
    assert_eq!(t.starts("db").len(), 3);
}

#[test]
fn a_blank_selector_selects_nothing_for_a_command_that_writes() {
    let t = deployed(web());
    for command in ["restart", "approve"] {
        let output = t.freshen(&[command, "-l", ""]);
        assert!(output.code == Some(2) && output.stderr.contains("blank selector"), "{output:?}");
    }
    let owned = restart(&t, &[&format!("pod/{}", t.starts("web")[0].pod)]);
    assert!(
        owned.code == Some(1) && owned.stderr.contains("its controller is another workload"),
        "{owned:?}"
    );
}
