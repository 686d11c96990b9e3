//! What a record says about the shield: which copies each revision's pods get, and what was rolled back.

use serde::{Deserialize, Serialize};

use super::{Stored, Workload};
use crate::model::{CopyRef, Data, Digest, KeyFilter, Pod, SmallMap, SourceRef, Time, small_map};

/// A record has room for the copies of this many sources, whatever their names.
pub const MAX_SHIELDED_SOURCES: usize = 32;
const MAX_REVISIONS: usize = 4;
const MAX_GOOD_VALUES: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shield {
    /// The present revision comes last.
    pub revisions: Vec<Revision>,
    /// The values on which the workload was healthy. The latest come last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub good: Vec<GoodValues>,
}

/// One pod template, and the values that its pods get.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// Hash of the template without what freshen writes into it.
    pub template: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    /// Hash of the pod-by-pod restart that a person had under way when the revision began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manual_run: Option<Digest>,
    /// Set while someone else's revision has yet to be given the current values, as it is at this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bind_at: Option<Time>,
    /// Set once the revision's pods have been seen to be healthy, and to read these copies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirmed: Option<Confirmed>,
    pub copies: Copies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confirmed {
    /// Hash of the whole template. A surge changes that, and with it the pods' label.
    pub template: Digest,
    /// Hash of the label, such as `pod-template-hash`, that the controller gave the revision's pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GoodValues {
    /// Hash of the pod spec that was healthy on them. They say nothing about another image.
    pub pod_spec: Digest,
    pub copies: Copies,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copies(#[serde(with = "small_map")] pub SmallMap<SourceRef, CopiedValues>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopiedValues {
    pub id: Digest,
    /// The sum of the digests of the keys that the workload tracks. Two copies that differ only in other
    /// keys have the same one.
    pub sum: Digest,
}

/// A change that was taken back. It is held for as long as its sources keep these values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolledBack {
    /// The sum of the rejected values, for each source.
    #[serde(with = "small_map")]
    pub sources: SmallMap<SourceRef, Digest>,
    /// A clause such as "its restart failed, as pod web-1 is in CrashLoopBackOff".
    pub cause: String,
    /// The workload itself failed on the values, and so counts towards `--max-failures`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
}

