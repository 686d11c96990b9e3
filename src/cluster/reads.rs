//! Reads of single workloads, their pods and their sources, reduced as they arrive.

use std::sync::Arc;

use super::{Cluster, Collection, Error, allowed};
use crate::{
    model::{
        Annotations, CopyRef, DrainConstraints, Object, Pdb, Pod, ResourceVersion, SourceBody, SourceId,
        SourceKind, WorkloadId, annotation, items, kinds, text,
    },
    state::{Record, Workload, record::Stored},
};

/// The workloads that the HorizontalPodAutoscalers of a namespace scale.
#[derive(Default)]
pub struct Autoscaled(Vec<ScaleTarget>);

struct ScaleTarget {
    kind: String,
    name: String,
}

impl Autoscaled {
    pub fn includes(&self, kind: &str, name: &str) -> bool {
        self.0.iter().any(|target| target.kind == kind && target.name == name)
    }
}

impl Cluster {
    /// Returns a source, if it exists, with the version of the cluster that the answer describes.
    pub async fn source(
        &self,
        id: &SourceId,
        at: Option<ResourceVersion>,
    ) -> Result<(ResourceVersion, Option<SourceBody>), Error> {
        let collection = Collection::sources(id.kind).within(&*id.namespace).named(&id.name);
        let mut found = None;
        let as_of = self.list(&collection, at, |body| found = Some(body)).await?;
        Ok((as_of, found))
    }

    /// Returns a source's version if it exists, after that of the cluster.
    pub async fn source_version(
        &self,
        id: &SourceId,
    ) -> Result<(ResourceVersion, Option<ResourceVersion>), Error> {
        let collection = Collection::sources(id.kind).within(&*id.namespace).named(&id.name);
        let mut found = None;
        let as_of =
            self.list_metadata(&collection, |object: Object| found = Some(object.metadata.version)).await?;
        Ok((as_of, found))
    }

    /// Returns one of the shield's copies, unless it is gone or another object has its name.
    pub async fn copy(&self, namespace: &str, copy: &CopyRef) -> Result<Option<SourceBody>, Error> {
        let (_, body) = self.source(&copy.resolve(namespace), None).await?;
        Ok(body.filter(|body| copy.is_genuine(body)))
    }

    pub async fn workload(&self, id: &WorkloadId) -> Result<Option<Workload>, Error> {
        let collection = Collection::workloads(id.kind).within(&*id.namespace).named(&id.name);
        let mut found = None;
        self.list(&collection, None, |object| found = Some(Workload::reduce(id.kind, &object))).await?;
        Ok(found)
    }

    /// Returns the latest record among a Deployment's ReplicaSets, which keep copies of its annotations.
    /// After `kubectl rollout undo`, that copy is newer than the Deployment's own record.
    pub async fn copied_record(&self, workload: &Workload) -> Result<Option<Arc<Record>>, Error> {
        let replica_sets = Collection::workloads(&kinds::REPLICA_SET)
            .within(&*workload.id.namespace)
            .labelled(&*workload.pods.selector);
        let mut records = Vec::new();
        let collect = |replica_set: Object| {
            let annotation = replica_set.metadata.annotations.get(annotation::RECORD);
            if let Some(record) = Stored::read(annotation.map(String::as_str), &workload.uid).record() {
                records.push(Arc::clone(record));
            }
        };
        allowed(self.list_metadata(&replica_sets, collect).await)?;
        // A record that was written after `workload` was read is no sign of an undo.
        records.retain(|record| record.revision < workload.version);
        Ok(records.into_iter().max_by_key(|record| record.revision))
    }

    /// A caller who may not read the Namespace gets no annotations.
    pub async fn namespace_annotations(&self, name: &str) -> Result<Annotations, Error> {
        let namespace = allowed(self.get::<Object>(&Collection::namespaces(), name).await)?;
        Ok(namespace.unwrap_or_default().metadata.annotations)
    }

