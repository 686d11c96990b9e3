//! Fills an index from lists, with no more than the caller's rights, and decides as the operator would.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    MAX_CONCURRENT_REQUESTS, MAX_SINGLE_GETS, OperatorView, WorkloadReport, operator_events,
    operators::MAX_OPERATORS, sources::SourceReader,
};
use crate::{
    cluster::{Cluster, Collection, Error, allowed},
    decide::{Fetched, Need, OperatorFacts, PastPods, Role, Rules, decide},
    index::{Index, SeenVia},
    model::{
        Kind, Metadata, Object, Pod, ResourceVersion, SourceBody, SourceId, SourceKind, SourceRef, Time,
        WorkloadId,
    },
    state::{OperatorSettings, Record, Workload},
};

const DECISION_DELAY: Duration = Role::Observer.lead();
/// The version of a source that `freshen plan` only supposes to exist.
pub const SUPPOSED: ResourceVersion = ResourceVersion(u64::MAX);

pub struct ClusterSnapshot<'a> {
    cluster: &'a Cluster,
    index: Index,
    ids: Vec<WorkloadId>,
    read_at: Time,
    sources: SourceReader<'a>,
    shares_etcd: BTreeMap<&'static Kind, bool>,
    operators: BTreeMap<OperatorSettings, Rc<OperatorView>>,
}

/// The answer to a [`Need`] that takes a request.
enum Answer {
    Pods(Vec<Pod>),
    PastPods(ResourceVersion, PastPods),
    CopiedRecord(Option<std::sync::Arc<Record>>),
}

