//! Requests that are refused, hang, or lose their reply.

use std::time::Duration;

use serde_json::json;

use super::{
    fake::{Fault, Key, Resource, Verb},
    gates::{fleet, restarts},
    log,
    rig::Rig,
    staleness::{APP, assert_ends, running_web},
};

const RESTARTS: &str = r#"freshen_restarts_total{kind="Deployment"}"#;

const TOO_LATE: Duration = Duration::from_secs(40);
/// The ways in which a request can take effect without its sender's learning of that.
const UNANSWERED: [Fault; 3] = [Fault::LostReply, Fault::SlowReply(TOO_LATE), Fault::Slow(TOO_LATE)];

#[test]
fn a_patch_whose_reply_is_lost_gives_one_restart_and_one_event() {
    for fault in UNANSWERED {
        for watch_lags in [false, true] {
            let mut rig = running_web();
            rig.server.fail_once(Verb::Patch, Resource::Deployment, fault);
            if watch_lags {
                rig.hold_watch(Resource::Deployment);
            }
            rig.edit(APP, "LEVEL", "2");
            rig.pass(30);
            rig.server.heal();
            assert_ends(&mut rig, 1, "2");
            let case = format!("{fault:?}, watch lags: {watch_lags}");
            assert_eq!(rig.notes("Restarted"), ["restarted for configmap/app (LEVEL)"], "{case}");
            assert_eq!(rig.metrics().get(RESTARTS), Some(1.0), "{case}");
        }
    }
}

/// Creates a StatefulSet whose rollout is stuck on a stale pod that is not Ready, and corrects the source.
fn stuck_stateful_set() -> Rig {
    let mut rig = Rig::new();
    rig.edit(APP, "LEVEL", "1");
    rig.create_stateful_set("web", 2, &[APP]);
    rig.pass(60);
    rig.edit(APP, "LEVEL", "hang");
    rig.pass(700);
    rig.edit(APP, "LEVEL", "2");
    rig
}

#[test]
fn a_pods_deletion_whose_reply_is_lost_gives_one_event() {
    for fault in UNANSWERED {
        let mut rig = stuck_stateful_set();
        rig.server.fail_once(Verb::Delete, Resource::Pod, fault);
        rig.pass(120);
        assert_ends(&mut rig, 2, "2");
        assert_eq!(rig.notes("PodDeleted").len(), 1, "{fault:?}");
    }
}

#[test]
fn a_pods_deletion_that_never_takes_effect_gives_no_event() {
    for fault in [Fault::Hang, Fault::INTERNAL_ERROR] {
        let mut rig = stuck_stateful_set();
        rig.server.fail(Verb::Delete, Resource::Pod, fault);
        rig.pass(300);
        assert!(rig.server.count(Verb::Delete, Resource::Pod) > 1, "{fault:?}");
        assert_eq!(rig.notes("PodDeleted"), [""; 0], "{fault:?}");
    }
}

#[test]
fn a_take_over_whose_reply_is_lost_gives_one_event() {
    for (fault, opt_in) in UNANSWERED.into_iter().flat_map(|fault| [(fault, "true"), (fault, "false")]) {
        let mut rig = running_web();
        rig.annotate("web", "auto", opt_in);
        rig.pass(10);
        rig.server.fail_once(Verb::Patch, Resource::Deployment, fault);
        rig.update("web", |web| {
            web["metadata"]["annotations"]["deployment.reloader.stakater.com/paused-at"] =
                "2020-01-01T00:00:00Z".into();
        });
        rig.pass(120);
        assert_eq!(rig.notes("TakenOver").len(), 1, "{fault:?}, opted in: {opt_in}");
    }
}

#[test]
fn a_surge_whose_reply_is_lost_gives_one_event() {
    for fault in UNANSWERED {
        let mut rig = running_web();
        rig.flags.surge_on_drain = true;
        rig.start_operator();
        rig.create_budget("web", 2);
        rig.store.update(&Key::new(Resource::PodDisruptionBudget, "test", "web"), |budget| {
            budget["status"] = json!({"desiredHealthy": 2, "expectedPods": 2});
        });
        rig.pass(10);
        rig.server.fail_once(Verb::Patch, Resource::Deployment, fault);
        let node = format!("node-{}", rig.workloads["web"].pods[0].node);
        rig.store
            .update(&Key::new(Resource::Node, "", &node), |node| node["spec"]["unschedulable"] = true.into());
        rig.pass(120);
        assert_eq!(rig.notes("Surged").len(), 1, "{fault:?}: {:?}", rig.warnings());
    }
}

