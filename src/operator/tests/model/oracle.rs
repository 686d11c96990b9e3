//! Judges the operator by what the walk did and what the pods started with. It reads no record and no
//! Event, so the operator cannot excuse itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use super::{
    containment::{Containment, is_rollback, renews_run},
    plan::{FLEET, Name, Oddity, Plan, SOURCES, Step},
    spread::Spread,
    walk::KEY,
};
use crate::operator::tests::fake::{AuditEntry, Operation, Outcome, PROGRESS, Pod, RECORD, World};

const CHECKSUM: &str = "freshen.dev/checksum";

/// The error says which promise is broken, and how.
pub type Verdict = Result<(), String>;

pub struct Oracle {
    workloads: BTreeMap<Name, History>,
    /// The operator may have had to act on less than the whole truth.
    has_had_doubt: bool,
    spread: Spread,
    containment: Containment,
    plan: Plan,
}

#[derive(Default)]
struct History {
    /// How many more restarts would have a reason.
    reasons_to_restart: usize,
    /// The sources' values when freshen last restarted it.
    restarted_on: Option<[Option<String>; 3]>,
    restarted_at: Duration,
    restarted_for: BTreeSet<String>,
    /// A person took back a restart of freshen's, and no source has changed since.
    is_undone: bool,
    /// The sources' values at that restart and at its undo. Edits that lead back to them make no new change.
    undone_on: Vec<[Option<String>; 3]>,
    /// A restart of freshen's crashed or was taken back, so that it may be a canary that failed.
    has_failed: bool,
    /// Under the shield, the sources' values at each rollback or undo. Each stays rejected until it changes.
    rejected_on: Vec<[Option<String>; 3]>,
    /// The keys that the last restart was for, if a person has undone it.
    undone_for: Option<BTreeSet<String>>,
}

impl Oracle {
    pub fn new(plan: &Plan, world: &World) -> Oracle {
        Oracle {
            workloads: plan.workloads.iter().map(|(name, _)| (*name, History::default())).collect(),
            has_had_doubt: plan.oddities.iter().any(|oddity| matches!(oddity, Oddity::SecondEtcd(_))),
            spread: Spread::new(plan),
            containment: Containment::new(plan, world),
            plan: plan.clone(),
        }
    }

    pub fn before_step(&mut self, step: Step, world: &World) {
        self.spread.before_step(step);
        for (name, history) in &mut self.workloads {
            let is_crashing = world.workloads[*name].pods.iter().any(is_crashing);
            history.has_failed |= is_crashing && history.restarted_on.is_some();
        }
        match step {
            Step::Lag(..) | Step::FlakyNetwork(_) | Step::CompactPods | Step::Freeze | Step::Kill => {
                self.has_had_doubt = true
            }
            Step::Undo(name) => {
                let undone = world.undone(name).unwrap();
                if restart_marks(&undone) != restart_marks(world.object(name)) {
                    self.reject(name, world);
                    self.restart_taken_back(name, world);
                    let history = self.workloads.get_mut(name).unwrap();
                    history.undone_for = Some(history.restarted_for.clone());
                }
            }
            Step::Replace(name) if restart_marks(world.object(name)) != [&Value::Null; 2] => {
                self.restart_taken_back(name, world);
            }
            // A deploy gives the pods the rejected values, and an operator that was down cannot tell.
            Step::Deploy(name) | Step::DeployCrashing(name) => {
                let history = self.workloads.get_mut(name).unwrap();
                history.reasons_to_restart +=
                    usize::from(self.has_had_doubt && !history.rejected_on.is_empty());
            }
            _ => {}
        }
    }

    fn reject(&mut self, name: &str, world: &World) {
        let history = self.workloads.get_mut(name).unwrap();
        if self.plan.is_shielded {
            history
                .rejected_on
                .extend(history.restarted_on.clone().into_iter().chain([source_values(world)]));
        }
    }

