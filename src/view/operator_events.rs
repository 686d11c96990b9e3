//! Finds out from the operator's Events why it has not written a record or begun a restart.
//!
//! The operator says why it holds a workload in that workload's record. That is no help where the record
//! cannot be written, or keeps being removed.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::WorkloadReport;
use crate::{
    cluster::{Cluster, Collection, Error, MANAGER},
    model::{Reason, Status, Time, WarningReason},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    regarding: Regarding,
    reason: String,
    note: String,
    event_time: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Regarding {
    uid: String,
}

/// Gives the true reason to each workload that looks as if no operator were running.
pub async fn explain_delays(cluster: &Cluster, reports: &mut [WorkloadReport]) -> Result<(), Error> {
    let mut delayed: Vec<_> = reports.iter_mut().collect();
    delayed.retain(|report| {
        report
            .status
            .as_ref()
            .is_some_and(|status| matches!(status.reason, Reason::Queued | Reason::Unrecorded))
    });
    let namespaces: BTreeSet<_> = delayed.iter().map(|report| report.workload.id.namespace.clone()).collect();
    if namespaces.is_empty() {
        return Ok(());
    }

    let namespace = if namespaces.len() == 1 { namespaces.first().map(String::as_str) } else { None };
    let warnings = Collection::events()
        .within(namespace)
        .field("reportingController", "=", MANAGER)
        .field("type", "=", "Warning");
    let mut events: Vec<Event> = Vec::new();
    match cluster.list(&warnings, None, |event| events.push(event)).await {
        // A caller who may not list Events gets the status as the record has it.
        Err(error) if error.is_permanent() => return Ok(()),
        other => other?,
    };
    events.sort_by_key(|event| event.event_time);

    for report in delayed {
        let own_events = events.iter().rev().filter(|event| event.regarding.uid == report.workload.uid);
        if let Some(status) = own_events.into_iter().find_map(|event| status_from(event, report)) {
            report.status = Some(status);
        }
    }
    Ok(())
}

fn status_from(event: &Event, report: &WorkloadReport) -> Option<Status> {
    let status = report.status.as_ref()?;
    if event.reason == WarningReason::RecordDropped.to_string() && status.reason == Reason::Unrecorded {
        return Some(Status::new(Reason::RecordDropped, &event.note, event.event_time));
    }
    // A failure from before the last restart, or from before this change, is over.
    let record = report.workload.record.record();
    let last_restart = record.and_then(|record| record.restart.as_ref()).map(|restart| restart.at);
    let is_current = event.event_time >= status.since.max(last_restart);
    if event.reason == WarningReason::WriteFailed.to_string() && is_current {
        return Some(Status::new(Reason::WriteFailed, &event.note, status.since.or(event.event_time)));
    }
    None
}
