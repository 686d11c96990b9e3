//! Runs the reloads beside the reconciles, so that a slow pod delays no other workload.
//!
//! A run goes on for as long as each decision on its workload renews the order. A pause or a later change
//! withdraws that, which drops the run wherever it is. So does the run's own last write, which means that
//! nothing of importance may come after a write.

use std::{collections::BTreeMap, future::poll_fn, sync::Arc, task::Poll, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use tokio::time::sleep;

use super::{Context, sinks::report::Report};
use crate::{
    cluster::Error,
    decide::{ReloadOrder, Transition},
    execute::{ReloadStep, Reloader, Run},
    model::{WorkloadId, join_truncated},
    state::{Progress, Workload},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(15);
/// A wait is stored, and so shown as `Blocked`, once it has lasted this long.
const LASTING_WAIT: Duration = Duration::from_secs(30);

/// Never returns.
pub async fn run(context: &Context) {
    let mut running = BTreeMap::<WorkloadId, (Arc<ReloadOrder>, AbortHandle)>::new();
    let mut runs = FuturesUnordered::new();
    loop {
        let orders = context.state().reload_orders.clone();
        running.retain(|id, (order, handle)| {
            let is_renewed = orders.get(id).is_some_and(|latest| Arc::ptr_eq(latest, order));
            if !is_renewed {
                handle.abort();
            }
            is_renewed
        });
        for (id, order) in orders {
            running.entry(id.clone()).or_insert_with(|| {
                let (run, handle) = abortable(while_allowed(context, id, Arc::clone(&order)));
                runs.push(run);
                (order, handle)
            });
        }
        tokio::select! {
            biased;
            () = context.wake_reloads.notified() => {}
            Some(_) = runs.next() => {}
        }
    }
}

/// Checks before each move of the run that this process may still act, as a reconcile does before its write.
async fn while_allowed(context: &Context, id: WorkloadId, order: Arc<ReloadOrder>) {
    let mut run = drive(context, &id, &order).boxed_local();
    poll_fn(|task| if context.may_disturb_pods() { run.poll_unpin(task) } else { Poll::Ready(()) }).await;

    // If the reload is not over, the next decision orders it again.
    context.update(|state| {
        state.set_reload_order(&id, None);
        state.index.mark_dirty(&id);
    });
}

async fn drive(context: &Context, id: &WorkloadId, order: &ReloadOrder) {
    let Some(workload) = context.state().index.workload(id).cloned() else { return };
    let cluster = &context.cluster;
    let mut reloader =
        Reloader::new(cluster, &*context.containers, &workload, order, context.rules.kubelet_delay);
    let mut moved_at = cluster.now();
    loop {
        let step = reloader.step().await.unwrap_or_else(|error| {
            context.metrics.api_error(&error);
            ReloadStep::Waiting(error.to_string())
        });
        tracing::debug!(namespace = %id.namespace, workload = %id, ?step, "took a step of a reload");
        let is_lasting = cluster.now() >= moved_at + LASTING_WAIT;
        match step {
            ReloadStep::Done { pods, unproved } => {
                // The report comes first. The watch can show the write before its reply arrives, and the
                // decision that follows drops this run.
                if pods > 0 && order.recipe.is_some() {
                    report_end(context, &workload, order, pods, unproved);
                }
                return store(context, &workload, order, |_| None).await;
            }
            ReloadStep::Failed(_) | ReloadStep::CannotRun(_) | ReloadStep::Waiting(_)
                if order.recipe.is_none() =>
            {
                sleep(SLOW_POLL_INTERVAL).await;
            }
            ReloadStep::Failed(cause) => {
                return store(context, &workload, order, |progress| {
                    Some(progress.failed(&cause, cluster.now()))
                })
                .await;
            }
            ReloadStep::CannotRun(why) => {
                return store(context, &workload, order, |progress| Some(progress.unable_to_reload(&why)))
                    .await;
            }
            ReloadStep::Waiting(what) if is_lasting => {
                set_blocked(context, &workload, order, Some(what)).await;
                sleep(SLOW_POLL_INTERVAL).await;
            }
            ReloadStep::Waiting(_) => sleep(POLL_INTERVAL).await,
            ReloadStep::Moved(_) => {
                moved_at = cluster.now();
                set_blocked(context, &workload, order, None).await;
            }
        }
    }
}

/// A run that was dropped before its last write is ordered again, and must not be reported a second time.
fn report_end(context: &Context, workload: &Workload, order: &ReloadOrder, pods: usize, unproved: usize) {
    let began = order.run.began;
    let last_reported = context.update(|state| state.reported_reloads.insert(workload.id.clone(), began));
    if last_reported != Some(began) {
        let sources = describe_sources(order);
        context.publish(&Report::new(workload, Transition::Reloaded { sources, pods, unproved }));
    }
}

fn describe_sources(order: &ReloadOrder) -> String {
    join_truncated(order.run.sources.0.keys().map(|name| match order.run.keys.get(name) {
        Some(keys) => format!("{name} ({})", join_truncated(keys)),
        None => name.to_string(),
    }))
}

async fn set_blocked(context: &Context, workload: &Workload, order: &ReloadOrder, blocked: Option<String>) {
    let known = context.state().index.workload(&workload.id).and_then(|it| it.progress.clone());
    if known.is_some_and(|progress| progress.blocked != blocked) {
        let change = |mut progress: Progress| {
            progress.blocked.clone_from(&blocked);
            Some(progress)
        };
        store(context, workload, order, change).await;
    }
}

/// Changes the run's progress, or removes it. A refusal must not be lost, so this tries until it succeeds.
async fn store(
    context: &Context,
    workload: &Workload,
    order: &ReloadOrder,
    change: impl Fn(Progress) -> Option<Progress>,
) {
    while let Err(error) = try_to_store(context, &workload.id, order, &change).await {
        context.metrics.api_error(&error);
        sleep(if error.is_permanent() { SLOW_POLL_INTERVAL } else { POLL_INTERVAL }).await;
    }
}

async fn try_to_store(
    context: &Context,
    id: &WorkloadId,
    order: &ReloadOrder,
    change: impl Fn(Progress) -> Option<Progress>,
) -> Result<(), Error> {
    let stripped = context.state().index.stripped_progress(id);
    let is_stripped = stripped.is_some();
    let mut run = Run::read_without_pods(&context.cluster, id).await?.with_remembered(stripped);
    if let Some(progress) = run.last_progress()
        && progress.reload.as_ref().is_some_and(|stored| stored.began == order.run.began)
    {
        run.write(change(progress), serde_json::json!({})).await?;
    }

    // Until the index has the write, a decision would order the run again.
    let now = context.cluster.now();
    if is_stripped {
        context.update(|state| state.index.set_stripped_progress(id, run.last_progress(), now));
    }
    super::fetch::refresh_workload(context, &run.workload).await
}