    pub async fn budgets(&self, namespace: &str) -> Result<Vec<Pdb>, Error> {
        let all = Collection::new("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
        let mut budgets = Vec::new();
        self.list(&all.within(namespace), None, |budget: Object| budgets.push(Pdb::from(&budget))).await?;
        Ok(budgets)
    }

    /// Returns what limits a drain in a namespace: its budgets, and the claims that only one node can mount.
    pub async fn drain_constraints(&self, namespace: &str) -> Result<DrainConstraints, Error> {
        let claims = Collection::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
        let mut exclusive_claims = Vec::new();
        let collect = |claim: Object| {
            let is_shared = items(&claim.spec["accessModes"]).iter().any(|mode| text(mode).ends_with("Many"));
            if !is_shared {
                exclusive_claims.push(claim.metadata.name);
            }
        };
        self.list(&claims.within(namespace), None, collect).await?;
        Ok(DrainConstraints { budgets: self.budgets(namespace).await?, exclusive_claims })
    }

    pub async fn autoscaled(&self, namespace: &str) -> Result<Autoscaled, Error> {
        let all = Collection::new("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
        let mut targets = Vec::new();
        let collect = |autoscaler: Object| {
            let target = &autoscaler.spec["scaleTargetRef"];
            targets
                .push(ScaleTarget { kind: text(&target["kind"]).into(), name: text(&target["name"]).into() });
        };
        self.list(&all.within(namespace), None, collect).await?;
        Ok(Autoscaled(targets))
    }

    /// Whether the resourceVersions of the workload, its pods and its sources can be compared. A caller who
    /// may not list them all cannot tell, and gets `false`.
    pub async fn shares_etcd_with_sources(
        &self,
        workload: &Workload,
        kinds: &[SourceKind],
    ) -> Result<bool, Error> {
        let sources =
            kinds.iter().filter(|kind| SourceKind::ALL.contains(kind)).map(|kind| Collection::sources(*kind));
        let all = sources.chain([Collection::pods(), Collection::workloads(workload.id.kind)]);
        let collections: Vec<_> = all.map(|collection| collection.within(&*workload.id.namespace)).collect();
        Ok(allowed(self.shares_etcd(&collections).await)?.unwrap_or(false))
    }

    /// Returns the metadata of the pods on a node.
    pub async fn pods_on(&self, node: &str) -> Result<Vec<Object>, Error> {
        let on_node = Collection::pods().field("spec.nodeName", "=", node);
        let mut pods = Vec::new();
        self.list_metadata(&on_node, |pod| pods.push(pod)).await?;
        Ok(pods)
    }

    /// Returns the pods that a workload owned at version `at`, or the latest if that version is unavailable.
    pub async fn pods(&self, workload: &Workload, at: Option<ResourceVersion>) -> Result<Vec<Pod>, Error> {
        let mut pods = Vec::new();
        self.list(&selected_pods(workload), at, |pod| push_if_owned(&mut pods, workload, &pod)).await?;
        Ok(pods)
    }

    /// Returns the pods that a workload owned at `version`, or `None` if the server cannot give that very
    /// version.
    pub async fn pods_as_of(
        &self,
        workload: &Workload,
        version: ResourceVersion,
    ) -> Result<Option<Vec<Pod>>, Error> {
        let mut pods = Vec::new();
        let collect = |pod| push_if_owned(&mut pods, workload, &pod);
        let is_available = self.list_exactly(&selected_pods(workload), version, collect).await?;
        Ok(is_available.then_some(pods))
    }
}

fn selected_pods(workload: &Workload) -> Collection {
    Collection::pods().within(&*workload.id.namespace).labelled(&*workload.pods.selector)
}

/// The selector may also match the pods of another workload.
fn push_if_owned(pods: &mut Vec<Pod>, workload: &Workload, pod: &Object) {
    if workload.pods.contains(pod) {
        pods.push(Pod::reduce(pod));
    }
}
