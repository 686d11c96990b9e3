//! Reading one version of a source, of which only digests are kept.

use crate::{
    cluster::{Cluster, Error},
    model::{Data, ResourceVersion, SourceBody, SourceId, Time},
};

/// A request for a source's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub source: SourceId,
    /// That very version, or none for the latest.
    pub at: Option<ResourceVersion>,
    /// The UIDs that its name has had, to digest it under as well.
    pub uids: Vec<String>,
    /// Tells its answer from that of a read that was given up.
    pub serial: u64,
}

/// The answer to a [`Read`].
#[derive(Clone, Debug, Default)]
pub struct SourceRead {
    /// The version of the cluster that the answer describes.
    pub as_of: ResourceVersion,
    /// The source's own version; `as_of` if it did not exist.
    pub version: ResourceVersion,
    pub uid: String,
    pub written: Option<Time>,
    pub data: Option<Data>,
}

impl Read {
    pub async fn perform(&self, cluster: &Cluster) -> Result<SourceRead, Error> {
        let (as_of, body) = cluster.source(&self.source, self.at).await?;
        self.reduce(as_of, body)
    }

    pub fn reduce(&self, as_of: ResourceVersion, body: Option<SourceBody>) -> Result<SourceRead, Error> {
        let Some(body) = body else {
            return Ok(SourceRead { as_of, version: as_of, ..SourceRead::default() });
        };
        let former: Vec<_> = self.uids.iter().filter(|uid| **uid != body.metadata.uid).cloned().collect();
        let data = body.reduce(self.source.kind, &former);
        let data = data.map_err(|cause| Error::Failed {
            action: format!("read {}", self.source.name),
            cause: cause.to_string(),
        })?;
        let metadata = body.metadata;
        Ok(SourceRead {
            as_of,
            version: metadata.version,
            written: metadata.last_written(),
            uid: metadata.uid,
            data: Some(data),
        })
    }
}
