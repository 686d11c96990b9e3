//! `freshen history`.

use serde::Serialize;

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    output::{Identity, OutputArgs, Table, say},
    selection::{ReportReader, SelectionArgs, untracked},
};
use crate::{
    model::{Pause, State, Time, parse_duration},
    state::{HistoryAction, HistoryEntry, HistoryResult},
    view::WorkloadReport,
};

/// List the last changes: what was edited, who wrote it, what freshen did, and how that ended
#[derive(clap::Args)]
#[command(
    after_help = "A workload's record keeps its last five changes. The operator's log has them all.\n\n\
    Example:\n  freshen history -A --since 2h"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,

    /// Show only the changes since then: a duration such as 2h, a date, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = Since::parse)]
    since: Option<Since>,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone, Copy)]
enum Since {
    Ago(std::time::Duration),
    Time(Time),
}

impl Since {
    fn parse(text: &str) -> Result<Since, &'static str> {
        let since = parse_duration(text).ok().map(Since::Ago).or(Pause::parse_end(text).map(Since::Time));
        since.ok_or("write a duration such as 2h, a date, or a time such as 2027-01-04T09:00:00Z")
    }
}

/// One change to one workload, as `history` and `explain` show it.
#[derive(Serialize)]
pub struct Happening {
    pub time: Time,
    changes: Vec<Edited>,
    /// `None` if freshen has done nothing for it.
    action: Option<HistoryAction>,
    began: Option<Time>,
    /// While the change has not ended, this is the workload's state.
    result: Option<HistoryResult>,
    detail: Option<String>,
    #[serde(skip)]
    entry: HistoryEntry,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Edited {
    kind: &'static str,
    name: String,
    keys: Vec<String>,
    more_keys: usize,
    managers: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    happening: Happening,
}

impl Happening {
    /// The workload's changes, the earliest first.
    pub fn all_of(report: &WorkloadReport) -> Vec<Happening> {
        let entries = report.history();
        let last_by_hand =
            entries.iter().rposition(|entry| entry.action == Some(HistoryAction::RestartByHand));
        let mut all = Vec::new();
        for (position, entry) in entries.iter().enumerate() {
            let mut happening = Happening::new(entry);
            if entry.result.is_none() && entry.action != Some(HistoryAction::RestartByHand) {
                happening.take_state_of(report);
            } else if last_by_hand == Some(position) && position + 1 == entries.len() {
                happening.result = Some(result_of_rollout(report));
            }
            all.push(happening);
        }
        all
    }

    fn new(entry: &HistoryEntry) -> Happening {
        let edited = entry.edits.iter().map(|edit| Edited {
            kind: edit.source.kind.kind(),
            name: edit.source.name.to_string(),
            keys: edit.keys.clone(),
            more_keys: edit.more.unwrap_or_default(),
            managers: edit.by.clone(),
        });
        Happening {
            time: entry.at,
            changes: edited.collect(),
            action: entry.action.clone(),
            began: entry.began,
            result: entry.result.clone(),
            detail: entry.detail.clone(),
            entry: entry.clone(),
        }
    }

    fn take_state_of(&mut self, report: &WorkloadReport) {
        let Some(status) = &report.status else { return };
        // The status is about the later change, and this restart goes on meanwhile.
        if self.action.is_some() && report.change.is_some() {
            self.result = Some(HistoryResult::Other(State::Rolling.to_string()));
        } else if status.state() != State::Fresh {
            self.result = Some(HistoryResult::Other(status.state().to_string()));
            self.detail = Some(status.reason.to_string());
        }
    }

    pub fn is_by_hand(&self) -> bool {
        self.action == Some(HistoryAction::RestartByHand)
    }

    fn action_text(&self) -> &str {
        match &self.action {
            None => "none",
            Some(HistoryAction::Restart) => "restarted",
            Some(HistoryAction::Reload) => "reloaded",
            Some(HistoryAction::RestartByHand) => "restarted by hand",
            Some(HistoryAction::Other(action)) => action,
        }
    }

