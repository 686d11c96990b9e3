//! Reloading in place: which changes get one, how it goes from pod to pod, and what it survives.

use std::time::Duration;

use super::{
    fake::{Fault, Outcome, PROGRESS, Resource, Verb},
    rig::Rig,
    staleness::APP,
};

const ENV: &str = "configmap/env";

/// `web` mounts one ConfigMap, and reads another through `envFrom`.
fn reloading(pods: usize, recipe: &str) -> Rig {
    let mut rig = Rig::new();
    rig.edit(APP, "LEVEL", "1");
    rig.edit(ENV, "MODE", "1");
    add(&mut rig, "web", pods, recipe);
    rig.pass(15 + pods as u64);
    rig
}

fn add(rig: &mut Rig, name: &str, pods: usize, recipe: &str) {
    rig.create(name, pods, &[ENV]);
    rig.mount(name, APP, recipe);
}

fn reloads(rig: &Rig) -> usize {
    rig.workloads["web"].image.reloads.len()
}

#[track_caller]
fn assert_fresh_on(rig: &mut Rig, level: &str, restarts: usize) {
    let pods = rig.workloads["web"].pods.len();
    assert_eq!((rig.serving("web", "LEVEL"), rig.restarts("web")), (vec![level; pods], restarts));
    assert_eq!(rig.metrics().workloads("fresh"), rig.workloads.len());
    assert!(rig.stored("web", PROGRESS).is_null());
}

/// The first of six pods has just been reloaded.
fn under_way() -> Rig {
    let mut rig = reloading(6, "exec");
    rig.edit(APP, "LEVEL", "2");
    rig.pass(4);
    assert_eq!(reloads(&rig), 1);
    rig
}

#[test]
fn a_hundred_pods_are_reloaded_once_each_in_growing_batches() {
    let mut rig = reloading(100, "exec");
    rig.edit(APP, "LEVEL", "2");
    rig.pass(40);
    assert_fresh_on(&mut rig, "2", 0);
    let batches =
        rig.workloads["web"].image.reloads.chunk_by(|one, next| next.0 - one.0 < Duration::from_secs(1));
    assert_eq!(batches.map(<[_]>::len).collect::<Vec<_>>(), [1, 2, 4, 8, 16, 32, 32, 5]);
    assert_eq!(rig.notes("Reloaded"), ["reloaded 100 pods for configmap/app (LEVEL)"]);
    assert_eq!(rig.warnings(), [""; 0]);
}

#[test]
fn what_a_reload_cannot_update_gives_one_restart_that_says_why() {
    type Setup = fn(&mut serde_json::Value);
    let cases: [(Setup, &str); 5] = [
        (
            |spec| spec["containers"][0]["envFrom"][0]["configMapRef"]["name"] = "app".into(),
            "read through envFrom",
        ),
        (|spec| spec["containers"][0]["volumeMounts"][0]["subPath"] = "LEVEL".into(), "no container mounts"),
        (
            |spec| {
                spec["initContainers"] =
                    serde_json::json!([{"name": "init", "volumeMounts": [{"name": "app"}]}])
            },
            "init container init",
        ),
        (|spec| spec["hostNetwork"] = true.into(), "share the node's network"),
        (|spec| spec["hostPID"] = true.into(), "share the node's network"),
    ];
    for (setup, why) in cases {
        let mut rig = reloading(2, "exec");
        rig.update("web", |object| setup(&mut object["spec"]["template"]["spec"]));
        rig.pass(20);
        rig.edit(APP, "LEVEL", "2");
        rig.pass(30);
        assert_fresh_on(&mut rig, "2", 1);
        let note = rig.notes("Restarted")[0];
        assert!(note.contains(why), "{note}");
        assert_eq!(reloads(&rig), 0);
    }
}

#[test]
fn a_file_and_a_variable_together_give_one_restart() {
    let mut rig = reloading(2, "exec");
    rig.edit(APP, "LEVEL", "2");
    rig.edit(ENV, "MODE", "2");
    rig.pass(30);
    assert_fresh_on(&mut rig, "2", 1);
    assert_eq!(reloads(&rig), 0);
}

#[test]
fn no_pod_is_reloaded_before_its_files_have_arrived() {
    let mut rig = reloading(2, "exec");
    rig.edit(APP, "OLD", "1");
    rig.pass(20);
    // Only the absence of a file shows that this change has arrived.
    rig.image("web").kubelet_lags_until = rig.store.now + Duration::from_secs(40);
    rig.set_data(APP, serde_json::json!({"LEVEL": "1"}));
    rig.pass(39);
    assert_eq!((reloads(&rig), rig.metrics().workloads("rolling")), (2, 1));
    rig.pass(20);
    assert_eq!(rig.serving("web", "OLD"), ["-"; 2]);
}

