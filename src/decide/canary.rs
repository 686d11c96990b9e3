//! One workload's part as the canary for a change. [`super::schedule`] chooses who is the canary.

use super::{CanaryRank, Change, Condition, Facts, Phase, Role, bake, decision::Notes};
use crate::{
    model::{CanaryPreference, Order, PauseReason, RolloutStrategy, SourceRef, Time, WorkloadObject},
    state::{CanaryKeys, CanaryStage, CanaryState, Record},
};

/// A key that fewer workloads read is not worth a canary.
const MIN_READERS: usize = 3;

/// The changed keys that enough workloads read to call for a canary.
///
/// Only readers in the workload's own namespace count, and a canary holds back only those. Otherwise a
/// tenant who watches another tenant's source could halt that tenant's workloads. The exception is a
/// source that the administrator has named in `--shared-sources`.
pub fn keys_to_prove(facts: &Facts, change: &Change) -> CanaryKeys {
    let mut needed = CanaryKeys::default();
    if !facts.rules.canary {
        return needed;
    }
    for drift in &change.drifts {
        let (Some(source), Some(keys)) = (facts.sources.get(&drift.source), &drift.keys) else { continue };
        if source.settings.without_canary {
            continue;
        }
        let data = source.latest.data.as_ref();
        if keys.is_empty() || keys.len() > CanaryKeys::MAX_KEYS_PER_SOURCE {
            if needs_canary(facts, &drift.source, None) {
                needed.insert(&drift.source, [CanaryKeys::WHOLE], data);
            }
        } else {
            let keys =
                keys.iter().map(String::as_str).filter(|key| needs_canary(facts, &drift.source, Some(key)));
            needed.insert(&drift.source, keys, data);
        }
    }
    needed
}

fn needs_canary(facts: &Facts, source: &SourceRef, key: Option<&str>) -> bool {
    // The other copies may not have changed yet, so their readers cannot be counted.
    if facts.rules.is_shared(source) {
        return true;
    }
    let readers = facts.readers.of_source(&facts.workload.id.namespace, source);
    let readers: Vec<_> = readers.filter(|reader| reader.entry.tracks(key)).take(MIN_READERS).collect();
    let is_chosen = |order: &Order| order.canary == CanaryPreference::Preferred;
    let has_chosen_canary = readers.iter().any(|reader| reader.order.is_some_and(is_chosen));
    readers.len() == MIN_READERS || (readers.len() > 1 && has_chosen_canary)
}

/// How good a canary the workload would be. `None` if it must not be one, or has no pod that serves and
/// so would prove nothing.
pub fn rank(workload: &WorkloadObject, order: &Order, lately_lost_a_pod: bool) -> Option<CanaryRank> {
    let rollout = workload.rollout;
    let is_serving = rollout.desired > 0 && (rollout.available > 0 || rollout.is_complete());
    if order.canary == CanaryPreference::Never || !is_serving || rollout.never_observed {
        return None;
    }
    let condition = if !rollout.is_replaced() {
        Condition::InADeploy
    } else if !rollout.is_complete() {
        Condition::ShortOfPods
    } else if lately_lost_a_pod {
        Condition::LatelyLostAPod
    } else {
        Condition::Healthy
    };
    let loses_its_only_pod = rollout.desired == 1 && rollout.strategy == RolloutStrategy::OneByOne;
    let strategy = if loses_its_only_pod { RolloutStrategy::Recreate } else { rollout.strategy };
    Some(CanaryRank { preference: order.canary, condition, strategy, replicas: rollout.desired })
}

/// Whether the workload is a canary that holds other readers back.
pub fn is_open(record: &Record) -> bool {
    record.canary.as_ref().is_some_and(CanaryState::is_open)
}

/// Whether the workload is a canary whose outcome is still open.
pub fn is_trying(record: &Record) -> bool {
    record
        .canary
        .as_ref()
        .is_some_and(|canary| matches!(canary.stage, CanaryStage::Running | CanaryStage::Retrying))
}

