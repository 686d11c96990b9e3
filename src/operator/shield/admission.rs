//! Answers the API server's review of a new pod. The answer always allows the pod: whatever goes wrong
//! here, the pod starts as it would without the shield.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{
    StreamExt, TryStreamExt,
    future::join_all,
    stream::{self, FuturesUnordered},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc::Receiver, oneshot},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::copies;
use crate::{
    cluster::{Collection, Error, allowed},
    decide::{CopyState, CopyStates, DEPLOY_GRACE, PodValues, is_known_revision, is_shielded, values_for},
    model::{CopyIds, CopyRef, KeyFilter, Object, Pod, Policy, SourceRef, WorkloadId, copy, kinds, text},
    operator::Context,
    state::{Copies, MAX_SHIELDED_SOURCES, Workload},
};

/// The chart gives the webhook three seconds.
const TIME_LIMIT: Duration = Duration::from_millis(2500);
const TIME_FOR_COPIES: Duration = Duration::from_millis(2400);
/// Each source can take a megabyte while it is being copied.
const MAX_CONCURRENT_COPIES: usize = 4;
/// A controller can ask for its first pod before the watch has shown the workload.
const MAX_WATCH_LAG: Duration = Duration::from_millis(500);
/// Creation times are in whole seconds.
const NEW_CONTROLLER_AGE: Duration = Duration::from_secs(3);

/// An AdmissionReview, and where the one that answers it goes.
pub struct Review {
    pub body: Value,
    pub reply: oneshot::Sender<Value>,
}

/// A pod that is about to be created.
struct NewPod<'a> {
    namespace: &'a str,
    object: Object,
    pod: Pod,
    is_dry_run: bool,
    /// No further copy is made after this.
    deadline: Instant,
}

pub async fn answer_all(context: &Context, mut incoming: Receiver<Review>) {
    let mut answers = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(()) = answers.next() => {}
            Some(Review { body, reply }) = incoming.recv() => answers.push(async move {
                _ = reply.send(answer(context, &body["request"]).await);
            }),
            else => return,
        }
    }
}

