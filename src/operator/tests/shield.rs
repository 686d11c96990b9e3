//! The shield: new pods keep their revision's values, and copies come and go. `rollback.rs` has the rollbacks.

use serde_json::{Value, json};

use super::{
    fake::{Fault, Lag, RECORD, Resource, Verb},
    rig::Rig,
    staleness::APP,
};

pub const DB: &str = "secret/db";

/// An operator with the shield, and two sources that no workload reads yet.
pub fn shielded() -> Rig {
    let mut rig = Rig::without_operator();
    rig.flags.shield = true;
    rig.edit(APP, "LEVEL", "1");
    rig.edit(DB, "PASSWORD", "one");
    rig.start_operator();
    rig
}

/// `web` has two pods, which read copies.
pub fn shielded_web() -> Rig {
    let mut rig = shielded();
    rig.create("web", 2, &[APP, DB]);
    rig.pass(15);
    assert_eq!(rig.shielded_pods("web"), 2);
    rig
}

/// A change to `web` is held.
fn held_web() -> Rig {
    let mut rig = shielded_web();
    rig.annotate("web", "strategy", "notify");
    rig.edit(APP, "LEVEL", "2");
    rig.pass(10);
    rig
}

/// The first copy of a ConfigMap, as `configmap/NAME`.
fn config_map_copy(rig: &Rig) -> String {
    format!("configmap/{}", rig.copies()[0]["metadata"]["name"].as_str().unwrap())
}

#[test]
fn turning_it_on_and_off_restarts_nothing() {
    let mut rig = Rig::new();
    rig.edit(APP, "LEVEL", "1");
    rig.create("web", 2, &[APP]);
    rig.pass(10);
    for is_on in [true, false, true] {
        rig.flags.shield = is_on;
        rig.start_operator();
        rig.pass(10);
        rig.lose_pod("web");
        rig.pass(120);
        assert_eq!((rig.restarts("web"), rig.shielded_pods("web")), (0, usize::from(is_on)));
        assert_eq!(rig.stored("web", RECORD)["shield"].is_object(), is_on);
    }
    assert_eq!(rig.warnings(), [""; 0]);
}

#[test]
fn a_held_change_reaches_no_new_pod_and_no_restarted_container() {
    let mut rig = held_web();
    rig.scale("web", 3);
    rig.lose_pod("web");
    rig.restart_containers("web");
    rig.pass(10);
    assert_eq!((rig.serving("web", "LEVEL"), rig.hold("web").as_str()), (vec!["1"; 3], "Notify"));

    rig.annotate("web", "strategy", "rollout");
    rig.pass(20);
    assert_eq!((rig.serving("web", "LEVEL"), rig.restarts("web")), (vec!["2"; 3], 1));
}

#[test]
fn a_held_change_does_not_land_by_scaling_to_zero() {
    let mut rig = shielded_web();
    rig.scale("web", 0);
    rig.annotate("web", "paused", "true");
    rig.pass(10);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(10);
    rig.scale("web", 1);
    rig.pass(10);
    assert_eq!((rig.serving("web", "LEVEL"), rig.hold("web").as_str()), (vec!["1"], "Paused"));
}

#[test]
fn a_pod_that_started_during_a_reverted_change_needs_no_restart() {
    let mut rig = held_web();
    rig.scale("web", 3);
    rig.pass(10);
    rig.edit(APP, "LEVEL", "1");
    rig.annotate("web", "strategy", "rollout");
    rig.pass(30);
    assert_eq!((rig.restarts("web"), rig.metrics().workloads("fresh")), (0, 1));
}

#[test]
fn a_deleted_source_and_a_new_optional_one_reach_no_new_pod() {
    let mut rig = shielded();
    rig.create("web", 1, &[APP, "configmap/extra?"]);
    rig.pass(15);
    rig.delete(APP);
    rig.edit("configmap/extra", "MODE", "crash");
    rig.pass(300);
    rig.scale("web", 2);
    rig.pass(10);
    assert_eq!((rig.serving("web", "LEVEL"), rig.serving("web", "MODE")), (vec!["1"; 2], vec!["-"; 2]));
    assert!(rig.notes("SourceMissing")[0].contains("start on a copy"), "{:?}", rig.warnings());
}

