//! Carries out [`Plan::Rerun`](crate::decide::Plan): runs a Job or a CronJob once more.

use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::{Run, Step};
use crate::{
    cluster::{Collection, Error},
    model::{Object, dialect, kinds},
    state::{Progress, Workload},
};

impl Run<'_> {
    /// Goes with [`Step::Created`] for a CronJob that allows one run at a time. Its controller counts
    /// only the Jobs in `status.active`, which freshen has no right to write.
    pub const OVERLAP_WARNING: &'static str = "Kubernetes does not apply the concurrency policy to this Job, \
        so the next scheduled one may start while it is still running";

    /// The Job's name is stored before the Job is created, so a step that is repeated creates no second.
    pub(super) async fn rerun(&mut self, progress: &Progress, name: &str) -> Result<Step, Error> {
        if self.workload.rollout.pause.is_some() {
            return self.block(progress, "it is suspended; resume it to go on".into()).await;
        }
        // Under `Replace` the rerun waits as well, since freshen deletes no Job.
        if self.workload.rollout.one_run_at_a_time
            && let Some(running) = self.running_job_other_than(name).await?
        {
            let reason =
                format!("job/{running} is still running, and the concurrency policy allows no other");
            return self.block(progress, reason).await;
        }
        let job = if *self.workload.id.kind == kinds::CRON_JOB {
            job_from_cron_job(&self.workload, &self.raw, name)
        } else {
            copy_of_job(&self.raw, name)
        };
        match self.cluster.create(&self.jobs(), &job).await {
            Ok(IgnoredAny) => {}
            Err(error) if error.code() == Some(409) => {}
            Err(error) => return Err(error),
        }
        self.finish(Step::Created(name.into())).await
    }

    async fn running_job_other_than(&self, name: &str) -> Result<Option<String>, Error> {
        let mut running = None;
        let check = |job: Object| {
            let has_ended = ["Complete", "Failed"].iter().any(|end| job.condition(end)["status"] == "True");
            let is_own = job.metadata.controller().is_some_and(|owner| owner.uid == self.workload.uid);
            if is_own && !has_ended && job.metadata.name != name {
                running = Some(job.metadata.name);
            }
        };
        self.cluster.list(&self.jobs(), None, check).await?;
        Ok(running)
    }

    fn jobs(&self) -> Collection {
        Collection::workloads(&kinds::JOB).within(&*self.workload.id.namespace)
    }
}

/// Builds the Job as `kubectl create job --from` does.
fn job_from_cron_job(cron_job: &Workload, raw: &Value, name: &str) -> Value {
    let template = &raw["spec"]["jobTemplate"];
    let mut annotations = without_keys(&template["metadata"]["annotations"], |_| false);
    annotations.insert("cronjob.kubernetes.io/instantiate".into(), "manual".into());
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": name,
            "labels": template["metadata"]["labels"],
            "annotations": annotations,
            "ownerReferences": [{
                "apiVersion": "batch/v1",
                "kind": "CronJob",
                "name": cron_job.id.name,
                "uid": cron_job.uid,
                "controller": true,
            }],
        },
        "spec": template["spec"],
    })
}

/// Copies a Job without what ties the original to its pods, to freshen, or to the tool that applied it.
fn copy_of_job(job: &Value, name: &str) -> Value {
    let selector = &job["spec"]["selector"]["matchLabels"];
    let selects_pods = |key: &str| selector.get(key).is_some() || kinds::JOB_LABELS.contains(&key);
    // Argo CD and Flux would prune a Job that has their labels and is not in Git.
    let names_a_tool =
        |key: &str| key.starts_with("app.kubernetes.io/") || key.contains("toolkit.fluxcd.io/");

    let pod = &job["spec"]["template"]["metadata"];
    let mut spec = job["spec"].clone();
    spec["selector"] = Value::Null;
    spec["manualSelector"] = Value::Null;
    spec["template"]["metadata"] = json!({
        "labels": without_keys(&pod["labels"], selects_pods),
        "annotations": without_keys(&pod["annotations"], dialect::is_mentioned),
    });
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": name,
            "labels": without_keys(&job["metadata"]["labels"], |key| selects_pods(key) || names_a_tool(key)),
            "annotations": {dialect::AUTO: "false"},
        },
        "spec": spec,
    })
}

fn without_keys(map: &Value, is_unwanted: impl Fn(&str) -> bool) -> Map<String, Value> {
    let mut map = map.as_object().cloned().unwrap_or_default();
    map.retain(|key, _| !is_unwanted(key));
    map
}
