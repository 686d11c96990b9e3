//! Judges pods by the copies that they read.
//!
//! A pod can be admitted just before its revision gets other values, or by a replica whose watch lags. Its
//! age would then call it fresh. So a change lands, and values count as good, only once the pods' own
//! copies say so.

use std::collections::BTreeSet;

use super::{bound_revision, read_copies};
use crate::{
    decide::{Change, Facts, Need, Phase, Role, bake, decision::Notes},
    model::{CopyRef, Data, Digest, Pod, SourceRef, Time, WarningReason},
    state::{Confirmed, GoodValues, Record, Revision, SourceEntry, Values},
};

/// Pods keep their copies when the shield is turned off. That alone is no reason to list them.
pub fn may_have_pods_on_copies(facts: &Facts, record: &Record) -> bool {
    record.shield.is_some() || facts.fetched.pods.iter().flatten().any(|pod| !pod.copies.is_empty())
}

/// Whether a pod reads a copy that has other values than the source has now.
pub fn has_pod_on_other_values(facts: &Facts, record: &Record, now: Time) -> Result<bool, Need> {
    if !may_have_pods_on_copies(facts, record) || !facts.workload.rollout.replacement.has_lasting_pods() {
        return Ok(false);
    }
    Ok(!outdated_copies(facts, record, &serving_pods(facts, now)?)?.is_empty())
}

/// Reads the pods once for each revision, when its rollout is over. If they have its values, those are good.
/// If one has others, the record is turned back to them, so that a restart follows.
pub fn confirm(
    facts: &Facts,
    record: &mut Record,
    phase: &Phase,
    change: Option<&Change>,
    notes: &mut Notes,
    now: Time,
) -> Result<(), Need> {
    let Some(present) = bound_revision(facts, record).cloned() else { return Ok(()) };
    if facts.rules.role == Role::Observer {
        return Ok(());
    }
    if let (Phase::Failed(_), Some(restart), Some(shield)) = (phase, &record.restart, &mut record.shield) {
        let blames_copies = restart.from.keys().any(|name| present.copies.0.contains_key(name));
        if blames_copies && !restart.is_rollback {
            shield.forget_good(&present.copies);
        }
    }

    let has_baked = matches!(phase, Phase::Idle | Phase::Succeeded);
    // A deploy may come during a long bake, and the webhook then has to know this revision's pods.
    let is_in_long_bake = matches!(phase, Phase::Baking(_)) && bake::is_requested(facts);
    if !has_rolled_out(facts) || !(has_baked || is_in_long_bake) {
        return Ok(());
    }
    let is_confirmed =
        present.confirmed.is_some_and(|confirmed| confirmed.template == facts.workload.template);
    if !is_confirmed && !audit_pods(facts, record, &present, change, notes, now)? {
        return Ok(());
    }
    if has_baked {
        add_to_good_values(facts, record, &present);
    }
    Ok(())
}

/// Returns whether the pods have the present revision's values, and then marks it as confirmed.
fn audit_pods(
    facts: &Facts,
    record: &mut Record,
    present: &Revision,
    change: Option<&Change>,
    notes: &mut Notes,
    now: Time,
) -> Result<bool, Need> {
    let pods = serving_pods(facts, now)?;
    let is_pending = |name: &SourceRef| change.is_some_and(|change| change.includes(name));
    let mut outdated = outdated_copies(facts, record, &pods)?;
    outdated.retain(|(copy, _)| !is_pending(&copy.source));
    if !outdated.is_empty() {
        turn_back(facts, record, outdated);
        notes.requeue_by(now);
        return Ok(false);
    }
    // Under OnDelete, a deploy gives the revision values that no pod has run yet.
    for (name, copied) in present.copies.0.iter().filter(|(name, _)| is_pending(name)) {
        let is_recorded = record.sources.get(name).is_some_and(|entry| entry.values.sum() == copied.sum);
        if !is_recorded && pods.iter().any(|pod| pod.copies.get(name) != Some(&copied.id)) {
            return Ok(false);
        }
    }
    warn_of_missed_pods(facts, record, present, &pods, notes);

    let confirmed = Confirmed { template: facts.workload.template, label: common_label(facts, &pods) };
    if let Some(shield) = &mut record.shield {
        shield.push(Revision { confirmed: Some(confirmed), ..present.clone() });
    }
    Ok(true)
}

