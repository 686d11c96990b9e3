//! The kubeconfig's `auth-provider: oidc`, refreshed as kubectl does it.
//!
//! kube's `oidc` feature needs a client secret, ignores the issuer's CA, and keeps new tokens to itself.
//! Issuers such as Dex revoke a refresh token once it is used, so that would log the user out of kubectl.

use std::{collections::HashMap, fs, io, path::PathBuf, sync::Arc};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::{
    HeaderValue, Request, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use kube::{Client, client::Body};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::Mutex;
use tower::BoxError;

use super::{root_cause, web};

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token that expires this soon might do so on its way to the server.
const EXPIRY_MARGIN_SECONDS: f64 = 10.0;
const FORM_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct Oidc {
    /// The provider's `config`, with the latest tokens.
    settings: HashMap<String, String>,
    /// The kubeconfig files that new tokens are saved to.
    files: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct IssuerMetadata {
    token_endpoint: String,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    refresh_token: Option<String>,
}

impl Oidc {
    pub fn new(settings: HashMap<String, String>, files: Vec<PathBuf>) -> Oidc {
        Oidc { settings, files }
    }

    /// Returns a client that gives every request a valid ID token.
    pub fn authenticate(self, client: Client) -> Client {
        let namespace = client.default_namespace().to_owned();
        // The lock makes concurrent requests share one refresh.
        let oidc = Arc::new(Mutex::new(self));
        let service = tower::service_fn(move |mut request: Request<Body>| {
            let oidc = Arc::clone(&oidc);
            let client = client.clone();
            async move {
                let header = oidc.lock().await.authorization().await?;
                request.headers_mut().insert(AUTHORIZATION, header);
                Ok::<_, BoxError>(client.send(request).await?)
            }
        });
        Client::new(service, namespace)
    }

    async fn authorization(&mut self) -> Result<HeaderValue, BoxError> {
        if !is_current(self.setting(ID_TOKEN)) {
            let tokens = self.refresh().await.map_err(|cause| {
                format!("the kubeconfig's OIDC token has expired, and cannot be refreshed: {cause}")
            })?;
            self.store(ID_TOKEN, tokens.id_token);
            if let Some(rotated) = tokens.refresh_token {
                self.store(REFRESH_TOKEN, rotated);
            }
        }
        let mut header = HeaderValue::try_from(format!("Bearer {}", self.setting(ID_TOKEN)))?;
        header.set_sensitive(true);
        Ok(header)
    }

    async fn refresh(&self) -> Result<Tokens, String> {
        if self.setting(REFRESH_TOKEN).is_empty() {
            return Err("it has no refresh-token; log in again".into());
        }
        let issuer = self.setting("idp-issuer-url").trim_end_matches('/');
        let metadata = Request::get(format!("{issuer}/.well-known/openid-configuration"));
        let IssuerMetadata { token_endpoint } = self.fetch(metadata, String::new()).await?;

        let encoded = |name| utf8_percent_encode(self.setting(name), FORM_VALUE).to_string();
        let [client_id, client_secret] = ["client-id", "client-secret"].map(encoded);
        let grant = format!("grant_type=refresh_token&refresh_token={}", encoded(REFRESH_TOKEN));
        let post =
            || Request::post(&token_endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");

        // An issuer takes the client's credentials either in a header or in the form, and kubectl tries both.
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{client_id}:{client_secret}")));
        if let Ok(tokens) = self.fetch(post().header(AUTHORIZATION, basic), grant.clone()).await {
            return Ok(tokens);
        }
        let mut form = format!("{grant}&client_id={client_id}");
        if !client_secret.is_empty() {
            form = format!("{form}&client_secret={client_secret}");
        }
        self.fetch(post(), form).await
    }

    /// Sends a request to the issuer. No error quotes the reply, which holds tokens.
    async fn fetch<T: DeserializeOwned>(
        &self,
        request: http::request::Builder,
        body: String,
    ) -> Result<T, String> {
        let invalid_url = || "the issuer's address is not an http or https URL".to_owned();
        let url: Uri = request.uri_ref().ok_or_else(invalid_url)?.clone();
        let mut config = web::config(&url).ok_or_else(invalid_url)?;
        config.root_cert = self.issuer_roots()?;
        let request =
            request.uri(web::path(&url)).body(body.into_bytes().into()).map_err(|_| invalid_url())?;

        let exchange = async {
            let (head, body) = web::client(config)?.send(request).await?.into_parts();
            Ok((head.status, body.collect_bytes().await?))
        };
        let (status, body) = exchange.await.map_err(|error| root_cause(&error))?;
        if !status.is_success() {
            return Err(format!("the issuer answered {status}; log in again"));
        }
        serde_json::from_slice(&body)
            .map_err(|_| "the issuer's reply is not what OpenID Connect sends".into())
    }

    /// Returns `None` if the system's roots are to be used.
    fn issuer_roots(&self) -> Result<Option<Vec<Vec<u8>>>, String> {
        let data = self.setting("idp-certificate-authority-data");
        let path = self.setting("idp-certificate-authority");
        let pem = if !data.is_empty() {
            BASE64_STANDARD.decode(data).map_err(|_| "idp-certificate-authority-data is not base64")?
        } else if !path.is_empty() {
            fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?
        } else {
            return Ok(None);
        };
        Ok(Some(CertificateDer::pem_slice_iter(&pem).flatten().map(|der| der.to_vec()).collect()))
    }

    fn setting(&self, name: &str) -> &str {
        self.settings.get(name).map_or("", String::as_str)
    }

    fn store(&mut self, name: &str, token: String) {
        for file in &self.files {
            // A kubeconfig that is mounted read-only still works for as long as this process lives.
            if let Err(error) = save(file, name, self.setting(name), &token) {
                tracing::warn!("cannot save the new {name} in {}: {error}", file.display());
            }
        }
        self.settings.insert(name.into(), token);
    }
}

/// Whether a JSON Web Token has yet to expire. Checking its signature is up to the API server.
fn is_current(token: &str) -> bool {
    #[derive(Deserialize)]
    struct Claims {
        exp: f64,
    }
    let payload = token.split('.').nth(1).unwrap_or_default().trim_end_matches('=');
    let json = BASE64_URL_SAFE_NO_PAD.decode(payload).unwrap_or_default();
    let Ok(Claims { exp }) = serde_json::from_slice(&json) else { return false };
    exp > jiff::Timestamp::now().as_second() as f64 + EXPIRY_MARGIN_SECONDS
}

/// Replaces a token in a kubeconfig, and leaves every other byte as it is.
fn save(file: &std::path::Path, name: &str, old: &str, new: &str) -> io::Result<()> {
    let text = fs::read_to_string(file)?;
    let updated = replace_token(&text, name, old, new);
    if updated == text {
        return Ok(());
    }
    // kubectl also writes in place, which keeps the file's owner, its mode and any link to it.
    fs::write(file, updated)
}

fn replace_token(text: &str, name: &str, old: &str, new: &str) -> String {
    // Any other character could change the meaning of the YAML around it.
    let is_token_character = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
    if old.is_empty() || !new.chars().all(is_token_character) {
        return text.into();
    }
    let mut updated = text.to_owned();
    // Going backwards keeps the earlier positions valid.
    for (start, _) in text.rmatch_indices(old) {
        let end = start + old.len();
        let follows_name = text[..start].trim_end_matches([' ', ':', '"', '\'']).ends_with(name);
        if follows_name && !text[end..].starts_with(is_token_character) {
            updated.replace_range(start..end, new);
        }
    }
    updated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_token_itself_is_replaced_in_a_kubeconfig() {
        let replaced = |text, new| replace_token(text, REFRESH_TOKEN, "old", new);
        assert_eq!(replaced("# old\nrefresh-token: old\n", "new"), "# old\nrefresh-token: new\n");
        assert_eq!(replaced(r#"{"refresh-token":"old"}"#, "new"), r#"{"refresh-token":"new"}"#);
        assert_eq!(replaced("refresh-token: older", "new"), "refresh-token: older");
        assert_eq!(replaced("refresh-token: old", "a\nexec: b"), "refresh-token: old");
    }
}
