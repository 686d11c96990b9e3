//! Finds the pods that began before their sources were last written. It needs no operator and no record.
//!
//! The times are those of `managedFields`. An edit of a label by the same manager moves them, and removing a
//! key does not. So a pod is only ever possibly stale.

use std::collections::BTreeMap;

use crate::{
    cluster::{Cluster, Collection, Error, allowed},
    model::{KeyFilter, Metadata, Object, Pod, Reason, SourceKind, SourceRef, State, Status, Time, dialect},
    state::Workload,
    view::{ClusterSnapshot, WorkloadReport, pods::pods_by_owner},
};

pub struct Scan {
    pub report: WorkloadReport,
    /// What freshen tracks, or would track if the workload opted in.
    pub sources: Vec<ScannedSource>,
    /// `None` if the caller may not list pods.
    pub pods: Option<usize>,
}

pub struct ScannedSource {
    pub name: SourceRef,
    pub keys: KeyFilter,
    pub written: Written,
    /// The names of the pods that began before that.
    pub earlier_pods: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    At(Time),
    Missing,
    /// The caller may not read the source, or it is a kind whose object has no data.
    Unknown,
}

impl Scan {
    pub fn is_possibly_stale(&self) -> bool {
        self.sources.iter().any(|source| !source.earlier_pods.is_empty())
    }

    /// The workload's status, if the operator is bringing it a change or is keeping one from it. A restart
    /// by hand would then go past the gates, perhaps onto a value that has just been rolled back.
    pub fn operator_status(&self) -> Option<&Status> {
        let status = self.report.status.as_ref()?;
        let is_left_to_people = matches!(status.reason, Reason::Notify | Reason::OnDelete);
        if is_left_to_people || matches!(status.state(), State::Fresh | State::Unknown) {
            return None;
        }
        Some(status)
    }

    /// The sources that could be judged if the caller had the right to list them.
    pub fn forbidden_sources(&self) -> impl Iterator<Item = &SourceRef> {
        let unknown = self.sources.iter().filter(|source| source.written == Written::Unknown);
        let names = unknown.map(|source| &source.name);
        names.filter(|name| name.kind != SourceKind::ProviderClass && name.namespace.is_none())
    }
}

/// The sources of one namespace. A kind that the caller may not list is left out.
type Catalog = BTreeMap<SourceKind, BTreeMap<String, Metadata>>;

pub async fn scan(cluster: &Cluster, workloads: Vec<Workload>) -> Result<Vec<Scan>, Error> {
    let reports = ClusterSnapshot::new(cluster).look(workloads).await?;
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for report in reports {
        by_namespace.entry(report.workload.id.namespace.clone()).or_default().push(report);
    }

    let mut scans = Vec::new();
    for (namespace, reports) in by_namespace {
        let catalog = list_sources(cluster, &namespace).await?;
        let mut pods =
            pods_by_owner(cluster, &namespace, &Vec::from_iter(&reports)).await?.map(Vec::into_iter);
        for report in reports {
            let own_pods = pods.as_mut().and_then(Iterator::next);
            let sources = scan_sources(&report, &catalog, own_pods.as_deref().unwrap_or_default());
            scans.push(Scan { report, sources, pods: own_pods.map(|pods| pods.len()) });
        }
    }
    Ok(scans)
}

async fn list_sources(cluster: &Cluster, namespace: &str) -> Result<Catalog, Error> {
    let mut catalog = Catalog::new();
    for kind in SourceKind::ALL {
        let mut found = BTreeMap::new();
        let keep = |object: Object| _ = found.insert(object.metadata.name.clone(), object.metadata);
        if allowed(cluster.list_metadata(&Collection::sources(kind).within(namespace), keep).await)?.is_some()
        {
            catalog.insert(kind, found);
        }
    }
    Ok(catalog)
}

fn scan_sources(report: &WorkloadReport, catalog: &Catalog, pods: &[Pod]) -> Vec<ScannedSource> {
    let mut policy = report.policy.clone();
    if report.status.is_none() {
        policy.auto = SourceKind::TRACKED.to_vec();
    }
    let find = |name: &SourceRef| catalog.get(&name.kind).map(|of_kind| of_kind.get(name.name.as_str()));
    let existing =
        || catalog.iter().flat_map(|(kind, of_kind)| of_kind.keys().map(|name| (*kind, name.as_str())));
    let settings = |name: &SourceRef| {
        find(name).flatten().map(|source| dialect::source_settings(&source.annotations).0).unwrap_or_default()
    };

    let mut sources = Vec::new();
    for (name, keys) in policy.key_filters(&report.workload.references, existing, settings) {
        if keys == KeyFilter::NONE {
            continue;
        }
        let written = match find(&name) {
            Some(Some(source)) if name.namespace.is_none() => last_written(source, &keys),
            Some(None) if name.namespace.is_none() => Written::Missing,
            Some(_) | None => Written::Unknown,
        };
        let mut earlier_pods = Vec::new();
        if let Written::At(time) = written
            && report.workload.rollout.replacement.has_lasting_pods()
        {
            let earlier = pods.iter().filter(|pod| may_have_missed(report, pod, &name, time));
            earlier_pods.extend(earlier.map(|pod| pod.name.clone()));
        }
        sources.push(ScannedSource { name, keys, written, earlier_pods });
    }
    sources
}

fn last_written(source: &Metadata, keys: &KeyFilter) -> Written {
    let by_writer = source.writers.latest(keys).and_then(|writer| writer.time);
    by_writer.or(source.creation_timestamp).map_or(Written::Unknown, Written::At)
}

fn may_have_missed(report: &WorkloadReport, pod: &Pod, source: &SourceRef, written: Time) -> bool {
    // What a shielded pod has does not depend on when it began.
    if pod.copies.contains_key(source) {
        return report.change.as_ref().is_some_and(|change| change.includes(source))
            && pod.copies.get(source) != report.copy_ids.get(source);
    }
    let was_reloaded =
        pod.reloaded.as_ref().is_some_and(|it| it.sources.0.contains_key(source) && it.at >= written);
    pod.starts.iter().any(|start| *start < written) && !was_reloaded
}
