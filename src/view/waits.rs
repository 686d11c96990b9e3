//! Works out from the reports alone which workloads a pending change waits for, so that it needs no operator.

use std::collections::{BTreeMap, BTreeSet};

use super::{Roster, WorkloadReport, shared_sources};
use crate::model::{Kind, Neighbours, Reason, SourceRef, State, WorkloadId};

/// Naming every workload of an earlier wave for each of a later one would take the square of their number.
const MAX_NAMED: usize = 50;

/// A workload that has to take the change first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Predecessor {
    pub id: WorkloadId,
    /// This is [`Reason::After`] or [`Reason::Wave`].
    pub reason: Reason,
    pub wave: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitsFor {
    /// Those that `after` names come first, and then the earlier waves from the lowest.
    pub predecessors: Vec<Predecessor>,
    /// There are more than [`MAX_NAMED`], and the rest are left out.
    pub is_truncated: bool,
}

/// The readers that have one change, and among which the order counts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Audience {
    /// They read the source in this namespace.
    Namespace(String, SourceRef),
    /// They read copies of a shared source, whose data has this fingerprint.
    Copies(u64, SourceRef),
}

/// Knows, for each changed source, the readers that have yet to take the change and bake.
#[derive(Default)]
pub struct Waits {
    pub roster: Roster,
    /// Each reader is listed with its wave, so that the earliest come first.
    unfinished: BTreeMap<Audience, BTreeSet<(i32, WorkloadId)>>,
}

impl Waits {
    /// `unlisted` has the kinds that the caller may not list.
    pub fn new(reports: &[&WorkloadReport], unlisted: &[&'static Kind]) -> Waits {
        let mut waits = Waits { roster: Roster::of(reports.iter().copied(), unlisted), ..Waits::default() };
        for report in reports {
            for source in pending_sources(report).chain(unbaked_sources(report)) {
                for audience in audiences(report, source) {
                    let reader = (report.policy.order.wave, report.workload.id.clone());
                    waits.unfinished.entry(audience).or_default().insert(reader);
                }
            }
        }
        waits
    }

    pub fn of(&self, report: &WorkloadReport) -> WaitsFor {
        if !report.awaits_its_turn() {
            return WaitsFor::default();
        }
        let audiences = pending_sources(report).flat_map(|source| audiences(report, source));
        let groups: Vec<_> = audiences.filter_map(|audience| self.unfinished.get(&audience)).collect();

        let mut by_name = BTreeSet::new();
        for id in self.roster.predecessors(&report.workload.id) {
            let Some(order) = self.roster.order_of(&id) else { continue };
            let reader = (order.wave, id);
            if groups.iter().any(|group| group.contains(&reader)) {
                by_name.insert(reader);
            }
        }
        let mut by_wave = BTreeSet::new();
        for group in groups {
            let earlier = group.iter().take_while(|(wave, _)| *wave < report.policy.order.wave);
            by_wave.extend(earlier.filter(|reader| !by_name.contains(reader)).take(MAX_NAMED + 1).cloned());
        }

        let mut predecessors = Vec::new();
        for (reason, readers) in [(Reason::After, by_name), (Reason::Wave, by_wave)] {
            predecessors.extend(readers.into_iter().map(|(wave, id)| Predecessor { id, reason, wave }));
        }
        let is_truncated = predecessors.len() > MAX_NAMED;
        predecessors.truncate(MAX_NAMED);
        WaitsFor { predecessors, is_truncated }
    }
}

impl WorkloadReport {
    /// Whether it has a change that no rollout is bringing yet, and that no approval has let past the order.
    pub fn awaits_its_turn(&self) -> bool {
        let Some(status) = &self.status else { return false };
        let is_approved = self.approval.is_some() && self.workload.approved == self.approval;
        self.change.is_some() && status.state() != State::Rolling && !is_approved
    }
}

fn audiences(report: &WorkloadReport, source: &SourceRef) -> Vec<Audience> {
    let mut audiences = vec![Audience::Namespace(report.workload.id.namespace.clone(), source.clone())];
    if shared_sources(&report.workload).contains(source)
        && let Some(fingerprint) = report.fingerprints.get(source)
    {
        audiences.push(Audience::Copies(*fingerprint, source.clone()));
    }
    audiences
}

fn pending_sources(report: &WorkloadReport) -> impl Iterator<Item = &SourceRef> {
    report.change.iter().flat_map(|change| &change.drifts).map(|drift| &drift.source)
}

/// The sources whose change a restart or a deploy has begun to bring, and that has not yet proved good.
fn unbaked_sources(report: &WorkloadReport) -> Vec<&SourceRef> {
    use Reason::*;
    let (Some(status), Some(record)) = (&report.status, report.workload.record.record()) else {
        return Vec::new();
    };
    let is_unfinished = matches!(
        status.reason,
        Restarting
            | Reloading
            | Baking
            | Finishing
            | RolloutFailed
            | ReloadFailed
            | RolloutPaused
            | Partitioned
            | Blocked
    );
    let mut sources: Vec<_> = record.unbaked.iter().collect();
    // A rollback brings no change, so no one waits for it.
    if is_unfinished
        && let Some(restart) = &record.restart
        && !restart.is_rollback
    {
        sources.extend(restart.from.iter().map(|(source, _)| source));
    }
    sources
}
