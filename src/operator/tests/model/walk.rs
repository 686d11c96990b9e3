//! Carries out a plan, and tells the oracle what it has done.
//!
//! It takes no step that the README lists as a limit, such as a change that is made and undone while no
//! operator is watching.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::Value;

use super::{
    oracle::{Oracle, Verdict},
    plan::{Name, Oddity, Plan, Random, SOURCES, Shape, Step, is_bad},
};
use crate::operator::tests::{
    fake::{Fault, Lag, RECORD, Resource, Verb},
    log,
    rig::Rig,
};

pub const KEY: &str = "KEY";
/// After the last failed request, an operator needs at most a timeout and its longest back-off.
const RECOVERY: Duration = Duration::from_secs(90);
/// A healthy operator learns of a write within this time.
const REACTION: Duration = Duration::from_millis(50);
/// A copy that pods have kept alive for long is looked at again only after ten minutes.
const LONGEST_COLLECTION: Duration = Duration::from_secs(700);
/// Enough for the rollout timeout and the restart limit, one after the other.
const MAX_MINUTES_TO_REST: usize = 30;

pub fn run(plan: &Plan) -> Verdict {
    let mut walk = Walk::new(plan);
    for step in &plan.steps {
        walk.take(*step)?;
    }
    walk.mend()?;
    walk.come_to_rest()?;
    if !walk.oracle.stale_workloads(&walk.rig).is_empty() {
        // What is left is rightly held. That must end once its reason is gone.
        for name in walk.names.clone() {
            walk.take(Step::Scale(name, 2))?;
        }
        for source in SOURCES {
            walk.take(Step::Edit(source, "last"))?;
        }
        walk.come_to_rest()?;
    }
    if plan.is_shielded { walk.leave_no_copy() } else { Ok(()) }
}

struct Walk {
    rig: Rig,
    oracle: Oracle,
    names: Vec<Name>,
    is_lagging: bool,
    is_flaky: bool,
    /// How many watches of sources had been opened when the network became flaky, until it has recovered.
    watches_before_faults: Option<usize>,
    /// Once nothing is in its way, the operator has caught up by this time.
    recovered_at: Duration,
    /// A new operator may not have listed everything yet, or none is running.
    is_blind: bool,
    /// Something has happened that only the running operator could know, and it may not have stored it yet.
    has_unstored_knowledge: bool,
    /// Makes values and images unique.
    serial: usize,
}

impl Walk {
    fn new(plan: &Plan) -> Walk {
        let mut rig = Rig::without_operator();
        rig.flags.shield = plan.is_shielded;
        for oddity in &plan.oddities {
            match *oddity {
                Oddity::OperatorClock(seconds) => rig.clock_error = SignedDuration::from_secs(seconds),
                Oddity::NodeClocks(seconds) => {
                    for node in &mut rig.nodes {
                        node.clock_error = SignedDuration::from_secs(seconds);
                    }
                }
                Oddity::SecondEtcd(version) => rig.store.second_etcd_version = Some(version),
                Oddity::Bake(seconds) => rig.flags.bake = Duration::from_secs(seconds),
                Oddity::Waves(_) | Oddity::Chain => {}
            }
        }
        for source in SOURCES {
            rig.edit(source, KEY, "0");
        }
        for (name, shape) in &plan.workloads {
            create(&mut rig, name, *shape);
        }
        set_order(&mut rig, plan);
        rig.audit = Some(Vec::new());
        rig.start_operator();
        rig.pass(10);
        Walk {
            oracle: Oracle::new(plan, &rig),
            names: plan.workloads.iter().map(|(name, _)| *name).collect(),
            rig,
            is_lagging: false,
            is_flaky: false,
            watches_before_faults: None,
            recovered_at: Duration::ZERO,
            is_blind: false,
            has_unstored_knowledge: false,
            serial: 0,
        }
    }

