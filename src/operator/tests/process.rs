//! One operator process. This is the only file here that uses the operator's own types.

use std::{
    net::{Ipv4Addr, SocketAddr},
    pin::Pin,
    task::Context,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    task::{JoinHandle, LocalSet},
    time::Instant,
};

use super::fake::FakeContainers;
use crate::{
    cluster::{Clock, Cluster},
    decide::{Role, Rules},
    manifest,
    model::{Kinds, Scope, SourceKind, dialect::parse_watch_entry, kinds},
    operator::{
        Namespaces, Options, WatchScope, run_until,
        shield::{Review, Reviews},
    },
};

const RECIPES: &str = "
- {name: exec, check: [check], exec: [reload]}
- {name: http, http: {port: 9090, path: /-/reload}}
- {name: wrong-path, http: {port: 9090, path: /reload}}
";

/// The flags of `freshen run` that tests change.
#[derive(Clone)]
pub struct Flags {
    pub settle: Duration,
    pub canary: bool,
    pub max_concurrent: usize,
    pub window: Option<&'static str>,
    pub rollout_timeout: Duration,
    pub bake: Duration,
    pub max_failures: usize,
    pub shared_sources: &'static [&'static str],
    pub leader_elect: bool,
    pub surge_on_drain: bool,
    /// Shields ConfigMaps and Secrets.
    pub shield: bool,
    pub leaves_secrets_unshielded: bool,
    /// Watches every kind, as the binary does. Most tests need only three, and each watch takes time.
    pub all_kinds: bool,
}

impl Default for Flags {
    fn default() -> Flags {
        Flags {
            settle: Duration::from_secs(3),
            canary: true,
            max_concurrent: 10,
            window: None,
            rollout_timeout: Duration::from_secs(600),
            bake: Rules::DEFAULT_BAKE,
            max_failures: 2,
            shared_sources: &[],
            leader_elect: false,
            surge_on_drain: false,
            shield: false,
            leaves_secrets_unshielded: false,
            all_kinds: false,
        }
    }
}

impl Flags {
    fn options(&self) -> Options {
        let mut watch_scope = WatchScope {
            namespaces: Namespaces::All { except: Vec::new(), selector: None },
            sources: SourceKind::ALL.into(),
            kinds: Kinds(vec![&kinds::DEPLOYMENT, &kinds::STATEFUL_SET, &kinds::DAEMON_SET]),
        };
        if self.all_kinds {
            watch_scope.sources = SourceKind::TRACKED.into();
            watch_scope.kinds = Kinds::default();
        }
        Options {
            scope: Scope::default(),
            watch_scope,
            rules: Rules {
                role: Role::Operator,
                settle: self.settle,
                canary: self.canary,
                surge_on_drain: self.surge_on_drain,
                max_concurrent: self.max_concurrent,
                max_restarts: "5/10m".parse().unwrap(),
                window: self.window.map(|window| window.parse().unwrap()),
                rollout_timeout: self.rollout_timeout,
                bake: self.bake,
                max_failures: self.max_failures,
                shared_sources: self
                    .shared_sources
                    .iter()
                    .map(|text| parse_watch_entry(text).unwrap())
                    .collect(),
                has_prometheus: false,
                shield: match (self.shield, self.leaves_secrets_unshielded) {
                    (false, _) => Vec::new(),
                    (true, false) => SourceKind::ALL.into(),
                    (true, true) => vec![SourceKind::ConfigMap],
                },
                recipes: manifest::recipes(RECIPES).unwrap(),
                kubelet_delay: Duration::from_secs(90),
            },
            dry_run: false,
            lease: self.leader_elect.then(|| "freshen".into()),
            listen: ([127, 0, 0, 1], 0).into(),
            webhook: None,
            prometheus: None,
            pod_webhook: None,
        }
    }
}

/// Dropping it is a SIGKILL.
pub struct Process {
    tasks: LocalSet,
    main: JoinHandle<()>,
    /// Where it serves `/metrics`. This is the only real socket.
    pub address: SocketAddr,
    /// While this is set, the process gets no turn, as after a SIGSTOP.
    pub frozen: bool,
    reviews: mpsc::Sender<Review>,
}

impl Process {
    /// `now` is what the process's own clock reads.
    pub fn start(client: kube::Client, containers: FakeContainers, flags: &Flags, now: Timestamp) -> Process {
        let clock = Clock::Simulated { time: now.into(), instant: Instant::now() };
        let cluster = Cluster::with_client(client, "https://cluster.test".into(), clock);
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let listener = Some(TcpListener::from_std(listener).unwrap());
        let (reviews, incoming) = mpsc::channel(1000);
        let webhook = if flags.shield { Some(Reviews { server: None, incoming }) } else { None };
        let tasks = LocalSet::new();
        let main = tasks.spawn_local(run_until(
            cluster,
            Box::new(containers),
            flags.options(),
            listener,
            webhook,
            std::future::pending(),
        ));
        Process { tasks, main, address, frozen: false, reviews }
    }

    pub fn webhook(&self) -> Webhook {
        Webhook(self.reviews.clone())
    }

    /// Runs those of its tasks that are ready.
    pub fn poll(&mut self, context: &mut Context<'_>) {
        if !self.frozen {
            _ = Pin::new(&mut self.tasks).poll(context);
            assert!(!self.main.is_finished(), "the operator has ended");
        }
    }
}

#[derive(Clone)]
pub struct Webhook(mpsc::Sender<Review>);

impl Webhook {
    /// The reply never comes if the process ends, or has no shield.
    pub fn review(&self, body: Value) -> oneshot::Receiver<Value> {
        let (reply, answer) = oneshot::channel();
        _ = self.0.try_send(Review { body, reply });
        answer
    }
}
