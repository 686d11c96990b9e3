//! The one patch through which a workload gets its record, and with it a new checksum.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Collection, Error},
    decide::Write,
    model::{MovedFrom, PodReplacement, ResourceVersion, WorkloadId, annotation, items},
    state::{Record, Workload},
};

const VARIABLE: &str = "FRESHEN_CHECKSUM";

#[derive(Clone, Debug)]
pub struct Patch {
    pub workload: WorkloadId,
    pub body: Value,
    /// The record in it.
    pub record: Option<Arc<Record>>,
    /// The workload and the annotation that is set, if its containers have to be patched too.
    in_place: Option<Box<(Workload, &'static str, String)>>,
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
            Write::Record(record) => (Some(stamped(record)), None),
            Write::Restart(record, progress) => (Some(stamped(record)), progress),
        };
        let restarting = matches!(write, Write::Restart(..));
        let checksum = record
            .as_deref()
            .and_then(Record::checksum)
            .filter(|sum| restarting && Some(*sum) != workload.checksum.as_deref());
        let mut body = checksum
            .map_or_else(|| json!({}), |checksum| renewing(workload, annotation::CHECKSUM, checksum, None));
        body["metadata"] = json!({
            "resourceVersion": workload.version.to_string(),
            "annotations": {annotation::RECORD: record.as_deref().map(Record::encode)},
        });
        let annotations = &mut body["metadata"]["annotations"];
        if workload.approved.is_some() && !matches!(write, Write::Record(_)) {
            annotations[annotation::APPROVED] = Value::Null;
        }
        if let Some(progress) = progress {
            annotations[annotation::PROGRESS] = progress.encode().into();
        }
        let in_place = checksum
            .filter(|_| workload.rollout.replacement == PodReplacement::Environment)
            .map(|sum| Box::new((workload.clone(), annotation::CHECKSUM, sum.to_owned())));
        Patch { workload: workload.id.clone(), body, record, in_place }
    }

    /// One that leaves the record alone.
    pub fn plain(workload: &Workload, mut body: Value) -> Patch {
        body["metadata"]["resourceVersion"] = workload.version.to_string().into();
        Patch { workload: workload.id.clone(), body, record: None, in_place: None }
    }

    pub fn surge(workload: &Workload, moved_from: &MovedFrom) -> Patch {
        let (key, value) = (annotation::MOVED_FROM, moved_from.encode());
        let plain = Patch::plain(workload, renewing(workload, key, &value, None));
        Patch {
            in_place: (workload.rollout.replacement == PodReplacement::Environment)
                .then(|| Box::new((workload.clone(), key, value))),
            ..plain
        }
    }

    pub async fn send(&self, cluster: &Cluster) -> Result<Workload, Error> {
        let (namespace, kind, name) = (&self.workload.namespace, self.workload.kind, &self.workload.name);
        let (collection, mut body) = (Collection::workloads(kind).within(&**namespace), self.body.clone());
        if let Some((workload, key, value)) = self.in_place.as_deref() {
            body["spec"] =
                renewing(workload, key, value, Some(&cluster.get(&collection, name).await?))["spec"].take();
        }
        Ok(Workload::reduce(kind, &cluster.patch(&collection, name, &body).await?))
    }
}

/// The patch that sets an annotation of the template. Where that would restart no container, it
/// sets a variable too, and as a merge patch replaces whole lists, it takes them from `raw`.
pub fn renewing(workload: &Workload, key: &str, value: &str, raw: Option<&Value>) -> Value {
    let (kind, mut patch) = (workload.id.kind, json!({}));
    let template = kind.template.iter().fold(&mut patch["spec"], |value, field| &mut value[field]);
    *template = json!({"metadata": {"annotations": {key: value}}});
    if let Some(raw) = raw.filter(|_| workload.rollout.replacement == PodReplacement::Environment) {
        let containers = items(&kind.pod_spec(&raw["spec"])["containers"])
            .iter()
            .filter_map(Value::as_object)
            .cloned()
            .map(|mut container| {
                let others = container
                    .get("env")
                    .map_or(&[][..], items)
                    .iter()
                    .filter(|variable| variable["name"] != VARIABLE)
                    .cloned();
                let env: Vec<_> = others.chain([json!({"name": VARIABLE, "value": value})]).collect();
                container.insert("env".into(), env.into());
                container
            });
        template["spec"]["containers"] = containers.collect();
    }
    patch
}