    fn take(&mut self, step: Step) -> Verdict {
        if !self.is_within_limits(step) {
            return Ok(());
        }
        log::note(&format!("{:8.3} ----- {step:?}", self.rig.store.now.as_secs_f64()));
        self.serial += 1;
        let sources_before = self.source_values();
        self.oracle.before_step(step, &self.rig);
        match step {
            Step::Wait(seconds) => return self.pass(seconds),
            Step::Run(seconds) => {
                self.resume();
                self.oracle.after_step(step, self.informed_from(), &self.rig);
                return self.pass(seconds);
            }
            Step::Kill => self.kill()?,
            // A change that is made and undone while no one watches is invisible, so the value is made unique.
            Step::Edit(source, value) if self.is_blind || !self.is_watched(source) => {
                self.rig.edit(source, KEY, &format!("{value}-{}", self.serial));
            }
            Step::Edit(source, value) => self.rig.edit(source, KEY, value),
            Step::DeleteSource(source) => self.rig.delete(source),
            Step::LabelSource(source) => self.rig.label_source(source, &self.serial.to_string()),
            Step::Deploy(name) => self.rig.set_image(name, &format!("v{}", self.serial)),
            Step::DeployCrashing(name) => self.rig.set_image(name, "crash"),
            Step::Undo(name) => self.rig.undo(name),
            Step::Replace(name) => self.rig.replace(name),
            Step::Scale(name, replicas) => self.rig.scale(name, replicas),
            Step::LosePod(name) => self.rig.lose_pod(name),
            Step::RestartContainers(name) => self.rig.restart_containers(name),
            Step::Pause(name, paused) => self.rig.annotate(name, "paused", &paused.to_string()),
            Step::StopSwitch(on) => self.rig.annotate_namespace("freshen", "paused", &on.to_string()),
            Step::Lag(resource, seconds) => {
                self.rig.server.set_lag(resource, Lag::By(Duration::from_secs(seconds)));
                self.is_lagging = true;
            }
            Step::FlakyNetwork(seed) => {
                let mut random = Random::new(seed);
                self.rig.server.fail_by(move |_| random_fault(&mut random));
                self.is_flaky = true;
                self.watches_before_faults = self.watches_before_faults.or(Some(self.source_watches()));
            }
            Step::Heal => self.heal(),
            Step::CompactPods => self.rig.store.compact(Resource::Pod),
            Step::Freeze => self.rig.operators[0].frozen = true,
        }
        if self.source_values() != sources_before {
            self.oracle.source_changed(step, &self.rig);
        }
        if matches!(step, Step::Edit(..) | Step::DeleteSource(_) | Step::Undo(_) | Step::Replace(_))
            && !self.is_blind
        {
            self.has_unstored_knowledge = true;
        }
        self.recover_no_sooner_than(REACTION);
        self.oracle.after_step(step, self.informed_from(), &self.rig);
        Ok(())
    }

    fn is_within_limits(&self, step: Step) -> bool {
        match step {
            // A record or a source that goes while no one watches leaves no trace.
            Step::Replace(_) | Step::DeleteSource(_) => !self.is_blind,
            Step::Undo(name) => {
                self.rig.undone(name).is_some_and(|undone| !self.is_blind || has_record(&undone))
            }
            // An operator that has stopped restoring a record keeps it in memory only.
            Step::Kill => self.rig.notes("RecordDropped").is_empty(),
            Step::Freeze => !self.rig.operators.is_empty(),
            Step::LabelSource(source) => self.rig.value(source, KEY).is_some(),
            Step::Scale(name, _) => self.rig.workloads[name].key.resource != Resource::DaemonSet,
            _ => true,
        }
    }

    fn is_watched(&self, source: Name) -> bool {
        let resource = if source.starts_with("secret/") { Resource::Secret } else { Resource::ConfigMap };
        // A watch that was opened on a flaky network may look open, and never reach the operator.
        let was_reopened = self.watches_before_faults.is_some_and(|before| before != self.source_watches());
        self.rig.server.is_watched(resource) && !was_reopened
    }

