//! A canary's trial of changed keys, as its record keeps it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Data, Digest, SourceRef};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CanaryState {
    pub stage: CanaryStage,
    pub keys: CanaryKeys,
}

impl CanaryState {
    /// Whether it still holds the other readers of its keys back.
    pub fn is_open(&self) -> bool {
        self.stage != CanaryStage::Passed
    }

    pub fn is_open_on(&self, source: &SourceRef) -> bool {
        self.is_open() && self.keys.0.contains_key(source)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CanaryStage {
    Running,
    Passed,
    Failed,
    /// It failed, and is running on other values.
    Retrying,
}

/// Keys, with the digests of the values that are being tried.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CanaryKeys(pub BTreeMap<SourceRef, BTreeMap<String, Digest>>);

impl CanaryKeys {
    /// Stands for every key of a source, where there are too many to name. No real key has this name.
    pub const WHOLE: &str = "*";
    const MOST_KEYS: usize = 32;

    pub fn insert(&mut self, source: &SourceRef, key: &str, data: Option<&Data>) {
        let keys = self.0.entry(source.clone()).or_default();
        let whole = key == CanaryKeys::WHOLE
            || keys.contains_key(CanaryKeys::WHOLE)
            || !keys.contains_key(key) && keys.len() >= CanaryKeys::MOST_KEYS;
        if whole {
            *keys = [(
                CanaryKeys::WHOLE.into(),
                Digest::sum(
                    data.into_iter().flat_map(|data| &data.digests).map(|(key, digest)| (key, *digest)),
                ),
            )]
            .into();
        } else {
            keys.insert(key.into(), data.and_then(|data| data.digests.get(key)).copied().unwrap_or_default());
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SourceRef, &str, Digest)> {
        self.0
            .iter()
            .flat_map(|(source, keys)| keys.iter().map(move |(key, digest)| (source, key.as_str(), *digest)))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&SourceRef, &str, Digest) -> bool) {
        self.0.retain(|source, keys| {
            keys.retain(|key, digest| keep(source, key, *digest));
            !keys.is_empty()
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
