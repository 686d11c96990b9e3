//! `freshen.dev/after`, waves, shared sources and the choice of the canary.

use super::{
    bake::with_bake,
    fake::{Fault, Resource, Verb},
    gates::{fleet, restarts},
    rig::Rig,
    staleness::APP,
};

const PASSWORD: &str = "secret/password";

/// The workloads, in the order of their restarts.
fn order(rig: &Rig) -> Vec<&str> {
    let restarts = rig.events().filter(|event| event["reason"] == "Restarted");
    restarts.map(|event| event["regarding"]["name"].as_str().unwrap()).collect()
}

fn database_and_clients() -> Rig {
    let mut rig = Rig::new();
    rig.edit(PASSWORD, "PASSWORD", "1");
    rig.create("api", 1, &[PASSWORD]);
    rig.create_stateful_set("db", 2, &[PASSWORD]);
    rig.create("web", 2, &[PASSWORD]);
    rig.pass(60);
    rig
}

#[test]
fn after_outranks_the_canary_and_waits_for_the_bake_also_of_one_that_settles_longer() {
    let mut rig = database_and_clients();
    rig.annotate("api", "after", "sts/db");
    rig.annotate("api", "canary", "true");
    rig.annotate("web", "after", "StatefulSet/db, deploy/api");
    rig.annotate("db", "settle", "30s");
    rig.annotate("db", "bake", "1m");
    rig.edit(PASSWORD, "PASSWORD", "2");
    rig.pass(85);
    assert_eq!((order(&rig), rig.hold("api").as_str()), (vec!["db"], "After"));
    rig.start_operator();
    rig.pass(60);
    assert_eq!((order(&rig), rig.warnings()), (vec!["db", "api", "web"], vec![]));
}

#[test]
fn a_predecessor_that_fails_halts_its_followers_and_is_repaired_first() {
    let mut rig = fleet(2);
    rig.annotate("w0", "after", "deployment/w1");
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(30);
    assert_eq!(rig.hold("w0"), "Halted");
    assert!(rig.notes("Halted")[0].contains("deployment/w1, which has to go first, failed on it"));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!(order(&rig), ["w1", "w1", "w0"]);
}

#[test]
fn a_predecessor_without_the_change_is_not_waited_for() {
    let mut rig = fleet(1);
    rig.edit(PASSWORD, "PASSWORD", "1");
    rig.create("db", 1, &[PASSWORD]);
    rig.annotate("db", "paused", "true");
    rig.annotate("w0", "after", "deploy/db");
    rig.pass(20);
    rig.edit(PASSWORD, "PASSWORD", "2");
    rig.edit(APP, "LEVEL", "2");
    rig.pass(4);
    assert_eq!(order(&rig), ["w0"]);
}

#[test]
fn a_predecessor_that_gets_the_change_by_a_deploy_still_bakes() {
    let mut rig = with_bake(fleet(2), 60);
    rig.annotate("w0", "after", "deployment/w1");
    rig.edit(APP, "LEVEL", "2");
    rig.set_image("w1", "2");
    rig.pass(30);
    rig.start_operator();
    rig.pass(30);
    assert_eq!(restarts(&rig), [0, 0]);
    rig.pass(40);
    assert_eq!(restarts(&rig), [1, 0]);
}

#[test]
fn a_halt_names_an_order_as_the_cure_and_that_order_lifts_it() {
    let mut rig = database_and_clients();
    rig.edit(PASSWORD, "PASSWORD", "crash");
    rig.pass(30);
    let cure = "set freshen.dev/after: statefulset/db on deployment/api";
    assert!(
        rig.warnings().len() == 3 && rig.warnings().iter().all(|it| it.contains(cure)),
        "{:?}",
        rig.warnings()
    );
    rig.annotate("api", "after", "statefulset/db");
    rig.pass(5);
    assert_eq!(order(&rig), ["api", "db"]);
}

#[test]
fn a_cycle_holds_and_a_name_that_does_not_exist_does_not_and_both_are_reported() {
    let mut rig = fleet(2);
    rig.annotate("w0", "after", "deploy/w1");
    rig.annotate("w1", "after", "deploy/w0");
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!(restarts(&rig), [0, 0]);
    assert!(
        rig.notes("BadAnnotation")[0].contains("forms a cycle")
            && rig.notes("After")[0].contains("forms a cycle")
    );
    rig.annotate("w1", "after", "deploy/typo");
    rig.pass(60);
    assert_eq!(order(&rig), ["w1", "w0"]);
    assert!(rig.notes("BadAnnotation").last().unwrap().contains("deploy/typo, which does not exist"));
}

