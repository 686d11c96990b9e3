//! The shield takes a change back: after a failure, a halt, an undo, or on request.

use super::{
    fake::{Obstacle, RECORD, Resource},
    rig::Rig,
    shield::{DB, shielded, shielded_web},
    staleness::APP,
};
use crate::{
    decide::{approval, rollback_request},
    state::Record,
};

/// Five shielded Deployments of two pods each.
fn fleet(change_flags: impl FnOnce(&mut Rig)) -> Rig {
    let mut rig = shielded();
    change_flags(&mut rig);
    rig.start_operator();
    for number in 0..5 {
        rig.create(&format!("w{number}"), 2, &[APP]);
    }
    rig.pass(15);
    rig
}

fn holds(rig: &Rig) -> Vec<String> {
    rig.workloads.keys().map(|name| rig.hold(name)).collect()
}

fn all_serve(rig: &Rig, level: &str) -> bool {
    rig.workloads.keys().all(|name| rig.serving(name, "LEVEL") == [level; 2])
}

/// Does what `freshen approve` does.
fn approve(rig: &mut Rig, name: &str) {
    let record: Record = serde_json::from_value(rig.stored(name, RECORD)).unwrap();
    rig.annotate(name, "approved", &approval(&record, record.pending.as_ref().unwrap().change));
}

/// Does what `freshen rollback` does.
fn ask_for_rollback(rig: &mut Rig, name: &str) {
    let record: Record = serde_json::from_value(rig.stored(name, RECORD)).unwrap();
    rig.annotate(name, "rollback", &rollback_request(&record).unwrap().to_string());
}

#[test]
fn a_failed_restart_is_taken_back_for_every_kind_and_held_until_the_source_changes() {
    let kinds: [fn(&mut Rig); 6] = [
        |rig| rig.create("app", 3, &[APP]),
        |rig| rig.create_stateful_set("app", 3, &[APP]),
        |rig| rig.create_daemon_set("app", 1, &[APP]),
        |rig| {
            rig.create("app", 3, &[APP]);
            rig.update("app", |object| object["spec"]["strategy"] = serde_json::json!({"type": "Recreate"}));
        },
        |rig| {
            rig.create("app", 3, &[APP]);
            rig.annotate("app", "strategy", "evict");
        },
        |rig| {
            rig.create_stateful_set("app", 3, &[APP]);
            rig.update("app", |object| object["spec"]["updateStrategy"]["type"] = "OnDelete".into());
        },
    ];
    for (kind, create) in kinds.into_iter().enumerate() {
        for bad in ["crash", "exit-30"] {
            let mut rig = shielded();
            create(&mut rig);
            rig.pass(15);
            rig.edit(APP, "LEVEL", bad);
            rig.pass(120);
            rig.start_operator();
            rig.pass(900);
            let outcome = (rig.serving("app", "LEVEL"), rig.hold("app"), rig.restarts("app"));
            assert_eq!(outcome, (vec!["1"; 3], "RolledBack".into(), 2), "kind {kind} on {bad}");
            assert_eq!(rig.value(APP, "LEVEL").unwrap(), bad);

            rig.edit(APP, "LEVEL", "2");
            rig.pass(60);
            assert_eq!((rig.metrics().workloads("fresh"), rig.serving("app", "LEVEL")), (1, vec!["2"; 3]));
        }
    }
}

#[test]
fn the_pods_that_never_took_the_change_stay_and_a_revert_restarts_nothing() {
    let mut rig = shielded_web();
    let pods =
        |rig: &Rig| rig.workloads["web"].pods.iter().map(|pod| pod.key.name.clone()).collect::<Vec<_>>();
    let before = pods(&rig);
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(60);
    let reasons: Vec<_> = rig.events().map(|event| event["reason"].as_str().unwrap()).collect();
    assert_eq!(reasons, ["Restarted", "RolloutFailed", "Restarted", "RolledBack"]);

    rig.edit(APP, "LEVEL", "1");
    rig.pass(60);
    assert_eq!((pods(&rig), rig.metrics().workloads("fresh")), (before, 1));
}

#[test]
fn a_return_passes_over_values_that_failed_after_their_bake() {
    let mut rig = shielded_web();
    for level in ["2", "exit-30", "exit-40"] {
        rig.edit(APP, "LEVEL", level);
        rig.pass(120);
        assert_eq!(rig.serving("web", "LEVEL"), ["2"; 2]);
    }
}

