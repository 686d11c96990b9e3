//! What deserves a Warning without changing the decision.

use super::{
    Change, Drift, Facts,
    decision::{BRIEF_WAIT, Notes},
};
use crate::{
    model::{Reason, State, Status, Time, Warning, WarningReason, join_truncated},
    state::Stored,
};

/// The warnings that apply for as long as an annotation stays as it is.
pub fn about_annotations(facts: &Facts) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut bad_annotation = |message| warnings.push(WarningReason::BadAnnotation.with(message));
    for problem in &facts.policy.problems {
        bad_annotation(problem.to_string());
    }
    for (name, source) in &facts.sources {
        for problem in source.problems {
            bad_annotation(format!("{name}: {problem}"));
        }
    }
    if !facts.out_of_scope.is_empty() {
        let names = join_truncated(&facts.out_of_scope);
        bad_annotation(format!("{names} is left out, since freshen does not watch that namespace"));
    }

    if facts.policy.expects_rerun {
        let referenced = facts.workload.references.iter().map(|reference| reference.source.to_string());
        let sources = join_truncated(referenced.chain(facts.policy.watch.iter().map(ToString::to_string)));
        warnings.push(WarningReason::NotRerun.with(format!(
            "it is not run again when its sources ({sources}) change, unless it has freshen.dev/strategy: rerun"
        )));
    }
    if facts.workload.record == Stored::Damaged && facts.policy.opt_in.is_some() {
        warnings.push(WarningReason::BadRecord.with(match facts.memory.record {
            Some(_) => "freshen.dev/record was damaged, and is written again from memory",
            None => "freshen.dev/record was damaged, and is written again with the pods taken as fresh",
        }));
    }
    warnings
}

/// An immutable source can only change by being created again, and kubelets do not watch for that.
pub fn about_immutable_sources(facts: &Facts, change: &Change) -> Vec<Warning> {
    const ADVICE: &str =
        "is immutable and was created again, and kubelets may go on serving its old data: give it a new name";
    let recreated = change.drifts.iter().filter(|drift| was_immutable(facts, drift));
    recreated.map(|drift| WarningReason::ImmutableSource.with(format!("{} {ADVICE}", drift.source))).collect()
}

fn was_immutable(facts: &Facts, drift: &Drift) -> bool {
    let Some(source) = facts.sources.get(&drift.source) else { return false };
    // If the edit was not seen, the present object is the only hint of what the old one was.
    let before =
        source.history.iter().filter(|snapshot| snapshot.version < drift.last.version || drift.last.unseen);
    before.filter_map(|snapshot| snapshot.data.as_ref()).any(|data| data.immutable)
}

/// A hold keeps freshen from restarting pods, but a pod that starts for another reason may read the held values.
pub fn warn_of_lost_pods(facts: &Facts, status: &Status, notes: &mut Notes, now: Time) {
    let rollout = facts.workload.rollout;
    let Some(dipped_at) = facts.memory.dipped_at else { return };
    let is_short = rollout.observed && rollout.available < rollout.desired;
    // A restart that is blocked half way says so itself.
    if status.state() != State::Held
        || status.reason == Reason::Blocked
        || !is_short
        || Some(dipped_at) < status.since
    {
        return;
    }
    if now < dipped_at + BRIEF_WAIT {
        notes.requeue_by(dipped_at + BRIEF_WAIT);
        return;
    }
    notes.warnings.push(WarningReason::LosingPods.with(format!(
        "only {} of its {} pods are available, and it is held ({}): {}",
        rollout.available, rollout.desired, status.reason, status.message
    )));
}