#[test]
fn a_wave_that_cannot_be_read_holds_the_workload() {
    let mut rig = fleet(1);
    rig.annotate("w0", "wave", "last");
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.hold("w0").as_str()), (vec![0], "Wave"));
}

#[test]
fn a_later_wave_waits_for_one_that_is_held_and_names_it() {
    let mut rig = with_bake(fleet(4), 30);
    rig.annotate("w0", "wave", "-1");
    rig.annotate("w1", "wave", "1");
    rig.annotate("w2", "paused", "true");
    rig.edit(APP, "LEVEL", "2");
    rig.pass(600);
    assert_eq!((order(&rig), rig.hold("w1").as_str()), (vec!["w0", "w3"], "Wave"));
    assert!(rig.notes("Wave").last().unwrap().contains("deployment/w2 is held"), "{:?}", rig.notes("Wave"));
    rig.annotate("w2", "paused", "false");
    rig.pass(30);
    assert_eq!(order(&rig), ["w0", "w3", "w2"]);
    rig.pass(10);
    assert_eq!(order(&rig), ["w0", "w3", "w2", "w1"]);
}

#[test]
fn a_workload_chooses_or_declines_to_be_the_canary() {
    for (name, preference, settle, canary) in
        [("w0", "true", "3s", "w0"), ("w0", "true", "20s", "w0"), ("w1", "false", "0s", "w2")]
    {
        let mut rig = fleet(3);
        rig.annotate(name, "canary", preference);
        rig.annotate(name, "settle", settle);
        rig.edit(APP, "LEVEL", "crash");
        rig.pass(60);
        assert_eq!(order(&rig), [canary]);
    }
}

#[test]
fn a_workload_that_is_short_of_pods_is_the_canary_if_all_are() {
    for (value, restarted) in [("crash", 1), ("2", 3)] {
        let mut rig = fleet(3);
        for name in ["w0", "w1", "w2"] {
            rig.update(name, |object| object["spec"]["strategy"] = serde_json::json!({"type": "Recreate"}));
            rig.workloads.get_mut(name).unwrap().pod_limit = Some(2);
            rig.scale(name, 3);
            rig.lose_pod(name);
        }
        rig.pass(60);
        rig.edit(APP, "LEVEL", value);
        rig.pass(60);
        assert_eq!(order(&rig).len(), restarted);
    }
}

/// One reader in each of `dev`, `prod` and `test`, of a source that they share.
fn copies() -> Rig {
    let mut rig = Rig::without_operator();
    rig.flags.shared_sources = &["configmap/ca-*"];
    for namespace in ["dev", "prod", "test"] {
        rig.edit(&format!("{namespace}:configmap/ca-1"), "CA", "1");
        rig.create(&format!("{namespace}:{namespace}"), 1, &["configmap/ca-1"]);
    }
    rig.start_operator();
    rig.pass(60);
    rig
}

#[test]
fn a_copy_that_changes_first_waits_for_an_earlier_waves_copy_for_ten_minutes() {
    for dev_changes in [true, false] {
        let mut rig = copies();
        rig.annotate_namespace("prod", "wave", "1");
        rig.annotate_namespace("test", "wave", "2");
        rig.edit("prod:configmap/ca-1", "CA", "2");
        rig.pass(200);
        rig.start_operator();
        rig.pass(200);
        assert_eq!((order(&rig), rig.hold("prod:prod").as_str()), (vec![], "Wave"));
        if dev_changes {
            rig.edit("dev:configmap/ca-1", "CA", "2");
        }
        rig.pass(if dev_changes { 20 } else { 205 });
        assert_eq!(order(&rig), if dev_changes { vec!["dev", "prod"] } else { vec!["prod"] });
    }
}

