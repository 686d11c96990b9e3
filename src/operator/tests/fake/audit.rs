//! What the operator has done to workloads and pods, with what was true at that moment.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::{pod::Pod, sources::Values, world::World};

#[derive(Clone)]
pub struct AuditEntry {
    pub time: Duration,
    /// The name by which the test knows the workload.
    pub workload: String,
    pub operation: Operation,
    /// The workload's pods just before.
    pub pods: Vec<Pod>,
    /// The pods of the other workloads, by their names.
    pub other_pods: BTreeMap<String, Vec<Pod>>,
}

#[derive(Clone)]
pub enum Operation {
    Write {
        before: Value,
        after: Value,
        begins_a_restart: bool,
    },
    Evict(Pod),
    Delete(Pod),
    /// The shield's webhook has answered for a new pod of `workload`, which starts on `values`.
    Admit {
        workload: Value,
        values: Values,
    },
}

impl World {
    /// Does nothing unless the test has begun an audit.
    pub(super) fn note(&mut self, workload: &str, operation: impl FnOnce() -> Operation) {
        let Some(audit) = &mut self.audit else { return };
        let pods = self.workloads[workload].pods.clone();
        let others = self.workloads.iter().filter(|(name, _)| *name != workload);
        audit.push(AuditEntry {
            time: self.store.now,
            workload: workload.into(),
            operation: operation(),
            pods,
            other_pods: others.map(|(name, other)| (name.clone(), other.pods.clone())).collect(),
        });
    }
}