#[test]
fn a_watch_is_healthy_again_only_once_it_has_answered() {
    const HEALTHY: &str = r#"freshen_watch_healthy{resource="configmaps"}"#;
    let mut rig = running_web();
    assert_eq!(rig.metrics().get(HEALTHY), Some(1.0));
    rig.server.fail_once(Verb::Watch, Resource::ConfigMap, Fault::INTERNAL_ERROR);
    rig.server.fail(Verb::Watch, Resource::ConfigMap, Fault::Hang);
    rig.server.close_watches();
    for _ in 0..30 {
        rig.pass(10);
        assert_eq!(rig.metrics().get(HEALTHY), Some(0.0));
    }
    assert!(!log::text().contains("working again"));

    rig.server.heal();
    rig.pass(120);
    assert_eq!(rig.metrics().get(HEALTHY), Some(1.0));
    assert_eq!(log::text().matches("working again").count(), 1);
}

#[test]
fn an_optional_list_that_hangs_holds_up_no_workload_that_does_not_need_it() {
    for resource in [Resource::Node, Resource::CustomResourceDefinition] {
        let mut rig = running_web();
        rig.flags.all_kinds = true;
        rig.flags.surge_on_drain = true;
        rig.server.fail(Verb::List, resource, Fault::Hang);
        rig.start_operator();
        rig.pass(1);
        rig.edit(APP, "LEVEL", "2");
        rig.pass(10);
        assert!(rig.server.count(Verb::List, resource) > 0);
        assert_eq!(rig.serving("web", "LEVEL"), ["2", "2"], "{resource:?}");
    }
}

#[test]
fn discovery_is_asked_again_for_a_definition_that_was_there_at_the_start() {
    for (definition, asks_again) in [("rollouts.argoproj.io", true), ("widgets.example.com", false)] {
        let mut rig = Rig::without_operator();
        rig.flags.all_kinds = true;
        rig.store.put(&Key::new(Resource::CustomResourceDefinition, "", definition), json!({}));
        rig.start_operator();
        rig.pass(1);
        rig.server.log.clear();
        rig.pass(10);
        assert_eq!(rig.server.log.iter().any(|request| request.verb == Verb::Discover), asks_again);
    }
}

#[test]
fn one_failed_read_of_a_source_warns_no_one() {
    for fault in [Fault::TOO_MANY_REQUESTS, Fault::INTERNAL_ERROR, Fault::LostReply] {
        let mut rig = fleet(20);
        let mut fault = Some(fault);
        rig.server.fail_by(move |request| fault.take_if(|_| request.resource == Some(Resource::ConfigMap)));
        rig.edit(APP, "LEVEL", "2");
        rig.pass(60);
        assert_eq!((restarts(&rig), rig.warnings()), (vec![1; 20], vec![]));
    }
}

#[test]
fn a_source_that_stays_unreadable_is_reported_and_not_called_fresh() {
    let mut rig = running_web();
    rig.server.fail(Verb::List, Resource::ConfigMap, Fault::INTERNAL_ERROR);
    rig.server.fail(Verb::Get, Resource::ConfigMap, Fault::INTERNAL_ERROR);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(120);
    assert_eq!((rig.notes("SourceUnreadable").len(), rig.metrics().workloads("unknown")), (1, 1));
    rig.server.heal();
    assert_ends(&mut rig, 1, "2");
}

#[test]
fn a_canary_that_is_deleted_before_its_patch_is_answered_holds_no_one() {
    let mut rig = fleet(4);
    rig.server.fail_once(Verb::Patch, Resource::Deployment, Fault::SlowReply(Duration::from_secs(5)));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(4);
    assert_eq!(restarts(&rig), [0, 1, 0, 0]);
    rig.delete_workload("w1");
    rig.pass(60);
    assert_eq!((restarts(&rig), rig.metrics().workloads("fresh")), (vec![1, 1, 1], 3));
    assert_eq!(rig.metrics().workloads("rolling"), 0);
}

/// Fails every patch of `w1`, the canary to be: the first with `first`, and the others with a 500.
fn fail_canarys_patches(rig: &mut Rig, first: Fault) {
    let mut first = Some(first);
    rig.server.fail_by(move |request| {
        let is_canarys = request.verb == Verb::Patch && request.path.ends_with("/w1");
        is_canarys.then(|| first.take().unwrap_or(Fault::INTERNAL_ERROR))
    });
}

