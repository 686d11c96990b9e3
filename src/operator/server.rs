//! The health and metrics routes.

use std::{cell::RefCell, convert::Infallible, rc::Rc, time::Duration};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{engine::Engine, sinks::metrics::Metrics};
use crate::cluster::Cluster;

/// A client gets this long for its one request, so that idle ones cannot use up the connections.
const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: usize = 64;

pub async fn serve(
    listener: TcpListener,
    engine: Rc<RefCell<Engine>>,
    metrics: Rc<Metrics>,
    cluster: Cluster,
) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MOST_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (engine, metrics, cluster) = (Rc::clone(&engine), Rc::clone(&metrics), cluster.clone());
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, &engine.borrow(), &metrics, &cluster)))
        });
        connections.spawn_local(timeout(
            TIMEOUT,
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service),
        ));
    }
}

fn answer<B>(
    request: &Request<B>,
    engine: &Engine,
    metrics: &Metrics,
    cluster: &Cluster,
) -> Response<String> {
    let (status, body) = match request.uri().path() {
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        "/metrics" => (StatusCode::OK, metrics.render(engine, cluster.now())),
        "/readyz" if engine.ready => (StatusCode::OK, "ready\n".into()),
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
