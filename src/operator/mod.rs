//! `freshen run`: starts the parts of the operator, and stops them in order.
//!
//! ```text
//! watches --> index --> controller --> reconcile --> decide
//!              ^  |     (kube-runtime)     |
//!              |  v                        +--> actions --> API server
//!            readers                       +--> sinks: log, Events, notifications, metrics
//! ```
//!
//! All parts are futures on one thread, and share one [`Context`].

mod actions;
mod backlog;
mod context;
mod controller;
mod definitions;
mod fetch;
mod leader;
mod leadership;
mod readers;
mod reconcile;
mod reconcile_state;
mod reloads;
mod retry;
mod server;
mod shield;
mod sinks;
mod state;
#[cfg(test)]
mod tests;
mod unconfirmed;
mod watches;

use std::{io, net::SocketAddr, pin::pin, rc::Rc, sync::Arc, time::Duration};

use context::{Clients, Context};
use leader::Election;
pub use shield::{CertificateSource, WebhookOptions};
use shield::{HttpsServer, Reviews};
pub use sinks::notify::{Format, Webhook};
use sinks::{metrics::Metrics, publisher::Publisher};
use state::{Mode, State};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::timeout,
};
pub use watches::{Namespaces, WatchScope};

use crate::{
    cluster::{Cluster, Containers, Prometheus},
    decide::Rules,
    model::Scope,
    state::OperatorSettings,
};

/// After SIGTERM, the writes under way get this long. Then their Events and the Lease get as long again.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

pub struct Options {
    pub scope: Scope,
    pub watch_scope: WatchScope,
    pub rules: Rules,
    pub dry_run: bool,
    /// The name of the Lease, if there is to be an election.
    pub lease: Option<String>,
    pub listen: SocketAddr,
    pub webhook: Option<Webhook>,
    pub prometheus: Option<Prometheus>,
    /// The shield's webhook, if the shield is on.
    pub pod_webhook: Option<WebhookOptions>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error("cannot listen on {0}: {1}; choose another address with --webhook-listen")]
    WebhookListen(SocketAddr, io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
}

/// Runs until SIGTERM or SIGINT. It must be called within a `LocalSet`.
pub async fn run(cluster: Cluster, options: Options) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let listener =
        TcpListener::bind(options.listen).await.map_err(|error| Error::Listen(options.listen, error))?;
    let mut reviews = None;
    if let Some(webhook) = &options.pod_webhook {
        let bound = HttpsServer::bind(webhook).await;
        reviews = Some(bound.map_err(|error| Error::WebhookListen(webhook.listen, error))?);
    }
    options.log_start();
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    run_until(cluster.clone(), Box::new(cluster), options, Some(listener), reviews, shutdown).await;
    Ok(())
}

/// The whole operator, without signals. Tests run this on a cluster in memory, with no `listener`.
async fn run_until(
    cluster: Cluster,
    containers: Box<dyn Containers>,
    options: Options,
    listener: Option<TcpListener>,
    reviews: Option<Reviews>,
    shutdown: impl Future<Output = ()>,
) {
    let instance = std::env::var("HOSTNAME").unwrap_or_else(|_| "freshen".into());
    let metrics = Rc::new(Metrics::new());
    let settings = options.settings(cluster.default_namespace());
    let mut election = None;
    let (mode, publisher) = if options.dry_run {
        (Mode::DryRun, Publisher::to_log(Rc::clone(&metrics)))
    } else {
        election = options.lease.map(|name| Election::new(cluster.clone(), name, &instance));
        let mode = if election.is_some() { Mode::Follower } else { Mode::Leader };
        (mode, Publisher::new(Rc::clone(&metrics), cluster.clone(), instance, options.webhook))
    };
    let mut state = State::new(options.scope, options.watch_scope, &options.rules, mode);
    state.settings = settings.map(Arc::new);
    state.awaits_certificate = options.pod_webhook.is_some();
    let context = Context::new(
        Clients { cluster, containers, prometheus: options.prometheus },
        options.rules,
        state,
        metrics,
        publisher,
        election.is_some(),
    );

    {
        let mut controller = pin!(controller::run(&context));
        // Only `shutdown` ever ends. The order is fixed, so that a test runs the same way each time.
        tokio::select! {
            biased;
            () = shutdown => {}
            () = leadership::run(&context, election.as_mut()) => {}
            () = server::serve(&context, listener) => {}
            () = watches::run(&context) => {}
            () = readers::run(&context) => {}
            () = reloads::run(&context) => {}
            () = shield::run(&context, reviews) => {}
            () = &mut controller => {}
        }
        tracing::info!("stopping");
        context.update(|state| state.is_stopping = true);
        _ = timeout(SHUTDOWN_GRACE, controller).await;
    }

    let resign = async {
        if let Some(election) = election
            && let Err(error) = election.resign().await
        {
            tracing::warn!("{error}");
        }
    };
    _ = timeout(SHUTDOWN_GRACE, futures::future::join(resign, context.into_publisher().close())).await;
}

impl Options {
    /// `None` for a default installation.
    fn settings(&self, own_namespace: &str) -> Option<OperatorSettings> {
        let default = OperatorSettings::default();
        let settings = OperatorSettings {
            namespace: own_namespace.into(),
            lease: self.lease.as_ref().unwrap_or(&default.lease).clone(),
            settle_millis: self.rules.settle.as_millis().try_into().unwrap_or(u64::MAX),
            max_concurrent: self.rules.max_concurrent,
        };
        if settings == default { None } else { Some(settings) }
    }

    fn log_start(&self) {
        tracing::info!(version = %env!("CARGO_PKG_VERSION"), listen = %self.listen, dry_run = self.dry_run, "starting");
        if let Namespaces::Only(names) = &self.watch_scope.namespaces {
            let off = "off in this form: other namespaces, following namespaces by their labels, and surging on drain";
            tracing::info!(
                "working in {} only, with no cluster-wide right; {off}",
                Vec::from_iter(names.clone()).join(", ")
            );
        }
        if let Some(webhook) = &self.pod_webhook {
            let kinds: Vec<_> = self.rules.shield.iter().map(|kind| kind.plural()).collect();
            tracing::info!(listen = %webhook.listen, "shielding {}", kinds.join(" and "));
        }
        if let Some(only) = self.scope.only {
            tracing::info!("tracking {} only", only.plural());
        }
    }
}
