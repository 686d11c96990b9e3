//! Runs the watches, and starts and stops them as custom kinds come and go.

mod health;
mod scope;
mod updates;

use std::{collections::BTreeMap, time::Duration};

use futures::{
    StreamExt,
    future::{AbortHandle, abortable, join},
    stream::FuturesUnordered,
};
use health::WatchRun;
pub use health::Watches;
pub use scope::{Namespaces, Subject, WatchScope};
use tokio::time::sleep;
use updates::Item;

use super::{Context, definitions};
use crate::{
    cluster::{Collection, WatchUpdate},
    model::{Metadata, Object, kinds},
    state::Workload,
};

/// A list that is not essential holds up every workload for at most this long.
const OPTIONAL_LIST_GRACE: Duration = Duration::from_secs(5);

/// Never returns.
pub async fn run(context: &Context) {
    let mut futures = FuturesUnordered::new();
    let mut running: BTreeMap<u64, AbortHandle> = BTreeMap::new();
    loop {
        let mut before = std::mem::take(&mut running);
        for run in context.update(|state| updates::align_watches(state, context.cluster.now())) {
            let serial = run.serial;
            let handle = before.remove(&serial).unwrap_or_else(|| {
                let (future, handle) = abortable(run_one(context, run));
                futures.push(future);
                handle
            });
            running.insert(serial, handle);
        }
        for unwanted in before.values() {
            unwanted.abort();
        }

        tokio::select! {
            biased;
            () = context.wake_watches.notified() => {}
            Some(_) = futures.next() => {}
        }
    }
}

async fn run_one(context: &Context, run: WatchRun) {
    tracing::debug!("watching {}", run.watch.subject);
    let grace = async {
        sleep(OPTIONAL_LIST_GRACE).await;
        updates::end_grace(context, &run);
    };
    // The future of each kind of watch is large, and only one of them runs here.
    join(Box::pin(watch(context, &run)), grace).await;
}

/// Reduces each object on arrival, and hands it to the index.
async fn watch(context: &Context, run: &WatchRun) {
    let cluster = &context.cluster;
    let scope = context.state().watches.scope().clone();
    let narrow = |all| scope.narrow(all, &run.watch);
    let apply = |update: WatchUpdate<Item>| updates::apply(context, run, update);
    let apply_metadata = |item: fn(Metadata) -> Item| {
        async move |update: WatchUpdate<Object>| apply(update.map(|object| item(object.metadata)))
    };

    match run.watch.subject {
        // A Role can read its own Namespace, but cannot list Namespaces.
        Subject::Namespaces => match &run.watch.namespace {
            Some(name) => cluster.watch_namespace(name, apply_metadata(Item::Namespace)).await,
            None => {
                cluster
                    .watch_metadata(&narrow(Collection::namespaces()), apply_metadata(Item::Namespace))
                    .await
            }
        },
        Subject::OwnNamespace => {
            let name = cluster.default_namespace();
            match scope.namespaces {
                Namespaces::Only(_) => {
                    cluster.watch_namespace(name, apply_metadata(Item::OwnNamespace)).await
                }
                Namespaces::All { .. } => {
                    cluster
                        .watch_metadata(
                            &Collection::namespaces().named(name),
                            apply_metadata(Item::OwnNamespace),
                        )
                        .await;
                }
            }
        }
        Subject::Definitions => {
            definitions::follow(cluster, &scope.custom_kinds(), async |update| {
                apply(update.map(Item::ServedKinds))
            })
            .await;
        }
        Subject::Sources(kind) => {
            let on_update = async |update: WatchUpdate<Object>| {
                apply(update.map(|object| Item::Source(kind, object.metadata)))
            };
            cluster.watch_metadata(&narrow(Collection::sources(kind)), on_update).await;
        }
        Subject::Nodes => {
            cluster
                .watch(&Collection::nodes(), async |update| apply(update.map(|node| Item::Node(node.into()))))
                .await;
        }
        Subject::Mounts => {
            let on_update =
                async |update: WatchUpdate<Object>| apply(update.map(|object| Item::Mount(object.into())));
            cluster.watch(&narrow(Collection::workloads(&kinds::POD_MOUNT)), on_update).await;
        }
        Subject::Workloads(kind) => {
            let on_update = async |update: WatchUpdate<Object>| {
                apply(update.map(|object| Item::Workload(Box::new(Workload::reduce(kind, &object)))));
            };
            cluster.watch(&narrow(Collection::unowned(kind)), on_update).await;
        }
    }
}
