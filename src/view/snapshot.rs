//! Fills an index from lists, with no more than the caller's rights, and decides as the operator would.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    cluster::{Cluster, Collection, Error, allowed},
    decide::{Fleet, Need, Rules, Setting, decide},
    model::{
        Metadata, Object, Pod, ResourceVersion, SourceBody, SourceId, SourceKind, Time, WorkloadId, kinds,
    },
    state::Workload,
};
use crate::{
    index::{Index, Read, SeenVia, SourceRead},
    view::WorkloadReport,
};

const AT_ONCE: usize = 16;
/// Up to this many are asked for one by one, and more than that in one list.
const FEW: usize = 30;
/// Everything is taken to have been read this long ago, so that no quiet time is left to wait for.
const AGE: Duration = Duration::from_secs(3);
/// The version of a source that is only supposed.
pub const SUPPOSED: ResourceVersion = ResourceVersion(u64::MAX);

pub struct ClusterSnapshot<'a> {
    cluster: &'a Cluster,
    index: Index,
    ids: Vec<WorkloadId>,
    at: Time,
    /// The version of each source, and when it was last written.
    listed: BTreeMap<SourceId, (ResourceVersion, Option<Time>)>,
    /// Kept from one look to the next, so that only what changed is read again.
    readings: BTreeMap<SourceId, Result<SourceRead, Error>>,
}

