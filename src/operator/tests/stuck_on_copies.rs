//! Rollouts that wait for a pod which cannot become Ready, since the shield keeps it on outdated values.

use serde_json::json;

use super::{
    fake::{Obstacle, Resource, Verb},
    rig::Rig,
    shield::shielded,
    staleness::APP,
};

/// A deploy has brought `level` to the first of two pods, and the StatefulSet goes no further.
fn after_a_bad_deploy(level: &str) -> Rig {
    let mut rig = shielded();
    rig.create_stateful_set("db", 2, &[APP]);
    rig.pass(15);
    deploy(&mut rig, level, "2");
    rig.pass(60);
    assert_eq!(rig.serving("db", "LEVEL"), ["1"]);
    rig
}

fn deploy(rig: &mut Rig, level: &str, image: &str) {
    rig.edit(APP, "LEVEL", level);
    rig.set_image("db", image);
}

fn deletions(rig: &Rig) -> usize {
    rig.server.count(Verb::Delete, Resource::Pod)
}

#[test]
fn a_deploy_with_the_correction_gets_past_the_crashing_pod() {
    let mut rig = after_a_bad_deploy("crash");
    rig.pass(600);
    assert_eq!(deletions(&rig), 0);

    deploy(&mut rig, "2", "3");
    rig.pass(30);
    assert_eq!((rig.serving("db", "LEVEL"), rig.restarts("db")), (vec!["2"; 2], 0));
    assert_eq!((rig.notes("PodDeleted").len(), rig.metrics().workloads("fresh")), (1, 1));
}

#[test]
fn a_pod_that_is_only_not_ready_gets_half_of_the_rollout_timeout() {
    for is_deployed in [true, false] {
        let mut rig = after_a_bad_deploy("hang");
        rig.edit(APP, "LEVEL", "2");
        if is_deployed {
            rig.set_image("db", "3");
        }
        rig.pass(290);
        assert_eq!(deletions(&rig), 0, "deployed: {is_deployed}");
        rig.pass(120);
        assert_eq!((rig.serving("db", "LEVEL"), rig.hold("db").as_str()), (vec!["2"; 2], ""));
    }
}

#[test]
fn a_pause_keeps_the_pod() {
    let mut rig = after_a_bad_deploy("crash");
    rig.annotate("db", "paused", "true");
    deploy(&mut rig, "2", "3");
    rig.pass(300);
    assert_eq!(deletions(&rig), 0);
    rig.annotate("db", "paused", "false");
    rig.pass(30);
    assert_eq!(rig.serving("db", "LEVEL"), ["2"; 2]);
}

#[test]
fn a_bad_image_reaches_no_second_pod() {
    let mut rig = shielded();
    rig.edit(APP, "LEVEL", "fade-100");
    rig.create_stateful_set("db", 2, &[APP]);
    rig.pass(15);
    deploy(&mut rig, "2", "crash");
    rig.pass(590);
    assert_eq!((rig.serving("db", "LEVEL").len(), deletions(&rig)), (0, 0));
}

#[test]
fn a_bad_image_reaches_only_the_lowest_of_several_failing_pods() {
    let mut rig = shielded();
    rig.edit(APP, "LEVEL", "exit-20");
    rig.create_stateful_set("db", 3, &[APP]);
    rig.pass(120);
    assert_eq!((rig.workloads["db"].pods.len(), rig.serving("db", "LEVEL").len()), (3, 0));
    deploy(&mut rig, "2", "crash");
    rig.pass(590);
    let notes = rig.notes("PodDeleted");
    assert!(notes.len() == 1 && notes[0].contains("db-0"), "{notes:?}");
}

#[test]
fn a_pod_that_has_only_just_lost_its_readiness_is_kept_however_long_the_rollout_has_stood() {
    let mut rig = shielded();
    rig.edit(APP, "LEVEL", "fade-400");
    rig.create_stateful_set("db", 2, &[APP]);
    rig.pass(15);
    rig.set_obstacle("db", Some(Obstacle::Quota));
    deploy(&mut rig, "2", "2");
    rig.pass(590);
    assert_eq!((rig.serving("db", "LEVEL").len(), deletions(&rig)), (0, 0));
}

#[test]
fn a_copy_that_differs_only_in_a_key_that_is_not_read_is_no_reason() {
    let mut rig = shielded();
    rig.edit(APP, "LEVEL", "exit-20");
    rig.create_stateful_set("db", 2, &[]);
    rig.update("db", |db| {
        let spec = &mut db["spec"]["template"]["spec"];
        let items = json!([{"key": "LEVEL", "path": "level"}]);
        spec["volumes"] = json!([{"name": "app", "configMap": {"name": "app", "items": items}}]);
        spec["containers"][0]["volumeMounts"] = json!([{"name": "app", "mountPath": "/etc/app"}]);
    });
    rig.pass(120);
    rig.edit(APP, "OTHER", "1");
    rig.set_image("db", "2");
    rig.pass(590);
    assert_eq!((rig.shielded_pods("db"), rig.serving("db", "LEVEL").len(), deletions(&rig)), (2, 0, 0));
}