/// Whether the canary has failed on the present values and was then scaled to zero. Its old pods are
/// gone, but no pod is trying anything.
pub fn is_empty_after_failure(facts: &Facts, record: &Record) -> bool {
    let Some(canary) = &record.canary else { return false };
    canary.stage == CanaryStage::Failed
        && facts.workload.rollout.desired == 0
        && with_current_values(facts, &[&canary.keys]) == canary.keys
}

/// The canary's state, given how its restart is going. `None` lets another workload take over.
///
/// `has_current_values` is whether the record has the sources' current values.
pub fn next_state(
    facts: &Facts,
    record: &Record,
    phase: &Phase,
    has_current_values: bool,
    notes: &mut Notes,
    now: Time,
) -> Option<CanaryState> {
    let canary = record.canary.clone()?;
    if !facts.rules.canary && facts.rules.role == Role::Operator {
        return None;
    }
    let rollout = facts.workload.rollout;
    let has_no_pods = rollout.desired == 0;
    match canary.stage {
        // A failure soon after the bake still halts the readers that have not begun.
        CanaryStage::Passed if !matches!(phase, Phase::Failed(_)) => return Some(canary),
        // Neither an undo nor scaling to zero shows that the values are good, so the halt stays.
        CanaryStage::Failed if !has_current_values || has_no_pods => return Some(canary),
        CanaryStage::Passed | CanaryStage::Failed | CanaryStage::Running | CanaryStage::Retrying => {}
    }

    let cannot_tell = match phase {
        Phase::Failed(_) => return Some(CanaryState { stage: CanaryStage::Failed, ..canary }),
        // An Argo Rollout can still be aborted at a step, so it counts only once it is through them all.
        Phase::Paused(PauseReason::Step) => false,
        Phase::Paused(_) | Phase::Blocked(_) | Phase::Superseded { failure: Some(_) } => true,
        Phase::Idle
        | Phase::Applying
        | Phase::Baking(_)
        | Phase::Succeeded
        | Phase::Superseded { failure: None } => false,
    };
    if has_no_pods || (cannot_tell && canary.stage == CanaryStage::Running) {
        return None;
    }

    let has_baked = match phase {
        // A failed canary that is scaled to zero has an empty bake. Its next pods have to prove the values.
        Phase::Succeeded if canary.stage == CanaryStage::Failed => {
            bake::has_stayed_available(facts, record, notes, now)
        }
        Phase::Succeeded => true,
        // Without a restart of freshen's own, an undo or a deploy has given the pods the values.
        Phase::Idle => bake::has_stayed_available(facts, record, notes, now),
        Phase::Applying
        | Phase::Baking(_)
        | Phase::Paused(_)
        | Phase::Blocked(_)
        | Phase::Superseded { .. }
        | Phase::Failed(_) => false,
    };
    if !has_baked {
        return Some(canary);
    }
    let keys = if has_current_values { with_current_values(facts, &[&canary.keys]) } else { canary.keys };
    Some(CanaryState { stage: CanaryStage::Passed, keys })
}

/// The canary's state once the workload has moved to the current values, to try `new_keys` among them.
/// A canary that failed stays the canary, so that one bad edit after another harms only one workload.
pub fn on_new_values(
    facts: &Facts,
    before: Option<&CanaryState>,
    new_keys: &CanaryKeys,
) -> Option<CanaryState> {
    let Some(open) = before.filter(|canary| canary.is_open()) else {
        if new_keys.is_empty() {
            return None;
        }
        return Some(CanaryState { stage: CanaryStage::Running, keys: new_keys.clone() });
    };
    let stage = if open.stage == CanaryStage::Running { CanaryStage::Running } else { CanaryStage::Retrying };
    Some(CanaryState { stage, keys: with_current_values(facts, &[&open.keys, new_keys]) })
}

fn with_current_values(facts: &Facts, key_sets: &[&CanaryKeys]) -> CanaryKeys {
    let mut current = CanaryKeys::default();
    for keys in key_sets {
        for name in keys.sources() {
            let Some(source) = facts.sources.get(name) else { continue };
            current.insert(name, keys.of_source(name).map(|(key, _)| key), source.latest.data.as_ref());
        }
    }
    current
}
