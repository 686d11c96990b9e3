//! Notifications to a webhook. Its URL is a credential, so no error holds it.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Uri, header::CONTENT_TYPE};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::{
    outbox::Undelivered,
    report::{Report, Transition},
};
use crate::{
    cluster::root_cause,
    model::{Time, WarningReason},
};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Json,
    Slack,
    Teams,
    Gchat,
}

pub struct Webhook {
    client: Client,
    path: String,
    format: Format,
}

impl Webhook {
    pub fn new(url: &str, format: Format) -> Result<Webhook, String> {
        let invalid = || "--notify-url is not an http or https URL".to_owned();
        let url: Uri = url.trim().parse().map_err(|_| invalid())?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(invalid());
        };
        let (user, host) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        // kube's client is already here, with TLS, the system's roots and proxies.
        let mut config = Config::new(format!("{scheme}://{host}").parse().map_err(|_| invalid())?);
        if let Some((name, password)) = user.split_once(':') {
            (config.auth_info.username, config.auth_info.password) =
                (Some(name.into()), Some(password.into()));
        }
        config.proxy_url = Matcher::from_env()
            .intercept(&url)
            .filter(|_| scheme == "https")
            .and_then(|proxy| with_credentials(&proxy));
        config.default_retry = false;
        let client = Client::try_from(config)
            .map_err(|error| format!("cannot use --notify-url: {}", root_cause(&error)))?;
        Ok(Webhook { client, path: url.path_and_query().map_or("/".into(), ToString::to_string), format })
    }

    /// Restarts, holds and failures. A mistake in an annotation is for its author, in an Event.
    pub fn wants(transition: &Transition) -> bool {
        match transition {
            Transition::Restarted { .. } | Transition::Surged(_) => true,
            Transition::Stopped(status) => status.state().is_stopped(),
            Transition::Warning(warning) => {
                matches!(warning.reason, WarningReason::WriteFailed | WarningReason::CannotSurge)
            }
            Transition::WouldRestart { .. } | Transition::PodDeleted(_) | Transition::TakenOver(_) => false,
        }
    }

    pub async fn send(&self, report: &Report, at: Time) -> Result<(), Undelivered<String>> {
        let body = payload(self.format, report, at).to_string().into_bytes();
        let request = Request::post(&self.path).header(CONTENT_TYPE, "application/json").body(body.into());
        let request = request.map_err(|error| Undelivered::GiveUp(error.to_string()))?;
        match tokio::time::timeout(TIMEOUT, self.client.send(request))
            .await
            .map(|sent| sent.map(|reply| reply.status()))
        {
            Ok(Ok(status)) if status.is_success() => Ok(()),
            Ok(Ok(status)) if status.as_u16() < 429 => {
                Err(Undelivered::GiveUp(format!("the receiver answered {status}")))
            }
            Ok(Ok(status)) => Err(Undelivered::TryAgain(format!("the receiver answered {status}"))),
            Ok(Err(error)) => Err(Undelivered::TryAgain(root_cause(&error))),
            Err(_) => Err(Undelivered::TryAgain("the receiver did not answer in time".into())),
        }
    }
}

/// The matcher moves a proxy's credentials into a header, and kube wants them in the URL.
fn with_credentials(proxy: &Intercept) -> Option<Uri> {
    let Some(header) = proxy.basic_auth() else { return Some(proxy.uri().clone()) };
    let user = BASE64_STANDARD.decode(header.as_bytes().strip_prefix(b"Basic ")?).ok()?;
    let user: String = user.iter().map(|byte| format!("%{byte:02X}")).collect();
    format!("{}://{user}@{}", proxy.uri().scheme()?, proxy.uri().authority()?).parse().ok()
}

/// Each format is told, in its own way, that the text is not markup.
fn payload(format: Format, Report { workload, transition, .. }: &Report, at: Time) -> Value {
    let text = format!("freshen: {workload} in {}: {}", workload.namespace, transition.note());
    match format {
        Format::Json => json!({
            "time": at,
            "severity": if transition.is_warning() { "warning" } else { "normal" },
            "reason": transition.reason(),
            "kind": workload.kind.kind,
            "namespace": workload.namespace,
            "name": workload.name,
            "message": transition.note(),
        }),
        Format::Slack => {
            let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            json!({"text": text, "mrkdwn": false, "unfurl_links": false})
        }
        Format::Teams => json!({
            "type": "message",
            "attachments": [{
                "contentType": "application/vnd.microsoft.card.adaptive",
                "content": {
                    "type": "AdaptiveCard",
                    "version": "1.2",
                    "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}],
                },
            }],
        }),
        // It has no escapes: a code block turns formatting off, and a mention needs a '<'.
        Format::Gchat => {
            json!({"text": format!("```\n{}\n```", text.replace('`', "'").replace('<', "\u{2039}"))})
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{WorkloadId, kinds};

    #[test]
    fn markup_stays_text_in_every_format() {
        let workload = WorkloadId::new("shop", &kinds::DEPLOYMENT, "web");
        let transition = Transition::Warning(WarningReason::WriteFailed.with("_A_ <!channel> ``` &"));
        let payload = |format| {
            payload(
                format,
                &Report {
                    workload: workload.clone(),
                    uid: String::new(),
                    transition: transition.clone(),
                    change: None,
                },
                Time::default(),
            )
        };
        assert_eq!(payload(Format::Json)["message"], "_A_ <!channel> ``` &");
        assert_eq!(
            payload(Format::Slack)["text"],
            "freshen: deployment/web in shop: _A_ &lt;!channel&gt; ``` &amp;"
        );
        assert_eq!(payload(Format::Slack)["mrkdwn"], false);
        assert_eq!(
            payload(Format::Teams)["attachments"][0]["content"]["body"][0]["inlines"][0]["type"],
            "TextRun"
        );
        assert_eq!(
            payload(Format::Gchat)["text"],
            "```\nfreshen: deployment/web in shop: _A_ \u{2039}!channel> ''' &\n```"
        );
    }
}