#[test]
fn without_a_program_for_the_proof_the_kubelets_delay_is_waited_out_once() {
    let mut rig = reloading(4, "http");
    rig.image("web").lacks = &["sha256sum"];
    rig.edit(APP, "LEVEL", "2");
    rig.pass(92);
    assert_eq!(reloads(&rig), 0);
    rig.pass(15);
    assert_fresh_on(&mut rig, "2", 0);
    assert!(
        rig.notes("Reloaded")[0]
            .contains("in 4 of them, freshen waited for the files, but their arrival was not proved")
    );
}

#[test]
fn a_refusal_stops_the_run_and_no_restart_follows_until_the_next_change_repairs_it() {
    for recipe in ["exec", "http"] {
        let mut rig = reloading(4, recipe);
        rig.edit(APP, "LEVEL", "bad");
        rig.pass(30);
        rig.start_operator();
        rig.edit(ENV, "MODE", "2");
        rig.pass(1200);
        assert_eq!((rig.hold("web").as_str(), reloads(&rig), rig.restarts("web")), ("ReloadFailed", 0, 0));
        assert!(!rig.warnings().concat().contains("secret output"));

        rig.edit(ENV, "MODE", "1");
        rig.edit(APP, "LEVEL", "2");
        rig.pass(60);
        assert_eq!((rig.metrics().workloads("fresh"), rig.serving("web", "LEVEL")), (1, vec!["2"; 4]));
    }
}

#[test]
fn a_value_that_kills_the_program_reaches_one_pod_and_its_fix_restarts() {
    let mut rig = reloading(4, "exec");
    rig.edit(APP, "LEVEL", "hang");
    rig.pass(120);
    assert_eq!((rig.hold("web").as_str(), rig.serving("web", "LEVEL")), ("ReloadFailed", vec!["1"; 3]));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_fresh_on(&mut rig, "2", 1);
}

#[test]
fn a_refusal_by_the_canary_halts_the_others_and_its_fix_reloads_them_all() {
    let mut rig = reloading(2, "exec");
    for name in ["x", "y"] {
        add(&mut rig, name, 2, "exec");
    }
    rig.pass(15);
    rig.edit(APP, "LEVEL", "bad");
    rig.pass(60);
    assert_eq!(["web", "x", "y"].map(|name| rig.hold(name)), ["ReloadFailed", "Halted", "Halted"]);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_fresh_on(&mut rig, "2", 0);
    assert_eq!((rig.serving("y", "LEVEL"), rig.restarts("y")), (vec!["2"; 2], 0));
}

#[test]
fn a_later_wave_waits_for_the_reload_and_its_bake() {
    let mut rig = reloading(2, "exec");
    add(&mut rig, "later", 1, "exec");
    rig.annotate("later", "wave", "1");
    rig.annotate("web", "bake", "1m");
    rig.pass(15);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(65);
    assert_eq!((rig.serving("web", "LEVEL"), rig.serving("later", "LEVEL")), (vec!["2"; 2], vec!["1"]));
    rig.pass(20);
    assert_eq!(rig.serving("later", "LEVEL"), ["2"]);
}

#[test]
fn a_recipe_that_cannot_run_falls_back_to_one_restart_with_a_warning() {
    type Setup = fn(&mut Rig);
    let cases: [(&str, Setup, &str); 5] = [
        ("unknown", |_| {}, "no recipe named unknown"),
        ("exec", |rig| rig.image("web").lacks = &["reload"], "has no program reload"),
        ("wrong-path", |_| {}, "with 404"),
        (
            "exec",
            |rig| rig.server.fail(Verb::Patch, Resource::Pod, Fault::Refuse(403, "forbidden")),
            "forbidden",
        ),
        ("exec", |rig| rig.image("web").kubelet_lags_until = Duration::MAX, "have not reached"),
    ];
    for (recipe, setup, why) in cases {
        let mut rig = reloading(2, recipe);
        setup(&mut rig);
        rig.edit(APP, "LEVEL", "2");
        rig.pass(240);
        assert_fresh_on(&mut rig, "2", 1);
        assert!(rig.notes("CannotReload")[0].contains(why), "{:?}", rig.warnings());
    }
}

#[test]
fn a_new_operator_goes_on_where_the_last_one_was_killed() {
    let mut rig = under_way();
    rig.start_operator();
    rig.pass(30);
    assert_fresh_on(&mut rig, "2", 0);
    assert_eq!(reloads(&rig), 6);
}

