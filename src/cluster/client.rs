//! The handle on one cluster, and the path that every request takes.

use std::{sync::Arc, time::Duration};

use http::{Request, Response};
use kube::{
    Client,
    client::Body,
    core::{Status, request},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use super::{Clock, Error, clock::ServerClock, headers, restore::RestoreProbes};
use crate::model::Time;

/// kube's client has no timeout for a reply.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// What kube's request builders return.
pub(super) type BuiltRequest = Result<Request<Vec<u8>>, request::Error>;

/// A connection to one API server. Clones share the connection and the clock.
#[derive(Clone)]
pub struct Cluster {
    pub(super) client: Client,
    /// The server's URL, for error messages.
    pub(super) server: Arc<str>,
    clock: Arc<ServerClock>,
    pub(super) restore_probes: Arc<RestoreProbes>,
}

impl Cluster {
    /// [`Connection::open`](super::Connection::open) is the usual way to get one. Tests give a client that
    /// talks to a cluster in memory, and a simulated clock.
    pub fn with_client(client: Client, server: Arc<str>, clock: Clock) -> Cluster {
        Cluster { client, server, clock: Arc::new(ServerClock::new(clock)), restore_probes: Arc::default() }
    }

    /// The current time on the API server's clock. Layers that do no I/O are given this, and read no
    /// clock themselves.
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// The namespace of the context, or in a pod that of the pod.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Sends a request and decodes its reply. `action` names it in errors, as in "list pods".
    pub(super) async fn send<T: DeserializeOwned>(
        &self,
        action: &str,
        request: BuiltRequest,
    ) -> Result<T, Error> {
        let request = request.map_err(|error| Error::failed(action, error))?;
        let exchange = async {
            let (head, body) = self.send_raw(request.map(Body::from)).await?.into_parts();
            Ok((head, body.collect_bytes().await?))
        };
        let (head, body) = timeout(REQUEST_TIMEOUT, exchange)
            .await
            .map_err(|_| Error::timed_out(action, REQUEST_TIMEOUT))?
            .map_err(|error| Error::from_kube(action, &self.server, &error))?;
        if head.status.is_success() {
            return serde_json::from_slice(&body).map_err(|_| Error::undecodable(action));
        }
        // A proxy's error page is not a Status, and only its code is kept.
        let status =
            Status { code: head.status.as_u16(), ..serde_json::from_slice(&body).unwrap_or_default() };
        Err(Error::refused(action, &status, headers::retry_after(&head.headers, self.now())))
    }

    /// Returns once the reply's headers have arrived, and corrects the clock by them.
    pub(super) async fn send_raw(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let sent = Instant::now();
        let response = self.client.send(request).await?;
        if let Some(date) = headers::date(response.headers()) {
            self.clock.observe(date, sent.elapsed());
        }
        Ok(response)
    }
}
