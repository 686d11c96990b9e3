//! The shield: which copies of its sources a workload's new pods get, and the return to earlier ones.
//!
//! The record names the copies of each revision of the pod template, and the webhook hands those out. A
//! revision's values change in three ways only:
//!
//! | Event | The revision gets | In |
//! |---|---|---|
//! | someone else changes the template | the current values | [`revisions`] |
//! | freshen restarts the workload | the values that the gates have let through | [`binding`] |
//! | a restart fails, is halted or is undone | the last good values | [`rollback`], [`revisions`] |
//!
//! So a pod that is newer than an edit need not have it. What a pod has is told by its copies ([`pods`]).

mod admission;
mod binding;
mod pods;
mod revisions;
mod rollback;
mod stuck;

use std::time::Duration;

pub use admission::{PodValues, is_known_revision, values_for};
pub use binding::{bind_revision, copies_for_restart};
pub use pods::{confirm, has_pod_on_other_values, may_have_pods_on_copies};
pub use revisions::follow_template;
pub use rollback::{consider as consider_rollback, hold, is_past_halt, request_for};
pub use stuck::pod_in_the_way;

use super::{Change, Facts, Need, Rules, Source, reload};
use crate::{
    model::{CopyRef, Data, KeyFilter, Policy, Reference, SourceRef, Time, WorkloadObject},
    state::{CopiedValues, MAX_SHIELDED_SOURCES, Record, Revision},
};

/// One `kubectl apply` may write a workload before its sources. So someone else's revision is given the
/// current values only this long after it appeared.
pub const DEPLOY_GRACE: Duration = Duration::from_secs(1);

/// What this process knows of the copies.
pub trait CopyStates {
    fn state(&self, namespace: &str, copy: &CopyRef, now: Time) -> CopyState<'_>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyState<'a> {
    /// The copy exists, and holds what its name stands for.
    Ready,
    Unchecked,
    Unavailable {
        cause: &'a str,
        retry_at: Time,
    },
}

/// Whether the shield is on for a workload. A cluster must be able to start without it.
pub fn applies_to(rules: &Rules, workload: &WorkloadObject, policy: &Policy) -> bool {
    let is_exempt = policy.without_shield || workload.is_freshen || workload.id.namespace == "kube-system";
    !rules.shield.is_empty() && policy.opt_in.is_some() && !is_exempt
}

/// Whether a source that is read through `reference`, and tracked with `filter`, can be shielded. A copy
/// never updates, so a key that is ignored or reloaded, which the kubelet is meant to update, rules that out.
pub fn can_shield(
    rules: &Rules,
    workload: &WorkloadObject,
    policy: &Policy,
    reference: Option<&Reference>,
    filter: &KeyFilter,
) -> bool {
    let Some(reference) = reference else { return false };
    rules.shield.contains(&reference.source.kind)
        && filter.includes(&reference.key_filter())
        && !reload::needs_live_files(rules, workload, policy, &reference.source)
}

/// The sources that the workload's pods should read from copies. Past the limit, the rest are left out.
fn shielded_sources<'a, 'b>(facts: &'b Facts<'a>) -> Vec<(&'b SourceRef, &'b Source<'a>)> {
    let mut sources = shieldable_sources(facts);
    sources.truncate(MAX_SHIELDED_SOURCES);
    sources
}

fn shieldable_sources<'a, 'b>(facts: &'b Facts<'a>) -> Vec<(&'b SourceRef, &'b Source<'a>)> {
    let with_sidecars = facts.workload.references.with_unmounted_volumes();
    let references = with_sidecars.as_ref().unwrap_or(&facts.workload.references);
    let sources = facts.sources.iter();
    sources
        .filter(|(name, source)| {
            can_shield(facts.rules, facts.workload, facts.policy, references.get(name), &source.filter)
        })
        .collect()
}

/// The revision that a new pod of the template is of, unless that pod would get the current values.
fn bound_revision<'a>(facts: &Facts, record: &'a Record) -> Option<&'a Revision> {
    record.shield.as_deref()?.of_template(facts.workload)
}

/// Whether new pods would still lack part of the change. Then only a restart can bring it to them.
pub fn withholds(facts: &Facts, record: &Record, change: &Change) -> bool {
    let Some(revision) = bound_revision(facts, record) else { return false };
    change.drifts.iter().any(|drift| {
        match (revision.copies.0.get(&drift.source), facts.sources.get(&drift.source)) {
            (Some(copied), Some(source)) => !source.filter.gives_sum(source.latest.data.as_ref(), copied.sum),
            (None, _) | (_, None) => false,
        }
    })
}

/// Whether new pods are kept from every source that has changed, or that they could not start on.
pub fn contains_all(facts: &Facts, record: &Record, change: Option<&Change>, now: Time) -> bool {
    let Some(revision) = bound_revision(facts, record) else { return false };
    unsafe_sources(facts, change).all(|name| {
        let Some(copied) = usable_copy(facts, revision, name, now) else { return false };
        record.sources.get(name).is_some_and(|entry| entry.values.sum() == copied.sum)
    })
}

/// The sources that have changed, or that a pod could not start on.
fn unsafe_sources<'a>(facts: &'a Facts, change: Option<&'a Change>) -> impl Iterator<Item = &'a SourceRef> {
    let has_changed = move |name| change.is_some_and(|change| change.includes(name));
    let sources = facts.sources.iter();
    sources
        .filter(move |(name, source)| source.blocks(source.latest) || has_changed(*name))
        .map(|(name, _)| name)
}

/// The copy that the revision's new pods read in place of the source, if they do.
fn usable_copy(facts: &Facts, revision: &Revision, name: &SourceRef, now: Time) -> Option<CopiedValues> {
    let copied = *revision.copies.0.get(name)?;
    match facts.copies.state(&facts.workload.id.namespace, &CopyRef::new(name, copied.id), now) {
        CopyState::Ready | CopyState::Unchecked => Some(copied),
        CopyState::Unavailable { .. } => None,
    }
}

/// The values of each of `copies`, or `None` for one that is gone or is not genuine.
fn read_copies<'a>(facts: &Facts<'a>, copies: &[CopyRef]) -> Result<Vec<Option<&'a Data>>, Need> {
    let read = &facts.fetched.copy_values;
    let unread: Vec<_> = copies.iter().filter(|copy| !read.contains_key(copy)).cloned().collect();
    if !unread.is_empty() {
        return Err(Need::CopyValues(unread));
    }
    Ok(copies.iter().map(|copy| read.get(copy)?.as_ref()).collect())
}
