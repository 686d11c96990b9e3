//! `freshen.dev/alerts`, with a real Prometheus.

use std::sync::{Arc, Mutex};

use crate::commands::wait_status;
use crate::support::*;
use crate::{APP, WEB, app, web};

/// A Prometheus whose rules fire for whatever the test reports as broken.
struct Prometheus {
    url: String,
    process: Process,
    broken: Arc<Mutex<String>>,
}

impl Prometheus {
    fn start(t: &Scope) -> Prometheus {
        let broken = Arc::new(Mutex::new(String::new()));
        let page = Arc::clone(&broken);
        let exporter = MockServer::start(move |_| {
            ("200 OK\r\ncontent-type: text/plain; version=0.0.4", page.lock().unwrap().clone())
        });
        let rule = |name: &str| json!({"alert": name, "expr": format!("broken{{what='{name}'}}")});
        let rules =
            json!({"groups": [{"name": "all", "rules": (["ApiErrors", "ApiSlow", "DiskFull"].map(rule))}]});
        let target = exporter.url.trim_start_matches("http://");
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": [t.cluster.temp_file("rules.yaml", rules)],
            "scrape_configs": [{"job_name": "app", "static_configs": [{"targets": [target]}]}],
        });

        let address = format!("127.0.0.1:{}", free_port());
        let mut command = t.cluster.command(&tool("prometheus"));
        command.arg("--config.file").arg(t.cluster.temp_file("prometheus.yaml", config));
        command.arg("--storage.tsdb.path").arg(t.cluster.temp_path("tsdb"));
        command.args(["--web.listen-address", &address]);
        let process = Process::spawn(&mut command, t.cluster.temp_path("prometheus"));
        Prometheus { url: format!("http://{address}"), process, broken }
    }

    /// Returns once exactly these alerts are firing. Each is a name and a namespace.
    fn fire(&self, alerts: &[(&str, &str)]) {
        let line = |(name, namespace): &(&str, &str)| {
            format!("broken{{what=\"{name}\",namespace=\"{namespace}\"}} 1\n")
        };
        *self.broken.lock().unwrap() = alerts.iter().map(line).collect();
        wait_for("the alerts to fire", || {
            let (_, reply) = http_get(self.url.trim_start_matches("http://"), "/api/v1/query?query=ALERTS")
                .ok_or_else(|| self.process.stderr_tail(5))?;
            let reply: Value = serde_json::from_str(&reply).map_err(|_| reply)?;
            if items(&reply["data"]["result"]).len() == alerts.len() {
                Ok(())
            } else {
                Err(reply.to_string())
            }
        });
    }
}

#[test]
fn only_a_named_alert_that_begins_in_the_namespace_fails_the_bake_and_no_answer_holds_it() {
    let t = Scope::new();
    let mut prometheus = Prometheus::start(&t);
    let _operator = t.operator().flag("--prometheus-url", &prometheus.url).flag("--bake", "6s").start();
    t.create(app("1"));
    t.deploy_tracked(web().annotation("freshen.dev/alerts", "Api*"));
    let from_before = ("ApiSlow", t.namespace.as_str());
    prometheus.fire(&[from_before]);

    t.edit(APP, "LEVEL", "2");
    t.wait_starts("web", 2);
    prometheus.fire(&[from_before, ("DiskFull", &t.namespace), ("ApiErrors", "elsewhere")]);
    t.freshen(&["wait", WEB]).success();

    t.annotate(WEB, "freshen.dev/bake", "10m");
    t.edit(APP, "LEVEL", "3");
    t.wait_starts("web", 3);
    prometheus.fire(&[("ApiErrors", &t.namespace)]);
    assert!(t.wait_event(WEB, "RolloutFailed").note.contains("the alert ApiErrors has begun to fire"));

    // The alert is older than the repair, and still has to resolve.
    t.annotate(WEB, "freshen.dev/bake", "1s");
    t.edit(APP, "LEVEL", "4");
    t.wait_starts("web", 4);
    assert_eq!(t.freshen(&["wait", WEB, "--timeout", "8s"]).code, Some(1));
    prometheus.process.signal("STOP");
    wait_status(&t, WEB, "held/Blocked");
    assert!(t.wait_event(WEB, "Blocked").note.contains("Prometheus"));
    prometheus.process.signal("CONT");
    prometheus.fire(&[]);
    t.freshen(&["wait", WEB]).success();
}
