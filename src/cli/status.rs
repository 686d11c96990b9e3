//! `freshen status`.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    output::{Format, Identity, OutputArgs, Table, age, print_line, say, warn},
    selection::{ReportReader, SelectionArgs, poll_interval, untracked},
};
use crate::{
    decide::Drift,
    model::{Reason, State, Time, join_truncated},
    view::WorkloadReport,
};

/// Show which tracked workloads are fresh, and why the others are not
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  freshen status -A --check    # exit 1 unless every tracked workload is fresh"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,

    /// Exit 1 unless there are tracked workloads and all are fresh
    #[arg(long, conflicts_with = "watch")]
    check: bool,

    /// Go on, and print each row that changes
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub identity: Identity,
    pub state: State,
    pub reason: Reason,
    pub message: String,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub changes: Vec<Changed>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Changed {
    kind: &'static str,
    name: String,
    keys: Vec<String>,
    #[serde(skip)]
    pub text: String,
}

impl From<&Drift> for Changed {
    fn from(drift: &Drift) -> Changed {
        let keys = drift.keys.clone().unwrap_or_default();
        Changed {
            kind: drift.source.kind.kind(),
            name: drift.source.name.clone(),
            keys,
            text: drift.to_string(),
        }
    }
}

impl Row {
    /// `None` if the workload is not tracked.
    pub fn new(report: &WorkloadReport) -> Option<Row> {
        let status = report.status.clone()?;
        Some(Row {
            identity: Identity::from(&report.workload.id),
            state: status.state(),
            reason: status.reason,
            message: status.message,
            since: status.since,
            until: status.until,
            changes: report.change.iter().flat_map(|change| &change.drifts).map(Changed::from).collect(),
        })
    }
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        let (cluster, selection) = self.selection.open(cluster).await?;
        let mut reader = ReportReader::new(&cluster, selection);
        let began = Instant::now();
        let reports = reader.look().await?;
        let rows: Vec<_> = reports.iter().filter_map(Row::new).collect();
        for report in reports.iter().filter(|report| report.status.is_none()) {
            say(untracked(report));
        }
        if reports.is_empty() {
            say(reader.nothing_found());
        }
        let is_output_open = self.output.print(&rows, || self.table(&rows, true, cluster.now()))?;
        if self.watch && is_output_open {
            return self.follow(reader, rows, began.elapsed()).await;
        }
        let all_tracked = rows.len() == reports.len();
        let all_fresh = !rows.is_empty() && rows.iter().all(|row| row.state == State::Fresh);
        exit(all_tracked && (all_fresh || !self.check))
    }

    /// Prints each row that changes, until the output is closed.
    async fn follow(
        &self,
        mut reader: ReportReader<'_>,
        mut shown: Vec<Row>,
        mut look_took: Duration,
    ) -> Outcome {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(poll_interval(look_took)).await;
            let began = Instant::now();
            let result = reader.look().await;
            look_took = began.elapsed();
            let rows: Vec<_> = match result {
                Ok(reports) => reports.iter().filter_map(Row::new).collect(),
                Err(error) if error.is_permanent() => return Err(error.into()),
                Err(error) => {
                    if !is_failing {
                        warn(error);
                    }
                    is_failing = true;
                    continue;
                }
            };
            is_failing = false;

            let changed: Vec<_> = rows.iter().filter(|row| !shown.contains(row)).cloned().collect();
            if !changed.is_empty() {
                if self.output.output == Some(Format::Yaml) {
                    print_line("---")?;
                }
                let table = || self.table(&changed, shown.is_empty(), reader.cluster.now());
                if !self.output.print(&changed, table)? {
                    return exit(true);
                }
            }
            shown = rows;
        }
    }

    fn table(&self, rows: &[Row], with_headings: bool, now: Time) -> String {
        let columns = if self.output.is_wide() { 6 } else { 5 };
        let headings = &["WORKLOAD", "STATE", "REASON", "CHANGED", "SINCE", "MESSAGE"][..columns];
        let mut table = Table::new(
            self.selection.all_namespaces,
            if with_headings && !rows.is_empty() { headings } else { &[] },
        );
        for row in rows {
            let changed = match row.reason {
                Reason::Restarting => row.message.clone(),
                _ => join_truncated(row.changes.iter().map(|changed| &changed.text)),
            };
            let since = row.since.map(|since| age(since, now)).unwrap_or_default();
            let cells = [
                &row.identity.target,
                &row.state.to_string(),
                &row.reason.to_string(),
                &changed,
                &since,
                &row.message,
            ];
            table.row(&row.identity.namespace, &cells[..columns]);
        }
        table.finish()
    }
}
