//! A loopback proxy between one operator and the API server: it logs requests and injects faults.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use http::Response;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::api::{Api, RUNTIME};
use super::nodes::Task;

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, Failure>;

#[derive(Clone, Debug)]
pub struct Request {
    /// The HTTP method, or `WATCH`.
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: String,
    pub at: Instant,
    /// `None` until the reply begins, and for good if it is dropped.
    pub status: Option<u16>,
}

impl Request {
    /// `method` may be `*`. `path` is a run of whole segments, such as `deployments/web`, or empty.
    pub fn matches(&self, method: &str, path: &str) -> bool {
        (method == "*" || method == self.method)
            && (path.is_empty() || format!("{}/", self.path).contains(&format!("/{path}/")))
    }
}

/// Asserts that the pauses between the first four tries are at least a quarter, a half and a whole second.
/// A busy machine can only lengthen them, so they are not compared with each other.
#[track_caller]
pub fn assert_backed_off(tries: &[Request]) {
    for (pair, shortest_ms) in tries[..4].windows(2).zip([250, 500, 1000]) {
        let pause = pair[1].at - pair[0].at;
        assert!(pause >= Duration::from_millis(shortest_ms), "{pause:?} is less than {shortest_ms} ms");
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answer with this status, without forwarding. A 429 carries `Retry-After: 1`.
    Status(u16),
    /// Forward, then close the connection in place of the reply.
    DropReply,
    /// Forward after this time.
    Delay(Duration),
}

struct Rule {
    method: String,
    path: String,
    fault: Fault,
    remaining: usize,
}

enum WatchFault {
    Expire,
    Silence,
}

#[derive(Default)]
struct State {
    log: Vec<Request>,
    rules: Vec<Rule>,
    watches: Vec<(Request, oneshot::Sender<WatchFault>)>,
    user: Option<String>,
}

struct Relay {
    api: Api,
    state: Mutex<State>,
    stalled: watch::Sender<HashSet<String>>,
}

pub struct Proxy {
    pub url: String,
    relay: Arc<Relay>,
    server: Task,
}

impl Proxy {
    pub fn start(api: Api) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let relay = Arc::new(Relay { api, state: Mutex::default(), stalled: watch::Sender::default() });
        Self { url, server: Task::spawn(relay.clone().serve(listener)), relay }
    }

    /// Sends further requests as `user`, not as the administrator.
    pub fn act_as(&self, user: &str) {
        self.relay.state().user = Some(user.into());
    }

    /// The requests so far that [`Request::matches`] selects.
    pub fn requests(&self, method: &str, path: &str) -> Vec<Request> {
        self.relay.state().log.iter().filter(|request| request.matches(method, path)).cloned().collect()
    }

    pub fn writes(&self) -> Vec<Request> {
        let mut requests = self.requests("*", "");
        requests.retain(|request| !matches!(request.method.as_str(), "GET" | "WATCH"));
        requests
    }

    /// Applies `fault` to matching requests until [`Proxy::clear_faults`].
    pub fn inject(&self, method: &str, path: &str, fault: Fault) {
        self.inject_times(usize::MAX, method, path, fault);
    }

    pub fn inject_times(&self, times: usize, method: &str, path: &str, fault: Fault) {
        self.relay.state().rules.push(Rule {
            method: method.into(),
            path: path.into(),
            fault,
            remaining: times,
        });
    }

    pub fn clear_faults(&self) {
        self.relay.state().rules.clear();
    }

    /// Ends the open watches of `resource` (a plural, or empty for all) with a 410 event.
    /// Events that were stalled are lost.
    #[track_caller]
    pub fn expire_watches(&self, resource: &str) {
        self.break_watches(resource, || WatchFault::Expire);
    }

    /// Keeps the open watches of `resource` open, and sends them nothing more.
    #[track_caller]
    pub fn silence_watches(&self, resource: &str) {
        self.break_watches(resource, || WatchFault::Silence);
    }

    /// Holds back the events of `resource`, on later watches too, until [`Proxy::release_watches`].
    pub fn stall_watches(&self, resource: &str) {
        self.relay.stalled.send_modify(|stalled| _ = stalled.insert(resource.into()));
    }

    pub fn release_watches(&self, resource: &str) {
        self.relay.stalled.send_modify(|stalled| _ = stalled.remove(resource));
    }

    /// Waits for such a watch, because an operator is ready as soon as its lists are complete.
    #[track_caller]
    fn break_watches(&self, resource: &str, fault: fn() -> WatchFault) {
        super::wait_until(&format!("an open watch of {resource}"), || {
            let mut state = self.relay.state();
            let matching = state.watches.extract_if(.., |(request, _)| request.matches("WATCH", resource));
            matching.filter_map(|(_, watch)| watch.send(fault()).ok()).count() > 0
        });
    }
}

