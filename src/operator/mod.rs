//! `freshen run`: starts the parts of the operator, on one thread, and stops them in order.

mod course;
mod definitions;
mod driver;
mod engine;
mod feeds;
mod jobs;
mod leader;
mod reach;
mod server;
mod sinks;
#[cfg(test)]
mod tests;
mod timers;
mod turnstile;

use std::{cell::RefCell, io, net::SocketAddr, rc::Rc, time::Duration};

use driver::Driver;
use engine::{Engine, Mode};
use leader::Election;
pub use reach::{Namespaces, WatchScope};
use sinks::metrics::Metrics;
pub use sinks::notify::{Format, Webhook};
use sinks::publisher::Publisher;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::spawn_local,
    time::{sleep, timeout},
};

use crate::{cluster::Cluster, decide::Rules, index::Index, model::Scope};

/// After SIGTERM, writes under way get this long, and then so do their Events and the Lease.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Options {
    pub scope: Scope,
    pub reach: WatchScope,
    pub rules: Rules,
    pub dry_run: bool,
    /// The name of the Lease, if there is to be an election.
    pub lease: Option<String>,
    pub listen: SocketAddr,
    pub webhook: Option<Webhook>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
}

/// Runs until SIGTERM or SIGINT. It must be called within a `LocalSet`.
pub async fn run(cluster: Cluster, options: Options) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let listener =
        TcpListener::bind(options.listen).await.map_err(|error| Error::Listen(options.listen, error))?;
    options.introduce();
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    run_until(cluster, options, Some(listener), shutdown).await;
    Ok(())
}

/// The whole operator, without signals. Tests run this on a cluster in memory, with no `listener`.
async fn run_until(
    cluster: Cluster,
    options: Options,
    listener: Option<TcpListener>,
    shutdown: impl Future<Output = ()>,
) {
    let instance = std::env::var("HOSTNAME").unwrap_or_else(|_| "freshen".into());
    let lease = options.lease.filter(|_| !options.dry_run);
    let mut election = lease.map(|name| Election::new(cluster.clone(), name, &instance));
    let mode = match (options.dry_run, &election) {
        (true, _) => Mode::DryRun,
        (false, Some(_)) => Mode::Follow,
        (false, None) => Mode::Lead,
    };
    let engine = Rc::new(RefCell::new(Engine::new(Index::new(Some(options.scope)), options.rules, mode)));
    let metrics = Rc::new(Metrics::new());
    if let Some(listener) = listener {
        spawn_local(server::serve(listener, Rc::clone(&engine), Rc::clone(&metrics), cluster.clone()));
    }
    let publisher = match mode {
        Mode::DryRun => Publisher::to_log(Rc::clone(&metrics)),
        _ => Publisher::new(Rc::clone(&metrics), cluster.clone(), instance, options.webhook),
    };
    let term = watch::Sender::new(None);
    let mut driver = Driver::new(cluster, options.reach, &engine, &metrics, &publisher);

    let elected = election.is_some().then(|| term.subscribe());
    let campaign = async {
        match &mut election {
            Some(election) => {
                // One that cannot list would hold the Lease, and decide nothing.
                while !engine.borrow().ready {
                    sleep(Duration::from_millis(100)).await;
                }
                election.run(&term, &metrics).await
            }
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = shutdown => {}
        () = campaign => {}
        () = driver.run(elected) => {}
    }

    tracing::info!("stopping");
    _ = timeout(FAREWELL, driver.finish()).await;
    drop(driver);
    let resign = async {
        if let Some(election) = election {
            _ = election.resign().await.inspect_err(|error| tracing::warn!("{error}"));
        }
    };
    _ = timeout(FAREWELL, futures::future::join(resign, publisher.close())).await;
}

impl Options {
    fn introduce(&self) {
        tracing::info!(version = %env!("CARGO_PKG_VERSION"), listen = %self.listen, dry_run = self.dry_run, "starting");
        if let Namespaces::Only(names) = &self.reach.namespaces {
            let off = "off in this form: other namespaces, following namespaces by their labels, and surging on drain";
            tracing::info!(
                "working in {} only, with no cluster-wide right; {off}",
                Vec::from_iter(names.clone()).join(", ")
            );
        }
        if let Some(only) = self.scope.only {
            tracing::info!("tracking {} only", only.plural());
        }
    }
}