fn add_to_good_values(facts: &Facts, record: &mut Record, present: &Revision) {
    // A deploy has turned healthy on the values that were rejected, so they were not at fault.
    record.rolled_back.take_if(|rolled_back| rolled_back.is_in(&present.copies));

    let Some(shield) = &mut record.shield else { return };
    shield.add_good(GoodValues { pod_spec: facts.workload.pod_spec, copies: present.copies.clone() });
    // No earlier revision has a pod any more. Only an undo to good values can bring one back.
    let good = shield.good.clone();
    shield
        .revisions
        .retain(|earlier| good.iter().any(|good| good.copies.has_same_values_as(&earlier.copies)));
}

fn has_rolled_out(facts: &Facts) -> bool {
    let rollout = facts.workload.rollout;
    let is_serving = rollout.replacement.has_lasting_pods() && rollout.available > 0;
    is_serving && (rollout.is_replaced() || rollout.is_settled()) && facts.workload.progress.is_none()
}

fn serving_pods<'a>(facts: &Facts<'a>, now: Time) -> Result<Vec<&'a Pod>, Need> {
    let mut pods = facts.pods()?;
    pods.retain(|pod| !facts.workload.is_retiring(pod) && !pod.is_on_dead_node(now));
    Ok(pods)
}

/// The copies in which a pod sees other values than the source's, with their data unless they are gone.
fn outdated_copies<'a>(
    facts: &Facts<'a>,
    record: &Record,
    pods: &[&Pod],
) -> Result<Vec<(CopyRef, Option<&'a Data>)>, Need> {
    let present = bound_revision(facts, record).map(|revision| &revision.copies);
    let mut in_doubt = BTreeSet::new();
    for (name, id) in pods.iter().flat_map(|pod| &pod.copies) {
        let Some(source) = facts.sources.get(name) else { continue };
        let latest = source.copied_values(source.latest);
        let bound = present.and_then(|copies| copies.0.get(name));
        let is_current =
            *id == latest.id || bound.is_some_and(|bound| bound.id == *id && bound.sum == latest.sum);
        // A source that is missing is no change, and holds the workload by itself.
        if !is_current && !source.blocks(source.latest) {
            in_doubt.insert(CopyRef::new(name, *id));
        }
    }

    let in_doubt = Vec::from_iter(in_doubt);
    let mut outdated = Vec::new();
    for (copy, data) in in_doubt.iter().zip(read_copies(facts, &in_doubt)?) {
        let Some(source) = facts.sources.get(&copy.source) else { continue };
        let sees_other_values = |pod: &&Pod| {
            let Some(reference) = pod.references.get(&copy.source) else { return false };
            let current =
                Values::of(source.latest.data.as_ref(), &source.filter.intersect(&reference.key_filter()));
            pod.copies.get(&copy.source) == Some(&copy.id) && (data.is_none() || current.differ_from(data))
        };
        if pods.iter().any(sees_other_values) {
            outdated.push((copy.clone(), data));
        }
    }
    Ok(outdated)
}

fn turn_back(facts: &Facts, record: &mut Record, outdated: Vec<(CopyRef, Option<&Data>)>) {
    for (copy, data) in outdated {
        let Some(source) = facts.sources.get(&copy.source) else { continue };
        let Some(entry) = record.sources.get_mut(&copy.source) else { continue };
        *entry = match data {
            Some(data) => SourceEntry::of(entry.version, Some(data), &source.filter),
            // No values have this sum, so the source counts as changed.
            None => SourceEntry::new(entry.version, Values::Sum(Digest::default())),
        };
    }
}

/// The webhook fails open, so nothing else would show that the API server cannot reach it.
fn warn_of_missed_pods(facts: &Facts, record: &Record, present: &Revision, pods: &[&Pod], notes: &mut Notes) {
    let has_seen_restart = facts.memory.reports_success && record.restart.is_some();
    let has_reused_pods = record.restart.as_ref().is_some_and(|restart| restart.is_rollback);
    if !has_seen_restart || has_reused_pods || present.copies.0.is_empty() {
        return;
    }
    if let Some(missed) = pods.iter().find(|pod| pod.copies.is_empty()) {
        let message = format!(
            "pod {} was not pointed at copies: check that the API server can reach freshen's webhook",
            missed.name
        );
        notes.warnings.push(WarningReason::Unshielded.with(message));
    }
}

/// The revision label of the template's pods. Under OnDelete, the pods may all be of an earlier template.
fn common_label(facts: &Facts, pods: &[&Pod]) -> Option<Digest> {
    let label = pods.first()?.revision()?;
    let is_of_template =
        |pod: &&Pod| pod.revision() == Some(label) && pod.checksum == facts.workload.checksum;
    if facts.workload.rollout.is_replaced() && pods.iter().all(is_of_template) { Some(label) } else { None }
}
