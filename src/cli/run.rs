//! `freshen run`.

mod logging;

use std::{
    collections::BTreeSet, error::Error, net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration,
};

use tracing::Level;

use self::logging::LogFormat;
use super::{
    Outcome,
    connection::{ClusterArgs, name, namespace},
    recipes::ReloadArgs,
    switch::Switch,
};
use crate::{
    cluster::Prometheus,
    decide::{Rate, Role, Rules},
    model::{
        Kinds, MaintenanceWindows, Pattern, Scope, SourceKind,
        dialect::{self, Dialect},
        parse_duration,
    },
    operator::{self, CertificateSource, Format, Namespaces, Options, WatchScope, Webhook, WebhookOptions},
};

/// Run the operator
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  freshen run --all --dry-run    # log what would be restarted, and write nothing"
)]
pub struct Args {
    /// Track workloads that have not opted in, except in kube-system and freshen itself
    #[arg(long, env = "FRESHEN_ALL", switch = false)]
    all: bool,

    /// Work in these namespaces only, with no cluster-wide right [default: all]
    #[arg(long, env = "FRESHEN_NAMESPACES", value_name = "A,B", value_delimiter = ',', value_parser = namespace)]
    namespaces: Vec<String>,

    /// Leave these namespaces alone
    #[arg(long, env = "FRESHEN_EXCLUDE_NAMESPACES", value_name = "A,B", value_delimiter = ',', value_parser = namespace)]
    exclude_namespaces: Vec<String>,

    /// Work only in namespaces whose labels match, such as team=shop
    #[arg(long, env = "FRESHEN_NAMESPACE_SELECTOR", value_name = "SELECTOR", conflicts_with = "namespaces")]
    namespace_selector: Option<String>,

    /// The kinds of source to track; one that is left out needs no right at all
    #[arg(long, env = "FRESHEN_SOURCES", value_name = "KINDS", value_delimiter = ',', value_parser = source_kind)]
    #[arg(default_value = "configmaps,secrets")]
    sources: Vec<SourceKind>,

    /// The kinds of workload to watch [default: every known kind that the cluster serves]
    #[arg(long, env = "FRESHEN_KINDS", value_name = "KINDS", value_delimiter = ',')]
    kinds: Vec<String>,

    /// Also read these tools' annotations: reloader, wave, all or none
    #[arg(long, env = "FRESHEN_DIALECTS", default_value = "all", value_name = "NAMES")]
    dialects: String,

    /// How long sources must be quiet before a restart. If edits never stop, freshen restarts after ten times this long
    #[arg(long, env = "FRESHEN_SETTLE", default_value = "3s", value_name = "DURATION", value_parser = parse_duration)]
    settle: Duration,

    /// Try a key that three or more workloads read on one of them first
    #[arg(long, env = "FRESHEN_CANARY", switch = true)]
    canary: bool,

    /// How long a restarted workload must stay healthy before those that wait for it follow
    #[arg(long, env = "FRESHEN_BAKE", default_value = "5s", value_name = "DURATION", value_parser = parse_duration)]
    bake: Duration,

    /// Halt a change once this many workloads have failed on it; one failed canary is always enough; 0 for never
    #[arg(long, env = "FRESHEN_MAX_FAILURES", default_value = "2", value_name = "COUNT")]
    max_failures: usize,

    /// Treat the same edit of these sources in several namespaces as one change, as in configmap/ca,secret/tls-*
    #[arg(long, env = "FRESHEN_SHARED_SOURCES", value_name = "A,B", value_delimiter = ',', value_parser = shared_source)]
    shared_sources: Vec<Pattern>,

    /// The Prometheus in which freshen.dev/alerts are looked up
    #[arg(long, env = "FRESHEN_PROMETHEUS_URL", value_name = "URL", hide_env_values = true)]
    prometheus_url: Option<String>,

    /// The most rollouts in progress at a time; 0 for no limit
    #[arg(long, env = "FRESHEN_MAX_CONCURRENT", default_value = "10", value_name = "COUNT")]
    max_concurrent: usize,

    /// The most restarts of one workload in a period; 0 for no limit
    #[arg(long, env = "FRESHEN_MAX_RESTARTS", default_value = "5/10m", value_name = "COUNT/PERIOD")]
    max_restarts: Rate,

