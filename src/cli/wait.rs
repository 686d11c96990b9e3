//! `freshen wait`.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    output::{OutputArgs, Ticker, print_line},
    selection::{ReportReader, SelectionArgs, untracked},
    status::Row,
};
use crate::{
    model::{Reason, State, parse_duration},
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
        let (deadline, ticker) = (Instant::now() + self.timeout, Ticker);
        let (mut judged, mut took, mut trouble) = (reader.look().await?, Duration::ZERO, None);
        let mut shown = BTreeMap::new();
        let failure = loop {
            if judged.is_empty() {
                return Err(reader.nothing_found().into());
            }
            ticker.clear();
            for it in judged.iter().filter(|it| it.status.is_some() && self.output.is_for_people()) {
                let line = describe(it);
                if shown.insert(it.workload.id.clone(), line.clone()).as_ref() != Some(&line) {
                    print_line(line)?;
                }
            }
            let left: Vec<_> = judged.iter().filter(|it| !it.has_landed()).collect();
            ticker.show(&format!("{} of {} workloads are fresh", judged.len() - left.len(), judged.len()));
            if let Some(lost) = left.iter().find(|it| is_hopeless(it)) {
                break Some(describe(lost));
            }
            let Some(first) = left.first() else { break None };
            if Instant::now() >= deadline {
                let trouble = trouble.map(|error| format!("; {error}")).unwrap_or_default();
                break Some(format!(
                    "timed out with {} of {} not fresh: {}{trouble}",
                    left.len(),
                    judged.len(),
                    describe(first)
                ));
            }
            sleep_until(deadline.min(Instant::now() + (took * 4).max(Duration::from_millis(500)))).await;
            let began = Instant::now();
            match timeout_at(deadline.max(began + Duration::from_secs(1)), reader.look()).await {
                Ok(Ok(again)) => (judged, trouble) = (again, None),
                Ok(Err(error)) if error.is_permanent() => return Err(error.into()),
                Ok(Err(error)) => trouble = Some(error),
                Err(_) => {}
            }
            took = began.elapsed();
        };
        drop(ticker);
        self.output.print(&judged.iter().filter_map(Row::new).collect::<Vec<_>>(), String::new)?;
        failure.map_or(exit(true), |reason| Err(reason.into()))
    }
}

/// Whether only a person can get it any further.
fn is_hopeless(report: &WorkloadReport) -> bool {
    report.status.as_ref().is_none_or(|status| {
        matches!(status.state(), State::Failed | State::Unknown)
            || matches!(status.reason, Reason::Undone | Reason::Halted)
            || status.reason == Reason::UpToDate && report.workload.rollout.controller_failed
    })
}

fn describe(report: &WorkloadReport) -> String {
    let (id, rollout) = (&report.workload.id, report.workload.rollout);
    let Some(status) = &report.status else { return untracked(report) };
    let pods =
        format!("{} of {} pods updated, {} available", rollout.updated, rollout.desired, rollout.available);
    let what = match status.state() {
        State::Fresh if report.has_landed() => "fresh".into(),
        State::Fresh if rollout.controller_failed => {
            format!("failed: its rollout passed its progress deadline ({pods})")
        }
        State::Fresh => format!("rolling ({pods})"),
        State::Rolling => format!("rolling: {} ({pods})", status.message),
        state => format!("{state} ({}): {}", status.reason, status.message),
    };
    format!("{id} in {}: {what}", id.namespace)
}
