//! The canary, limits, windows and holds.

use std::time::Duration;

use super::{
    fake::{Fault, Resource, Verb},
    rig::Rig,
    staleness::{APP, assert_ends, running_web},
};

/// `w0` has three pods and the others two, so `w1` is the canary to be.
pub fn fleet(size: usize) -> Rig {
    let mut rig = Rig::new();
    rig.edit(APP, "LEVEL", "1");
    for n in 0..size {
        rig.create(&format!("w{n}"), if n == 0 { 3 } else { 2 }, &[APP]);
    }
    rig.pass(60);
    rig
}

pub fn restarts(rig: &Rig) -> Vec<usize> {
    rig.workloads.values().map(|workload| workload.restarts).collect()
}

#[test]
fn the_rest_follow_once_the_smallest_has_been_ready_for_five_seconds() {
    let mut rig = fleet(3);
    rig.edit(APP, "LEVEL", "2");
    while rig.serving("w1", "LEVEL") != ["2", "2"] {
        assert!(rig.store.now < Duration::from_secs(120), "the canary has not rolled");
        rig.pass(1);
    }
    rig.pass(3);
    assert_eq!(restarts(&rig), [0, 1, 0]);
    rig.pass(3);
    assert_eq!(restarts(&rig), [1, 1, 1]);
    assert_eq!(rig.notes("Restarted")[0], "restarted for configmap/app (LEVEL), as the canary");
}

#[test]
fn two_readers_get_no_canary() {
    let mut rig = fleet(2);
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(3);
    assert_eq!(restarts(&rig), [1, 1]);
}

#[test]
fn a_failed_canary_stays_the_canary_past_its_window_its_limit_an_undo_and_the_operator() {
    let mut rig = fleet(3);
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(6);
    assert_eq!(rig.hold("w0"), "Halted");
    assert!(rig.notes("Halted")[0].contains("configmap/app (LEVEL): the canary deployment/w1 failed"));
    rig.undo("w1");
    rig.pass(60);
    rig.annotate("w1", "window", "Sun");
    for attempt in 0..6 {
        rig.start_operator();
        rig.edit(APP, "ATTEMPT", &attempt.to_string());
        rig.pass(20);
    }
    assert_eq!(restarts(&rig), [0, 7, 0]);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.serving("w2", "LEVEL")), (vec![1, 8, 1], vec!["2", "2"]));
}

#[test]
fn undoing_the_change_repairs_the_canary_alone_and_does_not_clear_the_bad_value() {
    for undo_rollout in [false, true] {
        let mut rig = fleet(3);
        for round in 1..=2 {
            rig.edit(APP, "LEVEL", "crash");
            rig.pass(30);
            if undo_rollout {
                rig.undo("w1");
                rig.pass(30);
            }
            rig.edit(APP, "LEVEL", "1");
            rig.pass(60);
            assert_eq!(restarts(&rig), [0, if undo_rollout { round } else { 2 * round }, 0]);
            assert_eq!([rig.hold("w0"), rig.hold("w1")], ["", ""]);
        }
    }
}

#[test]
fn a_workload_that_is_unhealthy_empty_or_held_neither_decides_nor_blocks() {
    let mut rig = fleet(4);
    rig.set_image("w1", "crash");
    rig.scale("w2", 0);
    rig.annotate("w3", "paused", "true");
    rig.pass(60);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(4);
    assert_eq!(restarts(&rig), [1, 0, 0, 0]);
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.hold("w3").as_str()), (vec![1, 1, 0, 0], "Paused"));
}

#[test]
fn a_rollout_fails_after_the_timeout_without_progress_and_frees_its_slot() {
    let mut rig = fleet(2);
    rig.flags.max_concurrent = 1;
    rig.start_operator();
    rig.edit(APP, "LEVEL", "unready");
    rig.pass(600);
    assert_eq!((restarts(&rig), rig.hold("w1").as_str()), (vec![0, 1], ""));
    assert_eq!(rig.hold("w0"), "ConcurrencyLimit");
    rig.pass(5);
    assert_eq!((restarts(&rig), rig.hold("w1").as_str()), (vec![1, 1], "RolloutFailed"));
}

