//! `freshen wait`.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Failure, Outcome,
    applied::{Applied, live_source},
    connection::ClusterArgs,
    exit,
    files::{FileArgs, FileEntry},
    live::{LiveRow, LiveView},
    output::{OutputArgs, print_line, warn},
    selection::{ReportReader, SelectionArgs, poll_interval, untracked},
    status::Row,
};
use crate::{
    cluster::{Cluster, Error, allowed},
    model::{Reason, SourceRef, State, WorkloadId, join_truncated, parse_duration},
    view::{Selection, Target, WorkloadReport, count_pods},
};

/// Wait until the pods run the current values
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kubectl apply -f config.yaml && freshen wait -f config.yaml --timeout 10m"
)]
#[command(mut_arg("files", |files| files.conflicts_with_all(["targets", "all_namespaces"])))]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    files: FileArgs,

    /// Exit 1 after this long; 0s checks once, without waiting
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,

    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        let (cluster, selection) = self.selection.open(cluster).await?;
        let selections = if self.files.files.is_empty() {
            vec![selection]
        } else {
            let objects = self.files.read(cluster.default_namespace())?;
            let selections = selections_for(&objects, &selection)?;
            warn_of_unapplied_sources(&cluster, objects).await?;
            selections
        };
        let mut readers: Vec<_> = selections.into_iter().map(|it| ReportReader::new(&cluster, it)).collect();
        let (reports, failure) = self.wait(&cluster, &mut readers).await?;
        let rows: Vec<_> = reports.iter().filter_map(Row::new).collect();
        self.output.print(&rows, String::new)?;
        match failure {
            Some(reason) => Err(reason.into()),
            None => exit(true),
        }
    }

    async fn look(&self, readers: &mut [ReportReader<'_>]) -> Result<Vec<WorkloadReport>, Error> {
        let mut reports = Vec::new();
        for reader in readers {
            // Only a person reads the reasons of a wait, which take a look at the other workloads.
            let mut found = if self.output.is_for_people() {
                reader.look_with_order().await?.0
            } else {
                reader.look().await?
            };
            let warnings = std::mem::take(&mut reader.untracked_readers);
            reader.say_once(warnings);
            // A folder of manifests has workloads of all sorts, and no one has named these.
            if !self.files.files.is_empty() {
                found.retain(|report| report.status.is_some());
            }
            let asked_for = reader.selection.sources();
            if let Some(secret) =
                found.iter().flat_map(|report| &report.from_record).find(|name| asked_for.contains(name))
            {
                let cause =
                    "you may not read it, and so cannot tell whether the operator has seen its last edit"
                        .into();
                return Err(Error::Failed { action: format!("wait for {secret}"), cause });
            }
            reports.append(&mut found);
        }
        Ok(reports)
    }

    /// Returns the last reports, and why the wait has failed if it has.
    async fn wait(
        &self,
        cluster: &Cluster,
        readers: &mut [ReportReader<'_>],
    ) -> Result<(Vec<WorkloadReport>, Option<String>), Failure> {
        let deadline = Instant::now() + self.timeout;
        let mut view = if self.output.is_for_people() { LiveView::on_terminal() } else { None };
        let mut shown = BTreeMap::new();
        let mut last_error = None;
        let mut look_took = Duration::ZERO;
        let mut reports = self.look(readers).await?;
        loop {
            if reports.is_empty() {
                return Err(
                    join_truncated(join_all(readers.iter().map(ReportReader::nothing_found)).await).into()
                );
            }
            if let Some(view) = &mut view {
                // The counts only draw the bars, so the wait goes on without them.
                let counts = count_pods(cluster, &reports).await.unwrap_or_default();
                let shows_namespace = self.selection.all_namespaces || readers.len() > 1;
                let rows = reports
                    .iter()
                    .filter_map(|it| LiveRow::of(it, counts.get(&it.workload.id)?, shows_namespace));
                view.show("workloads", &rows.collect::<Vec<_>>());
            } else if self.output.is_for_people() {
                print_changed_lines(&reports, &mut shown)?;
            }
            let left: Vec<_> = reports.iter().filter(|report| !report.has_landed()).collect();
            let Some(first) = left.first() else { return Ok((reports, None)) };
            if let Some(stuck) = left.iter().find(|report| needs_a_person(report)) {
                let failure = describe(stuck);
                return Ok((reports, Some(failure)));
            }
            if Instant::now() >= deadline {
                let error = last_error.map(|error| format!("; {error}")).unwrap_or_default();
                let failure = format!(
                    "timed out with {} of {} not fresh: {}{error}",
                    left.len(),
                    reports.len(),
                    describe(first)
                );
                return Ok((reports, Some(failure)));
            }

            sleep_until(deadline.min(Instant::now() + poll_interval(look_took))).await;
            let began = Instant::now();
            // The last look gets a second, even though the deadline has come.
            match timeout_at(deadline.max(began + Duration::from_secs(1)), self.look(readers)).await {
                Ok(Ok(latest)) => {
                    reports = latest;
                    last_error = None;
                }
                Ok(Err(error)) if error.is_permanent() => return Err(error.into()),
                Ok(Err(error)) => last_error = Some(error),
                Err(_elapsed) => {}
            }
            look_took = began.elapsed();
        }
    }
}

/// The workloads in the files and the readers of the sources in them, for each namespace.
fn selections_for(objects: &[FileEntry], base: &Selection) -> Result<Vec<Selection>, Failure> {
    let mut targets = BTreeMap::<_, Vec<_>>::new();
    for object in objects {
        if let Some(source) = object.entry.source_id() {
            let target = Target::Source(SourceRef::local(source.kind, &source.name));
            targets.entry(source.namespace.to_string()).or_default().push(target);
        } else if let Some(workload) =
            object.entry.workload(&base.kinds).map_err(|error| object.locate(error))?
            && workload.rollout.replacement.has_lasting_pods()
        {
            let id = &workload.id;
            targets.entry(id.namespace.clone()).or_default().push(Target::Workload(id.kind, id.name.clone()));
        }
    }
    if targets.is_empty() {
        return Err("the files hold no ConfigMap, Secret or workload to wait for".into());
    }
    let selection = |(namespace, targets)| Selection { namespace: Some(namespace), targets, ..base.clone() };
    Ok(targets.into_iter().map(selection).collect())
}

/// Pods that are fresh on the live values say nothing about a file that a pipeline has failed to apply.
async fn warn_of_unapplied_sources(cluster: &Cluster, objects: Vec<FileEntry>) -> Result<(), Failure> {
    for object in objects {
        let Some(id) = object.entry.source_id() else { continue };
        let Some(live) = allowed(live_source(cluster, &id).await)? else { continue };
        let Applied { id, object, changed_keys, .. } = Applied::over(live, id, object)?;
        if !changed_keys.is_empty() {
            warn(format_args!(
                "applying {} would still change {} ({}) in {}; check that the file was applied",
                object.file,
                object.entry,
                join_truncated(&changed_keys),
                id.namespace
            ));
        }
    }
    Ok(())
}

fn print_changed_lines(
    reports: &[WorkloadReport],
    shown: &mut BTreeMap<WorkloadId, String>,
) -> std::io::Result<()> {
    for report in reports.iter().filter(|report| report.status.is_some()) {
        let line = describe(report);
        if shown.get(&report.workload.id) != Some(&line) {
            print_line(&line)?;
            shown.insert(report.workload.id.clone(), line);
        }
    }
    Ok(())
}

/// Whether waiting any longer is of no use.
fn needs_a_person(report: &WorkloadReport) -> bool {
    let Some(status) = &report.status else { return true };
    match status.reason {
        Reason::Undone | Reason::RolledBack | Reason::Halted => true,
        Reason::Invalid => status.until.is_none(),
        // The pods have the current values, but some other rollout of the workload has failed.
        Reason::UpToDate => report.workload.rollout.controller_failed,
        _ => matches!(status.state(), State::Failed | State::Unknown),
    }
}

fn describe(report: &WorkloadReport) -> String {
    let id = &report.workload.id;
    let rollout = report.workload.rollout;
    let Some(status) = &report.status else { return untracked(report) };
    let pods =
        format!("{} of {} pods updated, {} available", rollout.updated, rollout.desired, rollout.available);
    let what = match status.state() {
        State::Fresh if report.has_landed() => match report.dead_node_warning() {
            Some(warning) => format!("fresh: {}", warning.message),
            None => "fresh".into(),
        },
        State::Fresh if rollout.controller_failed => {
            format!("failed: its rollout passed its progress deadline ({pods})")
        }
        State::Fresh => format!("rolling ({pods})"),
        State::Rolling if status.reason == Reason::Baking => format!("baking: {}", status.message),
        State::Rolling => format!("rolling: {} ({pods})", status.message),
        state => format!("{state} ({}): {}", status.reason, status.message),
    };
    format!("{id} in {}: {what}", id.namespace)
}
