//! What applying a ConfigMap or Secret from a file would do to the live one.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::{Failure, files::FileEntry};
use crate::{
    cluster::{Cluster, Collection, Error},
    manifest::apply_over,
    model::{SourceBody, SourceId, helm},
};

/// A ConfigMap or Secret in the files, as the cluster would have it after the apply.
pub struct Applied {
    pub id: SourceId,
    pub object: FileEntry,
    /// The keys that the apply would add, change or remove.
    pub changed_keys: BTreeSet<String>,
    /// The keys of a Helm release's source that would stay, although the file lacks them.
    pub keys_kept_from_helm: Vec<String>,
    /// The cluster does not have the source yet.
    pub is_new: bool,
}

/// `None` if the source does not exist.
pub async fn live_source(cluster: &Cluster, id: &SourceId) -> Result<Option<Value>, Error> {
    cluster.get_opt(&Collection::sources(id.kind).within(&*id.namespace), &id.name).await
}

impl Applied {
    pub fn over(live: Option<Value>, id: SourceId, mut object: FileEntry) -> Result<Applied, Failure> {
        let is_new = live.is_none();
        let mut before = SourceBody::default();
        let mut keys_kept_from_helm = Vec::new();
        if let Some(live) = live {
            let kept_keys = apply_over(&mut object.entry, &live);
            if live["metadata"]["annotations"][helm::RELEASE_NAME].is_string() {
                keys_kept_from_helm = kept_keys;
            }
            before = SourceBody::deserialize(live).unwrap_or_default();
        }
        let after = object.entry.source_body().map_err(|error| object.locate(error))?;
        let [before, after] = [before, after].map(|body| body.digests(id.kind, None).unwrap_or_default());
        let changed = before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
        Ok(Applied { id, object, changed_keys: changed.cloned().collect(), keys_kept_from_helm, is_new })
    }
}
