//! One test's namespace, and the reads and writes in it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::api::{ApiError, items, path_of, target_of, text};
use super::cluster::Cluster;
use super::objects::RESERVED_FOR;

pub struct Scope {
    pub namespace: String,
    /// An administrator's kubeconfig with this namespace as its default.
    pub kubeconfig: PathBuf,
    pub cluster: Arc<Cluster>,
}

pub(super) fn unique(prefix: &str) -> String {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}-{}", MADE.fetch_add(1, Ordering::Relaxed))
}

impl Scope {
    /// A fresh namespace in the shared cluster.
    pub fn new() -> Self {
        Self::on(&Cluster::shared())
    }

    pub fn on(cluster: &Arc<Cluster>) -> Self {
        let scope = Self::existing(cluster, &unique("test"));
        scope.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": scope.namespace}}));
        scope
    }

    /// A namespace that is already there, such as `kube-system` in a private cluster.
    pub fn existing(cluster: &Arc<Cluster>, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            kubeconfig: cluster.kubeconfig(namespace),
            cluster: cluster.clone(),
        }
    }

    /// Any request, for a target that may have a subresource and a query.
    pub fn try_request(&self, method: &str, target: &str, body: &Value) -> Result<Value, ApiError> {
        self.cluster.api.call(method, &path_of(&self.namespace, target), body)
    }

    #[track_caller]
    pub fn request(&self, method: &str, target: &str, body: &Value) -> Value {
        match self.try_request(method, target, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {target}: {} {}", error.code, error.message),
        }
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Value {
        self.request("GET", target, &Value::Null)
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        items(&self.get(kind)["items"]).to_vec()
    }

    /// The pods of `app` that are not being deleted.
    pub fn pods(&self, app: &str) -> Vec<Value> {
        let mut pods = self.list(&format!("pod/?labelSelector=app%3D{app}"));
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    /// Returns the new object's target.
    #[track_caller]
    pub fn create(&self, object: impl Into<Value>) -> String {
        let object = object.into();
        let target = target_of(&object);
        self.request("POST", target.split('/').next().unwrap(), &object);
        target
    }

    /// Creates a workload and waits until its pods are Ready.
    #[track_caller]
    pub fn deploy(&self, workload: impl Into<Value>) {
        self.wait_rolled_out(&self.create(workload));
    }

    /// Deploys a workload and waits until a running operator has recorded it.
    #[track_caller]
    pub fn deploy_tracked(&self, workload: impl Into<Value>) {
        let target = self.create(workload);
        self.wait_rolled_out(&target);
        self.wait_record(&target);
    }

    /// A merge patch.
    #[track_caller]
    pub fn patch(&self, target: &str, patch: Value) {
        self.request("PATCH", target, &patch);
    }

    /// Sets one key of a ConfigMap or Secret.
    #[track_caller]
    pub fn edit(&self, source: &str, key: &str, value: &str) {
        let field = if source.starts_with("secret/") { "stringData" } else { "data" };
        self.patch(source, json!({field: {key: value}}));
    }

    /// `None` removes the annotation.
    #[track_caller]
    pub fn annotate<'a>(&self, target: &str, key: &str, value: impl Into<Option<&'a str>>) {
        self.patch(target, json!({"metadata": {"annotations": {key: value.into()}}}));
    }

    #[track_caller]
    pub fn set_image(&self, workload: &str, image: &str) {
        let pod_spec = json!({"containers": [{"name": "main", "image": image}]});
        self.request("STRATEGIC", workload, &json!({"spec": {"template": {"spec": pod_spec}}}));
    }

    #[track_caller]
    pub fn delete(&self, target: &str) {
        self.request("DELETE", target, &Value::Null);
    }

    #[track_caller]
    pub fn scale(&self, workload: &str, replicas: usize) {
        self.patch(&format!("{workload}/scale"), json!({"spec": {"replicas": replicas}}));
    }

    /// Evicts a pod, as a drain does. One that is gone already needs no eviction.
    #[track_caller]
    pub fn evict(&self, pod_name: &str) {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod_name}});
        if let Err(error) = self.try_request("POST", &format!("pod/{pod_name}/eviction"), &eviction) {
            assert_eq!(error.code, 404, "evicting {pod_name}: {}", error.message);
        }
    }

    /// Gives `user` these RBAC rules in the namespace. Deleting the returned target takes them away.
    pub fn grant(&self, user: &str, rules: Value) -> String {
        let (api_version, name) = ("rbac.authorization.k8s.io/v1", unique("grant"));
        self.create(
            json!({"apiVersion": api_version, "kind": "Role", "metadata": {"name": name}, "rules": rules}),
        );
        self.create(json!({
            "apiVersion": api_version, "kind": "RoleBinding", "metadata": {"name": name},
            "roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "User", "name": user}],
        }))
    }

    /// Adds a node and returns its name. A taint keeps all pods off it, those of other tests' DaemonSets
    /// included, except for workloads built with [`super::Object::on_nodes_of`].
    pub fn add_node(&self, labels: &[(&str, &str)]) -> String {
        let name = unique(&format!("{}-node", self.namespace));
        let labels = labels.iter().copied().chain([(RESERVED_FOR, self.namespace.as_str())]).collect();
        let taints = json!([{"key": RESERVED_FOR, "value": self.namespace, "effect": "NoSchedule"}]);
        self.cluster.nodes.add(&name, labels, taints);
        name
    }

    /// Restarts a pod's containers in place, so that they read the current values.
    pub fn restart_container(&self, pod_name: &str) {
        self.cluster.nodes.restart_container(&self.get(&format!("pod/{pod_name}")));
    }

    fn print_history(&self) {
        eprintln!("--- pod starts in {}", self.namespace);
        for start in self.all_starts() {
            eprintln!(
                "{:.1?} ago: {} image {} {:?}",
                start.at.elapsed(),
                start.pod,
                start.image,
                start.values
            );
        }
        eprintln!("--- Events, without those of the built-in controllers");
        for event in items(&self.try_request("GET", "event", &Value::Null).unwrap_or_default()["items"]) {
            if !text(&event["reportingController"]).ends_with("-controller") {
                let [name, reason, note] =
                    [&event["regarding"]["name"], &event["reason"], &event["note"]].map(text);
                eprintln!("{name} {reason}: {note}");
            }
        }
    }
}

// The namespace stays: idle objects cost nothing, and deleting it takes the control plane
// about as much work as a test does.
impl Drop for Scope {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_history();
        }
    }
}
