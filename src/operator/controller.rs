//! Runs [`reconcile`] under kube-runtime, which owns the queue, the timers and the concurrency limit, and
//! never reconciles one workload twice at a time.
//!
//! It uses `applier`, the function behind `Controller`. A `Controller` watches one kind and keeps its whole
//! objects, whereas freshen has a dozen kinds, which come and go, and keeps only a reduction of each.

use std::{
    borrow::Cow, cell::RefCell, collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration,
};

use futures::{StreamExt, stream};
use kube::{
    Resource,
    core::{NamespaceResourceScope, ObjectMeta},
    runtime::{
        controller::{Action, Config, applier},
        reflector::{ObjectRef, store::Writer},
        watcher::Event,
    },
};
use tokio::time::timeout;

use super::{
    Context,
    backlog::Backlog,
    reconcile::{Requeue, reconcile},
    retry::{ReconcileError, error_policy},
    state::Mode,
};
use crate::{
    decide::{Fetched, is_irrelevant},
    model::{Time, WorkloadId},
};

/// Each reconcile that is waiting for the API server takes a connection of its own.
const CONCURRENCY: u16 = 16;
/// kube-runtime is given this many triggers ahead, and the [`Backlog`] keeps the rest.
const MAX_TRIGGERED: usize = 4 * CONCURRENCY as usize;
/// A requeue takes 1.3 KiB in kube-runtime, and every rollout has one for its timeout. So the [`Backlog`]
/// keeps those that are further off than this.
const MAX_NEAR_REQUEUE: Duration = Duration::from_secs(60);
/// Timers run on the monotonic clock, but a window opens by the wall clock, which can be set.
const MAX_REQUEUE_DELAY: Duration = Duration::from_secs(900);

/// Runs until the operator is stopping and the reconciles under way have ended.
pub async fn run(context: &Context) {
    let queue = RefCell::new(Queue::new());
    let store = queue.borrow().store.as_reader();
    let triggers = stream::unfold((), |()| async {
        let workloads = next_triggers(context, &queue).await?;
        Some((stream::iter(workloads), ()))
    });
    let requests = triggers.flatten().map(|id| Ok::<_, Infallible>(queue.borrow_mut().insert(id)));

    let reconciler = |handle: Arc<Handle>, _| {
        let queue = &queue;
        Box::pin(async move {
            queue.borrow_mut().begin(&handle.id);
            let requeue = reconcile(context, &handle.id).await?;
            Ok(queue.borrow_mut().end(context, &handle, requeue))
        })
    };
    let on_error = |handle: Arc<Handle>, error: &ReconcileError, _| {
        let retry_at = error_policy(context, &handle.id, error);
        queue.borrow_mut().end(context, &handle, Requeue::at(retry_at))
    };
    let config = Config::default().concurrency(CONCURRENCY);
    // The error policy has dealt with each error, so the results are of no further use.
    applier(reconciler, on_error, Arc::new(()), store, requests, config).count().await;
}

/// Waits for workloads that have to be reconciled. Returns `None` once the operator is stopping.
async fn next_triggers(context: &Context, queue: &RefCell<Queue>) -> Option<Vec<WorkloadId>> {
    loop {
        let timers = [context.state().scheduler.next_run(), queue.borrow().backlog.next_wake()];
        let woken = context.wake_controller.notified();
        match timers.into_iter().flatten().min() {
            Some(at) => _ = timeout(delay_until(at, context.cluster.now()), woken).await,
            None => woken.await,
        }
        if context.state().is_stopping {
            return None;
        }
        let queue = &mut *queue.borrow_mut();
        queue.backlog.wake_due(context.cluster.now());
        for id in take_dirty(context, queue) {
            // A workload that has been patched keeps its request, and so its slot, until its next reconcile.
            if context.state().scheduler.is_granted(&id) {
                queue.backlog.push_answered(id);
            } else {
                queue.backlog.push(id);
            }
        }
        // The scheduler runs only now that it knows what every workload is doing.
        for id in context.state_mut_without_waking().scheduler.run(context.cluster.now()) {
            queue.backlog.push_answered(id);
        }
        let due = queue.take_from_backlog();
        if !due.is_empty() {
            return Some(due);
        }
    }
}

