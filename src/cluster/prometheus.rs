//! Asks Prometheus which alerts have begun to fire. The URL may hold a password, so no error quotes it.

use std::{cell::RefCell, time::Duration};

use http::{Request, Uri};
use http_body_util::{BodyExt, Limited};
use kube::Client;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::{root_cause, web};

const TIMEOUT: Duration = Duration::from_secs(5);
/// After a query without an answer, none is sent for this long, so that the reconciles do not all hang.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(4);
/// The times come from a record, which a tenant can write, and a long range is costly for Prometheus.
const MAX_RANGE: Duration = Duration::from_secs(24 * 3600);
const MAX_OFFSET: Duration = Duration::from_secs(366 * 24 * 3600);
const MAX_REPLY_BYTES: usize = 1024 * 1024;

pub struct Prometheus {
    client: Client,
    /// What comes before `/api/v1/query`, where Prometheus is served under a prefix.
    prefix: String,
    last_failure: RefCell<Option<(Instant, String)>>,
}

enum Failure {
    NoAnswer(String),
    /// This may be particular to one namespace's query, so it holds up no other.
    BadAnswer(String),
}

#[derive(Deserialize)]
struct Reply {
    data: Vector,
}

#[derive(Deserialize)]
struct Vector {
    result: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    metric: Labels,
}

#[derive(Deserialize)]
struct Labels {
    alertname: String,
}

impl Prometheus {
    pub fn new(url: &str) -> Result<Prometheus, String> {
        let invalid = || "--prometheus-url is not an http or https URL without a query".to_owned();
        let url: Uri = url.parse().map_err(|_| invalid())?;
        let config = web::config(&url).filter(|_| url.query().is_none()).ok_or_else(invalid)?;
        let client = web::client(config)
            .map_err(|error| format!("cannot use --prometheus-url: {}", root_cause(&error)))?;
        Ok(Prometheus {
            client,
            prefix: url.path().trim_end_matches('/').into(),
            last_failure: RefCell::new(None),
        })
    }

    /// The names of the namespace's alerts that fired within the last `within`, and were not firing
    /// `not_ago` ago. Both count from Prometheus's own present, so its clock need not agree with freshen's.
    pub async fn new_alerts(
        &self,
        namespace: &str,
        within: Duration,
        not_ago: Duration,
    ) -> Result<Vec<String>, String> {
        if let Some((at, cause)) = &*self.last_failure.borrow()
            && at.elapsed() < PAUSE_AFTER_FAILURE
        {
            return Err(cause.clone());
        }
        let answer = timeout(TIMEOUT, self.send(&query(namespace, within, not_ago))).await;
        let cause =
            match answer.unwrap_or_else(|_| Err(Failure::NoAnswer("it did not answer in time".into()))) {
                Ok(alerts) => return Ok(alerts),
                Err(Failure::BadAnswer(cause)) => return Err(cause),
                Err(Failure::NoAnswer(cause)) => cause,
            };
        self.last_failure.replace(Some((Instant::now(), cause.clone())));
        Err(cause)
    }

    async fn send(&self, query: &str) -> Result<Vec<String>, Failure> {
        let path =
            format!("{}/api/v1/query?query={}", self.prefix, utf8_percent_encode(query, NON_ALPHANUMERIC));
        let request = Request::get(path)
            .body(Vec::new().into())
            .map_err(|error| Failure::BadAnswer(error.to_string()))?;
        let reply = self.client.send(request).await.map_err(|error| Failure::NoAnswer(root_cause(&error)))?;
        if !reply.status().is_success() {
            return Err(Failure::BadAnswer(format!("it answered {}", reply.status())));
        }
        let body = Limited::new(reply.into_body(), MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(|error| Failure::BadAnswer(error.to_string()))?.to_bytes();
        let reply: Reply = serde_json::from_slice(&body)
            .map_err(|_| Failure::BadAnswer("its answer is not that of a query".into()))?;
        Ok(reply.data.result.into_iter().map(|sample| sample.metric.alertname).collect())
    }
}

/// Nothing from an annotation goes into the query: the names are matched afterwards. The namespace is a
/// DNS label, as the API server has checked.
fn query(namespace: &str, within: Duration, not_ago: Duration) -> String {
    let firing = format!(r#"ALERTS{{alertstate="firing",namespace="{namespace}"}}"#);
    let lately = match within.min(MAX_RANGE).as_millis() {
        0..1000 => firing.clone(),
        millis => format!("({firing} or last_over_time({firing}[{millis}ms]))"),
    };
    format!(
        "count by (alertname) ({lately} unless {firing} offset {}ms)",
        not_ago.min(MAX_OFFSET).as_millis().max(1)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forged_time_gives_a_query_of_bounded_cost() {
        let query = query("shop", Duration::MAX, Duration::MAX);
        assert!(query.contains("[86400000ms]") && query.ends_with("offset 31622400000ms)"), "{query}");
    }
}
