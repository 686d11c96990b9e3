//! The workloads that a command is about.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde::Deserialize;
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
    /// None for all.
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

    pub fn names(&self, workload: &Workload) -> bool {
        [&workload.id]
            .into_iter()
            .chain(&workload.argo_rollout)
            .any(|id| self.targets.contains(&Target::Workload(id.kind, id.name.clone())))
    }

    /// Whether the targets and the release take in a workload, which `uses` some sources.
    pub fn admits(&self, workload: &Workload, uses: impl Fn(&SourceRef) -> bool) -> bool {
        let targeted = self.targets.iter().any(|target| match target {
            Target::Kind(kind) => {
                workload.id.kind == *kind
                    || workload.argo_rollout.as_ref().is_some_and(|driver| driver.kind == *kind)
            }
            Target::Workload(..) => self.names(workload),
            Target::Source(source) => uses(source),
        });
        (targeted || self.targets.is_empty()) && (self.release.is_none() || self.release == workload.release)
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
        let row = |kind: &'static Kind| served.iter().find(|row| *row == kind).unwrap_or(kind);
        let reduce = |kind, raw: Value| {
            let workload = Workload::reduce(kind, &Object::deserialize(&raw).ok()?);
            let wanted = (!workload.is_owned || self.names(&workload)) && self.admits(&workload, |_| true);
            wanted.then(|| inspect(&workload, &raw)).map(|()| workload)
        };
        let mut listed = BTreeSet::new();
        let mut named = Vec::new();
        for target in &self.targets {
            match target {
                // A get needs less of a right than a list, and says when there is no such thing.
                Target::Workload(kind, name) if self.namespace.is_some() && self.labels.is_none() => {
                    named.push((row(kind), name))
                }
                Target::Workload(kind, _) | Target::Kind(kind) => _ = listed.insert(row(kind)),
                Target::Source(_) => listed.extend(served.iter()),
            }
        }
        listed.extend(served.iter().filter(|_| self.targets.is_empty()));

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
        let mut first_refusal = None;
        for (kind, list) in listed.iter().zip(join_all(lists).await) {
            match list {
                Ok(found) => selected.workloads.extend(found),
                Err(error) if error.code() == Some(403) => {
                    selected.refused.push(kind);
                    first_refusal.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(error) = first_refusal.filter(|_| selected.refused.len() == listed.len()) {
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
