//! The one patch through which a workload gets its record, and with it a new checksum.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Collection, Error},
    decide::Write,
    model::{MovedFrom, ResourceVersion, WorkloadId, annotation},
    state::{Record, Stored, Workload},
};

#[derive(Clone, Debug)]
pub struct Patch {
    pub workload: WorkloadId,
    pub body: Value,
    /// The record in it.
    pub record: Option<Arc<Record>>,
}

impl Patch {
    /// It applies only to the very version of `workload` that the decision was made on.
    pub fn new(workload: &Workload, write: Write) -> Patch {
        let stamped = |record: &Record| {
            // Versions go back when etcd is restored, and revisions must not.
            let revision = workload.version.max(ResourceVersion(record.revision.0.saturating_add(1)));
            Arc::new(Record { revision, ..record.clone() })
        };
        let (record, progress) = match write {
            Write::Forget => (None, None),
            // Whatever removed the record took the progress too. Without it, the commands and the next
            // leader would take a run that is going on for one that was aborted.
            Write::Record(record) if workload.record == Stored::Absent => {
                (Some(stamped(record)), workload.operator_progress())
            }
            Write::Record(record) => (Some(stamped(record)), None),
            Write::Restart(record, progress) => (Some(stamped(record)), progress),
        };
        let mut body = json!({});
        if let Write::Restart(record, _) = write
            && record.checksum() != workload.checksum.as_deref()
        {
            body = match record.checksum() {
                Some(checksum) => workload.checksum_patch(checksum),
                None => workload.checksum_removal_patch(),
            };
        }
        body["metadata"] = json!({
            "resourceVersion": workload.version.to_string(),
            "annotations": {annotation::RECORD: record.as_deref().map(Record::encode)},
        });
        let annotations = &mut body["metadata"]["annotations"];
        if workload.approved.is_some() && !matches!(write, Write::Record(_)) {
            annotations[annotation::APPROVED] = Value::Null;
        }
        if workload.rollback.is_some() && !matches!(write, Write::Record(_)) {
            annotations[annotation::ROLLBACK] = Value::Null;
        }
        if let Some(progress) = progress {
            annotations[annotation::PROGRESS] = progress.encode().into();
        } else if matches!(write, Write::Restart(..))
            && workload.operator_progress().is_some_and(|it| it.reload.is_some())
        {
            annotations[annotation::PROGRESS] = Value::Null;
        }
        Patch { workload: workload.id.clone(), body, record }
    }

    /// One that leaves the record alone.
    pub fn plain(workload: &Workload, mut body: Value) -> Patch {
        body["metadata"]["resourceVersion"] = workload.version.to_string().into();
        Patch { workload: workload.id.clone(), body, record: None }
    }

    pub fn surge(workload: &Workload, moved_from: &MovedFrom) -> Patch {
        Patch::plain(workload, workload.moved_from_patch(moved_from))
    }

    pub async fn send(&self, cluster: &Cluster) -> Result<Workload, Error> {
        let id = &self.workload;
        let collection = Collection::workloads(id.kind).within(&*id.namespace);
        Ok(Workload::reduce(id.kind, &cluster.patch(&collection, &id.name, &self.body).await?))
    }
}
