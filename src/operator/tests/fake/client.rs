//! A `kube::Client` whose requests go into a channel instead of a socket.

use std::{convert::Infallible, io};

use futures::{StreamExt, stream};
use http::Response;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Bytes, Frame};
use kube::client::Body;
use tokio::sync::{mpsc, oneshot};

use super::request::Request;

pub type ReplyBody = UnsyncBoxBody<Bytes, Infallible>;

/// A request, and where its response goes. Dropping it resets the connection.
pub struct Call {
    pub request: Request,
    pub respond: oneshot::Sender<Response<ReplyBody>>,
}

/// The operator's own namespace is `freshen`.
pub fn client(calls: mpsc::UnboundedSender<Call>) -> kube::Client {
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let calls = calls.clone();
        async move {
            let (head, body) = request.into_parts();
            let request = Request::parse(&head, &body.collect_bytes().await.unwrap());
            let (respond, response) = oneshot::channel();
            _ = calls.send(Call { request, respond });
            response.await.map_err(|_| io::Error::from(io::ErrorKind::ConnectionReset))
        }
    });
    kube::Client::new(service, "freshen")
}

/// A body that is sent line by line, and ends when the sender is dropped.
pub fn streaming_body() -> (mpsc::UnboundedSender<String>, ReplyBody) {
    let (sender, mut lines) = mpsc::unbounded_channel();
    let lines = stream::poll_fn(move |context| lines.poll_recv(context));
    (sender, StreamBody::new(lines.map(|line| Ok(Frame::data(Bytes::from(line))))).boxed_unsync())
}
