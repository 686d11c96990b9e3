//! Finding the cluster as kubectl does.

use std::path::PathBuf;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::Cluster;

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
