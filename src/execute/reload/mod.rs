//! Carries out [`Plan::Reload`](crate::decide::Plan), for the operator and for `freshen restart --reload` alike.
//!
//! For each pod of a batch: have the kubelet refresh its files, prove that they have arrived ([`arrival`]),
//! run the recipe ([`recipe`]), and note that on the pod.

mod arrival;
mod manual;
mod recipe;

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use arrival::{Arrival, Files};
use futures::future::join_all;
pub use manual::ManualReload;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    cluster::{Cluster, Collection, Container, Containers, Error},
    decide::{ReloadMove, ReloadOrder, next_reload_move, reload_container},
    model::{Object, Pod, Recipe, Reloaded, Time, annotation},
    state::Workload,
};

/// A command or a request that takes longer has hung.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// If a Ready pod cannot be reached for this long, the recipe cannot run at all.
const MAX_UNREACHABLE: Duration = Duration::from_secs(60);
const SOURCE_HAS_CHANGED: &str = "a source has changed again";
const OBSERVATION_INTERVAL: Duration = Duration::from_secs(1);

/// The outcome of one step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReloadStep {
    /// The pods of these names were reloaded. There are none if the step only watched the last ones.
    Moved(Vec<String>),
    /// This is in the way, and may pass.
    Waiting(String),
    /// A program has refused the files, or come to harm on them.
    Failed(String),
    CannotRun(String),
    Done {
        pods: usize,
        unproved: usize,
    },
}

/// Why one pod was not reloaded. The variants are ordered from the gravest.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Setback {
    Refused(String),
    CannotRun(String),
    /// A call into a Ready pod has failed, for a cause that is not the program's.
    Unreachable(String),
    NotYet(String),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Setback {
        match error.code() {
            Some(403) => Setback::CannotRun(error.to_string()),
            // The pod has gone, or another has its name. The next list shows that.
            Some(404 | 409) => Setback::NotYet(error.to_string()),
            Some(_) | None => Setback::Unreachable(error.to_string()),
        }
    }
}

pub struct Reloader<'a> {
    cluster: &'a Cluster,
    containers: &'a dyn Containers,
    workload: &'a Workload,
    order: &'a ReloadOrder,
    /// The longest that a kubelet takes to refresh a pod's files by itself.
    kubelet_delay: Duration,
    unreachable_since: Option<Time>,
    /// The UIDs of the pods in which a call has hung once.
    hung: RefCell<BTreeSet<String>>,
}

