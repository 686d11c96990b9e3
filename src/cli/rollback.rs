//! `freshen rollback`.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use serde::de::IgnoredAny;
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep},
};

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    output::{print_line, say, warn},
    selection::{ReportReader, SelectionArgs, untracked},
};
use crate::{
    cluster::{Cluster, Collection, Error},
    decide::rollback_request,
    model::{Reason, WorkloadId, annotation, join_truncated},
    view::{Selection, WorkloadReport},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Return to the last values on which a workload was healthy, without writing to the source
#[derive(clap::Args)]
#[command(
    after_help = "It needs an operator with --shield. The change is then held as RolledBack until the source \
    changes, or freshen approve lets it through.\n\n\
    Example:\n  freshen rollback configmap/app    # every workload whose last change was to it"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Exit 1 unless the operator has begun every rollback after this long; 0s for no limit
    #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = super::timeout)]
    timeout: Duration,
}

enum Request {
    /// The operator has been asked to take these sources back.
    Sent(String),
    /// The workload needs no rollback, for this reason.
    Needless(String),
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        self.selection.require("name a workload or a source, as in: freshen rollback deployment/web")?;
        let (cluster, selection) = self.selection.open(cluster).await?;
        let mut reader = ReportReader::new(&cluster, selection);
        let reports = reader.look().await?;
        if reports.is_empty() {
            return Err(reader.nothing_found().await.into());
        }

        let interruption = Interruption::listen()?;
        let mut all_went_well = true;
        let mut asked = Vec::new();
        for report in &reports {
            let id = &report.workload.id;
            if interruption.has_come() {
                say(format_args!(
                    "error: {id} in {} is not rolled back, since the command was interrupted",
                    id.namespace
                ));
                all_went_well = false;
                continue;
            }
            match request(&cluster, &reader.selection, report).await {
                Ok(Request::Sent(sources)) => asked.push((report, sources)),
                Ok(Request::Needless(why)) => _ = print_line(format_args!("{id} in {} {why}", id.namespace))?,
                Err(why) => {
                    say(format_args!("error: {why}"));
                    all_went_well = false;
                }
            }
        }

        let began = Instant::now();
        let gives_up = || began.elapsed() >= self.timeout || interruption.has_come();
        for (report, sources) in asked {
            let id = &report.workload.id;
            if has_begun(&cluster, report, gives_up).await {
                print_line(format_args!("{id} in {} is returning to the earlier {sources}", id.namespace))?;
                continue;
            }
            // A request that stayed would roll the workload back at some later time, when no one expects it.
            match set_request(&cluster, id, &report.workload.uid, None).await {
                Ok(()) => say(format_args!(
                    "error: the operator has not rolled {id} back, so the request is withdrawn; kubectl events -n {} --for {id} may say why",
                    id.namespace
                )),
                Err(error) => say(format_args!(
                    "error: {error}; remove {} from {id}, or the operator may roll it back later",
                    annotation::ROLLBACK
                )),
            }
            all_went_well = false;
        }
        exit(all_went_well)
    }
}

/// Lets the command withdraw its requests after Ctrl-C or SIGTERM. A second signal ends it at once.
struct Interruption(Arc<AtomicBool>);

impl Interruption {
    fn listen() -> io::Result<Interruption> {
        let has_come = Arc::new(AtomicBool::new(false));
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (mut signals, has_come) = (signal(kind)?, Arc::clone(&has_come));
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    if has_come.swap(true, Ordering::Relaxed) {
                        std::process::exit(1);
                    }
                }
            });
        }
        Ok(Interruption(has_come))
    }

    fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

async fn has_begun(cluster: &Cluster, report: &WorkloadReport, gives_up: impl Fn() -> bool) -> bool {
    let last_restart = report.record.as_ref().and_then(|record| Some(record.restart.as_ref()?.at));
    loop {
        // A read that fails must not end the command, which would leave its requests in place.
        if let Ok(Some(workload)) = cluster.workload(&report.workload.id).await
            && let Some(restart) = workload.record.record().and_then(|record| record.restart.as_ref())
            && Some(restart.at) > last_restart
        {
            return restart.is_rollback;
        }
        if gives_up() {
            return false;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// An error is a whole sentence, which names the workload.
async fn request(
    cluster: &Cluster,
    selection: &Selection,
    report: &WorkloadReport,
) -> Result<Request, String> {
    let workload = &report.workload;
    let id = &workload.id;
    if report.status.is_none() {
        return Err(untracked(report));
    }
    if let Some(status) = report.status.as_ref().filter(|status| status.reason == Reason::RecordDropped) {
        return Err(format!("{id} cannot be rolled back, since {}", status.message));
    }
    let Some(token) = report.record.as_deref().and_then(rollback_request) else {
        return Err(format!(
            "{id} is not shielded, so freshen has no earlier values: run the operator with --shield"
        ));
    };

    // Naming a source takes its present values back. It must not send a reader that lacks them further back.
    let copies = report.last_good_copies();
    let is_pending = |source: &_| report.change.iter().any(|change| change.includes(source));
    let has_taken = |source: &_| copies.iter().any(|copy| copy.source == *source) && !is_pending(source);
    if !selection.admits(workload, has_taken) {
        let why = if selection.admits(workload, is_pending) {
            "it does not run the current values"
        } else {
            "its last change was not to this source"
        };
        return Ok(Request::Needless(format!("is left alone, since {why}")));
    }
    if copies.is_empty() {
        return Err(format!("{id} has no earlier values on which it was healthy"));
    }
    if let Some(pause) = &report.pause {
        return Err(format!("{id} is not rolled back, since {}", pause.message));
    }

    match set_request(cluster, id, &workload.uid, Some(token.to_string())).await {
        Ok(()) => {}
        // The request may be in place, so it has to be awaited and withdrawn like any other.
        Err(error) if error.may_have_been_applied() => warn(error),
        Err(error) => return Err(error.to_string()),
    }
    Ok(Request::Sent(join_truncated(copies.iter().map(|copy| &copy.source))))
}

async fn set_request(
    cluster: &Cluster,
    id: &WorkloadId,
    uid: &str,
    token: Option<String>,
) -> Result<(), Error> {
    let patch = json!({"metadata": {"uid": uid, "annotations": {annotation::ROLLBACK: token}}});
    let collection = Collection::workloads(id.kind).within(&*id.namespace);
    cluster.patch(&collection, &id.name, &patch).await.map(|IgnoredAny| ())
}