impl Relay {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            let relay = self.clone();
            let service = service_fn(move |request| relay.clone().answer(request));
            connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            while connections.try_join_next().is_some() {}
        }
    }

    /// An error closes the connection without a reply.
    async fn answer(self: Arc<Self>, request: http::Request<Incoming>) -> Result<Response<Body>, Failure> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let query = head.uri.query().unwrap_or_default();
        let is_watch = query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"));
        let request = Request {
            method: if is_watch { "WATCH".into() } else { head.method.to_string() },
            path: head.uri.path().into(),
            query: query.into(),
            body: String::from_utf8_lossy(&body).into(),
            at: Instant::now(),
            status: None,
        };
        let (index, fault) = self.admit(&request);
        if let Some(Fault::Delay(delay)) = fault {
            tokio::time::sleep(delay).await;
        }
        let response = if let Some(Fault::Status(code)) = fault {
            refusal(code)
        } else {
            head.headers.remove("host");
            if let Some(user) = &self.state().user {
                head.headers.insert("impersonate-user", user.parse()?);
            }
            let response = self.api.client.send(http::Request::from_parts(head, body.into())).await?;
            match fault {
                Some(Fault::DropReply) => return Err("reply dropped".into()),
                _ if is_watch && response.status().is_success() => {
                    response.map(|it| self.stream(request, it))
                }
                _ => response.map(|body| body.map_err(Failure::from).boxed_unsync()),
            }
        };
        self.state().log[index].status = Some(response.status().as_u16());
        Ok(response)
    }

    /// Logs the request, and returns its place in the log and the fault that it meets.
    fn admit(&self, request: &Request) -> (usize, Option<Fault>) {
        let mut state = self.state();
        state.log.push(request.clone());
        let rule =
            state.rules.iter_mut().find(|it| it.remaining > 0 && request.matches(&it.method, &it.path));
        let fault = rule.map(|rule| {
            rule.remaining -= 1;
            rule.fault
        });
        (state.log.len() - 1, fault)
    }

    fn stream(&self, request: Request, upstream: kube::client::Body) -> Body {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let (fault_sender, fault) = oneshot::channel();
        self.state().watches.push((request.clone(), fault_sender));
        let stalled = self.stalled.subscribe();
        tokio::spawn(async move {
            let fault = tokio::select! {
                biased;
                Ok(fault) = fault => fault,
                () = sender.closed() => return,
                _ = forward_events(&request, upstream, stalled, &sender) => return,
            };
            match fault {
                // Clients may rely on `type` coming first, which `json!` would not keep.
                WatchFault::Expire => {
                    _ = sender.send(format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", status(410)).into())
                }
                WatchFault::Silence => sender.closed().await,
            }
        });
        let frames = futures::stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|lines| lines.map(|lines| Ok(Frame::data(lines))))
        });
        StreamBody::new(frames).boxed_unsync()
    }
}

/// Forwards whole lines only, so that an injected event never lands inside another.
async fn forward_events(
    request: &Request,
    mut upstream: kube::client::Body,
    mut stalled: watch::Receiver<HashSet<String>>,
    sender: &mpsc::UnboundedSender<Bytes>,
) -> Option<Infallible> {
    let mut pending = Vec::new();
    loop {
        pending.extend_from_slice(upstream.frame().await?.ok()?.data_ref()?);
        if let Some(end) = pending.iter().rposition(|byte| *byte == b'\n') {
            stalled
                .wait_for(|resources| !resources.iter().any(|it| request.matches("WATCH", it)))
                .await
                .ok()?;
            sender.send(pending.drain(..=end).collect()).ok()?;
        }
    }
}

fn status(code: u16) -> Value {
    let reason = match code {
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        _ => "InternalError",
    };
    let message = format!("injected fault: {reason}");
    let details = (code == 429).then(|| json!({"retryAfterSeconds": 1}));
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message, "details": details})
}

fn refusal(code: u16) -> Response<Body> {
    let mut response = Response::builder().status(code).header("content-type", "application/json");
    if code == 429 {
        response = response.header("retry-after", "1");
    }
    response.body(Full::from(status(code).to_string()).map_err(Failure::from).boxed_unsync()).unwrap()
}
