//! No lag, wrong clock, second etcd or restore leaves a stale pod that is called fresh.

use std::time::Duration;

use jiff::SignedDuration;

use super::{
    fake::{Lag, Resource},
    rig::Rig,
    staleness::{APP, assert_ends, running_web},
};

/// Sets `LEVEL` to 2 for as long as it takes one container to start on that.
fn start_on_a_passing_value(rig: &mut Rig, start: fn(&mut Rig)) {
    rig.edit(APP, "LEVEL", "2");
    start(rig);
    rig.pass(1);
    rig.edit(APP, "LEVEL", "1");
    assert!(rig.serving("web", "LEVEL").contains(&"2"));
}

const STARTS: [fn(&mut Rig); 2] = [|rig| rig.lose_pod("web"), |rig| rig.restart_containers("web")];

#[test]
fn a_pod_that_started_on_a_passing_value_while_the_operator_was_frozen_is_replaced() {
    for start in STARTS {
        let mut rig = running_web();
        rig.operators[0].frozen = true;
        start_on_a_passing_value(&mut rig, start);
        rig.pass(5);
        rig.operators[0].frozen = false;
        assert_ends(&mut rig, 1, "1");
    }
}

#[test]
fn a_pod_that_started_on_a_passing_value_is_replaced_however_far_the_watch_lags() {
    for start in STARTS {
        let mut rig = running_web();
        rig.server.set_lag(Resource::ConfigMap, Lag::By(Duration::from_secs(20)));
        start_on_a_passing_value(&mut rig, start);
        assert_ends(&mut rig, 1, "1");
    }
}

#[test]
fn a_pod_that_started_on_a_passing_value_is_replaced_whichever_clock_is_wrong() {
    for (operator, nodes) in [(120, 0), (-120, 0), (0, 120), (0, -120)] {
        for start in STARTS {
            let mut rig = running_web();
            rig.clock_error = SignedDuration::from_secs(operator);
            for node in &mut rig.nodes {
                node.clock_error = SignedDuration::from_secs(nodes);
            }
            rig.start_operator();
            rig.pass(10);
            start_on_a_passing_value(&mut rig, start);
            assert_ends(&mut rig, 1, "1");
        }
    }
}

#[test]
fn a_wrong_clock_costs_no_restart_for_a_passing_value_that_no_pod_started_on() {
    for seconds in [120, -120] {
        let mut rig = running_web();
        rig.clock_error = SignedDuration::from_secs(seconds);
        rig.start_operator();
        rig.pass(10);
        rig.edit(APP, "LEVEL", "2");
        rig.pass(1);
        rig.edit(APP, "LEVEL", "1");
        assert_ends(&mut rig, 0, "1");
    }
}

/// Runs `scenario` with the sources in an etcd that is behind the main one, and in one that is ahead.
fn with_a_second_etcd(scenario: fn(&mut Rig)) {
    for (version, before_1_34) in [(10, false), (10, true), (1_000_000, false), (1_000_000, true)] {
        let mut rig = Rig::without_operator();
        rig.store.second_etcd_version = Some(version);
        rig.answers_future_versions_with_500 = before_1_34;
        rig.start_operator();
        rig.edit(APP, "LEVEL", "1");
        rig.create("web", 2, &[APP]);
        rig.pass(60);
        scenario(&mut rig);
        assert_eq!((rig.metrics().workloads("fresh"), rig.warnings()), (1, vec![]));
    }
}

#[test]
fn with_a_second_etcd_an_edit_after_a_deploy_restarts() {
    with_a_second_etcd(|rig| {
        for (restarts, seconds, level) in [(1, 15, "2"), (2, 1, "3")] {
            rig.set_image("web", level);
            rig.pass(seconds);
            rig.edit(APP, "LEVEL", level);
            assert_ends(rig, restarts, level);
        }
    });
}

#[test]
fn with_a_second_etcd_a_pod_that_started_on_a_passing_value_is_replaced() {
    with_a_second_etcd(|rig| {
        for (restarts, start) in (1..).zip(STARTS) {
            start_on_a_passing_value(rig, start);
            assert_ends(rig, restarts, "1");
        }
    });
}

#[test]
fn with_a_second_etcd_evictions_replace_every_pod() {
    with_a_second_etcd(|rig| {
        rig.annotate("web", "strategy", "evict");
        rig.edit(APP, "LEVEL", "2");
        assert_ends(rig, 1, "2");
    });
}

#[test]
fn edits_are_seen_again_after_etcd_is_restored() {
    for connections_break in [true, false] {
        let mut rig = running_web();
        let snapshot = rig.clone();
        rig.store.version += 1500;
        rig.edit(APP, "LEVEL", "2");
        assert_ends(&mut rig, 1, "2");

        rig.restore(snapshot);
        if connections_break {
            rig.server.close_watches();
        }
        rig.pass(180);
        let restarts = rig.restarts("web");
        assert_eq!((restarts, rig.serving("web", "LEVEL")), (0, vec!["1", "1"]));
        // The value is one that the operator has seen land, in a past that is no more.
        rig.edit(APP, "LEVEL", "2");
        assert_ends(&mut rig, 1, "2");
    }
}

#[test]
fn an_edit_made_before_the_operator_notices_a_restore_lands() {
    let mut rig = running_web();
    let snapshot = rig.clone();
    rig.store.version += 1500;
    rig.edit(APP, "LEVEL", "2");
    assert_ends(&mut rig, 1, "2");

    rig.restore(snapshot);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(180);
    assert_ends(&mut rig, 1, "2");
}

#[test]
fn an_edit_that_a_lagging_watch_reports_after_the_restart_costs_no_second_one() {
    for seconds in [4, 10, 40] {
        let mut rig = Rig::new();
        rig.edit(APP, "LEVEL", "1");
        rig.edit("secret/db", "PASSWORD", "old");
        rig.create("web", 2, &[APP, "secret/db"]);
        rig.pass(60);
        rig.server.set_lag(Resource::Secret, Lag::By(Duration::from_secs(seconds)));
        rig.edit(APP, "LEVEL", "2");
        rig.edit("secret/db", "PASSWORD", "new");
        rig.pass(60);
        assert_ends(&mut rig, 1, "2");
        assert_eq!(rig.serving("web", "PASSWORD"), ["new", "new"]);
    }
}