    fn source_watches(&self) -> usize {
        [Resource::ConfigMap, Resource::Secret]
            .map(|resource| self.rig.server.count(Verb::Watch, resource))
            .iter()
            .sum()
    }

    fn source_values(&self) -> [Option<String>; 3] {
        SOURCES.map(|source| self.rig.value(source, KEY))
    }

    fn heal(&mut self) {
        self.rig.server.heal();
        if self.is_flaky {
            self.recover_no_sooner_than(RECOVERY);
        }
        self.is_flaky = false;
        self.is_lagging = false;
    }

    fn kill(&mut self) -> Verdict {
        if self.has_unstored_knowledge {
            self.heal();
            self.resume();
            self.pass(self.recovered_at.saturating_sub(self.rig.store.now).as_secs() + 4)?;
        }
        if self.is_within_limits(Step::Kill) {
            self.rig.kill_operator();
            self.is_blind = true;
        }
        Ok(())
    }

    fn resume(&mut self) {
        match self.rig.operators.first_mut() {
            Some(operator) if !operator.frozen => return,
            Some(operator) => operator.frozen = false,
            None => self.rig.start_operator(),
        }
        self.recover_no_sooner_than(Duration::from_secs(2));
    }

    fn recover_no_sooner_than(&mut self, wait: Duration) {
        self.recovered_at = self.recovered_at.max(self.rig.store.now + wait);
    }

    /// From when on the operator knows all that there is to know. `None` while something is in its way.
    fn informed_from(&self) -> Option<Duration> {
        let is_running = self.rig.operators.first().is_some_and(|operator| !operator.frozen);
        (is_running && !self.is_flaky && !self.is_lagging).then_some(self.recovered_at)
    }

    fn pass(&mut self, seconds: u64) -> Verdict {
        self.rig.pass(seconds);
        let informed_from = self.informed_from();
        let informed_for = informed_from.and_then(|from| self.rig.store.now.checked_sub(from));
        let fresh = informed_for.map(|_| self.rig.metrics().workloads("fresh"));
        for entry in self.rig.audit.replace(Vec::new()).unwrap() {
            let was_informed = informed_from.is_some_and(|from| from <= entry.time);
            self.oracle.check_operation(&entry, was_informed, &self.rig)?;
        }
        let (Some(informed_for), Some(fresh)) = (informed_for, fresh) else { return Ok(()) };
        self.is_blind = false;
        self.watches_before_faults = None;
        // What is pending for less than the quiet time need not be stored yet.
        if informed_for > self.rig.flags.settle {
            self.has_unstored_knowledge = false;
        }
        self.oracle.operator_was_informed_for(informed_for, &self.rig);
        self.oracle.check_fresh_count(fresh, &self.rig)
    }

    /// Does what a person has to do before everything can be fresh, and as little else as possible.
    fn mend(&mut self) -> Verdict {
        self.take(Step::Heal)?;
        self.take(Step::StopSwitch(false))?;
        for (source, value) in SOURCES.into_iter().zip(self.source_values()) {
            let is_optional = source == SOURCES[2];
            if value.map_or(!is_optional, |value| is_bad(&value)) {
                self.take(Step::Edit(source, "mended"))?;
            }
        }
        for name in self.names.clone() {
            let object = self.rig.object(name).clone();
            if object["metadata"]["annotations"]["freshen.dev/paused"] == "true" {
                self.take(Step::Pause(name, false))?;
            }
            // A budget lets no eviction take the only pod.
            if object["spec"]["replicas"] == 1
                && object["metadata"]["annotations"]["freshen.dev/strategy"] == "evict"
            {
                self.take(Step::Scale(name, 2))?;
            }
            if has_crashing_image(&object["spec"]["template"]) {
                self.take(Step::Deploy(name))?;
            }
        }
        self.delete_pods_with_a_crashing_image();
        self.resume();
        Ok(())
    }