#[test]
fn only_the_canary_tries_one_bad_value_after_another() {
    let mut rig = fleet(|_| {});
    for bad in ["crash", "crash-2"] {
        rig.edit(APP, "LEVEL", bad);
        rig.pass(60);
        for name in ["w0", "w3"] {
            rig.lose_pod(name);
        }
        rig.pass(10);
        assert!(all_serve(&rig, "1"));
        assert_eq!(holds(&rig), ["RolledBack", "Halted", "Halted", "Halted", "Halted"]);
    }
    rig.edit(APP, "LEVEL", "1");
    rig.pass(60);
    assert_eq!((rig.metrics().workloads("fresh"), rig.restarts("w0"), rig.restarts("w1")), (5, 4, 0));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert!(all_serve(&rig, "2"));
}

#[test]
fn those_that_had_taken_a_change_go_back_when_it_is_halted() {
    let mut rig = fleet(|rig| rig.flags.max_concurrent = 1);
    rig.annotate("w4", "paused", "true");
    rig.edit(APP, "LEVEL", "exit-60");
    // Only the canary's pods ever exit, so nothing but the halt can take the others back.
    for _ in 0..120 {
        rig.pass(1);
        for name in ["w1", "w2", "w3"] {
            for run in rig.workloads.get_mut(name).unwrap().pods.iter_mut().filter_map(|pod| pod.run.as_mut())
            {
                run.turns = None;
            }
        }
    }
    assert!(all_serve(&rig, "1"));
    assert_eq!(holds(&rig), ["RolledBack", "RolledBack", "RolledBack", "RolledBack", "Paused"]);
    assert!(
        rig.notes("RolledBack").iter().any(|note| note.contains("the canary deployment/w0 failed on it"))
    );
}

#[test]
fn failures_that_were_taken_back_still_count_towards_the_halt() {
    let mut rig = fleet(|rig| {
        rig.flags.canary = false;
        rig.flags.max_concurrent = 1;
    });
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(120);
    rig.start_operator();
    rig.pass(120);
    assert_eq!(holds(&rig).iter().filter(|hold| *hold == "RolledBack").count(), 2);
    assert!(all_serve(&rig, "1"));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(120);
    assert!(all_serve(&rig, "2"));
}

#[test]
fn an_approval_tries_the_values_again_and_is_not_taken_back_for_the_halt() {
    let mut rig = fleet(|_| {});
    rig.edit(APP, "LEVEL", "2");
    rig.pass(4);
    rig.undo("w0");
    rig.pass(30);
    assert_eq!(holds(&rig)[..2], ["RolledBack", "Halted"]);
    approve(&mut rig, "w1");
    rig.pass(60);
    assert_eq!((rig.serving("w1", "LEVEL"), rig.serving("w0", "LEVEL")), (vec!["2"; 2], vec!["1"; 2]));
    approve(&mut rig, "w0");
    rig.pass(60);
    assert!(all_serve(&rig, "2"));
}

#[test]
fn an_undo_brings_the_earlier_values_back_even_with_no_old_pod_left() {
    for kind in [Resource::Deployment, Resource::StatefulSet] {
        let mut rig = shielded();
        match kind {
            Resource::Deployment => rig.create("app", 2, &[APP]),
            _ => rig.create_stateful_set("app", 2, &[APP]),
        }
        rig.pass(15);
        rig.edit(APP, "LEVEL", "2");
        rig.pass(60);
        rig.undo("app");
        rig.pass(60);
        assert_eq!((rig.serving("app", "LEVEL"), rig.hold("app").as_str()), (vec!["1"; 2], "RolledBack"));
    }
}

#[test]
fn an_undo_together_with_a_revert_is_not_fresh_until_its_pods_are_replaced() {
    let mut rig = shielded_web();
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    rig.set_obstacle("web", Some(Obstacle::Quota));
    rig.undo("web");
    rig.edit(APP, "LEVEL", "1");
    rig.pass(60);
    assert_eq!((rig.metrics().workloads("fresh"), rig.serving("web", "LEVEL")), (0, vec!["2"; 2]));

    rig.set_obstacle("web", None);
    rig.pass(60);
    assert_eq!((rig.metrics().workloads("fresh"), rig.serving("web", "LEVEL")), (1, vec!["1"; 2]));
    assert_eq!(rig.restarts("web"), 1);
}

