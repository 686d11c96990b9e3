//! The lines of `explain` for the person on call: how the pods are, why one was created, and how to get back.

use std::time::Duration;

use crate::{
    model::{Pod, Reason, SourceKind, State, join_truncated},
    state::{HistoryAction, HistoryEntry},
    view::{PodCounts, WorkloadReport},
};

/// A pod's time of creation is in whole seconds, and freshen's clock follows the API server's only to a second.
const TIME_MARGIN: Duration = Duration::from_secs(2);

/// `named_pods` are the pods through which the user has asked about the workload.
pub fn lines<'a>(
    report: &WorkloadReport,
    counts: Option<&PodCounts>,
    named_pods: impl Iterator<Item = &'a Pod>,
) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if let Some(PodCounts { desired, ready, updated, .. }) = counts
        && report.workload.rollout.replacement.has_lasting_pods()
    {
        let updated =
            updated.map(|updated| format!(", and {updated} on the current values")).unwrap_or_default();
        lines.push(("Pods:", format!("{ready} of {desired} Ready{updated}")));
    }
    lines.extend(named_pods.map(|pod| ("Pod:", origin_of(report, pod))));
    let says_so_already = report.status.as_ref().is_none_or(|status| status.reason == Reason::Paused);
    if !says_so_already && let Some(pause) = &report.pause {
        lines.push(("Paused:", pause.message.clone()));
    }
    lines.extend(way_back(report).map(|way| ("Way back:", way)));
    lines
}

fn origin_of(report: &WorkloadReport, pod: &Pod) -> String {
    let restarted_at = |entry: &HistoryEntry| match entry.action {
        Some(HistoryAction::Restart) => entry.began,
        Some(HistoryAction::RestartByHand) => Some(entry.at),
        Some(HistoryAction::Reload | HistoryAction::Other(_)) | None => None,
    };
    let history = report.history();
    let restarts = history.iter().filter_map(|entry| Some((restarted_at(entry)?, entry)));
    let before_pod = restarts.filter(|(at, _)| *at <= pod.created + TIME_MARGIN).max_by_key(|(at, _)| *at);

    let mut text = format!("{} was created at {}", pod.name, pod.created);
    // The history has no entry of its own for a rollback.
    let last_restart = report.record.as_ref().and_then(|record| record.restart.as_deref());
    let rollback = last_restart.filter(|restart| {
        let is_before_pod = restart.at <= pod.created + TIME_MARGIN && !restart.replaces(pod);
        restart.is_rollback && is_before_pod && before_pod.is_none_or(|(at, _)| at < restart.at)
    });
    text += &match (rollback, before_pod) {
        (Some(rollback), _) => {
            format!(
                ", after freshen's rollback at {} to the earlier {}",
                rollback.at,
                join_truncated(rollback.from.keys())
            )
        }
        (None, Some((at, entry))) if entry.edits.is_empty() => format!(", after a restart by hand at {at}"),
        (None, Some((at, entry))) => {
            format!(", after freshen's restart at {at} for {}", entry.describe_edits())
        }
        (None, None) => ", and no restart from before that is on record".into(),
    };
    if let Some(exit) = &pod.health.last_exit {
        text += &format!("; its container {} last exited at {}", exit.container, exit.at);
    }
    text
}

/// How to return to the earlier values, if the last change has failed or is in doubt.
fn way_back(report: &WorkloadReport) -> Option<String> {
    use Reason::{CanaryRetry, Halted, Invalid, RolledBack, Undone};
    let status = report.status.as_ref()?;
    if status.state() != State::Failed
        && !matches!(status.reason, Halted | CanaryRetry | Invalid | RolledBack | Undone)
    {
        return None;
    }
    let id = &report.workload.id;
    let edits = report.last_change()?.edits;
    let sources = join_truncated(edits.iter().map(|edit| &edit.source));
    let present = report.shield().and_then(|shield| shield.present());
    let has_copy = |kind| {
        let is_copied = |name| present.is_some_and(|revision| revision.copies.0.contains_key(name));
        edits.iter().any(|edit| edit.source.kind == kind && is_copied(&edit.source))
    };

    let mut way = format!("revert {sources}, in Git if it comes from there");
    if has_copy(SourceKind::ConfigMap) {
        way += &format!("; freshen diff {id} -n {} --manifest prints the earlier values", id.namespace);
    }
    if status.state() == State::Failed && !report.last_good_copies().is_empty() {
        way += &format!(
            "; freshen rollback {id} -n {} returns the pods to the earlier values now",
            id.namespace
        );
    }
    Some(way)
}
