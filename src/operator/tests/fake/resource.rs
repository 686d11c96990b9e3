//! The resources that the cluster serves, and the names of its objects.

/// The namespace of everything that a test names without one.
pub const NAMESPACE: &str = "test";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Namespace,
    Node,
    ConfigMap,
    Secret,
    Pod,
    PersistentVolumeClaim,
    ReplicationController,
    Deployment,
    StatefulSet,
    DaemonSet,
    ReplicaSet,
    Job,
    CronJob,
    PodDisruptionBudget,
    HorizontalPodAutoscaler,
    Event,
    Lease,
    CustomResourceDefinition,
}

/// Each resource with its API version and its plural.
pub const SERVED: [(Resource, &str, &str); 18] = [
    (Resource::Namespace, "v1", "namespaces"),
    (Resource::Node, "v1", "nodes"),
    (Resource::ConfigMap, "v1", "configmaps"),
    (Resource::Secret, "v1", "secrets"),
    (Resource::Pod, "v1", "pods"),
    (Resource::PersistentVolumeClaim, "v1", "persistentvolumeclaims"),
    (Resource::ReplicationController, "v1", "replicationcontrollers"),
    (Resource::Deployment, "apps/v1", "deployments"),
    (Resource::StatefulSet, "apps/v1", "statefulsets"),
    (Resource::DaemonSet, "apps/v1", "daemonsets"),
    (Resource::ReplicaSet, "apps/v1", "replicasets"),
    (Resource::Job, "batch/v1", "jobs"),
    (Resource::CronJob, "batch/v1", "cronjobs"),
    (Resource::PodDisruptionBudget, "policy/v1", "poddisruptionbudgets"),
    (Resource::HorizontalPodAutoscaler, "autoscaling/v2", "horizontalpodautoscalers"),
    (Resource::Event, "events.k8s.io/v1", "events"),
    (Resource::Lease, "coordination.k8s.io/v1", "leases"),
    (Resource::CustomResourceDefinition, "apiextensions.k8s.io/v1", "customresourcedefinitions"),
];

impl Resource {
    pub fn find(api_version: &str, plural: &str) -> Option<Resource> {
        SERVED.iter().find(|row| row.1 == api_version && row.2 == plural).map(|row| row.0)
    }

    pub fn api_version(self) -> &'static str {
        SERVED.iter().find(|row| row.0 == self).unwrap().1
    }

    pub fn kind(self) -> String {
        format!("{self:?}")
    }

    pub fn is_source(self) -> bool {
        matches!(self, Resource::ConfigMap | Resource::Secret)
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Resource::Namespace | Resource::Node | Resource::CustomResourceDefinition)
    }
}

/// Names one object. The namespace of a cluster-wide object is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(resource: Resource, namespace: &str, name: &str) -> Key {
        Key { resource, namespace: namespace.into(), name: name.into() }
    }
}

/// Splits `shop:web` into a namespace and the rest. A plain `web` is in [`NAMESPACE`].
pub fn split_namespace(name: &str) -> (&str, &str) {
    name.split_once(':').unwrap_or((NAMESPACE, name))
}
