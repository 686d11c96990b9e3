//! Suggests `--shared-sources` where many namespaces hold the same data under one name.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    cluster::{Cluster, Collection, Error, allowed},
    model::{Digest, SourceBody, SourceId, SourceKind, SourceRef, join_truncated},
    view::{Condition, MAX_CONCURRENT_REQUESTS, WorkloadReport, shared_sources},
};

const MIN_NAMESPACES: usize = 3;
/// Kubernetes itself puts this ConfigMap into every namespace.
const ROOT_CA: &str = "kube-root-ca.crt";

/// Returns one suggestion for each such name, together with the first of its copies.
pub async fn suggestions(
    cluster: &Cluster,
    reports: &[WorkloadReport],
) -> Result<Vec<(SourceId, String)>, Error> {
    let searches = stream::iter(candidates(reports)).map(async |(source, namespaces)| {
        let alike = largest_group_of_copies(cluster, source, &namespaces).await?;
        Ok::<_, Error>((source, alike))
    });
    let groups: Vec<_> = searches.buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await?;

    let mut found = Vec::new();
    for (source, alike) in groups {
        if let Some(first) = alike.first()
            && alike.len() >= MIN_NAMESPACES
        {
            let suggestion = format!(
                "{} namespaces ({}) hold the same data under this name, and a bad value would reach them all: \
                give the operator --shared-sources {source}",
                alike.len(),
                join_truncated(&alike)
            );
            found.push((source.resolve(first), suggestion));
        }
    }
    Ok(found)
}

/// The names that are tracked in enough namespaces and not shared yet, each with those namespaces.
fn candidates(reports: &[WorkloadReport]) -> BTreeMap<&SourceRef, BTreeSet<&str>> {
    let mut candidates = BTreeMap::<_, BTreeSet<_>>::new();
    for report in reports.iter().filter(|report| report.status.is_some()) {
        for (source, condition) in &report.sources {
            let is_own_copy = source.namespace.is_none() && SourceKind::ALL.contains(&source.kind);
            if is_own_copy && matches!(condition, Condition::Present { .. }) {
                candidates.entry(source).or_default().insert(report.workload.id.namespace.as_str());
            }
        }
    }
    let root_ca = SourceRef::local(SourceKind::ConfigMap, ROOT_CA);
    let shared: BTreeSet<_> = reports.iter().flat_map(|report| shared_sources(&report.workload)).collect();
    candidates.retain(|source, namespaces| {
        namespaces.len() >= MIN_NAMESPACES && **source != root_ca && !shared.contains(source)
    });
    candidates
}

/// Of `namespaces`, the most that hold the same data. The digests are not keyed, so they never leave this function.
async fn largest_group_of_copies(
    cluster: &Cluster,
    source: &SourceRef,
    namespaces: &BTreeSet<&str>,
) -> Result<BTreeSet<String>, Error> {
    let mut by_data = BTreeMap::<_, BTreeSet<_>>::new();
    let add_copy = |body: SourceBody| {
        if namespaces.contains(body.metadata.namespace.as_str())
            && let Ok(digests) = body.digests(source.kind, None)
            && !digests.is_empty()
        {
            let data = Digest::sum(digests.iter().map(|(key, digest)| (key, *digest)));
            by_data.entry(data).or_default().insert(body.metadata.namespace);
        }
    };
    allowed(cluster.list(&Collection::sources(source.kind).named(&source.name), None, add_copy).await)?;
    // The names break a tie, so that the choice says nothing about the digests.
    let largest =
        by_data.into_values().min_by_key(|group| (std::cmp::Reverse(group.len()), group.first().cloned()));
    Ok(largest.unwrap_or_default())
}
