//! The values of one source that a workload's pods started with, as digests.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Checked;
use crate::model::{
    Data, Digest, KeyFilter, ResourceVersion, SharedDigests, SmallMap, SourceRef, small_map, verdict::Format,
};

pub type SourceEntries = SmallMap<SourceRef, SourceEntry>;

/// One source, as the pods saw it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredEntry", into = "StoredEntry")]
pub struct SourceEntry {
    /// The source's resourceVersion. Only a later one can have given a pod other values.
    pub version: ResourceVersion,
    pub values: Values,
    /// A required source or key is missing, and has kept every pod from starting. The missing keys are
    /// left out of the filter, so that their first appearance is not a change.
    pub awaited: bool,
    /// What the checks found in these values. The first release did not record that.
    pub checked: Option<Arc<Checked>>,
}

impl SourceEntry {
    pub fn new(version: ResourceVersion, values: Values) -> SourceEntry {
        SourceEntry { version, values, awaited: false, checked: None }
    }

    /// The entry of pods that started on `data`, which is `None` for a source that does not exist.
    pub fn of(version: ResourceVersion, data: Option<&Data>, filter: &KeyFilter) -> SourceEntry {
        let checked = Some(Checked::of(data, filter).shared());
        SourceEntry { version, values: Values::of(data, filter), awaited: false, checked }
    }

    /// The entry of a source of which no key is recorded yet.
    pub fn without_keys() -> SourceEntry {
        SourceEntry::new(ResourceVersion(0), Values::of(None, &KeyFilter::NONE))
    }

    /// Whether the entry tracks `key`. For `None`, whether it tracks any key.
    pub fn tracks(&self, key: Option<&str>) -> bool {
        match (&self.values, key) {
            (Values::Sum(_), _) => true,
            (Values::Keys { filter, .. }, Some(key)) => filter.covers(key),
            (Values::Keys { filter, .. }, None) => *filter != KeyFilter::NONE,
        }
    }

    /// Whether the source had no tracked key, or did not exist.
    pub fn is_empty(&self) -> bool {
        matches!(&self.values, Values::Keys { filter, digests } if digests.within(filter).next().is_none())
    }
}

/// An entry in which the checks found nothing equals one from the first release, so that an upgrade does
/// not write every record again.
impl PartialEq for SourceEntry {
    fn eq(&self, other: &SourceEntry) -> bool {
        let SourceEntry { version, values, awaited, checked } = self;
        let nothing = Checked::default();
        *version == other.version
            && *values == other.values
            && *awaited == other.awaited
            && checked.as_deref().unwrap_or(&nothing) == other.checked.as_deref().unwrap_or(&nothing)
    }
}

impl Eq for SourceEntry {}

/// The wire format of [`SourceEntry`].
#[derive(Serialize, Deserialize)]
struct StoredEntry {
    rv: ResourceVersion,
    #[serde(flatten)]
    values: Values,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    awaited: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    checked: Option<Checked>,
}

impl From<StoredEntry> for SourceEntry {
    fn from(StoredEntry { rv, values, awaited, checked }: StoredEntry) -> SourceEntry {
        SourceEntry { version: rv, values, awaited, checked: checked.map(Checked::shared) }
    }
}

