//! What is stored about a reload in place.

use serde::{Deserialize, Serialize};

use crate::model::{Pod, SmallMap, SourceRef, SourceVersions, Time, small_map};

/// The operator has the recipe that the workload names. The commands learn that from the record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownRecipe {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
}

/// A reload that is under way. How far it has come is on the pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReloadRun {
    pub recipe: String,
    pub began: Time,
    pub sources: SourceVersions,
    /// The keys that have changed. A source is left out if those are not known, or are too many.
    #[serde(with = "small_map")]
    pub keys: SmallMap<SourceRef, Vec<String>>,
    /// How many pods were not Ready when it began. As many may be so during it.
    pub unready: u32,
    /// An earlier run has failed on some of these very files, so no restart may take this one's place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_refused_files: bool,
    /// Why the recipe cannot run at all. A restart then takes the reload's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cannot_run: Option<String>,
}

impl ReloadRun {
    /// An annotation has room for this many sources, and as many keys in all.
    pub const MAX_ENTRIES: usize = 64;

    pub fn count_unready<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> u32 {
        pods.into_iter().map(|pod| u32::from(pod.ready_since.is_none())).sum()
    }

    pub fn has_reloaded(&self, pod: &Pod) -> bool {
        pod.reloaded.as_ref().is_some_and(|reloaded| reloaded.covers(self.began, &self.sources))
    }
}
