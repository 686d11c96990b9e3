//! The nodes that are being drained, and the pods that were on each when its drain began.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    decide::DrainFacts,
    model::{Node, Object, Taints, Time},
    state::Workload,
};

#[derive(Default)]
pub struct Drains {
    nodes: BTreeMap<String, Taints>,
    pods_by_node: BTreeMap<String, NodePods>,
    /// The nodes whose pods have yet to be listed.
    unread: BTreeSet<String>,
    /// The nodes that a list, which is under way, has not shown yet.
    unlisted: BTreeSet<String>,
}

struct NodePods {
    listed_at: Time,
    /// Metadata only.
    pods: Vec<Object>,
}

impl Drains {
    /// Returns the namespaces whose workloads may be affected.
    pub fn put(&mut self, node: Node) -> BTreeSet<String> {
        self.unlisted.remove(&node.name);
        let Some(taints) = node.draining else {
            self.nodes.remove(&node.name);
            self.unread.remove(&node.name);
            let removed = self.pods_by_node.remove(&node.name);
            return removed.map(|on_node| namespaces_of(&on_node.pods)).unwrap_or_default();
        };
        if self.nodes.insert(node.name.clone(), taints) != Some(taints) {
            self.unread.insert(node.name);
        }
        BTreeSet::new()
    }

    /// Returns the namespaces whose workloads may be affected.
    pub fn put_pods(&mut self, node: String, pods: Vec<Object>, now: Time) -> BTreeSet<String> {
        let namespaces = namespaces_of(&pods);
        if self.nodes.contains_key(&node) {
            self.pods_by_node.insert(node, NodePods { listed_at: now, pods });
        }
        namespaces
    }

    pub fn take_unread(&mut self) -> Option<String> {
        self.unread.pop_first()
    }

    pub fn mark_unread(&mut self, node: String) {
        if self.nodes.contains_key(&node) {
            self.unread.insert(node);
        }
    }

    pub fn begin_list(&mut self) {
        self.unlisted = self.nodes.keys().cloned().collect();
    }

    /// Returns the draining nodes that the list did not show.
    pub fn end_list(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.unlisted)
    }

    /// `None` unless a drain has found one of the workload's pods.
    pub fn facts_for(&self, workload: &Workload) -> Option<DrainFacts<'_>> {
        let with_own_pod =
            self.pods_by_node.values().filter(|on_node| on_node.pods.iter().any(|pod| owns(workload, pod)));
        let since = with_own_pod.map(|on_node| on_node.listed_at).max()?;
        Some(DrainFacts { nodes: &self.nodes, since })
    }

    /// Forgets the workload's pods, once none of them is left on a draining node.
    pub fn forget(&mut self, workload: &Workload) {
        for on_node in self.pods_by_node.values_mut() {
            on_node.pods.retain(|pod| !owns(workload, pod));
        }
    }
}

fn owns(workload: &Workload, pod: &Object) -> bool {
    pod.metadata.namespace == workload.id.namespace && workload.pods.contains(pod)
}

fn namespaces_of(pods: &[Object]) -> BTreeSet<String> {
    pods.iter().map(|pod| pod.metadata.namespace.clone()).collect()
}
