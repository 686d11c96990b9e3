//! Which proxy a request goes through, and how it logs in there.

use std::net::IpAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Uri;
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{HttpConnector, proxy::SocksV5},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use tower::{BoxError, ServiceBuilder};

/// Returns the proxy that kubectl would use for the API server.
///
/// `configured` is the kubeconfig's `proxy-url`. `inferred` is kube's choice, which differs from kubectl's
/// in the three ways below.
pub(super) fn for_api_server(server: &Uri, configured: Option<Uri>, inferred: Option<Uri>) -> Option<Uri> {
    // `NO_PROXY` does not override the kubeconfig.
    if configured.is_some() {
        return configured;
    }
    // `HTTPS_PROXY` applies neither to `kubectl proxy` nor to a kind cluster on this machine.
    if server.scheme_str() != Some("https") || is_loopback(server) {
        return None;
    }
    // `HTTPS_PROXY=proxy:3128` means an HTTP proxy.
    let proxy = inferred?;
    if proxy.scheme().is_none() { format!("http://{proxy}").parse().ok() } else { Some(proxy) }
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Returns the proxy that `HTTPS_PROXY` and `NO_PROXY` choose for an `https` URL.
pub(super) fn from_environment(url: &Uri) -> Option<Uri> {
    if url.scheme_str() != Some("https") {
        return None;
    }
    let proxy = Matcher::from_env().intercept(url)?;
    // The matcher takes the credentials out of the proxy's URL, and kube wants them there.
    let credentials = if let Some(header) = proxy.basic_auth() {
        let encoded = header.as_bytes().strip_prefix(b"Basic ")?;
        String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?
    } else if let Some((username, password)) = proxy.raw_auth() {
        format!("{username}:{password}")
    } else {
        return Some(proxy.uri().clone());
    };
    let (username, password) = credentials.split_once(':')?;
    let [username, password] =
        [username, password].map(|part| percent_encode(part.as_bytes(), NON_ALPHANUMERIC));
    format!("{}://{username}:{password}@{}", proxy.uri().scheme()?, proxy.uri().authority()?).parse().ok()
}

/// Builds a client. kube does that for every proxy but a SOCKS one with a password, which it would ignore.
pub fn client(config: Config) -> kube::Result<Client> {
    let Some(proxy) = &config.proxy_url else { return Client::try_from(config) };
    let Some((username, password)) = socks_credentials(proxy) else { return Client::try_from(config) };

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let socks = SocksV5::new(proxy.clone(), tcp).with_auth(username, password);
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(socks)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

fn socks_credentials(proxy: &Uri) -> Option<(String, String)> {
    if !matches!(proxy.scheme_str(), Some("socks5" | "socks5h")) {
        return None;
    }
    let (credentials, _host) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (username, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(username), decode(password)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_servers_proxy_is_the_one_that_kubectl_would_choose() {
        for (server, configured, inferred, expected) in [
            ("https://127.0.0.1:6443", "socks5://bastion:1080", "", "socks5://bastion:1080"),
            ("https://api.example", "", "http://proxy:3128", "http://proxy:3128"),
            ("https://api.example", "", "proxy:3128", "http://proxy:3128"),
            ("https://api.example", "", "", ""),
            ("http://api.example", "", "http://proxy:3128", ""),
            ("https://localhost:6443", "", "http://proxy:3128", ""),
            ("https://[::1]:6443", "", "http://proxy:3128", ""),
        ] {
            let url = |text: &str| text.parse::<Uri>().ok();
            let chosen = for_api_server(&url(server).unwrap(), url(configured), url(inferred));
            assert_eq!(chosen, url(expected), "{server}");
        }
    }
}
