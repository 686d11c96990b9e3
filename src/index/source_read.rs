//! One read of a source's data, of which only digests and verdicts are kept.

use crate::{
    cluster::Error,
    manifest,
    model::{Data, ResourceVersion, SourceBody, SourceId, Time, Writers},
};

/// A request for a source's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub source: SourceId,
    /// The very version to read, or `None` for the latest.
    pub at: Option<ResourceVersion>,
    /// The UIDs that a Secret of this name has had. Its values are digested under each of them.
    pub uids: Vec<String>,
    /// Tells the answer to this read from that to an earlier one, which the index has given up on.
    pub serial: u64,
}

/// The answer to a [`Read`].
#[derive(Clone, Debug, Default)]
pub struct SourceRead {
    /// The version of the cluster that the answer describes.
    pub as_of: ResourceVersion,
    /// The source's own version, or `as_of` if it did not exist.
    pub version: ResourceVersion,
    pub uid: String,
    pub written: Option<Time>,
    pub writers: Writers,
    pub data: Option<Data>,
}

#[derive(Clone, Debug)]
pub struct ReadError {
    pub message: String,
    /// Asking again would give the same answer, as after a 403.
    pub is_permanent: bool,
}

impl From<&Error> for ReadError {
    fn from(error: &Error) -> ReadError {
        ReadError { message: error.to_string(), is_permanent: error.is_permanent() }
    }
}

impl Read {
    /// A read that the index did not ask for.
    pub fn latest(source: &SourceId) -> Read {
        Read { source: source.clone(), at: None, uids: Vec::new(), serial: 0 }
    }

    /// Reduces a copy as if it were the source, so that the two can be compared.
    pub fn reduce_copy(&self, copy: Option<SourceBody>) -> Result<Option<Data>, Error> {
        let Some(mut body) = copy else { return Ok(None) };
        body.metadata.uid = self.uids.first().cloned().unwrap_or_default();
        Ok(self.reduce(body.metadata.version, Some(body))?.data)
    }

    /// Reduces the API server's answer to digests and verdicts. `body` is `None` if the source did not exist.
    pub fn reduce(&self, as_of: ResourceVersion, body: Option<SourceBody>) -> Result<SourceRead, Error> {
        let Some(body) = body else {
            return Ok(SourceRead { as_of, version: as_of, ..SourceRead::default() });
        };
        let former_uids: Vec<_> =
            self.uids.iter().filter(|uid| **uid != body.metadata.uid).cloned().collect();
        let kind = self.source.kind;
        let unreadable =
            |cause| Error::Failed { action: format!("read {}", self.source.name), cause: format!("{cause}") };
        let mut data = body.reduce(kind, &former_uids).map_err(unreadable)?;
        data.verdicts = manifest::value::check_all(&body.plain_values(kind).map_err(unreadable)?);
        let metadata = body.metadata;
        Ok(SourceRead {
            as_of,
            version: metadata.version,
            written: metadata.last_written(),
            writers: metadata.writers,
            uid: metadata.uid,
            data: Some(data),
        })
    }
}
