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
    model::{Pod, PodSet},
    state::{
        CanaryStage, Record, Stored,
        record::{OldPods, OldPodsCause, PendingChange, Restart},
    },
};

/// Returns the record with the change pending again, if pods from before the restart have survived it.
pub fn account_for_undo(facts: &Facts, mut record: Record, notes: &mut Notes) -> Result<Record, Need> {
    let workload = facts.workload;
    let Some(shared_restart) = &mut record.restart else { return Ok(record) };
    let run_has_ended = shared_restart.evicting && workload.progress.is_none();
    if !run_has_ended && shared_restart.checksum == workload.checksum {
        return Ok(record);
    }
    let is_pod_by_pod = shared_restart.pods.is_some();

    let template_was_reverted_early =
        !is_pod_by_pod && facts.memory.restart.may_have_old_pods() && !shared_restart.from.is_empty();
    let mut survivors = Vec::new();
    if run_has_ended || template_was_reverted_early {
        survivors = facts.pods()?;
        survivors.retain(|pod| shared_restart.replaces(pod));
    }

    let restart = Arc::make_mut(shared_restart);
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
        // An undo restores no value. Every pod that it starts reads the current ones, and has yet to bake.
        if facts.memory.outcome != Outcome::Done {
            order::add_unbaked(&mut record, old_values.keys());
        }
        return Ok(record);
    }

    let old_pods = OldPods {
        change: restart.change,
        version: workload.version,
        pods: PodSet::of(survivors.iter().copied()),
        cause: cause(facts, restart, &survivors),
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
    {
        canary.stage = CanaryStage::Failed;
    }
    Ok(record)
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
