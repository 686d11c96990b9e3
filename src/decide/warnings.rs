//! What deserves a Warning without changing the verdict.

use super::{Change, Facts};
use crate::{
    model::{Warning, WarningReason, join_truncated},
    state::record::Stored,
};

/// Those that hold for as long as an annotation stays as it is.
pub fn standing(facts: &Facts) -> Vec<Warning> {
    let own = facts.policy.problems.iter().map(ToString::to_string);
    let of_sources = facts
        .sources
        .iter()
        .flat_map(|(name, source)| source.problems.iter().map(move |problem| format!("{name}: {problem}")));
    let mut warnings: Vec<_> =
        own.chain(of_sources).map(|message| WarningReason::BadAnnotation.with(message)).collect();
    let unwatched = facts
        .out_of_reach
        .iter()
        .map(|name| format!("{name} is left out, since freshen does not watch that namespace"));
    warnings.extend(unwatched.map(|message| WarningReason::BadAnnotation.with(message)));
    if facts.policy.expects_rerun {
        let read = join_truncated(
            facts
                .workload
                .references
                .iter()
                .map(|reference| reference.source.to_string())
                .chain(facts.policy.watch.iter().map(ToString::to_string)),
        );
        warnings.push(WarningReason::NotRerun.with(format!(
            "it is not run again when its sources ({read}) change, unless it has freshen.dev/strategy: rerun"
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

/// An immutable source can only change by being created again, which kubelets do not watch for.
pub fn immutable(facts: &Facts, change: &Change) -> Vec<Warning> {
    let replaced = change.drifts.iter().filter(|drift| {
        let history = facts.sources.get(&drift.source).map_or(&[][..], |source| source.history);
        let before =
            history.iter().filter(|snapshot| snapshot.version < drift.last.version || drift.last.unseen);
        before.filter_map(|snapshot| snapshot.data.as_ref()).any(|data| data.immutable)
    });
    let advice =
        "is immutable and was created again, and kubelets may go on serving its old data: give it a new name";
    replaced.map(|drift| WarningReason::ImmutableSource.with(format!("{} {advice}", drift.source))).collect()
}