#[test]
fn a_deploy_takes_the_current_values_in_one_rollout_whichever_comes_first() {
    for source_is_first in [true, false] {
        let mut rig = shielded_web();
        if source_is_first {
            // The edit is not delivered until long after the deploy.
            rig.hold_watch(Resource::ConfigMap);
            rig.edit(APP, "LEVEL", "2");
            rig.set_image("web", "2");
        } else {
            rig.set_image("web", "2");
            rig.pass(0);
            rig.tick();
            rig.pass(0);
            rig.edit(APP, "LEVEL", "2");
        }
        rig.pass(20);
        rig.server.heal();
        rig.pass(60);
        assert_eq!(
            (rig.serving("web", "LEVEL"), rig.restarts("web")),
            (vec!["2"; 2], 0),
            "{source_is_first}"
        );
        assert_eq!((rig.shielded_pods("web"), rig.metrics().workloads("fresh")), (2, 1));
    }
}

#[test]
fn a_deploy_that_the_watch_has_yet_to_show_is_not_held_to_old_values() {
    let mut rig = held_web();
    rig.hold_watch(Resource::Deployment);
    rig.set_image("web", "2");
    rig.pass(20);
    assert_eq!((rig.serving("web", "LEVEL"), rig.shielded_pods("web")), (vec!["2"; 2], 2));
}

#[test]
fn an_old_replica_set_keeps_its_values_while_a_deploy_with_new_ones_is_stuck() {
    let mut rig = shielded_web();
    let old_pod = rig.workloads["web"].pods[0].clone();
    rig.edit(APP, "LEVEL", "crash");
    rig.set_image("web", "2");
    rig.pass(30);

    let mut successor = Value::clone(&old_pod.manifest);
    successor["spec"] = old_pod.revision.template["spec"].clone();
    assert_eq!(rig.review(successor)["spec"]["containers"], old_pod.manifest["spec"]["containers"]);
}

#[test]
fn a_restart_by_eviction_replaces_the_pods_that_started_during_the_hold_too() {
    let mut rig = held_web();
    rig.annotate("web", "strategy", "evict");
    rig.annotate("web", "paused", "true");
    rig.pass(10);
    rig.scale("web", 4);
    rig.pass(10);
    rig.annotate("web", "paused", "false");
    rig.pass(60);
    assert_eq!((rig.serving("web", "LEVEL"), rig.restarts("web")), (vec!["2"; 4], 1));
}

#[test]
fn a_pod_on_an_outdated_copy_is_found_however_young_it_is() {
    let mut rig = shielded_web();
    let old_spec = rig.workloads["web"].pods[0].manifest.clone();
    rig.edit(APP, "LEVEL", "2");
    rig.pass(6);
    // A replica whose watch lags has admitted this pod.
    let world = &mut *rig;
    let pod = world.workloads.get_mut("web").unwrap().pods.last_mut().unwrap();
    let manifest = std::rc::Rc::make_mut(&mut pod.manifest);
    manifest["spec"] = old_spec["spec"].clone();
    manifest["metadata"]["annotations"]["freshen.dev/copies"] =
        old_spec["metadata"]["annotations"]["freshen.dev/copies"].clone();
    pod.run = None;
    pod.publish(&mut world.store);
    rig.pass(60);
    assert_eq!((rig.serving("web", "LEVEL"), rig.restarts("web")), (vec!["2"; 2], 2));
}

#[test]
fn a_follower_answers_too_and_with_no_operator_pods_start_as_ever() {
    let mut rig = shielded();
    rig.flags.leader_elect = true;
    rig.start_operator();
    rig.pass(5);
    rig.add_operator();
    rig.create("web", 1, &[APP]);
    rig.annotate("web", "paused", "true");
    rig.pass(15);
    rig.edit(APP, "LEVEL", "2");
    rig.scale("web", 2);
    rig.pass(10);
    assert_eq!(rig.serving("web", "LEVEL"), ["1", "1"]);

    rig.kill_operator();
    rig.scale("web", 3);
    rig.pass(10);
    assert_eq!(rig.serving("web", "LEVEL"), ["1", "1", "2"]);
}

