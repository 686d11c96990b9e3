//! Reads the workloads that a command is not about, and that bear on the order of those that it is about.

use std::collections::BTreeSet;

use super::{Selected, Selection, Target};
use crate::{
    cluster::{Cluster, Error},
    model::SourceRef,
    state::Workload,
};

/// The sources of the workload that its operator has in `--shared-sources`, as the record shows.
pub fn shared_sources(workload: &Workload) -> &[SourceRef] {
    workload.record.record().map_or(&[], |record| &record.shared)
}

impl Selection {
    /// The other workloads in the namespaces of `workloads`, except for those that were read as `selected`.
    /// The result's `refused` has the kinds that the caller may not list.
    pub async fn read_neighbours(
        &self,
        cluster: &Cluster,
        workloads: &[&Workload],
        selected: &[&Workload],
    ) -> Result<Selected, Error> {
        if workloads.is_empty() || self.reads_whole_namespaces() {
            return Ok(Selected::default());
        }
        let namespaces: BTreeSet<_> = workloads.iter().map(|workload| &workload.id.namespace).collect();
        // Several namespaces are covered by one list of the whole cluster.
        let sole_namespace = if namespaces.len() == 1 { namespaces.first().copied() } else { None };
        let mut found = self.read_others(cluster, sole_namespace.cloned(), selected).await?;
        found.workloads.retain(|workload| namespaces.contains(&workload.id.namespace));
        Ok(found)
    }

    /// The readers, in any namespace, of the sources that `workloads` share, except for the `known` ones.
    pub async fn read_sharers(
        &self,
        cluster: &Cluster,
        workloads: &[&Workload],
        known: &[&Workload],
    ) -> Result<Vec<Workload>, Error> {
        let shared: BTreeSet<_> = workloads.iter().flat_map(|workload| shared_sources(workload)).collect();
        let has_read_everything = self.namespace.is_none() && self.reads_whole_namespaces();
        if shared.is_empty() || has_read_everything {
            return Ok(Vec::new());
        }
        let mut found = self.read_others(cluster, None, known).await?.workloads;
        found.retain(|workload| shared_sources(workload).iter().any(|source| shared.contains(source)));
        Ok(found)
    }

    /// Whether [`Selection::read`] leaves out no workload of the namespaces in which it looks.
    fn reads_whole_namespaces(&self) -> bool {
        let names_a_source = self.targets.iter().any(|target| matches!(target, Target::Source(_)));
        let takes_every_kind = self.targets.is_empty() || names_a_source;
        takes_every_kind && self.labels.is_none() && self.release.is_none()
    }

    /// A caller who may list nothing there gets no workload and no error.
    async fn read_others(
        &self,
        cluster: &Cluster,
        namespace: Option<String>,
        known: &[&Workload],
    ) -> Result<Selected, Error> {
        let kinds = self.kinds.clone();
        let everything = Selection { namespace, targets: Vec::new(), labels: None, release: None, kinds };
        let mut found = match everything.without_pods().read(cluster).await {
            Err(error) if error.code() == Some(403) => {
                return Ok(Selected { workloads: Vec::new(), refused: self.kinds.0.clone() });
            }
            other => other?,
        };
        let known: BTreeSet<_> = known.iter().map(|workload| &workload.id).collect();
        found.workloads.retain(|workload| !known.contains(&workload.id));
        Ok(found)
    }
}
