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
    cluster::Collection,
    model::{Reason, Strategy, annotation},
};

/// Let the pending change, and only that one, past a canary, halt, window, limit, undo or notify
#[derive(clap::Args)]
#[command(after_help = "A workload on notify is approved only by its own name. A pause is never lifted.\n\n\
    Example:\n  freshen approve secret/db -A    # an emergency rotation")]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        self.selection.require("name a workload or a source, as in: freshen approve deployment/web")?;
        let (cluster, selection) = self.selection.open(cluster).await?;
        let mut reader = ReportReader::new(&cluster, selection);
        let judged = reader.look().await?;
        if judged.is_empty() {
            return Err(reader.nothing_found().into());
        }
        let mut all_well = true;
        for it in &judged {
            let (workload, id) = (&it.workload, &it.workload.id);
            let changed = |source: &_| {
                it.change.iter().flat_map(|change| &change.drifts).any(|drift| drift.source == *source)
            };
            let pending = it
                .change
                .as_ref()
                .zip(it.approval.as_ref())
                .filter(|_| reader.selection.admits(workload, changed));
            let outcome = match (&it.status, pending) {
                (None, _) => Err(untracked(it)),
                (Some(status), _) if status.reason == Reason::SourceUnreadable => {
                    Err(format!("{id}: {}", status.message))
                }
                (_, None) => Ok("has no such change pending".to_owned()),
                _ if it.policy.strategy == Strategy::Notify && !reader.selection.names(workload) => {
                    Ok("is left out, as its strategy is notify".into())
                }
                (Some(status), Some((change, approval))) => {
                    let patch = json!({"metadata": {"uid": workload.uid, "annotations": {annotation::APPROVED: approval}}});
                    let patched = cluster
                        .patch(&Collection::workloads(id.kind).within(&*id.namespace), &id.name, &patch)
                        .await;
                    let lasting = status.state().is_stopped() && !status.reason.yields_to_approval();
                    let but = if lasting {
                        format!(", but is still held ({})", status.reason)
                    } else {
                        String::new()
                    };
                    patched
                        .map(|IgnoredAny| format!("is approved for {change}{but}"))
                        .map_err(|error| error.to_string())
                }
            };
            all_well &= outcome.is_ok();
            match outcome {
                Ok(what) => _ = print_line(format_args!("{id} in {} {what}", id.namespace))?,
                Err(why) => say(format_args!("error: {why}")),
            }
        }
        exit(all_well)
    }
}
