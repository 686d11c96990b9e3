//! Whether the shield would keep a pod's successor from a change that is held.
//!
//! The webhook fails open, so the record alone proves nothing: freshen may be down, or out of the API
//! server's reach. The proof is a dry run of creating the pod once more.

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Collection, Error},
    model::{CopyRef, Object, Pod, Reason, SourceRef, annotation, copy, text},
    view::{MissingInput, WorkloadReport},
};

/// Whether a successor of `pod` would get the recorded values of every source that has changed or is missing.
pub async fn covers_successor(cluster: &Cluster, report: &WorkloadReport, pod: &Pod) -> Result<bool, Error> {
    let Some(needed) = needed_copies(report) else { return Ok(false) };
    let pods = Collection::pods().within(&*report.workload.id.namespace);
    let dry_run = async {
        let existing: Value = cluster.get(&pods, &pod.name).await?;
        cluster.dry_run_create::<Object>(&pods, &successor_of(existing)).await
    };
    match dry_run.await {
        Ok(successor) => {
            let copies = Pod::reduce(&successor).copies;
            Ok(needed.iter().all(|copy| copies.get(&copy.source) == Some(&copy.id)))
        }
        // The caller may not create pods, or a quota is full.
        Err(error) if error.is_permanent() => Ok(false),
        Err(error) => Err(error),
    }
}

/// Adds to the `risk` of a pod that [`covers_successor`] has refused, if `status` would call it shielded.
pub fn explain_risk(report: &WorkloadReport, risk: String) -> String {
    if needed_copies(report).is_none() {
        return risk;
    }
    format!(
        "{risk}; a dry run did not prove that a new pod gets copies: see that freshen is running, and that you \
        may create pods"
    )
}

/// `None` if there is nothing to be shielded from, or the record has no copy for some part of it.
fn needed_copies(report: &WorkloadReport) -> Option<Vec<CopyRef>> {
    // The pods of a failed rollout are on the copies of the very values that failed.
    if matches!(report.status.as_ref()?.reason, Reason::RolloutFailed | Reason::ReloadFailed) {
        return None;
    }
    let record = report.record.as_deref()?;
    let revision = report.shield()?.of_template(&report.workload)?;
    let changed = report.change.iter().flat_map(|change| &change.drifts).map(|drift| &drift.source);
    let missing =
        report.missing_inputs().map(|(MissingInput::Source(name) | MissingInput::Keys(name, _))| name);
    let names: Vec<&SourceRef> = changed.chain(missing).collect();
    if names.is_empty() {
        return None;
    }

    let mut needed = Vec::new();
    for name in names {
        let copied = revision.copies.0.get(name)?;
        if copied.sum != record.sources.get(name)?.values.sum() {
            return None;
        }
        needed.push(CopyRef::new(name, copied.id));
    }
    Some(needed)
}

/// The pod as its controller would ask for it.
fn successor_of(mut pod: Value) -> Value {
    let mut metadata = pod["metadata"].take();
    let mut spec = pod["spec"].take();
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations")
        && let Some(copies) = annotations.remove(annotation::COPIES)
    {
        copy::restore_names(&mut spec, text(&copies));
    }
    if let Value::Object(fields) = &mut spec {
        fields.remove("nodeName");
        fields.remove("ephemeralContainers");
    }
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": "freshen-dry-run-",
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
            "ownerReferences": metadata["ownerReferences"],
        },
        "spec": spec,
    })
}