    /// A StatefulSet never replaces a pod that is not Ready, so a person has to.
    fn delete_pods_with_a_crashing_image(&mut self) {
        let world = &mut *self.rig;
        for pod in world.workloads.values_mut().flat_map(|workload| &mut workload.pods) {
            if has_crashing_image(&pod.manifest) {
                pod.terminate(&mut world.store);
            }
        }
    }

    /// The fake cluster itself fails a test in which a copy is deleted while a pod reads it.
    fn leave_no_copy(&mut self) -> Verdict {
        self.rig.audit = None;
        for name in &self.names {
            self.rig.delete_workload(name);
        }
        self.rig.pass(LONGEST_COLLECTION.as_secs());
        match self.rig.copies().first() {
            Some(copy) => Err(format!("shield: {} outlives every workload", copy["metadata"]["name"])),
            None => Ok(()),
        }
    }

    /// Fails unless a whole minute comes in which nothing is written, and the oracle is content.
    fn come_to_rest(&mut self) -> Verdict {
        self.pass(self.recovered_at.saturating_sub(self.rig.store.now).as_secs() + 30)?;
        // Such a pod may have been waiting for the webhook while the others were deleted.
        self.delete_pods_with_a_crashing_image();
        let mut verdict = Ok(());
        for _ in 0..MAX_MINUTES_TO_REST {
            let writes = self.rig.store.writes;
            self.pass(60)?;
            if self.rig.store.writes != writes {
                verdict = Err("the cluster never comes to rest".into());
                continue;
            }
            let fresh = self.rig.metrics().workloads("fresh");
            verdict = self.oracle.check_at_rest(fresh, &self.rig);
            if verdict.is_ok() {
                break;
            }
        }
        verdict
    }
}

fn create(rig: &mut Rig, name: &str, shape: Shape) {
    let optional = format!("{}?", SOURCES[2]);
    let sources = [SOURCES[0], SOURCES[1], &optional];
    match shape {
        Shape::Deployment => rig.create(name, 2, &sources),
        Shape::StatefulSet => rig.create_stateful_set(name, 2, &sources),
        Shape::DaemonSet => rig.create_daemon_set(name, 1, &sources),
        Shape::EvictedDeployment => {
            rig.create(name, 3, &sources);
            rig.annotate(name, "strategy", "evict");
            rig.create_budget(name, 1);
        }
        Shape::OnDeleteStatefulSet => {
            rig.create_stateful_set(name, 2, &sources);
            rig.update(name, |object| object["spec"]["updateStrategy"]["type"] = "OnDelete".into());
        }
    }
}

fn set_order(rig: &mut Rig, plan: &Plan) {
    for (position, (name, _)) in plan.workloads.iter().enumerate() {
        for oddity in &plan.oddities {
            if let Oddity::Waves(waves) = oddity {
                rig.annotate(name, "wave", &waves[position].to_string());
            }
            if let (Oddity::Chain, Some((next, _))) = (oddity, plan.workloads.get(position + 1)) {
                let kind = rig.workloads[*next].key.resource.kind();
                rig.annotate(name, "after", &format!("{kind}/{next}"));
            }
        }
    }
}

fn random_fault(random: &mut Random) -> Option<Fault> {
    if random.below(3) != 0 {
        return None;
    }
    // The longest delay is past the operator's timeout, so that a request overlaps with its own retry.
    let delay = Duration::from_millis(random.pick(&[100, 700, 2000, 6000, 20_000]));
    Some(random.pick(&[
        Fault::Slow(delay),
        Fault::Slow(delay),
        Fault::SlowReply(delay),
        Fault::SlowReply(delay),
        Fault::LostReply,
        Fault::INTERNAL_ERROR,
        Fault::TOO_MANY_REQUESTS,
        Fault::Hang,
    ]))
}

fn has_record(workload: &Value) -> bool {
    workload["metadata"]["annotations"][RECORD].is_string()
}

fn has_crashing_image(pod: &Value) -> bool {
    pod["spec"]["containers"][0]["image"] == "crash"
}
