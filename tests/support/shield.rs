//! The set-up that the chart does for the shield, and what the shield leaves in a namespace.

use serde_json::{Value, json};

use super::api::{items, text};
use super::cluster::{Cluster, SHARED_NODES};
use super::process::free_port;
use super::scope::{Scope, unique};
use super::wait::{wait_for, wait_until};

/// The annotation that names the copies which a pod reads.
const COPIES: &str = "freshen.dev/copies";

/// Registers a webhook for the new pods of `namespaces`, or of all if none is named. Returns the flags
/// that make an operator serve it, and fill in its certificate.
pub fn register_webhook(cluster: &Cluster, namespaces: &[&str]) -> [String; 2] {
    let name = unique("freshen");
    let address = format!("127.0.0.1:{}", free_port());
    let mut selector = json!({});
    if !namespaces.is_empty() {
        let by_name = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces});
        selector["matchExpressions"] = json!([by_name]);
    }
    let webhook = json!({
        "name": "shield.freshen.dev",
        "clientConfig": {"url": format!("https://{address}/pods")},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "namespaceSelector": selector,
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 3,
    });
    let path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    cluster.api.call("POST", path, &json!({"metadata": {"name": name}, "webhooks": [webhook]})).unwrap();
    [format!("--webhook-listen={address}"), format!("--webhook-configuration={name}")]
}

impl Scope {
    /// The shield's copies of this kind of source.
    pub fn copies(&self, kind: &str) -> Vec<Value> {
        self.list(&format!("{kind}/?labelSelector=freshen.dev/copy%3Dtrue"))
    }

    /// Waits until the shield could take a new workload back, and until all of its pods read copies.
    #[track_caller]
    pub fn wait_shielded(&self, workload: &str) {
        self.wait_good_values(workload);
        let (_, app) = workload.split_once('/').unwrap();
        // The webhook fails open, which on a busy machine it may do for a first pod, whose copies it has to make.
        wait_for(&format!("all pods of {workload} to read copies"), || {
            self.wait_rolled_out(workload);
            let pods = self.pods(app);
            let record = self.wait_record(workload);
            let copied = items(&record["shield"]["revisions"]).last().unwrap()["copies"].as_object().unwrap();
            let lacks_a_copy = |pod: &&Value| {
                copied.keys().any(|source| {
                    !text(&pod["metadata"]["annotations"][COPIES]).contains(&format!("{source:?}"))
                })
            };
            let Some(early) = pods.iter().find(lacks_a_copy) else { return Ok(()) };
            let name = text(&early["metadata"]["name"]);
            self.evict(name);
            Err(format!("{name} reads its sources"))
        });
        let wanted = self.get(workload)["spec"]["replicas"].as_u64().unwrap_or(SHARED_NODES as u64);
        wait_until("the successors", || self.serving(app).len() as u64 == wanted);
    }

    /// Waits until the shield has values that it could take `workload` back to.
    #[track_caller]
    pub fn wait_good_values(&self, workload: &str) {
        wait_for(&format!("{workload} to have good values"), || {
            let record = self.wait_record(workload);
            match record["shield"]["good"].as_array() {
                Some(good) if !good.is_empty() => Ok(()),
                _ => Err(format!("its record is {record}")),
            }
        });
    }
}