#[test]
fn a_deploy_that_is_stuck_on_its_new_values_can_be_rolled_back_by_hand() {
    for kind in [Resource::Deployment, Resource::StatefulSet, Resource::DaemonSet] {
        let mut rig = shielded();
        match kind {
            Resource::Deployment => rig.create("app", 3, &[APP]),
            Resource::StatefulSet => rig.create_stateful_set("app", 3, &[APP]),
            _ => rig.create_daemon_set("app", 1, &[APP]),
        }
        rig.pass(15);
        rig.edit(APP, "LEVEL", "crash");
        rig.set_image("app", "2");
        rig.pass(60);
        ask_for_rollback(&mut rig, "app");
        rig.pass(60);
        assert_eq!(
            (rig.workloads["app"].pods.len(), rig.serving("app", "LEVEL")),
            (3, vec!["1"; 3]),
            "{kind:?}"
        );
        assert_eq!(rig.hold("app"), "RolledBack", "{kind:?}");

        rig.edit(APP, "LEVEL", "2");
        rig.pass(60);
        assert_eq!(
            (rig.metrics().workloads("fresh"), rig.serving("app", "LEVEL")),
            (1, vec!["2"; 3]),
            "{kind:?}"
        );
    }
}

/// Someone on call sees the failure, and undoes what is by then the rollback.
#[test]
fn an_undo_of_a_rollback_is_a_deploy_that_can_be_rolled_back_again() {
    for seconds in [1, 60] {
        let mut rig = shielded_web();
        rig.edit(APP, "LEVEL", "crash");
        while rig.hold("web") != "RolledBack" {
            assert!(rig.store.now.as_secs() < 120, "there is no rollback");
            rig.pass(1);
        }
        rig.pass(seconds);
        rig.undo("web");
        rig.pass(60);
        assert_eq!((rig.metrics().workloads("rolling"), rig.serving("web", "LEVEL")), (1, vec!["1"; 2]));
        // The rejected values hold any further change, too.
        rig.edit(DB, "PASSWORD", "two");
        rig.pass(10);
        let message = rig.stored("web", RECORD)["hold"]["message"].to_string();
        assert!(message.contains("has given new pods those values again"), "after {seconds} s: {message}");

        ask_for_rollback(&mut rig, "web");
        rig.pass(60);
        assert_eq!((rig.workloads["web"].pods.len(), rig.serving("web", "LEVEL")), (2, vec!["1"; 2]));
        assert_eq!(rig.hold("web"), "RolledBack", "after {seconds} s");
    }
}

#[test]
fn a_source_that_is_back_on_its_good_values_is_not_rejected_with_the_bad_one() {
    let mut rig = shielded_web();
    rig.edit(APP, "LEVEL", "2");
    rig.pass(3);
    rig.edit(APP, "LEVEL", "1");
    rig.edit(DB, "PASSWORD", "crash");
    rig.pass(60);
    let rejected = rig.stored("web", RECORD)["rolledBack"]["sources"].take();
    assert_eq!(Vec::from_iter(rejected.as_object().unwrap().keys()), [DB]);
}

#[test]
fn replacing_the_workload_is_no_undo() {
    let mut rig = shielded_web();
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    rig.replace("web");
    rig.pass(60);
    assert_eq!((rig.metrics().workloads("fresh"), rig.serving("web", "LEVEL")), (1, vec!["2"; 2]));
}

#[test]
fn each_request_goes_one_step_back() {
    let mut rig = shielded_web();
    for level in ["2", "3"] {
        rig.edit(APP, "LEVEL", level);
        rig.pass(30);
    }
    for level in ["2", "1"] {
        ask_for_rollback(&mut rig, "web");
        rig.pass(30);
        assert_eq!((rig.serving("web", "LEVEL"), rig.hold("web").as_str()), (vec![level; 2], "RolledBack"));
        assert!(rig.object("web")["metadata"]["annotations"]["freshen.dev/rollback"].is_null());
    }
}

#[test]
fn a_failed_return_is_not_taken_back_in_turn() {
    let mut rig = shielded();
    rig.create_stateful_set("db", 1, &[APP]);
    rig.pass(15);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(30);
    // From now on its pods crash on any value, as they would on a password that has been revoked.
    rig.workloads.get_mut("db").unwrap().pod_webhook =
        Some(|pod| pod["spec"]["containers"][0]["image"] = "crash".into());
    rig.edit(APP, "LEVEL", "3");
    rig.pass(900);
    assert_eq!(rig.restarts("db"), 3);
    assert!(
        rig.notes("RolledBack").last().unwrap().contains("the rollback has failed too"),
        "{:?}",
        rig.warnings()
    );
}

#[test]
fn a_pause_holds_a_return_until_it_ends() {
    let mut rig = shielded_web();
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(4);
    rig.annotate("web", "paused", "true");
    rig.pass(120);
    assert_eq!((rig.restarts("web"), rig.hold("web").as_str()), (1, "RolloutFailed"));
    rig.annotate("web", "paused", "false");
    rig.pass(10);
    assert_eq!(rig.hold("web"), "RolledBack");
}

