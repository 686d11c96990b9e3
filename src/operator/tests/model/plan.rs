//! What one walk will do. A plan follows from its seed alone, so that it can be repeated and shortened.

use std::{fmt, time::Duration};

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};

use crate::operator::tests::fake::Resource;

/// Every workload reads these. The last one is optional.
pub const SOURCES: [&str; 3] = ["configmap/a", "secret/b", "configmap/c"];
/// A key that this many workloads read gets a canary.
pub const FLEET: usize = 3;
const NAMES: [&str; FLEET] = ["w0", "w1", "w2"];
const LONG_BAKE: u64 = 40;
const STEPS: usize = 16;

pub type Name = &'static str;

#[derive(Clone, Debug)]
pub struct Plan {
    pub workloads: Vec<(Name, Shape)>,
    pub oddities: Vec<Oddity>,
    pub steps: Vec<Step>,
    pub is_shielded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Deployment,
    StatefulSet,
    DaemonSet,
    /// A Deployment with `strategy: evict` and a budget.
    EvictedDeployment,
    /// A StatefulSet with `OnDelete`, which is restarted by evictions too.
    OnDeleteStatefulSet,
}

/// Something unusual about the cluster, for the whole walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Oddity {
    /// The operator's clock is this many seconds ahead.
    OperatorClock(i64),
    NodeClocks(i64),
    /// The sources are in an etcd of their own, which begins at this version.
    SecondEtcd(u64),
    /// The operator's `--bake`, in seconds.
    Bake(u64),
    /// The waves of the fleet's workloads.
    Waves([i32; FLEET]),
    /// Each workload of the fleet is `after` the next, so that the order is not that of their names.
    Chain,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Sets the source's one key. The value `crash` crashes every container that starts on it.
    Edit(Name, &'static str),
    DeleteSource(Name),
    LabelSource(Name),
    Deploy(Name),
    DeployCrashing(Name),
    Undo(Name),
    Replace(Name),
    Scale(Name, usize),
    LosePod(Name),
    RestartContainers(Name),
    Pause(Name, bool),
    StopSwitch(bool),
    /// The watches of a resource fall this many seconds behind.
    Lag(Resource, u64),
    /// From now on a third of all requests are slow, fail or lose their reply, as this seed has it.
    FlakyNetwork(u64),
    /// Ends all lags and faults.
    Heal,
    /// The API server forgets how the pods were before now.
    CompactPods,
    Freeze,
    Kill,
    /// Lets seconds pass, and leaves an operator that is frozen or killed as it is.
    Wait(u64),
    /// Lets seconds pass with the operator running.
    Run(u64),
}

impl Plan {
    pub fn random(seed: u64) -> Plan {
        use Shape::*;
        let mut random = Random::new(seed);
        let names = &NAMES[..random.pick(&[1, 1, FLEET])];
        let shapes = [Deployment, Deployment, StatefulSet, DaemonSet, EvictedDeployment, OnDeleteStatefulSet];
        let workloads = names.iter().map(|name| (*name, random.pick(&shapes))).collect();

        let mut oddities = vec![
            Oddity::OperatorClock(random.pick(&[120, -120])),
            Oddity::NodeClocks(random.pick(&[120, -120])),
            Oddity::SecondEtcd(random.pick(&[10, 1_000_000])),
        ];
        oddities.retain(|_| random.below(5) == 0);

        if random.below(3) == 0 {
            oddities.push(Oddity::Bake(LONG_BAKE));
        }
        if names.len() == FLEET && random.below(2) == 0 {
            oddities.push(random.pick(&[Oddity::Chain, Oddity::Waves([1, 0, 1]), Oddity::Waves([2, 0, -1])]));
        }

        let mut steps: Vec<_> = (0..STEPS).map(|_| Step::random(&mut random, names)).collect();
        if random.below(4) == 0 {
            steps[0] = Step::FlakyNetwork(seed);
        }
        // The spread of a bad value can be judged only if it meets a fleet that is at rest.
        if names.len() == FLEET && random.below(2) == 0 {
            let values: &[_] = if oddities.contains(&Oddity::Bake(LONG_BAKE)) {
                &["exit-2", "exit-25", "fade-25"]
            } else {
                &["crash"]
            };
            steps.insert(random.below(2), Step::Edit(random.pick(&SOURCES), random.pick(values)));
        }
        Plan { workloads, oddities, steps, is_shielded: false }
    }