    fn result_text(&self) -> String {
        let result = match &self.result {
            None => return String::new(),
            Some(HistoryResult::Succeeded) => "succeeded",
            Some(HistoryResult::Failed) => "failed",
            Some(HistoryResult::RolledBack) => "rolled back",
            Some(HistoryResult::Undone) => "undone",
            Some(HistoryResult::Superseded) => "superseded",
            Some(HistoryResult::Reverted) => "reverted",
            Some(HistoryResult::Landed) => "landed without a restart",
            Some(HistoryResult::Other(result)) => result,
        };
        let has_ended_a_hold = matches!(
            self.result,
            Some(HistoryResult::Superseded | HistoryResult::Reverted | HistoryResult::Landed)
        );
        match &self.detail {
            Some(reason) if has_ended_a_hold => format!("{result} (it was {reason} until then)"),
            Some(detail) => format!("{result} ({detail})"),
            None => result.into(),
        }
    }

    /// One line for `explain`.
    pub fn describe(&self) -> String {
        let writers = self.entry.writers().join(", ");
        let writers = if writers.is_empty() { writers } else { format!(", written by {writers}") };
        let mut text = format!("{} at {}{writers}", self.entry.describe_edits(), self.time);
        if let Some(began) = self.began {
            text += &format!("; {} at {began}", self.action_text());
        }
        if self.result.is_some() {
            text += &format!("; {}", self.result_text());
        }
        text
    }
}

fn result_of_rollout(report: &WorkloadReport) -> HistoryResult {
    let workload = &report.workload;
    if workload.rollout.controller_failed || workload.progress.as_ref().is_some_and(|it| it.failure.is_some())
    {
        HistoryResult::Failed
    } else if workload.rollout.is_settled() {
        HistoryResult::Succeeded
    } else {
        HistoryResult::Other(State::Rolling.to_string())
    }
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        let (cluster, mut selection) = self.selection.open(cluster).await?;
        selection.follow_pods(&cluster).await?;
        let mut reader = ReportReader::new(&cluster, selection);
        let (reports, _) = reader.look_with_order().await?;
        if reports.is_empty() {
            return Err(reader.nothing_found().await.into());
        }
        let since = match self.since {
            None => Time::default(),
            Some(Since::Ago(duration)) => cluster.now() - duration,
            Some(Since::Time(time)) => time,
        };

        let mut rows = Vec::new();
        for report in &reports {
            if report.status.is_none() {
                say(untracked(report));
            }
            for happening in Happening::all_of(report) {
                let was_edited = |name: &_| happening.entry.edits.iter().any(|edit| edit.source == *name);
                let is_recent = happening.time.max(happening.began.unwrap_or_default()) >= since;
                if is_recent && reader.selection.admits(&report.workload, was_edited) {
                    rows.push(Row { identity: Identity::from(&report.workload.id), happening });
                }
            }
        }
        rows.sort_by_key(|row| row.happening.time);
        if rows.is_empty() {
            say("no change is on record");
        }
        self.output.print(&rows, || self.table(&rows))?;
        exit(reports.iter().all(|report| report.status.is_some()))
    }

    fn table(&self, rows: &[Row]) -> String {
        let headings = ["TIME", "WORKLOAD", "CHANGED", "WRITTEN BY", "ACTION", "RESULT"];
        let mut table =
            Table::new(self.selection.all_namespaces, if rows.is_empty() { &[] } else { &headings });
        for Row { identity, happening } in rows {
            let cells = [
                happening.time.to_string(),
                identity.target.clone(),
                happening.entry.describe_edits(),
                happening.entry.writers().join(", "),
                happening.action_text().into(),
                happening.result_text(),
            ];
            table.row(&identity.namespace, &cells);
        }
        table.finish()
    }
}
