//! Reads of single workloads, their pods and their sources, reduced as they arrive.

use std::sync::Arc;

use super::{Cluster, Collection, Error, allowed};
use crate::{
    model::{
        Annotations, DrainConstraints, Object, Pdb, Pod, ResourceVersion, SourceBody, SourceId, WorkloadId,
        annotation, items, kinds, text,
    },
    state::{Record, Workload, record::Stored},
};

/// The kinds and names of what the autoscalers of a namespace scale.
#[derive(Default)]
pub struct Autoscaled(Vec<(String, String)>);

impl Autoscaled {
    pub fn includes(&self, kind: &str, name: &str) -> bool {
        self.0.iter().any(|target| target.0 == kind && target.1 == name)
    }
}

impl Cluster {
    /// A source, if it exists, with the version of the cluster that the answer describes.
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

    pub async fn workload(&self, id: &WorkloadId) -> Result<Option<Workload>, Error> {
        let collection = Collection::workloads(id.kind).within(&*id.namespace).named(&id.name);
        let mut found = None;
        self.list(&collection, None, |object| found = Some(Workload::reduce(id.kind, &object))).await?;
        Ok(found)
    }

    /// The latest record among a Deployment's ReplicaSets, which keep copies of its annotations.
    pub async fn copied_record(&self, workload: &Workload) -> Result<Option<Arc<Record>>, Error> {
        let collection = Collection::workloads(&kinds::REPLICA_SET)
            .within(&*workload.id.namespace)
            .labelled(&*workload.pods.selector);
        let mut records = Vec::new();
        let read = |object: Object| {
            let annotation = object.metadata.annotations.get(annotation::RECORD);
            records.extend(Stored::read(annotation.map(String::as_str), &workload.uid).record().cloned());
        };
        allowed(self.list_metadata(&collection, read).await)?;
        // One that was written after `workload` was read is no sign of an undo.
        records.retain(|record| record.revision < workload.version);
        Ok(records.into_iter().max_by_key(|record| record.revision))
    }

    /// None, to a caller who may not read it.
    pub async fn namespace_annotations(&self, name: &str) -> Result<Annotations, Error> {
        let namespace = allowed(self.get::<Object>(&Collection::namespaces(), name).await)?;
        Ok(namespace.unwrap_or_default().metadata.annotations)
    }

    pub async fn budgets(&self, namespace: &str) -> Result<Vec<Pdb>, Error> {
        let (all, mut budgets) =
            (Collection::new("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets"), Vec::new());
        self.list(&all.within(namespace), None, |budget: Object| budgets.push(Pdb::from(&budget)))
            .await
            .map(|_| budgets)
    }

    pub async fn surroundings(&self, namespace: &str) -> Result<DrainConstraints, Error> {
        let (all, mut exclusive_claims) =
            (Collection::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims"), Vec::new());
        let note = |claim: Object| {
            let shared = items(&claim.spec["accessModes"]).iter().any(|mode| text(mode).ends_with("Many"));
            exclusive_claims.extend((!shared).then_some(claim.metadata.name));
        };
        self.list(&all.within(namespace), None, note).await?;
        Ok(DrainConstraints { budgets: self.budgets(namespace).await?, exclusive_claims })
    }

    pub async fn autoscaled(&self, namespace: &str) -> Result<Autoscaled, Error> {
        let all = Collection::new("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");
        let mut targets = Vec::new();
        let note = |autoscaler: Object| {
            let target = &autoscaler.spec["scaleTargetRef"];
            targets.push((text(&target["kind"]).into(), text(&target["name"]).into()));
        };
        self.list(&all.within(namespace), None, note).await?;
        Ok(Autoscaled(targets))
    }

    /// As metadata only.
    pub async fn pods_on(&self, node: &str) -> Result<Vec<Object>, Error> {
        let mut pods = Vec::new();
        self.list_metadata(&Collection::pods().field("spec.nodeName", "=", node), |pod| pods.push(pod))
            .await
            .map(|_| pods)
    }

    /// The pods that a workload owns.
    pub async fn pods(&self, workload: &Workload, at: Option<ResourceVersion>) -> Result<Vec<Pod>, Error> {
        let collection =
            Collection::pods().within(&*workload.id.namespace).labelled(&*workload.pods.selector);
        let mut pods = Vec::new();
        self.list(&collection, at, |pod: Object| {
            pods.extend(workload.pods.contains(&pod).then(|| Pod::reduce(&pod)))
        })
        .await?;
        Ok(pods)
    }
}
