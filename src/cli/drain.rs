//! `freshen drain`.

use std::{collections::BTreeMap, io, time::Duration};

use serde::de::IgnoredAny;
use tokio::time::sleep;

use super::{
    Outcome,
    connection::{ClusterArgs, name},
    exit,
    live::{LiveRow, LiveView},
    output::{DetailedError, Table, print_line, print_table, warn},
    switch::Switch,
};
use crate::{
    cluster::Collection,
    execute::{Drain, DrainAction, DrainOptions, NodePod},
    model::State,
};

/// Empty a node, surging the workloads whose budget blocks eviction or that have one replica
#[derive(clap::Args)]
#[command(
    after_help = "It needs no operator and no annotation. Running it again goes on from where it stopped.\n\n\
    Example:\n  freshen drain node-1 --ignore-daemonsets --timeout 10m"
)]
pub struct Args {
    /// NAME or node/NAME
    #[arg(value_parser = parse_node)]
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

    /// Evict serving pods even if their successors could not start, as when a change is halted
    #[arg(long, switch = false)]
    ignore_holds: bool,

    /// Only pods with these labels
    #[arg(long, value_name = "SELECTOR")]
    pod_selector: Option<String>,

    /// The seconds that an evicted pod gets to end; if negative, its own setting
    #[arg(long, default_value = "-1", value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: i64,

    /// Do not wait for a pod whose deletion is overdue by this many seconds; 0 to wait for all
    #[arg(long, default_value = "0", value_name = "SECONDS")]
    skip_wait_for_delete_timeout: u64,

