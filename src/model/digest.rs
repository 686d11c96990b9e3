//! Digests of values. A source's data is reduced to these as soon as it is read.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt,
    hash::{BuildHasher, RandomState},
    ops::Deref,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::{
    KeyFilter, Metadata, SmallMap, SourceKind, object::or_default, small_map::tight, verdict::Verdicts,
};

/// The first 64 bits of a SHA-256 or an HMAC-SHA-256 over length-prefixed parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest(u64);

impl Digest {
    pub fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Digest {
        let mut hash = Sha256::new();
        feed(parts, |bytes| hash.update(bytes));
        Digest::truncate(&hash.finalize())
    }

    pub fn keyed<P: AsRef<[u8]>>(key: &[u8], parts: impl IntoIterator<Item = P>) -> Digest {
        let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        feed(parts, |bytes| mac.update(bytes));
        Digest::truncate(&mac.finalize().into_bytes())
    }

    /// One digest for many named ones.
    pub fn sum<N: AsRef<str>>(digests: impl IntoIterator<Item = (N, Digest)>) -> Digest {
        Digest::of(digests.into_iter().map(|(name, digest)| format!("{digest}{}", name.as_ref())))
    }

    fn truncate(hash: &[u8]) -> Digest {
        Digest(hash.iter().take(8).fold(0, |bits, byte| bits << 8 | u64::from(*byte)))
    }
}

