//! The objects of one kind, in one namespace or in all.

use std::fmt;

use kube::{
    Resource,
    api::DynamicObject,
    core::{ApiResource, GroupVersionKind},
};

use crate::model::{Kind, SourceKind, helm, kinds};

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

    /// Without most of those that are part of another workload: a Deployment keeps ten ReplicaSets.
    pub fn unowned(kind: &Kind) -> Collection {
        Collection::workloads(kind).labelled(
            (*kind == kinds::REPLICA_SET).then_some("!pod-template-hash,!rollouts-pod-template-hash"),
        )
    }

    /// Without Helm's release Secrets, which are many, large and read by no pod.
    pub fn sources(kind: SourceKind) -> Collection {
        let all = Collection::new(
            if kind == SourceKind::ProviderClass { kinds::POD_MOUNT.group } else { "" },
            "v1",
            kind.kind(),
            kind.plural(),
        );
        if kind == SourceKind::Secret { all.field("type", "!=", helm::RELEASE_TYPE) } else { all }
    }

    pub fn pods() -> Collection {
        Collection::new("", "v1", "Pod", "pods")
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

    pub fn within<'a>(self, namespace: impl Into<Option<&'a str>>) -> Collection {
        Collection { namespace: namespace.into().map(str::to_owned), ..self }
    }

    pub fn labelled<'a>(self, selector: impl Into<Option<&'a str>>) -> Collection {
        let all: Vec<_> = self
            .labels
            .as_deref()
            .into_iter()
            .chain(selector.into())
            .filter(|part| !part.is_empty())
            .collect();
        Collection { labels: Some(all.join(",")).filter(|all| !all.is_empty()), ..self }
    }

    /// Only the object of that name. Unlike a GET, a list can be asked for a past version.
    pub fn named(self, name: &str) -> Collection {
        Collection { fields: None, ..self }.field("metadata.name", "=", name)
    }

    pub fn field(mut self, field: &str, operator: &str, value: &str) -> Collection {
        let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let before = self.fields.take().map(|before| before + ",").unwrap_or_default();
        Collection { fields: Some(format!("{before}{field}{operator}{value}")), ..self }
    }

    /// Names one of them in a message.
    pub(super) fn one(&self, name: &str) -> String {
        let place = self.namespace.iter().map(|namespace| format!(" in namespace {namespace}"));
        format!("{}/{name}{}", self.resource.kind.to_ascii_lowercase(), place.collect::<String>())
    }

    pub(super) fn request(&self) -> kube::core::Request {
        kube::core::Request::new(DynamicObject::url_path(&self.resource, self.namespace.as_deref()))
    }
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource.plural)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in namespace {namespace}"))
    }
}
