//! Deletes the copies that no record and no pod needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kube::api::Preconditions;
use tokio::time::sleep;

use crate::{
    cluster::{Collection, Error},
    index::ListedCopy,
    model::{Object, Pod, SourceId, Time, copy},
    operator::Context,
};

/// A copy has to be unneeded for at least this long. That is longer than a pod can take from its review
/// to its creation.
const INTERVAL: Duration = Duration::from_secs(30);
/// Pods are not watched. The longer they have kept a copy, the less often they are listed for it.
const MAX_RECHECK: Duration = Duration::from_secs(600);
const POD_REPLACEMENT_TIME: Duration = Duration::from_secs(10);

/// A copy that no record needs.
#[derive(Clone, Copy)]
struct Candidate {
    since: Time,
    check_at: Time,
}

/// Never returns.
pub async fn run(context: &Context) {
    let mut candidates = BTreeMap::new();
    loop {
        sleep(INTERVAL).await;
        if !context.may_act() || !context.state().watches.is_ready() {
            candidates.clear();
            continue;
        }
        for (namespace, due) in due_by_namespace(context, &mut candidates) {
            if let Err(error) = delete_unread(context, &namespace, due).await {
                context.metrics.api_error(&error);
                tracing::warn!("{error}");
            }
        }
    }
}

fn due_by_namespace(
    context: &Context,
    candidates: &mut BTreeMap<SourceId, Candidate>,
) -> BTreeMap<String, Vec<ListedCopy>> {
    let now = context.cluster.now();
    let unneeded = context.state().index.unneeded_copies(&context.rules, None);
    candidates.retain(|id, _| unneeded.contains_key(id));

    let mut due = BTreeMap::<_, Vec<_>>::new();
    for (id, listed) in unneeded {
        let candidate =
            candidates.entry(id.clone()).or_insert(Candidate { since: now, check_at: now + INTERVAL });
        if now >= candidate.check_at {
            candidate.check_at = now + (now.since(candidate.since) / 4).min(MAX_RECHECK);
            due.entry(id.namespace.to_string()).or_default().push(listed);
        }
    }
    due
}

async fn delete_unread(context: &Context, namespace: &str, due: Vec<ListedCopy>) -> Result<(), Error> {
    let cluster = &context.cluster;
    let mut read_by_pods = BTreeSet::new();
    let mut note_pod = |pod: Object| {
        if !Pod::reduce(&pod).stopped {
            read_by_pods
                .extend(copy::mentions(&pod.spec).iter().map(|found| found.source.resolve(namespace)));
        }
    };
    let pods = Collection::pods().within(namespace);
    cluster.list(&pods, None, &mut note_pod).await?;
    // The webhook still hands out a deleted Secret's copy, and a workload may be between one pod and the next.
    if due.iter().any(|listed| context.state().index.is_of_deleted_secret(namespace, &listed.copy)) {
        sleep(POD_REPLACEMENT_TIME).await;
        cluster.list(&pods, None, &mut note_pod).await?;
    }

    for ListedCopy { copy, uid, .. } in due {
        let id = copy.resolve(namespace);
        if read_by_pods.contains(&id) {
            continue;
        }
        // The source may be back at these values, and a deploy may have them before the watch shows either.
        let (_, source) = cluster.source(&copy.source.resolve(namespace), None).await?;
        let is_current = source.unwrap_or_default().copy_id() == copy.id;
        let is_tracked = context.state().index.is_read(&copy.source.resolve(namespace));
        let is_unneeded =
            context.state().index.unneeded_copies(&context.rules, Some(namespace)).contains_key(&id);
        if (is_current && is_tracked) || !is_unneeded || !context.may_act() {
            continue;
        }

        let collection = Collection::sources(id.kind).within(namespace);
        let only_if = Preconditions { uid: Some(uid), resource_version: None };
        match cluster.delete(&collection, &id.name, only_if).await {
            Ok(()) => tracing::debug!(%namespace, "deleted {}, a copy of {}", id.name, copy.source),
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            Err(error) => return Err(error),
        }
        context.update(|state| state.index.remove_copy(&id, None));
    }
    Ok(())
}
