//! Random sequences of everything that can happen, against an oracle that knows what each pod started
//! with. `SEQUENCES` sets how many are run, and `FIRST_SEED` where to begin.

use std::time::Duration;

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};

use super::rig::{Rig, SUBJECTS};
use crate::model::{Reason, annotation};

const SOURCES: [&str; 3] = ["configmap/a", "secret/b", "configmap/c"];
const STEPS: usize = 12;
/// For each thread.
const MOST_FAULTS: usize = 25;

struct Walk {
    rig: Rig,
    random: TestRng,
    names: Vec<String>,
    /// Everything that can warrant a restart: changes to sources, and replacements that cut one short.
    changes: usize,
    /// The operator has missed events since it was last in step, or may yet.
    blind: bool,
    log: Vec<String>,
}

impl Walk {
    fn new(seed: u64) -> Walk {
        let mut bytes = [0x5a; 32];
        bytes[..8].copy_from_slice(&seed.to_le_bytes());
        let mut walk = Walk {
            rig: Rig::new(),
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &bytes),
            names: Vec::new(),
            changes: 0,
            blind: false,
            log: Vec::new(),
        };
        SOURCES.iter().for_each(|source| walk.rig.edit(source, "KEY", "0"));
        // One walk in eight has enough readers for a canary.
        walk.names = (0..if walk.below(8) == 0 { 3 } else { 1 }).map(|n| format!("w{n}")).collect();
        walk.names
            .iter()
            .for_each(|name| walk.rig.create(name, 1, &["configmap/a", "secret/b", "configmap/c?"]));
        walk.rig.pass(10);
        walk
    }

    /// What went wrong in a sequence, if anything, with the steps that were taken.
    fn run(seed: u64, taken: [bool; STEPS]) -> Option<String> {
        let mut walk = Walk::new(seed);
        taken.into_iter().for_each(|taken| walk.step(taken));
        walk.come_to_rest();
        walk.fault().map(|fault| {
            format!("seed {seed}, {} workloads: {}\n{fault}", walk.names.len(), walk.log.join("; "))
        })
    }

    /// The same, without the steps that the fault does not need.
    fn run_and_shrink(seed: u64) -> Option<String> {
        let mut taken = [true; STEPS];
        let mut fault = Walk::run(seed, taken)?;
        for step in (0..STEPS).cycle().take(2 * STEPS) {
            let before = std::mem::replace(&mut taken[step], false);
            match Walk::run(seed, taken) {
                Some(shorter) => fault = shorter,
                None => taken[step] = before,
            }
        }
        Some(fault)
    }

    fn below(&mut self, bound: usize) -> usize {
        self.random.next_u32() as usize % bound
    }

    fn value(&self, source: &str) -> Option<String> {
        self.rig.source(&source.parse().unwrap()).map(|found| found.values["KEY"].clone())
    }

    fn step(&mut self, taken: bool) {
        // Mostly one source and two values, so that changes are often undone.
        let (source, subject, workload) = (
            SOURCES[self.below(6).saturating_sub(3)],
            SUBJECTS[1 + self.below(3)],
            self.below(self.names.len()),
        );
        let (name, choice, small) = (self.names[workload].clone(), self.below(25), self.below(3));
        let usual = ["0", "1", "0", "1", "0", "crash"][self.below(6)];
        if !taken {
            return;
        }
        // While no one watches, a change that is undone is invisible, so there every value is new.
        let unique = format!("v{}", self.log.len());
        let value = if self.blind { &*unique } else { usual };
        let before = self.value(source);
        let rig = &mut self.rig;
        let what = match choice {
            0..=4 | 22.. => {
                self.changes += usize::from(before.as_deref() != Some(value));
                rig.edit(source, "KEY", value);
                format!("set {source} to {value}")
            }
            5 if !self.blind => {
                self.changes += usize::from(before.is_some());
                rig.delete(source);
                format!("delete {source}")
            }
            6 | 7 => {
                rig.set_image(&name, if small == 0 { "crash" } else { &unique });
                format!("deploy {name}, which {}", if small == 0 { "crashes" } else { "works" })
            }
            // A record that is lost while no one watches is lost for good.
            8 if !self.blind || rig.deployments[&name].undo_keeps_a_record() => {
                rig.update(&name, |it| it.undo());
                format!("undo {name}")
            }
            9 if !self.blind => {
                self.changes += 1;
                rig.update(&name, |it| it.replace());
                format!("replace {name}")
            }
            10 => {
                rig.update(&name, |it| it.replicas = small);
                format!("scale {name} to {small}")
            }
            11 | 12 => {
                rig.alter_pods(&name, |pods| _ = pods.pop());
                (0..small * 2).for_each(|_| _ = rig.tick());
                format!("lose a pod of {name}, and tick {} times", small * 2)
            }
            13 => {
                rig.annotate(&name, "paused", if small == 0 { "true" } else { "false" });
                format!("set paused on {name} to {}", small == 0)
            }
            14 | 15 => {
                rig.deliver(subject);
                format!("deliver one of {subject}")
            }
            16 | 17 => {
                rig.tick();
                rig.now = rig.now + Duration::from_millis(400);
                rig.work();
                "tick".into()
            }
            18 => {
                // What it has seen is in the cluster, or pending for less than the quiet time.
                rig.pass(4);
                if !rig.notes("RecordDropped").is_empty() {
                    return self.log.push("spare the operator, which keeps a record in memory only".into());
                }
                (rig.engine, self.blind) = (None, true);
                "kill the operator".into()
            }
            _ => {
                self.resume();
                self.rig.pass([1, 4, 20][small]);
                format!("pass {} s", [1, 4, 20][small])
            }
        };
        self.log.push(what);
    }

    fn resume(&mut self) {
        if std::mem::take(&mut self.blind) {
            self.rig.start_operator();
            self.rig.pass(4);
        }
    }

    /// Lifts whatever would hold a change, without giving the operator a new reason to restart.
    fn come_to_rest(&mut self) {
        self.resume();
        for source in SOURCES {
            let state = self.value(source);
            if state.as_deref() == Some("crash") || state.is_none() && source != "configmap/c" {
                self.changes += 1;
                self.rig.edit(source, "KEY", "mended");
            }
        }
        for name in &self.names {
            self.rig.annotate(name, "paused", "false");
            if self.rig.deployments[name].template["spec"]["containers"][0]["image"] == "crash" {
                self.rig.set_image(name, "mended");
            }
        }
        self.rig.pass(1800);
    }

    fn fault(&self) -> Option<String> {
        // Only a person lifts these, and a halt has a failed canary in one of them or without pods.
        let held = |name: &String| matches!(self.rig.hold(name), Some(Reason::Undone | Reason::Halted));
        self.names.iter().find_map(|name| {
            let deployment = &self.rig.deployments[name];
            let stale = deployment
                .pods
                .iter()
                .find(|it| it.ready && it.started_with != self.rig.visible(&it.pod.references));
            match stale {
                _ if deployment.restarts > self.changes => Some(format!(
                    "{name} restarted {} times for {} changes",
                    deployment.restarts, self.changes
                )),
                Some(pod) if !held(name) => Some(format!(
                    "{name} is stale: {:?}\n{:?}",
                    pod.started_with,
                    deployment.annotations.get(annotation::RECORD)
                )),
                _ => None,
            }
        })
    }
}

#[test]
fn at_rest_no_ready_pod_is_stale_and_restarts_never_outnumber_changes() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count): (u64, u64) = (setting("FIRST_SEED", 0), setting("SEQUENCES", 2000));
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |thread: usize| -> Vec<_> {
        let seeds = (first..first + count).skip(thread).step_by(threads);
        seeds.filter_map(Walk::run_and_shrink).take(MOST_FAULTS).collect()
    };
    let faults: Vec<_> = std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
        running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
