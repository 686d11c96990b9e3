//! What a canary's record says about the changed keys that it is trying.

use serde::{Deserialize, Serialize};

use crate::model::{Data, Digest, KeyFilter, SmallMap, SourceRef, small_map};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CanaryState {
    pub stage: CanaryStage,
    pub keys: CanaryKeys,
}

impl CanaryState {
    /// Whether the canary still holds back the other readers of its keys.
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
    /// The canary failed, and is now trying newer values.
    Retrying,
}

/// Keys by source, each with the digest of the value that is being tried.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CanaryKeys(#[serde(with = "small_map")] SmallMap<SourceRef, KeyDigests>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct KeyDigests(#[serde(with = "small_map")] SmallMap<String, Digest>);

impl CanaryKeys {
    /// Stands for every key of a source, where there are too many to name. No real key has this name.
    pub const WHOLE: &str = "*";
    pub const MAX_KEYS_PER_SOURCE: usize = 32;
    /// Once the names of the keys take this many bytes, each further source is tried whole. Without
    /// that, a change to hundreds of sources would not fit in an annotation.
    const MAX_KEY_BYTES: usize = 4 * 1024;

    /// Adds `keys` of one source, with the values that they have in `data`.
    pub fn insert<'a>(
        &mut self,
        source: &SourceRef,
        keys: impl IntoIterator<Item = &'a str>,
        data: Option<&Data>,
    ) {
        let mut digests = self.0.remove(source).unwrap_or_default().0;
        for key in keys {
            let value = data.and_then(|data| data.digests.get(key)).copied().unwrap_or_default();
            digests.insert(key.to_owned(), value);
        }
        if digests.is_empty() {
            return;
        }
        let all_names = self.iter().map(|(_, key, _)| key).chain(digests.keys().map(String::as_str));
        let bytes: usize = all_names.map(|key| key.len() + size_of::<Digest>() * 2).sum();
        let too_many = digests.len() > CanaryKeys::MAX_KEYS_PER_SOURCE || bytes > CanaryKeys::MAX_KEY_BYTES;
        if too_many || digests.contains_key(CanaryKeys::WHOLE) {
            digests = SmallMap::from_iter([(CanaryKeys::WHOLE.to_owned(), CanaryKeys::whole_value(data))]);
        }
        self.0.insert(source.clone(), KeyDigests(digests));
    }

    /// Whether `tried` is the digest of the value that `key` has in `data`.
    pub fn is_current(key: &str, tried: Digest, data: Option<&Data>) -> bool {
        if key == CanaryKeys::WHOLE {
            return tried == CanaryKeys::whole_value(data);
        }
        tried == data.and_then(|data| data.digests.get(key)).copied().unwrap_or_default()
    }

    fn whole_value(data: Option<&Data>) -> Digest {
        data.map(|data| data.digests.clone()).unwrap_or_default().sum(&KeyFilter::ALL)
    }

    pub fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.0.keys()
    }

    pub fn of_source(&self, source: &SourceRef) -> impl Iterator<Item = (&str, Digest)> + use<'_> {
        let keys = self.0.get(source).into_iter().flat_map(|keys| &keys.0);
        keys.map(|(key, digest)| (key.as_str(), *digest))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SourceRef, &str, Digest)> {
        self.sources()
            .flat_map(|source| self.of_source(source).map(move |(key, digest)| (source, key, digest)))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&SourceRef, &str, Digest) -> bool) {
        for (source, keys) in self.0.iter_mut() {
            keys.0.retain(|key, digest| keep(source, key, *digest));
        }
        self.0.retain(|_, keys| !keys.0.is_empty());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
