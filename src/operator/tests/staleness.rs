//! When a change calls for a restart, and when it does not.

use serde_json::{Value, json};

use super::{
    fake::{RECORD, Resource, remove_annotation},
    rig::Rig,
};

pub const APP: &str = "configmap/app";

/// `web` has two pods that started with `LEVEL=1`.
pub fn running_web() -> Rig {
    let mut rig = Rig::new();
    rig.edit(APP, "LEVEL", "1");
    rig.create("web", 2, &[APP]);
    rig.pass(60);
    rig
}

#[track_caller]
pub fn assert_ends(rig: &mut Rig, restarts: usize, level: &str) {
    rig.pass(60);
    assert_eq!((rig.restarts("web"), rig.serving("web", "LEVEL")), (restarts, vec![level; 2]));
}

#[test]
fn an_edit_waits_for_the_quiet_time_and_costs_one_patch_and_no_pod_list() {
    let mut rig = running_web();
    rig.server.log.clear();
    rig.edit(APP, "LEVEL", "2");
    rig.pass(2);
    assert_eq!(rig.patches(), 0);
    rig.pass(1);
    assert_eq!(rig.restarts("web"), 1);
    assert_ends(&mut rig, 1, "2");
    assert_eq!((rig.patches(), rig.pod_lists()), (1, 0));
    assert_eq!(rig.notes("Restarted"), ["restarted for configmap/app (LEVEL)"]);
}

#[test]
fn a_source_that_never_goes_quiet_lands_after_ten_quiet_times() {
    let mut rig = running_web();
    for second in 0..30 {
        assert_eq!(rig.restarts("web"), 0, "after {second} s");
        rig.edit(APP, "LEVEL", &format!("v{second}"));
        rig.pass(1);
    }
    assert_eq!(rig.restarts("web"), 1);
}

#[test]
fn a_change_that_is_undone_restarts_only_if_a_pod_started_on_it() {
    for (lose_a_pod, restarts) in [(false, 0), (true, 1)] {
        let mut rig = running_web();
        rig.edit(APP, "LEVEL", "2");
        if lose_a_pod {
            rig.lose_pod("web");
        }
        rig.pass(1);
        rig.edit(APP, "LEVEL", "1");
        assert_ends(&mut rig, restarts, "1");
    }
}

#[test]
fn a_deploy_carries_an_edit_whichever_watch_delivers_first() {
    for first in [Resource::ConfigMap, Resource::Deployment] {
        let mut rig = running_web();
        rig.hold_watch(Resource::ConfigMap);
        rig.hold_watch(Resource::Deployment);
        rig.edit(APP, "LEVEL", "2");
        rig.set_image("web", "2");
        assert!(rig.deliver(first));
        rig.server.heal();
        assert_ends(&mut rig, 0, "2");
    }
}

#[test]
fn a_deploy_just_before_an_edit_carries_it_unless_a_pod_came_in_between() {
    for (ticks, restarts) in [(0, 0), (2, 1)] {
        let mut rig = running_web();
        rig.set_image("web", "2");
        for _ in 0..ticks {
            rig.tick();
        }
        rig.edit(APP, "LEVEL", "2");
        assert_ends(&mut rig, restarts, "2");
    }
}

#[test]
fn a_deploy_that_carries_an_edit_is_followed_across_a_restart_of_the_operator() {
    let mut rig = running_web();
    rig.edit(APP, "LEVEL", "2");
    rig.set_image("web", "crash");
    rig.pass(10);
    rig.start_operator();
    rig.pass(10);
    assert_eq!(rig.restarts("web"), 0);
    rig.undo("web");
    assert_ends(&mut rig, 1, "2");
}

#[test]
fn an_undone_restart_is_held_until_the_source_changes() {
    let mut rig = running_web();
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(10);
    rig.undo("web");
    assert_ends(&mut rig, 1, "1");
    rig.start_operator();
    assert_ends(&mut rig, 1, "1");
    assert_eq!((rig.hold("web").as_str(), rig.notes("Undone").len()), ("Undone", 1));
    rig.edit(APP, "LEVEL", "2");
    assert_ends(&mut rig, 2, "2");
    assert_eq!(rig.hold("web"), "");
}

#[test]
fn a_replacement_that_drops_the_record_loses_no_edit() {
    let mut rig = running_web();
    rig.edit(APP, "LEVEL", "2");
    rig.replace("web");
    assert_ends(&mut rig, 1, "2");
}

#[test]
fn a_tool_that_keeps_removing_the_record_is_not_fought() {
    let mut rig = running_web();
    rig.server.log.clear();
    for _ in 0..20 {
        rig.update("web", |web| remove_annotation(web, RECORD));
        rig.pass(1);
    }
    assert_eq!((rig.patches(), rig.notes("RecordDropped").len()), (3, 1));
    rig.edit(APP, "LEVEL", "2");
    assert_ends(&mut rig, 1, "2");
}

