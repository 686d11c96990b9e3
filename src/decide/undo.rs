//! Notices that freshen's last restart was undone, or stopped short.
//!
//! Say a bad edit makes the new pod crash, and someone runs `kubectl rollout undo`. The old pods go on
//! serving the old values, but the record already names the new ones, as it was written by the patch
//! that began the restart. So the record is turned back, and the change is pending again. It is then
//! held ([`super::hold::Hold::Undone`]) and not restarted, since a second restart would bring the crash
//! back and fight whoever undid the first.

use std::sync::Arc;

use super::{Facts, Need, Outcome, RestartProgress, decision::Notes, order};
use crate::{
    model::{Pod, PodReplacement, PodSet},
    state::{
        CanaryStage, Record, Stored,
        record::{OldPods, OldPodsCause, PendingChange, Restart},
    },
};

/// Returns the record with the change pending again, if pods from before the restart have survived it.
pub fn account_for_undo(facts: &Facts, mut record: Record, notes: &mut Notes) -> Result<Record, Need> {
    let workload = facts.workload;
    let Some(last_restart) = &mut record.restart else { return Ok(record) };
    let run_has_ended = last_restart.evicting && workload.progress.is_none();
    let is_pod_by_pod = last_restart.pods.is_some();
    let template_was_rolling_out =
        !is_pod_by_pod && facts.memory.restart.may_have_old_pods() && !last_restart.from.is_empty();
    let was_cut_short = run_has_ended || last_restart.checksum != workload.checksum;

    let mut survivors = Vec::new();
    if !was_cut_short {
        if template_was_rolling_out {
            survivors = left_by_change_of_strategy(facts, last_restart)?;
        }
        if survivors.is_empty() {
            return Ok(record);
        }
    } else if run_has_ended || template_was_rolling_out {
        survivors = facts.pods()?;
        survivors.retain(|pod| last_restart.replaces(pod));
    }

    let restart = Arc::make_mut(last_restart);
    restart.checksum.clone_from(&workload.checksum);
    if is_pod_by_pod && !run_has_ended {
        // The template plays no part in a pod-by-pod restart, so a change to it undoes nothing.
        return Ok(record);
    }
    restart.evicting = false;
    if run_has_ended && survivors.is_empty() {
        notes.memory.restart = RestartProgress::Over;
        return Ok(record);
    }

    let old_values = std::mem::take(&mut restart.from);
    restart.rejected = restart.failure.is_some();
    if survivors.is_empty() {
        // No old pod survives. Those that the undo starts read the current values, and have yet to bake.
        if facts.memory.outcome != Outcome::Done {
            order::add_unbaked(&mut record, old_values.keys());
        }
        return Ok(record);
    }

    // A change of strategy is no objection to the values, unless they had failed by then.
    let cause = if was_cut_short || restart.failure.is_some() {
        cause(facts, restart, &survivors)
    } else {
        OldPodsCause::Manual
    };
    let old_pods = OldPods {
        change: restart.change,
        version: workload.version,
        pods: PodSet::of(survivors.iter().copied()),
        cause,
    };
    let changed_since = record.pending.take().into_iter().flat_map(|pending| pending.sources);
    record.pending = Some(Box::new(PendingChange {
        change: restart.change,
        first_edit: restart.first_edit,
        sources: old_values.keys().cloned().chain(changed_since).collect(),
        old_pods: Some(old_pods),
        halted_on: None,
    }));
    record.sources.extend(old_values);
    // Whoever undid the canary's restart had a reason, so the other readers must not follow.
    if let Some(canary) = &mut record.canary
        && canary.is_open()
        && cause != OldPodsCause::Manual
    {
        canary.stage = CanaryStage::Failed;
    }
    Ok(record)
}

/// The old pods of a workload that was switched to OnDelete, or to in-place updates, in the middle of
/// the rollout. Its controller will not replace them any more.
fn left_by_change_of_strategy<'a>(facts: &Facts<'a>, restart: &Restart) -> Result<Vec<&'a Pod>, Need> {
    let rollout = facts.workload.rollout;
    if !matches!(rollout.replacement, PodReplacement::OnDelete | PodReplacement::InPlace) {
        return Ok(Vec::new());
    }
    // OpenKruise copies the checksum to running pods, so only their age tells. That would take the first
    // new pod for an old one too, and so it counts only if the rollout is known to be unfinished.
    let goes_by_age = rollout.updates_in_place && facts.memory.restart == RestartProgress::Replacing;
    let mut pods = facts.pods()?;
    pods.retain(|pod| restart.replaces(pod) || (goes_by_age && restart.may_be_later_than(pod)));
    Ok(pods)
}

fn cause(facts: &Facts, restart: &Restart, survivors: &[&Pod]) -> OldPodsCause {
    if restart.pods.is_some() && facts.workload.rollout.keeps_all(survivors.iter().copied()) {
        return OldPodsCause::Partition;
    }
    // `kubectl replace` drops the checksum and the record by accident, so the restart is repeated. If
    // that happens to the repeat as well, some tool is reverting the workload on purpose.
    if facts.workload.record == Stored::Absent && !restart.repeat {
        return OldPodsCause::Replaced;
    }
    OldPodsCause::Undone
}
