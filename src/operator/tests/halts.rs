//! `--max-failures`.

use super::{
    gates::{fleet, restarts},
    rig::Rig,
    staleness::APP,
};

/// The workloads restart one after another, and none is a canary.
fn one_at_a_time(max_failures: usize) -> Rig {
    let mut rig = fleet(5);
    rig.flags.canary = false;
    rig.flags.max_concurrent = 1;
    rig.flags.max_failures = max_failures;
    rig.start_operator();
    rig.pass(5);
    rig
}

#[test]
fn a_change_is_halted_once_that_many_have_failed_on_it() {
    for (max_failures, restarted) in [(1, 1), (2, 2), (0, 5)] {
        let mut rig = one_at_a_time(max_failures);
        rig.edit(APP, "LEVEL", "crash");
        rig.pass(120);
        rig.start_operator();
        rig.pass(120);
        assert_eq!(restarts(&rig).iter().sum::<usize>(), restarted);
    }
}

#[test]
fn the_halt_outlasts_an_undo_and_a_second_bad_value_and_ends_with_the_repair() {
    let mut rig = one_at_a_time(2);
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(60);
    assert!(
        rig.notes("Halted")[0].contains("deployment/w1, deployment/w2 failed on it"),
        "{:?}",
        rig.warnings()
    );
    rig.edit(APP, "LEVEL", "crash-2");
    rig.pass(60);
    assert_eq!(restarts(&rig), [0, 2, 2, 0, 0]);
    rig.undo("w1");
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.hold("w0").as_str()), (vec![0, 2, 2, 0, 0], "Halted"));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(120);
    assert!(rig.workloads.keys().all(|name| rig.serving(name, "LEVEL").iter().all(|level| *level == "2")));
    assert_eq!(rig.metrics().workloads("fresh"), 5);
}

#[test]
fn a_workload_that_was_failing_before_does_not_count() {
    let mut rig = one_at_a_time(1);
    rig.annotate("w1", "settle", "0s");
    rig.set_image("w1", "crash");
    rig.pass(60);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(120);
    assert_eq!((restarts(&rig), rig.notes("Halted")), (vec![1; 5], vec![]));
    assert!(rig.notes("RolloutFailed")[0].contains("were failing before"), "{:?}", rig.warnings());
}

#[test]
fn a_predecessor_whose_deploy_is_stuck_halts_no_one_and_is_not_overtaken() {
    let mut rig = one_at_a_time(1);
    rig.annotate("w1", "wave", "-1");
    rig.set_image("w1", "crash");
    rig.pass(60);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(120);
    assert_eq!((restarts(&rig), rig.hold("w0").as_str()), (vec![0, 1, 0, 0, 0], "Wave"));
    rig.set_image("w1", "2");
    rig.pass(120);
    assert_eq!((restarts(&rig), rig.notes("Halted")), (vec![1; 5], vec![]));
}
