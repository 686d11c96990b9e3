//! Reads sources for a [`super::ClusterSnapshot`]: by lists where the caller may list, and otherwise one by one.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use super::{MAX_CONCURRENT_REQUESTS, MAX_SINGLE_GETS};
use crate::{
    cluster::{Cluster, Collection, Error, allowed},
    index::{Index, Read, ReadError, SeenVia, SourceRead},
    model::{Metadata, Object, ResourceVersion, SourceBody, SourceId, SourceKind, Time, kinds},
};

pub struct SourceReader<'a> {
    cluster: &'a Cluster,
    existing: BTreeMap<SourceId, Existing>,
    /// Kept from one look to the next, so that only what has changed is read again.
    answers: BTreeMap<SourceId, Result<SourceRead, Error>>,
}

struct Existing {
    version: ResourceVersion,
    last_written: Option<Time>,
}

impl<'a> SourceReader<'a> {
    pub fn new(cluster: &'a Cluster) -> SourceReader<'a> {
        SourceReader { cluster, existing: BTreeMap::new(), answers: BTreeMap::new() }
    }

    pub fn last_written(&self, id: &SourceId) -> Option<Time> {
        self.existing.get(id)?.last_written
    }

    pub fn is_forbidden(&self, id: &SourceId) -> bool {
        matches!(self.answers.get(id), Some(Err(error)) if error.code() == Some(403))
    }

    /// Tells the index which sources exist in `namespaces`, or at least which of the `referenced` ones do.
    pub async fn list(
        &mut self,
        index: &mut Index,
        namespaces: &BTreeSet<String>,
        mut referenced: BTreeSet<SourceId>,
        now: Time,
    ) -> Result<(), Error> {
        self.existing.clear();
        for kind in SourceKind::ALL {
            if self.list_kind(index, kind, namespaces, now).await? {
                referenced.retain(|id| id.kind != kind);
            }
        }
        if referenced.iter().any(|id| id.kind == SourceKind::ProviderClass) {
            referenced.retain(|id| id.kind != SourceKind::ProviderClass);
            match self.list_csi(index, namespaces, now).await {
                // Where the driver is not installed or may not be read, no rotation is known of.
                Err(error) if error.is_permanent() => {}
                other => other?,
            }
        }

        self.answers.retain(|id, answer| match (answer, self.existing.get(id)) {
            (Ok(answer), Some(existing)) => answer.version == existing.version,
            _ => false,
        });
        // Without a list, only asking for a source shows that it exists and what its annotations are.
        self.get_each(index, referenced, now).await
    }

    pub fn suppose(&mut self, id: &SourceId, body: SourceBody) -> Result<(), Error> {
        self.answers.insert(id.clone(), Ok(reduce(id, body)?));
        Ok(())
    }

    /// Answers every read that the index asks for.
    pub async fn answer_reads(&mut self, index: &mut Index, now: Time) -> Result<(), Error> {
        let reads: Vec<_> = std::iter::from_fn(|| index.next_read()).collect();
        for kind in SourceKind::ALL {
            let mut unread: BTreeSet<_> = reads.iter().map(|read| read.source.clone()).collect();
            unread.retain(|id| id.kind == kind && !self.answers.contains_key(id));
            // A list brings the data of every source, which pays only if a tenth of them are needed.
            if unread.len() > MAX_SINGLE_GETS && unread.len() * 10 > self.existing.len() {
                self.list_data(kind, &mut unread).await?;
            }
            self.get_each(index, unread, now).await?;
        }
        for read in reads {
            match self.answers.get(&read.source) {
                Some(Ok(answer)) => index.finish_read(&read, answer.clone()),
                // A command does not retry.
                Some(Err(error)) => {
                    _ = index.fail_read(&read, ReadError { is_permanent: true, ..error.into() })
                }
                None => index.finish_read(&read, SourceRead::default()),
            }
        }
        Ok(())
    }

    /// Returns whether the caller may list the kind.
    async fn list_kind(
        &mut self,
        index: &mut Index,
        kind: SourceKind,
        namespaces: &BTreeSet<String>,
        now: Time,
    ) -> Result<bool, Error> {
        if namespaces.is_empty() {
            return Ok(true);
        }
        let cluster = self.cluster;
        let collection = Collection::sources(kind).within(sole(namespaces));
        let put = |object: Object| self.put_existing(index, kind, object.metadata, now);
        Ok(allowed(cluster.list_metadata(&collection, put).await)?.is_some())
    }

    async fn list_csi(
        &mut self,
        index: &mut Index,
        namespaces: &BTreeSet<String>,
        now: Time,
    ) -> Result<(), Error> {
        if self.list_kind(index, SourceKind::ProviderClass, namespaces, now).await? {
            let mounts = Collection::workloads(&kinds::POD_MOUNT).within(sole(namespaces));
            self.cluster
                .list(&mounts, None, |object: Object| index.put_mount(object.into(), SeenVia::List, now))
                .await?;
        }
        Ok(())
    }

    /// Reads the `unread` sources in one list, and removes from that set those that it finds.
    async fn list_data(&mut self, kind: SourceKind, unread: &mut BTreeSet<SourceId>) -> Result<(), Error> {
        let namespaces = unread.iter().map(|id| id.namespace.to_string()).collect();
        let collection = Collection::sources(kind).within(sole(&namespaces));
        let keep = |body: SourceBody| {
            let id = id_of(kind, &body.metadata);
            if unread.remove(&id) {
                self.answers.insert(id.clone(), reduce(&id, body));
            }
        };
        allowed(self.cluster.list(&collection, None, keep).await)?;
        Ok(())
    }

    async fn get_each(&mut self, index: &mut Index, ids: BTreeSet<SourceId>, now: Time) -> Result<(), Error> {
        let cluster = self.cluster;
        let gets = ids.into_iter().map(async |id| {
            let result = cluster
                .get::<SourceBody>(&Collection::sources(id.kind).within(&*id.namespace), &id.name)
                .await;
            (id, result)
        });
        let mut results = stream::iter(gets).buffer_unordered(MAX_CONCURRENT_REQUESTS);
        while let Some((id, result)) = results.next().await {
            let (metadata, answer) = match result {
                Ok(body) => (Some(body.metadata.clone()), reduce(&id, body)),
                Err(error) if matches!(error.code(), Some(400 | 404)) => (None, Ok(SourceRead::default())),
                // For all that the caller can tell, the source exists.
                Err(error) if error.code() == Some(403) => {
                    (Some(Metadata::named(&id.namespace, &id.name)), Err(error))
                }
                Err(error) => return Err(error),
            };
            if let Some(metadata) = metadata
                && !self.existing.contains_key(&id)
            {
                self.put_existing(index, id.kind, metadata, now);
            }
            self.answers.insert(id, answer);
        }
        Ok(())
    }

    fn put_existing(&mut self, index: &mut Index, kind: SourceKind, metadata: Metadata, now: Time) {
        let existing = Existing { version: metadata.version, last_written: metadata.last_written() };
        self.existing.insert(id_of(kind, &metadata), existing);
        index.put_source(kind, metadata, SeenVia::List, now);
    }
}

fn id_of(kind: SourceKind, metadata: &Metadata) -> SourceId {
    SourceId { kind, namespace: metadata.namespace.as_str().into(), name: metadata.name.as_str().into() }
}

fn reduce(id: &SourceId, body: SourceBody) -> Result<SourceRead, Error> {
    Read::latest(id).reduce(body.metadata.version, Some(body))
}

/// The namespace to list in, if there is only one. Several are covered by one list of the whole cluster.
fn sole(namespaces: &BTreeSet<String>) -> Option<&str> {
    if namespaces.len() == 1 { namespaces.first().map(String::as_str) } else { None }
}