impl<'a> ClusterSnapshot<'a> {
    pub fn new(cluster: &'a Cluster) -> ClusterSnapshot<'a> {
        ClusterSnapshot {
            cluster,
            index: Index::new(None),
            ids: Vec::new(),
            read_at: cluster.now(),
            sources: SourceReader::new(cluster),
            shares_etcd: BTreeMap::new(),
            operators: BTreeMap::new(),
        }
    }

    /// Reads the namespaces and sources of these workloads, and reports on each workload.
    pub async fn look(&mut self, workloads: Vec<Workload>) -> Result<Vec<WorkloadReport>, Error> {
        self.index = Index::new(None);
        self.read_at = self.cluster.now();
        self.ids = workloads.iter().map(|workload| workload.id.clone()).collect();
        let namespaces: BTreeSet<_> = self.ids.iter().map(|id| id.namespace.clone()).collect();
        self.operators.clear();
        for settings in
            workloads.iter().filter_map(operator_of).collect::<BTreeSet<_>>().into_iter().take(MAX_OPERATORS)
        {
            let operator = OperatorView::read(self.cluster, settings.clone()).await?;
            self.operators.insert(settings, Rc::new(operator));
        }
        let mut referenced = BTreeSet::new();
        for workload in workloads {
            referenced
                .extend(workload.references.iter().map(|found| found.source.resolve(&workload.id.namespace)));
            self.index.put_workload(workload, SeenVia::List, self.read_at);
        }
        self.read_namespaces(&namespaces).await?;
        self.sources.list(&mut self.index, &namespaces, referenced, self.read_at).await?;

        let mut reports = self.judge().await?;
        operator_events::explain_delays(self.cluster, &mut reports).await?;
        Ok(reports)
    }

    /// Has a source take other values, after a [`ClusterSnapshot::look`] and before a [`ClusterSnapshot::judge`].
    pub fn suppose(&mut self, id: &SourceId, mut body: SourceBody) -> Result<(), Error> {
        body.metadata.namespace = id.namespace.to_string();
        body.metadata.name = id.name.to_string();
        body.metadata.version = SUPPOSED;
        self.index.put_source(id.kind, body.metadata.clone(), SeenVia::List, self.read_at);
        self.sources.suppose(id, body)
    }

    /// Decides on each workload. What the decisions need is fetched in rounds, for all workloads at once.
    pub async fn judge(&mut self) -> Result<Vec<WorkloadReport>, Error> {
        let rules = Rules::without_waiting();
        let mut reports = BTreeMap::new();
        let mut undecided: BTreeMap<_, _> =
            self.ids.iter().map(|id| (id.clone(), Fetched::default())).collect();
        while !undecided.is_empty() {
            let mut needs = Vec::new();
            for (id, fetched) in &undecided {
                match self.try_to_decide(id, &rules, fetched) {
                    Some(Ok(report)) => _ = reports.insert(id.clone(), report),
                    Some(Err(need)) => needs
                        .extend(self.index.workload(id).map(|workload| (Workload::clone(workload), need))),
                    None => {}
                }
            }
            undecided.retain(|id, _| !reports.contains_key(id));
            self.fetch(needs, &mut undecided).await?;
            self.sources.answer_reads(&mut self.index, self.read_at).await?;
        }
        Ok(reports.into_values().collect())
    }

    /// `None` while one of the workload's sources has not been read.
    fn try_to_decide(
        &mut self,
        id: &WorkloadId,
        rules: &Rules,
        fetched: &Fetched,
    ) -> Option<Result<WorkloadReport, Need>> {
        self.index.track(id, rules, self.read_at);
        let settings = operator_of(self.index.workload(id)?);
        let operator =
            settings.and_then(|settings| self.operators.get(&settings)).cloned().unwrap_or_default();
        let of_operator =
            OperatorFacts { stop_switch: Some(&operator.stop_switch), ..OperatorFacts::default() };
        let mut facts = self.index.facts(id, rules, of_operator, fetched, self.read_at)?;

        // The `view` role has no right to Secrets, and its holders still need to know where a workload stands.
        let is_in_record = |name: &SourceRef| {
            let is_recorded =
                facts.workload.record.record().is_some_and(|record| record.sources.contains_key(name));
            is_recorded
                && name.kind == SourceKind::Secret
                && self.sources.is_forbidden(&name.resolve(&id.namespace))
        };
        let secrets: Vec<_> =
            facts.unreadable.iter().map(|(name, _)| name.clone()).filter(is_in_record).collect();
        facts.unreadable.retain(|(name, _)| !secrets.contains(name));
        facts.ignored.extend(secrets.iter().cloned());

        let decision = match decide(&facts, self.read_at + DECISION_DELAY) {
            Ok(decision) => decision,
            Err(need) => return Some(Err(need)),
        };
        let last_written = |name: &SourceRef| self.sources.last_written(&name.resolve(&id.namespace));
        let mut report = WorkloadReport::new(&facts, &decision, &operator, last_written);
        report.take_from_record(secrets);
        *self.index.memory_mut(id)? = decision.memory;
        Some(Ok(report))
    }

    async fn fetch(
        &mut self,
        needs: Vec<(Workload, Need)>,
        undecided: &mut BTreeMap<WorkloadId, Fetched>,
    ) -> Result<(), Error> {
        let mut requests = Vec::new();
        for (workload, need) in needs {
            let Some(fetched) = undecided.get_mut(&workload.id) else { continue };
            match need {
                Need::Source(name, version) => {
                    self.index.reread(&name.resolve(&workload.id.namespace), version, self.read_at)
                }
                Need::SharesEtcd => fetched.shares_etcd = Some(self.shares_etcd(&workload).await?),
                // Only the operator's surge asks for these, and a snapshot knows of no draining node.
                Need::DrainConstraints => fetched.drain_constraints = Some(Default::default()),
                Need::Alerts(_) => fetched.alerts = Some(Err("only the operator asks it".into())),
                Need::CopyValues(copies) => {
                    for copy in copies {
                        let namespace = &workload.id.namespace;
                        let body = allowed(self.cluster.copy(namespace, &copy).await)?.flatten();
                        let read = self.index.read_as(&copy.source.resolve(namespace));
                        fetched.copy_values.insert(copy, read.reduce_copy(body)?);
                    }
                }
                // A command makes no copy and binds no revision, so its decisions never ask for these.
                Need::Copies(_) | Need::LatestVersions(_) => _ = undecided.remove(&workload.id),
                Need::Pods | Need::PodsAsOf(_) | Need::CopiedRecord => requests.push((workload, need)),
            }
        }

        let (cluster, now) = (self.cluster, self.read_at + DECISION_DELAY);
        let answers = stream::iter(requests).map(async |(workload, need)| {
            Ok::<_, Error>((workload.id.clone(), request(cluster, &workload, need, now).await?))
        });
        let mut answers = answers.buffer_unordered(MAX_CONCURRENT_REQUESTS);
        while let Some((id, answer)) = answers.try_next().await? {
            let Some(fetched) = undecided.get_mut(&id) else { continue };
            match answer {
                Answer::Pods(pods) => fetched.pods = Some(pods),
                Answer::PastPods(version, pods) => _ = fetched.past_pods.insert(version, pods),
                Answer::CopiedRecord(record) => self.index.put_record(&id, record),
            }
        }
        Ok(())
    }

    async fn shares_etcd(&mut self, workload: &Workload) -> Result<bool, Error> {
        if let Some(known) = self.shares_etcd.get(workload.id.kind) {
            return Ok(*known);
        }
        let is_shared = self.cluster.shares_etcd_with_sources(workload, &SourceKind::ALL).await?;
        self.shares_etcd.insert(workload.id.kind, is_shared);
        Ok(is_shared)
    }

    async fn read_namespaces(&mut self, names: &BTreeSet<String>) -> Result<(), Error> {
        let cluster = self.cluster;
        let all = Collection::namespaces();
        let mut found = BTreeMap::new();
        let mut keep = |object: Object| _ = found.insert(object.metadata.name.clone(), object.metadata);
        let is_listed =
            names.len() > MAX_SINGLE_GETS && allowed(cluster.list(&all, None, &mut keep).await)?.is_some();
        if !is_listed {
            let gets = stream::iter(names).map(async |name| allowed(cluster.get::<Object>(&all, name).await));
            let objects: Vec<_> = gets.buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
            for object in objects.into_iter().flatten() {
                keep(object);
            }
        }
        // A Namespace that the caller may not read counts as one without annotations.
        for name in names {
            self.index.put_namespace(found.remove(name).unwrap_or_else(|| Metadata::named("", name)));
        }
        Ok(())
    }
}

/// `None` if no operator has recorded the workload.
fn operator_of(workload: &Workload) -> Option<OperatorSettings> {
    Some(workload.record.record()?.operator.as_deref().cloned().unwrap_or_default())
}

async fn request(cluster: &Cluster, workload: &Workload, need: Need, now: Time) -> Result<Answer, Error> {
    if need == Need::CopiedRecord {
        return Ok(Answer::CopiedRecord(cluster.copied_record(workload).await?));
    }
    if let Need::PodsAsOf(version) = need {
        let mut pods = None;
        if version != SUPPOSED {
            pods = allowed(cluster.pods_as_of(workload, version).await)?.flatten();
        }
        return Ok(Answer::PastPods(version, pods.map_or(PastPods::Compacted, PastPods::Listed)));
    }
    // Without the right to list pods, one is assumed that may have read anything.
    let unknown_pod = Pod {
        node: Some(String::new()),
        starts: vec![now],
        version: SUPPOSED,
        kubelet_answers: true,
        ..Pod::default()
    };
    let pods = allowed(cluster.pods(workload, None).await)?;
    Ok(Answer::Pods(pods.unwrap_or_else(|| vec![unknown_pod])))
}
