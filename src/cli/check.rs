//! `freshen check`.

use std::{cell::RefCell, collections::BTreeMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Failure, Outcome,
    connection::ClusterArgs,
    exit,
    files::FileArgs,
    output::{OutputArgs, Table, say, warn},
    selection::{SelectionArgs, warn_of_refusals},
};
use crate::{
    cluster::{Cluster, Collection, allowed},
    decide::inherent_obstacle,
    model::{Annotations, Metadata, Object, Pattern, Pdb, Place, Scope, SourceKind, Taints, dialect, text},
    state::Workload,
    view::{ClusterSnapshot, Condition, MissingInput, Selection, WorkloadReport},
};

/// Find misspelt, misplaced and unreadable annotations, and on a cluster missing sources
#[derive(clap::Args)]
#[command(
    after_help = "It exits 1 if it finds anything.\n\nExample:\n  helm template ./chart | freshen check -f -"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    files: FileArgs,

    #[command(flatten)]
    output: OutputArgs,
}

/// One object, and what is wrong with it.
#[derive(Serialize)]
struct Faulty {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The file and line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    pub findings: Vec<String>,
}

impl Faulty {
    fn new(kind: &str, namespace: &str, name: &str, findings: Vec<String>) -> Option<Faulty> {
        (!findings.is_empty()).then(|| Faulty {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
            location: None,
            findings,
        })
    }

    fn workload(workload: &Workload, findings: Vec<String>) -> Option<Faulty> {
        Faulty::new(workload.id.kind.kind, &workload.id.namespace, &workload.id.name, findings)
    }
}

impl Args {
    pub async fn run(self, args: &ClusterArgs) -> Outcome {
        let faulty = match self.files.files[..] {
            [] => {
                let (cluster, selection) = self.selection.open(args).await?;
                check_cluster(&cluster, selection.without_pods(), self.selection.is_empty()).await?
            }
            _ if self.selection.is_empty() => self.check_files(args)?,
            _ => return Err(super::usage("-f checks whole files, and does not go with a target")),
        };
        if faulty.is_empty() {
            say("nothing is wrong");
        }
        self.output.print(&faulty, || table(&faulty, self.selection.all_namespaces))?;
        exit(faulty.is_empty())
    }

    fn check_files(&self, args: &ClusterArgs) -> Result<Vec<Faulty>, Failure> {
        let (kinds, mut faulty) = (args.kinds()?, Vec::new());
        let all = self.files.read(args.namespace_for_files())?;
        if all.is_empty() {
            warn("the files hold no object to check");
        }
        for located in &all {
            let entry = &located.entry;
            let mut findings = match entry.workload(&kinds).map_err(|error| located.blame(error))? {
                Some(workload) => {
                    let near = all
                        .iter()
                        .map(|it| &it.entry)
                        .filter(|it| it.kind == "PodDisruptionBudget" && it.namespace == entry.namespace);
                    let surges =
                        Scope::default().policy(&workload, &Annotations::new()).surge_on_drain == Some(true);
                    let budgets = || {
                        near.filter_map(|it| Object::deserialize(&it.value).ok())
                            .map(|it| Pdb::from(&it))
                            .collect::<Vec<_>>()
                    };
                    let surge = surges
                        .then(|| of_surge(&workload, &pod_labels(&workload, &entry.value), &budgets()))
                        .flatten();
                    of_workload(&workload, &entry.value).into_iter().chain(surge).collect()
                }
                None if entry.source_id().is_some() => of_other(&entry.value, Some(Place::Source)),
                None => of_other(&entry.value, (entry.kind == "Namespace").then_some(Place::Namespace)),
            };
            let repeated = located.repeated.as_ref().filter(|key| dialect::is_mentioned(key));
            findings.extend(repeated.map(|key| {
                format!("{key} is given twice, and only the last counts: join the values with commas")
            }));
            let location = Some(format!("{}:{}", located.file, entry.line));
            faulty.extend(
                Faulty::new(&entry.kind, &entry.namespace, &entry.name, findings)
                    .map(|it| Faulty { location, ..it }),
            );
        }
        Ok(faulty)
    }
}