impl<'a> Reloader<'a> {
    pub fn new(
        cluster: &'a Cluster,
        containers: &'a dyn Containers,
        workload: &'a Workload,
        order: &'a ReloadOrder,
        kubelet_delay: Duration,
    ) -> Reloader<'a> {
        Reloader {
            cluster,
            containers,
            workload,
            order,
            kubelet_delay,
            unreachable_since: None,
            hung: RefCell::default(),
        }
    }

    /// Reloads one batch. It can take minutes, and can be dropped at any moment: a pod is then reloaded twice
    /// at worst.
    pub async fn step(&mut self) -> Result<ReloadStep, Error> {
        let ReloadOrder { recipe, run, pods: old_pods, .. } = self.order;
        // Only steps in a row count towards giving up.
        let unreachable_since = self.unreachable_since.take();
        let pods = self.cluster.pods(self.workload, None).await?;
        let now = self.cluster.now();
        let batch = match next_reload_move(run, old_pods, &pods, now) {
            ReloadMove::Reload(batch) => batch,
            ReloadMove::Observe(until) => {
                sleep(until.since(now).min(OBSERVATION_INTERVAL)).await;
                return Ok(ReloadStep::Moved(Vec::new()));
            }
            ReloadMove::Wait(what) => return Ok(ReloadStep::Waiting(what)),
            ReloadMove::Fail(cause) => return Ok(ReloadStep::Failed(cause)),
            ReloadMove::Finish(done) => {
                let unproved = done.iter().filter(|pod| pod.reloaded.as_ref().is_some_and(|it| it.unproved));
                return Ok(ReloadStep::Done { pods: done.len(), unproved: unproved.count() });
            }
        };
        let Some(recipe) = recipe else { return Ok(ReloadStep::Waiting("the reload has stopped".into())) };
        let Some(files) = Files::read(self.cluster, &self.workload.id.namespace, self.order).await? else {
            return Ok(ReloadStep::Waiting(SOURCE_HAS_CHANGED.into()));
        };

        let outcomes = join_all(batch.iter().map(|pod| self.reload_pod(recipe, pod, &files))).await;
        let setback = outcomes.into_iter().filter_map(Result::err).min();
        let unreachable_since = unreachable_since.unwrap_or(now);
        Ok(match setback {
            None => ReloadStep::Moved(batch.iter().map(|pod| pod.name.clone()).collect()),
            Some(Setback::Refused(cause)) => ReloadStep::Failed(cause),
            Some(Setback::CannotRun(why)) => ReloadStep::CannotRun(why),
            Some(Setback::Unreachable(why)) if now >= unreachable_since + MAX_UNREACHABLE => {
                ReloadStep::CannotRun(why)
            }
            Some(Setback::Unreachable(why)) => {
                self.unreachable_since = Some(unreachable_since);
                ReloadStep::Waiting(why)
            }
            Some(Setback::NotYet(why)) => ReloadStep::Waiting(why),
        })
    }

    async fn reload_pod(&self, recipe: &Recipe, pod: &Pod, files: &Files) -> Result<(), Setback> {
        match self.try_to_reload_pod(recipe, pod, files).await {
            // A program that is still starting has not opened its port yet.
            Err(Setback::Unreachable(why)) if pod.ready_since.is_none() => Err(Setback::NotYet(why)),
            outcome => outcome,
        }
    }

    async fn try_to_reload_pod(&self, recipe: &Recipe, pod: &Pod, files: &Files) -> Result<(), Setback> {
        let container = self.container_in(recipe, pod)?;
        let arrival = self.await_files(container, pod, files).await?;

        // Without a proof, nothing else would show that the kubelet has brought a later edit meanwhile.
        if arrival == Arrival::Assumed
            && Files::read(self.cluster, container.namespace, self.order).await?.is_none()
        {
            return Err(Setback::NotYet(SOURCE_HAS_CHANGED.into()));
        }

        // The wait may have been long, and the pod is to be compared with itself just before the reload.
        let before = Pod::reduce(&self.cluster.get::<Object>(&self.pods(), &pod.name).await?);
        if arrival != Arrival::BeforeStart {
            self.run_recipe(recipe, container, &before).await?;
        }
        let reloaded = Reloaded {
            at: self.cluster.now().max(self.order.run.began),
            sources: files.versions.clone(),
            restarts: before.health.restarts,
            ready: before.ready_since.is_some(),
            unproved: arrival == Arrival::Assumed,
        };
        self.annotate::<IgnoredAny>(pod, annotation::RELOADED, json!(reloaded).to_string()).await?;
        Ok(())
    }

    /// The choice of a reload went by the template, and this pod may be of an earlier one.
    fn container_in<'b>(&'b self, recipe: &'b Recipe, pod: &'b Pod) -> Result<Container<'b>, Setback> {
        let cannot_run = |why: &str| Setback::CannotRun(format!("in pod {}, {why}", pod.name));
        let run = &self.order.run;
        let name = reload_container(&self.workload.references, recipe.container.as_deref())
            .and_then(|name| reload_container(&pod.references, Some(name)))
            .map_err(cannot_run)?;
        for source in run.sources.0.keys() {
            if pod.copies.contains_key(source) {
                return Err(cannot_run(&format!("{source} is read from the shield's copy")));
            }
            if let Some(why) =
                pod.references.why_not_live(source, run.keys.get(source).map(Vec::as_slice), name)
            {
                return Err(cannot_run(&why));
            }
        }
        Ok(Container { namespace: &self.workload.id.namespace, pod: &pod.name, name })
    }

    /// Annotates this very pod, and never a successor that has taken its name.
    async fn annotate<T: serde::de::DeserializeOwned>(
        &self,
        pod: &Pod,
        key: &str,
        value: String,
    ) -> Result<T, Error> {
        let patch = json!({"metadata": {"uid": pod.uid, "annotations": {key: value}}});
        self.cluster.patch(&self.pods(), &pod.name, &patch).await
    }

    fn pods(&self) -> Collection {
        Collection::pods().within(&*self.workload.id.namespace)
    }
}
