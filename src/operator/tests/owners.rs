//! Workloads that belong to another operator, which reverts what freshen writes.

use serde_json::Value;

use super::{
    fake::{Resource, Verb, revert_everything, revert_template},
    rig::Rig,
    staleness::APP,
};

const OWNERS: [fn(&mut Value); 2] = [revert_template, revert_everything];

/// `web` is a StatefulSet of three pods, or else a Deployment.
fn owned_web(owner: fn(&mut Value), stateful: bool) -> Rig {
    let mut rig = Rig::new();
    rig.edit(APP, "LEVEL", "1");
    if stateful {
        rig.create_stateful_set("web", 3, &[APP]);
    } else {
        rig.create("web", 3, &[APP]);
    }
    rig.workloads.get_mut("web").unwrap().owner = Some(owner);
    rig.pass(60);
    rig
}

#[test]
fn evictions_replace_each_pod_once_whatever_the_owner_reverts() {
    for owner in OWNERS {
        for stateful in [false, true] {
            let mut rig = owned_web(owner, stateful);
            rig.annotate("web", "strategy", "evict");
            for (evictions, level) in [(3, "2"), (6, "3")] {
                rig.edit(APP, "LEVEL", level);
                rig.pass(120);
                assert_eq!(rig.serving("web", "LEVEL"), [level; 3]);
                assert_eq!(rig.server.count(Verb::Evict, Resource::Pod), evictions);
            }
            assert_eq!((rig.notes("Restarted").len(), rig.metrics().workloads("fresh")), (2, 1));
            assert_eq!(rig.notes("Undone"), [""; 0]);
        }
    }
}

#[test]
fn a_bad_value_costs_one_pod_whatever_the_owner_reverts() {
    for owner in OWNERS {
        let mut rig = owned_web(owner, false);
        rig.annotate("web", "strategy", "evict");
        rig.edit(APP, "LEVEL", "crash");
        rig.pass(1200);
        assert_eq!((rig.metrics().workloads("failed"), rig.serving("web", "LEVEL")), (1, vec!["1", "1"]));
    }
}

#[test]
fn a_template_that_is_reverted_is_explained_once_and_not_fought_over() {
    // One loss of the record may be an accident, so that restart is repeated once.
    for (owner, restarts) in OWNERS.into_iter().zip([1, 2]) {
        let mut rig = owned_web(owner, false);
        rig.edit(APP, "LEVEL", "2");
        rig.pass(1200);
        assert_eq!((rig.restarts("web"), rig.serving("web", "LEVEL")), (restarts, vec!["1"; 3]));
        assert_eq!(rig.metrics().workloads("held"), 1);
        let notes = rig.notes("Undone");
        assert!(notes.len() == 1 && notes[0].contains("strategy: evict"), "{notes:?}");
    }
}
