//! The webhook's certificate: read from files, or issued by each replica for itself.
//!
//! A replica that issues its own keeps the key in memory, and adds the certificate to the webhook's
//! `caBundle`. So no key is stored anywhere, and the chart has nothing random to render.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::Value;
use tokio::time::sleep;
use tokio_rustls::rustls::{ServerConfig, crypto::ring};

use crate::{
    cluster::{Cluster, Collection},
    model::{Time, items, text},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// A replica is not Ready until it has a certificate, and Helm creates the webhook after the Deployment.
const FIRST_RETRY_INTERVAL: Duration = Duration::from_secs(1);

const VALIDITY: Duration = Duration::from_secs(30 * 24 * 3600);
const RENEW_AFTER: Duration = Duration::from_secs(10 * 24 * 3600);
/// The clocks of several API servers may differ.
const BACKDATE: Duration = Duration::from_secs(3600);
/// The oldest certificates drop out of the bundle. A replica that still uses one adds it again.
const MAX_BUNDLE_ENTRIES: usize = 32;
const PEM_END: &str = "-----END CERTIFICATE-----\n";

#[derive(Clone, Debug)]
pub enum CertificateSource {
    /// `tls.crt` and `tls.key` in this folder.
    Files(PathBuf),
    /// freshen issues it, for the MutatingWebhookConfiguration of this name.
    Issued(String),
}

/// A certificate chain and its private key, as PEM. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq)]
struct Identity {
    chain: String,
    key: String,
}

/// A certificate that this replica has issued.
struct Issued {
    identity: Identity,
    hosts: Vec<String>,
    renew_at: Time,
}

impl CertificateSource {
    /// Fails for files that cannot be served, so that a mistake is reported at start-up.
    pub fn check(&self) -> Result<(), String> {
        match self {
            CertificateSource::Files(folder) => Identity::read(folder)?.server_config().map(drop),
            CertificateSource::Issued(_) => Ok(()),
        }
    }

    /// Calls `install` with the first certificate, and with each that replaces it. It never returns.
    pub(super) async fn keep_current(&self, cluster: &Cluster, install: impl Fn(ServerConfig)) {
        let mut served = None;
        let mut issued = None;
        let mut last_error = None;
        loop {
            let latest = match self {
                CertificateSource::Files(folder) => Identity::read(folder),
                CertificateSource::Issued(name) => issue_and_publish(cluster, name, &mut issued).await,
            };
            let outcome = latest.and_then(|latest| {
                if served.as_ref() != Some(&latest) {
                    install(latest.server_config()?);
                    served = Some(latest);
                }
                Ok(())
            });
            if let Err(error) = &outcome
                && last_error.as_ref() != Some(error)
            {
                tracing::warn!("the webhook has no current certificate: {error}");
            }
            last_error = outcome.err();
            sleep(if served.is_some() { CHECK_INTERVAL } else { FIRST_RETRY_INTERVAL }).await;
        }
    }
}

/// Returns this replica's certificate, once the webhook's configuration trusts it.
async fn issue_and_publish(
    cluster: &Cluster,
    name: &str,
    issued: &mut Option<Issued>,
) -> Result<Identity, String> {
    let group = "admissionregistration.k8s.io";
    let all = Collection::new(group, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
    const MAX_CONFLICTS: u32 = 5;
    let mut conflicts = 0;
    loop {
        let mut configuration: Value = cluster.get(&all, name).await.map_err(|error| error.to_string())?;
        let identity = current_identity(cluster, &configuration, issued)?;
        if !add_to_bundles(&mut configuration, &identity.chain) {
            return Ok(identity);
        }
        match cluster.replace(&all, name, &configuration).await {
            Ok(_) => {
                // The API servers learn of the new bundle from a watch.
                sleep(FIRST_RETRY_INTERVAL).await;
                return Ok(identity);
            }
            // The replicas of a new installation all add their certificates at once.
            Err(error) if error.code() == Some(409) && conflicts < MAX_CONFLICTS => conflicts += 1,
            Err(error) => return Err(error.to_string()),
        }
    }
}

fn current_identity(
    cluster: &Cluster,
    configuration: &Value,
    issued: &mut Option<Issued>,
) -> Result<Identity, String> {
    let now = cluster.now();
    let hosts = hosts_of(configuration);
    let current = match issued.take() {
        Some(current) if current.is_current(&hosts, now) => current,
        Some(_) | None => Issued::new(hosts, now).map_err(|error| format!("cannot issue one: {error}"))?,
    };
    Ok(issued.insert(current).identity.clone())
}

/// The names by which the API server calls the configuration's webhooks.
fn hosts_of(configuration: &Value) -> Vec<String> {
    let mut hosts = Vec::new();
    for webhook in items(&configuration["webhooks"]) {
        let service = &webhook["clientConfig"]["service"];
        if service.is_object() {
            hosts.push(format!("{}.{}.svc", text(&service["name"]), text(&service["namespace"])));
        } else if let Ok(url) = text(&webhook["clientConfig"]["url"]).parse::<http::Uri>() {
            hosts.extend(url.host().map(|host| host.trim_matches(['[', ']']).to_owned()));
        }
    }
    hosts
}

/// Returns whether any webhook's bundle lacked the certificate.
fn add_to_bundles(configuration: &mut Value, certificate: &str) -> bool {
    let mut has_changed = false;
    for webhook in configuration["webhooks"].as_array_mut().into_iter().flatten() {
        let field = &mut webhook["clientConfig"]["caBundle"];
        let bundle = BASE64_STANDARD.decode(text(field)).unwrap_or_default();
        let bundle = String::from_utf8_lossy(&bundle);
        if bundle.contains(certificate) {
            continue;
        }
        let others = bundle.split_inclusive(PEM_END).take(MAX_BUNDLE_ENTRIES - 1);
        let latest_first: String = std::iter::once(certificate).chain(others).collect();
        *field = BASE64_STANDARD.encode(latest_first).into();
        has_changed = true;
    }
    has_changed
}

impl Issued {
    fn new(hosts: Vec<String>, now: Time) -> Result<Issued, rcgen::Error> {
        let system_time = |time: Time| SystemTime::from(jiff::Timestamp::from(time));
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new(hosts.clone())?;
        params.distinguished_name.push(DnType::CommonName, "freshen");
        params.not_before = system_time(now - BACKDATE).into();
        params.not_after = system_time(now + VALIDITY).into();
        let identity = Identity { chain: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        Ok(Issued { identity, hosts, renew_at: now + RENEW_AFTER })
    }

    fn is_current(&self, hosts: &[String], now: Time) -> bool {
        self.hosts == hosts && now < self.renew_at
    }
}

impl Identity {
    fn read(folder: &Path) -> Result<Identity, String> {
        let read = |name| {
            let path = folder.join(name);
            std::fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        Ok(Identity { chain: read("tls.crt")?, key: read("tls.key")? })
    }

    /// An error of the PEM parser could quote the key, so those are left out.
    fn server_config(&self) -> Result<ServerConfig, String> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.chain.as_bytes()).collect();
        let chain = chain.map_err(|_| "tls.crt is not PEM")?;
        let key =
            PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(|_| "tls.key holds no private key")?;
        #[expect(deprecated, reason = "ring is the provider that kube links")]
        let provider = Arc::new(ring::default_provider());
        ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| format!("tls.crt and tls.key cannot be served: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn issue() -> Issued {
        Issued::new(vec!["freshen.ops.svc".into()], Time::default() + VALIDITY).unwrap()
    }

    #[test]
    fn a_certificate_is_renewed_long_before_it_expires_and_when_the_service_is_renamed() {
        let (issued, at) = (issue(), Time::default() + VALIDITY);
        assert!(issued.identity.server_config().is_ok());
        assert!(issued.is_current(&issued.hosts, at + VALIDITY / 4));
        assert!(!issued.is_current(&issued.hosts, at + VALIDITY / 2));
        assert!(!issued.is_current(&["other.ops.svc".into()], at));
    }

    #[test]
    fn the_bundle_keeps_the_other_replicas_certificates_up_to_its_limit() {
        let service = json!({"service": {"name": "freshen", "namespace": "ops"}});
        let mut configuration = json!({"webhooks": [{"clientConfig": service}, {"clientConfig": {"url": "https://[::1]:8443/pods"}}]});
        assert_eq!(hosts_of(&configuration), ["freshen.ops.svc", "::1"]);

        let certificates: Vec<_> = (0..=MAX_BUNDLE_ENTRIES).map(|_| issue().identity.chain).collect();
        for certificate in &certificates {
            assert!(add_to_bundles(&mut configuration, certificate));
        }
        assert!(certificates[1..].iter().all(|kept| !add_to_bundles(&mut configuration, kept)));
        assert!(add_to_bundles(&mut configuration, &certificates[0]));
    }

    #[test]
    fn a_key_of_another_certificate_is_refused() {
        let mixed = Identity { chain: issue().identity.chain, key: issue().identity.key };
        assert!(mixed.server_config().unwrap_err().starts_with("tls.crt and tls.key cannot be served"));
    }
}
