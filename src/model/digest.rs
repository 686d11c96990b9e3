//! Digests of values. A source's data is reduced to these as soon as it is read.

use std::{collections::BTreeMap, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{KeyFilter, Metadata, SmallMap, SourceKind, object::or_default, small_map::tight};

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

/// By key.
pub type Digests = SmallMap<String, Digest>;

/// A ConfigMap or Secret with its values. It has no `Debug`, so that it cannot be logged.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceBody {
    pub metadata: Metadata,
    immutable: Option<bool>,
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

impl SourceBody {
    /// Digests each value. A Secret's are keyed by its UID, and again by each of the `former` UIDs
    /// that its name has had, so that it can be compared with its predecessors.
    pub fn reduce(&self, kind: SourceKind, former: &[String]) -> Result<Data, NotBase64> {
        let uids = std::iter::once(&self.metadata.uid).chain(former);
        let keys: Vec<_> = match kind {
            SourceKind::Secret => uids.map(|uid| Some(uid.as_bytes())).collect(),
            _ => vec![None],
        };
        let mut keyings = keys.into_iter().map(|key| self.digests(kind, key));
        Ok(Data {
            digests: keyings.next().transpose()?.unwrap_or_default(),
            former: keyings.collect::<Result<_, _>>()?,
            immutable: self.immutable == Some(true),
            tentative: false,
        })
    }

    pub fn digests(&self, kind: SourceKind, key: Option<&[u8]>) -> Result<Digests, NotBase64> {
        let (encoded, plain) = match kind {
            SourceKind::Secret => (&self.data, &self.string_data),
            _ => (&self.binary_data, &self.data),
        };
        let digest = |name: &String, value: &[u8]| {
            let parts = [name.as_bytes(), value];
            (name.clone(), key.map_or_else(|| Digest::of(parts), |key| Digest::keyed(key, parts)))
        };
        let decoded = encoded.iter().map(|(name, value)| {
            // The API server takes base64 that is wrapped over lines.
            let joined = value.as_deref().unwrap_or_default().replace(['\r', '\n'], "");
            let bytes = BASE64_STANDARD.decode(joined).map_err(|_| NotBase64(name.clone()))?;
            Ok(digest(name, &bytes))
        });
        let plain =
            plain.iter().map(|(name, value)| digest(name, value.as_deref().unwrap_or_default().as_bytes()));
        decoded.chain(plain.map(Ok)).collect::<Result<_, _>>().map(tight)
    }
}

/// What is left of a source's data: a digest for each key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Data {
    pub digests: Digests,
    /// The same values, digested under each UID that the Secret had before.
    pub former: Vec<Digests>,
    pub immutable: bool,
    /// Only a guess at what the pods have, which is never a change.
    pub tentative: bool,
}

impl Data {
    /// Whether `key` has the value that gave `digest`, or is absent as it was.
    pub fn matches(&self, key: &str, digest: Option<&Digest>) -> bool {
        self.keyings().any(|digests| digests.get(key) == digest)
    }

    pub fn keyings(&self) -> impl Iterator<Item = &Digests> {
        std::iter::once(&self.digests).chain(&self.former)
    }

    pub fn within<'a>(&'a self, view: &'a KeyFilter) -> impl Iterator<Item = (&'a String, Digest)> {
        self.digests.iter().filter(|(key, _)| view.covers(key)).map(|(key, digest)| (key, *digest))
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
        let text = reduce(SourceKind::ConfigMap, json!({"data": {"a": "value"}}), &[]);
        assert_eq!(text, reduce(SourceKind::ConfigMap, json!({"binaryData": {"a": "dmFs\ndWU=\n"}}), &[]));
        let both = json!({"data": {"a": "b2xk"}, "stringData": {"a": "value"}});
        let encoded = json!({"data": {"a": "dmFsdWU="}, "stringData": null});
        assert_eq!(reduce(SourceKind::Secret, both, &[]), reduce(SourceKind::Secret, encoded, &[]));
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
    fn parts_cannot_run_into_each_other() {
        assert_ne!(Digest::of(["ab", "c"]), Digest::of(["a", "bc"]));
    }
}
