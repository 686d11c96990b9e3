//! What a reload leaves on a pod, so that any process can tell which pods still need one.

use serde::{Deserialize, Serialize};

use super::{ResourceVersion, SmallMap, SourceRef, Time, small_map};

/// A resourceVersion for each of some sources.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceVersions(#[serde(with = "small_map")] pub SmallMap<SourceRef, ResourceVersion>);

/// The annotation `freshen.dev/reloaded`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reloaded {
    pub at: Time,
    /// The versions whose files the program had when it was told.
    pub sources: SourceVersions,
    /// How often the pod's containers had restarted just before.
    pub restarts: u32,
    /// Whether the pod was Ready just before.
    pub ready: bool,
    /// The files were not seen to arrive. The kubelet's longest delay was waited out instead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unproved: bool,
}

impl Reloaded {
    /// Whether the pod needs nothing from a run that began `since`. Neither test is enough alone: versions go
    /// back when etcd is restored, and an earlier leader's clock may have been ahead.
    pub fn covers(&self, since: Time, wanted: &SourceVersions) -> bool {
        self.at >= since && wanted.0.iter().all(|(name, version)| self.sources.0.get(name) >= Some(version))
    }
}
