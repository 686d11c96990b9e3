//! Watches that are lost, that hang, and whose etcd goes back in time.

use std::time::Duration;

use crate::support::*;
use crate::{APP, app, running_web, web};

#[test]
fn edits_and_deletions_that_an_expired_watch_lost_roll_once() {
    let (t, operator) = running_web();
    t.create(configmap("extra", &[("EXTRA", "1")]));
    t.deploy_tracked(deployment("api").auto().optional_env_from("configmap/extra"));
    // The barrier shows that the watch is open, so that expiring it loses these very events.
    t.barrier();
    operator.proxy.stall_watches("configmaps");
    t.edit(APP, "LEVEL", "2");
    t.delete("configmap/extra");
    operator.proxy.expire_watches("");
    operator.proxy.release_watches("configmaps");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
    t.assert_started_with("api", "EXTRA", &["1", "-"]);
}

#[test]
fn a_watch_that_stays_open_and_silent_is_replaced() {
    let (t, operator) = running_web();
    operator.proxy.silence_watches("configmaps");
    t.edit(APP, "LEVEL", "2");
    wait_for_long("the restart", Duration::from_secs(120), || {
        (t.starts("web").len() > 1).then_some(()).ok_or(String::new())
    });
    t.assert_started_with("web", "LEVEL", &["1", "2"]);
}

#[test]
fn a_watch_that_fails_and_then_hangs_is_not_called_healthy() {
    const HEALTHY: &str = r#"freshen_watch_healthy{resource="secrets"}"#;
    let t = Scope::new();
    let launch = t.operator();
    launch.proxy.inject_times(1, "WATCH", "secrets", Fault::Status(500));
    launch.proxy.inject("WATCH", "secrets", Fault::Delay(Duration::from_secs(600)));
    let operator = launch.start();
    wait_until("the watch to hang", || operator.proxy.requests("WATCH", "secrets").len() >= 2);
    assert_stays(Duration::from_secs(4), || {
        assert_eq!(operator.metric(HEALTHY), Some(0.0));
        assert_eq!(operator.log_lines(&["working again"]), [""; 0]);
    });
    operator.proxy.clear_faults();
    operator.wait_metric(HEALTHY, 1.0);
    operator.wait_log(&["working again"]);
}

#[test]
fn neither_a_restart_of_the_api_server_nor_a_restore_of_etcd_loses_an_edit() {
    let t = Scope::on(&Cluster::start(&[]));
    let operator = t.operator().start();
    t.create(app("1"));
    t.deploy_tracked(web());
    // Taking the backup restarts etcd and the API server, which must restart nothing.
    t.cluster.back_up_etcd();
    t.barrier();
    assert_eq!(t.started_with("web", "LEVEL"), ["1"]);

    // These writes leave every version that the operator knows far ahead of the backup.
    for count in 0..500 {
        t.annotate(APP, "count", count.to_string().as_str());
    }
    t.edit(APP, "LEVEL", "2");
    t.assert_started_with("web", "LEVEL", &["1", "2"]);

    t.cluster.restore_etcd();
    assert_eq!(t.get(APP)["data"]["LEVEL"], "1");
    t.edit(APP, "LEVEL", "3");
    wait_for("the edit after the restore to restart the workload", || {
        let events = t.events(crate::WEB, "Restarted");
        if events.is_empty() { Err(operator.process.stderr_tail(5)) } else { Ok(()) }
    });
    operator.wait_log(&["etcd was restored"]);
}
