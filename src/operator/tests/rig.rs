//! Runs operators against the fake cluster, and lets simulated time pass.
//!
//! A test is synchronous. Between its calls nothing runs and the clock stands still, so two edits in a
//! row reach the operator together.

use std::{
    future::poll_fn,
    io::{Read, Write},
    net::TcpStream,
    ops::{Deref, DerefMut},
    task::Poll,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use jiff::SignedDuration;
use serde_json::Value;
use tokio::{
    runtime::{Builder, Runtime},
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::{Instant, advance, sleep_until, timeout},
};

use super::{
    fake::{
        Call, ContainerCall, FakeContainers, Lag, Resource, Server, Verb, World, admission, client, timestamp,
    },
    log,
    process::{Flags, Process, Webhook},
};

/// The controllers and kubelets take a step this often, while they have anything to do.
const TICK: Duration = Duration::from_millis(250);
/// The paused clock moves only when every task is idle. So once this has passed, the operator has done
/// all that it does without waiting.
const MOMENT: Duration = Duration::from_millis(5);
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(3);

/// A wait up to this long is simulated exactly. A longer one skips ahead while nothing happens.
const MAX_EXACT_WAIT: Duration = Duration::from_secs(600);
/// Skipping begins when nothing has been written for this long, and stops this long before the end.
const IDLE: Duration = Duration::from_secs(60);
/// An operator that is woken more often than this within a simulated minute is in a hot loop.
const MAX_WAKES_PER_MINUTE: u32 = 50_000;

/// It dereferences to the [`World`], so `rig.edit(..)` edits a source in the cluster.
pub struct Rig {
    world: World,
    pub server: Server,
    /// The flags of the operators that are started from now on.
    pub flags: Flags,
    /// How far the clocks of those operators are ahead of the cluster's.
    pub clock_error: SignedDuration,
    pub operators: Vec<Process>,
    calls: UnboundedReceiver<Call>,
    caller: UnboundedSender<Call>,
    container_calls: UnboundedReceiver<ContainerCall>,
    container_caller: UnboundedSender<ContainerCall>,
    /// The calls to the shield's webhook that are under way, each with the name of its workload.
    reviews: FuturesUnordered<LocalBoxFuture<'static, (String, Option<Value>)>>,
    start: Instant,
    runtime: Runtime,
}

impl Deref for Rig {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The operator's log:\n{}", log::text());
        }
    }
}

impl Rig {
    /// An empty cluster with a running operator.
    pub fn new() -> Rig {
        let mut rig = Rig::without_operator();
        rig.start_operator();
        rig
    }

    pub fn without_operator() -> Rig {
        let runtime = Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        let start = runtime.block_on(async { Instant::now() });
        log::begin(start);
        let (caller, calls) = unbounded_channel();
        let (container_caller, container_calls) = unbounded_channel();
        Rig {
            world: World::new(),
            server: Server::default(),
            flags: Flags::default(),
            clock_error: SignedDuration::ZERO,
            operators: Vec::new(),
            calls,
            caller,
            container_calls,
            container_caller,
            reviews: FuturesUnordered::new(),
            start,
            runtime,
        }
    }

    /// Starts an operator that knows nothing, in place of any that is running.
    pub fn start_operator(&mut self) {
        self.kill_operator();
        self.add_operator();
    }

    /// Starts an operator beside those that are running.
    pub fn add_operator(&mut self) {
        self.world.reviews_pods = self.flags.shield;
        let entered = self.runtime.enter();
        let now = timestamp(self.store.now) + self.clock_error;
        let containers = FakeContainers(self.container_caller.clone());
        self.operators.push(Process::start(client(self.caller.clone()), containers, &self.flags, now));
        drop(entered);
        self.pass(0);
    }

    pub fn kill_operator(&mut self) {
        let _entered = self.runtime.enter();
        self.operators.clear();
    }

    /// Lets time pass, and then a moment more, so that what is due at the very end is done too.
    pub fn pass(&mut self, seconds: u64) {
        let wait = Duration::from_secs(seconds);
        let end = self.store.now + wait;
        if wait > MAX_EXACT_WAIT {
            self.skip_until(end - IDLE);
        }
        self.run_until(end + MOMENT);
    }

    /// Keeps the watches of a resource from sending anything more, until `server.heal()`.
    pub fn hold_watch(&mut self, resource: Resource) {
        self.server.set_lag(resource, Lag::HeldAt(self.world.store.version_of(resource)));
    }

    /// Lets a held watch send one write, and the operator act on it. Returns whether there was one.
    pub fn deliver(&mut self, resource: Resource) -> bool {
        let Lag::HeldAt(held) = self.server.lag(resource) else { return false };
        let Some(next) = self.store.history(resource).iter().find(|write| write.version > held) else {
            return false;
        };
        self.server.set_lag(resource, Lag::HeldAt(next.version));
        self.pass(0);
        true
    }

