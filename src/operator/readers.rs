//! Makes the reads that the index asks for: the data of a source, and the pods on a draining node.
//!
//! These are no part of a reconcile, because one read serves every workload that it bears on, and because
//! a follower makes them too.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::sleep;

use super::Context;
use crate::{
    cluster::Backoff,
    index::{Read, ReadError},
};

/// Each read takes a connection of its own.
const CONCURRENCY: usize = 8;
const NODE_RETRY_DELAY: Duration = Duration::from_secs(15);

enum Request {
    Source(Read),
    PodsOnNode(String),
}

/// Never returns.
pub async fn run(context: &Context) {
    let mut reads = FuturesUnordered::new();
    // A read that is waiting for its retry does not count towards the limit.
    let mut retries = FuturesUnordered::new();
    loop {
        while reads.len() < CONCURRENCY
            && let Some(request) = next_request(context)
        {
            reads.push(perform(context, request));
        }
        tokio::select! {
            biased;
            Some(failed) = reads.next() => {
                if let Some((request, delay)) = failed {
                    retries.push(retry_after(context, request, delay));
                }
            }
            Some(()) = retries.next() => {}
            () = context.wake_readers.notified() => {}
        }
    }
}

fn next_request(context: &Context) -> Option<Request> {
    let index = &mut context.state_mut_without_waking().index;
    let request =
        index.next_unread_node().map(Request::PodsOnNode).or_else(|| index.next_read().map(Request::Source));
    // The index answers the read of a SecretProviderClass itself.
    if index.has_dirty() {
        context.wake_controller.notify_one();
    }
    request
}

/// Returns the request and a delay if it has to be retried.
async fn perform(context: &Context, request: Request) -> Option<(Request, Duration)> {
    let cluster = &context.cluster;
    let delay = match &request {
        Request::Source(read) => {
            let answer = cluster
                .source(&read.source, read.at)
                .await
                .and_then(|(as_of, body)| read.reduce(as_of, body));
            let error = match answer {
                Ok(answer) => {
                    context.update(|state| state.index.finish_read(read, answer));
                    return None;
                }
                Err(error) => error,
            };
            context.metrics.api_error(&error);
            let failures = context.update(|state| state.index.fail_read(read, ReadError::from(&error)));
            Backoff { failures: failures.checked_sub(1)? }.fail(error.retry_after())
        }
        Request::PodsOnNode(node) => match cluster.pods_on(node).await {
            Ok(pods) => {
                context.update(|state| state.index.put_node_pods(node.clone(), pods, cluster.now()));
                return None;
            }
            Err(error) => {
                context.metrics.api_error(&error);
                tracing::warn!("{error}");
                NODE_RETRY_DELAY
            }
        },
    };
    Some((request, delay))
}

async fn retry_after(context: &Context, request: Request, delay: Duration) {
    sleep(delay).await;
    context.update(|state| match request {
        Request::Source(read) => state.index.retry_read(&read),
        Request::PodsOnNode(node) => state.index.retry_node(node),
    });
}
