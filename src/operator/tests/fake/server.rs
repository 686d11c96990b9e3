//! The API server's connections: the requests in flight, the open watches, and the faults of both.

use std::{collections::BTreeMap, time::Duration};

use http::{
    Response,
    header::{CONTENT_TYPE, DATE, RETRY_AFTER},
};
use http_body_util::{BodyExt, Full};
use jiff::fmt::rfc2822::DateTimePrinter;

use super::{
    api::{self, Reply},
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
    watches: Vec<Watch>,
    lags: BTreeMap<Resource, Lag>,
}

enum Stage {
    Arrive(Call),
}

impl Server {
    pub fn count(&self, verb: Verb, resource: Resource) -> usize {
        self.log.iter().filter(|request| request.is(verb, resource)).count()
    }

    /// Gives every such request the fault, until [`Server::heal`].
    pub fn fail(&mut self, verb: Verb, resource: Resource, fault: Fault) {
        self.fail_by(move |request| request.is(verb, resource).then_some(fault));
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
        }
    }

    /// Moves on the requests whose time has come, and feeds the watches.
    pub fn advance(&mut self, world: &mut World) {
        let now = world.store.now;
        let due: Vec<_> = self.in_flight.extract_if(.., |(time, _)| *time <= now).collect();
        for (_, stage) in due {
            match stage {
                Stage::Arrive(call) => self.serve(call, world),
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

    fn serve(&mut self, Call { request, respond }: Call, world: &mut World) {
        if let (Verb::Watch, Some(resource)) = (request.verb, request.resource) {
            let (lines, body) = streaming_body();
            self.watches.push(Watch::open(resource, request, lines, &world.store));
            _ = respond.send(response(200, body, &world.store));
        } else {
            _ = respond.send(reply(api::handle(world, &request), &world.store));
        }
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
