//! HTTP clients for servers other than the API server: the notification webhook and an OIDC issuer.
//!
//! They are kube clients too, because that client already has TLS, the system's roots and proxies.

use http::Uri;
use kube::Config;

use super::proxy;
pub use super::proxy::client;

/// Returns the settings for requests to the server of `url`, or `None` unless that is an HTTP URL.
pub fn config(url: &Uri) -> Option<Config> {
    let scheme = url.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
    let authority = url.authority()?.as_str();
    let (credentials, host) = authority.rsplit_once('@').unwrap_or(("", authority));

    let mut config = Config::new(format!("{scheme}://{host}").parse().ok()?);
    if let Some((username, password)) = credentials.split_once(':') {
        config.auth_info.username = Some(username.into());
        config.auth_info.password = Some(password.into());
    }
    config.proxy_url = proxy::from_environment(url);
    config.default_retry = false;
    Some(config)
}

/// The part of `url` that goes into a request.
pub fn path(url: &Uri) -> &str {
    url.path_and_query().map_or("/", |path| path.as_str())
}