/// The watch can show the write that ends a run before its reply arrives, and the run is then dropped.
#[test]
fn the_end_of_a_run_is_reported_once_however_its_last_requests_fare() {
    let delay = Duration::from_secs(2);
    let faults = [Fault::SlowReply(delay), Fault::Slow(delay), Fault::LostReply, Fault::INTERNAL_ERROR];
    for (verb, fault) in [Verb::Patch, Verb::Get].into_iter().flat_map(|verb| faults.map(|it| (verb, it))) {
        let mut rig = under_way();
        rig.server.fail(verb, Resource::Deployment, fault);
        rig.pass(20);
        rig.server.heal();
        rig.pass(30);
        assert_fresh_on(&mut rig, "2", 0);
        assert_eq!(
            rig.notes("Reloaded"),
            ["reloaded 6 pods for configmap/app (LEVEL)"],
            "{verb:?} {fault:?}"
        );
    }
}

#[test]
fn a_run_that_is_paused_just_before_its_last_write_is_reported_once() {
    let mut rig = under_way();
    rig.server.fail(Verb::Patch, Resource::Deployment, Fault::Hang);
    rig.pass(20);
    rig.annotate("web", "paused", "true");
    rig.server.heal();
    rig.pass(5);
    rig.annotate("web", "paused", "false");
    rig.pass(60);
    assert_fresh_on(&mut rig, "2", 0);
    assert_eq!(rig.notes("Reloaded").len(), 1);
}

#[test]
fn a_second_change_takes_the_runs_place_only_once_it_has_passed_the_gates() {
    let mut rig = under_way();
    rig.annotate("web", "strategy", "notify");
    rig.edit(APP, "LEVEL", "3");
    rig.pass(120);
    assert_eq!(reloads(&rig), 1);
    rig.annotate("web", "strategy", "rollout");
    rig.pass(30);
    assert_fresh_on(&mut rig, "3", 0);
}

#[test]
fn a_second_change_that_the_watch_has_yet_to_show_is_reloaded_in_no_pod() {
    let mut rig = under_way();
    rig.hold_watch(Resource::ConfigMap);
    rig.edit(APP, "LEVEL", "3");
    rig.pass(20);
    assert_eq!(reloads(&rig), 1);
    rig.server.heal();
    rig.pass(30);
    assert_fresh_on(&mut rig, "3", 0);
}

#[test]
fn a_second_change_or_a_revert_reaches_every_pod_of_a_canary_and_then_the_others() {
    for (source, key, value, level, restarts) in
        [(APP, "LEVEL", "3", "3", 0), (APP, "LEVEL", "1", "1", 0), (ENV, "MODE", "2", "2", 1)]
    {
        let mut rig = reloading(4, "exec");
        for name in ["x", "y"] {
            add(&mut rig, name, 6, "exec");
        }
        rig.pass(20);
        rig.edit(APP, "LEVEL", "2");
        rig.pass(4);
        assert_eq!(reloads(&rig), 1);
        rig.edit(source, key, value);
        rig.pass(90);
        assert_fresh_on(&mut rig, level, restarts);
        assert_eq!(rig.serving("y", "LEVEL"), [level; 6]);
    }
}

#[test]
fn a_pod_that_goes_or_starts_after_the_change_needs_nothing() {
    let mut rig = under_way();
    let world = &mut *rig;
    world.workloads.get_mut("web").unwrap().pods[3].terminate(&mut world.store);
    rig.pass(1);
    rig.scale("web", 8);
    rig.pass(30);
    assert_fresh_on(&mut rig, "2", 0);
    assert_eq!(reloads(&rig), 5);
}

#[test]
fn containers_that_restart_during_a_run_do_not_fail_it() {
    let mut rig = under_way();
    rig.annotate("web", "paused", "true");
    rig.pass(20);
    rig.restart_containers("web");
    rig.pass(20);
    assert_eq!(reloads(&rig), 1);
    rig.annotate("web", "paused", "false");
    rig.pass(30);
    assert_fresh_on(&mut rig, "2", 0);
}

#[test]
fn a_call_that_hangs_is_tried_once_more_and_delays_no_other_workload() {
    for (hangs, hold) in [(1, ""), (2, "ReloadFailed")] {
        let mut rig = reloading(2, "exec");
        rig.flags.max_concurrent = 1;
        rig.start_operator();
        add(&mut rig, "x", 1, "exec");
        rig.pass(15);
        rig.image("web").hangs = hangs;
        rig.edit(APP, "LEVEL", "2");
        rig.pass(20);
        assert_eq!((rig.serving("x", "LEVEL"), reloads(&rig)), (vec!["2"], 0));
        rig.pass(90);
        assert_eq!((rig.hold("web").as_str(), rig.restarts("web")), (hold, 0));
    }
}

