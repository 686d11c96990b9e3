//! The client under kube's watcher, which shows what the watcher keeps to itself.
//!
//! The watcher yields objects and errors. It does not say when the server has answered a watch request,
//! and it reopens a closed or silent connection without a word. Only its requests show those moments.

use std::sync::Arc;

use http::{Request, Response};
use kube::{Client, client::Body};
use tokio::sync::mpsc;
use tower::BoxError;

use super::paging::Pager;
use crate::{cluster::Cluster, model::ResourceVersion};

pub enum WatchRequest {
    /// The watcher is asking for the changes after this version.
    Sent(ResourceVersion),
    /// The server has accepted that request.
    Accepted,
}

struct Transport {
    cluster: Cluster,
    pager: Pager,
    watch_requests: mpsc::UnboundedSender<WatchRequest>,
}

/// Returns a client for one watcher, and the progress of its watch requests. The client pages each list,
/// with at most `max_page_size` objects in a page.
pub fn client(cluster: &Cluster, max_page_size: usize) -> (Client, mpsc::UnboundedReceiver<WatchRequest>) {
    let (watch_requests, receiver) = mpsc::unbounded_channel();
    let transport =
        Arc::new(Transport { cluster: cluster.clone(), pager: Pager::new(max_page_size), watch_requests });
    let service = tower::service_fn(move |request| Arc::clone(&transport).send(request));
    (Client::new(service, cluster.default_namespace()), receiver)
}

impl Transport {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        if query_parameter(&request, "watch") != Some("true") {
            return self.pager.fetch(&self.cluster, request).await;
        }
        let version =
            ResourceVersion::parse(query_parameter(&request, "resourceVersion").unwrap_or_default());
        // Sending fails only if no one is listening.
        _ = self.watch_requests.send(WatchRequest::Sent(version));
        let response = self.cluster.send_raw(request).await?;
        if response.status().is_success() {
            _ = self.watch_requests.send(WatchRequest::Accepted);
        }
        Ok(response)
    }
}

fn query_parameter<'a>(request: &'a Request<Body>, name: &str) -> Option<&'a str> {
    request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}
