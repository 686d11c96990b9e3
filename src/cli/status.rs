//! `freshen status`.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    output::{Format, Identity, OutputArgs, Table, age, print_line, say, warn},
    position::{self, Position},
    selection::{ReportReader, SelectionArgs, poll_interval, untracked},
};
use crate::{
    cluster::Error,
    decide::Drift,
    model::{Reason, State, Time, join_truncated},
    view::{ShieldedPods, WorkloadReport, count_shielded},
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
            name: drift.source.name.to_string(),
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

/// A row of `status`. `wait` prints only the [`Row`], and so need not read the neighbours.
#[derive(Clone, PartialEq, Serialize)]
struct OrderedRow {
    #[serde(flatten)]
    row: Row,
    #[serde(flatten)]
    position: Position,
    #[serde(skip_serializing_if = "Option::is_none")]
    shielded: Option<ShieldedPods>,
}

#[derive(Clone, Copy, PartialEq)]
struct Layout {
    has_headings: bool,
    has_order: bool,
    has_shield: bool,
}

async fn read_rows(reader: &mut ReportReader<'_>) -> Result<(Vec<WorkloadReport>, Vec<OrderedRow>), Error> {
    let (reports, waits) = reader.look_with_order().await?;
    let counts = count_shielded(reader.cluster, &reports).await?;
    let mut rows = Vec::new();
    for report in &reports {
        let Some(row) = Row::new(report) else { continue };
        let shielded = counts.get(&report.workload.id).copied();
        rows.push(OrderedRow { row, position: Position::new(report, &waits), shielded });
    }
    Ok((reports, rows))
}

impl Layout {
    fn of(rows: &[OrderedRow], has_headings: bool) -> Layout {
        Layout {
            has_headings,
            has_order: rows.iter().any(|row| row.position.is_worth_showing),
            has_shield: rows.iter().any(|row| row.shielded.is_some()),
        }
    }

    /// Adds the columns that `rows` need, and returns whether there were any.
    fn widen_for(&mut self, rows: &[OrderedRow]) -> bool {
        let needed = Layout::of(rows, self.has_headings);
        let before = *self;
        self.has_order |= needed.has_order;
        self.has_shield |= needed.has_shield;
        *self != before
    }
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        let (cluster, selection) = self.selection.open(cluster).await?;
        let mut reader = ReportReader::new(&cluster, selection);
        let began = Instant::now();
        let (reports, rows) = read_rows(&mut reader).await?;
        for report in reports.iter().filter(|report| report.status.is_none()) {
            say(untracked(report));
        }
        if reports.is_empty() {
            say(reader.nothing_found());
        }
        let layout = Layout::of(&rows, true);
        let is_output_open = self.output.print(&rows, || self.table(&rows, layout, cluster.now()))?;
        if self.watch && is_output_open {
            return self.follow(reader, rows, began.elapsed()).await;
        }
        let all_tracked = rows.len() == reports.len();
        let all_fresh =
            !rows.is_empty() && rows.iter().all(|OrderedRow { row, .. }| row.state == State::Fresh);
        exit(all_tracked && (all_fresh || !self.check))
    }

    /// Prints each row that changes, until the output is closed.
    async fn follow(
        &self,
        mut reader: ReportReader<'_>,
        mut shown: Vec<OrderedRow>,
        mut look_took: Duration,
    ) -> Outcome {
        let mut is_failing = false;
        let mut layout = Layout::of(&shown, false);
        loop {
            tokio::time::sleep(poll_interval(look_took)).await;
            let began = Instant::now();
            let result = read_rows(&mut reader).await;
            look_took = began.elapsed();
            let rows = match result {
                Ok((_, rows)) => rows,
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
                // A column stays once it has appeared, and comes with new headings.
                let gains_columns = layout.widen_for(&changed);
                layout.has_headings = shown.is_empty() || gains_columns;
                let table = || self.table(&changed, layout, reader.cluster.now());
                if !self.output.print(&changed, table)? {
                    return exit(true);
                }
            }
            shown = rows;
        }
    }

    fn table(&self, rows: &[OrderedRow], layout: Layout, now: Time) -> String {
        let mut headings = vec!["WORKLOAD", "STATE", "REASON", "CHANGED", "SINCE"];
        if layout.has_shield {
            headings.push("SHIELDED");
        }
        if layout.has_order {
            headings.extend(position::HEADINGS);
        }
        if self.output.is_wide() {
            headings.push("MESSAGE");
        }
        let mut table = Table::new(
            self.selection.all_namespaces,
            if layout.has_headings && !rows.is_empty() { &headings } else { &[] },
        );
        for OrderedRow { row, position, shielded } in rows {
            let changed = match row.reason {
                Reason::Restarting | Reason::Reloading => row.message.clone(),
                _ => join_truncated(row.changes.iter().map(|changed| &changed.text)),
            };
            let since = row.since.map(|since| age(since, now)).unwrap_or_default();
            let mut cells = vec![
                row.identity.target.clone(),
                row.state.to_string(),
                row.reason.to_string(),
                changed,
                since,
            ];
            if layout.has_shield {
                cells.push(shielded.map(|count| format!("{}/{}", count.pods, count.of)).unwrap_or_default());
            }
            if layout.has_order {
                cells.extend(position.cells());
            }
            if self.output.is_wide() {
                cells.push(row.message.clone());
            }
            table.row(&row.identity.namespace, &cells);
        }
        table.finish()
    }
}
