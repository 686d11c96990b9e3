//! `freshen check` on a cluster.

use std::{cell::RefCell, collections::BTreeMap};

use serde_json::Value;

use super::{copies, findings, report::ObjectReport, unordered::SecretReaders};
use crate::{
    cli::{Failure, output::warn, selection::warn_of_refusals},
    cluster::{Cluster, Collection, allowed},
    model::{KeyFilter, Kind, Pattern, Place, SourceKind, WorkloadId, text},
    state::Workload,
    view::{ClusterSnapshot, Condition, Roster, Selection, WorkloadReport},
};

/// It holds each object's findings by namespace, kind and name, which is the order in which they are shown.
#[derive(Default)]
struct Findings(BTreeMap<[String; 3], ObjectReport>);

impl Findings {
    fn entry(&mut self, namespace: &str, kind: &str, name: &str) -> &mut ObjectReport {
        let key = [namespace, kind, name].map(str::to_owned);
        self.0.entry(key).or_insert_with(|| ObjectReport::new(namespace, kind, name, None))
    }

    fn add(&mut self, namespace: &str, kind: &str, name: &str, found: Vec<String>) {
        if !found.is_empty() {
            self.entry(namespace, kind, name).object.findings.extend(found);
        }
    }

    fn add_for_workload(&mut self, id: &WorkloadId, found: Vec<String>) {
        self.add(&id.namespace, id.kind.kind, &id.name, found);
    }

    fn check_metadata(&mut self, kind: &str, place: Place, raw: &Value) {
        let metadata = &raw["metadata"];
        let found = findings::in_other_object(raw, Some(place));
        self.add(text(&metadata["namespace"]), kind, text(&metadata["name"]), found);
    }
}

/// With `checks_everything`, sources and Namespaces are checked as well as workloads.
pub async fn check(
    cluster: &Cluster,
    selection: &Selection,
    checks_everything: bool,
) -> Result<Vec<ObjectReport>, Failure> {
    let Checked { mut all, reports, unlisted } = check_workloads(cluster, selection).await?;
    check_order(cluster, selection, &reports, unlisted, &mut all).await?;
    if checks_everything {
        check_sources_and_namespaces(cluster, selection.namespace.as_deref(), &mut all).await?;
    }
    if checks_everything && selection.namespace.is_none() {
        for (id, suggestion) in copies::suggestions(&reports) {
            all.entry(&id.namespace, id.kind.kind(), &id.name).suggestions.push(suggestion);
        }
    }
    Ok(all.0.into_values().collect())
}

struct Checked {
    all: Findings,
    /// There is a report on each workload that was read, which for a source as the target is all of them.
    reports: Vec<WorkloadReport>,
    /// The caller may not list these kinds.
    unlisted: Vec<&'static Kind>,
}

async fn check_workloads(cluster: &Cluster, selection: &Selection) -> Result<Checked, Failure> {
    // A `Workload` keeps neither misspelt annotations nor its pods' labels, so those are read as each object arrives.
    let all = RefCell::new(Findings::default());
    let pod_labels = RefCell::new(BTreeMap::new());
    let inspect = |workload: &Workload, raw: &Value| {
        pod_labels.borrow_mut().insert(workload.id.clone(), findings::pod_labels(workload, raw));
        if selection.admits(workload, |source| workload.references.get(source).is_some()) {
            all.borrow_mut().add_for_workload(&workload.id, findings::in_workload(workload, raw));
        }
    };
    let selected = selection.read_with(cluster, inspect).await?;
    warn_of_refusals(&selected);
    let mut all = all.into_inner();
    let pod_labels = pod_labels.into_inner();

    let reports = ClusterSnapshot::new(cluster).look(selected.workloads).await?;
    for report in &reports {
        let workload = &report.workload;
        if !selection.admits(workload, |source| report.tracks(source)) {
            continue;
        }
        let mut found = missing_inputs(report);
        if report.policy.surge_on_drain == Some(true)
            && let Some(labels) = pod_labels.get(&workload.id)
            && let Some(budgets) = allowed(cluster.budgets(&workload.id.namespace).await)?
        {
            found.extend(findings::useless_surge(workload, labels, &budgets));
        }
        all.add_for_workload(&workload.id, found);
    }
    Ok(Checked { all, reports, unlisted: selected.refused })
}

