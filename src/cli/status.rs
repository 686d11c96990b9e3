//! `freshen status`.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    live::{LiveRow, LiveView},
    output::{Format, Identity, OutputArgs, Table, age, print_line, say, warn},
    position::{self, Position},
    selection::{ReportReader, SelectionArgs, poll_interval, untracked},
};
use crate::{
    cluster::Error,
    decide::Drift,
    model::{Reason, State, Time, join_truncated},
    state::Edit,
    view::{PodCounts, ShieldedPods, WorkloadReport, count_pods},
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

    /// Keep watching: a terminal gets a live view, and a pipe each row that changes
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
    /// The Secrets whose part comes from the record, since the caller may not read them.
    #[serde(rename = "fromRecord", skip_serializing_if = "Vec::is_empty")]
    from_record: Vec<String>,
    /// The change that is pending, being rolled out, or has failed.
    #[serde(skip)]
    change_text: String,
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

impl From<&Edit> for Changed {
    fn from(edit: &Edit) -> Changed {
        let Edit { source, keys, .. } = edit;
        Changed {
            kind: source.kind.kind(),
            name: source.name.to_string(),
            keys: keys.clone(),
            text: edit.to_string(),
        }
    }
}

impl Row {
    /// `None` if the workload is not tracked.
    pub fn new(report: &WorkloadReport) -> Option<Row> {
        let status = report.status.clone()?;
        let mut changes: Vec<_> =
            report.change.iter().flat_map(|change| &change.drifts).map(Changed::from).collect();
        let last_change = report.last_change();
        if report.has_unread_change() {
            let edits = last_change.iter().flat_map(|last| &last.edits);
            changes.extend(edits.filter(|edit| report.from_record.contains(&edit.source)).map(Changed::from));
        }
        let is_about_restart = matches!(status.state(), State::Rolling | State::Failed) && changes.is_empty();
        let change_text = match last_change {
            Some(last) if is_about_restart => last.describe_edits(),
            None if status.reason == Reason::Restarting => status.message.clone(),
            Some(_) | None => join_truncated(changes.iter().map(|changed| &changed.text)),
        };
        Some(Row {
            identity: Identity::from(&report.workload.id),
            state: status.state(),
            reason: status.reason,
            message: status.message,
            since: status.since,
            until: status.until,
            changes,
            from_record: report.from_record.iter().map(ToString::to_string).collect(),
            change_text,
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
    pods: PodCounts,
    /// Whether restarts of the workload are paused, even if none is due.
    paused: bool,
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
    let counts = count_pods(reader.cluster, &reports).await?;
    let mut rows = Vec::new();
    for report in &reports {
        let Some(row) = Row::new(report) else { continue };
        let pods = counts.get(&report.workload.id).copied().unwrap_or_default();
        let (position, paused) = (Position::new(report, &waits), report.pause.is_some());
        rows.push(OrderedRow { row, position, pods, paused, shielded: pods.shielded });
    }
    let tracked = reports.iter().filter(|report| report.status.is_some());
    reader.say_once(tracked.filter_map(|report| Some(format!("note: {}", report.pause.as_ref()?.message))));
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
            say(reader.nothing_found().await);
        }
        if self.watch
            && self.output.output.is_none()
            && let Some(mut view) = LiveView::on_terminal()
        {
            self.draw(&mut view, &reports, &rows);
            return self.follow(reader, Some(view), rows, began.elapsed()).await;
        }
        let layout = Layout::of(&rows, true);
        let is_output_open = self.output.print(&rows, || self.table(&rows, layout, cluster.now()))?;
        if self.watch && is_output_open {
            return self.follow(reader, None, rows, began.elapsed()).await;
        }
        let all_tracked = rows.len() == reports.len();
        let all_fresh =
            !rows.is_empty() && rows.iter().all(|OrderedRow { row, .. }| row.state == State::Fresh);
        exit(all_tracked && (all_fresh || !self.check))
    }

    /// Keeps `view` up to date or, without one, prints each row that changes until the output is closed.
    async fn follow(
        &self,
        mut reader: ReportReader<'_>,
        mut view: Option<LiveView>,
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
            let (reports, rows) = match result {
                Ok(read) => read,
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
            if let Some(view) = &mut view {
                self.draw(view, &reports, &rows);
                continue;
            }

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

    fn draw(&self, view: &mut LiveView, reports: &[WorkloadReport], rows: &[OrderedRow]) {
        let tracked = reports.iter().filter(|report| report.status.is_some()).zip(rows);
        let rows =
            tracked.filter_map(|(report, row)| LiveRow::of(report, &row.pods, self.selection.all_namespaces));
        view.show("tracked workloads", &rows.collect::<Vec<_>>());
    }

    fn table(&self, rows: &[OrderedRow], layout: Layout, now: Time) -> String {
        let mut headings = vec!["WORKLOAD", "STATE", "REASON", "CHANGED", "SINCE", "READY", "UPDATED"];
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
        for OrderedRow { row, position, pods, shielded, .. } in rows {
            let since = row.since.map(|since| age(since, now)).unwrap_or_default();
            let mut cells = vec![
                row.identity.target.clone(),
                row.state.to_string(),
                row.reason.to_string(),
                row.change_text.clone(),
                since,
                format!("{}/{}", pods.ready, pods.desired),
                pods.updated.map(|updated| updated.to_string()).unwrap_or_default(),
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