    /// What the last operator's webhook makes of a pod in the default namespace. The pod is not created.
    pub fn review(&mut self, mut pod: Value) -> Value {
        let mut answer = self.operators.last().unwrap().webhook().review(admission::review_of("test", &pod));
        self.pass(WEBHOOK_TIMEOUT.as_secs());
        admission::apply(&answer.try_recv().unwrap(), &mut pod);
        pod
    }

    pub fn patches(&self) -> usize {
        self.server.log.iter().filter(|request| request.verb == Verb::Patch).count()
    }

    pub fn pod_lists(&self) -> usize {
        self.server.count(Verb::List, Resource::Pod)
    }

    /// What the last operator serves at `/metrics`.
    pub fn metrics(&mut self) -> Metrics {
        let mut stream = TcpStream::connect(self.operators.last().unwrap().address).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        let mut reply = Vec::new();
        // The operator runs on this thread, so it can answer only while time passes.
        for _ in 0..1000 {
            self.pass(0);
            if stream.read_to_end(&mut reply).is_ok() {
                return Metrics(String::from_utf8(reply).unwrap());
            }
        }
        panic!("/metrics does not answer")
    }

    /// Reopening every watch each minute would make a simulated week take minutes. So while nothing is
    /// written, the clock jumps, twice as far each time. A timer that is jumped over fires late.
    fn skip_until(&mut self, end: Duration) {
        let mut jump = Duration::ZERO;
        while self.store.now < end {
            let writes = self.store.writes;
            if jump.is_zero() {
                self.run_until(end.min(self.store.now + IDLE));
            } else {
                self.runtime.block_on(advance(jump.min(end - self.store.now)));
                self.run_until(self.runtime.block_on(async { self.start.elapsed() }) + MOMENT);
            }
            let idle = self.store.writes == writes
                && !self.server.has_requests_in_flight()
                && self.next_illness().is_none();
            jump = if idle { IDLE.max(2 * jump) } else { Duration::ZERO };
        }
    }

    fn run_until(&mut self, end: Duration) {
        let Rig { world, server, operators, calls, container_calls, reviews, start, runtime, .. } = self;
        // The Service leads to the last operator, which is a follower if there are two.
        let webhook = operators.last().map(Process::webhook);
        let cluster = async {
            let mut tick_at = None;
            loop {
                world.store.now = start.elapsed();
                if tick_at.take_if(|time| *time <= world.store.now).is_some() {
                    world.tick();
                }
                server.advance(world);
                for (name, review) in world.take_reviews() {
                    reviews
                        .push(Box::pin(call_webhook(webhook.clone(), review).map(|answer| (name, answer))));
                }
                if world.store.now >= end {
                    return;
                }
                if !world.is_at_rest() {
                    let soon = next_tick(world.store.now);
                    tick_at = Some(tick_at.map_or(soon, |planned: Duration| planned.min(soon)));
                } else if tick_at.is_none() {
                    tick_at = world.next_illness().map(|time| next_tick(time.max(world.store.now)));
                }
                let wake = [tick_at, server.next_due()].into_iter().flatten().fold(end, Duration::min);
                tokio::select! {
                    biased;
                    Some(call) = calls.recv() => {
                        world.store.now = start.elapsed();
                        server.accept(call, world);
                    }
                    Some(call) = container_calls.recv() => {
                        world.store.now = start.elapsed();
                        call(world);
                    }
                    Some((name, answer)) = reviews.next() => {
                        world.store.now = start.elapsed();
                        world.admit(&name, answer);
                    }
                    () = sleep_until(*start + wake) => {}
                }
            }
        };
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = cluster => {}
                () = run_operators(operators) => {}
            }
        });
    }
}

pub struct Metrics(String);

impl Metrics {
    /// The value of a series such as `freshen_workloads{state="fresh"}`.
    pub fn get(&self, series: &str) -> Option<f64> {
        self.0.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// How many workloads the operator says are in this state.
    pub fn workloads(&self, state: &str) -> usize {
        self.get(&format!(r#"freshen_workloads{{state="{state}"}}"#)).unwrap() as usize
    }
}

/// `None` if the API server would have ignored the webhook.
async fn call_webhook(webhook: Option<Webhook>, review: Value) -> Option<Value> {
    timeout(WEBHOOK_TIMEOUT, webhook?.review(review)).await.ok()?.ok()
}

fn next_tick(now: Duration) -> Duration {
    TICK * u32::try_from(now.as_millis() / TICK.as_millis() + 1).unwrap()
}

/// Never returns. A hot loop would keep the paused clock from moving, so it fails the test here.
async fn run_operators(operators: &mut [Process]) {
    let mut counted_since = Instant::now();
    let mut wakes = 0;
    poll_fn(|context| {
        if counted_since.elapsed() >= Duration::from_secs(60) {
            counted_since = Instant::now();
            wakes = 0;
        }
        wakes += 1;
        assert!(wakes <= MAX_WAKES_PER_MINUTE, "the operator is in a hot loop");
        for operator in operators.iter_mut() {
            operator.poll(context);
        }
        Poll::Pending
    })
    .await
}