#[test]
fn a_long_rollout_that_makes_progress_neither_fails_nor_is_restarted_again() {
    let mut rig = running_web();
    rig.flags.rollout_timeout = Duration::from_secs(5);
    rig.scale("web", 60);
    rig.start_operator();
    rig.pass(60);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(4);
    rig.edit(APP, "LEVEL", "3");
    rig.pass(20);
    assert_eq!((rig.restarts("web"), rig.hold("web").as_str()), (1, "Finishing"));
    rig.pass(120);
    assert_eq!((rig.restarts("web"), rig.serving("web", "LEVEL")), (2, vec!["3"; 60]));
    assert_eq!(rig.notes("RolloutFailed"), [""; 0]);
}

#[test]
fn pods_are_read_only_after_fifteen_seconds_without_progress_if_no_one_waits() {
    let mut rig = running_web();
    rig.server.log.clear();
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(17);
    assert_eq!(rig.pod_lists(), 0);
    rig.pass(600);
    assert_eq!((rig.pod_lists(), rig.hold("web").as_str()), (1, "RolloutFailed"));
}

#[test]
fn past_the_limit_the_last_value_lands_when_the_period_is_over() {
    let mut rig = running_web();
    for level in 2..=8 {
        rig.edit(APP, "LEVEL", &level.to_string());
        rig.pass(10);
        rig.start_operator();
    }
    assert_ends(&mut rig, 5, "6");
    assert_eq!(rig.hold("web"), "RestartLimit");
    assert_eq!(rig.notes("RestartLimit").len(), 1);
    rig.pass(470);
    assert_eq!(rig.restarts("web"), 5);
    assert_ends(&mut rig, 6, "8");
}

/// It is noon on a Monday.
#[test]
fn a_window_holds_until_it_opens_and_one_that_cannot_be_read_for_ever() {
    let mut rig = running_web();
    rig.flags.window = Some("Tue 02:00-04:00 Europe/Berlin");
    rig.start_operator();
    rig.edit(APP, "LEVEL", "2");
    rig.pass(13 * 3600 - 61);
    assert_eq!((rig.restarts("web"), rig.hold("web").as_str()), (0, "Window"));
    assert!(rig.notes("Window")[0].contains("2026-01-06T01:00:00Z"));
    assert_ends(&mut rig, 1, "2");

    rig.annotate("web", "window", "at night");
    rig.edit(APP, "LEVEL", "3");
    rig.pass(8 * 24 * 3600);
    assert_eq!((rig.restarts("web"), rig.hold("web").as_str()), (1, "BadWindow"));
}

#[test]
fn a_change_that_is_undone_during_a_hold_restarts_only_if_a_pod_started_on_it() {
    for (lose_a_pod, restarts) in [(false, 0), (true, 1)] {
        let mut rig = running_web();
        rig.annotate("web", "paused", "true");
        rig.edit(APP, "LEVEL", "2");
        rig.pass(60);
        if lose_a_pod {
            rig.lose_pod("web");
        }
        rig.pass(60);
        rig.start_operator();
        rig.pass(60);
        rig.edit(APP, "LEVEL", "1");
        rig.pass(60);
        rig.annotate("web", "paused", "false");
        assert_ends(&mut rig, restarts, "1");
    }
}

#[test]
fn a_correction_goes_through_at_the_limit() {
    let mut rig = running_web();
    rig.annotate("web", "settle", "0s");
    for level in ["2", "3", "4", "5", "crash"] {
        rig.edit(APP, "LEVEL", level);
        rig.pass(20);
    }
    rig.edit(APP, "LEVEL", "6");
    assert_ends(&mut rig, 6, "6");
}

#[test]
fn a_broken_canary_does_not_decide_on_another_source() {
    let mut rig = Rig::new();
    rig.edit(APP, "LEVEL", "1");
    rig.edit("secret/db", "LEVEL", "1");
    rig.create("a-both", 1, &[APP, "secret/db"]);
    for n in 0..2 {
        rig.create(&format!("app{n}"), 2, &[APP]);
        rig.create(&format!("db{n}"), 2, &["secret/db"]);
    }
    rig.pass(60);
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(60);
    rig.edit("secret/db", "LEVEL", "2");
    rig.pass(60);
    assert_eq!((&restarts(&rig)[1..], rig.hold("app0").as_str()), (&[0, 0, 1, 1][..], "Halted"));
}

#[test]
fn a_workload_that_failed_on_one_source_still_waits_for_the_canary_of_another() {
    let mut rig = fleet(2);
    rig.edit("configmap/own", "OWN", "1");
    rig.create("w2", 1, &[APP, "configmap/own"]);
    rig.pass(60);
    rig.edit("configmap/own", "OWN", "crash");
    rig.pass(60);
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.hold("w2").as_str()), (vec![0, 1, 1], "Halted"));
}

