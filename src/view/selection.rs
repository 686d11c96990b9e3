//! The workloads that a command is about.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    cluster::{Cluster, Collection, Error, allowed},
    model::{Kind, Kinds, Object, SourceRef, kinds},
    state::Workload,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Kind(&'static Kind),
    Workload(&'static Kind, String),
    /// The workloads that use it.
    Source(SourceRef),
}

#[derive(Clone, Debug)]
pub struct Selection {
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    /// Empty for every workload.
    pub targets: Vec<Target>,
    pub labels: Option<String>,
    pub release: Option<String>,
    /// The kinds to look among, where no target names one.
    pub kinds: Kinds,
}

#[derive(Default)]
pub struct Selected {
    pub workloads: Vec<Workload>,
    /// The kinds that the caller may not list.
    pub refused: Vec<&'static Kind>,
}

impl Selection {
    /// Leaves out Pods, which are many, and which freshen never restarts.
    pub fn without_pods(mut self) -> Selection {
        self.kinds.0.retain(|kind| **kind != kinds::POD);
        self
    }

    /// The sources that the targets name.
    pub fn sources(&self) -> Vec<&SourceRef> {
        let mut sources = Vec::new();
        for target in &self.targets {
            if let Target::Source(source) = target {
                sources.push(source);
            }
        }
        sources
    }

    /// Whether a target names this very workload, or the Argo Rollout that it is joined with.
    pub fn names(&self, workload: &Workload) -> bool {
        let mut ids = std::iter::once(&workload.id).chain(&workload.argo_rollout);
        ids.any(|id| self.targets.contains(&Target::Workload(id.kind, id.name.clone())))
    }

    /// Whether the targets and the release include a workload. `uses` tells which sources count as its own.
    pub fn admits(&self, workload: &Workload, uses: impl Fn(&SourceRef) -> bool) -> bool {
        if self.release.is_some() && self.release != workload.release {
            return false;
        }
        self.targets.is_empty() || self.first_target_of(workload, uses).is_some()
    }

    /// The position of the first target that includes a workload.
    pub fn first_target_of(&self, workload: &Workload, uses: impl Fn(&SourceRef) -> bool) -> Option<usize> {
        let ids = || std::iter::once(&workload.id).chain(&workload.argo_rollout);
        self.targets.iter().position(|target| match target {
            Target::Kind(kind) => ids().any(|id| id.kind == *kind),
            Target::Workload(kind, name) => ids().any(|id| id.kind == *kind && id.name == *name),
            Target::Source(source) => uses(source),
        })
    }

    /// Names the namespace or the first source target that does not exist, as after a typing mistake.
    /// What the caller may not read counts as existing.
    pub async fn missing_object(&self, cluster: &Cluster) -> Option<String> {
        let is_missing = async |collection: Collection, name: &str| {
            matches!(cluster.get_opt::<IgnoredAny>(&collection, name).await, Ok(None))
        };
        let namespace = self.namespace.as_deref()?;
        if is_missing(Collection::namespaces(), namespace).await {
            return Some(format!("namespace {namespace} does not exist"));
        }
        for source in self.sources() {
            if is_missing(Collection::sources(source.kind).within(namespace), &source.name).await {
                return Some(format!("{source} does not exist in {namespace}"));
            }
        }
        None
    }

    /// Every workload that may be admitted, in order. For source targets, that is all of them.
    pub async fn read(&self, cluster: &Cluster) -> Result<Selected, Error> {
        self.read_with(cluster, |_, _| ()).await
    }

    /// Shows `inspect` each workload as the server sent it, too.
    pub async fn read_with(
        &self,
        cluster: &Cluster,
        inspect: impl Fn(&Workload, &Value),
    ) -> Result<Selected, Error> {
        let served = cluster.served(&self.kinds).await?;
        let as_served = |kind: &'static Kind| served.iter().find(|other| *other == kind).unwrap_or(kind);
        let reduce = |kind, raw: Value| {
            let workload = Workload::reduce(kind, &Object::deserialize(&raw).ok()?);
            let stands_alone = !workload.is_owned || self.names(&workload);
            if !stands_alone || !self.admits(&workload, |_| true) {
                return None;
            }
            inspect(&workload, &raw);
            Some(workload)
        };

        let mut listed = BTreeSet::new();
        let mut named = Vec::new();
        for target in &self.targets {
            match target {
                // A get needs a lesser right than a list, and says when there is no such workload.
                Target::Workload(kind, name) if self.namespace.is_some() && self.labels.is_none() => {
                    named.push((as_served(kind), name));
                }
                Target::Workload(kind, _) | Target::Kind(kind) => _ = listed.insert(as_served(kind)),
                Target::Source(_) => listed.extend(served.iter()),
            }
        }
        if self.targets.is_empty() {
            listed.extend(served.iter());
        }

        let collection = |kind| {
            Collection::unowned(kind).within(self.namespace.as_deref()).labelled(self.labels.as_deref())
        };
        let gets = named.into_iter().map(async |(kind, name)| {
            Ok::<_, Error>(reduce(kind, cluster.get(&collection(kind), name).await?))
        });
        let lists = listed.iter().map(async |kind| {
            let mut found = Vec::new();
            cluster.list(&collection(kind), None, |raw| found.extend(reduce(kind, raw))).await.map(|_| found)
        });
        let mut selected = Selected::default();
        for got in join_all(gets).await {
            selected.workloads.extend(got?);
        }
        let mut refusal = None;
        for (kind, list) in listed.iter().zip(join_all(lists).await) {
            match list {
                Ok(found) => selected.workloads.extend(found),
                Err(error) if error.code() == Some(403) => {
                    selected.refused.push(kind);
                    // A caller with no rights at all is best told of the commonest kind.
                    if refusal.is_none() || **kind == kinds::DEPLOYMENT {
                        refusal = Some(error);
                    }
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(error) = refusal
            && selected.refused.len() == listed.len()
        {
            return Err(error);
        }
        if served.0.contains(&&kinds::ARGO_ROLLOUT) {
            self.join_rollouts(cluster, &mut selected.workloads).await?;
        }
        selected.workloads.sort_by(|a, b| a.id.cmp(&b.id));
        selected.workloads.dedup_by(|a, b| a.id == b.id);
        Ok(selected)
    }

    /// Makes one workload of a Rollout and the one that it borrows its template from, whichever was selected.
    async fn join_rollouts(&self, cluster: &Cluster, workloads: &mut Vec<Workload>) -> Result<(), Error> {
        let mut rollouts = Vec::new();
        let all = Collection::workloads(&kinds::ARGO_ROLLOUT).within(self.namespace.as_deref());
        allowed(
            cluster
                .list(&all, None, |object| rollouts.push(Workload::reduce(&kinds::ARGO_ROLLOUT, &object)))
                .await,
        )?;
        for rollout in &rollouts {
            let Some((holder, _)) = rollout.workload_ref.as_deref() else { continue };
            let either = |workload: &Workload| workload.id == rollout.id || workload.id == *holder;
            if workloads.iter().any(either)
                && let Some(holder) = cluster.workload(holder).await?
            {
                workloads.retain(|workload| !either(workload));
                workloads.push(holder.driven_by(rollout));
            }
        }
        Ok(())
    }
}
