//! Everything that a decision about one workload rests on.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{CopyStates, Memory, Role, Rules, Scheduler};
use crate::{
    model::{
        ActivePause, CopyRef, Data, DrainConstraints, KeyFilter, Neighbours, Order, Pod, Policy, Problem,
        Reference, ResourceVersion, SourceRef, SourceSettings, StopSwitch, Taints, Time, WorkloadId, Writers,
    },
    state::{CopiedValues, OperatorSettings, SourceEntry, Workload, record::FirstObserved},
};

pub struct Facts<'a> {
    pub workload: &'a Workload,
    pub policy: &'a Policy,
    pub rules: &'a Rules,
    /// The stop switch comes before the workload's own pause.
    pub pause: Option<ActivePause>,
    pub memory: &'a Memory,
    pub fetched: &'a Fetched,
    pub operator: OperatorFacts<'a>,
    pub readers: &'a dyn Readers,
    pub copies: &'a dyn CopyStates,
    /// The tracked sources that have been read.
    pub sources: BTreeMap<SourceRef, Source<'a>>,
    /// Tracked sources of which no key counts. They are never read.
    pub ignored: Vec<SourceRef>,
    /// Tracked sources that could not be read, with the cause.
    pub unreadable: Vec<(SourceRef, &'a str)>,
    /// Sources that are not tracked, but that the pods need and that do not exist.
    pub untracked_missing: Vec<SourceRef>,
    /// Sources that the workload asks to watch, in namespaces that freshen does not watch.
    pub out_of_scope: Vec<SourceRef>,
    /// Set if the workload surges on drain and may have a pod on a draining node.
    pub drain: Option<DrainFacts<'a>>,
}

/// What the running operator knows. The commands see only the stop switch.
#[derive(Clone, Copy, Default)]
pub struct OperatorFacts<'a> {
    pub stop_switch: Option<&'a StopSwitch>,
    /// `None` for a default installation.
    pub settings: Option<&'a Arc<OperatorSettings>>,
    pub scheduler: Option<&'a Scheduler>,
    /// Why the requests for this workload keep failing, if they do.
    pub write_error: Option<&'a str>,
    /// The record is not written in a dry run, nor while another tool keeps removing it.
    pub keeps_record_in_memory: bool,
}

#[derive(Clone, Copy)]
pub struct DrainFacts<'a> {
    pub nodes: &'a BTreeMap<String, Taints>,
    pub since: Time,
}

/// What a decision may know of the other workloads.
pub trait Readers: Neighbours {
    /// The tracked workloads of `namespace` that have recorded `source`.
    fn of_source<'a>(
        &'a self,
        namespace: &'a str,
        source: &'a SourceRef,
    ) -> Box<dyn Iterator<Item = Reader<'a>> + 'a>;
}

pub struct Reader<'a> {
    pub id: &'a WorkloadId,
    pub entry: &'a SourceEntry,
    /// `None` while the workload's changed annotations have yet to be read.
    pub order: Option<&'a Order>,
    pub is_stateful_set: bool,
}

/// One tracked source.
pub struct Source<'a> {
    /// The keys that count for this workload.
    pub filter: KeyFilter,
    /// Set if the source is in a volume that the template declares and does not mount: the keys that
    /// count even if no injected sidecar mounts that volume.
    pub filter_without_sidecars: Option<KeyFilter>,
    /// `None` if the template's containers do not read the source.
    pub reference: Option<&'a Reference>,
    /// The source's recent values, oldest first, ending in `latest`.
    pub history: &'a [Snapshot],
    pub latest: &'a Snapshot,
    /// The history is complete up to this resourceVersion.
    pub read_up_to: ResourceVersion,
    /// The highest resourceVersion for which the source was read again, in answer to [`Need::Source`].
    pub reread_for: ResourceVersion,
    pub settings: SourceSettings,
    pub problems: &'a [Problem],
}

/// A source's values from one resourceVersion on.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub version: ResourceVersion,
    /// When freshen learnt of this version.
    pub at: Time,
    /// A list revealed this version, not a watch, so other values may have come before it.
    pub unseen: bool,
    /// The latest time in `managedFields`. The write was no earlier, but may have been later, since
    /// removing a key does not move that time.
    pub written: Option<Time>,
    pub writers: Writers,
    /// `None` while the source does not exist.
    pub data: Option<Data>,
}

impl Snapshot {
    pub fn as_edit(&self) -> FirstObserved {
        // After a gap in the watch, the time of the last write says nothing about the first.
        let written = if self.unseen { None } else { self.written };
        FirstObserved { version: self.version, at: self.at, unseen: self.unseen, written }
    }
}

impl<'a> Source<'a> {
    /// Whether a new pod could not become Ready on these values.
    pub fn blocks(&self, snapshot: &Snapshot) -> bool {
        self.reference.is_some_and(|reference| reference.is_blocked_by(snapshot.data.as_ref()))
    }

