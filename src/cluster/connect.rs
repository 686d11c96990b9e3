//! Finding the cluster as kubectl does.

use std::{env, path::PathBuf};

use http::{HeaderValue, Uri, header::USER_AGENT};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::{Clock, Cluster, oidc::Oidc, proxy};

/// Which cluster to talk to.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// Overrides the namespace of the context.
    pub namespace: Option<String>,
    /// The user and the groups to impersonate.
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {what}: {cause}")]
pub struct ConnectError {
    what: String,
    cause: String,
}

impl Connection {
    /// Reads the kubeconfig, and makes no request yet.
    pub async fn open(&self) -> Result<Cluster, ConnectError> {
        let what = match &self.kubeconfig {
            Some(path) => format!("the kubeconfig {}", path.display()),
            None => "the kubeconfig".into(),
        };
        self.cluster().await.map_err(|cause| ConnectError { what, cause })
    }

    async fn cluster(&self) -> Result<Cluster, String> {
        let mut config = self.config().await?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace = namespace.clone();
        }
        if let Some(user) = &self.as_user {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(self.as_groups.clone());
        }
        connect(config, self.files())
    }

    async fn config(&self) -> Result<Config, String> {
        let kubeconfig = match self.read_kubeconfig() {
            Ok(kubeconfig) => kubeconfig,
            Err(KubeconfigError::ReadConfig(..)) if self.is_default() => {
                return Config::incluster()
                    .map_err(|_| "there is none, and this is not a pod; give --kubeconfig".into());
            }
            Err(error) => return Err(describe(&error)),
        };
        let configured_proxy = self.proxy_url(&kubeconfig);
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config =
            Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| describe(&error))?;
        config.proxy_url = proxy::for_api_server(&config.cluster_url, configured_proxy, config.proxy_url);
        Ok(config)
    }

    /// Whether nothing names a kubeconfig or a context, so that a pod's ServiceAccount may stand in.
    fn is_default(&self) -> bool {
        self.kubeconfig.is_none() && self.context.is_none() && env::var_os("KUBECONFIG").is_none()
    }

    fn read_kubeconfig(&self) -> Result<Kubeconfig, KubeconfigError> {
        let mut merged = Kubeconfig::default();
        for file in self.files() {
            merged = merged.merge(Kubeconfig::read_from(file)?)?;
        }
        Ok(merged)
    }

    /// The kubeconfig files, in their order of precedence.
    fn files(&self) -> Vec<PathBuf> {
        if let Some(path) = &self.kubeconfig {
            return vec![path.clone()];
        }
        let mut listed: Vec<_> = env::split_paths(&env::var_os("KUBECONFIG").unwrap_or_default()).collect();
        listed.retain(|path| !path.as_os_str().is_empty());
        if listed.is_empty() {
            return vec![env::home_dir().unwrap_or_default().join(".kube/config")];
        }
        // kubectl skips the files of that list that do not exist. If none does, the error names the first.
        if listed.iter().any(|path| path.exists()) {
            listed.retain(|path| path.exists());
        }
        listed
    }

    /// The `proxy-url` of the chosen context's cluster.
    fn proxy_url(&self, kubeconfig: &Kubeconfig) -> Option<Uri> {
        let name = self.context.as_ref().or(kubeconfig.current_context.as_ref())?;
        let context = kubeconfig.contexts.iter().find(|named| named.name == *name)?.context.as_ref()?;
        let cluster =
            kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?.cluster.as_ref()?;
        cluster.proxy_url.as_ref()?.parse().ok()
    }
}

impl Cluster {
    /// Connects with a configuration that the caller has made.
    pub fn new(config: Config) -> Result<Cluster, String> {
        connect(config, Vec::new())
    }
}

/// `files` are the kubeconfigs that `config` came from.
fn connect(mut config: Config, files: Vec<PathBuf>) -> Result<Cluster, String> {
    // kube's retries would hide a refusal for minutes. Callers back off for themselves.
    config.default_retry = false;
    let user_agent = HeaderValue::from_static(concat!("freshen/", env!("CARGO_PKG_VERSION")));
    config.headers.push((USER_AGENT, user_agent));

    let server = config.cluster_url.to_string().trim_end_matches('/').into();
    let oidc = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc");
    let mut client = proxy::client(config).map_err(|error| error.to_string().replace('\n', " "))?;
    if let Some(provider) = oidc {
        client = Oidc::new(provider.config, files).authenticate(client);
    }
    Ok(Cluster::with_client(client, server, Clock::System))
}

fn describe(error: &KubeconfigError) -> String {
    match error {
        // The parser's message quotes the file, which holds credentials.
        KubeconfigError::Parse(_) => "it is not a valid kubeconfig; kubectl config view says where".into(),
        KubeconfigError::LoadContext(name) => format!("it has no context {name:?}"),
        other => other.to_string().replace('\n', " "),
    }
}
