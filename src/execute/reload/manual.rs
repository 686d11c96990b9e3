//! A reload that a person asks for. It needs no operator, and writes only to the pods.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{ReloadStep, Reloader};
use crate::{
    cluster::Cluster,
    decide::{ReloadOrder, reload_container},
    model::{CopyIds, PodSet, Recipe, SmallMap, SourceBody, SourceRef, SourceVersions, show_duration},
    state::{ReloadRun, Values, Workload},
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
                last = Some(step.clone());
                match step {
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
            let body = body.unwrap_or_default();
            values.insert(name.clone(), body.copy_id());
            if let Some(removed) = removed_keys(workload, name, &body) {
                keys.insert(name.clone(), removed);
            }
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

/// The files of all present keys are compared anyway. Only the record can tell which files have to be gone,
/// and it cannot if it has only a sum.
fn removed_keys(workload: &Workload, name: &SourceRef, current: &SourceBody) -> Option<Vec<String>> {
    let Some(record) = workload.record.record() else { return Some(Vec::new()) };
    let present = current.plain_values(name.kind).unwrap_or_default();
    let before_restart = record.restart.as_ref().and_then(|restart| restart.from.get(name));
    let mut removed = Vec::new();
    for entry in record.sources.get(name).into_iter().chain(before_restart) {
        let Values::Keys { filter, digests } = &entry.values else { return None };
        let recorded = digests.within(filter).map(|(key, _)| key);
        removed.extend(recorded.filter(|key| !present.contains_key(key.as_str())).cloned());
    }
    Some(removed)
}
