//! The model test: random sequences of everything that can happen, checked against promises 1 to 3.
//!
//! A seed gives a [`plan::Plan`]. [`walk`] carries it out on the real operator, and [`oracle`] judges the
//! outcome by what each pod really started with. `SEQUENCES` sets how many seeds are run, and
//! `FIRST_SEED` where to begin.

mod containment;
mod many_namespaces;
mod oracle;
mod plan;
mod spread;
mod walk;

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use plan::Plan;

use super::log;

const DEFAULT_SEQUENCES: u64 = 300;
/// `make soak` found a fault with each of these. They hold for as long as [`Plan::random`] stays as it is.
const SEEDS_THAT_FOUND_FAULTS: &[u64] = &[428, 1242, 1705, 1897, 2865, 10591, 15601];
const SEEDS_THAT_FOUND_FAULTS_IN_THE_SHIELD: &[u64] = &[942, 1390, 3421, 5216, 5310, 6557, 34811];
const MAX_REPORTS: usize = 5;
/// One walk takes a fraction of a second. This much real time means a loop that never yields.
const WALK_TIMEOUT: Duration = Duration::from_secs(120);

#[test]
fn the_promises_hold_whatever_happens() {
    check_seeds(SEEDS_THAT_FOUND_FAULTS, DEFAULT_SEQUENCES, Plan::random);
}

#[test]
fn the_promises_hold_under_the_shield() {
    let shielded = |seed| Plan { is_shielded: true, ..Plan::random(seed) };
    check_seeds(SEEDS_THAT_FOUND_FAULTS_IN_THE_SHIELD, DEFAULT_SEQUENCES / 3, shielded);
}

fn check_seeds(known_seeds: &[u64], sequences: u64, plan_for: fn(u64) -> Plan) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("FIRST_SEED", 0);
    let mut reports = Vec::new();
    let seeds = (first..).take(setting("SEQUENCES", sequences) as usize);
    for seed in known_seeds.iter().copied().chain(seeds) {
        let plan = plan_for(seed);
        if let Err(failure) = run(&plan) {
            let (plan, failure) = shrink(plan, failure);
            reports.push(format!("seed {seed}: {}\n{plan}\n{}", failure.violation, failure.log));
        }
        if reports.len() == MAX_REPORTS {
            break;
        }
    }
    assert!(reports.is_empty(), "\n{}", reports.join("\n"));
}

struct Failure {
    violation: String,
    log: String,
}

/// The walk gets a thread of its own, so that a panic or an endless loop is reported with its plan.
fn run(plan: &Plan) -> Result<(), Failure> {
    let (sender, outcome) = mpsc::channel();
    let own_plan = plan.clone();
    thread::spawn(move || {
        _ = sender.send(walk::run(&own_plan).map_err(|violation| Failure { violation, log: log::text() }));
    });
    match outcome.recv_timeout(WALK_TIMEOUT) {
        Ok(outcome) => outcome,
        Err(RecvTimeoutError::Timeout) => panic!("the operator hangs in this walk:\n{plan}"),
        Err(RecvTimeoutError::Disconnected) => {
            Err(Failure { violation: "the panic above".into(), log: String::new() })
        }
    }
}

/// Leaves out whatever the failure does not need.
fn shrink(mut plan: Plan, mut failure: Failure) -> (Plan, Failure) {
    loop {
        let mut candidates = plan.simpler().into_iter();
        let Some(simpler) = candidates.find_map(|plan| run(&plan).err().map(|failure| (plan, failure)))
        else {
            return (plan, failure);
        };
        (plan, failure) = simpler;
    }
}
