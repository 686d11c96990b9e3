//! The health and metrics routes.

use std::{convert::Infallible, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use super::Context;

/// A client gets this long for its one request, so that idle ones cannot use up the connections.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 64;

/// Never returns.
pub async fn serve(context: &Context, listener: Option<TcpListener>) {
    let Some(listener) = listener else { return std::future::pending().await };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(()) = connections.next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => connections.push(serve_connection(context, stream)),
                // The process may be out of file descriptors for the moment.
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn serve_connection(context: &Context, stream: TcpStream) {
    let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(context, &request))));
    let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    _ = timeout(TIMEOUT, connection).await;
}

fn answer<B>(context: &Context, request: &Request<B>) -> Response<String> {
    let state = context.state();
    let (status, body) = match request.uri().path() {
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        "/metrics" => (StatusCode::OK, context.metrics.render(&state, context.cluster.now())),
        "/readyz" if state.awaits_certificate => {
            (StatusCode::SERVICE_UNAVAILABLE, "the webhook has no certificate yet; the log says why\n".into())
        }
        "/readyz" if state.watches.is_ready() => (StatusCode::OK, "ready\n".into()),
        "/readyz" => {
            (StatusCode::SERVICE_UNAVAILABLE, "not every list is complete; the log says why\n".into())
        }
        _ => (StatusCode::NOT_FOUND, "not found\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, http::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
