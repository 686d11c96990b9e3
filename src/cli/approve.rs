//! `freshen approve`.

use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    output::{print_line, say},
    selection::{ReportReader, SelectionArgs, untracked},
};
use crate::{
    cluster::{Cluster, Collection},
    model::{Reason, State, Strategy, annotation},
    view::{Selection, WorkloadReport},
};

const NOTHING_PENDING: &str = "has no pending change that matches, so there is nothing to approve";

/// Let a held change through; a later edit needs a new approval
#[derive(clap::Args)]
#[command(
    after_help = "An approval skips the order (after and waves), the canary, the window and the limits, and lifts \
    Halted, Invalid, Undone and Notify. A change that was rolled back is tried again. A workload on notify is approved only by \
    its own name. A pause is never lifted.\n\n\
    Example:\n  freshen approve secret/db -A    # an emergency rotation"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        self.selection.require("name a workload or a source, as in: freshen approve deployment/web")?;
        let (cluster, selection) = self.selection.open(cluster).await?;
        let mut reader = ReportReader::new(&cluster, selection);
        let reports = reader.look().await?;
        if reports.is_empty() {
            return Err(reader.nothing_found().await.into());
        }
        let mut all_approved = true;
        for report in &reports {
            let id = &report.workload.id;
            match approve(&cluster, &reader.selection, report).await {
                Ok(outcome) => _ = print_line(format_args!("{id} in {} {outcome}", id.namespace))?,
                Err(why) => {
                    say(format_args!("error: {why}"));
                    all_approved = false;
                }
            }
        }
        exit(all_approved)
    }
}

/// Returns what to say after the workload's name, or the whole of an error.
async fn approve(
    cluster: &Cluster,
    selection: &Selection,
    report: &WorkloadReport,
) -> Result<String, String> {
    let workload = &report.workload;
    let id = &workload.id;
    let Some(status) = &report.status else { return Err(untracked(report)) };
    if status.reason == Reason::SourceUnreadable {
        return Err(format!("{id}: {}", status.message));
    }
    let is_still_held = status.state() == State::Held && !status.reason.yields_to_approval();
    let still_held = || {
        format!(
            "{id} in {} is still held ({}), which no approval lifts: {}",
            id.namespace, status.reason, status.message
        )
    };

    // An approval lets every pending source through, so the caller should be able to see them all.
    if report.has_unread_change() {
        return Err(format!("{id} has a change to a Secret that you may not read, so you cannot approve it"));
    }
    let (Some(change), Some(approval)) = (&report.change, &report.approval) else {
        // The restart has begun, and a partition or a PDB has stopped it part of the way.
        let restart = workload.record.record().and_then(|record| record.restart.as_ref());
        let was_restarted_for = |source: &_| restart.is_some_and(|restart| restart.from.contains_key(source));
        if is_still_held && selection.admits(workload, was_restarted_for) {
            return Err(still_held());
        }
        return Ok(NOTHING_PENDING.into());
    };
    if !selection.admits(workload, |source| change.includes(source)) {
        return Ok(NOTHING_PENDING.into());
    }
    if report.policy.strategy == Strategy::Notify && !selection.names(workload) {
        return Ok("is left out, as its strategy is notify".into());
    }

    let patch = json!({"metadata": {"uid": workload.uid, "annotations": {annotation::APPROVED: approval}}});
    let collection = Collection::workloads(id.kind).within(&*id.namespace);
    let IgnoredAny = cluster.patch(&collection, &id.name, &patch).await.map_err(|error| error.to_string())?;
    if !is_still_held {
        return Ok(format!("is approved for {change}"));
    }
    // During a freeze, approving ahead of its end is just what the caller means to do.
    if status.reason == Reason::Paused {
        return Ok(format!("is approved for {change}, but is still held ({})", status.reason));
    }
    Err(still_held())
}