    /// Whether the workload's pods lack a value that was taken back from them, and that its source still has.
    fn lacks_rejected_value(&self, name: Name, world: &World) -> bool {
        let mut stale = stale_sources(world, &world.workloads[name].pods);
        if let Some(undone_for) = &self.workloads[name].undone_for {
            // An undo may lead back to values on which no pod is Ready.
            stale.extend(outdated_keys(world, &world.workloads[name].pods));
            // If the operator was down, the undo's pods read the rejected values, which does not end the hold.
            if self.has_had_doubt {
                stale.extend(undone_for.iter().cloned());
            }
        }
        let has_no_pods = world.workloads[name].pods.is_empty();
        SOURCES.iter().zip(source_values(world)).enumerate().any(|(position, (source, value))| {
            let is_stale = stale.contains(&format!("{}:{KEY}", source.split_once('/').unwrap().1));
            (is_stale || has_no_pods)
                && self.workloads[name].rejected_on.iter().any(|values| values[position] == value)
        })
    }

    /// `informed_from` is when the operator will know of the step. `None` while something is in its way.
    pub fn after_step(&mut self, step: Step, informed_from: Option<Duration>, world: &World) {
        self.containment.after_step(step, informed_from, world);
    }

    fn restart_taken_back(&mut self, name: Name, world: &World) {
        let history = self.workloads.get_mut(name).unwrap();
        // freshen cannot always tell an accident from an undo, and repeats a restart after an accident.
        history.reasons_to_restart += 1;
        history.has_failed = true;
        // An edit since the restart is a change that no one has taken back.
        history.is_undone |= self.has_had_doubt || history.restarted_on == Some(source_values(world));
        if history.is_undone {
            history.undone_on.push(source_values(world));
        }
        history.undone_on.extend(history.restarted_on.clone());
    }

    pub fn source_changed(&mut self, step: Step, world: &World) {
        self.spread.source_changed(step, world);
        for history in self.workloads.values_mut() {
            history.reasons_to_restart += 1;
            history.is_undone = history.undone_on.contains(&source_values(world));
        }
    }

    pub fn operator_was_informed_for(&mut self, time: Duration, world: &World) {
        let is_well =
            |name: &Name| !is_stale(world, name) && is_complete(world, name) && !is_paused(world, name);
        self.spread.operator_was_informed_for(time, self.workloads.keys().all(is_well), world);
    }

    /// Promises 2 and 3. `was_informed` is whether the operator could know all that was true then.
    pub fn check_operation(&mut self, entry: &AuditEntry, was_informed: bool, world: &World) -> Verdict {
        let name = entry.workload.as_str();
        let is_known_to_be_paused = was_informed && is_paused(world, name);
        let verdict = match &entry.operation {
            Operation::Write { before, after, .. } if without_freshen(before) != without_freshen(after) => {
                Err(format!("promise 3: a write to {name} changed more than freshen's annotations"))
            }
            Operation::Write { begins_a_restart: false, before, after } if !renews_run(before, after) => {
                Ok(())
            }
            Operation::Write { before, .. } if is_known_to_be_paused || has_pause(before) => {
                Err(format!("promise 3: {name} was restarted during a pause"))
            }
            Operation::Write { after, .. } if is_rollback(after) => self.check_rollback(entry, world),
            Operation::Write { .. } if was_informed => {
                self.check_order(entry, world).and_then(|()| self.check_restart(entry, world))
            }
            Operation::Write { .. } => {
                self.spread.before_uninformed_restart();
                self.check_restart(entry, world)
            }
            Operation::Evict(pod) | Operation::Delete(pod) if is_known_to_be_paused => {
                Err(format!("promise 3: pod {} was removed during a pause", pod.key.name))
            }
            Operation::Delete(pod) if was_informed && pod.is_ready() => {
                Err(format!("promise 3: the Ready pod {} was deleted, past any budget", pod.key.name))
            }
            Operation::Evict(pod)
                if was_informed && pod.is_ready() && has_crashed_on_current_values(entry, world) =>
            {
                Err(format!("promise 3: pod {} was evicted, though its successor cannot start", pod.key.name))
            }
            Operation::Admit { workload, values } if was_informed => {
                self.containment.check_pod(entry, workload, values)
            }
            Operation::Evict(_) | Operation::Delete(_) | Operation::Admit { .. } => Ok(()),
        };
        verdict.map_err(|violation| format!("{violation}, at {:.3?}", entry.time))
    }

