//! What a command can tell about one workload: its own decision, and what the operator has recorded.

use std::{collections::BTreeMap, fmt, rc::Rc, sync::Arc};

use super::OperatorView;
use crate::{
    decide::{Change, Decision, Facts, InPlace, Source, approval},
    model::{
        ActivePause, CopyIds, KeyFilter, Policy, Reason, SourceRef, State, Status, Time, Warning,
        WarningReason, join_truncated,
    },
    state::{HistoryEntry, Record, Workload},
};

pub struct WorkloadReport {
    pub workload: Workload,
    pub policy: Policy,
    /// The latest record, which after an undo is not the one in the annotation.
    pub record: Option<Arc<Record>>,
    /// `None` if the workload is not tracked.
    pub status: Option<Status>,
    pub change: Option<Change>,
    /// Whether a reload is enough for that change.
    pub in_place: InPlace,
    /// The value of `freshen.dev/approved` that would approve that change.
    pub approval: Option<String>,
    /// The tracked sources, and any other that is required and missing.
    pub sources: BTreeMap<SourceRef, Condition>,
    /// Copies of a source with the same data have the same fingerprint. It must never be shown.
    pub fingerprints: BTreeMap<SourceRef, u64>,
    /// The IDs that the shield's copies of the sources' current values have.
    pub copy_ids: CopyIds,
    /// The Secrets that the caller may not read. The record says whether they have changed.
    pub from_record: Vec<SourceRef>,
    pub pause: Option<ActivePause>,
    pub operator: Rc<OperatorView>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// With the keys that count and exist, and those that are required and do not.
    Present {
        keys: Vec<String>,
        lacking: Vec<String>,
        filter: KeyFilter,
    },
    Missing,
    Ignored,
    Unreadable,
}

impl Condition {
    fn of(source: &Source) -> Condition {
        let Some(data) = &source.latest.data else { return Condition::Missing };
        let required = source.reference.into_iter().flat_map(|reference| reference.required_keys());
        Condition::Present {
            keys: data.within(&source.filter).map(|(key, _)| key.clone()).collect(),
            lacking: required.filter(|key| !data.digests.contains_key(*key)).map(str::to_owned).collect(),
            filter: source.filter.clone(),
        }
    }
}

/// Something that the pods require, and that is not there.
pub enum MissingInput<'a> {
    Source(&'a SourceRef),
    Keys(&'a SourceRef, &'a [String]),
}

impl fmt::Display for MissingInput<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            MissingInput::Source(name) => write!(f, "{name} does not exist"),
            MissingInput::Keys(name, keys) => write!(f, "{name} has no key {}", join_truncated(*keys)),
        }
    }
}

impl WorkloadReport {
    /// `last_written` tells when a source was last written, as far as the source itself shows.
    pub fn new(
        facts: &Facts,
        decision: &Decision,
        operator: &Rc<OperatorView>,
        last_written: impl Fn(&SourceRef) -> Option<Time>,
    ) -> WorkloadReport {
        let mut sources = BTreeMap::new();
        sources.extend(facts.sources.iter().map(|(name, source)| (name.clone(), Condition::of(source))));
        sources.extend(facts.ignored.iter().map(|name| (name.clone(), Condition::Ignored)));
        sources.extend(facts.untracked_missing.iter().map(|name| (name.clone(), Condition::Missing)));
        sources.extend(facts.unreadable.iter().map(|(name, _)| (name.clone(), Condition::Unreadable)));

        let mut fingerprints = BTreeMap::new();
        let mut copy_ids = CopyIds::new();
        for (name, source) in &facts.sources {
            if let Some(data) = &source.latest.data {
                copy_ids.insert(name.clone(), data.copy_id);
                fingerprints.insert(name.clone(), data.fingerprint);
            }
        }

        let change = decision.change.as_ref();
        let drifts = change.iter().flat_map(|change| &change.drifts);
        let changed_at = drifts.filter_map(|drift| last_written(&drift.source)).min();
        let record = decision.memory.record.as_deref();
        WorkloadReport {
            workload: facts.workload.clone(),
            policy: facts.policy.clone(),
            record: decision.memory.record.clone(),
            status: decision
                .status
                .clone()
                .map(|status| with_recorded_hold(facts, change, status, changed_at)),
            approval: record.zip(change).map(|(record, change)| approval(record, change.digest)),
            change: change.cloned(),
            in_place: decision.in_place.clone(),
            sources,
            fingerprints,
            copy_ids,
            from_record: Vec::new(),
            pause: facts.pause.clone(),
            operator: Rc::clone(operator),
            warnings: decision.warnings.clone(),
        }
    }

    /// Completes a report that was made as if these Secrets were ignored.
    pub(super) fn take_from_record(&mut self, secrets: Vec<SourceRef>) {
        self.sources.extend(secrets.iter().map(|name| (name.clone(), Condition::Unreadable)));
        self.from_record = secrets;
        let Some(stored) = self.workload.record.record().cloned() else { return };
        let has_unread_change = self.has_unread_change();
        let misses_a_source = stored.hold.as_ref().is_some_and(|hold| hold.reason == Reason::SourceMissing);
        let may_miss_an_unread_secret =
            misses_a_source && self.change.is_none() && !self.from_record.is_empty();
        if !has_unread_change && !may_miss_an_unread_secret {
            return;
        }
        let pending = stored.pending.as_deref();
        let queued = pending
            .map(|it| Status::new(Reason::Queued, join_truncated(&it.sources), Some(it.first_edit.at)));
        self.status = stored.hold.as_deref().cloned().or(queued);
        self.record = Some(stored);
    }

