//! The nodes that are being emptied, and the pods that were on each when that began.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::{Node, Object, Taints, Time},
    state::Workload,
};

#[derive(Default)]
pub struct Drains {
    pub nodes: BTreeMap<String, Taints>,
    /// By node, as metadata only, and since when it has been draining.
    pods: BTreeMap<String, (Time, Vec<Object>)>,
    /// The nodes whose pods have yet to be read.
    pub unread: BTreeSet<String>,
    doubted: BTreeSet<String>,
}

impl Drains {
    /// Returns the namespaces whose workloads may be concerned.
    pub fn put(&mut self, node: Node) -> BTreeSet<String> {
        self.doubted.remove(&node.name);
        let Some(taints) = node.draining else {
            self.nodes.remove(&node.name);
            self.unread.remove(&node.name);
            return namespaces(&self.pods.remove(&node.name).unwrap_or_default().1);
        };
        if self.nodes.insert(node.name.clone(), taints) != Some(taints) {
            self.unread.insert(node.name);
        }
        BTreeSet::new()
    }

    /// Likewise.
    pub fn put_pods(&mut self, node: String, pods: Vec<Object>, now: Time) -> BTreeSet<String> {
        let concerned = namespaces(&pods);
        if self.nodes.contains_key(&node) {
            self.pods.insert(node, (now, pods));
        }
        concerned
    }

    pub fn doubt(&mut self) {
        self.doubted = self.nodes.keys().cloned().collect();
    }

    pub fn gone(&mut self) -> Vec<Node> {
        std::mem::take(&mut self.doubted).into_iter().map(|name| Node { name, draining: None }).collect()
    }

    /// When the latest drain that found one of its pods began.
    pub fn since(&self, workload: &Workload) -> Option<Time> {
        self.pods
            .values()
            .filter(|(_, pods)| pods.iter().any(|pod| owns(workload, pod)))
            .map(|(since, _)| *since)
            .max()
    }

    /// For when none of its pods is left on any of them.
    pub fn forget(&mut self, workload: &Workload) {
        self.pods.values_mut().for_each(|(_, pods)| pods.retain(|pod| !owns(workload, pod)));
    }
}

fn owns(workload: &Workload, pod: &Object) -> bool {
    pod.metadata.namespace == workload.id.namespace && workload.pods.contains(pod)
}

fn namespaces(pods: &[Object]) -> BTreeSet<String> {
    pods.iter().map(|pod| pod.metadata.namespace.clone()).collect()
}
