//! Cases in which the order of an edit and a pod's start is hard to tell.

use crate::commands::status;
use crate::support::*;
use crate::{APP, WEB, app, running_web, web};

#[test]
fn a_pod_that_started_on_a_passing_value_while_the_operator_was_frozen_is_replaced() {
    let (t, mut operator) = running_web();
    operator.process.signal("STOP");
    t.edit(APP, "LEVEL", "2");
    t.delete(&format!("pod/{}", t.starts("web")[0].pod));
    let started = t.wait_starts("web", 2)[1].at;
    t.wait_rolled_out(WEB);
    t.edit(APP, "LEVEL", "1");
    // The operator must learn of the first edit well after the pod's start, whose time is in whole seconds.
    wait_until("the pod to be five seconds old", || started.elapsed().as_secs() >= 5);
    operator.process.signal("CONT");
    t.assert_started_with("web", "LEVEL", &["1", "2", "1"]);
}

#[test]
fn with_configmaps_in_a_second_etcd_every_edit_lands_whichever_counter_is_ahead() {
    let second_etcd = SecondEtcd::start();
    let t =
        Scope::on(&Cluster::start(&[&format!("--etcd-servers-overrides=/configmaps#{}", second_etcd.url)]));
    let _operator = t.operator().start();
    let version = |target| text(&t.get(target)["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
    t.create(app("1"));
    t.deploy_tracked(web());

    t.set_image(WEB, "v2");
    t.wait_rolled_out(WEB);
    t.edit(APP, "LEVEL", "2");
    assert!(version(APP) < version(WEB));
    t.assert_started_with("web", "LEVEL", &["1", "1", "2"]);

    while version(APP) < version(WEB) + 200 {
        t.annotate(APP, "count", version(APP).to_string().as_str());
    }
    t.edit(APP, "LEVEL", "3");
    t.assert_started_with("web", "LEVEL", &["1", "1", "2", "3"]);
    t.annotate(WEB, "freshen.dev/strategy", "evict");
    t.edit(APP, "LEVEL", "4");
    t.assert_started_with("web", "LEVEL", &["1", "1", "2", "3", "4"]);
    assert_eq!(status(&t, WEB), "fresh/UpToDate");
}
