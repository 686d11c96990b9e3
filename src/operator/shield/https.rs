//! Serves `POST /pods` over TLS, and passes each review on.

use std::{cell::RefCell, convert::Infallible, io, sync::Arc, time::Duration};

use futures::{StreamExt, future::join, stream::FuturesUnordered};
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Limited};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use super::{CertificateSource, Review, Reviews, WebhookOptions};
use crate::operator::Context;

/// A client gets this long for the handshake, and as long for a request's body.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The API server keeps an idle connection for 90 seconds. If freshen closed it first, a review could be
/// lost on it, and that pod would go unshielded.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Each API server opens one connection for each pod that is being created at a time.
const MAX_CONNECTIONS: usize = 256;
/// Anyone who can reach the port can send a body, which may take thirty times its size once it is parsed.
/// A pod takes a few kilobytes, and one past the limit goes unshielded.
const MAX_BODY_BYTES: u32 = 256 * 1024;
const MAX_BYTES_IN_FLIGHT: usize = 1536 * 1024;
const READ_BUFFER_BYTES: usize = 16 * 1024;

pub struct HttpsServer {
    listener: TcpListener,
    certificate: CertificateSource,
    reviews: mpsc::Sender<Review>,
    /// A permit for each byte of the bodies that are being read or answered.
    budget: Semaphore,
    /// `None` until there is a certificate that the API server trusts.
    tls: RefCell<Option<Arc<ServerConfig>>>,
}

impl HttpsServer {
    pub async fn bind(options: &WebhookOptions) -> io::Result<Reviews> {
        let listener = TcpListener::bind(options.listen).await?;
        let (reviews, incoming) = mpsc::channel(MAX_CONNECTIONS);
        let certificate = options.certificate.clone();
        let budget = Semaphore::new(MAX_BYTES_IN_FLIGHT);
        let server = HttpsServer { listener, certificate, reviews, budget, tls: RefCell::default() };
        Ok(Reviews { server: Some(server), incoming })
    }

    /// Never returns.
    pub(super) async fn serve(&self, context: &Context) {
        let install = |config| {
            self.tls.replace(Some(Arc::new(config)));
            context.update(|state| state.awaits_certificate = false);
        };
        join(self.certificate.keep_current(&context.cluster, install), self.accept_all()).await;
    }

    async fn accept_all(&self) {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(_) = connections.next() => {}
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => connections.push(self.serve_connection(stream)),
                    // The process may be out of file descriptors for the moment.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    async fn serve_connection(&self, stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let acceptor = TlsAcceptor::from(self.tls.borrow().clone()?);
        let stream = timeout(TIMEOUT, acceptor.accept(stream)).await.ok()?.ok()?;
        let service = service_fn(|request| async { Ok::<_, Infallible>(self.respond(request).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(READ_BUFFER_BYTES);
        http.serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<String> {
        let mut response = Response::default();
        match self.review(request).await {
            Ok(answer) => {
                *response.body_mut() = answer.to_string();
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            }
            Err(status) => *response.status_mut() = status,
        }
        response
    }

    async fn review(&self, request: Request<Incoming>) -> Result<Value, StatusCode> {
        if request.method() != Method::POST || request.uri().path() != "/pods" {
            return Err(StatusCode::NOT_FOUND);
        }
        let length = request.body().size_hint().exact().and_then(|length| u32::try_from(length).ok());
        let length = length.unwrap_or(MAX_BODY_BYTES).min(MAX_BODY_BYTES);
        let _permits = timeout(TIMEOUT, self.budget.acquire_many(length))
            .await
            .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        let body = timeout(TIMEOUT, Limited::new(request.into_body(), length as usize).collect()).await;
        let body =
            body.map_err(|_| StatusCode::REQUEST_TIMEOUT)?.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
        let body = serde_json::from_slice(&body.to_bytes()).map_err(|_| StatusCode::BAD_REQUEST)?;

        let (reply, answer) = oneshot::channel();
        self.reviews.send(Review { body, reply }).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        answer.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
    }
}
