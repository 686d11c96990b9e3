//! A failed request, in words that name the cause.

use std::{error::Error as _, time::Duration};

use kube::core::Status;

use crate::model::{escape_controls, truncate};

/// An admission webhook's message can be of any length.
const MAX_MESSAGE_BYTES: usize = 600;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The server answered with an error status.
    #[error("cannot {action}: {message}{}", advice(*.code, .message))]
    Refused { action: String, code: u16, message: String, retry_after: Option<Duration> },
    /// The request is not named, so that an outage gives equal errors, which are logged once.
    #[error("cannot reach the API server at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    /// The request timed out, or its reply could not be used.
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: String },
}

fn advice(code: u16, message: &str) -> &'static str {
    // A quota, an admission policy or a namespace that is being deleted gives a 403 too, and no right
    // helps there. Only the authorizer says `User "name" cannot list resource ...`.
    let lacks_a_right = message.contains("User \"") && message.contains("\" cannot ");
    match code {
        401 => "; check the credentials",
        403 if lacks_a_right => "; grant that right",
        _ => "",
    }
}

impl Error {
    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        if let Error::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether asking again would give the same answer. Conflict, Gone and Too Many Requests may pass.
    pub fn is_permanent(&self) -> bool {
        matches!(self.code(), Some(400..409 | 411..429))
    }

    /// Whether a write may have taken effect all the same, as when its reply is lost.
    pub fn may_have_been_applied(&self) -> bool {
        !matches!(self.code(), Some(400..500))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Error::Refused { retry_after, .. } = self { *retry_after } else { None }
    }

    /// `retry_after` is the reply's header, which wins over the delay in the Status.
    pub(super) fn refused(action: &str, status: &Status, retry_after: Option<Duration>) -> Error {
        let mut message = status.message.trim().to_owned();
        if message.is_empty() {
            message = format!("the API server answered {}", status.code);
        }
        // When an eviction is refused, only the causes name the PodDisruptionBudget.
        if status.code == 429
            && let Some(details) = &status.details
        {
            for cause in &details.causes {
                message = format!("{message} {}", cause.message);
            }
        }
        let delay_in_status =
            status.details.as_ref().map(|details| Duration::from_secs(details.retry_after_seconds.into()));
        Error::Refused {
            action: action.into(),
            code: status.code,
            message: truncate(&escape_controls(&message.replace('\n', " ")), MAX_MESSAGE_BYTES).into(),
            retry_after: retry_after.or(delay_in_status),
        }
    }

    pub(super) fn timed_out(action: &str, limit: Duration) -> Error {
        Error::failed(action, format!("no answer in {} seconds", limit.as_secs()))
    }

    pub(super) fn failed(action: &str, cause: impl ToString) -> Error {
        Error::Failed { action: action.into(), cause: cause.to_string() }
    }

    /// A decoder's message may quote the reply, so it is left out.
    pub(super) fn undecodable(action: &str) -> Error {
        Error::failed(action, "the reply is not what Kubernetes sends")
    }

    pub(super) fn from_kube(action: &str, server: &str, error: &kube::Error) -> Error {
        match error {
            kube::Error::Api(status) => Error::refused(action, status, None),
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Error::undecodable(action),
            kube::Error::BuildRequest(cause) => Error::failed(action, cause),
            _ => Error::Unreachable { server: server.into(), cause: root_cause(error) },
        }
    }
}

/// The innermost error, such as "connection refused". The errors around it only name libraries.
pub fn root_cause(error: &kube::Error) -> String {
    let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}

/// Turns a 403 into `None`, for a read that freshen can do without.
pub fn allowed<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(403) => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_missing_right_is_answered_with_the_advice_to_grant_it() {
        let is_advised = |message: &str| {
            let status = Status { code: 403, message: message.into(), ..Status::default() };
            Error::refused("evict", &status, None).to_string().contains("grant that right")
        };
        assert!(is_advised(r#"pods "a" is forbidden: User "u" cannot create resource "pods/eviction""#));
        assert!(!is_advised("unable to create new content in namespace shop because it is being terminated"));
        assert!(!is_advised(r#"admission webhook "policy" denied the request: you cannot do that"#));
    }
}
