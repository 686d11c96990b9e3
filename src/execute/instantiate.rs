//! Has OpenShift roll out the new template of a DeploymentConfig that has no ConfigChange trigger.

use serde_json::{Value, json};

use super::{Run, Step, run::collection_of};
use crate::{
    cluster::{Collection, Error},
    model::{Object, PodSet, items, kinds},
    state::{Extra, Progress, Task},
};

impl Run<'_> {
    /// Each request makes a new version. So the first step stores the present version as `after`, and
    /// the second makes the request only if that is still the latest. A lost reply costs no second rollout.
    pub(super) async fn instantiate(
        &mut self,
        progress: &Progress,
        after: Option<i64>,
    ) -> Result<Step, Error> {
        let latest_version = self.raw["status"]["latestVersion"].as_i64().unwrap_or_default();
        let Some(after) = after else {
            let mut next = progress.clone();
            next.task = if self.has_undeployed_changes(latest_version).await? {
                // A new version would ship those changes. An evicted pod comes back as it was.
                Task::Evict { pods: PodSet::of(&self.pods), extra: Extra::Without }
            } else {
                Task::Instantiate { after: Some(latest_version) }
            };
            self.save(next).await?;
            return Ok(Step::Moved);
        };
        if after == latest_version {
            let id = &self.workload.id;
            // `latest: true` would resolve the image triggers too, even those with `automatic: false`.
            let request = json!({
                "apiVersion": id.kind.api_version(),
                "kind": "DeploymentRequest",
                "name": id.name,
                "latest": false,
                "force": true,
            });
            self.cluster.create_subresource(&collection_of(id), &id.name, "instantiate", &request).await?;
        }
        self.finish(Step::Done).await
    }

    /// Whether someone has edited the containers since `version`, and has not rolled that out. False if
    /// that version's ReplicationController cannot be read.
    async fn has_undeployed_changes(&self, version: i64) -> Result<bool, Error> {
        let id = &self.workload.id;
        let controllers = Collection::workloads(&kinds::REPLICATION_CONTROLLER).within(&*id.namespace);
        match self.cluster.get::<Object>(&controllers, &format!("{}-{version}", id.name)).await {
            Ok(deployed) => Ok(programs(&deployed.spec) != programs(&self.raw["spec"])),
            Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// The fields of a template that decide what its containers run. The whole pod specs cannot be compared,
/// because two API servers fill in their defaults.
fn programs(spec: &Value) -> Vec<[&Value; 5]> {
    let pod = &spec["template"]["spec"];
    let containers = items(&pod["initContainers"]).iter().chain(items(&pod["containers"]));
    containers
        .map(|container| ["image", "command", "args", "env", "envFrom"].map(|field| &container[field]))
        .collect()
}
