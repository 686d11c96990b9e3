//! Makes copies of sources, and checks those that exist.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::{
    cluster::{Backoff, Collection, Error},
    model::{CopyRef, Metadata, Object, SourceBody},
    operator::Context,
};

/// A restart goes ahead without a copy that cannot be made, so one 500 or 429 must not count as that.
const MAX_FAILURES: u32 = 3;
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(60);
const RETRY_AFTER_OUTAGE: Duration = Duration::from_secs(5);

enum Failure {
    Request(Error),
    /// No request can help, for this cause.
    Impossible(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Request(error)
    }
}

/// Leaves the index knowing that the copy is ready, or why it is not.
pub async fn check_or_make(context: &Context, namespace: &str, copy: &CopyRef) {
    let mut backoff = Backoff::default();
    loop {
        match try_to_check_or_make(context, namespace, copy).await {
            Err(Failure::Request(error)) if !error.is_permanent() && backoff.failures < MAX_FAILURES => {
                sleep(backoff.fail(None)).await;
            }
            outcome => return record_outcome(context, namespace, copy, outcome),
        }
    }
}

/// Like [`check_or_make`] for the webhook, which has no time to retry. Without the `source` whose values
/// the copy has, it makes none.
pub async fn check_once(context: &Context, namespace: &str, copy: &CopyRef, source: Option<&SourceBody>) {
    let outcome = match source {
        Some(source) => create(context, namespace, copy, source).await,
        None => match context.cluster.copy(namespace, copy).await {
            Ok(Some(found)) => Ok(found.metadata),
            // A reconcile may yet make it.
            Ok(None) | Err(_) => return,
        },
    };
    record_outcome(context, namespace, copy, outcome);
}

async fn try_to_check_or_make(
    context: &Context,
    namespace: &str,
    copy: &CopyRef,
) -> Result<Metadata, Failure> {
    let cluster = &context.cluster;
    let is_listed = context.state().index.copies().contains(&copy.resolve(namespace));
    if is_listed && let Some(found) = cluster.copy(namespace, copy).await? {
        return Ok(found.metadata);
    }
    if copy.id == CopyRef::id_of_absent() {
        return create(context, namespace, copy, &SourceBody::default()).await;
    }

    // The API server still has the past versions, but whoever deletes a Secret means its values to go.
    if context.state().index.is_of_deleted_secret(namespace, copy) {
        return Err(Failure::Impossible("the Secret was deleted, and its copies with it".into()));
    }

    let version = context.state().index.version_with_values_of(namespace, copy);
    let (_, source) = cluster.source(&copy.source.resolve(namespace), version).await?;
    if let Some(source) = source.filter(|source| source.copy_id() == copy.id) {
        return create(context, namespace, copy, &source).await;
    }
    // Another replica may have made it, and the watch may lag.
    match cluster.copy(namespace, copy).await? {
        Some(found) => Ok(found.metadata),
        None => Err(Failure::Impossible(
            "no copy has the values of its pods, and the source has changed since".into(),
        )),
    }
}

async fn create(
    context: &Context,
    namespace: &str,
    copy: &CopyRef,
    source: &SourceBody,
) -> Result<Metadata, Failure> {
    let cluster = &context.cluster;
    let mut manifest = copy.manifest(source).map_err(|why| Failure::Impossible(why.into()))?;
    manifest["metadata"]["namespace"] = json!(namespace);
    let collection = Collection::sources(copy.source.kind).within(namespace);
    let error = match cluster.create::<Object>(&collection, &manifest).await {
        Ok(created) => {
            tracing::debug!(%namespace, "made {}, a copy of {}", copy.name(), copy.source);
            return Ok(created.metadata);
        }
        Err(error) => error,
    };

    // A full quota refuses even an object that exists, so any refusal may be for a copy that is there.
    match cluster.copy(namespace, copy).await? {
        Some(found) => Ok(found.metadata),
        None if is_name_taken(&error) => {
            Err(Failure::Impossible(format!("{} exists and is not freshen's copy; delete it", copy.name())))
        }
        None => Err(Failure::Request(without_quoted_values(error, copy))),
    }
}

/// A quota that two creates race for gives a 409 too.
fn is_name_taken(error: &Error) -> bool {
    matches!(error, Error::Refused { code: 409, message, .. } if message.contains("already exists"))
}

/// An admission policy's message may quote the object that it refuses, and a Warning would repeat that.
fn without_quoted_values(error: Error, copy: &CopyRef) -> Error {
    let Error::Refused { action, code, mut message, retry_after } = error else { return error };
    let is_from_kubernetes =
        message.contains("exceeded quota") || message.contains("\" cannot create resource");
    if copy.source.kind == crate::model::SourceKind::Secret && !is_from_kubernetes {
        message = format!("the API server answered {code}, as when an admission policy refuses the copy");
    }
    Error::Refused { action, code, message, retry_after }
}

fn record_outcome(context: &Context, namespace: &str, copy: &CopyRef, outcome: Result<Metadata, Failure>) {
    let (cause, delay) = match outcome {
        Ok(metadata) => return context.update(|state| state.index.put_verified_copy(copy, metadata)),
        Err(Failure::Impossible(cause)) => (cause, RETRY_AFTER_REFUSAL),
        Err(Failure::Request(error)) => {
            context.metrics.api_error(&error);
            (error.to_string(), if error.is_permanent() { RETRY_AFTER_REFUSAL } else { RETRY_AFTER_OUTAGE })
        }
    };
    let now = context.cluster.now();
    context.update(|state| state.index.fail_copy(namespace, copy, cause, now, now + delay));
}