/// Brings the index and the scheduler up to date on each workload that an update bears on, and returns
/// those that are worth a reconcile.
fn take_dirty(context: &Context, queue: &mut Queue) -> BTreeSet<WorkloadId> {
    let state = &mut *context.state_mut_without_waking();
    if !state.watches.is_ready() || !state.index.has_dirty() {
        return BTreeSet::new();
    }
    let now = context.cluster.now();
    let nothing_fetched = Fetched::default();
    let mut due = BTreeSet::new();
    let mut dirty = BTreeSet::new();
    // Reading one workload's annotations can make others dirty, and the scheduler has to know of them all.
    while state.index.has_dirty() {
        for id in state.index.take_dirty() {
            // A follower tracks too, so that it has read every source when it takes over.
            state.track(&id, &context.rules, now);
            dirty.insert(id);
        }
    }
    for id in dirty {
        if state.index.workload(&id).is_none() {
            state.forget_deleted(&id);
            queue.backlog.remove(&id);
            queue.backlog.cancel_timer(&id);
            queue.remove(id);
            continue;
        }
        if !state.has_listed_all_for(&id) || state.mode == Mode::Follower {
            continue;
        }
        state.refresh_activity(&id, &context.rules);
        // Without facts, a source is being read. The end of that read marks the workload dirty again.
        if state.facts(&id, &context.rules, &nothing_fetched, now).is_none_or(|facts| is_irrelevant(&facts)) {
            continue;
        }
        if !queue.running.contains(&id) {
            state.scheduler.expect_by(&id, now);
        }
        due.insert(id);
    }

    context.wake_readers.notify_one();
    if state.index.wants_nodes() && state.watches.want_nodes() {
        context.wake_watches.notify_one();
    }
    due
}

/// kube-runtime reconciles only what is in its store. A handle takes about 700 bytes there, so a workload
/// has one only while a reconcile of it is queued, running or due within a minute.
struct Queue {
    store: Writer<Handle>,
    backlog: Backlog,
    triggered: BTreeSet<WorkloadId>,
    running: BTreeSet<WorkloadId>,
}

impl Queue {
    fn new() -> Queue {
        let mut store = Writer::new(());
        store.apply_watcher_event(&Event::InitDone);
        Queue { store, backlog: Backlog::default(), triggered: BTreeSet::new(), running: BTreeSet::new() }
    }

    fn take_from_backlog(&mut self) -> Vec<WorkloadId> {
        let room = MAX_TRIGGERED.saturating_sub(self.triggered.len());
        std::iter::from_fn(|| self.backlog.pop()).take(room).collect()
    }

    fn insert(&mut self, id: WorkloadId) -> ObjectRef<Handle> {
        self.triggered.insert(id.clone());
        let handle = Handle::new(id);
        let key = ObjectRef::from_obj(&handle);
        self.store.apply_watcher_event(&Event::Apply(handle));
        key
    }

    fn remove(&mut self, id: WorkloadId) {
        self.triggered.remove(&id);
        self.store.apply_watcher_event(&Event::Delete(Handle::new(id)));
    }

    fn begin(&mut self, id: &WorkloadId) {
        self.triggered.remove(id);
        self.backlog.cancel_timer(id);
        self.running.insert(id.clone());
    }

    fn end(&mut self, context: &Context, handle: &Handle, requeue: Requeue) -> Action {
        let id = &handle.id;
        let now = context.cluster.now();
        self.running.remove(id);
        let is_triggered = self.triggered.contains(id);
        let is_due = is_triggered || self.backlog.contains(id);
        context.update(|state| {
            if state.index.workload(id).is_some() {
                state.scheduler.expect(id, if is_due { Some(now) } else { requeue.debounce_ends });
            }
        });

        match requeue.at {
            Some(at) if at <= now + MAX_NEAR_REQUEUE => return Action::requeue(delay_until(at, now)),
            Some(at) => self.backlog.set_timer(id.clone(), at),
            None => {}
        }
        if !is_triggered {
            self.remove(id.clone());
        }
        Action::await_change()
    }
}

fn delay_until(at: Time, now: Time) -> Duration {
    at.since(now).clamp(Duration::from_millis(1), MAX_REQUEUE_DELAY)
}

/// Stands for a workload of any kind in kube-runtime's store. The workload itself is in the index.
#[derive(Clone)]
struct Handle {
    id: WorkloadId,
    metadata: ObjectMeta,
}

impl Handle {
    fn new(id: WorkloadId) -> Handle {
        // A store holds one kind, so the workload's real kind goes into the name.
        let name = format!("{}.{}/{}", id.kind.plural, id.kind.group, id.name);
        let metadata =
            ObjectMeta { name: Some(name), namespace: Some(id.namespace.clone()), ..ObjectMeta::default() };
        Handle { id, metadata }
    }
}

impl Resource for Handle {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Workload".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "freshen.dev".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "workloads".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
