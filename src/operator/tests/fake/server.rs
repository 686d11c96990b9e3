//! The API server's connections: the requests in flight, the open watches, and the faults of both.

use std::{collections::BTreeMap, time::Duration};

use http::{
    Response,
    header::{CONTENT_TYPE, DATE, RETRY_AFTER},
};
use http_body_util::{BodyExt, Full};
use jiff::fmt::rfc2822::DateTimePrinter;
use tokio::sync::oneshot;

use super::{
    api::{self, Refusal, Reply},
    client::{Call, ReplyBody, streaming_body},
    fault::Fault,
    request::{Request, Verb},
    resource::Resource,
    store::{Store, timestamp},
    watch::{Lag, Watch},
    world::World,
};

type FaultRule = Box<dyn FnMut(&Request) -> Option<Fault>>;

#[derive(Default)]
pub struct Server {
    /// Every request so far. A test clears it to count from there.
    pub log: Vec<Request>,
    rules: Vec<FaultRule>,
    /// What each delayed request does next, and when.
    in_flight: Vec<(Duration, Stage)>,
    /// Kept only so that their connections stay open.
    hanging: Vec<Call>,
    watches: Vec<Watch>,
    lags: BTreeMap<Resource, Lag>,
}

enum Stage {
    Arrive(Call),
    Reply(oneshot::Sender<Response<ReplyBody>>, Response<ReplyBody>),
}

impl Server {
    pub fn count(&self, verb: Verb, resource: Resource) -> usize {
        self.log.iter().filter(|request| request.is(verb, resource)).count()
    }

    /// Gives every such request the fault, until [`Server::heal`].
    pub fn fail(&mut self, verb: Verb, resource: Resource, fault: Fault) {
        self.fail_by(move |request| request.is(verb, resource).then_some(fault));
    }

    /// Gives the fault to the next such request only.
    pub fn fail_once(&mut self, verb: Verb, resource: Resource, fault: Fault) {
        let mut fault = Some(fault);
        self.fail_by(move |request| fault.take_if(|_| request.is(verb, resource)));
    }

    /// Asks `rule` about each request, until [`Server::heal`].
    pub fn fail_by(&mut self, rule: impl FnMut(&Request) -> Option<Fault> + 'static) {
        self.rules.push(Box::new(rule));
    }

    /// Ends all faults and lags. A request that is already in flight keeps its fault.
    pub fn heal(&mut self) {
        self.rules.clear();
        self.lags.clear();
    }

    pub fn is_watched(&self, resource: Resource) -> bool {
        self.watches.iter().any(|watch| watch.resource == resource)
    }

    /// Ends every open watch, as a restart of the API server does.
    pub fn close_watches(&mut self) {
        self.watches.clear();
    }

    pub fn set_lag(&mut self, resource: Resource, lag: Lag) {
        self.lags.insert(resource, lag);
    }

    pub fn lag(&self, resource: Resource) -> Lag {
        self.lags.get(&resource).copied().unwrap_or(Lag::By(Duration::ZERO))
    }

    pub fn accept(&mut self, call: Call, world: &mut World) {
        self.log.push(call.request.clone());
        let now = world.store.now;
        match self.rules.iter_mut().find_map(|rule| rule(&call.request)) {
            None => self.serve(call, world),
            Some(Fault::Slow(delay)) => self.in_flight.push((now + delay, Stage::Arrive(call))),
            Some(Fault::SlowReply(delay)) => {
                let response = self.respond_to(call.request, world);
                self.in_flight.push((now + delay, Stage::Reply(call.respond, response)));
            }
            Some(Fault::LostReply) => drop(self.respond_to(call.request, world)),
            Some(Fault::Refuse(code, message)) => {
                _ = call.respond.send(reply(Err(Refusal::new(code, message)), &world.store));
            }
            Some(Fault::Hang) => self.hanging.push(call),
        }
    }

    /// Moves on the requests whose time has come, and feeds the watches.
    pub fn advance(&mut self, world: &mut World) {
        let now = world.store.now;
        let due: Vec<_> = self.in_flight.extract_if(.., |(time, _)| *time <= now).collect();
        for (_, stage) in due {
            match stage {
                Stage::Arrive(call) => self.serve(call, world),
                Stage::Reply(respond, response) => _ = respond.send(response),
            }
        }
        let mut watches = std::mem::take(&mut self.watches);
        watches.retain_mut(|watch| watch.feed(&world.store, self.lag(watch.resource)));
        self.watches = watches;
    }

    /// When [`Server::advance`] next has something to do, if nothing is written before.
    pub fn next_due(&self) -> Option<Duration> {
        let requests = self.in_flight.iter().map(|(time, _)| *time);
        requests.chain(self.watches.iter().map(|watch| watch.next_due)).min()
    }

    pub fn has_requests_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    fn serve(&mut self, call: Call, world: &mut World) {
        _ = call.respond.send(self.respond_to(call.request, world));
    }

    fn respond_to(&mut self, request: Request, world: &mut World) -> Response<ReplyBody> {
        let (Verb::Watch, Some(resource)) = (request.verb, request.resource) else {
            return reply(api::handle(world, &request), &world.store);
        };
        let (lines, body) = streaming_body();
        self.watches.push(Watch::open(resource, request, lines, &world.store));
        response(200, body, &world.store)
    }
}

fn reply(reply: Reply, store: &Store) -> Response<ReplyBody> {
    let (code, json) = match reply {
        Ok(json) => (200, json),
        Err(refusal) => (refusal.code, refusal.to_status().to_string()),
    };
    response(code, Full::new(json.into()).boxed_unsync(), store)
}

fn response(code: u16, body: ReplyBody, store: &Store) -> Response<ReplyBody> {
    let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&timestamp(store.now)).unwrap();
    let mut response =
        Response::builder().status(code).header(CONTENT_TYPE, "application/json").header(DATE, date);
    if code == 429 {
        response = response.header(RETRY_AFTER, "1");
    }
    response.body(body).unwrap()
}
