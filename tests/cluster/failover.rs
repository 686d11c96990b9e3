//! Leader election.

use std::time::Duration;

use crate::support::*;
use crate::{APP, WEB, app, web};

const LEADER: &str = "freshen_leader";

fn leader_and_follower(settle: &str) -> (Scope, Operator, Operator) {
    let t = Scope::new();
    let start = || t.operator().arg("--leader-elect").flag("--settle", settle).start();
    let leader = start();
    leader.wait_metric(LEADER, 1.0);
    let follower = start();
    t.create(app("1"));
    t.deploy_tracked(web());
    (t, leader, follower)
}

#[test]
fn a_leader_that_is_shut_down_hands_over_at_once_and_that_rolls_nothing() {
    let (t, mut leader, follower) = leader_and_follower("300ms");
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert_eq!(follower.metric(LEADER), Some(0.0));
    assert!(follower.proxy.writes().is_empty(), "{:?}", follower.proxy.writes());

    // With the follower kept away, the Lease shows that it was given up rather than lost.
    follower.proxy.inject("*", "leases", Fault::Status(500));
    assert_eq!(leader.terminate().code(), Some(0));
    assert_eq!(t.get("leases.v1.coordination.k8s.io/freshen")["spec"]["holderIdentity"], Value::Null);
    follower.proxy.clear_faults();
    follower.wait_metric(LEADER, 1.0);
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
}

#[test]
fn a_change_made_while_no_one_leads_rolls_once_and_one_that_a_deploy_carried_does_not() {
    let (t, mut leader, follower) = leader_and_follower("300ms");
    t.deploy_tracked(deployment("api").auto().env_from(APP));
    leader.kill();
    t.edit(APP, "LEVEL", "2");
    t.set_image("deployment/api", "v2");
    follower.wait_metric(LEADER, 1.0);
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert_eq!(t.started_with("api", "LEVEL"), ["1", "2"]);
}

#[test]
fn a_leader_that_cannot_renew_stops_writing() {
    let (t, leader, mut follower) = leader_and_follower("300ms");
    follower.kill();
    leader.proxy.inject("*", "leases", Fault::Status(500));
    leader.wait_metric(LEADER, 0.0);
    t.edit(APP, "LEVEL", "2");
    assert_stays(Duration::from_secs(2), || assert_eq!(t.starts("web").len(), 1));
    leader.proxy.clear_faults();
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
}

#[test]
fn a_leader_frozen_past_its_lease_writes_nothing_when_it_wakes() {
    // The leader must be frozen before the change has settled, on a busy machine too.
    let (t, mut leader, follower) = leader_and_follower("6s");
    let reads = leader.proxy.requests("GET", "configmaps").len();
    t.edit(APP, "LEVEL", "2");
    wait_until("the leader to learn of the edit", || {
        leader.proxy.requests("GET", "configmaps").len() > reads
    });
    leader.process.signal("STOP");
    let patches = leader.proxy.requests("PATCH", "").len();
    follower.wait_metric(LEADER, 1.0);
    t.wait_starts("web", 2);
    leader.process.signal("CONT");
    leader.wait_metric(LEADER, 0.0);
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    assert_eq!(leader.proxy.requests("PATCH", "").len(), patches);
    assert_eq!(t.event_count(WEB, "Restarted"), 1);
}

#[test]
fn a_replica_that_cannot_list_does_not_take_the_lease() {
    let t = Scope::new();
    let launch = t.operator().arg("--leader-elect");
    launch.proxy.inject("GET", "deployments", Fault::Status(500));
    let operator = launch.spawn();
    wait_until("three tries to list", || operator.proxy.requests("GET", "deployments").len() >= 3);
    assert!(operator.proxy.requests("*", "leases").is_empty());
    operator.proxy.clear_faults();
    operator.wait_metric(LEADER, 1.0);
}
