//! The oracle's part for promise 3: freshen takes a bad value to one workload of a fleet, and no more.
//!
//! This is judged only for a bad edit that meets a fleet at rest. Otherwise a restart that an earlier,
//! good edit has earned may pick the bad value up, and no operator could prevent that.

use std::{collections::BTreeSet, time::Duration};

use super::{
    oracle::{Verdict, is_crashing},
    plan::{self, FLEET, Name, Plan, Step},
    walk::KEY,
};
use crate::operator::tests::fake::{AuditEntry, Pod, World};

/// By then an informed operator has seen a canary's pod crash, or has seen a canary pass.
const TIME_TO_JUDGE: Duration = Duration::from_secs(15);

pub struct Spread {
    is_fleet: bool,
    bake: Duration,
    /// Whether the fleet was at rest before the present step.
    was_at_rest: bool,
    is_at_rest: bool,
    outbreak: Option<Outbreak>,
}

/// Lasts from a bad edit until its source has a good value again.
struct Outbreak {
    source: Name,
    restarted: BTreeSet<String>,
    /// The workloads that a person has touched, which may make them unfit to be the canary.
    disturbed: BTreeSet<Name>,
    /// The canaries that a person cut short before they could fail, so that another had to take over.
    interrupted: BTreeSet<Name>,
    has_visibly_failed: bool,
    /// Another source has changed since, which may be the correction that a failed canary is waiting for.
    may_be_corrected: bool,
}

impl Spread {
    pub fn new(plan: &Plan) -> Spread {
        Spread {
            is_fleet: plan.workloads.len() >= FLEET,
            bake: plan.bake(),
            was_at_rest: true,
            is_at_rest: true,
            outbreak: None,
        }
    }

    pub fn before_step(&mut self, step: Step) {
        self.was_at_rest = self.is_at_rest;
        match step {
            Step::Edit(..) | Step::DeleteSource(_) | Step::StopSwitch(_) => self.is_at_rest = false,
            Step::Pause(name, _) | Step::Scale(name, _) | Step::Deploy(name) | Step::DeployCrashing(name) => {
                self.disturb(name);
                if let Some(outbreak) = &mut self.outbreak
                    && !outbreak.has_visibly_failed
                {
                    outbreak.interrupted.insert(name);
                }
            }
            Step::Undo(name) | Step::Replace(name) | Step::LosePod(name) | Step::RestartContainers(name) => {
                self.disturb(name);
            }
            Step::LabelSource(_) | Step::Lag(..) | Step::FlakyNetwork(_) | Step::Heal => {}
            Step::CompactPods | Step::Freeze | Step::Kill | Step::Wait(_) | Step::Run(_) => {}
        }
    }

    fn disturb(&mut self, name: Name) {
        self.is_at_rest = false;
        let Some(outbreak) = &mut self.outbreak else { return };
        outbreak.disturbed.insert(name);
        // With no workload that serves, there is no canary.
        if outbreak.disturbed.len() == FLEET && !outbreak.has_visibly_failed {
            self.outbreak = None;
        }
    }

    pub fn source_changed(&mut self, step: Step, world: &World) {
        let is_bad = |source| world.value(source, KEY).is_some_and(|value| plan::is_bad(&value));
        self.outbreak.take_if(|outbreak| !is_bad(outbreak.source));
        if let Some(outbreak) = &mut self.outbreak {
            outbreak.may_be_corrected = true;
        }
        if let Step::Edit(source, _) = step
            && is_bad(source)
            && self.is_fleet
            && self.was_at_rest
        {
            self.outbreak = Some(Outbreak {
                source,
                restarted: BTreeSet::new(),
                disturbed: BTreeSet::new(),
                interrupted: BTreeSet::new(),
                has_visibly_failed: false,
                may_be_corrected: false,
            });
        }
    }

    pub fn operator_was_informed_for(&mut self, time: Duration, all_are_well: bool, world: &World) {
        if time < TIME_TO_JUDGE {
            return;
        }
        self.is_at_rest = all_are_well && time >= 2 * TIME_TO_JUDGE + FLEET as u32 * self.bake;
        let Some(outbreak) = &mut self.outbreak else { return };
        for name in &outbreak.restarted {
            let has_crashed = world.workloads[name].pods.iter().any(is_crashing);
            outbreak.has_visibly_failed |= has_crashed && !outbreak.interrupted.contains(name.as_str());
        }
    }

    /// A restart for another source takes the bad value along if the operator has not heard of that yet.
    pub fn before_uninformed_restart(&mut self) {
        self.outbreak.take_if(|outbreak| outbreak.may_be_corrected && outbreak.restarted.is_empty());
    }

    pub fn check_restart(&mut self, entry: &AuditEntry) -> Verdict {
        let Some(outbreak) = &mut self.outbreak else { return Ok(()) };
        let is_first_time = !outbreak.restarted.contains(&entry.workload);
        // A deploy has given it the bad value, and this restart is for another source.
        let (_kind, source_name) = outbreak.source.split_once('/').unwrap();
        let key = format!("{source_name}:{KEY}");
        let has_bad_value = |pod: &Pod| {
            pod.run.as_ref().and_then(|run| run.values.get(&key)).is_some_and(|value| plan::is_bad(value))
        };
        if !entry.pods.is_empty() && entry.pods.iter().all(has_bad_value) {
            return Ok(());
        }
        // A canary that was scaled to zero cannot try a correction, so another has to.
        let has_handed_over = |name: &str| {
            let is_empty =
                entry.other_pods.get(name).is_some_and(|pods| pods.iter().all(|pod| pod.deleted.is_some()));
            outbreak.interrupted.contains(name) || (outbreak.may_be_corrected && is_empty)
        };
        let canary = outbreak.restarted.iter().find(|name| !has_handed_over(name));
        if let Some(canary) = canary
            && is_first_time
        {
            let (source, name) = (outbreak.source, &entry.workload);
            return Err(format!("promise 3: the bad value in {source} spread from {canary} to {name}"));
        }
        outbreak.restarted.insert(entry.workload.clone());
        Ok(())
    }
}