/// Checks the order of the selected workloads, for which it reads the others of their namespaces too.
async fn check_order(
    cluster: &Cluster,
    selection: &Selection,
    reports: &[WorkloadReport],
    mut unlisted: Vec<&'static Kind>,
    all: &mut Findings,
) -> Result<(), Failure> {
    let mut tracked = Vec::new();
    for report in reports.iter().filter(|report| report.status.is_some()) {
        if selection.admits(&report.workload, |source| report.tracks(source)) {
            tracked.push(&report.workload);
        }
    }
    let known: Vec<_> = reports.iter().map(|report| &report.workload).collect();
    let others = selection.read_neighbours(cluster, &tracked, &known).await?;
    unlisted.extend(others.refused);
    let neighbours = ClusterSnapshot::new(cluster).look(others.workloads).await?;

    let everyone = || reports.iter().chain(&neighbours);
    let roster = Roster::of(everyone(), &unlisted);
    let mut unordered = secret_readers(everyone()).suggestions(&roster);
    for id in tracked.iter().map(|workload| &workload.id) {
        for name in roster.unchecked_names(id) {
            warn(format_args!("{id} follows {name}, which is not checked, as you may not list that kind"));
        }
        let problems = roster.problems(id);
        let found = problems.iter().map(|problem| findings::order_problem(problem, &selection.kinds));
        all.add_for_workload(id, found.collect());
        if let Some(suggestions) = unordered.remove(id) {
            all.entry(&id.namespace, id.kind.kind, &id.name).suggestions.extend(suggestions);
        }
    }
    Ok(())
}

fn secret_readers<'a>(reports: impl Iterator<Item = &'a WorkloadReport>) -> SecretReaders {
    let mut readers = SecretReaders::default();
    for report in reports.filter(|report| report.status.is_some()) {
        for (source, condition) in &report.sources {
            let keys = match condition {
                Condition::Present { keys, .. } => KeyFilter::Only(keys.iter().cloned().collect()),
                // Without the right to read the Secret, the template still shows which keys the pods ask for.
                Condition::Unreadable => match report.workload.references.get(source) {
                    Some(reference) => reference.key_filter(),
                    None => KeyFilter::ALL,
                },
                Condition::Missing | Condition::Ignored => continue,
            };
            readers.add(&report.workload.id, source, keys);
        }
    }
    readers
}

fn missing_inputs(report: &WorkloadReport) -> Vec<String> {
    let is_tracked = report.status.is_some();
    if !is_tracked {
        return Vec::new();
    }
    let mut found: Vec<_> =
        report.missing_inputs().map(|missing| findings::missing_input(&missing)).collect();
    for (name, condition) in &report.sources {
        let is_watched = report.policy.watch.contains(&Pattern::Name(name.clone()));
        // A source that the pods require has been reported above.
        let is_required =
            report.workload.references.get(name).is_some_and(|reference| !reference.is_optional());
        if *condition == Condition::Missing && is_watched && !is_required {
            found.push(format!("{name} is watched and does not exist: create it, or correct the name"));
        }
    }
    found
}

/// What the caller may not read is passed over. `namespace` is `None` for all.
async fn check_sources_and_namespaces(
    cluster: &Cluster,
    namespace: Option<&str>,
    all: &mut Findings,
) -> Result<(), Failure> {
    for kind in SourceKind::ALL {
        let sources = Collection::sources(kind).within(namespace);
        let check_source = |raw: Value| all.check_metadata(kind.kind(), Place::Source, &raw);
        allowed(cluster.list_metadata(&sources, check_source).await)?;
    }
    let mut check_namespace = |raw: Value| all.check_metadata("Namespace", Place::Namespace, &raw);
    if let Some(name) = namespace {
        if let Some(raw) = allowed(cluster.get(&Collection::namespaces(), name).await)? {
            check_namespace(raw);
        }
    } else {
        allowed(cluster.list_metadata(&Collection::namespaces(), check_namespace).await)?;
    }
    Ok(())
}
