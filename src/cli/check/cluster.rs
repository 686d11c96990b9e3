//! `freshen check` on a cluster.

use std::{cell::RefCell, collections::BTreeMap};

use serde_json::Value;

use super::{ObjectFindings, findings};
use crate::{
    cli::{Failure, selection::warn_of_refusals},
    cluster::{Cluster, Collection, allowed},
    model::{Pattern, Place, SourceKind, WorkloadId, text},
    state::Workload,
    view::{ClusterSnapshot, Condition, Selection, WorkloadReport},
};

/// It holds each object's findings by namespace, kind and name, which is the order in which they are shown.
#[derive(Default)]
struct Findings(BTreeMap<[String; 3], Vec<String>>);

impl Findings {
    fn add(&mut self, namespace: &str, kind: &str, name: &str, found: Vec<String>) {
        if !found.is_empty() {
            self.0.entry([namespace, kind, name].map(str::to_owned)).or_default().extend(found);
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
) -> Result<Vec<ObjectFindings>, Failure> {
    let mut all = check_workloads(cluster, selection).await?;
    if checks_everything {
        check_sources_and_namespaces(cluster, selection.namespace.as_deref(), &mut all).await?;
    }
    let mut objects = Vec::new();
    for ([namespace, kind, name], findings) in all.0 {
        objects.push(ObjectFindings { kind, namespace, name, location: None, findings });
    }
    Ok(objects)
}

async fn check_workloads(cluster: &Cluster, selection: &Selection) -> Result<Findings, Failure> {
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

    for report in ClusterSnapshot::new(cluster).look(selected.workloads).await? {
        let workload = &report.workload;
        if !selection.admits(workload, |source| report.tracks(source)) {
            continue;
        }
        let mut found = missing_inputs(&report);
        if report.policy.surge_on_drain == Some(true)
            && let Some(labels) = pod_labels.get(&workload.id)
            && let Some(budgets) = allowed(cluster.budgets(&workload.id.namespace).await)?
        {
            found.extend(findings::useless_surge(workload, labels, &budgets));
        }
        all.add_for_workload(&workload.id, found);
    }
    Ok(all)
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
