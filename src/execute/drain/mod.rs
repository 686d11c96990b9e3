//! Emptying a node by hand: reading what is on it, and evicting or surging that.

mod node_pod;

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;
use serde_json::json;

pub use self::node_pod::{DrainAction, NodePod};
use self::node_pod::{by_flags, by_workload, is_departing};
use super::{Eviction, Patch, evict};
use crate::{
    cluster::{Cluster, Collection, Error},
    decide::SurgeProgress,
    model::{DrainConstraints, Kinds, MovedFrom, Object, Pod},
    view::{ClusterSnapshot, Selection, WorkloadReport},
};

/// kubectl's flags, with their meanings.
pub struct Drain<'a> {
    pub cluster: &'a Cluster,
    pub kinds: Kinds,
    pub node: &'a str,
    pub pod_selector: Option<&'a str>,
    pub ignore_daemonsets: bool,
    pub delete_emptydir_data: bool,
    pub force: bool,
    pub grace_seconds: Option<u32>,
    /// The UIDs of the pods that have had their one surge.
    pub surged: BTreeSet<String>,
    /// By namespace, so that a later plan reads only the sources that have changed.
    pub surveys: BTreeMap<String, ClusterSnapshot<'a>>,
}

impl Drain<'_> {
    pub async fn cordon(&self) -> Result<(), Error> {
        self.cluster
            .patch(&Collection::nodes(), self.node, &json!({"spec": {"unschedulable": true}}))
            .await
            .map(|IgnoredAny| ())
    }

    /// The pods that are on the node now. All of this follows from the cluster, so a second run goes on
    /// from where the first one stopped.
    pub async fn plan(&mut self) -> Result<Vec<NodePod>, Error> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        let on_node = Collection::pods().field("spec.nodeName", "=", self.node).labelled(self.pod_selector);
        self.cluster
            .list(&on_node, None, |pod: Object| {
                by_namespace.entry(pod.metadata.namespace.clone()).or_default().push(pod)
            })
            .await?;
        let mut node_pods = Vec::new();
        for (namespace, pods) in by_namespace {
            let mut known = None;
            for object in pods {
                let pod = Pod::reduce(&object);
                let action = match by_flags(self, &object, &pod) {
                    Some(action) => action,
                    None => {
                        let (judged, around) = match &known {
                            Some(known) => known,
                            None => known.insert(self.look_around(&namespace).await?),
                        };
                        let owner = judged.iter().find(|it| {
                            it.workload.pods.contains(&object)
                                && it.workload.rollout.replacement.has_lasting_pods()
                        });
                        let surge = match owner.map(|owner| &owner.workload) {
                            Some(workload) if is_departing(workload, &pod, self.node) => {
                                let pods = self.cluster.pods(workload, None).await?;
                                SurgeProgress::of_running(workload, pods.iter(), self.cluster.now())
                            }
                            _ if self.surged.contains(&pod.uid) => SurgeProgress::Undone,
                            _ => SurgeProgress::NotStarted,
                        };
                        by_workload(owner, judged, &pod, around, surge)
                    }
                };
                node_pods.push(NodePod { namespace: namespace.clone(), pod, action });
            }
        }
        Ok(node_pods)
    }

    async fn look_around(
        &mut self,
        namespace: &str,
    ) -> Result<(Vec<WorkloadReport>, DrainConstraints), Error> {
        let all = Selection {
            namespace: Some(namespace.into()),
            targets: Vec::new(),
            labels: None,
            release: None,
            kinds: self.kinds.clone(),
        };
        let workloads = all.without_pods().read(self.cluster).await?.workloads;
        let survey =
            self.surveys.entry(namespace.into()).or_insert_with(|| ClusterSnapshot::new(self.cluster));
        Ok((survey.look(workloads).await?, self.cluster.surroundings(namespace).await?))
    }

    /// Returns why the pod has to wait, if it does.
    pub async fn act(&mut self, node_pod: &NodePod) -> Result<Option<String>, Error> {
        match &node_pod.action {
            DrainAction::Evict(_) => {
                match evict(self.cluster, &node_pod.namespace, &node_pod.pod, self.grace_seconds).await? {
                    Eviction::Refused(reason) => Ok(Some(reason)),
                    Eviction::Done => Ok(None),
                }
            }
            // A conflict means that another of its pods, or someone else, has just set it rolling.
            DrainAction::Surge(workload) => {
                match Patch::surge(workload, &MovedFrom::new(self.cluster.now(), [&self.node.to_owned()]))
                    .send(self.cluster)
                    .await
                {
                    Err(error) if error.code() == Some(409) => Ok(None),
                    sent => sent.map(|_| self.surged.insert(node_pod.pod.uid.clone())).map(|_| None),
                }
            }
            _ => Ok(None),
        }
    }
}
