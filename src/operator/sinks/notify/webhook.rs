//! One POST to `--notify-url`. That URL is a credential, so no error quotes it.

use std::time::Duration;

use http::{Request, StatusCode, Uri, header::CONTENT_TYPE};
use kube::Client;
use tokio::time::timeout;

use super::Format;
use crate::{
    cluster::{Clock, retry_after, root_cause, web},
    operator::sinks::outbox::DeliveryError,
};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Webhook {
    client: Client,
    path: String,
    pub(super) format: Format,
}

impl Webhook {
    pub fn new(url: &str, format: Format) -> Result<Webhook, String> {
        let invalid = || "--notify-url is not an http or https URL".to_owned();
        let url: Uri = url.trim().parse().map_err(|_| invalid())?;
        let config = web::config(&url).ok_or_else(invalid)?;
        let client = web::client(config)
            .map_err(|error| format!("cannot use --notify-url: {}", root_cause(&error)))?;
        Ok(Webhook { client, path: web::path(&url).to_owned(), format })
    }

    pub(super) async fn send(&self, body: &str) -> Result<(), DeliveryError> {
        let request = Request::post(&self.path)
            .header(CONTENT_TYPE, "application/json")
            .body(body.as_bytes().to_vec().into())
            .map_err(|error| DeliveryError::Permanent(error.to_string()))?;
        let unanswered = |cause| DeliveryError::Transient { cause, retry_after: None };
        let reply = timeout(TIMEOUT, self.client.send(request))
            .await
            .map_err(|_| unanswered("the receiver did not answer in time".into()))?
            .map_err(|error| unanswered(root_cause(&error)))?;

        let status = reply.status();
        if status.is_success() {
            return Ok(());
        }
        let retry_after = retry_after(reply.headers(), Clock::System.now());
        if status == StatusCode::TOO_MANY_REQUESTS {
            return Err(DeliveryError::RateLimited { retry_after });
        }
        let cause = format!("the receiver answered {status}");
        if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT {
            return Err(DeliveryError::Transient { cause, retry_after });
        }
        Err(DeliveryError::Permanent(cause))
    }
}
