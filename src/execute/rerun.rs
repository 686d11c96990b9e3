//! Running a Job or a CronJob once more.

use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::{
    cluster::{Cluster, Collection, Error},
    model::{Object, dialect, items, kinds, text},
    state::Workload,
};

/// Creates the Job, unless it exists. Returns why it has to wait, if it does.
pub async fn rerun(
    cluster: &Cluster,
    workload: &Workload,
    raw: &Value,
    name: &str,
) -> Result<Option<String>, Error> {
    let jobs = Collection::workloads(&kinds::JOB).within(&*workload.id.namespace);
    let scheduled = *workload.id.kind == kinds::CRON_JOB;
    if workload.rollout.pause.is_some() {
        return Ok(Some("it is suspended; resume it to go on".into()));
    }
    // Replace waits as well, since freshen deletes no Job.
    if scheduled && matches!(text(&raw["spec"]["concurrencyPolicy"]), "Forbid" | "Replace") {
        let mut active = None;
        let note = |job: Object| {
            let ended = items(&job.status["conditions"])
                .iter()
                .any(|it| matches!(text(&it["type"]), "Complete" | "Failed") && it["status"] == "True");
            if !ended
                && job.metadata.name != name
                && job.metadata.controller().is_some_and(|owner| owner.uid == workload.uid)
            {
                active = Some(job.metadata.name);
            }
        };
        cluster.list(&jobs, None, note).await?;
        if let Some(active) = active {
            return Ok(Some(format!(
                "job/{active} is still running, and the concurrency policy allows no other"
            )));
        }
    }
    let job = if scheduled { from_cron_job(workload, raw, name) } else { copy(raw, name) };
    match cluster.create(&jobs, &job).await {
        Ok(IgnoredAny) | Err(Error::Refused { code: 409, .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

/// As `kubectl create job --from` makes it.
fn from_cron_job(workload: &Workload, raw: &Value, name: &str) -> Value {
    let template = &raw["spec"]["jobTemplate"];
    let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": workload.id.name, "uid": workload.uid, "controller": true});
    let mut metadata = json!({"name": name, "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"], "ownerReferences": [owner]});
    metadata["annotations"]["cronjob.kubernetes.io/instantiate"] = "manual".into();
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": template["spec"]})
}

/// Without what ties the original to its pods, to freshen, or to the tool that applied it.
fn copy(raw: &Value, name: &str) -> Value {
    let mut spec = raw["spec"].clone();
    let selected = spec["selector"]["matchLabels"].take();
    let without = |map: &Value, unwanted: &dyn Fn(&str) -> bool| -> Map<_, _> {
        map.as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !unwanted(key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    let ties = |key: &str| selected.get(key).is_some() || kinds::JOB_LABELS.contains(&key);
    let labels = without(&raw["metadata"]["labels"], &|key| {
        ties(key) || key.starts_with("app.kubernetes.io/") || key.contains("toolkit.fluxcd.io/")
    });
    let pod = &spec["template"]["metadata"];
    spec["template"]["metadata"] = json!({"labels": without(&pod["labels"], &ties), "annotations": without(&pod["annotations"], &dialect::is_mentioned)});
    (spec["selector"], spec["manualSelector"]) = (Value::Null, Value::Null);
    let metadata = json!({"name": name, "labels": labels, "annotations": {dialect::AUTO: "false"}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
}
