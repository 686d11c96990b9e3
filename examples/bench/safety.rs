//! What a bad edit costs a fleet that is then scaled up and drained, under each operator and under none.

use std::{
    fmt,
    path::Path,
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    contender::{start_on, start_peer, start_shielded},
    site::opted_in,
    support::*,
};

const NAMESPACES: usize = 10;
const SOURCE: &str = "configmap/app";
const GOOD: [(&str, &str); 2] = [("app.json", r#"{"workers": 4}"#), ("MODE", "normal")];
/// The ConfigMaps of all namespaces are one change, and the bake outlasts the slowest crash.
const TUNED: &[&str] = &["--shared-sources=configmap/app", "--bake=45s"];

const SCALE_UP_AT: Duration = Duration::from_secs(10);
const DRAIN_AT: Duration = Duration::from_secs(15);
const DRAINED_NODE: &str = "node-1";
/// How long a fleet may take to recover after the revert.
const RECOVERY_LIMIT: Duration = Duration::from_secs(180);
const SAMPLE_PERIOD: Duration = Duration::from_millis(100);

struct BadEdit {
    name: &'static str,
    key: &'static str,
    /// `None` deletes the key.
    value: Option<&'static str>,
    /// When a person reverts it. By then every pod that started on it has failed.
    revert_at: Duration,
}

const BAD_EDITS: [BadEdit; 4] = [
    BadEdit {
        name: "a syntax error",
        key: "app.json",
        value: Some(r#"{"workers": 4,,}"#),
        revert_at: Duration::from_secs(30),
    },
    BadEdit {
        name: "a crash at once",
        key: "MODE",
        value: Some("crash"),
        revert_at: Duration::from_secs(30),
    },
    BadEdit {
        name: "a crash after 30 s",
        key: "MODE",
        value: Some("crash-30"),
        revert_at: Duration::from_secs(60),
    },
    BadEdit { name: "a deleted key", key: "MODE", value: None, revert_at: Duration::from_secs(30) },
];

enum Contender<'a> {
    NoOperator,
    Peer(&'a str),
    Freshen(&'a Path),
    Shield(&'a Path, &'static [&'static str]),
}

pub fn run(freshen: &Path, contenders: &[String], peers: &[String], annotations: &[(String, String)]) {
    let mut all = Vec::new();
    for name in contenders {
        match name.as_str() {
            "none" => all.push(("no operator", Contender::NoOperator)),
            "peers" => all.extend(peers.iter().map(|peer| (peer.as_str(), Contender::Peer(peer)))),
            "freshen" => all.push(("freshen", Contender::Freshen(freshen))),
            "shield" => all.push(("freshen with the shield", Contender::Shield(freshen, TUNED))),
            _ => all.push(("freshen with the shield and no other flag", Contender::Shield(freshen, &[]))),
        }
    }
    for (name, contender) in all {
        println!("\n{name}");
        for edit in &BAD_EDITS {
            // On a used fleet, the placement of pods and their back-off would depend on the earlier edits.
            let cluster = Cluster::start(&[]);
            let _operator = contender.start(&cluster, annotations);
            let mut fleet = Fleet::deploy(&cluster, annotations);
            if let Contender::Shield(..) = contender {
                fleet.wait_good_values();
            }
            println!("  {}: {}", edit.name, fleet.take(edit));
        }
    }
}

impl Contender<'_> {
    fn start(&self, cluster: &Arc<Cluster>, annotations: &[(String, String)]) -> Option<Process> {
        let operator = match self {
            Contender::NoOperator => return None,
            Contender::Peer(command) => start_peer(cluster, command),
            Contender::Freshen(freshen) => start_on(cluster, freshen, TUNED),
            Contender::Shield(freshen, flags) => start_shielded(cluster, freshen, flags, &[]),
        };
        if let Contender::Peer(_) = self {
            wait_until_working(&Scope::on(cluster), annotations);
        }
        Some(operator)
    }
}

/// No sign of readiness is common to all peers, but a restart is.
fn wait_until_working(scope: &Scope, annotations: &[(String, String)]) {
    let source = scope.create(configmap("probe", &[("KEY", "first")]));
    scope.deploy(tracked(deployment("probe").env_from(&source), annotations));
    wait_until("a first restart", || {
        scope.edit(&source, "KEY", &jiff::Timestamp::now().to_string());
        sleep(Duration::from_secs(1));
        scope.started_with("probe", "KEY").iter().any(|value| value != "first")
    });
}

fn tracked(workload: Object, annotations: &[(String, String)]) -> Object {
    annotations.iter().fold(opted_in(workload), |workload, (key, value)| workload.annotation(key, value))
}

/// The three workloads of one namespace, each with the number of its pods.
fn workloads_of(namespace: usize) -> [(Object, usize); 3] {
    let third = if namespace.is_multiple_of(2) {
        (daemonset("agent"), 3)
    } else {
        (deployment("worker").replicas(2).set("/spec/strategy/type", "Recreate"), 2)
    };
    [(deployment("web").replicas(3), 3), (statefulset("store").replicas(3), 3), third]
}

struct Fleet {
    scopes: Vec<Scope>,
    workloads: Vec<Workload>,
}

struct Workload {
    /// An index into the fleet's scopes.
    scope: usize,
    target: String,
    app: String,
    /// How many pods it should have.
    wanted: usize,
    /// How many failures of its pods have been accounted for.
    failures: usize,
    /// True from a failure until all its pods are Ready on good values.
    is_harmed: bool,
}

impl Fleet {
    fn deploy(cluster: &Arc<Cluster>, annotations: &[(String, String)]) -> Fleet {
        let scopes: Vec<_> = (0..NAMESPACES).map(|_| Scope::on(cluster)).collect();
        let mut workloads = Vec::new();
        for (index, scope) in scopes.iter().enumerate() {
            scope.create(configmap("app", &GOOD));
            for (object, wanted) in workloads_of(index) {
                let app = text(&object.0["metadata"]["name"]).to_owned();
                let object = object
                    .mount(SOURCE, &["app.json"])
                    .env(SOURCE, "MODE")
                    .pod_annotation("test/ready-after-ms", "1000")
                    .pod_annotation("test/back-off", "true");
                let target = scope.create(tracked(object, annotations));
                workloads.push(Workload { scope: index, target, app, wanted, failures: 0, is_harmed: false });
            }
        }
        let fleet = Fleet { scopes, workloads };
        fleet.wait_until_quiet();
        fleet
    }

    /// An operator may roll a workload out once more when it first sees it.
    fn wait_until_quiet(&self) {
        let count_starts = || self.scopes.iter().map(|scope| scope.all_starts().len()).sum::<usize>();
        loop {
            for workload in &self.workloads {
                self.scopes[workload.scope].wait_rolled_out(&workload.target);
            }
            let before = count_starts();
            sleep(Duration::from_secs(3));
            if count_starts() == before {
                return;
            }
        }
    }

    fn wait_good_values(&self) {
        for workload in &self.workloads {
            self.scopes[workload.scope].wait_good_values(&workload.target);
        }
        let starts: Vec<_> = self.scopes.iter().flat_map(Scope::all_starts).collect();
        let on_copies = starts.iter().filter(|start| start.reads_only_copies()).count();
        println!("  ({on_copies} of the first {} pods read copies)", starts.len());
    }

    fn take(&mut self, edit: &BadEdit) -> Harm {
        let mut harm = Harm::new();
        self.edit(json!({edit.key: edit.value}));
        self.observe_until(SCALE_UP_AT, &mut harm);
        self.scale_up();
        self.observe_until(DRAIN_AT, &mut harm);
        harm.evicted = self.drain();
        self.observe_until(edit.revert_at, &mut harm);

        // The revert comes in any case, so that harm which it does itself is counted.
        let reverted_at = harm.began.elapsed();
        harm.reverted_at = reverted_at;
        self.edit(GOOD.into_iter().collect());
        self.observe_until(reverted_at + Duration::from_secs(5), &mut harm);
        while self.is_harmed() && harm.began.elapsed() < reverted_at + RECOVERY_LIMIT {
            self.observe(&mut harm);
        }
        harm.is_lasting = self.is_harmed();
        harm.workloads = self.workloads.iter().filter(|workload| workload.failures > 0).count();
        harm
    }

    fn edit(&self, data: Value) {
        for scope in &self.scopes {
            scope.patch(SOURCE, json!({"data": data}));
        }
    }

    fn scale_up(&mut self) {
        for workload in &mut self.workloads {
            if !workload.target.starts_with("daemonset/") {
                workload.wanted += 1;
                self.scopes[workload.scope].scale(&workload.target, workload.wanted);
            }
        }
    }

    /// Does what `kubectl drain --ignore-daemonsets` does, and returns how many pods it evicted.
    fn drain(&self) -> usize {
        self.scopes[0].patch(&format!("node/{DRAINED_NODE}"), json!({"spec": {"unschedulable": true}}));
        let mut evicted = 0;
        for scope in &self.scopes {
            for pod in scope.list(&format!("pod/?fieldSelector=spec.nodeName%3D{DRAINED_NODE}")) {
                if pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet" {
                    scope.evict(text(&pod["metadata"]["name"]));
                    evicted += 1;
                }
            }
        }
        evicted
    }

    fn is_harmed(&self) -> bool {
        self.workloads.iter().any(|workload| workload.is_harmed)
    }

    fn observe_until(&mut self, since_edit: Duration, harm: &mut Harm) {
        while harm.began.elapsed() < since_edit {
            self.observe(harm);
        }
    }

    fn observe(&mut self, harm: &mut Harm) {
        sleep(SAMPLE_PERIOD);
        let (mut wanted, mut missing, mut lost) = (0, 0, 0);
        for workload in &mut self.workloads {
            let short_by = workload.observe(&self.scopes[workload.scope]);
            wanted += workload.wanted;
            missing += short_by;
            // A workload whose pods have not failed is short only while they move or start.
            if workload.is_harmed {
                lost += short_by;
                harm.last_seen = Some(harm.began.elapsed());
            }
        }
        let share_without = |pods: usize| 1.0 - pods as f64 / wanted as f64;
        harm.lowest_ready = harm.lowest_ready.min(share_without(lost));
        harm.lowest_ready_with_moves = harm.lowest_ready_with_moves.min(share_without(missing));
    }
}

impl Workload {
    /// Brings `is_harmed` up to date, and returns how many Ready pods the workload lacks.
    fn observe(&mut self, scope: &Scope) -> usize {
        let pods = scope.readiness(&self.app);
        let short_by = self.wanted.saturating_sub(pods.ready_uids.len());
        if pods.failures > self.failures {
            self.failures = pods.failures;
            self.is_harmed = true;
        } else if self.is_harmed && short_by == 0 && pods.live_uids == pods.ready_uids {
            // A pod that crashes late is Ready for most of the time, so readiness alone is no recovery.
            let is_good = |start: &Start| GOOD.iter().all(|(key, value)| start.value(key) == *value);
            self.is_harmed = !scope.serving(&self.app).iter().all(is_good);
        }
        short_by
    }
}

/// What one bad edit did. Durations count from the edit.
struct Harm {
    began: Instant,
    /// Of the pods that the fleet should have. Only harmed workloads count as lacking any.
    lowest_ready: f64,
    /// The same, if pods that are only being moved or added count as lacking too.
    lowest_ready_with_moves: f64,
    /// How many had a pod that crashed, or could not start.
    workloads: usize,
    evicted: usize,
    reverted_at: Duration,
    /// The last time that a workload was harmed.
    last_seen: Option<Duration>,
    is_lasting: bool,
}

impl Harm {
    fn new() -> Harm {
        Harm {
            began: Instant::now(),
            lowest_ready: 1.0,
            lowest_ready_with_moves: 1.0,
            workloads: 0,
            evicted: 0,
            reverted_at: Duration::ZERO,
            last_seen: None,
            is_lasting: false,
        }
    }

    fn recovery(&self) -> String {
        let Some(last_seen) = self.last_seen else {
            return "nothing to recover from".into();
        };
        if self.is_lasting {
            return format!("not recovered {RECOVERY_LIMIT:?} after the revert");
        }
        match last_seen.checked_sub(self.reverted_at) {
            Some(after_revert) => format!("recovered {:.0} s after the revert", after_revert.as_secs_f64()),
            None => format!("recovered unaided, {:.0} s after the edit", last_seen.as_secs_f64()),
        }
    }
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "lowest {:.0}% Ready ({:.0}% with the {} evictions and the scale-up); workloads with a failing pod: {}; {}",
            self.lowest_ready * 100.0,
            self.lowest_ready_with_moves * 100.0,
            self.evicted,
            self.workloads,
            self.recovery(),
        )
    }
}
