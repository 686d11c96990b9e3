//! The objects of one kind, in one namespace or in all.

use std::fmt;

use kube::{
    Resource,
    api::DynamicObject,
    core::{ApiResource, GroupVersionKind},
};

use crate::model::{Kind, SourceKind, helm, kinds};

/// What a list or a watch asks for: a resource, narrowed by a namespace and by selectors.
#[derive(Clone, Debug)]
pub struct Collection {
    pub resource: ApiResource,
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Collection {
    pub fn new(group: &str, version: &str, kind: &str, plural: &str) -> Collection {
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        Collection { resource, namespace: None, labels: None, fields: None }
    }

    pub fn workloads(kind: &Kind) -> Collection {
        Collection::new(kind.group, kind.version, kind.kind, kind.plural)
    }

    /// Leaves out the ReplicaSets of Deployments and Rollouts, each of which keeps about ten.
    /// Other owned workloads have no label to select them by, so callers must still check the owner.
    pub fn unowned(kind: &Kind) -> Collection {
        let all = Collection::workloads(kind);
        if *kind == kinds::REPLICA_SET {
            return all.labelled("!pod-template-hash,!rollouts-pod-template-hash");
        }
        all
    }

    /// Leaves out Helm's release Secrets, which are many, large and read by no pod.
    pub fn sources(kind: SourceKind) -> Collection {
        let group = if kind == SourceKind::ProviderClass { kinds::POD_MOUNT.group } else { "" };
        let all = Collection::new(group, "v1", kind.kind(), kind.plural());
        if kind == SourceKind::Secret { all.field("type", "!=", helm::RELEASE_TYPE) } else { all }
    }

    pub fn pods() -> Collection {
        Collection::new("", "v1", "Pod", "pods")
    }

    pub fn leases() -> Collection {
        Collection::new("coordination.k8s.io", "v1", "Lease", "leases")
    }

    pub fn namespaces() -> Collection {
        Collection::new("", "v1", "Namespace", "namespaces")
    }

    pub fn nodes() -> Collection {
        Collection::new("", "v1", "Node", "nodes")
    }

    pub fn events() -> Collection {
        Collection::new("events.k8s.io", "v1", "Event", "events")
    }

    pub fn definitions() -> Collection {
        Collection::new("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions")
    }

    pub fn within<'a>(self, namespace: impl Into<Option<&'a str>>) -> Collection {
        Collection { namespace: namespace.into().map(str::to_owned), ..self }
    }

    /// Adds a label selector to those already set.
    pub fn labelled<'a>(mut self, selector: impl Into<Option<&'a str>>) -> Collection {
        append_selector(&mut self.labels, selector.into().unwrap_or_default());
        self
    }

    /// Selects only the object of that name. Unlike a GET, a list can be asked for a past version.
    pub fn named(self, name: &str) -> Collection {
        Collection { fields: None, ..self }.field("metadata.name", "=", name)
    }

    /// Adds a field selector to those already set.
    pub fn field(mut self, field: &str, operator: &str, value: &str) -> Collection {
        let escaped = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        append_selector(&mut self.fields, &format!("{field}{operator}{escaped}"));
        self
    }

    /// Names one object in a message, as in "deployment/web in namespace shop".
    pub(super) fn describe(&self, name: &str) -> String {
        let kind = self.resource.kind.to_ascii_lowercase();
        match &self.namespace {
            Some(namespace) => format!("{kind}/{name} in namespace {namespace}"),
            None => format!("{kind}/{name}"),
        }
    }

    pub(super) fn request(&self) -> kube::core::Request {
        kube::core::Request::new(DynamicObject::url_path(&self.resource, self.namespace.as_deref()))
    }
}

fn append_selector(selectors: &mut Option<String>, selector: &str) {
    if selector.is_empty() {
        return;
    }
    *selectors = match selectors.take() {
        Some(earlier) => Some(format!("{earlier},{selector}")),
        None => Some(selector.to_owned()),
    };
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} in namespace {namespace}", self.resource.plural),
            None => f.write_str(&self.resource.plural),
        }
    }
}