#[test]
fn a_canary_that_was_rolled_back_while_the_operator_was_down_is_still_the_canary() {
    let mut rig = fleet(4);
    rig.flags.settle = Duration::ZERO;
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(30);
    rig.kill_operator();
    rig.undo("w1");
    rig.pass(30);
    rig.start_operator();
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.hold("w0").as_str()), (vec![0, 1, 0, 0], "Halted"));
}

fn ungated_fleet(size: usize) -> Rig {
    let mut rig = fleet(size);
    rig.flags.canary = false;
    rig.flags.max_concurrent = 0;
    rig.start_operator();
    rig.pass(10);
    rig
}

#[test]
fn a_fan_out_longer_than_the_queue_costs_one_patch_each() {
    let mut rig = ungated_fleet(50);
    let before = (rig.patches(), rig.pod_lists());
    rig.edit(APP, "LEVEL", "2");
    rig.pass(10);
    assert_eq!(restarts(&rig), [1; 50]);
    assert_eq!((rig.patches(), rig.pod_lists()), (before.0 + 50, before.1));
}

#[test]
fn a_namespace_that_is_paused_while_a_patch_is_slow_holds_the_restarts_that_wait_for_a_slot() {
    let mut rig = fleet(2);
    rig.flags.max_concurrent = 1;
    rig.start_operator();
    rig.edit(APP, "LEVEL", "2");
    rig.server.fail(Verb::Patch, Resource::Deployment, Fault::Slow(Duration::from_secs(2)));
    rig.pass(4);
    rig.annotate_namespace("test", "paused", "true");
    rig.pass(20);
    assert_eq!(restarts(&rig).iter().sum::<usize>(), 1);
    rig.server.heal();
    rig.annotate_namespace("test", "paused", "false");
    rig.pass(10);
    assert_eq!(restarts(&rig), [1, 1]);
}

#[test]
fn no_pod_is_deleted_during_a_pause_even_if_it_is_stale_and_not_ready() {
    let pauses: [fn(&mut Rig, &str); 3] = [
        |rig, paused| rig.annotate_namespace("freshen", "paused", paused),
        |rig, paused| rig.annotate_namespace("test", "paused", paused),
        |rig, paused| rig.annotate("web", "paused", paused),
    ];
    for set_paused in pauses {
        let mut rig = Rig::new();
        rig.edit(APP, "LEVEL", "1");
        rig.create_stateful_set("web", 2, &[APP]);
        rig.pass(60);
        rig.edit(APP, "LEVEL", "hang");
        rig.pass(700);
        rig.edit(APP, "LEVEL", "2");
        rig.pass(3);
        assert_eq!(rig.restarts("web"), 2);

        set_paused(&mut rig, "true");
        rig.pass(300);
        assert_eq!(rig.server.count(Verb::Delete, Resource::Pod), 0);
        set_paused(&mut rig, "false");
        assert_ends(&mut rig, 2, "2");
        assert_eq!(rig.notes("PodDeleted").len(), 1);
    }
}

#[test]
fn notify_reports_each_change_once() {
    let mut rig = running_web();
    rig.annotate("web", "strategy", "notify");
    for (reports, level) in [(1, "2"), (2, "3"), (3, "2")] {
        rig.edit(APP, "LEVEL", level);
        assert_ends(&mut rig, 0, "1");
        rig.start_operator();
        rig.pass(60);
        assert_eq!(rig.notes("Notify").len(), reports);
    }
}

#[test]
fn a_reader_whose_pods_have_to_be_read_first_is_still_heard_before_the_canary_is_chosen() {
    let mut rig = Rig::new();
    rig.edit("configmap/app", "LEVEL", "1");
    for (name, replicas) in [("large", 5), ("larger", 6), ("small", 2)] {
        rig.create(name, replicas, &["configmap/app"]);
        rig.annotate(name, "strategy", "evict");
    }
    rig.pass(10);
    let mut delays = [100, 100, 500].map(Duration::from_millis).into_iter();
    rig.server.fail_by(move |request| {
        if request.resource == Some(Resource::Pod) { delays.next().map(Fault::Slow) } else { None }
    });
    rig.edit("configmap/app", "LEVEL", "crash");
    rig.pass(60);
    assert_eq!(restarts(&rig), [0, 0, 1]);
}