    /// No workload takes a source's values while one that it follows still serves older ones, or is baking.
    fn check_order(&self, entry: &AuditEntry, world: &World) -> Verdict {
        let name = &entry.workload;
        let own_stale = stale_sources(world, &entry.pods);
        for (other, pods) in entry.other_pods.iter().filter(|(other, _)| self.plan.follows(name, other)) {
            if let Some(source) = stale_sources(world, pods).intersection(&own_stale).next() {
                return Err(format!("order: {name} took {source} before {other}"));
            }
            let history = &self.workloads[other.as_str()];
            let has_same_change = history.restarted_on == Some(source_values(world))
                && !history.restarted_for.is_disjoint(&own_stale);
            if has_same_change && !pods.is_empty() && entry.time < history.restarted_at + self.plan.bake() {
                return Err(format!("order: {name} was restarted before {other} had baked"));
            }
        }
        Ok(())
    }

    fn check_rollback(&mut self, entry: &AuditEntry, world: &World) -> Verdict {
        self.reject(&entry.workload, world);
        self.workloads.get_mut(entry.workload.as_str()).unwrap().has_failed = true;
        self.containment.check_rollback(entry)
    }

    fn check_restart(&mut self, entry: &AuditEntry, world: &World) -> Verdict {
        self.containment.note_restart(entry, world);
        let name = entry.workload.as_str();
        let history = self.workloads.get_mut(name).unwrap();
        if history.reasons_to_restart == 0 {
            return Err(format!("promise 2: {name} was restarted for no change"));
        }
        // An operator that has seen everything takes all changes so far with one restart.
        history.reasons_to_restart = if self.has_had_doubt { history.reasons_to_restart - 1 } else { 0 };
        history.restarted_on = Some(source_values(world));
        history.restarted_at = entry.time;
        history.undone_on.clear();
        history.undone_for = None;
        history.restarted_for = stale_sources(world, &entry.pods);
        self.spread.check_restart(entry)
    }

    /// Promise 1: a workload with a stale pod is never called fresh.
    pub fn check_fresh_count(&self, called_fresh: usize, world: &World) -> Verdict {
        let stale = self.stale_workloads(world);
        if called_fresh + stale.len() > self.workloads.len() {
            return Err(format!(
                "promise 1: {called_fresh} workloads are called fresh, but {stale:?} are stale"
            ));
        }
        Ok(())
    }

    /// Promise 1: once everything is mended, a pod is stale only behind a hold that is warranted.
    pub fn check_at_rest(&self, called_fresh: usize, world: &World) -> Verdict {
        let mut may_be_held = 0;
        for name in self.workloads.keys() {
            if self.is_hold_warranted(name, world) {
                may_be_held += 1;
            } else if is_stale(world, name) {
                return Err(format!(
                    "promise 1: {name} stays stale for no reason: {}",
                    world.stored(name, RECORD)
                ));
            } else if !is_complete(world, name) {
                return Err(format!("no progress: {name} does not get all its pods"));
            }
        }
        if called_fresh + may_be_held < self.workloads.len() {
            let records: Vec<_> =
                self.workloads.keys().map(|name| world.stored(name, RECORD).to_string()).collect();
            return Err(format!("no progress: a workload that is fresh is never called so: {records:?}"));
        }
        Ok(())
    }

