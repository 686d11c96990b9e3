//! Metrics.

use crate::support::*;
use crate::{APP, running_web};

#[test]
fn metrics_follow_restarts_holds_errors_and_watches() {
    let (t, operator) = running_web();
    operator.wait_metric(r#"freshen_workloads{state="fresh"}"#, 1.0);
    assert_eq!(operator.metric(r#"freshen_restarts_total{kind="Deployment"}"#), Some(0.0));
    operator.proxy.inject_times(1, "PATCH", "deployments", Fault::Status(500));
    t.edit(APP, "LEVEL", "2");
    operator.wait_metric(r#"freshen_restarts_total{kind="Deployment"}"#, 1.0);
    assert_eq!(operator.metric("freshen_restart_latency_seconds_count"), Some(1.0));
    assert_eq!(operator.metric(r#"freshen_api_errors_total{code="500"}"#), Some(1.0));

    t.delete(APP);
    operator.wait_metric(r#"freshen_workloads_stopped{reason="SourceMissing"}"#, 1.0);
    wait_until("the hold to age", || operator.metric("freshen_oldest_stale_seconds") >= Some(1.0));
    operator.proxy.inject("GET", "secrets", Fault::Status(403));
    operator.proxy.expire_watches("secrets");
    operator.wait_metric(r#"freshen_watch_healthy{resource="secrets"}"#, 0.0);
    operator.proxy.clear_faults();
    operator.wait_metric(r#"freshen_watch_healthy{resource="secrets"}"#, 1.0);

    let (_, page) = operator.http("/metrics").unwrap();
    assert!(!page.contains(&t.namespace) && !page.contains("web"), "{page}");
}
