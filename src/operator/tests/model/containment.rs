//! The oracle's part for the shield: which values a new pod may start on, and when a rollback is warranted.
//!
//! It reads the record only for what the operator claims, and holds it to that claim.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use super::{
    oracle::{Verdict, is_crashing, source_values},
    plan::{Name, Plan, SOURCES, Step},
    walk::KEY,
};
use crate::operator::tests::fake::{AuditEntry, PROGRESS, Pod, RECORD, Values, World};

/// A deploy takes what the sources hold until a second after the operator has seen it.
const DEPLOY_GRACE: Duration = Duration::from_secs(2);

pub struct Containment {
    workloads: BTreeMap<Name, Exposure>,
    /// A pod has crashed, or a person has undone a restart.
    has_seen_a_failure: bool,
}

#[derive(Default)]
struct Exposure {
    /// The values that a restart or a deploy has let through, with the position of their source.
    let_through: BTreeSet<(usize, Option<String>)>,
    /// A person has changed the template, which takes the current values until this time.
    is_open_until: Duration,
    /// The sources' values at freshen's last restart for a change, which are those that a rollback rejects.
    restarted_on: [Option<String>; 3],
    last_restart_was_a_rollback: bool,
    /// Since freshen's last restart, a person has deployed or has undone a rollback, which no hold stops.
    is_overridden: bool,
    /// It is a person's deploy, and not the operator's lag, that `is_open_until` is for.
    is_deployed: bool,
    /// The positions of the sources that were missing at a deploy. Its pods read those without a copy.
    uncopied: BTreeSet<usize>,
}

impl Containment {
    pub fn new(plan: &Plan, world: &World) -> Containment {
        let mut workloads = BTreeMap::new();
        for (name, _) in &plan.workloads {
            let let_through = source_values(world).into_iter().enumerate().collect();
            workloads.insert(*name, Exposure { let_through, ..Exposure::default() });
        }
        Containment { workloads, has_seen_a_failure: false }
    }

    /// `informed_from` is when the operator will know of the step. `None` while something is in its way.
    pub fn after_step(&mut self, step: Step, informed_from: Option<Duration>, world: &World) {
        if let Step::Deploy(name) | Step::DeployCrashing(name) | Step::Undo(name) | Step::Replace(name) = step
        {
            let exposure = self.workloads.get_mut(name).unwrap();
            exposure.is_open_until = Duration::MAX;
            exposure.is_deployed = true;
            let undoes_rollback = std::mem::take(&mut exposure.last_restart_was_a_rollback);
            exposure.is_overridden |= undoes_rollback || !matches!(step, Step::Undo(_));
        }
        self.has_seen_a_failure |=
            matches!(step, Step::Undo(_) | Step::Replace(_) | Step::RestartContainers(_));
        self.has_seen_a_failure |= world.workloads.values().flat_map(|it| &it.pods).any(has_crashed);

        // A deploy that lacks a required source gets that source as soon as it is there.
        let lacks_a_source = source_values(world)[..2].contains(&None);
        let informed_from = if lacks_a_source { None } else { informed_from };
        for exposure in self.workloads.values_mut() {
            exposure.is_deployed &= world.store.now < exposure.is_open_until;
            if exposure.is_deployed {
                exposure.uncopied.extend((0..2).filter(|position| source_values(world)[*position].is_none()));
            }
            // An operator that lags may restart on any value that the source has had meanwhile.
            if world.store.now < exposure.is_open_until || informed_from.is_none() {
                exposure.let_through.extend(source_values(world).into_iter().enumerate());
                exposure.is_open_until = informed_from.map_or(Duration::MAX, |from| from + DEPLOY_GRACE);
            }
        }
    }

    pub fn note_restart(&mut self, entry: &AuditEntry, world: &World) {
        let exposure = self.workloads.get_mut(entry.workload.as_str()).unwrap();
        exposure.last_restart_was_a_rollback = false;
        exposure.is_overridden = false;
        exposure.uncopied.clear();
        exposure.restarted_on = source_values(world);
        exposure.let_through.extend(source_values(world).into_iter().enumerate());
    }

    pub fn check_rollback(&mut self, entry: &AuditEntry) -> Verdict {
        let name = entry.workload.as_str();
        let exposure = self.workloads.get_mut(name).unwrap();
        if exposure.last_restart_was_a_rollback {
            return Err(format!("shield: a rollback of {name} was taken back in turn"));
        }
        exposure.last_restart_was_a_rollback = true;
        self.has_seen_a_failure |=
            entry.pods.iter().chain(entry.other_pods.values().flatten()).any(has_crashed);
        if !self.has_seen_a_failure {
            return Err(format!("promise 2: {name} was rolled back, though nothing had failed"));
        }
        Ok(())
    }

    /// A pod has been created with `values`, and an informed operator has answered for it.
    pub fn check_pod(&self, entry: &AuditEntry, workload: &Value, values: &Values) -> Verdict {
        let name = entry.workload.as_str();
        let exposure = &self.workloads[name];
        let rejected = &record(workload)["rolledBack"]["sources"];
        let is_held = record(workload)["hold"]["reason"] == "RolledBack"
            && entry.time > exposure.is_open_until
            && !exposure.is_overridden;

        for (position, tried) in exposure.restarted_on.iter().enumerate() {
            let source = SOURCES[position];
            let (_kind, source_name) = source.split_once('/').unwrap();
            let value = values.get(&format!("{source_name}:{KEY}")).cloned();
            if is_held && !rejected[source].is_null() && value == *tried {
                return Err(format!("shield: a pod of {name} started on the rejected {source}"));
            }
            if !exposure.let_through.contains(&(position, value.clone()))
                && !exposure.uncopied.contains(&position)
            {
                return Err(format!(
                    "shield: a pod of {name} started on {value:?} in {source}, which was held"
                ));
            }
        }
        Ok(())
    }
}

fn has_crashed(pod: &Pod) -> bool {
    is_crashing(pod) || pod.exited_at.is_some() || pod.missing_source.is_some()
}

/// Whether a write puts a run for other values in the place of one that is evicting the same pods.
pub fn renews_run(before: &Value, after: &Value) -> bool {
    let has_run = |workload: &Value| workload["metadata"]["annotations"][PROGRESS].is_string();
    let began = |workload| record(workload)["restart"]["at"].take();
    has_run(before) && has_run(after) && began(before) != began(after) && !is_rollback(after)
}

pub fn is_rollback(workload: &Value) -> bool {
    record(workload)["restart"]["rollback"] == true
}

fn record(workload: &Value) -> Value {
    let text = workload["metadata"]["annotations"][RECORD].as_str().unwrap_or("null");
    serde_json::from_str(text).unwrap()
}
