//! Connects an engine to a [`World`], in place of watches, requests and the clock.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use super::world::{NAMESPACE, World};
use crate::{
    cluster::WatchUpdate,
    decide::{Role, Rules},
    index::Index,
    model::{Reason, Scope, SourceKind, Time, kinds},
    operator::{
        engine::{Engine, Mode},
        jobs::{Answer, Done, Job},
        reach::{Subject, Watch},
        sinks::report::Report,
    },
};

pub const SETTLE: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(250);

pub const SUBJECTS: [Subject; 4] = [
    Subject::Namespaces,
    Subject::Sources(SourceKind::ConfigMap),
    Subject::Sources(SourceKind::Secret),
    Subject::Workloads(&kinds::DEPLOYMENT),
];

pub struct Rig {
    world: World,
    pub rules: Rules,
    /// None while the operator is down.
    pub engine: Option<Engine>,
    pub reports: Vec<Report>,
    pub patches: usize,
    pub pod_lists: usize,
}

impl Deref for Rig {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

fn feed(subject: Subject) -> Watch {
    Watch { namespace: None, subject }
}

impl Rig {
    pub fn new() -> Rig {
        let mut world = World::default();
        world.now = Time::from("2026-01-05T12:00:00Z".parse::<jiff::Timestamp>().unwrap());
        let mut rig = Rig {
            world,
            rules: Rules {
                role: Role::Operator,
                settle: SETTLE,
                canary: true,
                surge_on_drain: false,
                max_concurrent: 10,
                max_restarts: "5/10m".parse().unwrap(),
                window: None,
                rollout_timeout: Duration::from_secs(600),
            },
            engine: None,
            reports: Vec::new(),
            patches: 0,
            pod_lists: 0,
        };
        rig.start_operator();
        rig
    }

    /// Starts an operator that knows nothing, in place of any that is running.
    pub fn start_operator(&mut self) {
        let index = Index::new(Some(Scope::default()));
        let now = self.now;
        self.engine
            .insert(Engine::new(index, self.rules.clone(), Mode::Lead))
            .set_feeds(SUBJECTS.map(feed).into(), now);
        SUBJECTS.into_iter().for_each(|subject| self.relist(subject));
    }

    /// Loses what a watch had yet to deliver, and lists instead.
    pub fn relist(&mut self, subject: Subject) {
        self.world.events.remove(&subject);
        let Some(engine) = &mut self.engine else { return };
        let found = self.world.list(subject).into_iter().map(WatchUpdate::Found);
        for event in [WatchUpdate::Listing].into_iter().chain(found).chain([WatchUpdate::Listed]) {
            engine.watched(&feed(subject), event, self.world.now);
        }
    }

    /// Delivers one event of one watch, if there is any, and lets the engine act on it.
    pub fn deliver(&mut self, subject: Subject) -> bool {
        let Some(event) = self.world.events.entry(subject).or_default().pop_front() else { return false };
        if let Some(engine) = &mut self.engine {
            engine.watched(&feed(subject), event, self.world.now);
        }
        self.work();
        true
    }

    /// Carries out jobs until the engine has none.
    pub fn work(&mut self) {
        let Some(mut engine) = self.engine.take() else { return };
        for _ in 0..10_000 {
            engine.step(self.now);
            self.reports.append(&mut engine.reports);
            let Some(job) = engine.next_job() else { return self.engine = Some(engine) };
            let done = self.perform(job);
            engine.finished(done, self.now);
        }
        panic!("the engine is in a hot loop");
    }

    fn perform(&mut self, job: Job) -> Done {
        match job {
            Job::Read(read) => {
                let (as_of, body) = self.read(&read.source.seen_from(NAMESPACE), read.at);
                Done::Read(read.clone(), read.reduce(as_of, body))
            }
            Job::Pods { workload, at, asked } => {
                self.pod_lists += 1;
                let pods = self.deployments[&workload.id.name].pods_at(at);
                Done::Workload(workload.id.clone(), Ok(Answer::Pods { at, asked, pods }))
            }
            Job::Patch(patch) => {
                self.patches += 1;
                let patched = self.world.patch(&patch.workload.name, &patch.body);
                Done::Workload(
                    patch.workload,
                    patched.map(|workload| Answer::Patched(Box::new(workload), patch.record)),
                )
            }
            Job::CopiedRecord(workload) => Done::Workload(
                workload.id.clone(),
                Ok(Answer::CopiedRecord(self.deployments[&workload.id.name].copied_record())),
            ),
            Job::DeletePod(..)
            | Job::Surge(..)
            | Job::DrainConstraints(_)
            | Job::PodsOn(_)
            | Job::Tidy(..)
            | Job::Step { .. } => {
                panic!("a Deployment is restarted through its template")
            }
            Job::Fetch(id) => {
                let found =
                    self.deployments.get(&id.name).map(|deployment| Box::new(deployment.reduce(&id.name)));
                Done::Workload(id, Ok(Answer::Fetched(found)))
            }
        }
    }

    /// Lets time pass, with every watch up to date.
    pub fn pass(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        loop {
            self.work();
            while SUBJECTS.into_iter().any(|subject| self.deliver(subject)) {}
            if self.now >= end {
                return;
            }
            let busy = self.tick();
            let wake = self.engine.as_ref().and_then(Engine::next_wake).unwrap_or(end);
            self.now = if busy { self.now + TICK } else { wake }.min(end);
        }
    }

    pub fn restarts(&self, name: &str) -> usize {
        self.deployments[name].restarts
    }

    /// What each of its Ready pods has for `key`, in whichever source.
    pub fn serving(&self, name: &str, key: &str) -> Vec<&str> {
        let ready = self.deployments[name].pods.iter().filter(|instance| instance.ready);
        let values = ready.filter_map(|instance| instance.started_with.as_ref());
        values
            .map(|values| {
                values
                    .iter()
                    .find(|(name, _)| name.ends_with(&format!(":{key}")))
                    .map_or("-", |(_, value)| value)
            })
            .collect()
    }

    /// Why its record says that it is held.
    pub fn hold(&self, name: &str) -> Option<Reason> {
        Some(self.deployments[name].reduce(name).record.record()?.hold.as_ref()?.reason)
    }

    pub fn notes(&self, reason: &str) -> Vec<String> {
        self.reports
            .iter()
            .filter(|report| report.transition.reason() == reason)
            .map(|report| report.transition.note())
            .collect()
    }
}
