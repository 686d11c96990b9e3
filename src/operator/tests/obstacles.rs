//! A quota or a lack of room is no failure of the change.

use super::{
    fake::Obstacle,
    gates::{fleet, restarts},
    rig::Rig,
    staleness::{APP, assert_ends, running_web},
};
use crate::state::record::MAX_SOURCES;

#[test]
fn an_obstructed_canary_gives_up_its_slot_and_its_role_within_a_minute() {
    for (obstacle, cause) in
        [(Obstacle::Quota, "exceeded quota: compute"), (Obstacle::NoRoom, "cannot be scheduled")]
    {
        let mut rig = fleet(3);
        rig.flags.max_concurrent = 1;
        rig.start_operator();
        rig.set_obstacle("w1", Some(obstacle));
        rig.edit(APP, "LEVEL", "2");
        rig.pass(60);
        assert_eq!((restarts(&rig), rig.hold("w1").as_str()), (vec![1, 1, 1], "Blocked"));
        rig.pass(1200);
        assert!(matches!(&rig.warnings()[..], [only] if only.contains(cause)), "{:?}", rig.warnings());

        rig.set_obstacle("w1", None);
        rig.pass(60);
        assert_eq!((rig.metrics().workloads("fresh"), rig.warnings().len()), (3, 1));
    }
}

#[test]
fn no_kind_of_restart_fails_by_an_obstacle_or_makes_the_next_edit_a_repair() {
    for obstacle in [Obstacle::Quota, Obstacle::NoRoom] {
        for (is_stateful_set, strategy) in
            [(false, "rollout"), (true, "rollout"), (false, "evict"), (true, "evict")]
        {
            let mut rig = Rig::new();
            rig.edit(APP, "LEVEL", "1");
            if is_stateful_set {
                rig.create_stateful_set("web", 2, &[APP]);
            } else {
                rig.create("web", 2, &[APP]);
            }
            rig.annotate("web", "strategy", strategy);
            rig.pass(60);
            rig.set_obstacle("web", Some(obstacle));
            rig.edit(APP, "LEVEL", "2");
            rig.pass(60);
            assert_eq!(rig.hold("web"), "Blocked", "{obstacle:?} {is_stateful_set} {strategy}");
            rig.pass(1200);
            rig.annotate("web", "window", "Sun");
            rig.edit(APP, "LEVEL", "3");
            rig.pass(60);
            assert_eq!((rig.restarts("web"), rig.hold("web").as_str()), (1, "Window"));
            rig.set_obstacle("web", None);
            assert_ends(&mut rig, 1, "3");
            assert_eq!(rig.notes("RolloutFailed"), [""; 0]);
        }
    }
}

#[test]
fn a_dead_node_that_leaves_no_room_blames_no_source() {
    let mut rig = running_web();
    let node = rig.workloads["web"].pods[0].node;
    rig.nodes[node].dead = true;
    rig.set_obstacle("web", Some(Obstacle::NoRoom));
    rig.pass(60);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    assert_eq!(rig.hold("web"), "Blocked");
    rig.pass(1200);
    assert_eq!(rig.notes("RolloutFailed"), [""; 0]);
}

#[test]
fn a_restart_that_can_no_longer_be_judged_gives_up_its_slot() {
    let mut rig = fleet(1);
    rig.flags.max_concurrent = 1;
    rig.edit("shop:configmap/app", "LEVEL", "1");
    rig.create("shop:web", 1, &[APP]);
    rig.start_operator();
    rig.pass(30);
    rig.set_obstacle("w0", Some(Obstacle::NoRoom));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(5);
    for n in 0..=MAX_SOURCES {
        rig.edit(&format!("configmap/many-{n}"), "KEY", "1");
    }
    rig.annotate("w0", "watch", "configmap/many-*");
    rig.edit("shop:configmap/app", "LEVEL", "2");
    rig.pass(60);
    assert_eq!((rig.notes("TooManySources").len(), rig.restarts("shop:web")), (1, 1));
}