fn feed<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>, mut update: impl FnMut(&[u8])) {
    for part in parts {
        update(&(part.as_ref().len() as u64).to_be_bytes());
        update(part.as_ref());
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Digest, Self::Error> {
        u64::from_str_radix(&text, 16).map(Digest)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> String {
        digest.to_string()
    }
}

/// The digests of a source's values, by key.
pub type Digests = SmallMap<String, Digest>;

/// The digests of one version of a source. They are held once, however many workloads read the source.
#[derive(Clone, Debug, Default)]
pub struct SharedDigests(Arc<DigestsWithSum>);

#[derive(Debug, Default)]
struct DigestsWithSum {
    by_key: Digests,
    /// The sum that was last asked for. Every reader of a large source asks for it at every reconcile.
    last_sum: Mutex<Option<Box<(KeyFilter, Digest)>>>,
}

impl SharedDigests {
    /// Summing fewer keys than this is not worth the memory that remembering the sum takes.
    const MIN_KEYS_TO_CACHE: usize = 64;

    /// The keys that pass `filter`, in order.
    pub fn within<'a>(
        &'a self,
        filter: &'a KeyFilter,
    ) -> Box<dyn Iterator<Item = (&'a String, Digest)> + 'a> {
        match filter {
            // A workload that reads one key of thousands must not walk through them all.
            KeyFilter::Only(keys) => Box::new(keys.iter().filter_map(|key| Some((key, *self.get(key)?)))),
            KeyFilter::Except(_) => Box::new(
                self.iter().filter(|(key, _)| filter.covers(key)).map(|(key, digest)| (key, *digest)),
            ),
        }
    }

    /// One digest for the keys that pass `filter`.
    pub fn sum(&self, filter: &KeyFilter) -> Digest {
        if self.len() < SharedDigests::MIN_KEYS_TO_CACHE {
            return Digest::sum(self.within(filter));
        }
        let mut last = self.0.last_sum.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|last| last.0 != *filter);
        last.get_or_insert_with(|| Box::new((filter.clone(), Digest::sum(self.within(filter))))).1
    }

    pub fn is_same_allocation(&self, other: &SharedDigests) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl From<Digests> for SharedDigests {
    fn from(by_key: Digests) -> SharedDigests {
        SharedDigests(Arc::new(DigestsWithSum { by_key, last_sum: Mutex::default() }))
    }
}

impl Deref for SharedDigests {
    type Target = Digests;

    fn deref(&self) -> &Digests {
        &self.0.by_key
    }
}

impl PartialEq for SharedDigests {
    fn eq(&self, other: &SharedDigests) -> bool {
        self.is_same_allocation(other) || **self == **other
    }
}

impl Eq for SharedDigests {}

/// A ConfigMap or Secret with its values. It has no `Debug`, so that it cannot be logged.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceBody {
    pub metadata: Metadata,
    immutable: Option<bool>,
    r#type: Option<String>,
    #[serde(deserialize_with = "or_default")]
    data: BTreeMap<String, Option<String>>,
    #[serde(deserialize_with = "or_default")]
    binary_data: BTreeMap<String, Option<String>>,
    #[serde(deserialize_with = "or_default")]
    string_data: BTreeMap<String, Option<String>>,
}

/// A value that should be base64 and is not.
#[derive(Debug, thiserror::Error)]
#[error("the value of key {0:?} is not base64")]
pub struct NotBase64(String);

/// A source's values by key, decoded from base64.
pub type PlainValues<'a> = BTreeMap<&'a str, Cow<'a, [u8]>>;

impl SourceBody {
    /// Digests each value. A Secret's are keyed by its UID, and again by each of the `former` UIDs
    /// that its name has had, so that it can be compared with its predecessors.
    pub fn reduce(&self, kind: SourceKind, former: &[String]) -> Result<Data, NotBase64> {
        static FINGERPRINT_KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

        let values = self.plain_values(kind)?;
        let mut data = Data {
            immutable: self.is_immutable(),
            fingerprint: FINGERPRINT_KEY.hash_one(&values),
            copy_id: self.copy_id(),
            ..Data::default()
        };
        if kind != SourceKind::Secret {
            data.digests = digest_each(&values, None).into();
            return Ok(data);
        }
        data.digests = digest_each(&values, Some(self.metadata.uid.as_bytes())).into();
        for uid in former {
            data.former.push(digest_each(&values, Some(uid.as_bytes())).into());
        }
        Ok(data)
    }

    /// With `hmac_key`, the digests cannot be used to test guesses of a value.
    pub fn digests(&self, kind: SourceKind, hmac_key: Option<&[u8]>) -> Result<Digests, NotBase64> {
        Ok(digest_each(&self.plain_values(kind)?, hmac_key))
    }

    pub fn is_immutable(&self) -> bool {
        self.immutable == Some(true)
    }

    pub fn secret_type(&self) -> Option<&str> {
        self.r#type.as_deref()
    }

    pub fn copy_id(&self) -> Digest {
        self.salted_hash(&self.copy_salt())
    }

    /// The salt keeps a copy's name from being used to test guesses. A copy holds it, and not the UID.
    pub(super) fn copy_salt(&self) -> String {
        Digest::keyed(self.metadata.uid.as_bytes(), ["copy"]).to_string()
    }

    pub(super) fn salted_hash(&self, salt: &str) -> Digest {
        let mut parts = Vec::new();
        for (field, values) in [("data", &self.data), ("binaryData", &self.binary_data)] {
            for (key, value) in values {
                parts.extend([field, key, value.as_deref().unwrap_or_default()]);
            }
        }
        Digest::keyed(salt.as_bytes(), parts)
    }

    /// The source's kind, type and data, without any metadata.
    pub fn manifest(&self, kind: SourceKind) -> Value {
        let mut manifest = json!({"apiVersion": "v1", "kind": kind.kind()});
        for (field, values) in [("data", &self.data), ("binaryData", &self.binary_data)] {
            if !values.is_empty() {
                manifest[field] = json!(values);
            }
        }
        if let Some(secret_type) = self.secret_type() {
            manifest["type"] = secret_type.into();
        }
        manifest
    }

    pub fn plain_values(&self, kind: SourceKind) -> Result<PlainValues<'_>, NotBase64> {
        let (encoded, plain) = match kind {
            SourceKind::Secret => (&self.data, &self.string_data),
            SourceKind::ConfigMap | SourceKind::ProviderClass => (&self.binary_data, &self.data),
        };
        let mut values = PlainValues::new();
        for (name, value) in encoded {
            // The API server takes base64 that is wrapped over lines.
            let joined = value.as_deref().unwrap_or_default().replace(['\r', '\n'], "");
            let bytes = BASE64_STANDARD.decode(joined).map_err(|_| NotBase64(name.clone()))?;
            values.insert(name, bytes.into());
        }
        // A Secret's `stringData` wins over its `data`, as it does in the API server.
        for (name, value) in plain {
            values.insert(name, value.as_deref().unwrap_or_default().as_bytes().into());
        }
        Ok(values)
    }
}

fn digest_each(values: &PlainValues, hmac_key: Option<&[u8]>) -> Digests {
    let digest = |name: &str, value: &[u8]| match hmac_key {
        Some(hmac_key) => Digest::keyed(hmac_key, [name.as_bytes(), value]),
        None => Digest::of([name.as_bytes(), value]),
    };
    tight(values.iter().map(|(name, value)| (name.to_string(), digest(name, value))).collect())
}