impl<'a> ClusterSnapshot<'a> {
    pub fn new(cluster: &'a Cluster) -> ClusterSnapshot<'a> {
        ClusterSnapshot {
            cluster,
            index: Index::new(None),
            ids: Vec::new(),
            at: cluster.now(),
            listed: BTreeMap::new(),
            readings: BTreeMap::new(),
        }
    }

    /// Reads the namespaces and sources of these workloads, and judges each.
    pub async fn look(&mut self, workloads: Vec<Workload>) -> Result<Vec<WorkloadReport>, Error> {
        (self.index, self.at) = (Index::new(None), self.cluster.now());
        self.listed.clear();
        self.ids = workloads.iter().map(|workload| workload.id.clone()).collect();
        let namespaces: BTreeSet<_> = self.ids.iter().map(|id| id.namespace.clone()).collect();
        let referenced = workloads.iter().flat_map(|workload| {
            workload.references.iter().map(|found| found.source.resolve(&workload.id.namespace))
        });
        let mut referenced: BTreeSet<_> = referenced.collect();
        for workload in workloads {
            self.index.put_workload(workload, SeenVia::List, self.at);
        }
        self.read_namespaces(&namespaces).await?;
        for kind in SourceKind::ALL {
            if self.read_names(kind, &namespaces).await? {
                referenced.retain(|id| id.kind != kind);
            }
        }
        if referenced.extract_if(.., |id| id.kind == SourceKind::ProviderClass).count() > 0 {
            self.read_mounts(&namespaces).await?;
        }
        // Without a list, only asking for a source shows that it exists and how it is marked.
        self.readings.retain(|id, reading| {
            reading.as_ref().is_ok_and(|reading| {
                self.listed.get(id).is_some_and(|(version, _)| *version == reading.version)
            })
        });
        self.read_each(referenced).await?;
        self.judge().await
    }

    /// Has a source take other values, after a [`ClusterSnapshot::look`] and before a [`ClusterSnapshot::judge`].
    pub fn suppose(&mut self, id: &SourceId, mut body: SourceBody) -> Result<(), Error> {
        (body.metadata.namespace, body.metadata.name, body.metadata.version) =
            (id.namespace.clone(), id.name.clone(), SUPPOSED);
        self.index.put_source(id.kind, body.metadata.clone(), SeenVia::List, self.at);
        self.readings.insert(id.clone(), Ok(latest(id).reduce(SUPPOSED, Some(body))?));
        Ok(())
    }

    pub async fn judge(&mut self) -> Result<Vec<WorkloadReport>, Error> {
        let (rules, later) = (Rules::without_waiting(), self.at + AGE);
        let (mut judged, fleet) = (BTreeMap::new(), Fleet { waiting: true, ..Fleet::default() });
        while judged.len() < self.ids.len() {
            let mut needs = Vec::new();
            for id in self.ids.iter().filter(|id| !judged.contains_key(*id)).cloned().collect::<Vec<_>>() {
                let Some(facts) = self.index.gather(&id, Setting { rules: &rules, fleet: &fleet }, self.at)
                else {
                    continue;
                };
                match decide(&facts, later) {
                    Ok(verdict) => {
                        let written = |name: &_| {
                            self.listed.get(&crate::model::SourceRef::resolve(name, &id.namespace))?.1
                        };
                        judged.insert(id.clone(), WorkloadReport::new(&facts, verdict.clone(), written));
                        self.index.remember(&id, &verdict);
                    }
                    Err(Need::CopiedRecord) => {
                        let record = self.cluster.copied_record(facts.workload).await?;
                        self.index.recall(&id, record);
                    }
                    // Only a drain asks for these, and a survey knows of none.
                    Err(Need::DrainConstraints) => self.index.put_surroundings(&id, Default::default()),
                    Err(Need::Pods(at)) => needs.push((facts.workload.clone(), at)),
                    Err(Need::Source(name, version)) => {
                        self.index.confirm(&name.resolve(&id.namespace), version, self.at)
                    }
                }
            }
            self.read_data().await?;
            self.read_pods(needs, later).await?;
        }
        Ok(judged.into_values().collect())
    }

    async fn read_namespaces(&mut self, names: &BTreeSet<String>) -> Result<(), Error> {
        let (cluster, all) = (self.cluster, Collection::namespaces());
        let mut found = BTreeMap::new();
        let keep = |object: Object| _ = found.insert(object.metadata.name.clone(), object.metadata);
        if names.len() <= FEW || allowed(cluster.list(&all, None, keep).await)?.is_none() {
            let gets = stream::iter(names).map(async |name| allowed(cluster.get::<Object>(&all, name).await));
            let got: Vec<_> = gets.buffer_unordered(AT_ONCE).try_collect().await?;
            found.extend(
                got.into_iter().flatten().map(|object| (object.metadata.name.clone(), object.metadata)),
            );
        }
        for name in names {
            self.index.put_namespace(found.remove(name).unwrap_or_else(|| Metadata::named("", name)));
        }
        Ok(())
    }

    /// Returns whether the caller may list them.
    async fn read_names(&mut self, kind: SourceKind, namespaces: &BTreeSet<String>) -> Result<bool, Error> {
        let cluster = self.cluster;
        let note = |object: Object| self.note(kind, object.metadata);
        Ok(namespaces.is_empty()
            || allowed(cluster.list_metadata(&spanning(kind, namespaces), note).await)?.is_some())
    }

    /// Where they are not served or may not be read, no rotation is known of.
    async fn read_mounts(&mut self, namespaces: &BTreeSet<String>) -> Result<(), Error> {
        let mounts = Collection::workloads(&kinds::POD_MOUNT)
            .within(spanning(SourceKind::ProviderClass, namespaces).namespace.as_deref());
        let read = async {
            if self.read_names(SourceKind::ProviderClass, namespaces).await? {
                self.cluster
                    .list(&mounts, None, |object: Object| {
                        self.index.put_mount(object.into(), SeenVia::List, self.at)
                    })
                    .await?;
            }
            Ok(())
        };
        read.await.or_else(|error: Error| if error.is_permanent() { Ok(()) } else { Err(error) })
    }

    fn note(&mut self, kind: SourceKind, metadata: Metadata) {
        let id = SourceId { kind, namespace: metadata.namespace.clone(), name: metadata.name.clone() };
        self.listed.insert(id, (metadata.version, metadata.last_written()));
        self.index.put_source(kind, metadata, SeenVia::List, self.at);
    }

    /// Answers every read that the index asks for.
    async fn read_data(&mut self) -> Result<(), Error> {
        let asked: Vec<_> = std::iter::from_fn(|| self.index.next_read()).collect();
        for kind in SourceKind::ALL {
            let unread = asked
                .iter()
                .map(|read| &read.source)
                .filter(|id| id.kind == kind && !self.readings.contains_key(id));
            let mut unread: BTreeSet<_> = unread.cloned().collect();
            if unread.len() > FEW && unread.len() * 10 > self.listed.len() {
                let all = spanning(kind, &unread.iter().map(|id| id.namespace.clone()).collect());
                let keep = |body: SourceBody| {
                    let id = SourceId {
                        kind,
                        namespace: body.metadata.namespace.clone(),
                        name: body.metadata.name.clone(),
                    };
                    if unread.remove(&id) {
                        self.readings
                            .insert(id.clone(), latest(&id).reduce(body.metadata.version, Some(body)));
                    }
                };
                allowed(self.cluster.list(&all, None, keep).await)?;
            }
            self.read_each(unread).await?;
        }
        for read in asked {
            let reading =
                self.readings.get(&read.source).cloned().unwrap_or_else(|| Ok(SourceRead::default()));
            self.index.finish_read(&read, reading.map_err(|error| error.to_string()));
        }
        Ok(())
    }

    async fn read_each(&mut self, ids: BTreeSet<SourceId>) -> Result<(), Error> {
        let cluster = self.cluster;
        let gets = ids.into_iter().map(async |id| {
            let got = cluster
                .get::<SourceBody>(&Collection::sources(id.kind).within(&*id.namespace), &id.name)
                .await;
            (id, got)
        });
        let mut answers = stream::iter(gets).buffer_unordered(AT_ONCE);
        while let Some((id, got)) = answers.next().await {
            let reading = match got {
                Ok(body) => {
                    if !self.listed.contains_key(&id) {
                        self.note(id.kind, body.metadata.clone());
                    }
                    latest(&id).reduce(body.metadata.version, Some(body))
                }
                Err(error) if matches!(error.code(), Some(400 | 404)) => Ok(SourceRead::default()),
                Err(error) if error.code() == Some(403) => {
                    // For all the caller can tell, it exists.
                    if !self.listed.contains_key(&id) {
                        self.note(id.kind, Metadata::named(&id.namespace, &id.name));
                    }
                    Err(error)
                }
                Err(error) => return Err(error),
            };
            self.readings.insert(id, reading);
        }
        Ok(())
    }

    async fn read_pods(
        &mut self,
        needs: Vec<(Workload, Option<ResourceVersion>)>,
        asked: Time,
    ) -> Result<(), Error> {
        let cluster = self.cluster;
        let lists = needs.into_iter().map(async |(workload, at)| {
            let pods = allowed(cluster.pods(&workload, at.filter(|at| *at != SUPPOSED)).await)?;
            // Without the right to see them, one is assumed that may have read anything.
            let suspect =
                Pod { node: Some(String::new()), starts: vec![asked], version: SUPPOSED, ..Pod::default() };
            Ok::<_, Error>((workload.id.clone(), at, pods.unwrap_or_else(|| vec![suspect])))
        });
        let mut answers = stream::iter(lists).buffer_unordered(AT_ONCE);
        while let Some((id, at, pods)) = answers.try_next().await? {
            self.index.put_pods(&id, at, asked, pods);
        }
        Ok(())
    }
}

fn latest(id: &SourceId) -> Read {
    Read { source: id.clone(), at: None, uids: Vec::new(), serial: 0 }
}

fn spanning(kind: SourceKind, namespaces: &BTreeSet<String>) -> Collection {
    Collection::sources(kind).within(namespaces.first().filter(|_| namespaces.len() == 1).map(String::as_str))
}
