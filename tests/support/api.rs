//! JSON requests to the API server, and the runtime that carries them.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// The kinds that a target can name in short: kind, API version, and whether it is namespaced.
const KINDS: &[(&str, &str, bool)] = &[
    ("ConfigMap", "v1", true),
    ("Secret", "v1", true),
    ("Pod", "v1", true),
    ("ReplicationController", "v1", true),
    ("ResourceQuota", "v1", true),
    ("ServiceAccount", "v1", true),
    ("Namespace", "v1", false),
    ("Node", "v1", false),
    ("Deployment", "apps/v1", true),
    ("StatefulSet", "apps/v1", true),
    ("DaemonSet", "apps/v1", true),
    ("ReplicaSet", "apps/v1", true),
    ("Job", "batch/v1", true),
    ("CronJob", "batch/v1", true),
    ("Event", "events.k8s.io/v1", true),
    ("Lease", "coordination.k8s.io/v1", true),
    ("PodDisruptionBudget", "policy/v1", true),
    ("Role", "rbac.authorization.k8s.io/v1", true),
    ("RoleBinding", "rbac.authorization.k8s.io/v1", true),
    ("ClusterRole", "rbac.authorization.k8s.io/v1", false),
    ("ClusterRoleBinding", "rbac.authorization.k8s.io/v1", false),
    ("CustomResourceDefinition", "apiextensions.k8s.io/v1", false),
];

/// The string in `value`, or an empty one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The elements of `value`, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The target that names `object`.
pub fn target_of(object: &Value) -> String {
    let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
    let api_version = text(&object["apiVersion"]);
    if KINDS.iter().any(|known| (known.0, known.1) == (kind, api_version)) {
        return format!("{}/{name}", kind.to_lowercase());
    }
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    format!("{}.{version}.{group}/{name}", plural(kind))
}

/// The URL path of `kind`, `kind/name` or `kind/name/subresource`.
pub fn path_of(namespace: &str, target: &str) -> String {
    let (kind, rest) = target.split_at(target.find('/').unwrap_or(target.len()));
    let known = KINDS.iter().find(|known| known.0.eq_ignore_ascii_case(kind));
    let (plural, api_version, namespaced) = match (known, &kind.splitn(3, '.').collect::<Vec<_>>()[..]) {
        (Some(&(kind, api_version, namespaced)), _) => (plural(kind), api_version.to_owned(), namespaced),
        (None, &[plural, version, ""]) => (plural.to_owned(), version.to_owned(), true),
        (None, &[plural, version, group]) => (plural.to_owned(), format!("{group}/{version}"), true),
        _ => panic!("unknown kind in {target}: write it as plural.version.group"),
    };
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = if namespaced { format!("/namespaces/{namespace}") } else { String::new() };
    format!("/{root}/{api_version}{scope}/{plural}{rest}")
}

fn plural(kind: &str) -> String {
    ApiResource::from_gvk(&GroupVersionKind::gvk("", "", kind)).plural
}

#[derive(Debug)]
pub struct ApiError {
    /// The HTTP status, or 0 if there was no reply.
    pub code: u16,
    pub message: String,
}

/// An administrator's connection.
#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
}

impl Api {
    pub fn connect(kubeconfig: &Path) -> Result<Self, String> {
        RUNTIME.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).map_err(|error| error.to_string())?;
            let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
            let mut config = config.map_err(|error| error.to_string())?;
            // The proxy must pass refusals on, not retry them.
            config.default_retry = false;
            config.proxy_url = None;
            Ok(Self { client: config.try_into().map_err(|error: kube::Error| error.to_string())? })
        })
    }

    /// `PATCH` is a merge patch, and `STRATEGIC` a strategic one. A null `body` is left out.
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value, ApiError> {
        let (method, content_type) = match method {
            "PATCH" => ("PATCH", "application/merge-patch+json"),
            "STRATEGIC" => ("PATCH", "application/strategic-merge-patch+json"),
            other => (other, "application/json"),
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let reply = self.client.request_text(request.body(body).unwrap());
        match tokio::time::timeout(REQUEST_TIMEOUT, reply).await {
            Ok(Ok(reply)) => Ok(serde_json::from_str(&reply).unwrap_or(Value::String(reply))),
            Ok(Err(kube::Error::Api(status))) => Err(ApiError { code: status.code, message: status.message }),
            Ok(Err(error)) => Err(ApiError { code: 0, message: error.to_string() }),
            Err(elapsed) => Err(ApiError { code: 0, message: elapsed.to_string() }),
        }
    }

    /// The blocking form of [`Api::send`].
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, ApiError> {
        RUNTIME.block_on(self.send(method, path, body))
    }
}
