//! What the parts of the operator share, and how they wake each other.

use std::{
    cell::{Ref, RefCell, RefMut},
    rc::Rc,
};

use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    fetch::EtcdLayout,
    leader::Term,
    sinks::{metrics::Metrics, publisher::Publisher, report::Report},
    state::{Mode, State},
};
use crate::{
    cluster::{Cluster, Containers, Prometheus},
    decide::Rules,
};

/// What the operator calls.
pub struct Clients {
    pub cluster: Cluster,
    pub containers: Box<dyn Containers>,
    pub prometheus: Option<Prometheus>,
}

pub struct Context {
    pub cluster: Cluster,
    pub containers: Box<dyn Containers>,
    pub prometheus: Option<Prometheus>,
    pub rules: Rules,
    pub metrics: Rc<Metrics>,
    pub etcd_layout: EtcdLayout,
    /// Until when this process holds the Lease. `None` if there is no election.
    pub term: Option<watch::Sender<Term>>,
    pub wake_controller: Notify,
    pub wake_readers: Notify,
    pub wake_watches: Notify,
    pub wake_reloads: Notify,
    publisher: Publisher,
    /// It is never borrowed across an `await`, so no two parts can hold it at once.
    state: RefCell<State>,
}

impl Context {
    pub fn new(
        Clients { cluster, containers, prometheus }: Clients,
        rules: Rules,
        state: State,
        metrics: Rc<Metrics>,
        publisher: Publisher,
        has_election: bool,
    ) -> Context {
        Context {
            cluster,
            containers,
            prometheus,
            rules,
            metrics,
            etcd_layout: EtcdLayout::default(),
            term: has_election.then(|| watch::Sender::new(None)),
            wake_controller: Notify::new(),
            wake_readers: Notify::new(),
            wake_watches: Notify::new(),
            wake_reloads: Notify::new(),
            publisher,
            state: RefCell::new(state),
        }
    }

    pub fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    /// Changes the state, and wakes the parts that may have work as a result.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.wake_controller.notify_one();
        self.wake_readers.notify_one();
        let state = &mut self.state.borrow_mut();
        let result = change(state);
        if std::mem::take(&mut state.has_new_reload_orders) {
            self.wake_reloads.notify_one();
        }
        result
    }

    /// For the parts that [`Context::update`] wakes, which would otherwise wake themselves for ever.
    pub fn state_mut_without_waking(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// Whether this process may decide and write at this very moment. The term is checked as well as
    /// the mode, since a process that was frozen can outlast its Lease before any timer tells it so.
    pub fn may_act(&self) -> bool {
        let state = self.state();
        state.mode != Mode::Follower && !state.is_stopping && self.is_within_term()
    }

    /// Whether this process may remove or reload a pod at this very moment.
    pub fn may_disturb_pods(&self) -> bool {
        self.may_act() && self.state().stop_switch.at(self.cluster.now()).is_none()
    }

    pub fn is_within_term(&self) -> bool {
        let Some(term) = &self.term else { return true };
        term.borrow().is_some_and(|until| Instant::now() < until)
    }

    pub fn publish(&self, report: &Report) {
        self.publisher.publish(report, self.cluster.now());
    }

    pub fn into_publisher(self) -> Publisher {
        self.publisher
    }
}
