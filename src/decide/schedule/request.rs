//! What the scheduler is told of each workload, and what it answers.

use std::sync::Arc;

use crate::{
    decide::Rules,
    model::{CanaryPreference, Data, Digest, RolloutStrategy, SourceKind, SourceRef, Time, WorkloadId},
    state::{CanaryKeys, CanaryStage},
};

/// Names the workloads for which an edit is one change. Order, canary and halts apply within a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupId {
    /// The readers of a source in one namespace. A tenant has no say in another namespace, even one that
    /// watches the same source.
    InNamespace(Arc<(String, SourceRef)>),
    /// The readers of those copies of a shared source that hold the same values, by their fingerprint.
    /// `None` stands for the copies whatever their values are.
    Copies(SourceKind, Arc<str>, Option<u64>),
}

impl GroupId {
    /// `data` is what the source holds now.
    pub fn new(namespace: &str, source: &SourceRef, data: Option<&Data>, rules: &Rules) -> GroupId {
        if rules.is_shared(source) {
            return GroupId::Copies(
                source.kind,
                source.name.as_str().into(),
                Some(GroupId::fingerprint(data)),
            );
        }
        GroupId::InNamespace(Arc::new((namespace.to_owned(), source.clone())))
    }

    pub fn fingerprint(data: Option<&Data>) -> u64 {
        data.map_or(0, |data| data.fingerprint)
    }

    /// The group of the same shared source that holds other values. `None` if the source is not shared.
    pub fn with_values(&self, fingerprint: Option<u64>) -> Option<GroupId> {
        match self {
            GroupId::InNamespace(_) => None,
            GroupId::Copies(kind, name, _) => Some(GroupId::Copies(*kind, Arc::clone(name), fingerprint)),
        }
    }
}

/// A restart that is due, and that the workload's own gates have let through.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RolloutRequest {
    pub change: Digest,
    pub since: Time,
    pub sources: Vec<ChangedSource>,
    /// The changed keys that call for a canary.
    pub keys_to_prove: CanaryKeys,
    pub urgency: Urgency,
    /// `None` if the workload is not fit to be a canary.
    pub canary_rank: Option<CanaryRank>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChangedSource {
    pub name: SourceRef,
    pub group: GroupId,
    /// The keys that have changed, or only [`CanaryKeys::WHOLE`].
    pub keys: Vec<String>,
    pub old_copies: OldCopies,
    /// The workload's record says that a canary has failed on these values of a shared source.
    pub was_halted: bool,
}

/// The copies of a shared source that are expected to change as the workload's own has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OldCopies {
    NotAwaited,
    /// Those that still hold the values with one of these fingerprints.
    Holding(Vec<u64>),
    /// The edit came before this process watched, so any copy may be one that had the same old values.
    Any,
}

/// The variants are ordered from the most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It waits for nothing but the next slot.
    Approved,
    /// The workload is broken, so it waits for no canary and no halt. It does keep to the order.
    Repair,
    Ordinary,
}

/// The lowest rank is the best canary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CanaryRank {
    pub preference: CanaryPreference,
    pub condition: Condition,
    pub strategy: RolloutStrategy,
    pub replicas: u32,
}

/// The variants are ordered from the workload whose failure would tell the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Healthy,
    LatelyLostAPod,
    ShortOfPods,
    InADeploy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScheduleDecision {
    /// The workload has a slot. It is the canary for these keys, if there are any.
    Go(CanaryKeys),
    Wait(Wait),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    Slot,
    /// This canary is trying the change.
    Canary(WorkloadId),
    /// A better canary is still waiting for its sources to be quiet.
    CanaryChoice,
    /// These workloads failed on earlier values, and have to succeed on the new ones.
    Retry(Failed),
    Halted(Failed, SourceRef),
    /// This workload, which `freshen.dev/after` names, has yet to take the change and bake.
    After(WorkloadId),
    /// An earlier wave has yet to take the change to this source and bake.
    Wave(SourceRef),
    /// An earlier wave's copy of this shared source has not changed yet.
    Copies(SourceRef),
}

/// Whose failure halts a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failed {
    Canary(WorkloadId),
    /// A canary that failed before this process watched, and whose own copy has changed since.
    EarlierCanary,
    /// A workload that has to go first, by its wave or by `freshen.dev/after`.
    Predecessor(WorkloadId),
    /// As many workloads as `--max-failures`.
    TooMany(Vec<WorkloadId>),
}

/// What a workload means for the others, whether or not it has a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// A restart or surge of freshen's is under way, and takes a slot.
    pub rolling: bool,
    /// The workload has a record that this process has not checked yet. It may turn out to be a canary
    /// whose record an undo replaced, or to be baking, so its namespace's canaries and order wait for that.
    pub unchecked: bool,
    pub wave: i32,
    pub after: Vec<WorkloadId>,
    /// Only the sources for which the workload bears on other readers.
    pub readings: Vec<Reading>,
}

/// Where a workload stands with one source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub group: GroupId,
    pub stage: Stage,
    pub canary: Option<CanaryRun>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It has taken the source's values and baked, or no one could be waiting for that.
    Done,
    /// It waits for the source to be quiet, and would then be fit to be the canary.
    Debouncing(CanaryPreference),
    /// It has yet to restart, or to bake. `is_stopped` is whether that needs a person.
    Unfinished { is_stopped: bool },
    /// It has failed on these keys. `is_retrying` is whether it has, or is about to try, newer values.
    Failed { keys: Vec<String>, is_retrying: bool },
}

/// A canary's part for one source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CanaryRun {
    pub stage: CanaryStage,
    pub keys: Vec<TriedKey>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TriedKey {
    pub name: String,
    /// The key still has the value that the canary tried. Values are compared within the canary's own
    /// namespace only, since the digests of two copies of a Secret differ.
    pub is_current: bool,
}

/// Whether two keys of one source are the same, or one of them stands for all.
pub fn keys_overlap(one: &str, other: &str) -> bool {
    one == other || one == CanaryKeys::WHOLE || other == CanaryKeys::WHOLE
}
