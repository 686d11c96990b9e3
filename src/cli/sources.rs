//! `freshen sources`.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Failure, Outcome,
    connection::ClusterArgs,
    exit,
    files::FileArgs,
    output::{Identity, OutputArgs, Table, say, warn},
    selection::{SelectionArgs, warn_of_refusals},
};
use crate::{
    model::{KeyFilter, Reference, SourceKind, join_truncated},
    state::Workload,
    view::{Selection, Target},
};

/// List what each workload reads, opted in or not, or who reads a source
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  freshen sources secret/db -A\n  helm template ./chart | freshen sources -f -"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    files: FileArgs,

    #[command(flatten)]
    output: OutputArgs,
}

/// A workload, and the sources that it reads.
#[derive(Serialize)]
struct Reader {
    #[serde(flatten)]
    identity: Identity,
    sources: Vec<SourceUse>,
}

#[derive(Serialize)]
struct SourceUse {
    kind: &'static str,
    name: String,
    /// This is `None` if the pods see every key.
    keys: Option<BTreeSet<String>>,
    optional: bool,
    via: BTreeSet<String>,
}

impl From<&Reference> for SourceUse {
    fn from(reference: &Reference) -> SourceUse {
        SourceUse {
            kind: reference.source.kind.kind(),
            name: reference.source.name.to_string(),
            keys: if let KeyFilter::Only(keys) = reference.key_filter() { Some(keys) } else { None },
            optional: reference.is_optional(),
            via: reference.uses.iter().map(|used| used.via.to_string()).collect(),
        }
    }
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        let (selection, workloads) = if self.files.files.is_empty() {
            let (cluster, selection) = self.selection.open(cluster).await?;
            let selected = selection.read(&cluster).await?;
            warn_of_refusals(&selected);
            if let Some(missing) = selection.missing_object(&cluster).await {
                warn(missing);
            }
            (selection, selected.workloads)
        } else {
            self.read_files(cluster)?
        };
        let readers = readers(&selection, &workloads);
        if readers.is_empty() {
            say("no such workload was found");
        }
        self.output.print(&readers, || self.table(&readers))?;
        exit(true)
    }

    fn read_files(&self, cluster: &ClusterArgs) -> Result<(Selection, Vec<Workload>), Failure> {
        if self.selection.selector.is_some() || self.selection.release.is_some() {
            return Err(super::usage("--selector and --release need a cluster, and do not go with -f"));
        }
        let selection = self.selection.resolve(cluster.namespace_for_files(), cluster.kinds()?)?;
        let mut workloads = Vec::new();
        for object in self.files.read(cluster.namespace_for_files())? {
            workloads.extend(object.entry.workload(&selection.kinds).map_err(|error| object.locate(error))?);
        }
        Ok((selection, workloads))
    }

    fn table(&self, readers: &[Reader]) -> String {
        let spans_namespaces =
            readers.iter().any(|reader| reader.identity.namespace != readers[0].identity.namespace);
        let headings = ["WORKLOAD", "SOURCE", "KEYS", "OPTIONAL", "VIA"];
        let mut table = Table::new(
            self.selection.all_namespaces || spans_namespaces,
            if readers.is_empty() { &[] } else { &headings },
        );
        for Reader { identity, sources } in readers {
            if sources.is_empty() {
                table.row(&identity.namespace, &[&identity.target, "", "", "", ""]);
            }
            for used in sources {
                let keys = match &used.keys {
                    None => "(all)".into(),
                    Some(keys) if self.output.is_wide() => Vec::from_iter(keys.clone()).join(", "),
                    Some(keys) => join_truncated(keys),
                };
                let source = format!("{}/{}", used.kind.to_ascii_lowercase(), used.name);
                let optional = if used.optional { "yes" } else { "no" };
                table.row(
                    &identity.namespace,
                    &[&identity.target, &source, &keys, optional, &join_truncated(&used.via)],
                );
            }
        }
        table.finish()
    }
}

fn readers(selection: &Selection, workloads: &[Workload]) -> Vec<Reader> {
    let mut readers = Vec::new();
    for workload in workloads {
        if !selection.admits(workload, |source| workload.references.get(source).is_some()) {
            continue;
        }
        // `sources deploy/web` lists all that the workload reads, and `sources secret/db` only that source.
        let is_selected_itself = selection.admits(workload, |_| false);
        let is_shown = |reference: &&Reference| {
            if is_selected_itself {
                SourceKind::ALL.contains(&reference.source.kind)
            } else {
                selection.targets.contains(&Target::Source(reference.source.clone()))
            }
        };
        let sources = workload.references.iter().filter(is_shown).map(SourceUse::from).collect();
        readers.push(Reader { identity: Identity::from(&workload.id), sources });
    }
    readers
}
