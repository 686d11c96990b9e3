//! The record: which values a workload's pods started with, and what is under way about that.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

pub use super::Stored;
use super::{
    Bake, CanaryState, FORMAT, History, KnownRecipe, OperatorSettings, RolledBack, Shield, SourceEntries,
    SourceEntry, Values, unknown::UnknownFields,
};
use crate::model::{
    Digest, Pod, PodSet, ResourceVersion, Rollout, Scope, SourceRef, SourceVersions, Status, Time,
    WorkloadObject, small_map,
};

/// Past this many bytes of digests, the largest sources are recorded as one sum each.
const MAX_DIGEST_BYTES: usize = 8 * 1024;
/// Kubernetes allows 256 KiB for all annotations of an object, and the workload has others too.
const MAX_RECORD_BYTES: usize = 128 * 1024;
/// A record of this many sources stays within the limit on annotations, whatever their names.
pub const MAX_SOURCES: usize = 256;
pub const MAX_PARKED: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The workload's UID. A record that was copied or restored to another workload counts as none.
    pub uid: String,
    /// The workload's resourceVersion when this was written. Shows when an undo brings back an older record.
    #[serde(rename = "rev")]
    pub revision: ResourceVersion,
    #[serde(default, skip_serializing_if = "Scope::is_default")]
    pub scope: Scope,
    #[serde(with = "small_map")]
    pub sources: SourceEntries,
    /// Sources that only the pods of an earlier template read. They count again if the deploy is undone.
    #[serde(default, with = "small_map", skip_serializing_if = "SourceEntries::is_empty")]
    pub parked: SourceEntries,
    /// Hash of the template's references. Detects a deploy made while the operator was down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub references: Option<Digest>,
    /// Hash of the `watch` patterns. Tells a source that was just created from a pattern that was just added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patterns: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Box<PendingChange>>,
    /// Why the workload is not being restarted. The commands show this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Box<Status>>,
    /// Shared between copies of the record, since it is large and seldom changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<Arc<Restart>>,
    /// Present if the workload is, or last was, the canary for a change.
    #[serde(rename = "trial", default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<CanaryState>,
    /// Sources whose change the pods have, though not by the last restart, and have not yet baked on.
    /// The workloads that follow this one wait for that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unbaked: Vec<SourceRef>,
    /// The sources that the operator's `--shared-sources` names, for the commands.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<SourceRef>,
    /// Present while the shield is on for the workload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shield: Option<Box<Shield>>,
    #[serde(rename = "rolledBack", default, skip_serializing_if = "Option::is_none")]
    pub rolled_back: Option<Box<RolledBack>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<Box<KnownRecipe>>,
    #[serde(default, skip_serializing_if = "History::is_empty")]
    pub history: History,
    /// This alone is not worth a write, so it may be outdated or missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<Arc<OperatorSettings>>,
    #[serde(skip)]
    pub unknown: UnknownFields,
}

/// One edit of a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirstObserved {
    #[serde(rename = "rv")]
    pub version: ResourceVersion,
    /// When freshen learnt of the edit. The edit was no later than this, but may have been much earlier.
    pub at: Time,
    /// A list revealed the edit, not a watch, so other edits may have come before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unseen: bool,
    /// The edit was no earlier than this, by the API server's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Time>,
}

/// A change that has not reached the pods.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingChange {
    pub change: Digest,
    #[serde(rename = "onset")]
    pub first_edit: FirstObserved,
    pub sources: Vec<SourceRef>,
    #[serde(rename = "earlier", default, skip_serializing_if = "Option::is_none")]
    pub old_pods: Option<OldPods>,
    /// The shared source on whose present values a canary has failed.
    #[serde(rename = "haltedOn", default, skip_serializing_if = "Option::is_none")]
    pub halted_on: Option<SourceRef>,
}