    /// Whether the record has a pending change to a Secret that the caller may not read.
    pub fn has_unread_change(&self) -> bool {
        let pending = self.workload.record.record().and_then(|record| record.pending.as_ref());
        pending.is_some_and(|pending| self.from_record.iter().any(|name| pending.sources.contains(name)))
    }

    /// The last changes and restarts by hand, the earliest first. A change that is pending is among them.
    pub fn history(&self) -> Vec<HistoryEntry> {
        let mut entries = self.record.as_ref().map(|record| record.history.entries()).unwrap_or_default();
        // kubectl gives the time of its restart in whole seconds, so within a second the stored order counts.
        entries.sort_by_key(|entry| jiff::Timestamp::from(entry.at).as_second());
        entries
    }

    pub fn last_change(&self) -> Option<HistoryEntry> {
        self.record.as_ref()?.history.entries().into_iter().rfind(|entry| !entry.edits.is_empty())
    }

    /// Those of the `changed` sources that the pods read, and that no operator will restart them for.
    pub fn untracked_among<'a>(
        &self,
        changed: impl IntoIterator<Item = &'a SourceRef>,
    ) -> Vec<&'a SourceRef> {
        let workload = &self.workload;
        let is_left_stale = |name: &&SourceRef| {
            let is_known = self.status.is_some() && self.sources.contains_key(*name);
            workload.references.get(name).is_some()
                && !is_known
                && workload.rollout.replacement.has_lasting_pods()
        };
        changed.into_iter().filter(is_left_stale).collect()
    }

    pub fn tracks(&self, source: &SourceRef) -> bool {
        self.status.is_some()
            && self.sources.get(source).is_some_and(|condition| *condition != Condition::Ignored)
    }

    /// What keeps a new pod from starting.
    pub fn missing_inputs(&self) -> impl Iterator<Item = MissingInput<'_>> {
        self.sources.iter().filter_map(|(name, condition)| match condition {
            Condition::Missing => self
                .workload
                .references
                .get(name)
                .filter(|it| !it.is_optional())
                .map(|_| MissingInput::Source(name)),
            Condition::Present { lacking, .. } if !lacking.is_empty() => {
                Some(MissingInput::Keys(name, lacking))
            }
            _ => None,
        })
    }

    /// Whether all of its pods run the current values. A pod on a dead node does not run at all.
    pub fn has_landed(&self) -> bool {
        let is_fresh = self.status.as_ref().is_some_and(|status| status.state() == State::Fresh);
        is_fresh && (self.workload.rollout.is_settled() || self.dead_node_warning().is_some())
    }

    /// Set if the only pods that have not been replaced are on nodes that do not answer.
    pub fn dead_node_warning(&self) -> Option<&Warning> {
        self.warnings.iter().find(|warning| warning.reason == WarningReason::DeadNode)
    }
}

/// A command does not know the operator's flags, nor what other workloads are doing, nor how long a
/// rollout has stood still. What follows from those, it learns from the hold in the record.
fn with_recorded_hold(
    facts: &Facts,
    change: Option<&Change>,
    status: Status,
    changed_at: Option<Time>,
) -> Status {
    let Some(record) = facts.workload.record.record() else {
        if status.reason == Reason::UpToDate {
            return Status::new(
                Reason::Unrecorded,
                "no operator has recorded it yet; is freshen running?",
                None,
            );
        }
        return Status { since: changed_at, ..status };
    };

    let is_same_change =
        record.pending.as_ref().map(|pending| pending.change) == change.map(|change| change.digest);
    let is_approved =
        change.is_some_and(|change| facts.workload.approved == Some(approval(record, change.digest)));
    if let Some(hold) = record.hold.as_deref()
        && is_same_change
        && !(is_approved && hold.reason.yields_to_approval())
    {
        // Only the operator's message for a failure can name the cure that the other readers suggest.
        if hold.reason == status.reason && hold.reason != Reason::RolloutFailed {
            return status;
        }
        if hold.reason == status.reason || knows_better(hold.reason, status.reason) {
            return hold.clone();
        }
    }

    // The snapshot takes a change to be as old as its own read of the source.
    if change.is_some() {
        let first_seen = record.pending.as_ref().map(|pending| pending.first_edit.at);
        return Status { since: first_seen.or(changed_at), ..status };
    }
    if status.reason == Reason::SourceMissing {
        return Status { since: None, ..status };
    }
    status
}

/// Whether the `recorded` reason rests on something that the command's `own` one leaves out.
fn knows_better(recorded: Reason, own: Reason) -> bool {
    match own {
        Reason::Queued | Reason::Finishing | Reason::Window | Reason::Notify => {
            recorded.is_gate() || recorded == Reason::WriteFailed
        }
        Reason::Restarting | Reason::Reloading | Reason::Baking | Reason::Deploying => {
            matches!(recorded, Reason::RolloutFailed | Reason::ReloadFailed | Reason::Blocked)
        }
        _ => false,
    }
}
