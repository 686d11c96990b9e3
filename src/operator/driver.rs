//! Gives the engine its watches, its clock and its leadership, and makes the requests it asks for.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep},
};

use super::{
    engine::{Engine, Mode},
    jobs::Done,
    leader::Term,
    reach::{Item, Namespaces, Subject, Watch, WatchScope},
    sinks::metrics::Metrics,
    sinks::publisher::Publisher,
};
use crate::{
    cluster::{Cluster, WatchUpdate},
    model::Kinds,
};

/// Each takes a connection of its own.
const MOST_REQUESTS: usize = 16;
/// The system clock can be set, and a term can end, so no sleep is long.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub struct Driver<'a> {
    cluster: Cluster,
    engine: &'a RefCell<Engine>,
    metrics: &'a Metrics,
    publisher: &'a Publisher,
    updates: mpsc::Receiver<(Watch, WatchUpdate<Item>)>,
    to_updates: mpsc::Sender<(Watch, WatchUpdate<Item>)>,
    reach: WatchScope,
    /// The custom kinds that the cluster serves.
    served: Kinds,
    /// Roles cannot allow a watch of nodes, so with those alone its refusal is no fault.
    nodes_refused: bool,
    watches: BTreeMap<Watch, JoinHandle<()>>,
    requests: JoinSet<Done>,
}

impl<'a> Driver<'a> {
    pub fn new(
        cluster: Cluster,
        reach: WatchScope,
        engine: &'a RefCell<Engine>,
        metrics: &'a Metrics,
        publisher: &'a Publisher,
    ) -> Driver<'a> {
        let (to_updates, updates) = mpsc::channel(64);
        let mut driver = Driver {
            cluster,
            engine,
            metrics,
            publisher,
            updates,
            to_updates,
            reach,
            served: Kinds(Vec::new()),
            nodes_refused: false,
            watches: BTreeMap::new(),
            requests: JoinSet::new(),
        };
        driver.watch();
        driver
    }

    fn wants_nodes(&self) -> bool {
        self.engine.borrow().wants_nodes() && !self.nodes_refused
    }

    /// Starts and ends watches, so that they are those that are needed.
    fn watch(&mut self) {
        let feeds = self.reach.feeds(&self.served, self.wants_nodes());
        // Feeds are equal whatever the version of their kind.
        let version =
            |feed: &Watch| if let Subject::Workloads(kind) = feed.subject { kind.version } else { "" };
        let outdated = self
            .watches
            .extract_if(.., |feed, _| feeds.get(feed).is_none_or(|wanted| version(wanted) != version(feed)));
        outdated.for_each(|(_, watch)| watch.abort());
        for feed in &feeds {
            self.watches.entry(feed.clone()).or_insert_with(|| {
                tracing::debug!("watching {}", feed.subject);
                tokio::task::spawn_local(feed.clone().run(
                    self.cluster.clone(),
                    self.reach.clone(),
                    self.to_updates.clone(),
                ))
            });
        }
        self.engine.borrow_mut().set_feeds(feeds, self.cluster.now());
    }

    /// Runs for ever. Without a `term`, there is no election.
    pub async fn run(&mut self, mut term: Option<watch::Receiver<Term>>) {
        loop {
            if let Some(term) = &mut term {
                self.lead(term.borrow_and_update().is_some_and(|until| Instant::now() < until));
            }
            // A burst of updates is decided on once.
            while let Ok((feed, event)) = self.updates.try_recv() {
                self.watched(&feed, event);
            }
            while let Some(Ok(done)) = self.requests.try_join_next() {
                self.finished(done);
            }
            let pause = self.step();
            let elected = async { term.as_mut()?.changed().await.ok() };
            tokio::select! {
                biased;
                Some(Ok(done)) = self.requests.join_next() => self.finished(done),
                Some((feed, event)) = self.updates.recv() => self.watched(&feed, event),
                Some(()) = elected => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Waits for the requests under way, and begins no more.
    pub async fn finish(&mut self) {
        while let Some(Ok(done)) = self.requests.join_next().await {
            self.finished(done);
            self.publish();
        }
    }

    fn lead(&self, leading: bool) {
        let mut engine = self.engine.borrow_mut();
        match (engine.mode(), leading) {
            (Mode::Follow, true) => tracing::info!("became the leader"),
            (Mode::Lead, false) => tracing::warn!("no longer the leader: the Lease was not renewed in time"),
            _ => return,
        }
        engine.set_mode(if leading { Mode::Lead } else { Mode::Follow });
    }

    /// Returns how long the engine has nothing to do.
    fn step(&mut self) -> Duration {
        self.engine.borrow_mut().step(self.cluster.now());
        self.publish();
        if self.wants_nodes()
            && !self.watches.contains_key(&Watch { namespace: None, subject: Subject::Nodes })
        {
            self.watch();
        }
        let mut engine = self.engine.borrow_mut();
        for job in std::iter::from_fn(|| engine.next_job()).take(MOST_REQUESTS - self.requests.len()) {
            self.requests.spawn_local(job.perform(self.cluster.clone()));
        }
        engine.next_wake().map_or(LONGEST_SLEEP, |wake| wake.since(self.cluster.now()).min(LONGEST_SLEEP))
    }

    fn publish(&self) {
        self.engine
            .borrow_mut()
            .reports
            .drain(..)
            .for_each(|report| self.publisher.publish(&report, self.cluster.now()));
    }

    fn finished(&self, done: Done) {
        if let Done::Read(_, Err(error)) | Done::Workload(_, Err(error)) | Done::PodsOn(_, Err(error)) = &done
        {
            self.metrics.api_error(error);
        }
        self.engine.borrow_mut().finished(done, self.cluster.now());
    }

    fn watched(&mut self, feed: &Watch, event: WatchUpdate<Item>) {
        match &event {
            WatchUpdate::Failed(error)
                if feed.subject == Subject::Nodes
                    && error.code() == Some(403)
                    && matches!(self.reach.namespaces, Namespaces::Only(_)) =>
            {
                tracing::warn!("no workload is surged on drain, since nodes may not be watched in this form");
                self.nodes_refused = true;
                self.watch();
            }
            WatchUpdate::Failed(error) => self.metrics.api_error(error),
            WatchUpdate::Listed => self.metrics.listed(feed.subject),
            WatchUpdate::Changed(Item::Served(served)) => {
                self.served = served.clone();
                self.watch();
            }
            _ => {}
        }
        self.engine.borrow_mut().watched(feed, event, self.cluster.now());
    }
}