#[test]
fn a_secret_created_again_with_the_same_data_restarts_nothing_even_after_a_restart_of_the_operator() {
    let mut rig = Rig::new();
    rig.edit("secret/db", "LEVEL", "1");
    rig.create("web", 2, &["secret/db"]);
    rig.pass(60);
    rig.delete("secret/db");
    rig.pass(60);
    assert_eq!(rig.hold("web"), "SourceMissing");
    rig.edit("secret/db", "LEVEL", "1");
    assert_ends(&mut rig, 0, "1");
    rig.start_operator();
    assert_ends(&mut rig, 0, "1");
}

#[test]
fn sources_that_follow_their_workload_restart_nothing() {
    let mut rig = Rig::new();
    rig.create("web", 2, &["configmap/extra?", APP]);
    rig.pass(60);
    rig.edit("configmap/extra", "EXTRA", "1");
    rig.edit(APP, "LEVEL", "1");
    assert_ends(&mut rig, 0, "1");
}

#[test]
fn an_awaited_source_that_appears_unseen_restarts_only_if_it_was_edited_too() {
    for (level, restarts) in [("1", 0), ("2", 1)] {
        let mut rig = Rig::new();
        rig.create("web", 2, &[APP]);
        rig.pass(60);
        rig.kill_operator();
        rig.edit(APP, "LEVEL", "1");
        rig.pass(60);
        if level != "1" {
            rig.edit(APP, "LEVEL", level);
        }
        rig.start_operator();
        assert_ends(&mut rig, restarts, level);
    }
}

#[test]
fn a_workload_without_pods_is_not_restarted() {
    let mut rig = running_web();
    rig.scale("web", 0);
    rig.pass(60);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    rig.scale("web", 2);
    assert_ends(&mut rig, 0, "2");
}

#[test]
fn a_paused_deployment_is_held_and_rolls_once_when_resumed() {
    let mut rig = running_web();
    rig.update("web", |web| web["spec"]["paused"] = true.into());
    rig.edit(APP, "LEVEL", "2");
    assert_ends(&mut rig, 0, "1");
    assert_eq!(rig.hold("web"), "RolloutPaused");
    rig.update("web", |web| web["spec"]["paused"] = false.into());
    assert_ends(&mut rig, 1, "2");
}

#[test]
fn a_source_too_large_for_the_record_is_still_compared_after_a_restart_of_the_operator() {
    let mut rig = running_web();
    for key in 0..300 {
        rig.edit(APP, &format!("A_RATHER_LONG_KEY_{key}"), "1");
    }
    assert_ends(&mut rig, 1, "1");
    assert!(rig.stored("web", RECORD)["sources"][APP]["sum"].is_string());
    rig.start_operator();
    rig.annotate("web", "settle", "1s");
    assert_ends(&mut rig, 1, "1");
    rig.kill_operator();
    rig.edit(APP, "LEVEL", "2");
    rig.start_operator();
    assert_ends(&mut rig, 2, "2");
}

#[test]
fn a_hold_is_announced_again_every_six_hours_whatever_happens_to_the_operator() {
    let mut rig = running_web();
    rig.delete(APP);
    for announced in [1, 2, 3] {
        rig.pass(5 * 3600);
        rig.start_operator();
        assert_eq!(rig.notes("SourceMissing").len(), announced);
    }
}

#[test]
fn a_stuck_deploy_that_drops_a_source_and_is_undone_loses_no_edit() {
    let mut rig = running_web();
    rig.edit("configmap/other", "LEVEL", "crash");
    rig.update("web", |web| {
        web["spec"]["template"]["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"] =
            "other".into()
    });
    rig.pass(10);
    rig.edit(APP, "LEVEL", "2");
    rig.start_operator();
    rig.pass(10);
    rig.undo("web");
    assert_ends(&mut rig, 1, "2");
}

#[test]
fn a_source_that_a_deploy_added_unseen_restarts_only_if_it_was_edited_after() {
    for (level, restarts) in [("2", 0), ("3", 1)] {
        let mut rig = running_web();
        rig.kill_operator();
        rig.edit("configmap/other", "LEVEL", "2");
        rig.update("web", |web| {
            web["spec"]["template"]["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"] =
                "other".into()
        });
        rig.pass(60);
        if restarts > 0 {
            rig.edit("configmap/other", "LEVEL", level);
        }
        rig.start_operator();
        assert_ends(&mut rig, restarts, level);
    }
}

#[test]
fn an_undo_while_the_operator_is_down_starts_no_fight_and_hides_no_edit() {
    let mut rig = running_web();
    rig.edit(APP, "LEVEL", "crash");
    rig.pass(10);
    rig.kill_operator();
    rig.undo("web");
    rig.pass(10);
    rig.start_operator();
    assert_ends(&mut rig, 1, "1");
    assert_eq!(rig.hold("web"), "Undone");

    let mut rig = running_web();
    rig.edit(APP, "LEVEL", "2");
    rig.pass(60);
    rig.kill_operator();
    rig.undo("web");
    rig.pass(60);
    rig.edit(APP, "LEVEL", "1");
    rig.start_operator();
    assert_ends(&mut rig, 2, "1");
}

