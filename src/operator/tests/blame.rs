//! Whether a restart has succeeded or failed. Only a pod of that restart can fail it.

use super::{
    log,
    rig::Rig,
    staleness::{APP, assert_ends, running_web},
};

const SUCCEEDED: &str = r#"freshen_restarts_succeeded_total{kind="Deployment"}"#;

#[test]
fn a_restart_that_succeeds_is_logged_and_counted_once_and_one_that_fails_is_not() {
    for strategy in ["rollout", "evict"] {
        let mut rig = running_web();
        rig.annotate("web", "strategy", strategy);
        assert_eq!(rig.metrics().get(SUCCEEDED), Some(0.0));
        rig.edit(APP, "LEVEL", "2");
        rig.pass(3);
        assert_eq!((rig.restarts("web"), rig.metrics().get(SUCCEEDED)), (1, Some(0.0)));
        assert_ends(&mut rig, 1, "2");
        rig.lose_pod("web");
        rig.pass(60);
        rig.edit(APP, "LEVEL", "crash");
        rig.pass(60);
        assert_eq!(rig.metrics().get(SUCCEEDED), Some(1.0), "{strategy}");
        assert_eq!(log::text().matches("RestartSucceeded").count(), 1);
    }
}

#[test]
fn a_later_deploy_that_crashes_blames_no_source_and_opens_no_window() {
    for operator_sees_it in [true, false] {
        let mut rig = running_web();
        rig.edit(APP, "LEVEL", "2");
        rig.pass(300);
        if !operator_sees_it {
            rig.kill_operator();
        }
        rig.set_image("web", "crash");
        rig.annotate("web", "window", "Sun");
        rig.pass(30);
        rig.start_operator();
        rig.pass(60);
        assert_eq!((rig.metrics().workloads("fresh"), rig.warnings()), (1, vec![]));

        rig.edit(APP, "LEVEL", "3");
        assert_ends(&mut rig, 1, "2");
        assert_eq!(rig.hold("web"), "Window");
    }
}

#[test]
fn a_later_scale_up_is_not_taken_for_the_restart() {
    let mut rig = running_web();
    rig.edit(APP, "LEVEL", "2");
    rig.pass(300);
    rig.kill_operator();
    rig.scale("web", 40);
    rig.pass(1);
    rig.start_operator();
    rig.pass(1);
    assert!(rig.serving("web", "LEVEL").len() < 40);
    assert_eq!(rig.metrics().workloads("fresh"), 1);
}

#[test]
fn a_dead_node_neither_fails_a_restart_nor_keeps_the_next_one_waiting() {
    for dies_before_the_edit in [true, false] {
        let mut rig = Rig::new();
        rig.edit(APP, "LEVEL", "1");
        rig.create_daemon_set("web", 2, &[APP]);
        rig.pass(60);
        if !dies_before_the_edit {
            rig.edit(APP, "LEVEL", "2");
            rig.pass(3);
        }
        rig.nodes[2].dead = true;
        rig.tick();
        rig.pass(10);
        rig.edit(APP, "LEVEL", "2");
        rig.pass(30);
        assert_ends(&mut rig, 1, "2");

        rig.edit(APP, "LEVEL", "3");
        assert_ends(&mut rig, 2, "3");
        rig.pass(1200);
        assert_eq!((rig.metrics().workloads("failed"), rig.notes("RolloutFailed")), (0, vec![]));
        assert!(rig.warnings().iter().all(|warning| warning.contains("node-2")), "{:?}", rig.warnings());
    }
}
