//! Counts each workload's pods: those that are Ready, that run the current values, and that are shielded.

use std::collections::BTreeMap;

use serde::Serialize;

use super::WorkloadReport;
use crate::{
    cluster::{Cluster, Collection, Error, allowed},
    decide::Drift,
    model::{Object, Pod, State, WorkloadId},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PodCounts {
    pub desired: u32,
    pub ready: u32,
    /// The pods that run the sources' current values. `None` if the caller may not list pods.
    pub updated: Option<u32>,
    #[serde(skip)]
    pub shielded: Option<ShieldedPods>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ShieldedPods {
    /// The pods that read a copy of every source that a new pod would.
    pub pods: u32,
    pub of: u32,
}

/// Lists the pods of a namespace only if one of its workloads is shielded, or is not fresh.
pub async fn count_pods(
    cluster: &Cluster,
    reports: &[WorkloadReport],
) -> Result<BTreeMap<WorkloadId, PodCounts>, Error> {
    let mut counts = BTreeMap::new();
    let mut to_list = BTreeMap::<_, Vec<_>>::new();
    for report in reports {
        let (id, rollout) = (&report.workload.id, report.workload.rollout);
        let Some(status) = &report.status else { continue };
        let is_fresh = status.state() == State::Fresh;
        let updated = if is_fresh { Some(rollout.total) } else { None };
        counts.insert(
            id.clone(),
            PodCounts { desired: rollout.desired, ready: rollout.available, updated, shielded: None },
        );
        if !is_fresh || report.shield().is_some() {
            to_list.entry(id.namespace.as_str()).or_default().push(report);
        }
    }

    for (namespace, reports) in to_list {
        let Some(pods) = pods_by_owner(cluster, namespace, &reports).await? else { continue };
        for (report, pods) in reports.into_iter().zip(pods) {
            let Some(counts) = counts.get_mut(&report.workload.id) else { continue };
            let count = |counts: &dyn Fn(&Pod) -> bool| pods.iter().map(|pod| u32::from(counts(pod))).sum();
            counts.updated.get_or_insert_with(|| count(&|pod| has_current_values(report, pod)));
            if report.shield().is_some() {
                counts.shielded =
                    Some(ShieldedPods { pods: count(&|pod| is_shielded(report, pod)), of: count(&|_| true) });
            }
        }
    }
    Ok(counts)
}

/// The pods that serve or may yet, for each of `reports` in turn. `None` if the caller may not list pods.
pub(super) async fn pods_by_owner(
    cluster: &Cluster,
    namespace: &str,
    reports: &[&WorkloadReport],
) -> Result<Option<Vec<Vec<Pod>>>, Error> {
    let mut by_owner = vec![Vec::new(); reports.len()];
    let sort_in = |object: Object| {
        if let Some((_, own)) =
            reports.iter().zip(&mut by_owner).find(|(report, _)| report.workload.pods.contains(&object))
        {
            let pod = Pod::reduce(&object);
            if !pod.terminating {
                own.push(pod);
            }
        }
    };
    let listed = allowed(cluster.list(&Collection::pods().within(namespace), None, sort_in).await)?;
    Ok(listed.map(|_| by_owner))
}

fn is_shielded(report: &WorkloadReport, pod: &Pod) -> bool {
    let present = report.shield().and_then(|shield| shield.present());
    let mut copied = present.into_iter().flat_map(|revision| revision.copies.0.keys());
    !pod.copies.is_empty()
        && copied.all(|name| pod.copies.contains_key(name) || pod.references.get(name).is_none())
}

fn has_current_values(report: &WorkloadReport, pod: &Pod) -> bool {
    match (&report.change, report.record.as_ref().and_then(|record| record.restart.as_ref())) {
        (Some(change), _) => change.drifts.iter().all(|drift| has_taken(report, pod, drift)),
        (None, _) if report.has_unread_change() => false,
        (None, Some(restart)) => {
            // Under the shield, an earlier revision's new pods get that revision's values.
            let is_on_earlier_copies =
                restart.pods.is_none() && !pod.copies.is_empty() && pod.checksum != restart.checksum;
            !restart.replaces(pod) && !is_on_earlier_copies
        }
        (None, None) => true,
    }
}

/// This goes by times in whole seconds, so it is for showing only.
fn has_taken(report: &WorkloadReport, pod: &Pod, drift: &Drift) -> bool {
    if let Some(copy) = pod.copies.get(&drift.source) {
        return report.copy_ids.get(&drift.source) == Some(copy);
    }
    let edited_at = report.last_change().map_or(drift.last.at, |last| last.at);
    let reloaded_on = pod.reloaded.as_ref().and_then(|reloaded| reloaded.sources.0.get(&drift.source));
    pod.created > edited_at || reloaded_on >= Some(&drift.last.version)
}