#[test]
fn a_pod_on_a_dead_node_keeps_the_workload_from_being_fresh_until_it_is_reloaded() {
    let mut rig = reloading(6, "exec");
    let node = rig.workloads["web"].pods[0].node;
    rig.nodes[node].dead = true;
    rig.tick();
    rig.pass(60);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(120);
    assert_eq!(rig.hold("web"), "Blocked");
    assert!(rig.serving("web", "LEVEL").iter().all(|level| *level == "2"));
}

#[test]
fn a_deploy_ends_a_failed_run() {
    let mut rig = reloading(2, "exec");
    rig.edit(APP, "LEVEL", "bad");
    rig.pass(30);
    rig.set_image("web", "2");
    rig.pass(90);
    assert_fresh_on(&mut rig, "bad", 0);
}

#[test]
fn under_the_shield_only_the_mounted_source_is_left_live() {
    let mut rig = reloading(2, "unknown");
    rig.flags.shield = true;
    rig.start_operator();
    rig.pass(5);
    rig.set_image("web", "2");
    rig.pass(30);
    // These pods read a copy, which never changes.
    rig.annotate("web", "reload", "exec");
    for (level, restarts) in [("2", 1), ("3", 1)] {
        rig.edit(APP, "LEVEL", level);
        rig.pass(30);
        assert_fresh_on(&mut rig, level, restarts);
    }
    assert_eq!((reloads(&rig), rig.shielded_pods("web")), (2, 2));
}

#[test]
fn a_variable_in_the_same_source_does_not_pass_for_the_correction_of_a_refused_file() {
    let mut rig = reloading(2, "exec");
    rig.edit(APP, "MODE", "1");
    rig.update("web", |object| {
        let spec = &mut object["spec"]["template"]["spec"];
        spec["volumes"][0]["configMap"]["items"] = serde_json::json!([{"key": "LEVEL", "path": "LEVEL"}]);
        spec["containers"][0]["env"] =
            serde_json::json!([{"valueFrom": {"configMapKeyRef": {"name": "app", "key": "MODE"}}}]);
    });
    rig.pass(30);
    rig.edit(APP, "LEVEL", "bad");
    rig.pass(30);
    rig.edit(APP, "MODE", "2");
    rig.pass(60);
    assert_eq!((rig.hold("web").as_str(), rig.restarts("web")), ("ReloadFailed", 0));
}

#[test]
fn a_held_edit_of_another_mounted_source_is_loaded_by_no_pod() {
    let mut rig = reloading(4, "exec");
    rig.edit("secret/tls", "KEY", "1");
    rig.mount("web", "secret/tls", "exec");
    rig.pass(30);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(4);
    rig.hold_watch(Resource::Secret);
    rig.edit("secret/tls", "KEY", "2");
    rig.pass(30);
    assert_eq!(rig.serving("web", "KEY"), ["1"; 4]);
}

#[test]
fn a_probe_that_fails_late_in_the_run_fails_the_reload() {
    let mut rig = under_way();
    rig.image("web").hangs = 1;
    rig.pass(20);
    let world = &mut *rig;
    let first = world.workloads["web"].image.reloads[0].1.clone();
    let pod =
        world.workloads.get_mut("web").unwrap().pods.iter_mut().find(|pod| pod.key.name == first).unwrap();
    pod.run.as_mut().unwrap().outcome = Outcome::Hung;
    pod.publish(&mut world.store);
    rig.pass(30);
    assert_eq!(rig.hold("web"), "ReloadFailed");
}

#[test]
fn a_crashing_deploy_during_a_run_does_not_fail_the_reload() {
    let mut rig = under_way();
    rig.set_image("web", "crash");
    rig.pass(60);
    assert_eq!((rig.serving("web", "LEVEL"), rig.notes("ReloadFailed")), (vec!["2"; 6], vec![]));
}

#[test]
fn a_partition_keeps_its_pods_from_a_reload_as_from_a_restart() {
    let mut rig = reloading(0, "exec");
    rig.create_stateful_set("db", 2, &[ENV]);
    rig.mount("db", APP, "exec");
    rig.update("db", |object| object["spec"]["updateStrategy"]["rollingUpdate"]["partition"] = 1.into());
    rig.pass(15);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(30);
    assert!(
        rig.notes("Restarted")[0].contains("its partition keeps")
            && rig.workloads["db"].image.reloads.is_empty()
    );
}