    /// When restarts may begin, unless an annotation says otherwise, as in "Mon-Fri 02:00-04:00 Europe/Berlin"
    #[arg(long, env = "FRESHEN_WINDOW")]
    window: Option<MaintenanceWindows>,

    /// A rollout that makes no progress for this long has failed; 0s for never
    #[arg(long, env = "FRESHEN_ROLLOUT_TIMEOUT", default_value = "10m", value_name = "DURATION", value_parser = super::timeout)]
    rollout_timeout: Duration,

    /// Surge every workload whose budget would block the drain of a node, unless it is annotated not to
    #[arg(long, env = "FRESHEN_SURGE_ON_DRAIN", switch = false)]
    surge_on_drain: bool,

    /// Give new pods the values that the running pods have, and roll back a failed restart: configmaps[,secrets]
    #[arg(long, env = "FRESHEN_SHIELD", value_name = "KINDS", value_delimiter = ',', value_parser = source_kind)]
    shield: Vec<SourceKind>,

    /// Where the shield serves its admission webhook, /pods
    #[arg(long, env = "FRESHEN_WEBHOOK_LISTEN", default_value = "127.0.0.1:8443", value_name = "ADDRESS")]
    webhook_listen: SocketAddr,

    /// The folder with that webhook's tls.crt and tls.key, which are read again when they change
    #[arg(long, env = "FRESHEN_WEBHOOK_TLS", value_name = "DIR")]
    webhook_tls: Option<PathBuf>,

    /// Issue the webhook's certificate instead of using --webhook-tls, and keep it in the caBundle of this MutatingWebhookConfiguration
    #[arg(long, env = "FRESHEN_WEBHOOK_CONFIGURATION", value_name = "NAME", value_parser = name)]
    #[arg(conflicts_with = "webhook_tls")]
    webhook_configuration: Option<String>,

    #[command(flatten)]
    reload: ReloadArgs,

    /// Log what would be done, and write nothing
    #[arg(long, env = "FRESHEN_DRY_RUN", switch = false)]
    dry_run: bool,

    /// Of several replicas, let only the holder of a Lease in freshen's own namespace write
    #[arg(long, env = "FRESHEN_LEADER_ELECT", switch = false)]
    leader_elect: bool,

    /// The name of the Lease for --leader-elect
    #[arg(long, env = "FRESHEN_LEASE_NAME", default_value = "freshen", value_name = "NAME", value_parser = name)]
    lease_name: String,

    /// A webhook to tell of restarts, holds and failures
    #[arg(long, env = "FRESHEN_NOTIFY_URL", value_name = "URL", hide_env_values = true)]
    notify_url: Option<String>,

    /// The message format for --notify-url
    #[arg(long, env = "FRESHEN_NOTIFY_FORMAT", default_value = "json", value_name = "FORMAT")]
    notify_format: Format,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "FRESHEN_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    listen: SocketAddr,

    /// The form of the log on standard error
    #[arg(long, env = "FRESHEN_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,

    /// The least severe lines to log: error, warn, info, debug or trace
    #[arg(long, env = "FRESHEN_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: Level,
}

fn source_kind(text: &str) -> Result<SourceKind, &'static str> {
    SourceKind::parse(text.trim())
        .filter(|kind| SourceKind::ALL.contains(kind))
        .ok_or("expected configmaps or secrets")
}

