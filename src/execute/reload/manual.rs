//! A reload that a person asks for. It needs no operator, and writes only to the pods.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{ReloadStep, Reloader};
use crate::{
    cluster::Cluster,
    decide::{ReloadOrder, reload_container},
    model::{CopyIds, PodSet, Recipe, SmallMap, SourceVersions, show_duration},
    state::{ReloadRun, Workload},
};

pub struct ManualReload<'a> {
    pub cluster: &'a Cluster,
    pub workload: &'a Workload,
    pub recipe: &'a Recipe,
    pub kubelet_delay: Duration,
    pub poll_interval: Duration,
}

impl ManualReload<'_> {
    /// Reloads every pod on the current values of the files that its container mounts. An error continues
    /// "since".
    pub async fn run(&self, limit: Duration, mut report: impl FnMut(&ReloadStep)) -> Result<(), String> {
        let order = self.order().await?;
        let mut reloader =
            Reloader::new(self.cluster, self.cluster, self.workload, &order, self.kubelet_delay);
        let mut last = None;
        let steps = async {
            loop {
                let step = match reloader.step().await {
                    Ok(step) => step,
                    Err(error) if error.is_permanent() => return Err(error.to_string()),
                    Err(error) => ReloadStep::Waiting(error.to_string()),
                };
                if let ReloadStep::Failed(cause) | ReloadStep::CannotRun(cause) = step {
                    return Err(cause);
                }
                if last.as_ref() != Some(&step) {
                    report(&step);
                }
                match last.insert(step) {
                    ReloadStep::Done { .. } => return Ok(()),
                    ReloadStep::Waiting(_) if self.order().await?.values != order.values => {
                        return Err("a source has changed during the reload".into());
                    }
                    ReloadStep::Waiting(_) => sleep(self.poll_interval).await,
                    ReloadStep::Moved(_) | ReloadStep::Failed(_) | ReloadStep::CannotRun(_) => {}
                }
            }
        };
        timeout(limit, steps).await.map_err(|_| format!("it timed out after {}", show_duration(limit)))?
    }

    /// What a run that began now would do.
    pub async fn order(&self) -> Result<ReloadOrder, String> {
        let ManualReload { cluster, workload, recipe, .. } = *self;
        let container = reload_container(&workload.references, recipe.container.as_deref())?;
        let began = cluster.now();
        let (mut sources, mut keys, mut values) =
            (SourceVersions::default(), SmallMap::new(), CopyIds::new());
        for reference in workload.references.iter().filter(|found| found.has_live_files_in(container)) {
            let name = &reference.source;
            let read = cluster.source(&name.resolve(&workload.id.namespace), None).await;
            let (as_of, body) = read.map_err(|error| error.to_string())?;
            sources.0.insert(name.clone(), body.as_ref().map_or(as_of, |body| body.metadata.version));
            values.insert(name.clone(), body.unwrap_or_default().copy_id());
            // No key is known to have changed, so the files of all present keys are compared.
            keys.insert(name.clone(), Vec::new());
        }
        if values.is_empty() {
            return Err(format!("container {container} mounts no file that the kubelet updates"));
        }

        let mut pods = cluster.pods(workload, None).await.map_err(|error| error.to_string())?;
        pods.retain(|pod| !pod.terminating);
        let run = ReloadRun {
            recipe: recipe.name.clone(),
            began,
            sources,
            keys,
            unready: ReloadRun::count_unready(&pods),
            ..ReloadRun::default()
        };
        Ok(ReloadOrder { recipe: Some(recipe.clone()), run, pods: PodSet::of(&pods), values })
    }
}