async fn answer(context: &Context, request: &Value) -> Value {
    let namespace = text(&request["namespace"]);
    let copies = match timeout(TIME_LIMIT, copies_for_request(context, request)).await {
        Ok(Ok(copies)) => copies,
        Ok(Err(error)) => {
            context.metrics.api_error(&error);
            tracing::warn!(%namespace, "a new pod is left unshielded: {error}");
            CopyIds::new()
        }
        Err(_elapsed) => {
            tracing::warn!(%namespace, "a new pod is left unshielded: the API server did not answer in time");
            CopyIds::new()
        }
    };

    let mut response = json!({"uid": request["uid"], "allowed": true});
    let patch = copy::pod_patch(&request["object"], &copies);
    if !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(Value::from(patch).to_string()).into();
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

async fn copies_for_request(context: &Context, request: &Value) -> Result<CopyIds, Error> {
    let creates_a_pod = request["operation"] == "CREATE" && request["kind"]["kind"] == "Pod";
    if !creates_a_pod || context.rules.shield.is_empty() {
        return Ok(CopyIds::new());
    }
    let object = Object::deserialize(&request["object"]).unwrap_or_default();
    let new = NewPod {
        namespace: text(&request["namespace"]),
        pod: Pod::reduce(&object),
        object,
        is_dry_run: request["dryRun"] == true,
        deadline: Instant::now() + TIME_FOR_COPIES,
    };
    let Some(workload) = owner(context, &new).await? else { return Ok(CopyIds::new()) };
    let Some(policy) = shielded_policy(context, &workload) else { return Ok(CopyIds::new()) };

    let values = {
        let index = &context.state().index;
        let deployed_at = index.deployed_at(&workload, context.cluster.now());
        values_for(&workload, index.latest_record(&workload), &new.pod, deployed_at)
    };
    match values {
        PodValues::OfTemplate(copies) => {
            Ok(bound_copies(context, &new, &copies, &sources_of_template(context, &workload, &policy, &new))
                .await)
        }
        PodValues::OfEarlierRevision(copies) => {
            let references = &new.pod.references;
            let sources =
                context.state().index.shielded_sources(&workload, &policy, references, &context.rules);
            Ok(bound_copies(context, &new, &copies, &sources).await)
        }
        PodValues::CurrentAt(time) => {
            let sources = sources_of_template(context, &workload, &policy, &new);
            if !sources.is_empty() {
                sleep(time.since(context.cluster.now()).min(DEPLOY_GRACE)).await;
            }
            current_copies(context, &new, &sources).await
        }
    }
}

/// The pod's workload, if that is shielded. It is read anew unless the index is sure to know enough.
async fn owner(context: &Context, new: &NewPod<'_>) -> Result<Option<Workload>, Error> {
    let known = context.state().index.owner_of(new.namespace, &new.object).cloned();
    let known = match known {
        Some(known) => known,
        None => match unlisted_owner(context, new).await? {
            Some(owner) => owner,
            None => return Ok(None),
        },
    };
    let Some(policy) = shielded_policy(context, &known) else { return Ok(None) };
    if is_known_revision(&known, &policy, context.state().index.latest_record(&known), &new.pod) {
        return Ok(Some(known));
    }

    let Some(latest) = context.cluster.workload(&known.id).await? else { return Ok(None) };
    if known.argo_rollout.is_none() {
        return Ok(Some(latest));
    }
    // The Rollout's annotations count too, and only the index has joined the two.
    let mut joined = latest;
    joined.object.annotations = known.object.annotations;
    Ok(Some(joined))
}

/// The workload of a pod that the index knows no owner of. Most such pods have none that freshen watches, and
/// only one whose controller has just been created is made to wait.
async fn unlisted_owner(context: &Context, new: &NewPod<'_>) -> Result<Option<Workload>, Error> {
    let Some(controller) = new.object.metadata.controller() else { return Ok(None) };
    let built_in = [&kinds::REPLICA_SET, &kinds::STATEFUL_SET, &kinds::DAEMON_SET];
    let Some(kind) = built_in
        .into_iter()
        .find(|kind| kind.kind == controller.kind && kind.api_version() == controller.api_version)
    else {
        return cron_job_of(context, new).await;
    };
    let mut created = None;
    let named = Collection::workloads(kind).within(new.namespace).named(&controller.name);
    allowed(
        context
            .cluster
            .list_metadata(&named, |found: Object| created = found.metadata.creation_timestamp)
            .await,
    )?;

    let is_new = created.is_some_and(|created| context.cluster.now().since(created) <= NEW_CONTROLLER_AGE);
    let give_up_at = Instant::now() + if is_new { MAX_WATCH_LAG } else { Duration::ZERO };
    loop {
        let known = context.state().index.owner_of(new.namespace, &new.object).cloned();
        if known.is_some() || Instant::now() >= give_up_at {
            return Ok(known);
        }
        sleep(MAX_WATCH_LAG / 20).await;
    }
}

/// A CronJob's pods belong to its Jobs, which are not in the index.
async fn cron_job_of(context: &Context, new: &NewPod<'_>) -> Result<Option<Workload>, Error> {
    let Some(job) = new.object.metadata.controller().filter(|owner| owner.kind == kinds::JOB.kind) else {
        return Ok(None);
    };
    if !context.state().index.tracks_kind(new.namespace, &kinds::CRON_JOB) {
        return Ok(None);
    }
    let mut owner = None;
    let named = Collection::workloads(&kinds::JOB).within(new.namespace).named(&job.name);
    context.cluster.list_metadata(&named, |job: Object| owner = job.metadata.controller().cloned()).await?;

    let Some(owner) = owner else { return Ok(None) };
    let id = WorkloadId::new(new.namespace, &kinds::CRON_JOB, &owner.name);
    let state = context.state();
    Ok(state.index.workload(&id).filter(|cron_job| cron_job.uid == owner.uid).map(|it| Workload::clone(it)))
}

fn shielded_policy(context: &Context, workload: &Workload) -> Option<Policy> {
    let policy = context.state().index.policy_of(workload)?;
    if is_shielded(&context.rules, workload, &policy) { Some(policy) } else { None }
}

/// A sidecar that another webhook has injected may read keys that are not tracked. A copy need not have those.
fn sources_of_template(
    context: &Context,
    workload: &Workload,
    policy: &Policy,
    new: &NewPod,
) -> BTreeMap<SourceRef, KeyFilter> {
    let mut sources =
        context.state().index.shielded_sources(workload, policy, &workload.references, &context.rules);
    sources.retain(|name, tracked| {
        new.pod.references.get(name).is_none_or(|reference| tracked.includes(&reference.key_filter()))
    });
    sources
}

/// Those of a revision's copies that are of `sources`, and are there.
async fn bound_copies(
    context: &Context,
    new: &NewPod<'_>,
    copies: &Copies,
    sources: &BTreeMap<SourceRef, KeyFilter>,
) -> CopyIds {
    let wanted = copies.references().filter(|copy| sources.contains_key(&copy.source));
    let checks = wanted.take(MAX_SHIELDED_SOURCES).map(async |copy| {
        if is_in_state(context, new, &copy, CopyState::Unchecked) {
            copies::check_once(context, new.namespace, &copy, None).await;
        }
        copy
    });
    only_ready(context, new, join_all(checks).await)
}

/// Copies of what the sources hold at this moment, whatever their watch has delivered.
async fn current_copies(
    context: &Context,
    new: &NewPod<'_>,
    sources: &BTreeMap<SourceRef, KeyFilter>,
) -> Result<CopyIds, Error> {
    let copies =
        stream::iter(sources.keys().take(MAX_SHIELDED_SOURCES)).map(|name| current_copy(context, new, name));
    // If time runs out, the pod is shielded from the sources that were copied by then.
    let copies = copies.buffer_unordered(MAX_CONCURRENT_COPIES).take_until(sleep_until(new.deadline));
    let copies: Vec<_> = copies.try_collect().await?;
    if copies.len() < sources.len().min(MAX_SHIELDED_SOURCES) {
        tracing::warn!(namespace = %new.namespace, "a new pod is left partly unshielded: the API server did not answer in time");
    }
    Ok(only_ready(context, new, copies.into_iter().flatten().collect()))
}

async fn current_copy(
    context: &Context,
    new: &NewPod<'_>,
    name: &SourceRef,
) -> Result<Option<CopyRef>, Error> {
    let (_, body) = context.cluster.source(&name.resolve(new.namespace), None).await?;
    let data = body.as_ref().and_then(|body| body.reduce(name.kind, &[]).ok());
    // A pod that is waiting for a source or a key has to start as soon as that is there.
    if new.pod.references.get(name).is_some_and(|reference| reference.is_blocked_by(data.as_ref())) {
        return Ok(None);
    }
    let body = body.unwrap_or_default();
    let copy = CopyRef::new(name, body.copy_id());
    if is_in_state(context, new, &copy, CopyState::Unchecked) {
        let to_copy = if new.is_dry_run { None } else { Some(&body) };
        copies::check_once(context, new.namespace, &copy, to_copy).await;
    }
    Ok(Some(copy))
}

fn is_in_state(context: &Context, new: &NewPod, copy: &CopyRef, state: CopyState) -> bool {
    context.state().index.copies().state(new.namespace, copy, context.cluster.now()) == state
}

fn only_ready(context: &Context, new: &NewPod, copies: Vec<CopyRef>) -> CopyIds {
    let ready = copies.into_iter().filter(|copy| is_in_state(context, new, copy, CopyState::Ready));
    ready.map(|copy| (copy.source, copy.id)).collect()
}
