//! `/metrics`. No label holds the name of an object, so the number of series is bounded.

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::report::Report;
use crate::{
    cluster::Error,
    decide::Transition,
    model::{Reason, State, Time},
    operator::{
        state::{Mode, State as OperatorState},
        watches::Subject,
    },
};

/// A metric with one label.
type By<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    restarts: By<Counter>,
    restarts_succeeded: By<Counter>,
    reloads: By<Counter>,
    latency: Histogram,
    api_errors: By<Counter>,
    lists: By<Counter>,
    lost: By<Counter>,
}

impl Metrics {
    pub fn new() -> Metrics {
        Metrics {
            restarts: By::default(),
            restarts_succeeded: By::default(),
            reloads: By::default(),
            latency: Histogram::new(exponential_buckets(0.125, 4.0, 11)),
            api_errors: By::default(),
            lists: By::default(),
            lost: By::default(),
        }
    }

    pub fn report(&self, report: &Report, now: Time) {
        let kind = [("kind", report.workload.kind.kind.to_owned())];
        match report.transition {
            Transition::Restarted { changed_at, .. } => {
                self.restarts.get_or_create(&kind).inc();
                self.latency.observe(now.since(changed_at).as_secs_f64());
            }
            Transition::RollbackBegun(_) => {
                self.restarts.get_or_create(&kind).inc();
            }
            Transition::RestartSucceeded { .. } => {
                self.restarts_succeeded.get_or_create(&kind).inc();
            }
            Transition::Reloaded { .. } => {
                self.reloads.get_or_create(&kind).inc();
            }
            // The gauges show holds and failures.
            Transition::WouldRestart { .. }
            | Transition::ReloadBegun(_)
            | Transition::Landed(_)
            | Transition::RestartedByHand
            | Transition::Stopped(_)
            | Transition::PodDeleted(_)
            | Transition::Surged(_)
            | Transition::TakenOver(_)
            | Transition::Warning(_) => {}
        }
    }

    pub fn api_error(&self, error: &Error) {
        let code = error.code().map_or("none".into(), |code| code.to_string());
        self.api_errors.get_or_create(&[("code", code)]).inc();
    }

    pub fn listed(&self, subject: Subject) {
        self.lists.get_or_create(&[("resource", subject.to_string())]).inc();
        // A counter that is born at 1 shows no increase.
        if let Subject::Workloads(kind) = subject {
            _ = self.restarts.get_or_create(&[("kind", kind.kind.into())]);
            _ = self.reloads.get_or_create(&[("kind", kind.kind.into())]);
            _ = self.restarts_succeeded.get_or_create(&[("kind", kind.kind.into())]);
        }
    }

    pub fn lost(&self, channel: &str) -> Counter {
        self.lost.get_or_create(&[("channel", channel.into())]).clone()
    }

    /// Gauges are read from the operator's state at this moment, so none can go stale.
    pub fn render(&self, operator: &OperatorState, now: Time) -> String {
        let workloads = By::<Gauge>::default();
        let waiting = By::<Gauge>::default();
        let stopped = By::<Gauge>::default();
        for state in State::ALL {
            workloads.get_or_create(&[("state", state.to_string())]).set(0);
        }
        // Without any series, the dashboard would show no data where nothing is waiting.
        waiting.get_or_create(&[("reason", Reason::Queued.to_string())]).set(0);
        let mut stale_since = now;
        let mut overdue_since = now;
        for status in operator.index.memories().filter_map(|memory| memory.last_status) {
            let state = status.reason.state();
            workloads.get_or_create(&[("state", state.to_string())]).inc();
            if state == State::Waiting {
                waiting.get_or_create(&[("reason", status.reason.to_string())]).inc();
            } else if state.is_stopped() {
                stopped.get_or_create(&[("reason", status.reason.to_string())]).inc();
            }
            stale_since = stale_since.min(status.since.unwrap_or(now));
            overdue_since = overdue_since.min(status.overdue_since.unwrap_or(now));
        }
        let overdue: Gauge = Gauge::default();
        overdue.set(now.since(overdue_since).as_secs().cast_signed());
        let oldest: Gauge = Gauge::default();
        oldest.set(now.since(stale_since).as_secs().cast_signed());
        let leader: Gauge = Gauge::default();
        leader.set((operator.mode != Mode::Follower).into());
        let healthy = By::<Gauge>::default();
        for (resource, is_working) in operator.watches.health_by_resource() {
            healthy.get_or_create(&[("resource", resource)]).set(is_working.into());
        }
        let version = By::<Gauge>::default();
        version.get_or_create(&[("version", env!("CARGO_PKG_VERSION").into())]).set(1);

        let mut registry = Registry::with_prefix("freshen");
        registry.register("restarts", "Restarts that freshen began", self.restarts.clone());
        registry.register(
            "restarts_succeeded",
            "Restarts that replaced every old pod with an available one",
            self.restarts_succeeded.clone(),
        );
        registry.register(
            "restart_latency_seconds",
            "From a change to its restart, holds included",
            self.latency.clone(),
        );
        registry.register("reloads", "Reloads that reached every pod", self.reloads.clone());
        registry.register("workloads", "Tracked workloads", workloads);
        registry.register("workloads_waiting", "Workloads that are waiting", waiting);
        registry.register("workloads_stopped", "Workloads that are held, failed or unknown", stopped);
        registry.register(
            "oldest_stale_seconds",
            "How long the oldest workload that is not fresh has been so",
            oldest,
        );
        registry.register(
            "oldest_overdue_seconds",
            "The same, leaving out pauses and closed windows",
            overdue,
        );
        registry.register("api_errors", "Failed requests to the API server", self.api_errors.clone());
        registry.register("watch_healthy", "Whether every watch of a resource is working", healthy);
        registry.register("watch_lists", "Complete lists, the first one included", self.lists.clone());
        registry.register("leader", "Whether this replica makes the decisions", leader);
        registry.register(
            "deliveries_lost",
            "Events and notifications that were given up on",
            self.lost.clone(),
        );
        registry.register("build_info", "The version that is running", version);
        let mut text = String::new();
        // Writing to a String cannot fail.
        _ = prometheus_text::encode(&mut text, &registry);
        text
    }
}
