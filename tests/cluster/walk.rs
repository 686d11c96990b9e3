//! A random walk over every way of restarting, with faults and kills, against what each pod started with.
//! `ROUNDS` sets its length, and `FIRST_SEED` its choices; the timing is the machine's.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};

use crate::support::*;

const STEPS: usize = 8;
const OPTIONAL: &str = "configmap/c";
const SOURCES: [&str; 3] = ["configmap/a", "secret/b", OPTIONAL];
const WORKLOADS: [&str; 5] =
    ["deployment/web", "statefulset/db", "replicaset/set", "statefulset/manual", "daemonset/agent"];

struct Walk {
    t: Scope,
    operator: Operator,
    random: TestRng,
    /// As [`Start::values`] has them.
    values: BTreeMap<String, String>,
    changes: usize,
    /// The times of each workload's restarts, as the records that were written tell them.
    restarts: BTreeMap<&'static str, BTreeSet<String>>,
    log: Vec<String>,
}

fn name(target: &str) -> &str {
    target.split_once('/').unwrap().1
}

fn start_operator(t: &Scope) -> Operator {
    t.operator().flag("--max-restarts", "0").flag("--log-level", "debug").start()
}

impl Walk {
    fn new(seed: u64) -> Walk {
        let (t, mut bytes) = (Scope::new(), [0x5a; 32]);
        bytes[..8].copy_from_slice(&seed.to_le_bytes());
        let mut walk = Walk {
            operator: start_operator(&t),
            t,
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &bytes),
            values: BTreeMap::new(),
            changes: 0,
            restarts: BTreeMap::new(),
            log: Vec::new(),
        };
        SOURCES.iter().for_each(|source| walk.set(source, "0"));
        walk.changes = 0;
        let all = [
            deployment("web"),
            statefulset("db"),
            replicaset("set"),
            statefulset("manual").on_delete(),
            daemonset("agent"),
        ];
        for workload in all {
            walk.t.deploy_tracked(
                workload.auto().env_from(SOURCES[0]).env_from(SOURCES[1]).optional_env_from(OPTIONAL),
            );
        }
        walk
    }

    fn below(&mut self, bound: usize) -> usize {
        self.random.next_u32() as usize % bound
    }

    fn set(&mut self, source: &str, value: &str) {
        match self.values.insert(format!("{source}:KEY"), value.into()) {
            Some(before) if before == value => return,
            Some(_) => self.t.edit(source, "KEY", value),
            None => {
                _ = self.t.create(if source.starts_with("secret") { secret } else { configmap }(
                    name(source),
                    &[("KEY", value)],
                ))
            }
        }
        self.changes += 1;
    }

    /// While no one watches, a change that is undone is invisible. So a round has either returns to
    /// earlier values or, if it is `blind`, kills and lost events.
    fn step(&mut self, blind: bool) {
        let (source, target) =
            (SOURCES[self.below(5).saturating_sub(2)], WORKLOADS[self.below(WORKLOADS.len())]);
        let (choice, small, unique) = (self.below(16), self.below(3), format!("v{}", self.log.len()));
        let (t, proxy) = (&self.t, &self.operator.proxy);
        let what = match choice {
            0 if !blind && self.values.remove(&format!("{OPTIONAL}:KEY")).is_some() => {
                t.delete(OPTIONAL);
                self.changes += 1;
                format!("delete {OPTIONAL}")
            }
            1 => {
                t.set_image(target, &unique);
                format!("deploy {target}")
            }
            2 => {
                t.kubectl(&["rollout", "undo", WORKLOADS[0]]);
                // The restart that it takes back may be approved again.
                self.changes += 1;
                format!("undo {}", WORKLOADS[0])
            }
            3 if !target.starts_with("daemonset") => {
                t.patch(target, json!({"spec": {"replicas": small}}));
                format!("scale {target} to {small}")
            }
            4 | 5 => {
                let lost =
                    t.pods(name(target)).pop().map(|pod| format!("pod/{}", text(&pod["metadata"]["name"])));
                lost.iter().for_each(|pod| _ = t.try_request("DELETE", pod, &Value::Null));
                format!("lose {lost:?}")
            }
            6 => {
                t.annotate(target, "freshen.dev/paused", "true");
                format!("pause {target}")
            }
            7 => {
                let resource = ["configmaps", "deployments", "statefulsets"][small];
                proxy.stall_watches(resource);
                format!("hold back the events of {resource}")
            }
            8 => {
                let fault = [Fault::Status(409), Fault::Status(500), Fault::DropReply][small];
                proxy.inject_times(2, "PATCH", "", fault);
                format!("answer two patches with {fault:?}")
            }
            9 if blind => {
                proxy.expire_watches("configmaps");
                "expire a watch".into()
            }
            10 if blind => {
                self.operator.kill();
                self.count_restarts();
                self.set(source, &unique);
                self.operator = start_operator(&self.t);
                format!("kill the operator, and set {source} to {unique}")
            }
            _ => {
                let value = if blind { &*unique } else { ["0", "1", "0"][small] };
                self.set(source, value);
                format!("set {source} to {value}")
            }
        };
        // The steps are to fall in the middle of quiet times and rollouts.
        let pause = [0, 0, 50, 200, 400, 1500][self.below(6)];
        std::thread::sleep(Duration::from_millis(pause));
        self.log.push(format!("{what}, and wait {pause} ms"));
    }

    fn count_restarts(&mut self) {
        for target in WORKLOADS {
            let patches = self.operator.proxy.requests("PATCH", &target.replace('/', "s/"));
            let times = patches.iter().filter(|patch| patch.status == Some(200)).filter_map(|patch| {
                let body: Value = serde_json::from_str(&patch.body).ok()?;
                let record: Value =
                    serde_json::from_str(text(&body["metadata"]["annotations"][RECORD])).ok()?;
                record["restart"]["at"].as_str().map(String::from)
            });
            self.restarts.entry(target).or_default().extend(times);
        }
    }

    /// Why the workload is not at rest with fresh pods. What only a person can let through is approved.
    fn unrest(&self, target: &str) -> Option<String> {
        let (object, starts, pods) =
            (self.t.get(target), self.t.starts(name(target)), self.t.pods(name(target)));
        let annotations = &object["metadata"]["annotations"];
        let record: Value = serde_json::from_str(text(&annotations[RECORD])).unwrap_or_default();
        if matches!(text(&record["hold"]["reason"]), "Undone" | "Halted") {
            self.t.freshen(&["approve", target]);
        }
        let values = |pod: &Value| {
            starts.iter().rfind(|start| pod["metadata"]["uid"] == start.uid).map(|start| &start.values)
        };
        let stale = pods.iter().find(|pod| values(pod) != Some(&self.values));
        let busy = !record["pending"].is_null()
            || !annotations[PROGRESS].is_null()
            || object["spec"]["replicas"].as_u64().is_some_and(|wanted| wanted != pods.len() as u64);
        (stale.is_some() || busy)
            .then(|| format!("{target} has a pod with {:?}, and {annotations}", stale.map(values)))
    }

    fn come_to_rest(&mut self) {
        ["configmaps", "deployments", "statefulsets"]
            .iter()
            .for_each(|resource| self.operator.proxy.release_watches(resource));
        self.operator.proxy.clear_faults();
        for target in WORKLOADS {
            self.t.annotate(target, "freshen.dev/paused", None);
            if self.t.get(target)["spec"]["replicas"] == 0 {
                self.t.patch(target, json!({"spec": {"replicas": 1}}));
            }
        }
        let story = self.log[self.log.len().saturating_sub(2 * STEPS)..].join("\n");
        wait_for_long(
            &format!("every pod to have {:?} after:\n{story}\n", self.values),
            Duration::from_secs(120),
            || WORKLOADS.iter().find_map(|target| self.unrest(target)).map_or(Ok(()), Err),
        );
        self.count_restarts();
        for (target, times) in &self.restarts {
            assert!(
                times.len() <= self.changes,
                "{target} restarted at {times:?} for {} changes:\n{story}",
                self.changes
            );
        }
    }
}

#[test]
fn at_rest_every_pod_is_fresh_and_restarts_never_outnumber_changes() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut walk = Walk::new(setting("FIRST_SEED", 0));
    for round in 0..setting("ROUNDS", 2) {
        (0..STEPS).for_each(|_| walk.step(round % 2 == 1));
        walk.come_to_rest();
    }
    let restarts: BTreeMap<_, _> =
        walk.restarts.iter().map(|(target, times)| (target, times.len())).collect();
    println!("{} changes and undos, and these restarts: {restarts:?}", walk.changes);
    assert!(restarts.values().any(|count| *count > 0), "the walk restarted nothing");
}