    /// Exit 1 after this long; 0s for never. A pod is evicted if its surge takes half this long, or five minutes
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

fn parse_node(text: &str) -> Result<String, &'static str> {
    name(["node/", "nodes/", "no/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text))
}

impl Args {
    pub async fn run(self, args: &ClusterArgs) -> Outcome {
        let cluster = args.open().await?;
        let mut drain = Drain::new(&cluster, args.kinds()?, self.options());
        if self.dry_run != DryRun::None {
            // A node that does not exist has no pods either, and must not pass for an empty one.
            let IgnoredAny = cluster.get(&Collection::nodes(), &self.node).await?;
            let node_pods = drain.plan().await?;
            print_table(&table(&node_pods))?;
            return exit(needed_flags(&node_pods).is_empty());
        }

        drain.cordon().await?;
        print_line(format_args!("node/{} cordoned", self.node))?;
        let node_pods = drain.plan().await?;
        let details = needed_flags(&node_pods);
        if !details.is_empty() {
            return self.not_drained(details);
        }
        self.move_pods(&mut drain, node_pods).await
    }

    fn options(&self) -> DrainOptions {
        let skip_seconds = self.skip_wait_for_delete_timeout;
        DrainOptions {
            node: self.node.clone(),
            pod_selector: self.pod_selector.clone(),
            ignore_daemonsets: self.ignore_daemonsets,
            delete_emptydir_data: self.delete_emptydir_data,
            force: self.force,
            ignore_holds: self.ignore_holds,
            grace_seconds: self.grace_period.try_into().ok(),
            skip_wait_for_delete: (skip_seconds > 0).then(|| Duration::from_secs(skip_seconds)),
            timeout: self.timeout,
        }
    }

    /// Acts on every pod, round after round, until all are gone.
    async fn move_pods(&self, drain: &mut Drain<'_>, mut node_pods: Vec<NodePod>) -> Outcome {
        let mut remaining = Remaining::new(&node_pods);
        let mut view = LiveView::on_terminal();
        let bars = bars_for(&node_pods);
        loop {
            remaining.drop_departed(&node_pods)?;
            if let Some(view) = &mut view {
                view.show(&format!("node/{}", self.node), &live_rows(&bars, &remaining, &node_pods));
            }
            if remaining.is_empty() {
                print_line(format_args!("node/{} drained", self.node))?;
                return exit(true);
            }

            let mut failures = Vec::new();
            for node_pod in &node_pods {
                if !remaining.contains(node_pod) {
                    continue;
                }
                match drain.act(node_pod).await {
                    Ok(refusal) => remaining.report(node_pod, refusal)?,
                    // As with kubectl, the other pods are still evicted.
                    Err(error) if error.is_permanent() => {
                        failures.push(format!("{}: {error}", label(node_pod)))
                    }
                    Err(error) => remaining.report(node_pod, Some(error.to_string()))?,
                }
            }
            if !failures.is_empty() {
                return self.not_drained(failures);
            }
            if drain.has_timed_out() {
                let summary = format!("timed out, and node/{} still has:", self.node);
                return Err(DetailedError { summary, details: remaining.lines() }.into());
            }

            sleep(drain.poll_interval()).await;
            match drain.plan().await {
                Ok(planned) => node_pods = planned,
                Err(error) if error.is_permanent() => return Err(error.into()),
                Err(error) => warn(error),
            }
        }
    }

    fn not_drained(&self, details: Vec<String>) -> Outcome {
        Err(DetailedError { summary: format!("node/{} was not drained:", self.node), details }.into())
    }
}

/// The pods that the drain still waits for, by UID. As with kubectl, these are only the ones that were
/// there at the start: a pod that arrives later tolerates the cordon, and would only come back.
struct Remaining(BTreeMap<String, RemainingPod>);

struct RemainingPod {
    label: String,
    /// What was last printed about the pod.
    line: String,
}

impl Remaining {
    fn new(node_pods: &[NodePod]) -> Remaining {
        let to_move = node_pods.iter().filter(|node_pod| !matches!(node_pod.action, DrainAction::Ignore(_)));
        let entry = |node_pod: &NodePod| {
            (node_pod.pod.uid.clone(), RemainingPod { label: label(node_pod), line: String::new() })
        };
        Remaining(to_move.map(entry).collect())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn contains(&self, node_pod: &NodePod) -> bool {
        self.0.contains_key(&node_pod.pod.uid)
    }

    /// Stops waiting for the pods that are gone, or are ignored by now, and says so.
    fn drop_departed(&mut self, node_pods: &[NodePod]) -> io::Result<()> {
        for (uid, pod) in std::mem::take(&mut self.0) {
            match node_pods.iter().find(|node_pod| node_pod.pod.uid == uid).map(|node_pod| &node_pod.action) {
                None => {
                    print_line(format_args!("{} is gone", pod.label))?;
                }
                Some(DrainAction::Ignore(why)) => {
                    print_line(format_args!("{}: ignore: {why}", pod.label))?;
                }
                Some(_) => {
                    self.0.insert(uid, pod);
                }
            }
        }
        Ok(())
    }

    /// Prints what is happening to a pod, unless that is the same as in the last round.
    fn report(&mut self, node_pod: &NodePod, refusal: Option<String>) -> io::Result<()> {
        let Some(pod) = self.0.get_mut(&node_pod.pod.uid) else { return Ok(()) };
        let (verb, why) = describe(&node_pod.action);
        let mut line = format!("{}: {verb}", pod.label);
        for part in why.into_iter().chain(refusal) {
            line = format!("{line}: {part}");
        }
        if line != pod.line {
            print_line(&line)?;
            pod.line = line;
        }
        Ok(())
    }

    fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.0.values().map(|pod| pod.line.clone()).collect();
        lines.sort();
        lines
    }
}

/// The UIDs of the pods to move, by the row of the live view for their controller.
fn bars_for(node_pods: &[NodePod]) -> BTreeMap<String, Vec<String>> {
    let mut bars = BTreeMap::<_, Vec<_>>::new();
    for node_pod in node_pods.iter().filter(|node_pod| !matches!(node_pod.action, DrainAction::Ignore(_))) {
        bars.entry(format!("{} in {}", node_pod.owner, node_pod.namespace))
            .or_default()
            .push(node_pod.pod.uid.clone());
    }
    bars
}

fn live_rows(
    bars: &BTreeMap<String, Vec<String>>,
    remaining: &Remaining,
    node_pods: &[NodePod],
) -> Vec<LiveRow> {
    let mut rows = Vec::new();
    for (label, uids) in bars {
        let mut row = LiveRow::new(label.clone(), uids.len().try_into().unwrap_or(u32::MAX));
        let left: Vec<_> =
            node_pods.iter().filter(|it| uids.contains(&it.pod.uid) && remaining.contains(it)).collect();
        row.done = row.total.saturating_sub(left.len().try_into().unwrap_or(u32::MAX));
        row.state = match left.first().map(|node_pod| &node_pod.action) {
            None => State::Fresh,
            Some(DrainAction::Keep(_)) => State::Held,
            Some(_) => State::Rolling,
        };
        row.note = left.first().map_or("moved", |node_pod| describe(&node_pod.action).0).into();
        rows.push(row);
    }
    rows
}

fn label(node_pod: &NodePod) -> String {
    format!("pod/{} in {}", node_pod.pod.name, node_pod.namespace)
}

/// A line for each pod that keeps the drain from starting until the user gives a flag.
fn needed_flags(node_pods: &[NodePod]) -> Vec<String> {
    let mut lines = Vec::new();
    for node_pod in node_pods {
        if let DrainAction::NeedsFlag(why) = node_pod.action {
            lines.push(format!("{}: {why}", label(node_pod)));
        }
    }
    lines
}

/// An action's verb, and its reason if it has one.
fn describe(action: &DrainAction) -> (&'static str, Option<String>) {
    match action {
        DrainAction::Ignore(why) => ("ignore", Some(why.to_string())),
        DrainAction::NeedsFlag(why) => ("block", Some(why.to_string())),
        DrainAction::Terminating => ("terminating", None),
        DrainAction::Evict(why) => ("evict", why.clone()),
        DrainAction::Surge(workload) => ("surge", Some(workload.id.to_string())),
        DrainAction::AwaitRollout => ("wait for its rollout", None),
        DrainAction::Retry(why) => ("retry", Some(why.clone())),
        DrainAction::Keep(why) => ("leave", Some(format!("{why} (--ignore-holds evicts it anyway)"))),
    }
}

fn table(node_pods: &[NodePod]) -> String {
    let mut table = Table::new(true, &["POD", "ACTION", "WHY"]);
    for node_pod in node_pods {
        let (verb, why) = describe(&node_pod.action);
        table.row(&node_pod.namespace, &[&node_pod.pod.name, verb, &why.unwrap_or_default()]);
    }
    table.finish()
}
