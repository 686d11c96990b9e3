//! `freshen restart`.

use std::time::Duration;

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    output::{print_line, say},
    selection::{SelectionArgs, warn_of_refusals},
};
use crate::{
    cluster::{Cluster, Error},
    execute::{LeftAlone, ManualRestart, RestartOptions},
    model::{Pod, RestartMethod, parse_duration},
    state::Workload,
};

/// Restart workloads now, one after another, each in the way proper to its kind
#[derive(clap::Args)]
#[command(
    after_help = "It needs no operator and no opt-in, stops at the first failure, and resumes when run again.\n\n\
    Example:\n  helm upgrade shop ./chart && freshen restart --release shop"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,

    /// The pause between pods, where they are replaced one by one
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = parse_duration)]
    update_period: Duration,

    /// How often to look at the pods
    #[arg(long, default_value = "1s", value_name = "DURATION", value_parser = parse_duration)]
    poll_interval: Duration,

    /// How long each workload may take; 0s for no limit
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = super::timeout)]
    timeout: Duration,

    /// Say what would be done, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// End an interrupted restart where it is, and restore the replica count
    #[arg(long, conflicts_with = "dry_run")]
    abort: bool,
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        self.selection
            .require("name a workload, or give -l or --release, as in: freshen restart deployment/web")?;
        let (cluster, selection) = self.selection.open(cluster).await?;
        let mut selected = selection.read(&cluster).await?;
        warn_of_refusals(&selected);
        selected.workloads.retain(|workload| {
            selection.admits(workload, |source| workload.references.get(source).is_some())
        });
        if selected.workloads.is_empty() {
            return Err("no such workload was found".into());
        }
        let options = RestartOptions {
            update_period: self.update_period,
            poll_interval: self.poll_interval.max(Duration::from_millis(10)),
            timeout: self.timeout,
        };
        let mut all_well = true;
        for workload in &selected.workloads {
            let id = &workload.id;
            let name = if self.selection.all_namespaces {
                format!("{id} in {}", id.namespace)
            } else {
                id.to_string()
            };
            let tell = |what: &dyn std::fmt::Display| _ = print_line(format_args!("{name}: {what}"));
            if self.abort {
                tell(&if ManualRestart::abort(&cluster, workload).await? {
                    "the restart is ended"
                } else {
                    "no restart is in progress"
                });
                continue;
            }
            match ManualRestart::new(&cluster, workload, &cluster.namespace_annotations(&id.namespace).await?)
            {
                Err(left) => {
                    all_well &= matches!(left, LeftAlone::Needless(..));
                    say(left);
                }
                Ok(restart) if self.dry_run => {
                    let (kept, replaced) = pods(&cluster, workload).await?;
                    tell(&match restart.method {
                        RestartMethod::Template => {
                            format!("would get a new template, replacing{replaced}{kept}")
                        }
                        RestartMethod::Rerun => "would be run again".into(),
                        _ => format!("would be replaced pod by pod:{replaced}{kept}"),
                    });
                }
                Ok(restart) => {
                    restart.run(&options, |event| tell(&event)).await?;
                    tell(&format!("restarted{}", pods(&cluster, workload).await?.0));
                }
            }
        }
        exit(all_well)
    }
}

/// A remark on the pods that a partition keeps, if there are any, and the names of the others.
async fn pods(cluster: &Cluster, workload: &Workload) -> Result<(String, String), Error> {
    let lasting = workload.rollout.replacement.has_lasting_pods();
    let pods = if lasting { cluster.pods(workload, None).await? } else { Vec::new() };
    let (kept, replaced): (Vec<_>, _) =
        pods.iter().filter(|pod| !pod.terminating).partition(|pod| workload.rollout.keeps(pod));
    let names = |pods: &[&Pod]| pods.iter().map(|pod| format!(" pod/{}", pod.name)).collect::<String>();
    let remark =
        if kept.is_empty() { String::new() } else { format!("; its partition keeps{}", names(&kept)) };
    Ok((remark, names(&replaced)))
}
