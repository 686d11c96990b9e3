//! The cluster behind the API server, and one step of everything that runs in it.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::{
    audit::AuditEntry,
    controllers,
    kubelet::{self, Node},
    resource::{Key, NAMESPACE, Resource},
    store::Store,
    workload::Workload,
};

pub const NODES: usize = 3;

#[derive(Clone)]
pub struct World {
    pub store: Store,
    pub workloads: BTreeMap<String, Workload>,
    pub nodes: [Node; NODES],
    /// A mutating webhook for the operator's writes to workloads.
    pub workload_webhook: Option<fn(&mut Value)>,
    /// The shield's webhook is registered.
    pub reviews_pods: bool,
    /// Kubernetes before 1.34 does so, where later releases answer 504.
    pub answers_future_versions_with_500: bool,
    /// A test sets this to an empty list to have the operator's writes noted.
    pub audit: Option<Vec<AuditEntry>>,
    /// The store's count of writes when the last tick began.
    writes_at_last_tick: u64,
}

impl World {
    pub fn new() -> World {
        let mut world = World {
            store: Store::default(),
            workloads: BTreeMap::new(),
            nodes: [Node::default(); NODES],
            workload_webhook: None,
            reviews_pods: false,
            answers_future_versions_with_500: false,
            audit: None,
            writes_at_last_tick: 0,
        };
        // This leaves room for a second etcd that is behind.
        world.store.version = 1000;
        world.create_namespace(NAMESPACE);
        world.create_namespace("freshen");
        for node in 0..NODES {
            world.store.put(&Key::new(Resource::Node, "", &format!("node-{node}")), json!({"spec": {}}));
        }
        world
    }

    pub fn create_namespace(&mut self, name: &str) {
        let key = Key::new(Resource::Namespace, "", name);
        if self.store.get(&key).is_none() {
            self.store.put(&key, json!({}));
        }
    }

    pub fn namespace(&self, name: &str) -> &Value {
        self.store.get(&Key::new(Resource::Namespace, "", name)).unwrap()
    }

    /// Sets the annotation `freshen.dev/KEY` on a Namespace.
    pub fn annotate_namespace(&mut self, name: &str, key: &str, value: &str) {
        self.store.update(&Key::new(Resource::Namespace, "", name), |namespace| {
            namespace["metadata"]["annotations"][format!("freshen.dev/{key}")] = value.into();
        });
    }

    /// Restores etcd from a snapshot, which is an earlier clone of the world. The clock goes on.
    pub fn restore(&mut self, mut snapshot: World) {
        snapshot.store.now = self.store.now;
        snapshot.store.writes = self.store.writes;
        *self = snapshot;
    }

    /// The name of a pod's workload, and the pod's index among its pods.
    pub(super) fn locate_pod(&self, key: &Key) -> (String, usize) {
        for (name, workload) in &self.workloads {
            if let Some(index) = workload.pods.iter().position(|pod| pod.key == *key) {
                return (name.clone(), index);
            }
        }
        panic!("{key:?} belongs to no workload")
    }

    /// Lets the kubelets and the controllers take one step each. No time passes.
    pub fn tick(&mut self) {
        self.writes_at_last_tick = self.store.writes;
        for workload in self.workloads.values_mut() {
            kubelet::sync(&mut workload.pods, &self.nodes, &mut self.store);
            controllers::sync(workload, &mut self.store, self.reviews_pods);
            if let Some(owner) = workload.owner {
                self.store.update(&workload.key, owner);
            }
        }
    }

    /// When the next container falls ill by itself.
    pub fn next_illness(&self) -> Option<Duration> {
        let pods = self.workloads.values().flat_map(|workload| &workload.pods);
        let on_live_nodes = pods.filter(|pod| !self.nodes[pod.node].dead);
        on_live_nodes.filter_map(|pod| Some(pod.run.as_ref()?.turns?.0)).min()
    }

    /// Whether another tick would do nothing, unless a container falls ill.
    pub fn is_at_rest(&self) -> bool {
        self.writes_at_last_tick == self.store.writes
    }
}
