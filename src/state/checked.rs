//! What the checks found in the values that a workload's pods have. The next change is judged against it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use serde::{Deserialize, Serialize};

use crate::model::{Data, KeyFilter, SmallMap, Time, small_map, verdict::Verdict};

/// It lists only the exceptions: a key that is named for a format, and is not in `flawed`, parsed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checked {
    /// The keys that did not parse, or held a certificate that did not match its private key.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub flawed: BTreeSet<String>,
    /// The keys that held PEM, each with the expiry of its certificate if it had one.
    #[serde(with = "small_map", skip_serializing_if = "SmallMap::is_empty")]
    pub pem: SmallMap<String, Option<Time>>,
    /// In place of `flawed` where the source is recorded as a sum: how many keys it had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flaws: Option<usize>,
    /// In place of `pem` where the source is recorded as a sum: the earliest expiry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Time>,
}

impl Checked {
    /// `data` is `None` for a source that does not exist.
    pub fn of(data: Option<&Data>, filter: &KeyFilter) -> Checked {
        let Some(data) = data else { return Checked::default() };
        let mut flawed = BTreeSet::new();
        let mut expiries = BTreeMap::new();
        for (key, verdict) in data.verdicts.iter().filter(|(key, _)| filter.covers(key)) {
            let is_flawed = match verdict {
                Verdict::Unparsed(_) => true,
                Verdict::Pem(pem) => {
                    expiries.insert(key.clone(), pem.validity.map(|validity| validity.not_after));
                    pem.mismatch(filter).is_some()
                }
            };
            if is_flawed {
                flawed.insert(key.clone());
            }
        }
        Checked { flawed, pem: small_map::tight(expiries), flaws: None, expires: None }
    }

    /// Takes what `other` says about the keys that pass `filter`, and keeps the rest.
    pub fn with_keys_of(mut self, other: &Checked, filter: &KeyFilter) -> Checked {
        self.flawed.retain(|key| !filter.covers(key));
        self.flawed.extend(other.flawed.iter().filter(|key| filter.covers(key)).cloned());
        self.pem.retain(|key, _| !filter.covers(key));
        let taken = other.pem.iter().filter(|(key, _)| filter.covers(key));
        self.pem.extend(taken.map(|(key, expiry)| (key.clone(), *expiry)));
        self
    }

    /// A form whose size does not depend on the source's, for a record that has no room for its keys.
    pub fn without_key_names(&self) -> Checked {
        let flaws = self.flaws.unwrap_or(self.flawed.len());
        let expires = self.expires.or(self.pem.values().flatten().min().copied());
        Checked { flaws: (flaws > 0).then_some(flaws), expires, ..Checked::default() }
    }

    pub fn is_empty(&self) -> bool {
        *self == Checked::default()
    }

    /// Most entries have nothing to list, and those share one allocation.
    pub fn shared(self) -> Arc<Checked> {
        static EMPTY: LazyLock<Arc<Checked>> = LazyLock::new(Arc::default);
        if self.is_empty() { Arc::clone(&EMPTY) } else { Arc::new(self) }
    }
}