impl From<SourceEntry> for StoredEntry {
    fn from(SourceEntry { version, values, awaited, checked }: SourceEntry) -> StoredEntry {
        let checked = checked.and_then(|checked| match &values {
            Values::Sum(_) => Some(checked.without_key_names()),
            // An empty object says that every key with a format parsed, and is of no use without such a key.
            Values::Keys { filter, digests } => {
                let has_format = digests.within(filter).any(|(key, _)| Format::of_key(key).is_some());
                (has_format || !checked.is_empty()).then(|| Checked::clone(&checked))
            }
        });
        StoredEntry { rv: version, values, awaited, checked }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredValues", into = "StoredValues")]
pub enum Values {
    /// Only the keys that pass `filter` count, and one that has no digest was absent. The digests are
    /// the source's own, shared with its other readers, so they may have further keys.
    Keys { filter: KeyFilter, digests: SharedDigests },
    /// One digest for all tracked keys, where the record has no room for a digest each.
    Sum(Digest),
}

impl Values {
    /// `data` is `None` for a source that does not exist.
    pub fn of(data: Option<&Data>, filter: &KeyFilter) -> Values {
        let digests = data.map(|data| data.digests.clone()).unwrap_or_default();
        Values::Keys { filter: filter.clone(), digests }
    }

    pub fn differ_from(&self, data: Option<&Data>) -> bool {
        matches!(self, Values::Sum(_)) || self.differing_keys(data).next().is_some()
    }

    /// The tracked keys that have other values in `data`, in order. A sum cannot tell, and names none.
    pub fn changed_keys(&self, data: Option<&Data>) -> Vec<String> {
        let sorted: BTreeSet<_> = self.differing_keys(data).collect();
        sorted.into_iter().cloned().collect()
    }

    fn differing_keys<'a>(&'a self, data: Option<&'a Data>) -> Box<dyn Iterator<Item = &'a String> + 'a> {
        let Values::Keys { filter, digests } = self else { return Box::new(std::iter::empty()) };
        let Some(data) = data else { return Box::new(digests.within(filter).map(|(key, _)| key)) };
        // Most reconciles find the very digests that were recorded, which spares comparing each key.
        if data.digests.is_same_allocation(digests) {
            return Box::new(std::iter::empty());
        }
        let changed_or_removed =
            digests.within(filter).filter(|(key, digest)| !data.matches(key, Some(digest)));
        let added = data.within(filter).filter(|(key, _)| !digests.contains_key(*key));
        Box::new(changed_or_removed.chain(added).map(|(key, _)| key))
    }

    pub fn sum(&self) -> Digest {
        match self {
            Values::Keys { filter, digests } => digests.sum(filter),
            Values::Sum(sum) => *sum,
        }
    }

    /// The length of the JSON, or some number above `limit` if it is longer than that.
    pub(super) fn encoded_len(&self, limit: usize) -> usize {
        // A key takes more than its digest's 16 characters, so a source with many need not be encoded.
        if let Values::Keys { filter, digests } = self
            && digests.within(filter).nth(limit / 16).is_some()
        {
            return limit + 1;
        }
        super::to_json(self).len()
    }
}

impl PartialEq for Values {
    fn eq(&self, other: &Values) -> bool {
        match (self, other) {
            (Values::Sum(sum), Values::Sum(other_sum)) => sum == other_sum,
            (Values::Keys { filter, digests }, Values::Keys { filter: other_filter, digests: others }) => {
                filter == other_filter
                    && (digests.is_same_allocation(others)
                        || digests.within(filter).eq(others.within(filter)))
            }
            _ => false,
        }
    }
}

impl Eq for Values {}

/// The wire format of [`Values`].
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredValues {
    Keys {
        #[serde(default, skip_serializing_if = "KeyFilter::is_all")]
        view: KeyFilter,
        #[serde(with = "small_map")]
        keys: SmallMap<String, Digest>,
    },
    Sum {
        sum: Digest,
    },
}

impl From<StoredValues> for Values {
    fn from(stored: StoredValues) -> Values {
        match stored {
            StoredValues::Keys { view, keys } => Values::Keys { filter: view, digests: keys.into() },
            StoredValues::Sum { sum } => Values::Sum(sum),
        }
    }
}

impl From<Values> for StoredValues {
    fn from(values: Values) -> StoredValues {
        match values {
            Values::Keys { filter, digests } => {
                let keys = digests.within(&filter).map(|(key, digest)| (key.clone(), digest)).collect();
                StoredValues::Keys { view: filter, keys }
            }
            Values::Sum(sum) => StoredValues::Sum { sum },
        }
    }
}