#[test]
fn copies_with_other_values_are_another_change() {
    let mut rig = copies();
    rig.edit("dev:configmap/ca-1", "CA", "crash");
    rig.edit("prod:configmap/ca-1", "CA", "crash");
    rig.edit("test:configmap/ca-1", "CA", "2");
    rig.pass(60);
    assert_eq!(restarts(&rig), [1, 0, 1]);
    assert!(rig.notes("Halted")[0].contains("the canary deployment/dev in dev failed"));

    // A second bad value reaches the other copy first, and still waits for the canary that has failed.
    rig.edit("prod:configmap/ca-1", "CA", "crash-2");
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.hold("prod:prod").as_str()), (vec![1, 0, 1], "CanaryRetry"));
    rig.edit("dev:configmap/ca-1", "CA", "crash-2");
    rig.pass(60);

    // The canary's copy is corrected, and that of prod is not.
    rig.edit("dev:configmap/ca-1", "CA", "2");
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.hold("prod:prod").as_str()), (vec![3, 0, 1], "Halted"));
    rig.start_operator();
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.hold("prod:prod").as_str()), (vec![3, 0, 1], "Halted"));
}

#[test]
fn a_failed_canary_that_is_scaled_to_zero_and_back_still_halts_the_rest() {
    for (value, bake) in [("crash", 5), ("exit-35", 60)] {
        let mut rig = with_bake(fleet(3), bake);
        rig.edit(APP, "LEVEL", value);
        rig.pass(120);
        rig.scale("w1", 0);
        rig.pass(900);
        rig.scale("w1", 2);
        rig.pass(300);
        assert_eq!((restarts(&rig), rig.hold("w0").as_str()), (vec![0, 1, 0], "Halted"), "{value}");
    }
}

#[test]
fn a_workload_that_a_finalizer_keeps_holds_up_no_other() {
    let mut rig = fleet(4);
    rig.update("w3", |object| object["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into());
    rig.pass(5);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!(restarts(&rig), [1, 1, 1, 0]);
}

#[test]
fn a_new_leader_that_cannot_read_a_predecessors_pods_lets_no_follower_overtake_it() {
    for value in ["2", "crash"] {
        let mut rig = fleet(2);
        rig.annotate("w0", "after", "deploy/w1");
        rig.annotate("w1", "bake", "2m");
        rig.edit(APP, "LEVEL", value);
        rig.pass(30);
        rig.kill_operator();
        rig.pass(120);
        rig.server.fail(Verb::List, Resource::Pod, Fault::INTERNAL_ERROR);
        rig.start_operator();
        rig.pass(120);
        assert_eq!(restarts(&rig), [0, 1], "{value}");
        rig.server.heal();
        rig.pass(60);
        assert_eq!(rig.restarts("w0"), usize::from(value == "2"));
    }
}

#[test]
fn a_chain_through_a_workload_without_the_change_makes_no_second_canary() {
    let mut rig = fleet(3);
    rig.edit(PASSWORD, "PASSWORD", "1");
    rig.create("x", 1, &[PASSWORD]);
    rig.annotate("x", "paused", "true");
    rig.annotate("w1", "after", "deploy/x");
    rig.annotate("x", "after", "deploy/w2");
    rig.pass(30);
    rig.edit(PASSWORD, "PASSWORD", "2");
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(120);
    assert_eq!(order(&rig), ["w1"]);
}

#[test]
fn a_pod_by_pod_restart_does_not_carry_a_second_edit_past_its_predecessor() {
    let mut rig = fleet(2);
    rig.annotate("w0", "after", "deploy/w1");
    rig.annotate("w0", "strategy", "evict");
    rig.create_budget("w0", 3);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!(restarts(&rig), [1, 1]);

    rig.annotate("w1", "paused", "true");
    rig.edit(APP, "LEVEL", "3");
    rig.pass(10);
    rig.create_budget("w0", 1);
    rig.pass(300);
    assert_eq!(rig.serving("w0", "LEVEL"), ["1"; 3]);
    rig.annotate("w1", "paused", "false");
    rig.pass(180);
    assert_eq!(rig.serving("w0", "LEVEL"), ["3"; 3]);
}

#[test]
fn a_failed_canary_that_is_undone_and_scaled_to_zero_halts_the_rest_until_a_correction() {
    let mut rig = fleet(3);
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(30);
    rig.undo("w1");
    rig.pass(30);
    rig.scale("w1", 0);
    rig.pass(300);
    assert_eq!((restarts(&rig), rig.hold("w0").as_str()), (vec![0, 1, 0], "Halted"));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!(rig.serving("w0", "LEVEL"), ["2"; 3]);
}
