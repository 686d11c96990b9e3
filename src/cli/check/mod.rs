//! `freshen check`.

mod cluster;
mod files;
mod findings;

use serde::Serialize;

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    files::FileArgs,
    output::{OutputArgs, Table, say},
    selection::SelectionArgs,
    usage,
};

/// Find misspelt, misplaced and unreadable annotations, and missing sources and keys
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
struct ObjectFindings {
    kind: String,
    namespace: String,
    name: String,
    /// With `-f`, this is the file and line.
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<String>,
    findings: Vec<String>,
}

impl Args {
    pub async fn run(self, args: &ClusterArgs) -> Outcome {
        let objects = if self.files.files.is_empty() {
            let (cluster, selection) = self.selection.open(args).await?;
            cluster::check(&cluster, &selection.without_pods(), self.selection.is_empty()).await?
        } else if self.selection.is_empty() {
            files::check(&self.files, args)?
        } else {
            return Err(usage("-f checks whole files, and does not go with a target"));
        };
        if objects.is_empty() {
            say("nothing is wrong");
        }
        self.output.print(&objects, || table(&objects, self.selection.all_namespaces))?;
        exit(objects.is_empty())
    }
}

fn table(objects: &[ObjectFindings], all_namespaces: bool) -> String {
    let headings: &[&str] = match objects.first() {
        None => &[],
        Some(ObjectFindings { location: Some(_), .. }) => &["FILE", "OBJECT", "FINDING"],
        Some(ObjectFindings { location: None, .. }) => &["OBJECT", "FINDING"],
    };
    let mut table = Table::new(all_namespaces, headings);
    for object in objects {
        let name = format!("{}/{}", object.kind.to_ascii_lowercase(), object.name);
        for finding in &object.findings {
            match &object.location {
                Some(location) => table.row(&object.namespace, &[location, &name, finding]),
                None => table.row(&object.namespace, &[&name, finding]),
            }
        }
    }
    table.finish()
}