fn shared_source(text: &str) -> Result<Pattern, String> {
    dialect::parse_watch_entry(text.trim())
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        logging::init(self.log_format, self.log_level);
        let options = self.options(cluster.kinds()?).map_err(super::usage)?;
        if let Err(error) = run_operator(cluster, options).await {
            // Whatever collects the log expects the last line in the log's format too.
            tracing::error!("{error}");
            return Ok(ExitCode::FAILURE);
        }
        Ok(ExitCode::SUCCESS)
    }

    fn options(&self, known_kinds: Kinds) -> Result<Options, String> {
        let scope = self.scope()?;
        let prometheus = url_if_set(&self.prometheus_url).map(Prometheus::new).transpose()?;
        let pod_webhook = self.pod_webhook()?;
        Ok(Options {
            watch_scope: WatchScope {
                namespaces: self.watched_namespaces()?,
                sources: SourceKind::TRACKED.into_iter().filter(|kind| scope.covers(*kind)).collect(),
                kinds: self.watched_kinds(known_kinds)?,
            },
            scope,
            rules: Rules {
                role: Role::Operator,
                settle: self.settle,
                canary: self.canary,
                surge_on_drain: self.surge_on_drain,
                max_concurrent: self.max_concurrent,
                max_restarts: self.max_restarts,
                window: self.window.clone(),
                rollout_timeout: self.rollout_timeout,
                bake: self.bake,
                max_failures: self.max_failures,
                shared_sources: self.shared_sources.clone(),
                has_prometheus: prometheus.is_some(),
                shield: if pod_webhook.is_some() { self.shield.clone() } else { Vec::new() },
                recipes: self.reload.read_file()?.unwrap_or_default(),
                kubelet_delay: self.reload.kubelet_delay,
            },
            dry_run: self.dry_run,
            lease: self.leader_elect.then(|| self.lease_name.clone()),
            listen: self.listen,
            webhook: self.webhook()?,
            prometheus,
            pod_webhook,
        })
    }

    /// A dry run writes nothing, and so shields nothing.
    fn pod_webhook(&self) -> Result<Option<WebhookOptions>, String> {
        if let Some(kind) = self.shield.iter().find(|kind| !self.sources.contains(kind)) {
            return Err(format!("--shield has {}, which --sources leaves out", kind.plural()));
        }
        if self.shield.is_empty() || self.dry_run {
            return Ok(None);
        }
        let certificate = match (&self.webhook_tls, &self.webhook_configuration) {
            (Some(folder), _) => CertificateSource::Files(folder.clone()),
            (None, Some(name)) => CertificateSource::Issued(name.clone()),
            (None, None) => {
                return Err(
                    "--shield needs a certificate: give --webhook-tls or --webhook-configuration".into()
                );
            }
        };
        certificate.check().map_err(|why| format!("--webhook-tls: {why}"))?;
        Ok(Some(WebhookOptions { listen: self.webhook_listen, certificate }))
    }

    fn scope(&self) -> Result<Scope, String> {
        let tracks_every_source = SourceKind::ALL.iter().all(|kind| self.sources.contains(kind));
        Ok(Scope {
            all: self.all,
            only: if tracks_every_source { None } else { self.sources.first().copied() },
            without: Dialect::left_out_by(&self.dialects).map_err(|why| format!("--dialects: {why}"))?,
        })
    }

    fn watched_namespaces(&self) -> Result<Namespaces, String> {
        if self.namespaces.is_empty() {
            return Ok(Namespaces::All {
                except: self.exclude_namespaces.clone(),
                selector: self.namespace_selector.clone(),
            });
        }
        let mut names: BTreeSet<_> = self.namespaces.iter().cloned().collect();
        names.retain(|name| !self.exclude_namespaces.contains(name));
        if names.is_empty() {
            return Err("--exclude-namespaces leaves none of --namespaces".into());
        }
        Ok(Namespaces::Only(names))
    }

    fn watched_kinds(&self, mut known: Kinds) -> Result<Kinds, String> {
        if self.kinds.is_empty() {
            return Ok(known);
        }
        let mut chosen = Vec::new();
        for name in &self.kinds {
            let Some(kind) = known.named(name.trim()) else {
                return Err(format!("--kinds has {name:?}, which is not known"));
            };
            chosen.push(kind);
        }
        known.0.retain(|kind| chosen.contains(kind));
        Ok(known)
    }

    fn webhook(&self) -> Result<Option<Webhook>, String> {
        url_if_set(&self.notify_url).map(|url| Webhook::new(url, self.notify_format)).transpose()
    }
}

/// A variable that is set from an empty Secret key counts as not set.
fn url_if_set(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().map(str::trim).filter(|url| !url.is_empty())
}

async fn run_operator(cluster: &ClusterArgs, options: Options) -> Result<(), Box<dyn Error>> {
    operator::run(cluster.open().await?, options).await?;
    Ok(())
}
