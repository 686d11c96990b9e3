//! Which canaries there are for each source, and who has to wait for them.

use std::collections::{BTreeMap, BTreeSet};

use super::Wait;
use crate::{
    model::{Digest, SourceRef, WorkloadId},
    state::{CanaryKeys, CanaryStage, CanaryState},
};

/// A source, as the workloads of one namespace name it. A canary speaks only for its own namespace.
type SourceInNamespace = (String, SourceRef);

#[derive(Default)]
pub struct Canaries {
    states: BTreeMap<WorkloadId, Vec<CanaryState>>,
    by_source: BTreeMap<SourceInNamespace, BTreeSet<WorkloadId>>,
    /// The workloads whose request has a shared key of the source.
    requests_by_source: BTreeMap<SourceInNamespace, BTreeSet<WorkloadId>>,
}

impl Canaries {
    /// Replaces what one canary is trying. Returns the other workloads whose requests that bears on.
    pub fn set(
        &mut self,
        id: &WorkloadId,
        before: &[CanaryState],
        after: Vec<CanaryState>,
    ) -> Vec<WorkloadId> {
        for state in before {
            unlink(&mut self.by_source, id, &state.keys);
        }
        for state in &after {
            link(&mut self.by_source, id, &state.keys);
        }
        let mut affected = Vec::new();
        for source in before.iter().chain(&after).flat_map(|state| state.keys.sources()) {
            let requests = self.requests_by_source.get(&in_namespace(id, source)).into_iter().flatten();
            affected.extend(requests.filter(|other| *other != id).cloned());
        }
        if after.is_empty() {
            self.states.remove(id);
        } else {
            self.states.insert(id.clone(), after);
        }
        affected
    }

    pub fn add_request(&mut self, id: &WorkloadId, keys: &CanaryKeys) {
        link(&mut self.requests_by_source, id, keys);
    }

    pub fn remove_request(&mut self, id: &WorkloadId, keys: &CanaryKeys) {
        unlink(&mut self.requests_by_source, id, keys);
    }

    pub fn requests_in(&self, namespace: &str) -> Vec<WorkloadId> {
        let within = self.requests_by_source.iter().filter(|((other, _), _)| other == namespace);
        within.flat_map(|(_, requests)| requests).cloned().collect()
    }

    /// Whether a canary has succeeded on this very value.
    pub fn has_passed(&self, reader: &WorkloadId, source: &SourceRef, key: &str, value: Digest) -> bool {
        self.on(reader, source).any(|(_, state)| {
            state.stage == CanaryStage::Passed
                && state.keys.of_source(source).any(|tried| tried == (key, value))
        })
    }

    /// The canary that `reader` has to wait for. A halt comes before a retry, and that before a first try.
    ///
    /// An open canary holds its keys whatever their values are by now. Otherwise each further edit of a
    /// broken value would be tried on another workload.
    pub fn wait_for(&self, reader: &WorkloadId, keys: &CanaryKeys) -> Option<Wait> {
        let mut retrying = None;
        let mut running = None;
        for (source, key, value) in keys.iter() {
            for (canary, state) in self.on(reader, source).filter(|(canary, _)| *canary != reader) {
                for (tried_key, tried_value) in state.keys.of_source(source) {
                    if tried_key != key && tried_key != CanaryKeys::WHOLE && key != CanaryKeys::WHOLE {
                        continue;
                    }
                    let has_newer_value = tried_key == key && tried_value != value;
                    match state.stage {
                        CanaryStage::Passed => {}
                        CanaryStage::Running if self.has_passed(reader, source, key, value) => {}
                        CanaryStage::Running => running = running.or(Some(canary)),
                        CanaryStage::Retrying => retrying = retrying.or(Some(canary)),
                        // The source was edited after the failure, and the canary has yet to try that.
                        CanaryStage::Failed if has_newer_value => retrying = retrying.or(Some(canary)),
                        CanaryStage::Failed => {
                            return Some(Wait::Halted { canary: canary.clone(), source: source.clone() });
                        }
                    }
                }
            }
        }
        retrying.cloned().map(Wait::CanaryRetry).or(running.cloned().map(Wait::Canary))
    }

    fn on(
        &self,
        reader: &WorkloadId,
        source: &SourceRef,
    ) -> impl Iterator<Item = (&WorkloadId, &CanaryState)> + use<'_> {
        let canaries = self.by_source.get(&in_namespace(reader, source)).into_iter().flatten();
        canaries.flat_map(|canary| {
            self.states.get(canary).into_iter().flatten().map(move |state| (canary, state))
        })
    }
}

fn in_namespace(id: &WorkloadId, source: &SourceRef) -> SourceInNamespace {
    (id.namespace.clone(), source.clone())
}

fn link(index: &mut BTreeMap<SourceInNamespace, BTreeSet<WorkloadId>>, id: &WorkloadId, keys: &CanaryKeys) {
    for source in keys.sources() {
        index.entry(in_namespace(id, source)).or_default().insert(id.clone());
    }
}

fn unlink(index: &mut BTreeMap<SourceInNamespace, BTreeSet<WorkloadId>>, id: &WorkloadId, keys: &CanaryKeys) {
    for source in keys.sources() {
        let key = in_namespace(id, source);
        let Some(linked) = index.get_mut(&key) else { continue };
        linked.remove(id);
        if linked.is_empty() {
            index.remove(&key);
        }
    }
}
