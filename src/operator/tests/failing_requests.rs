//! Requests that are refused, hang, or lose their reply.

use std::time::Duration;

use super::{
    fake::{Fault, Resource, Verb},
    gates::{fleet, restarts},
    log,
    staleness::{APP, assert_ends, running_web},
};

const RESTARTS: &str = r#"freshen_restarts_total{kind="Deployment"}"#;

#[test]
fn a_patch_whose_reply_is_lost_gives_one_restart_and_one_event() {
    let too_late = Duration::from_secs(40);
    for fault in [Fault::LostReply, Fault::SlowReply(too_late), Fault::Slow(too_late)] {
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