/// The pods from before one change. The change has landed once they are gone, whatever replaced them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OldPods {
    pub change: Digest,
    /// When the pods were counted. After a later edit of a source they have to be counted again.
    #[serde(rename = "rv")]
    pub version: ResourceVersion,
    pub pods: PodSet,
    pub cause: OldPodsCause,
}

/// Why freshen is following the old pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OldPodsCause {
    /// A rollout that is already under way may replace them.
    Deploy,
    /// No rollout replaces them. freshen will evict them, or a person may delete them.
    Manual,
    /// Someone undid freshen's restart, and they survived it.
    Undone,
    /// Someone replaced the whole object in the middle of freshen's restart.
    Replaced,
    /// A pod-by-pod restart went as far as the partition let it.
    Partition,
}

/// freshen's last restart of the workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    pub at: Time,
    /// The checksum that the template should hold. Any other one means that the restart was undone.
    pub checksum: Option<String>,
    /// The pods to be replaced, if the restart replaces them one by one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodSet>,
    /// True until every pod in `pods` is confirmed deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evicting: bool,
    pub change: Digest,
    #[serde(rename = "onset")]
    pub first_edit: FirstObserved,
    /// The changed sources, with the values that the old pods had. Empty once the restart is undone.
    #[serde(with = "small_map")]
    pub from: SourceEntries,
    /// This restart repeats one that `kubectl replace` cut short, and will not be repeated itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeat: bool,
    /// This restart follows one that failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repair: bool,
    /// How many pods were unavailable before the restart, and so need not be available after it.
    #[serde(rename = "short", default, skip_serializing_if = "is_zero")]
    pub unavailable_before: u32,
    /// The times of the earlier restarts that still count towards `--max-restarts`.
    #[serde(rename = "before", default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_restarts: Vec<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// Hash of the pod spec that was restarted. Another one is a later deploy, which cannot fail this restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_spec: Option<Digest>,
    /// The replica count at the restart. Pods beyond it are a later scale-up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// The restart has ended. A good restart costs no second write, so this is set only once the
    /// workload's status stops showing it, as when a pod is lost later.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub over: bool,
    /// How many pods were crashing or flapping before the restart. As many may do so after it.
    #[serde(rename = "ailing", default, skip_serializing_if = "is_zero")]
    pub ailing_before: u32,
    /// The restart had failed when someone undid it, so it goes on counting towards `--max-failures`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rejected: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bake: Option<Bake>,
    /// The restart returns to earlier values, and is not taken back in turn.
    #[serde(rename = "rollback", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
    /// The restart was approved, or its change was halted already, so a halt does not take it back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub past_halt: bool,
    /// The `pods` are not replaced, but reloaded on these versions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload: Option<SourceVersions>,
}

impl Restart {
    /// Whether the record itself says that the restart's rollout has ended.
    pub fn has_ended(&self) -> bool {
        self.over || self.bake.is_some_and(|bake| bake.start.is_some())
    }

    /// Whether someone has deployed another pod spec since.
    pub fn is_superseded_by(&self, workload: &WorkloadObject) -> bool {
        self.pod_spec.is_some_and(|restarted| !workload.has_pod_spec(restarted))
    }

    /// Whether every pod was failing before the restart, so that its failure says nothing about the change.
    pub fn was_failing_before(&self) -> bool {
        self.ailing_before > 0 && Some(self.ailing_before) >= self.replicas
    }

    /// Whether the restart has yet to replace or reload `pod`.
    pub fn replaces(&self, pod: &Pod) -> bool {
        if let (Some(versions), Some(reloaded)) = (&self.reload, &pod.reloaded)
            && reloaded.covers(self.at, versions)
        {
            return false;
        }
        match &self.pods {
            Some(pods) => pods.contains(pod),
            // A pod that an undo created later has the old checksum too, but the current values.
            None => pod.checksum != self.checksum && self.may_be_later_than(pod),
        }
    }

    /// Whether the pod may have been created before the restart. The margin is for freshen's clock, which
    /// follows the API server's only to a second or two.
    pub fn may_be_later_than(&self, pod: &Pod) -> bool {
        pod.created <= self.at + Duration::from_secs(2)
    }