#[test]
fn what_is_ignored_opted_out_or_in_kube_system_is_left_alone() {
    let mut rig = shielded();
    rig.edit("kube-system:configmap/app", "LEVEL", "1");
    rig.create("kube-system:dns", 1, &[APP]);
    for (name, key, value) in [("out", "shield", "false"), ("live", "ignore", "configmap/app:FLAGS")] {
        rig.create(name, 1, &[APP]);
        rig.annotate(name, key, value);
    }
    rig.pass(30);
    assert_eq!(rig.copies(), [&Value::Null; 0]);
    assert_eq!(rig.metrics().workloads("fresh"), 3);
}

#[test]
fn a_pattern_does_not_match_copies() {
    let mut rig = shielded_web();
    rig.annotate("web", "watch", "configmap/app*");
    rig.pass(10);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(300);
    assert_eq!(
        (rig.restarts("web"), rig.stored("web", RECORD)["sources"].as_object().unwrap().len()),
        (1, 2)
    );
}

#[test]
fn a_refused_copy_blocks_neither_a_pod_nor_a_restart_and_is_made_later() {
    let mut rig = shielded_web();
    rig.server
        .fail_by(|request| request.is(Verb::Create, Resource::ConfigMap).then_some(Fault::QUOTA_EXCEEDED));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(30);
    assert_eq!(rig.serving("web", "LEVEL"), ["2"; 2]);
    assert!(
        rig.notes("Unshielded")[0].starts_with("new pods read configmap/app itself"),
        "{:?}",
        rig.warnings()
    );

    rig.server.heal();
    rig.pass(90);
    rig.annotate("web", "paused", "true");
    rig.edit(APP, "LEVEL", "3");
    rig.scale("web", 3);
    rig.pass(10);
    assert_eq!((rig.serving("web", "LEVEL"), rig.restarts("web")), (vec!["2"; 3], 1));
}

#[test]
fn no_pod_is_pointed_at_a_forged_copy() {
    let mut rig = shielded_web();
    let name = config_map_copy(&rig);
    let mut forged = rig.copies()[0].clone();
    forged["data"]["LEVEL"] = "forged".into();
    rig.delete(&name);
    rig.put_source(&name, forged);
    rig.pass(5);
    rig.scale("web", 3);
    rig.pass(10);
    assert_eq!(rig.serving("web", "LEVEL"), ["1"; 3]);
    assert!(rig.notes("Unshielded")[0].contains("is not freshen's copy"), "{:?}", rig.warnings());
}

#[test]
fn a_forged_record_cannot_lead_to_another_source() {
    let mut rig = shielded_web();
    rig.edit("secret/admin", "PASSWORD", "root");
    rig.create("admin", 1, &["secret/admin"]);
    rig.pass(15);
    let theirs = rig.stored("admin", RECORD)["shield"]["revisions"][0]["copies"]["secret/admin"].clone();
    rig.kill_operator();
    rig.update_record("web", |record| {
        let copies = &mut record["shield"]["revisions"][0]["copies"];
        copies["secret/db"]["id"] = theirs["id"].clone();
        copies["secret/admin"] = theirs;
    });
    rig.start_operator();
    rig.scale("web", 3);
    rig.pass(10);
    assert_eq!(rig.serving("web", "PASSWORD"), ["one"; 3]);
}

#[test]
fn a_source_that_only_has_the_label_is_never_deleted() {
    let mut rig = shielded();
    let labelled =
        json!({"metadata": {"labels": {"freshen.dev/copy": "true"}}, "immutable": true, "data": {"A": "1"}});
    rig.put_source("configmap/mine", labelled);
    rig.pass(300);
    assert_eq!(rig.value("configmap/mine", "A").as_deref(), Some("1"));
}

#[test]
fn a_copy_that_someone_deletes_is_made_again() {
    let mut rig = shielded_web();
    let name = config_map_copy(&rig);
    rig.delete(&name);
    rig.pass(1);
    assert_eq!((rig.value(&name, "LEVEL").as_deref(), rig.restarts("web")), (Some("1"), 0));
}

