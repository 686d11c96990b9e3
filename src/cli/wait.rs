//! `freshen wait`.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Failure, Outcome,
    connection::ClusterArgs,
    exit,
    output::{OutputArgs, Ticker, print_line},
    selection::{ReportReader, SelectionArgs, poll_interval, untracked},
    status::Row,
};
use crate::{
    model::{Reason, State, WorkloadId, parse_duration},
    view::WorkloadReport,
};

/// Wait until the pods run the current values
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kubectl apply -f config.yaml && freshen wait configmap/app --timeout 10m"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,

    /// Exit 1 after this long; 0s looks once
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,

    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        let (cluster, selection) = self.selection.open(cluster).await?;
        let mut reader = ReportReader::new(&cluster, selection);
        let (reports, failure) = self.wait(&mut reader).await?;
        let rows: Vec<_> = reports.iter().filter_map(Row::new).collect();
        self.output.print(&rows, String::new)?;
        match failure {
            Some(reason) => Err(reason.into()),
            None => exit(true),
        }
    }

    /// Returns the last reports, and why the wait has failed if it has.
    async fn wait(
        &self,
        reader: &mut ReportReader<'_>,
    ) -> Result<(Vec<WorkloadReport>, Option<String>), Failure> {
        let deadline = Instant::now() + self.timeout;
        let ticker = Ticker;
        let mut shown = BTreeMap::new();
        let mut last_error = None;
        let mut look_took = Duration::ZERO;
        let mut reports = reader.look().await?;
        loop {
            if reports.is_empty() {
                return Err(reader.nothing_found().into());
            }
            ticker.clear();
            if self.output.is_for_people() {
                print_changed_lines(&reports, &mut shown)?;
            }
            let left: Vec<_> = reports.iter().filter(|report| !report.has_landed()).collect();
            ticker.show(&format!("{} of {} workloads are fresh", reports.len() - left.len(), reports.len()));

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
            match timeout_at(deadline.max(began + Duration::from_secs(1)), reader.look()).await {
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
