//! `freshen drain`.

use std::{collections::BTreeMap, time::Duration};

use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use super::{
    Outcome,
    connection::{ClusterArgs, name},
    exit,
    output::{DetailedError, Table, print_line, print_table, warn},
    switch::Switch,
};
use crate::{
    cluster::Collection,
    execute::{Drain, DrainAction, NodePod},
};

/// Empty a node, surging the workloads whose budget blocks eviction or that have one replica
#[derive(clap::Args)]
#[command(
    after_help = "It needs no operator and no annotation. Running it again goes on from where it stopped.\n\n\
    Example:\n  freshen drain node-1 --ignore-daemonsets --timeout 10m"
)]
pub struct Args {
    /// NAME or node/NAME
    #[arg(value_parser = node)]
    node: String,

    /// Leave DaemonSets' pods where they are
    #[arg(long, switch = false)]
    ignore_daemonsets: bool,

    /// Go on even if pods have an emptyDir, whose data is lost
    #[arg(long, switch = false)]
    delete_emptydir_data: bool,

    /// Go on even if there are pods that nothing would replace
    #[arg(long, switch = false)]
    force: bool,

    /// Only pods with these labels
    #[arg(long, value_name = "SELECTOR")]
    pod_selector: Option<String>,

    /// The seconds that an evicted pod gets to end; if negative, its own setting
    #[arg(long, default_value = "-1", value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: i64,

    /// Exit 1 after this long; 0s for never
    #[arg(long, default_value = "0s", value_name = "DURATION", value_parser = super::timeout)]
    timeout: Duration,

    /// Say what would become of each pod, and what would block, and write nothing
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "none", default_missing_value = "client")]
    #[arg(value_name = "MODE")]
    dry_run: DryRun,
}

/// kubectl's modes. Both kinds of dry run only read.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DryRun {
    None,
    Client,
    Server,
}

fn node(text: &str) -> Result<String, &'static str> {
    name(["node/", "nodes/", "no/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text))
}

impl Args {
    pub async fn run(self, args: &ClusterArgs) -> Outcome {
        let cluster = args.open().await?;
        let mut drain = Drain {
            cluster: &cluster,
            kinds: args.kinds()?,
            node: &self.node,
            pod_selector: self.pod_selector.as_deref(),
            ignore_daemonsets: self.ignore_daemonsets,
            delete_emptydir_data: self.delete_emptydir_data,
            force: self.force,
            surged: Default::default(),
            surveys: Default::default(),
            grace_seconds: self.grace_period.try_into().ok(),
        };
        if self.dry_run != DryRun::None {
            let IgnoredAny = cluster.get(&Collection::nodes(), &self.node).await?;
            let node_pods = drain.plan().await?;
            print_table(&table(&node_pods))?;
            return exit(forbidden(&node_pods).is_empty());
        }
        drain.cordon().await?;
        print_line(format_args!("node/{} cordoned", self.node))?;
        let node_pods = drain.plan().await?;
        match &forbidden(&node_pods)[..] {
            [] => self.empty(&mut drain, node_pods).await,
            all => Err(DetailedError {
                summary: format!("node/{} was not drained:", self.node),
                details: all.to_vec(),
            }
            .into()),
        }
    }

    async fn empty(&self, drain: &mut Drain<'_>, mut node_pods: Vec<NodePod>) -> Outcome {
        let (began, mut shown) = (Instant::now(), BTreeMap::<String, (String, String)>::new());
        // As with kubectl, a pod that arrives later has tolerated the cordon, and is not chased.
        let first: Vec<_> = node_pods
            .iter()
            .filter(|it| !matches!(it.action, DrainAction::Ignored(_)))
            .map(|it| it.pod.uid.clone())
            .collect();
        loop {
            node_pods.retain(|it| first.contains(&it.pod.uid));
            for (_, (pod, _)) in shown.extract_if(.., |uid, _| node_pods.iter().all(|it| it.pod.uid != *uid))
            {
                print_line(format_args!("{pod} is gone"))?;
            }
            if node_pods.is_empty() {
                print_line(format_args!("node/{} drained", self.node))?;
                return exit(true);
            }
            for node_pod in &node_pods {
                let (action, why) = describe(&node_pod.action);
                let waiting = match drain.act(node_pod).await {
                    Err(error) if error.is_permanent() => return Err(error.into()),
                    outcome => outcome.unwrap_or_else(|error| Some(error.to_string())),
                };
                let line = [action.to_owned(), why]
                    .into_iter()
                    .chain(waiting)
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<_>>()
                    .join(": ");
                if shown
                    .insert(node_pod.pod.uid.clone(), (target(node_pod), line.clone()))
                    .is_none_or(|(_, before)| before != line)
                {
                    print_line(format_args!("{}: {line}", target(node_pod)))?;
                }
            }
            if began.elapsed() >= self.timeout {
                let left: Vec<_> = shown.values().map(|(pod, line)| format!("{pod}: {line}")).collect();
                return Err(DetailedError {
                    summary: format!("timed out, and node/{} still has:", self.node),
                    details: left,
                }
                .into());
            }
            sleep((began.elapsed() / 20).clamp(Duration::from_millis(500), Duration::from_secs(5))).await;
            match drain.plan().await {
                Ok(again) => node_pods = again,
                Err(error) if error.is_permanent() => return Err(error.into()),
                Err(error) => warn(error),
            }
        }
    }
}

fn target(node_pod: &NodePod) -> String {
    format!("pod/{} in {}", node_pod.pod.name, node_pod.namespace)
}

fn forbidden(node_pods: &[NodePod]) -> Vec<String> {
    node_pods
        .iter()
        .filter(|it| matches!(it.action, DrainAction::Forbidden(_)))
        .map(|it| format!("{}: {}", target(it), describe(&it.action).1))
        .collect()
}

fn describe(action: &DrainAction) -> (&'static str, String) {
    match action {
        DrainAction::Ignored(why) => ("ignore", (*why).into()),
        DrainAction::Forbidden(why) => ("block", (*why).into()),
        DrainAction::Going => ("terminating", String::new()),
        DrainAction::Evict(why) => ("evict", why.clone().unwrap_or_default()),
        DrainAction::Surge(workload) => ("surge", workload.id.to_string()),
        DrainAction::Rolling(why) => ("wait for its rollout", why.clone().unwrap_or_default()),
        DrainAction::Held(why) => ("leave", why.clone()),
    }
}

fn table(node_pods: &[NodePod]) -> String {
    let mut table = Table::new(true, &["POD", "ACTION", "WHY"]);
    for node_pod in node_pods {
        let (action, why) = describe(&node_pod.action);
        table.row(&node_pod.namespace, &[&node_pod.pod.name, action, &why]);
    }
    table.finish()
}
