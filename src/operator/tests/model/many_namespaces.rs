//! One source, copied to 100 namespaces with three readers each, under random timing and failovers.

use std::time::Duration;

use super::plan::Random;
use crate::operator::tests::rig::Rig;

const NAMESPACES: usize = 100;
const BAKE: u64 = 60;

fn copy(namespace: usize) -> String {
    format!("n{namespace}:secret/ca")
}

/// A tenth of the namespaces are in wave 0, and the rest in wave 1.
fn fleet() -> Rig {
    let mut rig = Rig::without_operator();
    rig.flags.bake = Duration::from_secs(BAKE);
    rig.flags.shared_sources = &["secret/ca"];
    rig.flags.max_concurrent = 50;
    for namespace in 0..NAMESPACES {
        rig.edit(&copy(namespace), "CA", "old");
        rig.create(&format!("n{namespace}:api"), 1, &["secret/ca"]);
        rig.create(&format!("n{namespace}:web"), 1, &["secret/ca"]);
        rig.create_stateful_set(&format!("n{namespace}:db"), 1, &["secret/ca"]);
        rig.annotate_namespace(&format!("n{namespace}"), "wave", if namespace % 10 == 9 { "0" } else { "1" });
    }
    rig.start_operator();
    rig.pass(20);
    rig
}

/// The copies change over half a minute, those of the later wave first.
fn distribute(rig: &mut Rig, value: &str, random: &mut Random) {
    for tenth in 0..10 {
        for namespace in (tenth..NAMESPACES).step_by(10) {
            rig.edit(&copy(namespace), "CA", value);
        }
        rig.pass(random.below(7) as u64);
    }
}

fn pass_with_failovers(rig: &mut Rig, failovers: usize, random: &mut Random) {
    for _ in 0..failovers {
        rig.pass(random.below(BAKE as usize) as u64);
        rig.kill_operator();
        rig.pass(random.below(15) as u64);
        rig.start_operator();
    }
}

fn restarted(rig: &Rig) -> Vec<(&str, usize)> {
    let all = rig.workloads.iter().map(|(name, workload)| (name.as_str(), workload.restarts));
    all.filter(|(_, restarts)| *restarts > 0).collect()
}

#[test]
fn a_value_that_fails_at_any_time_within_the_bake_reaches_one_workload_of_300_and_its_fix_reaches_all_once() {
    let mut random = Random::new(1);
    let mut rig = fleet();
    let bad_values = [format!("exit-{}", BAKE - 2), format!("fade-{}", 1 + random.below(50)), "crash".into()];
    for (tries, value) in (1..).zip(&bad_values) {
        distribute(&mut rig, value, &mut random);
        pass_with_failovers(&mut rig, 2, &mut random);
        rig.pass(3 * BAKE);
        let [(canary, restarts)] = restarted(&rig)[..] else {
            panic!("{value} reached {:?}", restarted(&rig))
        };
        assert!(canary.contains("9:") && restarts == tries, "{canary} restarted {restarts} times");
        assert_eq!(rig.metrics().workloads("failed"), 1);
    }

    distribute(&mut rig, "new", &mut random);
    pass_with_failovers(&mut rig, 3, &mut random);
    rig.pass(6 * BAKE);
    assert_eq!(rig.metrics().workloads("fresh"), 3 * NAMESPACES);
    assert_eq!(restarted(&rig).iter().filter(|(_, restarts)| *restarts == 1).count(), 3 * NAMESPACES - 1);
    assert!(rig.workloads.keys().all(|name| rig.serving(name, "CA") == ["new"]));

    let restarts = rig.events().filter(|event| event["reason"] == "Restarted");
    let is_first_wave: Vec<_> =
        restarts.map(|event| event["regarding"]["namespace"].as_str().unwrap().ends_with('9')).collect();
    assert!(is_first_wave.is_sorted_by_key(|is_first| !is_first), "a later wave overtook the first");
}