    fn is_hold_warranted(&self, name: Name, world: &World) -> bool {
        if self.workloads[name].is_undone || self.lacks_rejected_value(name, world) {
            return true;
        }
        let waits_for = |other: &Name| self.plan.follows(name, other) && self.is_hold_warranted(other, world);
        if self.workloads.keys().any(waits_for) {
            return true;
        }
        // A canary halts the others for as long as it cannot show that the values are good.
        let halts = |(other, history): (&Name, &History)| {
            let is_failed_and_empty = history.has_failed && world.workloads[*other].pods.is_empty();
            is_failed_and_empty
                || (history.is_undone && is_stale(world, other))
                || self.lacks_rejected_value(other, world)
        };
        self.workloads.len() >= FLEET && self.workloads.iter().any(halts)
    }

    pub fn stale_workloads(&self, world: &World) -> Vec<Name> {
        self.workloads.keys().copied().filter(|name| is_stale(world, name)).collect()
    }
}

pub fn source_values(world: &World) -> [Option<String>; 3] {
    SOURCES.map(|source| world.value(source, KEY))
}

fn has_current_values(world: &World, pod: &Pod) -> bool {
    pod.run.as_ref().map(|run| &run.values) == world.current_values(pod).as_ref()
}

/// The keys, as `source:key`, for which a Ready pod has other values than the current ones.
fn stale_sources(world: &World, pods: &[Pod]) -> BTreeSet<String> {
    outdated_keys(world, pods.iter().filter(|pod| pod.is_ready()))
}

fn outdated_keys<'a>(world: &World, pods: impl IntoIterator<Item = &'a Pod>) -> BTreeSet<String> {
    let mut stale = BTreeSet::new();
    for pod in pods {
        let (Some(run), Some(current)) = (&pod.run, world.current_values(pod)) else { continue };
        let keys = run.values.keys().chain(current.keys());
        stale.extend(keys.filter(|key| run.values.get(*key) != current.get(*key)).cloned());
    }
    stale
}

fn is_stale(world: &World, name: &str) -> bool {
    world.workloads[name].pods.iter().any(|pod| pod.is_ready() && !has_current_values(world, pod))
}

fn is_complete(world: &World, name: &str) -> bool {
    let pods = &world.workloads[name].pods;
    let replicas = world.object(name)["spec"]["replicas"].as_u64();
    pods.iter().all(Pod::is_ready) && replicas.is_none_or(|replicas| replicas == pods.len() as u64)
}

pub fn is_crashing(pod: &Pod) -> bool {
    pod.deleted.is_none() && pod.outcome().is_some_and(|outcome| outcome != Outcome::Ready)
}

/// Whether a pod of the workload shows that the sources, as they are now, keep it from starting.
fn has_crashed_on_current_values(entry: &AuditEntry, world: &World) -> bool {
    let crashes = source_values(world).iter().flatten().any(|value| value.starts_with("crash"));
    crashes && entry.pods.iter().any(|pod| is_crashing(pod) && has_current_values(world, pod))
}

fn has_pause(object: &Value) -> bool {
    object["metadata"]["annotations"]["freshen.dev/paused"] == "true"
}

fn is_paused(world: &World, name: &str) -> bool {
    has_pause(world.object(name)) || has_pause(world.namespace("freshen"))
}

/// What a restart leaves on a workload, by template or pod by pod.
fn restart_marks(workload: &Value) -> [&Value; 2] {
    let checksum = &workload["spec"]["template"]["metadata"]["annotations"][CHECKSUM];
    [checksum, &workload["metadata"]["annotations"][PROGRESS]]
}

fn without_freshen(workload: &Value) -> Value {
    let mut workload = workload.clone();
    workload["metadata"]["annotations"][RECORD] = Value::Null;
    workload["metadata"]["annotations"][PROGRESS] = Value::Null;
    workload["spec"]["template"]["metadata"]["annotations"][CHECKSUM] = Value::Null;
    workload
}
