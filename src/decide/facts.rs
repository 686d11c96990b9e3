//! Everything that a decision about one workload rests on.

use std::{collections::BTreeMap, time::Duration};

use super::{Memory, Role, Rules, ScheduleDecision};
use crate::{
    model::{
        Data, Digest, DrainConstraints, KeyFilter, Pod, Policy, Problem, Reference, ResourceVersion,
        SourceId, SourceRef, SourceSettings, Taints, Time,
    },
    state::{Workload, record::FirstObserved},
};

/// What a decision is given beyond the index.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub rules: &'a Rules,
    pub fleet: &'a Fleet,
}

/// How the other workloads bear on this one.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// freshen's own Namespace, if it is paused.
    pub stopped_by: Option<String>,
    /// Others are waiting for a rollout to end.
    pub waiting: bool,
    /// The answer to this workload's claim, and the change that it was for.
    pub admission: Option<(Digest, ScheduleDecision)>,
}

pub trait Census {
    /// Whether that many tracked workloads read the key, or with none any key of the source.
    fn is_read_by(&self, workloads: usize, source: &SourceId, key: Option<&str>) -> bool;
}

pub struct Facts<'a> {
    pub workload: &'a Workload,
    pub policy: &'a Policy,
    pub rules: &'a Rules,
    pub fleet: &'a Fleet,
    pub census: &'a dyn Census,
    /// The tracked sources that have been read.
    pub sources: BTreeMap<SourceRef, Source<'a>>,
    /// Those of which no key counts. They are never read.
    pub ignored: Vec<SourceRef>,
    /// Those that could not be read, with the cause.
    pub unreadable: Vec<(SourceRef, &'a str)>,
    /// Sources that are not tracked, but that the pods need and that do not exist.
    pub absent: Vec<SourceRef>,
    /// Sources that it asks to have watched, in namespaces that are not.
    pub out_of_reach: Vec<SourceRef>,
    /// The nodes that are being emptied, if it surges for that and may have a pod on one.
    pub draining: Option<&'a BTreeMap<String, Taints>>,
    pub drain_since: Time,
    pub memory: &'a Memory,
    pub pods: &'a PodLists,
}

pub struct Source<'a> {
    pub view: KeyFilter,
    /// None if the pods do not refer to it, and it is only watched.
    pub reference: Option<&'a Reference>,
    /// Its recent values, oldest first, ending in `latest`.
    pub history: &'a [Snapshot],
    pub latest: &'a Snapshot,
    /// The history is complete at least up to here.
    pub confirmed: ResourceVersion,
    pub marks: SourceSettings,
    pub problems: &'a [Problem],
}

/// A source's values from one version on.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub version: ResourceVersion,
    /// When freshen learnt of it.
    pub at: Time,
    /// It was found rather than seen to happen, so other values may have come before it.
    pub unseen: bool,
    /// When the object says that it was last written, which is only a hint.
    pub written: Option<Time>,
    /// None while the source does not exist.
    pub data: Option<Data>,
}

impl Snapshot {
    pub fn onset(&self) -> FirstObserved {
        FirstObserved { version: self.version, at: self.at, unseen: self.unseen }
    }
}

impl Source<'_> {
    /// Whether a new pod could not become Ready on these values.
    pub fn blocks(&self, snapshot: &Snapshot) -> bool {
        self.reference.is_some_and(|reference| reference.is_blocked_by(snapshot.data.as_ref()))
    }

    /// Whether any container could have started on these values.
    pub fn is_readable(&self, snapshot: &Snapshot) -> bool {
        !self.reference.is_some_and(|reference| reference.blocks_every_reader(snapshot.data.as_ref()))
    }
}

/// The workload's pods, as far as a decision has asked for them.
#[derive(Clone, Debug, Default)]
pub struct PodLists {
    /// With the time at which they were asked for.
    pub current: Option<(Time, Vec<Pod>)>,
    pub past: Option<(ResourceVersion, Vec<Pod>)>,
    pub surroundings: Option<DrainConstraints>,
}

/// What has to be read before a decision can be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// The workload's pods, now or as they were at a version.
    Pods(Option<ResourceVersion>),
    /// The source again: the record knows of a later version than the watch has delivered.
    Source(SourceRef, ResourceVersion),
    /// The latest record among a Deployment's ReplicaSets, in case an undo has put an older one back.
    CopiedRecord,
    DrainConstraints,
}

impl<'a> Facts<'a> {
    /// The pods that serve or may yet, from a list no older than `since`.
    pub fn pods_since(&self, since: Time) -> Result<impl Iterator<Item = &'a Pod> + Clone + use<'a>, Need> {
        let listed = self.pods.current.as_ref().filter(|(asked, _)| *asked >= since);
        listed.map(|(_, pods)| staying(pods)).ok_or(Need::Pods(None))
    }

    pub fn pods(&self) -> Result<impl Iterator<Item = &'a Pod> + Clone + use<'a>, Need> {
        self.pods_since(Time::default())
    }

    pub fn pods_at(
        &self,
        version: ResourceVersion,
    ) -> Result<impl Iterator<Item = &'a Pod> + Clone + use<'a>, Need> {
        let listed = self.pods.past.as_ref().filter(|(at, _)| *at == version);
        listed.map(|(_, pods)| staying(pods)).ok_or(Need::Pods(Some(version)))
    }

    pub fn delay(&self) -> Duration {
        self.policy.delay.filter(|_| self.rules.role == Role::Operator).unwrap_or_default()
    }

    pub fn settle(&self) -> Duration {
        self.policy.settle.filter(|_| self.rules.role == Role::Operator).unwrap_or(self.rules.settle)
    }
}

fn staying(pods: &[Pod]) -> impl Iterator<Item = &Pod> + Clone {
    pods.iter().filter(|pod| !pod.terminating)
}