/// With `whole`, sources and Namespaces are checked too.
async fn check_cluster(cluster: &Cluster, selection: Selection, whole: bool) -> Result<Vec<Faulty>, Failure> {
    let (faulty, labels) = (RefCell::new(Vec::new()), RefCell::new(BTreeMap::new()));
    let inspect = |workload: &Workload, raw: &Value| {
        labels.borrow_mut().insert(workload.id.clone(), pod_labels(workload, raw));
        if selection.admits(workload, |source| workload.references.get(source).is_some()) {
            faulty.borrow_mut().extend(Faulty::workload(workload, of_workload(workload, raw)));
        }
    };
    let selected = selection.read_with(cluster, inspect).await?;
    warn_of_refusals(&selected);
    let (mut faulty, labels) = (faulty.into_inner(), labels.into_inner());
    for it in ClusterSnapshot::new(cluster).look(selected.workloads).await? {
        let mut findings = missing(&it);
        if let Some(labels) = labels.get(&it.workload.id).filter(|_| it.policy.surge_on_drain == Some(true)) {
            let budgets = allowed(cluster.budgets(&it.workload.id.namespace).await)?;
            findings.extend(budgets.and_then(|budgets| of_surge(&it.workload, labels, &budgets)));
        }
        let Some(found) = Faulty::workload(&it.workload, findings)
            .filter(|_| selection.admits(&it.workload, |source| it.tracks(source)))
        else {
            continue;
        };
        match faulty.iter_mut().find(|other| {
            (&other.kind, &other.namespace, &other.name) == (&found.kind, &found.namespace, &found.name)
        }) {
            Some(other) => other.findings.extend(found.findings),
            None => faulty.push(found),
        }
    }
    if whole {
        let mut check = |kind: &str, place, raw: Value| {
            let metadata = &raw["metadata"];
            faulty.extend(Faulty::new(
                kind,
                text(&metadata["namespace"]),
                text(&metadata["name"]),
                of_other(&raw, Some(place)),
            ));
        };
        for kind in SourceKind::ALL {
            let sources = Collection::sources(kind).within(selection.namespace.as_deref());
            allowed(cluster.list_metadata(&sources, |raw| check(kind.kind(), Place::Source, raw)).await)?;
        }
        let each = |raw| check("Namespace", Place::Namespace, raw);
        match &selection.namespace {
            Some(name) => allowed(cluster.get(&Collection::namespaces(), name).await.map(each))?,
            None => allowed(cluster.list_metadata(&Collection::namespaces(), each).await.map(drop))?,
        };
    }
    faulty.sort_by(|a, b| (&a.namespace, &a.kind, &a.name).cmp(&(&b.namespace, &b.kind, &b.name)));
    Ok(faulty)
}

fn of_workload(workload: &Workload, raw: &Value) -> Vec<String> {
    let kind = workload.id.kind;
    if kind.template.is_empty() {
        return dialect::lint(&raw["metadata"], None);
    }
    let mut findings = dialect::lint(&raw["metadata"], Some(Place::Workload));
    findings.extend(dialect::lint(&kind.template(&raw["spec"])["metadata"], Some(Place::Template)));
    let policy = Scope::default().policy(workload, &Annotations::new());
    findings.extend(policy.problems.iter().map(ToString::to_string));
    findings
}

fn pod_labels(workload: &Workload, raw: &Value) -> BTreeMap<String, String> {
    Metadata::deserialize(&workload.id.kind.template(&raw["spec"])["metadata"]).unwrap_or_default().labels
}

/// For a workload that has asked to surge.
fn of_surge(workload: &Workload, labels: &BTreeMap<String, String>, budgets: &[Pdb]) -> Option<String> {
    let unguarded = budgets
        .iter()
        .all(|budget| !budget.covers(labels))
        .then_some("it has no PodDisruptionBudget, so eviction comes first; add one");
    let why = inherent_obstacle(workload, Taints::CORDON)
        .or(unguarded)
        .filter(|_| workload.is_evicted_by_drain())?;
    Some(format!("freshen.dev/surge-on-drain cannot help: {why}"))
}

fn of_other(raw: &Value, place: Option<Place>) -> Vec<String> {
    let annotations = Metadata::deserialize(&raw["metadata"]).unwrap_or_default().annotations;
    let problems = match place {
        Some(Place::Source) => dialect::marks(&annotations).1,
        Some(Place::Namespace) => dialect::of_namespace(&annotations).problems,
        _ => Vec::new(),
    };
    dialect::lint(&raw["metadata"], place)
        .into_iter()
        .chain(problems.iter().map(ToString::to_string))
        .collect()
}

fn missing(report: &WorkloadReport) -> Vec<String> {
    let missing_inputs = report.missing_inputs().map(|missing_inputs| {
        let fix = if matches!(missing_inputs, MissingInput::Source(_)) { "create it" } else { "add it" };
        format!("{missing_inputs}, so new pods cannot start: {fix}")
    });
    let watched = report.sources.iter().filter(|(name, condition)| {
        **condition == Condition::Missing
            && report.policy.watch.contains(&Pattern::Name((*name).clone()))
            && report.workload.references.get(name).is_none_or(|reference| reference.is_optional())
    });
    let watched = watched
        .map(|(name, _)| format!("{name} is watched and does not exist: create it, or correct the name"));
    missing_inputs.chain(watched).filter(|_| report.status.is_some()).collect()
}

fn table(faulty: &[Faulty], all_namespaces: bool) -> String {
    let skipped = usize::from(faulty.iter().all(|it| it.location.is_none()));
    let headings = &["FILE", "OBJECT", "FINDING"][skipped..];
    let mut table = Table::new(all_namespaces, if faulty.is_empty() { &[] } else { headings });
    for it in faulty {
        let object = format!("{}/{}", it.kind.to_ascii_lowercase(), it.name);
        for finding in &it.findings {
            table.row(
                &it.namespace,
                &[it.location.as_deref().unwrap_or_default(), &object, finding][skipped..],
            );
        }
    }
    table.finish()
}
