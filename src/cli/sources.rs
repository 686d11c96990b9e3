//! `freshen sources`.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Failure, Outcome,
    connection::ClusterArgs,
    exit,
    files::FileArgs,
    output::{Identity, OutputArgs, Table, say},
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

#[derive(Serialize)]
struct Reader {
    #[serde(flatten)]
    identity: Identity,
    sources: Vec<Read>,
}

#[derive(Serialize)]
struct Read {
    kind: &'static str,
    name: String,
    /// None for all.
    keys: Option<BTreeSet<String>>,
    optional: bool,
    via: BTreeSet<String>,
}

impl From<&Reference> for Read {
    fn from(reference: &Reference) -> Read {
        Read {
            kind: reference.source.kind.kind(),
            name: reference.source.name.clone(),
            keys: if let KeyFilter::Only(keys) = reference.view() { Some(keys) } else { None },
            optional: reference.is_optional(),
            via: reference.uses.iter().map(|used| used.via.to_string()).collect(),
        }
    }
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        let (selection, workloads) = match self.files.files[..] {
            [] => {
                let (cluster, selection) = self.selection.open(cluster).await?;
                let selected = selection.read(&cluster).await?;
                warn_of_refusals(&selected);
                (selection, selected.workloads)
            }
            _ => self.read_files(cluster)?,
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
        for located in self.files.read(cluster.namespace_for_files())? {
            workloads.extend(located.entry.workload(&selection.kinds).map_err(|error| located.blame(error))?);
        }
        Ok((selection, workloads))
    }

    fn table(&self, readers: &[Reader]) -> String {
        let spread = readers.iter().any(|reader| reader.identity.namespace != readers[0].identity.namespace);
        let headings = ["WORKLOAD", "SOURCE", "KEYS", "OPTIONAL", "VIA"];
        let mut table = Table::new(
            self.selection.all_namespaces || spread,
            if readers.is_empty() { &[] } else { &headings },
        );
        for Reader { identity, sources } in readers {
            if sources.is_empty() {
                table.row(&identity.namespace, &[&identity.target, "", "", "", ""]);
            }
            for read in sources {
                let keys = match &read.keys {
                    None => "(all)".into(),
                    Some(keys) if self.output.is_wide() => Vec::from_iter(keys.clone()).join(", "),
                    Some(keys) => join_truncated(keys),
                };
                let source = format!("{}/{}", read.kind.to_ascii_lowercase(), read.name);
                let optional = if read.optional { "yes" } else { "no" };
                table.row(
                    &identity.namespace,
                    &[&identity.target, &source, &keys, optional, &join_truncated(&read.via)],
                );
            }
        }
        table.finish()
    }
}

fn readers(selection: &Selection, workloads: &[Workload]) -> Vec<Reader> {
    let admitted = workloads
        .iter()
        .filter(|workload| selection.admits(workload, |source| workload.references.get(source).is_some()));
    let reader = |workload: &Workload| {
        let for_itself = selection.admits(workload, |_| false);
        let asked = workload
            .references
            .iter()
            .filter(|found| for_itself || selection.targets.contains(&Target::Source(found.source.clone())));
        Reader {
            identity: Identity::from(&workload.id),
            sources: asked
                .filter(|found| SourceKind::ALL.contains(&found.source.kind) || !for_itself)
                .map(Read::from)
                .collect(),
        }
    };
    admitted.map(reader).collect()
}
