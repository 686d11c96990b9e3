//! Suggests `--shared-sources` where many namespaces hold the same data under one name.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    model::{SourceId, SourceKind, SourceRef, join_truncated},
    view::{WorkloadReport, shared_sources},
};

const MIN_NAMESPACES: usize = 3;
/// Kubernetes itself puts this ConfigMap into every namespace.
const ROOT_CA: &str = "kube-root-ca.crt";

/// The namespaces that track a source of one name, by the fingerprint of their copy's data.
type Copies<'a> = BTreeMap<u64, BTreeSet<&'a str>>;

/// Returns one suggestion for each such name, together with the first of its copies.
pub fn suggestions(reports: &[WorkloadReport]) -> Vec<(SourceId, String)> {
    let mut found = Vec::new();
    for (source, copies) in unshared_copies(reports) {
        // The names break a tie, so that the output is the same each time.
        let largest = copies.values().min_by_key(|alike| (Reverse(alike.len()), alike.first()));
        if let Some(alike) = largest
            && let Some(first) = alike.first()
            && alike.len() >= MIN_NAMESPACES
        {
            let suggestion = format!(
                "{} namespaces ({}) hold the same data under this name, and a bad value would reach them all: \
                give the operator --shared-sources {source}",
                alike.len(),
                join_truncated(alike)
            );
            found.push((source.resolve(first), suggestion));
        }
    }
    found
}

fn unshared_copies(reports: &[WorkloadReport]) -> BTreeMap<&SourceRef, Copies<'_>> {
    let mut by_name = BTreeMap::<_, Copies>::new();
    for report in reports.iter().filter(|report| report.status.is_some()) {
        for (source, fingerprint) in &report.fingerprints {
            let is_own_copy = source.namespace.is_none() && SourceKind::ALL.contains(&source.kind);
            if is_own_copy {
                let alike = by_name.entry(source).or_default().entry(*fingerprint).or_default();
                alike.insert(&report.workload.id.namespace);
            }
        }
    }
    by_name.remove(&SourceRef::local(SourceKind::ConfigMap, ROOT_CA));
    for source in reports.iter().flat_map(|report| shared_sources(&report.workload)) {
        by_name.remove(source);
    }
    by_name
}
