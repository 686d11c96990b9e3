//! Names what a workload is waiting for. The operator records that only once the wait has lasted ten seconds.

use std::time::Duration;

use super::{Waits, WorkloadReport};
use crate::{
    model::{Reason, Status, Time, join_truncated},
    state::CanaryStage,
};

/// The time of an edit may come from `managedFields`, which has whole seconds.
const TIME_PRECISION: Duration = Duration::from_secs(1);

/// Replaces `Queued` with the true reason, where `known` shows one. Those are the reports on all workloads
/// that were read.
pub fn true_status(
    report: &WorkloadReport,
    known: &[&WorkloadReport],
    waits: &Waits,
    now: Time,
) -> Option<Status> {
    let status = report.status.as_ref().filter(|status| status.reason == Reason::Queued)?;
    let waiting =
        |reason, why: String| Some(Status::new(reason, format!("{}: {why}", status.message), status.since));
    if let Some(absence) = report.operator.describe_absence() {
        return waiting(Reason::Queued, absence);
    }

    let settings = &report.operator.settings;
    let settle = report.policy.settle.unwrap_or(settings.settle());
    if let Some(last) = report.last_change()
        && now < last.at + settle + TIME_PRECISION
    {
        return waiting(Reason::Settling, "freshen waits for its sources to be quiet".into());
    }

    let predecessors = waits.of(report).predecessors;
    if let Some(first) = predecessors.first() {
        let names = join_truncated(predecessors.iter().map(|other| &other.id));
        return waiting(first.reason, format!("it waits for {names} to apply the change and bake"));
    }
    if report.awaits_its_turn()
        && let Some(canary) = known.iter().find(|other| is_canary_for(other, report))
    {
        return waiting(Reason::Canary, format!("it is being tried on {} first", canary.workload.id));
    }
    let is_restarting =
        |other: &&&WorkloadReport| other.status.as_ref().is_some_and(|it| it.reason == Reason::Restarting);
    if settings.max_concurrent > 0 && known.iter().filter(is_restarting).count() >= settings.max_concurrent {
        return waiting(
            Reason::ConcurrencyLimit,
            format!("the limit of {} rollouts at a time is reached", settings.max_concurrent),
        );
    }
    None
}

fn is_canary_for(other: &WorkloadReport, waiting: &WorkloadReport) -> bool {
    let (id, own_id) = (&other.workload.id, &waiting.workload.id);
    let Some(canary) = other.workload.record.record().and_then(|record| record.canary.as_ref()) else {
        return false;
    };
    let mut sources = waiting.change.iter().flat_map(|change| &change.drifts).map(|drift| &drift.source);
    id != own_id
        && id.namespace == own_id.namespace
        && matches!(canary.stage, CanaryStage::Running | CanaryStage::Retrying)
        && sources.any(|source| canary.is_open_on(source))
}
