//! Whether a workload's next pod could start. Without the shield it reads the sources as they are now, so a
//! pod that is serving may be the last one with good values.

use crate::{
    cluster::{Cluster, Error, allowed},
    model::{Reason, State, join_truncated},
    view::WorkloadReport,
};

/// Why a new pod of the workload could not start, or is not known to. `neighbours` are all the
/// workloads of its namespace.
pub async fn risk(
    cluster: &Cluster,
    report: &WorkloadReport,
    neighbours: &[WorkloadReport],
    is_shielded: bool,
) -> Result<Option<String>, Error> {
    if !is_shielded && let Some(why) = doubted_change(report, neighbours) {
        return Ok(Some(why));
    }
    let tracked_missing = if is_shielded { None } else { report.missing_inputs().next() };
    let missing = match tracked_missing {
        Some(missing) => Some(missing.to_string()),
        None => missing_untracked_key(cluster, report).await?,
    };
    Ok(missing.map(|missing| format!("{missing}, so a new pod could not start")))
}

/// The hold that keeps a change from a workload, as a pause or `strategy: notify` does. Nothing says
/// that such a change is bad, so pods are evicted as usual. But a surge would give it to all of them.
pub fn held_change(report: &WorkloadReport) -> Option<&str> {
    let status = report.status.as_ref()?;
    // A drain waits for no window, just as the operator's surge does not.
    let is_held = matches!(status.state(), State::Held | State::Failed) && status.reason != Reason::Window;
    is_held.then_some(&status.message)
}

/// A change that has failed, was taken back, or is still being tried.
fn doubted_change(report: &WorkloadReport, neighbours: &[WorkloadReport]) -> Option<String> {
    use Reason::{
        After, Canary, CanaryRetry, Halted, Invalid, ReloadFailed, RolledBack, RolloutFailed, SourceMissing,
        Undone, Wave,
    };
    let status = report.status.as_ref()?;
    if matches!(
        status.reason,
        Halted
            | CanaryRetry
            | Canary
            | After
            | Wave
            | Invalid
            | RolloutFailed
            | ReloadFailed
            | RolledBack
            | SourceMissing
            | Undone
    ) {
        return Some(status.message.clone());
    }

    let canary_of = |report: &WorkloadReport| report.workload.record.record()?.canary.clone();
    if canary_of(report).is_some_and(|canary| canary.is_open()) && !report.workload.rollout.is_complete() {
        return Some("it is the canary of a change, and has not passed yet".into());
    }

    // A workload that waits for its window, say, does not record that the canary has failed as well.
    let change = report.change.as_ref()?;
    let is_approved = report.approval == report.workload.approved;
    if is_approved {
        return None;
    }
    let canaries: Vec<_> = neighbours.iter().filter_map(canary_of).collect();
    let mut sources = change.drifts.iter().map(|drift| &drift.source);
    let being_tried = sources.find(|source| canaries.iter().any(|canary| canary.is_open_on(source)))?;
    Some(format!("the change to {being_tried} has not passed its canary"))
}

/// A report knows the keys of tracked sources only, and most workloads on a node track none.
async fn missing_untracked_key(cluster: &Cluster, report: &WorkloadReport) -> Result<Option<String>, Error> {
    let workload = &report.workload;
    for reference in workload.references.iter() {
        let (source, mut keys) = (&reference.source, reference.required_keys());
        if keys.is_empty() || report.tracks(source) {
            continue;
        }
        let read = cluster.source(&source.resolve(&workload.id.namespace), None).await;
        let Some((_, Some(body))) = allowed(read)? else { continue };
        let Ok(present) = body.digests(source.kind, None) else { continue };
        keys.retain(|key| !present.contains_key(*key));
        if !keys.is_empty() {
            return Ok(Some(format!("{source} has no key {}", join_truncated(keys))));
        }
    }
    Ok(None)
}