    pub fn bake(&self) -> Duration {
        let is_long = self.oddities.contains(&Oddity::Bake(LONG_BAKE));
        Duration::from_secs(if is_long { LONG_BAKE } else { 5 })
    }

    /// Whether workload `one` has to wait for `other` directly.
    pub fn follows(&self, one: &str, other: &str) -> bool {
        let position = |name| NAMES.iter().position(|known| *known == name).unwrap();
        let (one, other) = (position(one), position(other));
        self.oddities.iter().any(|oddity| match oddity {
            Oddity::Waves(waves) => waves[one] > waves[other],
            Oddity::Chain => other == one + 1,
            Oddity::OperatorClock(_) | Oddity::NodeClocks(_) | Oddity::SecondEtcd(_) | Oddity::Bake(_) => {
                false
            }
        })
    }

    /// Each plan that lacks one step or one oddity.
    pub fn simpler(&self) -> Vec<Plan> {
        let mut plans = Vec::new();
        for index in (0..self.steps.len()).rev() {
            let mut plan = self.clone();
            plan.steps.remove(index);
            plans.push(plan);
        }
        // A value that fails late is caught only by the long bake.
        let fails_late =
            |step: &Step| matches!(step, Step::Edit(_, value) if is_bad(value) && *value != "crash");
        for (index, oddity) in self.oddities.iter().enumerate() {
            if matches!(oddity, Oddity::Bake(_)) && self.steps.iter().any(fails_late) {
                continue;
            }
            let mut plan = self.clone();
            plan.oddities.remove(index);
            plans.push(plan);
        }
        plans
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "workloads: {:?}\noddities: {:?}\nsteps: {:?}", self.workloads, self.oddities, self.steps)
    }
}

impl Step {
    fn random(random: &mut Random, names: &[Name]) -> Step {
        use Resource::*;
        // Mostly one source and two values, so that changes are often undone.
        let source = SOURCES[random.pick(&[0, 0, 0, 0, 1, 2])];
        let value = random.pick(&["0", "1", "0", "1", "0", "1", "crash"]);
        let name = random.pick(names);
        let lagging = random.pick(&[ConfigMap, ConfigMap, Secret, Deployment, StatefulSet, DaemonSet]);
        let weighted = [
            (12, Step::Edit(source, value)),
            (1, Step::DeleteSource(source)),
            (1, Step::LabelSource(source)),
            (2, Step::Deploy(name)),
            (1, Step::DeployCrashing(name)),
            (2, Step::Undo(name)),
            (1, Step::Replace(name)),
            (2, Step::Scale(name, random.below(4))),
            (3, Step::LosePod(name)),
            (1, Step::RestartContainers(name)),
            (2, Step::Pause(name, random.below(2) == 0)),
            (1, Step::StopSwitch(random.below(2) == 0)),
            (2, Step::Lag(lagging, random.pick(&[1, 5, 25]))),
            (1, Step::FlakyNetwork(random.below(1000) as u64)),
            (1, Step::Heal),
            (1, Step::CompactPods),
            (1, Step::Freeze),
            (2, Step::Kill),
            (4, Step::Wait(random.pick(&[1, 1, 5]))),
            (10, Step::Run(random.pick(&[1, 3, 3, 4, 20, 60]))),
        ];
        let steps: Vec<_> = weighted.into_iter().flat_map(|(weight, step)| vec![step; weight]).collect();
        random.pick(&steps)
    }
}

/// Whether containers fall ill on the value, at once or later.
pub fn is_bad(value: &str) -> bool {
    ["crash", "exit", "fade"].iter().any(|prefix| value.starts_with(prefix))
}

pub struct Random(TestRng);

impl Random {
    pub fn new(seed: u64) -> Random {
        let mut bytes = [0x5a; 32];
        bytes[..8].copy_from_slice(&seed.to_le_bytes());
        Random(TestRng::from_seed(RngAlgorithm::ChaCha, &bytes))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
