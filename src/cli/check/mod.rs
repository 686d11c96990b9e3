//! `freshen check`.

mod cluster;
mod copies;
mod files;
mod findings;
mod order_in_files;
mod report;
mod unordered;

use serde::Serialize;

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    files::FileArgs,
    output::{OutputArgs, say},
    selection::SelectionArgs,
    usage,
};

/// Find misspelt, misplaced and unreadable annotations, missing sources and keys, and faults in the order
#[derive(clap::Args)]
#[command(
    after_help = "It exits 1 if it finds a mistake. A suggestion is only advice, and does not count.\n\n\
    Example:\n  helm template ./chart | freshen check -f -"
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
        let mut reports = if self.files.files.is_empty() {
            let (cluster, selection) = self.selection.open(args).await?;
            cluster::check(&cluster, &selection.without_pods(), self.selection.is_empty()).await?
        } else if self.selection.is_empty() {
            let objects = self.files.read(args.namespace_for_files())?;
            order_in_files::check(&objects, args, files::check(&objects, args)?)?
        } else {
            return Err(usage("-f checks whole files, and does not go with a target"));
        };
        let is_sound = reports.iter().all(|report| report.object.findings.is_empty());
        if is_sound {
            say("nothing is wrong");
        }
        if !self.output.is_for_people() {
            // A pipeline may take any entry in the array for a mistake, so mere advice stays out of it.
            for report in reports.extract_if(.., |report| report.object.findings.is_empty()) {
                let ObjectFindings { kind, name, .. } = &report.object;
                for suggestion in &report.suggestions {
                    say(format_args!("suggestion: {}/{name}: {suggestion}", kind.to_ascii_lowercase()));
                }
            }
        }
        self.output.print(&reports, || report::tables(&reports, self.selection.all_namespaces))?;
        exit(is_sound)
    }
}