#[test]
fn it_never_returns_to_an_expired_certificate() {
    let certificate = |last_year| {
        let mut params = rcgen::CertificateParams::default();
        params.not_after = rcgen::date_time_ymd(last_year, 1, 6);
        params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem()
    };
    let mut rig = shielded();
    rig.edit(APP, "tls.crt", &certificate(2026));
    rig.create("web", 1, &[APP]);
    rig.pass(15);
    rig.edit(APP, "tls.crt", &certificate(2027));
    rig.pass(24 * 3600);
    ask_for_rollback(&mut rig, "web");
    rig.pass(10);
    assert_eq!(rig.restarts("web"), 1);
    assert!(rig.notes("CannotRollBack")[0].contains("expired at 2026-01-06"), "{:?}", rig.warnings());
}

#[test]
fn a_restart_is_taken_back_to_the_values_that_an_unfinished_deploy_was_running() {
    let mut rig = shielded_web();
    rig.kill_operator();
    // So it is for an Argo Rollout whose new image waits at a step, or was aborted.
    rig.update_record("web", |record| record["shield"]["good"][0]["podSpec"] = "0000000000000001".into());
    rig.start_operator();
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(120);
    assert_eq!(rig.hold("web"), "RolledBack");
}

#[test]
fn going_back_from_a_stuck_deploy_gives_the_old_pods_successors_their_own_values() {
    let mut rig = shielded_web();
    rig.annotate("web", "paused", "true");
    rig.edit(APP, "LEVEL", "crash");
    rig.set_image("web", "2");
    rig.pass(30);
    rig.set_image("web", "1");
    rig.pass(10);
    rig.lose_pod("web");
    rig.pass(10);
    assert_eq!((rig.serving("web", "LEVEL"), rig.hold("web").as_str()), (vec!["1"; 2], "Paused"));
}

fn web_with_unshielded_secret() -> Rig {
    let mut rig = shielded();
    rig.flags.leaves_secrets_unshielded = true;
    rig.start_operator();
    rig.create("web", 2, &[APP, DB]);
    rig.pass(15);
    rig
}

#[test]
fn an_unshielded_change_that_came_with_a_rejected_one_still_lands() {
    let mut rig = web_with_unshielded_secret();
    rig.edit(APP, "LEVEL", "crash");
    rig.edit(DB, "PASSWORD", "two");
    rig.pass(60);
    assert_eq!((rig.hold("web").as_str(), rig.serving("web", "PASSWORD")), ("RolledBack", vec!["one"; 2]));
    rig.edit(APP, "LEVEL", "1");
    rig.pass(60);
    assert_eq!((rig.metrics().workloads("fresh"), rig.serving("web", "PASSWORD")), (1, vec!["two"; 2]));
}

#[test]
fn a_failure_on_an_unshielded_source_does_not_blame_the_copies() {
    let mut rig = web_with_unshielded_secret();
    rig.edit(DB, "PASSWORD", "crash");
    rig.pass(60);
    assert_eq!(
        (rig.hold("web").as_str(), rig.stored("web", RECORD)["shield"]["good"].is_array()),
        ("RolloutFailed", true)
    );
}

#[test]
fn deploys_that_stick_lose_neither_the_rejection_nor_the_serving_revision() {
    let mut rig = shielded_web();
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(60);
    for image in ["2", "3", "4", "5", "6", "1"] {
        rig.set_image("web", image);
        rig.pass(20);
    }
    rig.lose_pod("web");
    rig.pass(60);
    assert_eq!(
        (rig.hold("web").as_str(), rig.serving("web", "LEVEL"), rig.restarts("web")),
        ("RolledBack", vec!["1"; 2], 2)
    );
}

#[test]
fn a_healthy_deploy_on_rejected_values_ends_the_hold() {
    let mut rig = shielded_web();
    rig.edit(APP, "LEVEL", "2");
    rig.pass(30);
    ask_for_rollback(&mut rig, "web");
    rig.pass(30);
    rig.set_image("web", "2");
    rig.pass(60);
    assert_eq!(
        (rig.metrics().workloads("fresh"), rig.serving("web", "LEVEL"), rig.restarts("web")),
        (1, vec!["2"; 2], 2)
    );
}

#[test]
fn a_value_that_fails_after_the_default_bake_is_taken_back_from_every_workload() {
    let mut rig = shielded();
    for number in 0..30 {
        rig.edit(&format!("n{}:{APP}", number / 3), "LEVEL", "1");
        rig.create(&format!("n{}:w{number}", number / 3), 2, &[APP]);
    }
    rig.pass(15);
    for namespace in 0..10 {
        rig.edit(&format!("n{namespace}:{APP}"), "LEVEL", "exit-30");
    }
    rig.pass(60);
    assert!(all_serve(&rig, "1") && holds(&rig).iter().all(|hold| hold == "RolledBack"), "{:?}", holds(&rig));
}
