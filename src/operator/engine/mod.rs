//! The reconciler, without I/O: updates and answers go in, jobs and reports come out.
//!
//! It is level-triggered. Whatever touches a workload, it gathers the facts afresh, decides, and
//! carries out the verdict, with at most one request under way for each workload.

mod answers;
mod reconcile;
mod updates;

use std::collections::{BTreeMap, VecDeque};

use super::{
    course::Course, feeds::Feeds, jobs::Job, sinks::report::Report, timers::Timers, turnstile::Scheduler,
};
use crate::{
    cluster::Backoff,
    decide::{Rules, Standing},
    index::Index,
    model::{SourceId, Status, Time, WorkloadId},
};

/// Past this many jobs, a write is not queued but decided on again when its turn comes. So a backlog
/// takes little memory, and a pause or a further edit still reaches it.
const MOST_QUEUED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Lead,
    /// Keeps its index warm, and decides nothing.
    Follow,
    /// Decides, and keeps in memory what it would have written.
    DryRun,
}

pub struct Engine {
    index: Index,
    rules: Rules,
    mode: Mode,
    pub feeds: Feeds,
    /// Whether every list has been complete. Nothing is decided before.
    pub ready: bool,
    /// freshen's own Namespace, while it is paused.
    stopped_by: Option<String>,
    turnstile: Scheduler,
    courses: BTreeMap<WorkloadId, Box<Course>>,
    wakes: Timers<WorkloadId>,
    rereads: Timers<SourceId>,
    node_retries: Timers<String>,
    failed_reads: BTreeMap<SourceId, Backoff>,
    jobs: VecDeque<Job>,
    /// The workloads that have a write due, for which `jobs` had no room.
    deferred: VecDeque<WorkloadId>,
    pub reports: Vec<Report>,
}

impl Engine {
    pub fn new(index: Index, rules: Rules, mode: Mode) -> Engine {
        Engine {
            index,
            rules,
            mode,
            feeds: Feeds::default(),
            ready: false,
            stopped_by: None,
            turnstile: Scheduler::default(),
            courses: BTreeMap::new(),
            wakes: Timers::default(),
            rereads: Timers::default(),
            failed_reads: BTreeMap::new(),
            node_retries: Timers::default(),
            jobs: VecDeque::new(),
            deferred: VecDeque::new(),
            reports: Vec::new(),
        }
    }

    pub fn wants_nodes(&self) -> bool {
        self.index.wants_nodes
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn set_mode(&mut self, mode: Mode) {
        (self.mode, self.turnstile) = (mode, Scheduler::default());
        for job in self.jobs.drain(..) {
            job.workload()
                .and_then(|id| self.courses.get_mut(id))
                .into_iter()
                .for_each(|course| course.busy = false);
        }
        self.courses.values_mut().for_each(|course| course.status = None);
        self.index.touch_all();
    }

    /// Of each tracked workload, as last decided.
    pub fn statuses(&self) -> impl Iterator<Item = &Status> {
        self.courses.values().filter_map(|course| course.status.as_ref())
    }

    /// Decides on every workload that was touched or whose time has come.
    pub fn step(&mut self, now: Time) {
        while let Some(source) = self.rereads.pop_due(now) {
            self.index.retry_read(source);
        }
        self.index.drains.unread.extend(std::iter::from_fn(|| self.node_retries.pop_due(now)));
        self.index.touched.extend(std::iter::from_fn(|| self.wakes.pop_due(now)));
        loop {
            while let Some(id) = self.index.touched.pop_first().or_else(|| self.resume()) {
                if self.ready && self.feeds.cover(&id.namespace) {
                    self.reconcile(&id, now);
                    let standing =
                        if self.mode == Mode::Lead { self.index.standing(&id) } else { Standing::default() };
                    self.turnstile.observe(&id, standing);
                    let failing = self.courses.get(&id).is_some_and(|course| course.is_failing());
                    self.turnstile.set_undecided(&id, self.index.is_undecided(&id) && !failing);
                }
            }
            // Only now are all standings up to date.
            self.turnstile.turn(self.rules.max_concurrent, &mut self.index.touched);
            if self.index.touched.is_empty() {
                return;
            }
        }
    }

    /// Writes go before reads, which can number thousands after a start.
    pub fn next_job(&mut self) -> Option<Job> {
        self.jobs
            .pop_front()
            .or_else(|| self.index.drains.unread.pop_first().map(Job::PodsOn))
            .or_else(|| self.index.next_read().map(Job::Read))
    }

    pub fn next_wake(&self) -> Option<Time> {
        let has_room = !self.deferred.is_empty() && self.jobs.len() < MOST_QUEUED;
        // A read that needs no request touches its readers at once.
        let touched = (has_room || !self.index.touched.is_empty()).then(Time::default);
        self.wakes
            .next()
            .into_iter()
            .chain(touched)
            .chain(self.rereads.next())
            .chain(self.node_retries.next())
            .min()
    }
}