/// What is left of a source's data: a digest for each key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Data {
    pub digests: SharedDigests,
    /// The same values, digested under each UID that the Secret had before.
    pub former: Vec<SharedDigests>,
    /// A hash of all keys and values, which is the same for copies of a Secret in different namespaces.
    /// Its key is random for each process, so it must never be stored or shown.
    pub fingerprint: u64,
    /// The ID of the copy that the shield makes of these values.
    pub copy_id: Digest,
    /// What the checks of the values found. The index fills it in, since the parsers are in a higher layer.
    pub verdicts: Verdicts,
    pub immutable: bool,
    /// The digests are only a guess at what the pods have mounted, so a difference is never a change.
    pub tentative: bool,
}

impl Data {
    /// Whether `key` has the value that gave `digest`, or is absent as it was.
    pub fn matches(&self, key: &str, digest: Option<&Digest>) -> bool {
        self.under_each_uid().any(|digests| digests.get(key) == digest)
    }

    /// The digests under the current UID, then under each former one.
    pub fn under_each_uid(&self) -> impl Iterator<Item = &SharedDigests> {
        std::iter::once(&self.digests).chain(&self.former)
    }

    pub fn within<'a>(&'a self, filter: &'a KeyFilter) -> impl Iterator<Item = (&'a String, Digest)> {
        self.digests.within(filter)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reduce(kind: SourceKind, object: Value, former: &[String]) -> Data {
        serde_json::from_value::<SourceBody>(object).unwrap().reduce(kind, former).unwrap()
    }

    /// Records hold these digests, so a change here would restart every tracked workload. The
    /// expected values were computed with Python's hashlib and hmac.
    #[test]
    fn digests_are_pinned() {
        let config = reduce(SourceKind::ConfigMap, json!({"data": {"key": "value"}}), &[]);
        assert_eq!(config.digests.get("key").unwrap().to_string(), "9ab483f9276b2ed1");
        let secret = json!({"metadata": {"uid": "the-uid"}, "data": {"key": "dmFsdWU="}});
        assert_eq!(
            reduce(SourceKind::Secret, secret, &[]).digests.get("key").unwrap().to_string(),
            "07f8bdf85ac84c5f"
        );
        assert_eq!(Digest::sum(config.within(&KeyFilter::ALL)).to_string(), "a0838b26e029cd51");
    }

    #[test]
    fn every_way_to_write_a_value_gives_one_digest() {
        let digests = |kind, object| reduce(kind, object, &[]).digests;
        let text = digests(SourceKind::ConfigMap, json!({"data": {"a": "value"}}));
        assert_eq!(text, digests(SourceKind::ConfigMap, json!({"binaryData": {"a": "dmFs\ndWU=\n"}})));
        let both = json!({"data": {"a": "b2xk"}, "stringData": {"a": "value"}});
        let encoded = json!({"data": {"a": "dmFsdWU="}, "stringData": null});
        assert_eq!(digests(SourceKind::Secret, both), digests(SourceKind::Secret, encoded));
    }

    #[test]
    fn a_secret_matches_its_predecessor_only_under_the_former_uid() {
        let secret = |uid| json!({"metadata": {"uid": uid}, "data": {"a": "dmFsdWU="}});
        let old = reduce(SourceKind::Secret, secret("old"), &[]);
        assert!(!reduce(SourceKind::Secret, secret("new"), &[]).matches("a", old.digests.get("a")));
        assert!(
            reduce(SourceKind::Secret, secret("new"), &["old".into()]).matches("a", old.digests.get("a"))
        );
    }

    #[test]
    fn copies_of_a_secret_share_a_fingerprint_and_no_digest() {
        let secret = |uid, key: &str, value| {
            reduce(SourceKind::Secret, json!({"metadata": {"uid": uid}, "stringData": {key: value}}), &[])
        };
        let (original, copy) = (secret("one", "a", "bc"), secret("two", "a", "bc"));
        assert_eq!(original.fingerprint, copy.fingerprint);
        assert_ne!(original.digests, copy.digests);
        for (key, value) in [("a", "other"), ("other", "bc"), ("ab", "c")] {
            assert_ne!(original.fingerprint, secret("two", key, value).fingerprint);
        }
    }

    #[test]
    fn parts_cannot_run_into_each_other() {
        assert_ne!(Digest::of(["ab", "c"]), Digest::of(["a", "bc"]));
    }
}
