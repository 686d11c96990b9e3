//! A failed request, in words that name the cause.

use std::{error::Error as _, time::Duration};

use crate::model::truncate;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {message}{}", advice(*.code))]
    Refused { action: String, code: u16, message: String, retry_after: Option<Duration> },
    /// Says nothing of the request, as every other one fails alike.
    #[error("cannot reach the API server at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: String },
}

fn advice(code: u16) -> &'static str {
    match code {
        401 => "; check the credentials",
        403 => "; grant that right",
        _ => "",
    }
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Error::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether asking again would give the same answer.
    pub fn is_permanent(&self) -> bool {
        matches!(self.code(), Some(400..409 | 411..429))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Error::Refused { retry_after, .. } = self { *retry_after } else { None }
    }

    pub(super) fn refused(action: &str, status: &kube::core::Status) -> Error {
        let seconds = status.details.as_ref().map(|details| details.retry_after_seconds.into());
        let message = match status.message.trim() {
            "" => format!("the API server answered {}", status.code),
            // Of a refused eviction, only the cause names the budget.
            message if status.code == 429 => status
                .details
                .iter()
                .flat_map(|details| &details.causes)
                .fold(message.into(), |all, cause| format!("{all} {}", cause.message)),
            message => truncate(message, 600).replace('\n', " "),
        };
        Error::Refused {
            action: action.into(),
            code: status.code,
            message,
            retry_after: seconds.map(Duration::from_secs),
        }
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
            kube::Error::Api(status) => Error::refused(action, status),
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Error::undecodable(action),
            kube::Error::BuildRequest(cause) => Error::failed(action, cause),
            _ => Error::Unreachable { server: server.into(), cause: root_cause(error) },
        }
    }
}

/// The innermost error, such as "connection refused". Those around it only name libraries.
pub fn root_cause(error: &kube::Error) -> String {
    let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}

/// None if the caller lacks the right.
pub fn allowed<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.code() == Some(403) => Ok(None),
        other => other.map(Some),
    }
}
