//! One workload's part as the canary for a change. [`super::schedule`] chooses who is the canary.

use std::time::Duration;

use super::{CanaryRank, Change, Facts, Phase, RestartProgress, Role, decision::Notes};
use crate::{
    model::{Rollout, RolloutStrategy, SourceRef, Time},
    state::{CanaryKeys, CanaryStage, CanaryState, Record},
};

/// A key that fewer workloads read is not worth a canary.
const MIN_READERS: usize = 3;
/// All of a canary's pods must stay Ready for this long.
pub const MIN_HEALTHY_TIME: Duration = Duration::from_secs(5);

/// The changed keys that enough workloads read to call for a canary.
///
/// Only readers in the workload's own namespace count, and a canary holds back only those. Otherwise a
/// tenant who watches another tenant's source could halt that tenant's workloads.
pub fn shared_keys(facts: &Facts, change: &Change) -> CanaryKeys {
    let mut shared = CanaryKeys::default();
    if !facts.rules.canary {
        return shared;
    }
    for drift in &change.drifts {
        let (Some(source), Some(keys)) = (facts.sources.get(&drift.source), &drift.keys) else { continue };
        if source.settings.without_canary {
            continue;
        }
        let data = source.latest.data.as_ref();
        if keys.is_empty() || keys.len() > CanaryKeys::MAX_KEYS_PER_SOURCE {
            if is_shared(facts, &drift.source, None) {
                shared.insert(&drift.source, [CanaryKeys::WHOLE], data);
            }
        } else {
            let keys =
                keys.iter().map(String::as_str).filter(|key| is_shared(facts, &drift.source, Some(key)));
            shared.insert(&drift.source, keys, data);
        }
    }
    shared
}

fn is_shared(facts: &Facts, source: &SourceRef, key: Option<&str>) -> bool {
    let entries = facts.readers.entries(&facts.workload.id.namespace, source);
    entries.filter(|entry| entry.tracks(key)).nth(MIN_READERS - 1).is_some()
}

/// How good a canary the workload would be. `None` if it is empty or unhealthy, and so would prove nothing.
pub fn rank(rollout: &Rollout) -> Option<CanaryRank> {
    if !rollout.is_complete() || rollout.desired == 0 {
        return None;
    }
    let loses_its_only_pod = rollout.desired == 1 && rollout.strategy == RolloutStrategy::OneByOne;
    let strategy = if loses_its_only_pod { RolloutStrategy::Recreate } else { rollout.strategy };
    Some(CanaryRank { strategy, replicas: rollout.desired })
}

/// Whether the workload is a canary whose outcome is still open.
pub fn is_trying(record: &Record) -> bool {
    record
        .canary
        .as_ref()
        .is_some_and(|canary| matches!(canary.stage, CanaryStage::Running | CanaryStage::Retrying))
}

/// The canary's state, given how its restart is going. `None` lets another workload take over.
///
/// `has_current_values` is whether the record has the sources' current values.
pub fn next_state(
    facts: &Facts,
    canary: CanaryState,
    phase: &Phase,
    has_current_values: bool,
    notes: &mut Notes,
    now: Time,
) -> Option<CanaryState> {
    if !facts.rules.canary && facts.rules.role == Role::Operator {
        return None;
    }
    let rollout = facts.workload.rollout;
    let has_no_pods = rollout.desired == 0;
    match canary.stage {
        CanaryStage::Passed => return Some(canary),
        // Neither an undo nor scaling to zero shows that the values are good, so the halt stays.
        CanaryStage::Failed if !has_current_values || has_no_pods => return Some(canary),
        CanaryStage::Failed | CanaryStage::Running | CanaryStage::Retrying => {}
    }

    let cannot_tell = match phase {
        Phase::Failed(_) => return Some(CanaryState { stage: CanaryStage::Failed, ..canary }),
        Phase::Paused(_) | Phase::Blocked(_) | Phase::Superseded { failure: Some(_) } => true,
        // The restart has ended with a pod on a dead node, so the rollout will never be complete.
        Phase::Succeeded => notes.memory.restart == RestartProgress::Over && !rollout.is_settled(),
        Phase::Idle | Phase::Applying | Phase::Superseded { failure: None } => false,
    };
    if has_no_pods || (cannot_tell && canary.stage == CanaryStage::Running) {
        return None;
    }

    let Some(complete_since) = facts.memory.pace.complete_since else { return Some(canary) };
    if now < complete_since + MIN_HEALTHY_TIME {
        notes.requeue_by(complete_since + MIN_HEALTHY_TIME);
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