    /// Whether any container could have started on these values.
    pub fn is_readable(&self, snapshot: &Snapshot) -> bool {
        !self.reference.is_some_and(|reference| reference.blocks_every_reader(snapshot.data.as_ref()))
    }

    pub fn copied_values(&self, snapshot: &Snapshot) -> CopiedValues {
        CopiedValues::of(snapshot.data.as_ref(), &self.filter)
    }

    /// The part of the history on which a container could have started.
    pub fn readable_history(&self) -> impl DoubleEndedIterator<Item = &'a Snapshot> {
        self.history.iter().filter(|snapshot| self.is_readable(snapshot))
    }
}

/// Something that has to be read from the API server before a decision can be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// The workload's pods as they are now.
    Pods,
    /// The workload's pods as they were at a resourceVersion.
    PodsAsOf(ResourceVersion),
    /// Whether the resourceVersions of sources, pods and this kind of workload can be compared.
    SharesEtcd,
    /// The source once more, because the record names a later version than the watch has delivered.
    Source(SourceRef, ResourceVersion),
    /// The latest record on a Deployment's ReplicaSets, in case an undo has put an older one back.
    CopiedRecord,
    /// The PDBs and volume claims of the namespace.
    DrainConstraints,
    /// The names of the alerts that have begun to fire for the workload's namespace.
    Alerts(AlertQuery),
    /// That each of these copies is checked, and made if it is missing. [`CopyStates`] has the outcome.
    Copies(Vec<CopyRef>),
    /// The digests of what these copies hold.
    CopyValues(Vec<CopyRef>),
    /// The versions that these sources have now, whatever their watch has delivered.
    LatestVersions(Vec<SourceRef>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AlertQuery {
    /// An alert counts if it fired at any moment from this time on,
    pub from: Time,
    /// unless it was firing at this one.
    pub before: Time,
}

/// The answers to [`Need`]s. They last for one reconcile.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    pub pods: Option<Vec<Pod>>,
    pub past_pods: BTreeMap<ResourceVersion, PastPods>,
    pub shares_etcd: Option<bool>,
    pub drain_constraints: Option<DrainConstraints>,
    /// The error says why Prometheus has not answered.
    pub alerts: Option<Result<Vec<String>, String>>,
    /// `None` for a copy that is gone, is not genuine, or may not be read.
    pub copy_values: BTreeMap<CopyRef, Option<Data>>,
    pub latest_versions: BTreeMap<SourceRef, LatestVersion>,
}

#[derive(Clone, Copy, Debug)]
pub struct LatestVersion {
    /// The source's own version, or the cluster's if the source does not exist.
    pub version: ResourceVersion,
    pub exists: bool,
}

#[derive(Clone, Debug)]
pub enum PastPods {
    Listed(Vec<Pod>),
    /// The API server keeps only about five minutes of history.
    Compacted,
}

impl<'a> Facts<'a> {
    /// The pods that serve, or may yet.
    pub fn pods(&self) -> Result<Vec<&'a Pod>, Need> {
        Ok(not_terminating(self.pods_including_terminating()?))
    }

    pub fn pods_including_terminating(&self) -> Result<&'a [Pod], Need> {
        self.fetched.pods.as_deref().ok_or(Need::Pods)
    }

    /// The pods as they were at `version`, which may be a source's. `None` if that cannot be known.
    pub fn pods_as_of(&self, version: ResourceVersion) -> Result<Option<Vec<&'a Pod>>, Need> {
        if !self.shares_etcd()? {
            return Ok(None);
        }
        match self.fetched.past_pods.get(&version) {
            Some(PastPods::Listed(pods)) => Ok(Some(not_terminating(pods))),
            Some(PastPods::Compacted) => Ok(None),
            None => Err(Need::PodsAsOf(version)),
        }
    }

    /// Kubernetes orders resourceVersions only within one resource. They are ordered across resources
    /// too where one etcd stores them all, which `--etcd-servers-overrides` can change.
    pub fn shares_etcd(&self) -> Result<bool, Need> {
        self.fetched.shares_etcd.ok_or(Need::SharesEtcd)
    }

    /// How long the sources must be quiet before a restart. The commands do not wait.
    pub fn debounce(&self) -> Duration {
        match self.rules.role {
            Role::Operator => self.policy.settle.unwrap_or(self.rules.settle),
            Role::Observer => Duration::ZERO,
        }
    }

    /// The least time from the first edit to the restart, which Reloader's `pause-period` asks for.
    pub fn delay(&self) -> Duration {
        match self.rules.role {
            Role::Operator => self.policy.delay.unwrap_or_default(),
            Role::Observer => Duration::ZERO,
        }
    }

    /// Whether another workload has to wait for this one, by its wave or its `after`.
    pub fn is_followed(&self) -> bool {
        self.operator.scheduler.is_some_and(|scheduler| scheduler.is_followed(&self.workload.id))
    }
}

fn not_terminating(pods: &[Pod]) -> Vec<&Pod> {
    pods.iter().filter(|pod| !pod.terminating).collect()
}
