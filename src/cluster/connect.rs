//! Finding the cluster as kubectl does.

use std::{path::PathBuf, sync::Arc};

use http::{HeaderValue, header::USER_AGENT};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::Clock;
use crate::model::Time;

/// Which cluster to talk to.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// In place of the context's.
    pub namespace: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {what}: {cause}")]
pub struct ConnectError {
    what: String,
    cause: String,
}

#[derive(Clone)]
pub struct Cluster {
    pub(super) client: Client,
    pub(super) server: Arc<str>,
    clock: Clock,
}

impl Cluster {
    pub fn new(mut config: Config) -> Result<Cluster, String> {
        // Its retries would hide a refusal for minutes. Callers back off for themselves.
        config.default_retry = false;
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("freshen/", env!("CARGO_PKG_VERSION")))));
        let server = config.cluster_url.to_string().trim_end_matches('/').into();
        let client = Client::try_from(config).map_err(|error| error.to_string().replace('\n', " "))?;
        Ok(Cluster::with_client(client, server, Clock::System))
    }

    /// Tests give a client that talks to a cluster in memory, and a simulated clock.
    pub fn with_client(client: Client, server: Arc<str>, clock: Clock) -> Cluster {
        Cluster { client, server, clock }
    }

    /// The current time. Layers that do no I/O are given this, and read no clock themselves.
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// The namespace of the context, or in a pod that of the pod.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }
}

impl Connection {
    /// Makes no request.
    pub async fn open(&self) -> Result<Cluster, ConnectError> {
        let what = self
            .kubeconfig
            .as_ref()
            .map_or("the kubeconfig".into(), |path| format!("the kubeconfig {}", path.display()));
        let failed = |cause| ConnectError { what: what.clone(), cause };
        let mut config = self.config().await.map_err(failed)?;
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        Cluster::new(config).map_err(failed)
    }

    async fn config(&self) -> Result<Config, String> {
        let unnamed =
            self.kubeconfig.is_none() && self.context.is_none() && std::env::var_os("KUBECONFIG").is_none();
        let file = match self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(file) => file,
            Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)) if unnamed => {
                return Config::incluster()
                    .map_err(|_| "there is none, and this is not a pod; give --kubeconfig".into());
            }
            Err(error) => return Err(describe(&error)),
        };
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(file, &options).await.map_err(|error| describe(&error))
    }
}

fn describe(error: &KubeconfigError) -> String {
    match error {
        // The parser quotes the file, which holds credentials.
        KubeconfigError::Parse(_) => "it is not a valid kubeconfig; kubectl config view says where".into(),
        KubeconfigError::LoadContext(name) => format!("it has no context {name:?}"),
        other => other.to_string().replace('\n', " "),
    }
}
