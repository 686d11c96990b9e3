//! What a command can tell about one workload: its own decision, and what the operator has recorded.

use std::{collections::BTreeMap, fmt, sync::Arc};

use crate::{
    decide::{Change, Decision, Facts, InPlace, Source, approval},
    model::{
        KeyFilter, Policy, Reason, SourceRef, State, Status, Time, Warning, WarningReason, join_truncated,
    },
    state::{Record, Workload},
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
        last_written: impl Fn(&SourceRef) -> Option<Time>,
    ) -> WorkloadReport {
        let mut sources = BTreeMap::new();
        sources.extend(facts.sources.iter().map(|(name, source)| (name.clone(), Condition::of(source))));
        sources.extend(facts.ignored.iter().map(|name| (name.clone(), Condition::Ignored)));
        sources.extend(facts.untracked_missing.iter().map(|name| (name.clone(), Condition::Missing)));
        sources.extend(facts.unreadable.iter().map(|(name, _)| (name.clone(), Condition::Unreadable)));

        let mut fingerprints = BTreeMap::new();
        for (name, source) in &facts.sources {
            if let Some(data) = &source.latest.data {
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
            warnings: decision.warnings.clone(),
        }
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