#[test]
fn the_last_three_good_values_are_kept_and_none_outlives_the_workload() {
    let mut rig = shielded_web();
    for level in ["2", "3", "4", "5"] {
        rig.edit(APP, "LEVEL", level);
        rig.pass(150);
    }
    let mut kept: Vec<_> = rig.copies().iter().filter_map(|copy| copy["data"]["LEVEL"].as_str()).collect();
    kept.sort_unstable();
    assert_eq!(kept, ["3", "4", "5"]);

    rig.delete_workload("web");
    rig.pass(120);
    assert_eq!(rig.copies(), [&Value::Null; 0]);
}

#[test]
fn the_copies_of_a_deleted_secret_go_as_soon_as_no_pod_reads_them() {
    let mut rig = shielded_web();
    rig.edit(DB, "PASSWORD", "two");
    rig.pass(30);
    let secrets = |rig: &Rig| rig.copies().iter().filter(|copy| copy["kind"] == "Secret").count();
    rig.delete(DB);
    rig.pass(120);
    assert_eq!(secrets(&rig), 1);
    rig.scale("web", 0);
    rig.pass(120);
    assert_eq!(secrets(&rig), 0);
}

#[test]
fn a_secret_that_is_created_again_with_the_same_values_restarts_nothing() {
    let mut rig = shielded_web();
    rig.delete(DB);
    rig.edit(DB, "PASSWORD", "one");
    rig.pass(120);
    rig.start_operator();
    rig.scale("web", 3);
    rig.pass(120);
    assert_eq!((rig.restarts("web"), rig.shielded_pods("web"), rig.metrics().workloads("fresh")), (0, 3, 1));
}

#[test]
fn a_scale_up_is_answered_without_a_request() {
    let mut rig = shielded_web();
    rig.server.set_lag(Resource::Deployment, Lag::By(std::time::Duration::from_secs(30)));
    let requests = rig.server.log.len();
    rig.scale("web", 5);
    rig.pass(5);
    assert_eq!((rig.shielded_pods("web"), rig.server.log.len()), (5, requests));
}

#[test]
fn the_first_pod_of_a_workload_that_the_watch_has_yet_to_show_is_shielded() {
    let mut rig = shielded();
    rig.server.set_lag(Resource::Deployment, Lag::By(std::time::Duration::from_millis(600)));
    rig.create("web", 1, &[APP]);
    rig.pass(10);
    assert_eq!(rig.shielded_pods("web"), 1);
}

#[test]
fn a_pod_with_many_sources_is_shielded_though_each_request_is_slow() {
    let mut rig = shielded();
    let sources: Vec<_> = (0..16).map(|number| format!("configmap/part-{number}")).collect();
    for source in &sources {
        rig.edit(source, "KEY", "1");
    }
    rig.server.fail_by(|request| {
        (request.verb != Verb::Watch).then_some(Fault::Slow(std::time::Duration::from_millis(100)))
    });
    rig.create("web", 1, &Vec::from_iter(sources.iter().map(String::as_str)));
    rig.pass(10);
    assert_eq!(rig.workloads["web"].pods[0].manifest["spec"].to_string().matches("-freshen-").count(), 16);
}

#[test]
fn turning_it_off_and_on_during_a_hold_finds_the_copies_that_the_pods_read() {
    let mut rig = held_web();
    for is_on in [false, true] {
        rig.flags.shield = is_on;
        rig.start_operator();
        rig.pass(10);
    }
    rig.scale("web", 3);
    rig.pass(10);
    assert_eq!(rig.serving("web", "LEVEL"), ["1"; 3]);
}

#[test]
fn opting_out_does_not_make_a_young_pod_on_an_old_copy_fresh() {
    let mut rig = held_web();
    rig.scale("web", 3);
    rig.pass(10);
    rig.annotate("web", "shield", "false");
    rig.annotate("web", "strategy", "evict");
    rig.pass(60);
    assert_eq!(rig.serving("web", "LEVEL"), ["2"; 3]);
}