#[test]
fn a_change_that_was_seen_and_undone_is_not_forgotten_with_the_operator() {
    let mut rig = running_web();
    rig.edit(APP, "LEVEL", "2");
    rig.lose_pod("web");
    rig.pass(1);
    rig.edit(APP, "LEVEL", "1");
    rig.pass(1);
    rig.start_operator();
    assert_ends(&mut rig, 1, "1");
}

#[test]
fn neither_an_impossible_name_nor_a_webhook_that_strips_the_record_makes_a_loop() {
    let mut rig = Rig::new();
    rig.create("odd", 1, &["secret/other/tls"]);
    rig.pass(60);
    assert_eq!(rig.hold("odd"), "SourceMissing");

    let mut rig = Rig::new();
    rig.workload_webhook = Some(|workload| remove_annotation(workload, RECORD));
    rig.edit(APP, "LEVEL", "1");
    rig.create("web", 2, &[APP]);
    rig.pass(60);
    rig.edit(APP, "LEVEL", "2");
    assert_ends(&mut rig, 1, "2");
    assert!(rig.patches() < 10 && rig.notes("RecordDropped").len() == 1, "{} patches", rig.patches());
}

#[test]
fn an_unseen_change_that_is_undone_may_have_hidden_another_that_a_pod_started_on() {
    let mut rig = running_web();
    rig.kill_operator();
    rig.edit(APP, "LEVEL", "hidden");
    rig.lose_pod("web");
    rig.pass(60);
    rig.edit(APP, "LEVEL", "found");
    rig.start_operator();
    rig.pass(1);
    rig.edit(APP, "LEVEL", "1");
    assert_ends(&mut rig, 1, "1");
}

#[test]
fn a_watch_that_is_far_behind_does_not_put_off_a_write() {
    let mut rig = running_web();
    rig.hold_watch(Resource::Deployment);
    rig.replace("web");
    for edit in 0..20 {
        rig.update("web", |web| web["metadata"]["labels"]["edit"] = edit.to_string().into());
    }
    rig.server.log.clear();
    while rig.deliver(Resource::Deployment) {}
    assert_eq!((rig.patches(), rig.stored("web", RECORD).is_object()), (4, true));
}

#[test]
fn an_edit_lands_with_every_kind_watched_and_a_lease() {
    let mut rig = running_web();
    rig.flags.all_kinds = true;
    rig.flags.leader_elect = true;
    rig.start_operator();
    rig.add_operator();
    rig.edit(APP, "LEVEL", "2");
    assert_ends(&mut rig, 1, "2");
    assert_eq!(rig.notes("Restarted").len(), 1);
}

#[test]
fn a_declared_volume_counts_only_if_an_injected_sidecar_mounts_it() {
    fn inject_sidecar(pod: &mut Value) {
        let sidecar = json!({"name": "proxy", "volumeMounts": [{"name": "tls", "mountPath": "/tls"}]});
        pod["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    }
    for (injected, restarts, level) in [(true, 1, "2"), (false, 0, "-")] {
        let mut rig = Rig::new();
        rig.edit("secret/tls", "LEVEL", "1");
        rig.create("web", 2, &[]);
        rig.update("web", |web| {
            web["spec"]["template"]["spec"]["volumes"] =
                json!([{"name": "tls", "secret": {"secretName": "tls"}}]);
        });
        if injected {
            rig.workloads.get_mut("web").unwrap().pod_webhook = Some(inject_sidecar);
        }
        rig.pass(60);
        rig.edit("secret/tls", "LEVEL", "2");
        assert_ends(&mut rig, restarts, level);
        assert_eq!(rig.metrics().workloads("fresh"), 1);
    }
}

#[test]
fn a_switch_to_on_delete_in_the_middle_of_a_restart_leaves_no_pod_stale() {
    for operator_is_down in [false, true] {
        let mut rig = Rig::new();
        rig.edit(APP, "LEVEL", "1");
        rig.create_stateful_set("web", 4, &[APP]);
        rig.pass(60);
        rig.edit(APP, "LEVEL", "2");
        while !rig.serving("web", "LEVEL").contains(&"2") {
            rig.pass(1);
        }
        assert!(rig.serving("web", "LEVEL").contains(&"1"));

        if operator_is_down {
            rig.kill_operator();
        }
        rig.update("web", |object| object["spec"]["updateStrategy"] = json!({"type": "OnDelete"}));
        if operator_is_down {
            rig.pass(60);
            rig.start_operator();
        }
        rig.pass(300);
        assert_eq!(rig.serving("web", "LEVEL"), ["2"; 4], "operator is down: {operator_is_down}");
        assert_eq!(rig.metrics().workloads("fresh"), 1);
    }
}