/// How a workload's template relates to the revisions on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemplateState<'a> {
    Present(&'a Revision),
    /// Someone has undone a restart of freshen's or a stuck deploy, and so gone back to this revision.
    Undone(&'a Revision),
    /// Someone else has made a revision, which takes the current values.
    New,
}

impl Shield {
    pub fn present(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    pub fn state_of(&self, workload: &Workload) -> TemplateState<'_> {
        let Some(present) = self.present() else { return TemplateState::New };
        let manual_run = workload.manual_run();
        if manual_run.is_some() && manual_run != present.manual_run {
            return TemplateState::New;
        }
        if present.has_template_of(workload) {
            return TemplateState::Present(present);
        }
        // A deploy keeps the checksum. `kubectl replace` drops it, but drops the record as well.
        let undoes_restart = workload.checksum != present.checksum;
        // The pods from before a deploy that never turned healthy may well be serving still.
        let leaves_stuck_deploy =
            |earlier: &Revision| present.confirmed.is_none() && earlier.confirmed.is_some();
        let is_undo =
            |earlier| workload.record != Stored::Absent && (undoes_restart || leaves_stuck_deploy(earlier));
        match self.revisions.iter().rfind(|earlier| earlier.has_template_of(workload)) {
            Some(earlier) if is_undo(earlier) => TemplateState::Undone(earlier),
            Some(_) | None => TemplateState::New,
        }
    }

    /// The revision that the workload's template has, unless that takes the current values.
    pub fn of_template(&self, workload: &Workload) -> Option<&Revision> {
        match self.state_of(workload) {
            TemplateState::Present(revision) | TemplateState::Undone(revision) if revision.is_bound() => {
                Some(revision)
            }
            TemplateState::Present(_) | TemplateState::Undone(_) | TemplateState::New => None,
        }
    }

    /// The earlier revision that a new pod is of, as when an old ReplicaSet replaces an evicted pod.
    pub fn earlier_revision_of(&self, workload: &Workload, pod: &Pod) -> Option<&Revision> {
        let earlier = || {
            let latest_first = self.revisions.iter().rev();
            latest_first.filter(|revision| revision.is_bound() && !revision.has_template_of(workload))
        };
        if let Some(labelled) = earlier().find(|revision| revision.has_label_of(pod)) {
            return Some(labelled);
        }
        if pod.checksum == workload.checksum {
            return None;
        }
        earlier().find(|revision| revision.checksum == pod.checksum)
    }

    /// Makes `revision` the present one. It takes the place of an earlier one of the same template.
    pub fn push(&mut self, revision: Revision) {
        self.revisions
            .retain(|earlier| earlier.template != revision.template || earlier.checksum != revision.checksum);
        self.revisions.push(revision);
        self.enforce_limits();
    }

    pub fn add_good(&mut self, good: GoodValues) {
        self.forget_good(&good.copies);
        self.good.push(good);
        self.enforce_limits();
    }

    pub fn forget_good(&mut self, copies: &Copies) {
        self.good.retain(|good| !good.copies.has_same_values_as(copies));
    }

    /// The latest good values that differ from the present revision's.
    pub fn last_good(&self) -> Option<&GoodValues> {
        let present = &self.present()?.copies;
        self.good.iter().rfind(|good| good.copies.differing_from(present).next().is_some())
    }

    /// Every copy that the record needs.
    pub fn copies(&self) -> impl Iterator<Item = CopyRef> {
        let of_revisions = self.revisions.iter().map(|revision| &revision.copies);
        of_revisions.chain(self.good.iter().map(|good| &good.copies)).flat_map(Copies::references)
    }

    /// A tenant can write a record of any size, and must not keep more copies alive by that.
    pub fn enforce_limits(&mut self) {
        // However many deploys have stuck since, the last revision that was healthy may still be serving.
        let serving = self.revisions.iter().rposition(|revision| revision.confirmed.is_some());
        let surplus = self.revisions.len().saturating_sub(MAX_REVISIONS);
        if let Some(serving) = serving.filter(|position| *position < surplus) {
            self.revisions.swap(serving, surplus);
        }
        self.revisions.drain(..surplus);
        self.good.drain(..self.good.len().saturating_sub(MAX_GOOD_VALUES));
        self.revisions.retain(|revision| revision.copies.0.len() <= MAX_SHIELDED_SOURCES);
        self.good.retain(|good| good.copies.0.len() <= MAX_SHIELDED_SOURCES);
    }
}

impl Revision {
    /// The revision of the workload's template, once that has `checksum`.
    pub fn new(workload: &Workload, checksum: Option<String>, copies: Copies) -> Revision {
        Revision {
            template: workload.unmarked_template,
            checksum,
            manual_run: workload.manual_run(),
            bind_at: None,
            confirmed: None,
            copies,
        }
    }

    pub fn is_bound(&self) -> bool {
        self.bind_at.is_none()
    }

    pub fn has_label_of(&self, pod: &Pod) -> bool {
        let label = self.confirmed.and_then(|confirmed| confirmed.label);
        label.is_some() && label == pod.revision()
    }

    fn has_template_of(&self, workload: &Workload) -> bool {
        self.template == workload.unmarked_template && self.checksum == workload.checksum
    }
}

impl Copies {
    pub fn references(&self) -> impl Iterator<Item = CopyRef> {
        self.0.iter().map(|(source, copied)| CopyRef::new(source, copied.id))
    }

    /// The sources of which both have a copy, and those two hold different values.
    pub fn differing_from<'a>(&'a self, other: &'a Copies) -> impl Iterator<Item = &'a SourceRef> {
        let differing = self.0.iter().filter(|(source, copied)| {
            other.0.get(*source).is_some_and(|theirs| theirs.sum != copied.sum && theirs.id != copied.id)
        });
        differing.map(|(source, _)| source)
    }

    pub fn has_same_values_as(&self, other: &Copies) -> bool {
        self.0.keys().eq(other.0.keys()) && self.differing_from(other).next().is_none()
    }
}

impl CopiedValues {
    /// `data` is `None` for an optional source that does not exist.
    pub fn of(data: Option<&Data>, filter: &KeyFilter) -> CopiedValues {
        let id = data.map_or_else(CopyRef::id_of_absent, |data| data.copy_id);
        CopiedValues { id, sum: super::Values::of(data, filter).sum() }
    }
}

impl RolledBack {
    /// Whether `copies` hold all the values that were taken back.
    pub fn is_in(&self, copies: &Copies) -> bool {
        self.sources.iter().all(|(name, sum)| copies.0.get(name).is_some_and(|copied| copied.sum == *sum))
    }

    /// Whether the source, which holds `data`, still has the values that were taken back.
    pub fn rejects(&self, source: &SourceRef, data: Option<&Data>, filter: &KeyFilter) -> bool {
        self.sources.get(source).is_some_and(|sum| filter.gives_sum(data, *sum))
    }
}
