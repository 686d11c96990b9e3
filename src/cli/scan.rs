//! `freshen scan`.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Failure, Outcome,
    connection::ClusterArgs,
    exit,
    output::{Identity, OutputArgs, Table, say, warn},
    selection::{SelectionArgs, warn_of_refusals},
};
use crate::{
    cluster::Cluster,
    model::{KeyFilter, Reason, Time, join_truncated},
    view::{Scan, Selection, Written, scan},
};

/// Show what freshen would track in every workload, and which pods are possibly stale already
#[derive(clap::Args)]
#[command(
    after_help = "It needs no operator and no opt-in, and writes nothing. A pod is possibly stale if it began before \
    one of its sources was last written.\n\nExample:\n  freshen scan -A && freshen restart --stale -n shop --dry-run"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    identity: Identity,
    tracked: bool,
    possibly_stale: bool,
    /// Whether every source and the pods could be read.
    complete: bool,
    pods: Option<usize>,
    possibly_stale_pods: BTreeSet<String>,
    /// Set while the operator has a change pending, under way or failed for the workload.
    reason: Option<Reason>,
    sources: Vec<Source>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    kind: &'static str,
    name: String,
    /// `None` for all keys.
    keys: Option<BTreeSet<String>>,
    last_written: Option<Time>,
    possibly_stale: bool,
    #[serde(skip)]
    target: String,
}

pub struct Scanned {
    pub scans: Vec<Scan>,
    /// The caller may list every selected kind, the pods and the sources.
    pub is_complete: bool,
}

/// Scans the selected workloads, and warns of what the caller may not read.
pub async fn scan_selection(cluster: &Cluster, selection: &Selection) -> Result<Scanned, Failure> {
    let selected = selection.clone().without_pods().read(cluster).await?;
    warn_of_refusals(&selected);
    let mut scans = scan(cluster, selected.workloads).await?;
    scans.retain(|scan| {
        selection.admits(&scan.report.workload, |name| scan.sources.iter().any(|it| it.name == *name))
    });

    if scans.is_empty()
        && let Some(missing) = selection.missing_object(cluster).await
    {
        return Err(missing.into());
    }

    let unknown: BTreeSet<_> = scans.iter().flat_map(Scan::forbidden_sources).collect();
    if !unknown.is_empty() {
        warn(format_args!("you may not list {}, so pods may be stale unnoticed", join_truncated(&unknown)));
    }
    let has_all_pods = scans.iter().all(|scan| scan.pods.is_some());
    if !has_all_pods {
        warn("you may not list pods, so none can be judged");
    }
    let is_complete = selected.refused.is_empty() && unknown.is_empty() && has_all_pods;
    Ok(Scanned { scans, is_complete })
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        let (cluster, selection) = self.selection.open(cluster).await?;
        let rows: Vec<_> = scan_selection(&cluster, &selection).await?.scans.iter().map(Row::new).collect();
        self.output.print(&rows, || self.table(&rows))?;
        if rows.is_empty() {
            say("no workload was found");
        } else if self.output.is_for_people()
            && rows.iter().any(|row| row.possibly_stale && row.reason.is_none())
        {
            say(
                "An edit of a label can also cause this. freshen restart --stale renews the pods that are possibly stale.",
            );
        }
        exit(true)
    }

    fn table(&self, rows: &[Row]) -> String {
        let headings = ["WORKLOAD", "TRACKED", "SOURCES", "PODS"];
        let mut table =
            Table::new(self.selection.all_namespaces, if rows.is_empty() { &[] } else { &headings });
        for row in rows {
            let tracked = if row.tracked { "yes" } else { "no" };
            let sources = join_truncated(row.sources.iter().map(|source| &source.target));
            table.row(&row.identity.namespace, &[&row.identity.target, tracked, &sources, &row.finding()]);
        }
        table.finish()
    }
}

impl Row {
    fn new(scan: &Scan) -> Row {
        let sources = scan.sources.iter().map(|source| Source {
            kind: source.name.kind.kind(),
            name: source.name.name.to_string(),
            keys: match &source.keys {
                KeyFilter::Only(keys) => Some(keys.clone()),
                KeyFilter::Except(_) => None,
            },
            last_written: if let Written::At(time) = source.written { Some(time) } else { None },
            possibly_stale: !source.earlier_pods.is_empty(),
            target: source.name.to_string(),
        });
        Row {
            identity: Identity::from(&scan.report.workload.id),
            tracked: scan.report.status.is_some(),
            possibly_stale: scan.is_possibly_stale(),
            complete: scan.pods.is_some()
                && scan.sources.iter().all(|source| source.written != Written::Unknown),
            pods: scan.pods,
            possibly_stale_pods: scan.sources.iter().flat_map(|source| source.earlier_pods.clone()).collect(),
            reason: scan.operator_status().map(|status| status.reason),
            sources: sources.collect(),
        }
    }

    fn finding(&self) -> String {
        if self.sources.is_empty() || self.pods == Some(0) {
            return String::new();
        }
        if !self.possibly_stale {
            return if self.complete { "all started after the last edit" } else { "cannot tell" }.into();
        }
        let later = self.sources.iter().filter(|source| source.possibly_stale);
        let later = later.map(|source| {
            format!("{} was written at {}", source.target, source.last_written.unwrap_or_default())
        });
        let (stale, pods) = (self.possibly_stale_pods.len(), self.pods.unwrap_or_default());
        let status = self.reason.map(|reason| format!("; the workload is {} ({reason})", reason.state()));
        format!("{stale} of {pods} possibly stale: {}{}", join_truncated(later), status.unwrap_or_default())
    }
}