    /// Whether the workload's status shows that the restart has replaced its pods. Pods that were
    /// unavailable before it, or that a scale-up added since, need not be available.
    pub fn is_shown_complete_by(&self, rollout: &Rollout) -> bool {
        let added = self.replicas.map_or(0, |replicas| rollout.desired.saturating_sub(replicas));
        // A workload that had no pods has to show at least one.
        let excused = self.unavailable_before.saturating_add(added).min(rollout.desired.saturating_sub(1));
        rollout.is_complete_but_for(excused)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub at: Time,
    pub cause: String,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Record {
    /// The checksum that the template should hold.
    pub fn checksum(&self) -> Option<&str> {
        self.restart.as_ref()?.checksum.as_deref()
    }

    pub fn encode(&self) -> String {
        let mut record = self.clone().with_large_sources_summed();
        let text = self.unknown.encode_with(&record.with_format());
        if text.len() <= MAX_RECORD_BYTES {
            return text;
        }
        // Only hundreds of changed sources with very long names get here. They changed together, so a
        // canary on some of them still holds back the workloads that read them all.
        if let Some(canary) = &mut record.canary {
            let last_kept = canary.keys.sources().nth(MAX_PARKED).cloned();
            canary.keys.retain(|source, _, _| last_kept.as_ref().is_none_or(|last| source <= last));
        }
        if let Some(pending) = &mut record.pending {
            pending.sources.truncate(MAX_PARKED);
        }
        // New pods keep their values, though nothing can be rolled back.
        if let Some(shield) = &mut record.shield {
            shield.revisions.drain(..shield.revisions.len().saturating_sub(1));
            shield.good.clear();
        }
        record.history = History::default();
        record.unbaked.truncate(MAX_PARKED);
        record.shared.truncate(MAX_PARKED);
        self.unknown.encode_with(&record.with_format())
    }

    pub(super) fn with_format(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct WithFormat<'a> {
            v: u64,
            #[serde(flatten)]
            record: &'a Record,
        }
        WithFormat { v: FORMAT, record: self }
    }

    /// Whether writing `self` over `other` would tell a reader nothing new. A source's resourceVersion
    /// moves with every label edit, and is not worth a write.
    pub fn says_the_same_as(&self, other: &Record) -> bool {
        let without_versions = |record: &Record| {
            let mut record = record.clone();
            record.revision = ResourceVersion(0);
            record.operator = None;
            for (_, entry) in record.sources.iter_mut() {
                entry.version = ResourceVersion(0);
            }
            record
        };
        if self == other {
            return true;
        }
        let (own, other) = (without_versions(self), without_versions(other));
        own == other || own.encode() == other.encode()
    }

    fn with_large_sources_summed(mut self) -> Record {
        let before_restart = self.restart.iter_mut().flat_map(|restart| &mut Arc::make_mut(restart).from);
        sum_largest(before_restart.chain(&mut self.parked), MAX_DIGEST_BYTES / 2);
        sum_largest(self.sources.iter_mut(), MAX_DIGEST_BYTES);
        self
    }
}

/// Only the values decide which entries are summed, so the choice does not shift as versions change.
fn sum_largest<'a>(entries: impl Iterator<Item = (&'a SourceRef, &'a mut SourceEntry)>, max_bytes: usize) {
    let mut by_size: Vec<_> =
        entries.map(|(_, entry)| (entry.values.encoded_len(max_bytes), entry)).collect();
    by_size.sort_by_key(|(size, _)| *size);
    let mut bytes = 0;
    for (size, entry) in by_size {
        if matches!(entry.values, Values::Keys { .. }) {
            bytes += size;
        }
        // An entry that tracks no key must stay so, as a sum would claim that the source was empty.
        if bytes > max_bytes && entry.tracks(None) {
            entry.values = Values::Sum(entry.values.sum());
        }
    }
}
