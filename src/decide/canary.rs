//! One workload's part in a trial. Who is to be the canary is for `admit` to say.

use std::time::Duration;

use super::{Change, Facts, Health, Role, Verdict};
use crate::{
    model::Time,
    state::{CanaryKeys, CanaryStage, CanaryState, Record},
};

/// A key that fewer workloads read is not worth a trial.
const READERS: usize = 3;
/// For this long, all of a canary's pods must stay Ready.
pub const SOAK: Duration = Duration::from_secs(5);

/// The keys of a change that call for a canary.
pub fn shared_keys(facts: &Facts, change: &Change) -> CanaryKeys {
    let mut shared = CanaryKeys::default();
    for drift in change.drifts.iter().filter(|_| facts.rules.canary) {
        let source = facts.sources.get(&drift.source).filter(|source| !source.marks.without_canary);
        let Some((source, keys)) = source.zip(drift.keys.as_ref()) else { continue };
        let id = drift.source.resolve(&facts.workload.id.namespace);
        let keys = keys.iter().map(|key| Some(key.as_str())).chain(keys.is_empty().then_some(None));
        for key in keys.filter(|key| facts.census.is_read_by(READERS, &id, *key)) {
            shared.insert(&drift.source, key.unwrap_or(CanaryKeys::WHOLE), source.latest.data.as_ref());
        }
    }
    shared
}

/// Moves a trial on. `current` is whether the record has the sources' current values.
pub fn judge(
    facts: &Facts,
    record: &mut Record,
    health: &Health,
    current: bool,
    verdict: &mut Verdict,
    now: Time,
) {
    record.trial.take_if(|_| !facts.rules.canary && facts.rules.role == Role::Operator);
    let Some(trial) = &mut record.trial else { return };
    let empty = facts.workload.rollout.desired == 0;
    match (trial.stage, health) {
        (CanaryStage::Passed, _) => {}
        // Neither an undo nor scaling to zero shows that the values are good.
        (CanaryStage::Failed, _) if !current || empty => {}
        (_, Health::Failed(_)) => trial.stage = CanaryStage::Failed,
        (CanaryStage::Running, Health::Braked(_) | Health::Blocked(_)) => record.trial = None,
        _ if empty => record.trial = None,
        _ => match facts.memory.pace.complete_since.map(|since| since + SOAK) {
            Some(soaked) if now < soaked => verdict.wake_by(soaked),
            Some(_) => {
                let keys =
                    if current { with_current_values(facts, [&trial.keys]) } else { trial.keys.clone() };
                *trial = CanaryState { stage: CanaryStage::Passed, keys };
            }
            None => {}
        },
    }
}

/// The trial once the workload has moved to the current values. A failed canary stays the canary.
pub fn after_change(facts: &Facts, before: Option<&CanaryState>, keys: &CanaryKeys) -> Option<CanaryState> {
    match before.filter(|trial| trial.is_open()) {
        Some(open) => {
            let stage =
                if open.stage == CanaryStage::Running { CanaryStage::Running } else { CanaryStage::Retrying };
            Some(CanaryState { stage, keys: with_current_values(facts, [&open.keys, keys]) })
        }
        None => (!keys.is_empty()).then(|| CanaryState { stage: CanaryStage::Running, keys: keys.clone() }),
    }
}

fn with_current_values<const N: usize>(facts: &Facts, all: [&CanaryKeys; N]) -> CanaryKeys {
    let mut current = CanaryKeys::default();
    for (name, key, _) in all.into_iter().flat_map(CanaryKeys::iter) {
        if let Some(source) = facts.sources.get(name) {
            current.insert(name, key, source.latest.data.as_ref());
        }
    }
    current
}