#[test]
fn a_canary_whose_patch_may_have_been_applied_gives_way_to_no_second_one() {
    for has_failed_before in [false, true] {
        let mut rig = fleet(3);
        if has_failed_before {
            fail_canarys_patches(&mut rig, Fault::INTERNAL_ERROR);
            rig.edit(APP, "LEVEL", "2");
            rig.pass(5);
            rig.edit(APP, "LEVEL", "1");
            rig.server.heal();
            rig.pass(600);
            assert_eq!(restarts(&rig), [0, 0, 0]);
        }
        fail_canarys_patches(&mut rig, Fault::LostReply);
        rig.hold_watch(Resource::Deployment);
        rig.edit(APP, "LEVEL", "crash");
        rig.pass(100);
        assert_eq!(restarts(&rig), [0, 1, 0], "has failed before: {has_failed_before}");
    }
}

#[test]
fn a_canary_gives_way_once_a_later_version_shows_that_its_patch_was_not_applied() {
    let mut rig = fleet(3);
    fail_canarys_patches(&mut rig, Fault::INTERNAL_ERROR);
    rig.edit(APP, "LEVEL", "2");
    rig.pass(5);
    assert_eq!(restarts(&rig), [0, 0, 0]);
    rig.server.heal();
    rig.annotate("w1", "paused", "true");
    rig.pass(60);
    assert_eq!(restarts(&rig), [1, 0, 1]);
}

#[test]
fn a_canary_that_keeps_changing_while_its_patches_fail_gives_way_in_the_end() {
    let mut rig = fleet(3);
    fail_canarys_patches(&mut rig, Fault::INTERNAL_ERROR);
    rig.edit(APP, "LEVEL", "2");
    for round in 0..24 {
        rig.pass(10);
        rig.update("w1", |w1| w1["metadata"]["labels"]["round"] = round.to_string().into());
    }
    assert_eq!(restarts(&rig), [1, 0, 1]);
}

const DENIED: Fault =
    Fault::Refuse(422, "ValidatingAdmissionPolicy 'freeze' denied request: no rollouts today");

#[test]
fn a_restart_that_an_admission_policy_denies_is_held_with_the_policys_words() {
    let mut rig = running_web();
    rig.server.fail_by(|request| (!request.body["spec"]["template"].is_null()).then_some(DENIED));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(300);
    // The commands have only the record to go by.
    assert_eq!((rig.hold("web").as_str(), rig.metrics().workloads("held")), ("WriteFailed", 1));
    let warnings = rig.warnings();
    assert!(warnings.len() == 1 && warnings[0].contains("no rollouts today"), "{warnings:?}");
    assert!(rig.patches() < 40, "{} patches", rig.patches());

    rig.server.heal();
    assert_ends(&mut rig, 1, "2");
    assert_eq!(rig.hold("web"), "");
}

#[test]
fn a_workload_that_cannot_be_patched_at_all_is_held_and_keeps_no_other_waiting() {
    let mut rig = fleet(3);
    rig.flags.max_concurrent = 1;
    rig.start_operator();
    rig.server
        .fail_by(|request| (request.verb == Verb::Patch && request.path.ends_with("/w1")).then_some(DENIED));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(300);
    assert_eq!((restarts(&rig), rig.metrics().workloads("held")), (vec![1, 0, 1], 1));
    assert_eq!(rig.notes("WriteFailed").len(), 1);
}

#[test]
fn a_budget_of_openkruise_blocks_evictions_as_a_pdb_does() {
    const DENIAL: &str = "admission webhook \"vpodeviction.kb.io\" denied the request: \
        podunavailablebudget.policy.kruise.io \"web\" is forbidden: pub unavailable allowed is negative";
    let mut rig = running_web();
    rig.annotate("web", "strategy", "evict");
    rig.server.fail(Verb::Evict, Resource::Pod, Fault::Refuse(403, DENIAL));
    rig.edit(APP, "LEVEL", "2");
    rig.pass(120);
    assert_eq!(rig.notes("WriteFailed"), [""; 0]);
    let notes = rig.notes("Blocked");
    assert!(notes.len() == 1 && notes[0].contains("podunavailablebudget"), "{:?}", rig.warnings());

    rig.server.heal();
    assert_ends(&mut rig, 1, "2");
}
