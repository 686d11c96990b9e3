//! After a restart, the pods have to stay healthy.

use std::time::Duration;

use super::{
    fake::RECORD,
    gates::{fleet, restarts},
    rig::Rig,
    staleness::{APP, assert_ends, running_web},
};

pub fn with_bake(mut rig: Rig, seconds: u64) -> Rig {
    rig.flags.bake = Duration::from_secs(seconds);
    rig.start_operator();
    rig.pass(5);
    rig
}

#[test]
fn a_container_that_exits_or_loses_readiness_within_the_bake_halts_the_rest() {
    for (value, cause) in
        [("exit-35", "has exited"), ("fade-35", "has lost its readiness"), ("exit-118", "has exited")]
    {
        let mut rig = with_bake(fleet(3), 120);
        rig.edit(APP, "LEVEL", value);
        rig.pass(30);
        assert_eq!((rig.metrics().workloads("rolling"), rig.hold("w0").as_str()), (1, "Canary"));
        rig.pass(1800);
        assert_eq!((restarts(&rig), rig.hold("w0").as_str()), (vec![0, 1, 0], "Halted"), "{value}");
        assert!(rig.notes("RolloutFailed")[0].contains(cause), "{:?}", rig.warnings());
    }
}

#[test]
fn a_bake_goes_on_from_its_stored_start_after_a_failover() {
    let mut rig = with_bake(fleet(3), 120);
    rig.edit(APP, "LEVEL", "2");
    for _ in 0..4 {
        rig.pass(30);
        rig.start_operator();
    }
    assert!(rig.stored("w1", RECORD)["restart"]["bake"]["start"]["at"].is_string());
    assert_eq!(restarts(&rig), [0, 1, 0]);
    rig.pass(10);
    assert_eq!(restarts(&rig), [1, 1, 1]);
}

#[test]
fn a_container_that_restarted_while_no_operator_ran_fails_the_bake() {
    let mut rig = with_bake(fleet(3), 120);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(20);
    rig.kill_operator();
    rig.pass(20);
    rig.restart_containers("w1");
    rig.pass(200);
    rig.start_operator();
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.hold("w1").as_str()), (vec![0, 1, 0], "RolloutFailed"));

    // Ten minutes without a further symptom show that the value was not the cause.
    rig.pass(600);
    assert_eq!((restarts(&rig), rig.hold("w1").as_str()), (vec![1, 1, 1], ""));
}

#[test]
fn a_wrong_node_clock_neither_fails_a_bake_nor_hides_a_restart() {
    for (seconds, value, expected) in [(120, "2", [1, 1, 1]), (-120, "exit-20", [0, 1, 0])] {
        let mut rig = with_bake(fleet(3), 180);
        for node in &mut rig.nodes {
            node.clock_error = jiff::SignedDuration::from_secs(seconds);
        }
        rig.edit(APP, "LEVEL", value);
        rig.pass(400);
        assert_eq!(restarts(&rig), expected);
    }
}

#[test]
fn a_failure_after_the_bake_is_reported_until_the_rollout_timeout_is_over() {
    for (value, failures) in [("exit-35", 1), ("fade-35", 1), ("exit-590", 1), ("exit-620", 0)] {
        let mut rig = running_web();
        rig.edit(APP, "LEVEL", value);
        rig.pass(30);
        assert_eq!(rig.metrics().workloads("fresh"), 1);
        rig.pass(600);
        assert_eq!(
            (rig.metrics().workloads("failed"), rig.notes("RolloutFailed").len()),
            (failures, failures),
            "{value}"
        );
    }
}

#[test]
fn a_canary_that_fails_after_it_has_passed_halts_what_has_not_begun() {
    let mut rig = fleet(3);
    rig.annotate("w2", "paused", "true");
    rig.edit(APP, "LEVEL", "exit-35");
    rig.pass(60);
    rig.annotate("w2", "paused", "false");
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.hold("w2").as_str()), (vec![1, 1, 0], "Halted"));
}

#[test]
fn a_lost_pod_a_scale_up_or_a_dead_node_fails_no_bake() {
    let mut rig = with_bake(fleet(3), 60);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(10);
    rig.lose_pod("w1");
    rig.pass(10);
    let node = rig.workloads["w1"].pods[0].node;
    rig.nodes[node].dead = true;
    rig.tick();
    for replicas in (0..25).map(|step| 3 + step % 3) {
        rig.scale("w1", replicas);
        rig.pass(2);
    }
    assert_eq!((restarts(&rig), rig.notes("RolloutFailed")), (vec![1, 1, 1], vec![]));
}

#[test]
fn a_correction_does_not_wait_for_the_bake_of_the_value_that_it_corrects() {
    let mut rig = with_bake(running_web(), 3600);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    rig.edit(APP, "LEVEL", "3");
    assert_ends(&mut rig, 2, "3");
    assert_eq!(rig.metrics().workloads("rolling"), 1);
    rig.annotate("web", "bake", "10s");
    rig.pass(1);
    assert_eq!(rig.metrics().workloads("fresh"), 1);
}

#[test]
fn a_pod_that_was_crashing_before_may_do_so_after() {
    let mut rig = with_bake(running_web(), 60);
    rig.restart_containers("web");
    rig.pass(30);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(20);
    rig.restart_containers("web");
    rig.pass(60);
    assert_eq!((rig.metrics().workloads("fresh"), rig.warnings()), (1, vec![]));
}
