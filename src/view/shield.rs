//! What the commands show of the shield: how many pods read copies, and how those differ from the sources.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Condition, WorkloadReport};
use crate::{
    cluster::{Cluster, Collection, Error, allowed},
    model::{CopyRef, KeyFilter, Object, SourceRef, WorkloadId, annotation},
    state::Shield,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ShieldedPods {
    /// The pods that read copies.
    pub pods: usize,
    pub of: usize,
}

/// Counts the pods of each workload that the shield is on for. A caller who may not list pods gets none.
pub async fn count_shielded(
    cluster: &Cluster,
    reports: &[WorkloadReport],
) -> Result<BTreeMap<WorkloadId, ShieldedPods>, Error> {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for report in reports.iter().filter(|report| report.shield().is_some()) {
        by_namespace.entry(report.workload.id.namespace.as_str()).or_default().push(&report.workload);
    }

    let mut counts = BTreeMap::new();
    for (namespace, workloads) in by_namespace {
        let mut found: BTreeMap<_, _> =
            workloads.iter().map(|workload| (workload.id.clone(), ShieldedPods::default())).collect();
        let count = |pod: Object| {
            if pod.metadata.deletion_timestamp.is_none()
                && let Some(owner) = workloads.iter().find(|workload| workload.pods.contains(&pod))
                && let Some(count) = found.get_mut(&owner.id)
            {
                count.of += 1;
                count.pods += usize::from(pod.metadata.annotations.contains_key(annotation::COPIES));
            }
        };
        if allowed(cluster.list_metadata(&Collection::pods().within(namespace), count).await)?.is_some() {
            counts.extend(found);
        }
    }
    Ok(counts)
}

impl WorkloadReport {
    pub fn shield(&self) -> Option<&Shield> {
        self.record.as_ref()?.shield.as_deref()
    }

    /// The copies that the workload's pods read. For a source of which no pod reads one, it is the copy
    /// that a new pod would get, which has the values that the pods started with.
    pub async fn running_copies(&self, cluster: &Cluster) -> Result<BTreeSet<CopyRef>, Error> {
        let pods = allowed(cluster.pods(&self.workload, None).await)?.unwrap_or_default();
        let live = pods.iter().filter(|pod| !pod.terminating);
        let mut copies: BTreeSet<_> =
            live.flat_map(|pod| &pod.copies).map(|(name, id)| CopyRef::new(name, *id)).collect();
        if let Some(present) = self.shield().and_then(Shield::present) {
            for copy in present.copies.references() {
                if copies.iter().all(|read| read.source != copy.source) {
                    copies.insert(copy);
                }
            }
        }
        copies.retain(|copy| self.tracks(&copy.source));
        Ok(copies)
    }

    /// The copies that `freshen rollback` would go back to.
    pub fn last_good_copies(&self) -> Vec<CopyRef> {
        let Some(shield) = self.shield() else { return Vec::new() };
        let (Some(good), Some(present)) = (shield.last_good(), shield.present()) else { return Vec::new() };
        let differing: Vec<_> = good.copies.differing_from(&present.copies).collect();
        good.copies.references().filter(|copy| differing.contains(&&copy.source)).collect()
    }

    /// The keys of a source that count for the workload. Of one that is missing, it is those that it reads.
    pub fn tracked_keys(&self, source: &SourceRef) -> KeyFilter {
        match self.sources.get(source) {
            Some(Condition::Present { filter, .. }) => filter.clone(),
            Some(Condition::Missing | Condition::Ignored | Condition::Unreadable) | None => self
                .workload
                .references
                .get(source)
                .map_or(KeyFilter::ALL, |reference| reference.key_filter()),
        }
    }
}
