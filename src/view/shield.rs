//! What the commands show of the shield: which copies the pods read, and which they could go back to.

use std::collections::BTreeSet;

use super::{Condition, WorkloadReport};
use crate::{
    cluster::{Cluster, Error, allowed},
    model::{CopyRef, KeyFilter, SourceRef},
    state::Shield,
};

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
