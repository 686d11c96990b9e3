//! The record: which values a workload's pods started with, and what is under way about that.
//!
//! It is stored in clusters, so every later release reads this format whole. `docs/architecture.md`
//! describes it, and `tests/golden` pins it.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Data, Digest, Digests, KeyFilter, Pod, PodSet, ResourceVersion, Scope, SmallMap, SourceRef, Status,
        Time, small_map,
    },
    state::CanaryState,
};

const FORMAT: u64 = 1;
/// Past this many bytes, the largest sources are recorded by one digest instead of one for each key.
const BUDGET: usize = 8 * 1024;
/// With names of up to 200 characters, a record of this many sources stays within the limit on annotations.
pub const MAX_SOURCES: usize = 256;

pub const MAX_PARKED: usize = 32;

pub type Entries = SmallMap<SourceRef, Entry>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The workload's: a record that was copied or restored to another counts as none.
    pub uid: String,
    /// The workload's version when this was written. It shows when an undo brings an older one back.
    #[serde(rename = "rev")]
    pub revision: ResourceVersion,
    #[serde(default, skip_serializing_if = "Scope::is_default")]
    pub scope: Scope,
    #[serde(with = "small_map")]
    pub sources: Entries,
    /// What pods of an earlier template have of the sources that the present one no longer reads.
    #[serde(default, with = "small_map", skip_serializing_if = "Entries::is_empty")]
    pub parked: Entries,
    /// Of the template's references, to tell when they have changed unseen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub references: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patterns: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Pending>,
    /// Why the workload is not being restarted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Status>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    /// Shared, since it is half of a record and seldom differs between copies.
    pub restart: Option<Arc<Restart>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<CanaryState>,
}

/// One source, as the pods saw it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The source's version: only later ones can have given a pod other values.
    #[serde(rename = "rv")]
    pub version: ResourceVersion,
    #[serde(flatten)]
    pub values: Values,
    /// Something required is missing and has kept every pod from starting. It is left out of the
    /// view, so that its first appearance is no change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaited: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Values {
    /// A key that is in the view and has no digest was absent.
    Keys {
        #[serde(default = "all", skip_serializing_if = "is_all")]
        view: KeyFilter,
        #[serde(with = "small_map")]
        keys: Digests,
    },
    Sum {
        sum: Digest,
    },
}

fn all() -> KeyFilter {
    KeyFilter::ALL
}

fn is_all(view: &KeyFilter) -> bool {
    *view == KeyFilter::ALL
}

impl Entry {
    /// A source of which nothing is recorded yet.
    pub const NOTHING: Entry =
        Entry::new(ResourceVersion(0), Values::Keys { view: KeyFilter::NONE, keys: Digests::new() });

    pub const fn new(version: ResourceVersion, values: Values) -> Entry {
        Entry { version, values, awaited: false }
    }

    /// Whether that key counts, or with none any key.
    pub fn covers(&self, key: Option<&str>) -> bool {
        let Values::Keys { view, .. } = &self.values else { return true };
        key.map_or(*view != KeyFilter::NONE, |key| view.covers(key))
    }

    pub fn is_empty(&self) -> bool {
        matches!(&self.values, Values::Keys { keys, .. } if keys.is_empty())
    }
}

impl Values {
    /// The keys whose values in `data` are other ones, or none if all are the same. Of a sum, it
    /// is only known that some are.
    pub fn differences(&self, data: Option<&Data>) -> Option<Vec<String>> {
        let Values::Keys { view, keys } = self else { return Some(Vec::new()) };
        let present = data.into_iter().flat_map(|data| data.within(view)).map(|(key, _)| key);
        let all: BTreeSet<_> = keys.keys().chain(present).collect();
        let differing =
            all.into_iter().filter(|key| !data.is_some_and(|data| data.matches(key, keys.get(*key))));
        Some(differing.cloned().collect::<Vec<_>>()).filter(|differing| !differing.is_empty())
    }

    pub fn of(data: Option<&Data>, view: &KeyFilter) -> Values {
        let keys =
            data.into_iter().flat_map(|data| data.within(view)).map(|(key, digest)| (key.clone(), digest));
        Values::Keys { keys: keys.collect(), view: view.clone() }
    }

    pub fn sum(&self) -> Digest {
        match self {
            Values::Keys { keys, .. } => Digest::sum(keys.iter().map(|(key, digest)| (key, *digest))),
            Values::Sum { sum } => *sum,
        }
    }
}

/// The first moment at which a pod could have read a value other than the recorded one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirstObserved {
    #[serde(rename = "rv")]
    pub version: ResourceVersion,
    /// When freshen learnt of it.
    pub at: Time,
    /// It happened at some unknown time before that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unseen: bool,
}

/// A change that has not reached the pods.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    pub change: Digest,
    pub onset: FirstObserved,
    pub sources: Vec<SourceRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Earlier>,
}

/// The pods that came before one change. Once they are gone, whatever replaced them, it has landed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Earlier {
    pub change: Digest,
    /// When they were counted. A later edit of a source calls for a new count.
    #[serde(rename = "rv")]
    pub version: ResourceVersion,
    pub pods: PodSet,
    pub cause: Cause,
}

/// Why the earlier pods are being followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// Someone else's rollout may replace them.
    Deploy,
    /// freshen will not replace them, but a person may.
    Manual,
    /// Someone undid freshen's restart.
    Undone,
    /// Someone replaced the whole object in the middle of freshen's restart.
    Replaced,
    /// A pod-by-pod restart went as far as the partition let it.
    Partition,
}

/// freshen's last restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub at: Time,
    /// What the template should hold. Anything else there means that the restart was undone.
    pub checksum: Option<String>,
    /// The pods that it is to replace, if it does so one by one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodSet>,
    /// Those have not yet been seen to be gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evicting: bool,
    pub change: Digest,
    pub onset: FirstObserved,
    /// The changed sources, as the pods before it had them.
    #[serde(with = "small_map")]
    pub from: Entries,
    /// It repeats one that was lost when the object was replaced, and will not be repeated itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeat: bool,
    /// It follows one that failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repair: bool,
    /// How many pods were unavailable before it, and so need not be available after.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub short: u32,
    /// The times of those before it, as far as they count towards the limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

impl Restart {
    /// Whether it is to replace the pod. One with its checksum is from it, whatever the clocks say.
    pub fn came_after(&self, pod: &Pod) -> bool {
        self.pods
            .as_ref()
            .map_or(pod.checksum != self.checksum && pod.created <= self.at, |pods| pods.contains(pod))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub at: Time,
    pub cause: String,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Serialize)]
struct Versioned<'a> {
    v: u64,
    #[serde(flatten)]
    record: &'a Record,
}

impl Record {
    /// What the template should hold.
    pub fn checksum(&self) -> Option<&str> {
        self.restart.as_ref()?.checksum.as_deref()
    }

    pub fn encode(&self) -> String {
        json(&Versioned { v: FORMAT, record: &self.clone().within_budget() })
    }

    /// Whether writing `self` over `other` would tell a reader nothing new. Versions move on with
    /// every edit of a source, seen or not, and are not worth a write.
    pub fn says_the_same_as(&self, other: &Record) -> bool {
        let essence = |record: &Record| {
            let mut record = Record { revision: ResourceVersion(0), ..record.clone() };
            record.sources.iter_mut().for_each(|(_, entry)| entry.version = ResourceVersion(0));
            record.within_budget()
        };
        self == other || essence(self) == essence(other)
    }

    /// Sums the largest entries, first those of the last restart. Only the values decide which, so
    /// that the result does not shift as versions and messages change.
    fn within_budget(mut self) -> Record {
        let before = self.restart.iter_mut().flat_map(|restart| &mut Arc::make_mut(restart).from);
        sum_largest(before.chain(&mut self.parked), BUDGET / 2);
        sum_largest(self.sources.iter_mut(), BUDGET);
        self
    }
}

fn sum_largest<'a>(entries: impl Iterator<Item = (&'a SourceRef, &'a mut Entry)>, budget: usize) {
    let mut sized: Vec<_> = entries.map(|(_, entry)| (json(&entry.values).len(), entry)).collect();
    sized.sort_by_key(|(size, _)| *size);
    let mut spent = 0;
    for (size, entry) in sized {
        if matches!(entry.values, Values::Keys { .. }) {
            spent += size;
        }
        // An entry that covers nothing must stay so: a sum would claim that the source was empty.
        if spent > budget && !matches!(&entry.values, Values::Keys { view, .. } if *view == KeyFilter::NONE) {
            entry.values = Values::Sum { sum: entry.values.sum() };
        }
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a record has only string keys")
}

/// What a workload's annotation holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Stored {
    #[default]
    Absent,
    /// Another workload's record.
    Foreign,
    Damaged,
    /// In a format of a later release.
    Newer(u64),
    Present(Arc<Record>),
}

impl Stored {
    pub fn read(annotation: Option<&str>, uid: &str) -> Stored {
        #[derive(Deserialize)]
        struct Header {
            v: u64,
            uid: Option<String>,
        }
        let Some(text) = annotation else { return Stored::Absent };
        match serde_json::from_str::<Header>(text) {
            Ok(Header { uid: Some(named), .. }) if named != uid => Stored::Foreign,
            Ok(Header { v: FORMAT, .. }) => {
                serde_json::from_str(text).map_or(Stored::Damaged, Stored::Present)
            }
            Ok(Header { v, .. }) if v > FORMAT => Stored::Newer(v),
            _ => Stored::Damaged,
        }
    }

    pub fn record(&self) -> Option<&Arc<Record>> {
        match self {
            Stored::Present(record) => Some(record),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_set, vec},
        prelude::*,
    };
    use serde_json::Value;

    use super::*;

    const GOLDEN: &str = include_str!("../../tests/golden/record-v1.json");

    #[test]
    fn format_1_is_read_whole_and_written_the_same() {
        let stored = Stored::read(Some(GOLDEN), "workload-uid");
        let written: Value = serde_json::from_str(&stored.record().unwrap().encode()).unwrap();
        assert_eq!(written, serde_json::from_str::<Value>(GOLDEN).unwrap());
    }

    #[test]
    fn what_is_not_this_workloads_record_is_told_apart() {
        assert_eq!(Stored::read(Some(GOLDEN), "another"), Stored::Foreign);
        assert_eq!(Stored::read(Some(r#"{"v":2}"#), "uid"), Stored::Newer(2));
        for damaged in ["", "{}", r#"{"v":1,"uid":"uid"}"#, r#"{"v":0}"#, &GOLDEN[..100]] {
            assert_eq!(Stored::read(Some(damaged), "uid"), Stored::Damaged, "{damaged}");
        }
    }

    fn entries() -> impl Strategy<Value = Entries> {
        let key = || "[-._a-zA-Z0-9]{1,200}";
        let view = (any::<bool>(), btree_set(key(), 0..3))
            .prop_map(|(only, keys)| if only { KeyFilter::Only(keys) } else { KeyFilter::Except(keys) });
        let entry = (any::<u64>(), view, btree_set(key(), 0..4), 0..40, any::<bool>()).prop_map(
            |(version, view, keys, copies, awaited)| {
                let keys = keys.iter().flat_map(|key| (0..copies).map(move |copy| format!("{key}{copy}")));
                let keys = keys.map(|key| (key.clone(), Digest::of([key]))).collect();
                Entry { version: ResourceVersion(version), values: Values::Keys { view, keys }, awaited }
            },
        );
        // A pod spec may name anything at all.
        let name =
            "(configmap|secret)(@[a-z]{1,3})?/[a-z/@\"é\\\\]{0,5}".prop_map(|name| name.parse().unwrap());
        vec((name, entry), 0..4).prop_map(Entries::from_iter)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..crate::model::seeded() })]

        /// A record that read back as another would be written again for ever.
        #[test]
        fn a_record_reads_back_with_every_source_and_its_sum(sources in entries(), parked in entries()) {
            let record = Record { uid: "uid".into(), sources, parked, ..Record::default() };
            let stored = Stored::read(Some(&record.encode()), "uid");
            let read = stored.record().unwrap();
            let sums = |record: &Record| -> Vec<_> {
                let all = record.sources.iter().chain(&record.parked);
                all.map(|(name, entry)| (name.clone(), entry.version, entry.awaited, entry.values.sum())).collect()
            };
            prop_assert_eq!(sums(read), sums(&record));
            prop_assert!(record.says_the_same_as(read));
            prop_assert_eq!(read.encode(), record.encode());
        }

        #[test]
        fn an_edited_record_is_read_or_refused_without_a_panic(
            at in 0..GOLDEN.len(), cut in 0..12usize, new in "(|0|-1|1e99|99999999999999999999|null|\\[\\]|\\{\\}|\"|,|é)",
        ) {
            let edited = [&GOLDEN[..at], &new, GOLDEN.get(at + cut..).unwrap_or_default()].concat();
            if let Some(record) = Stored::read(Some(&edited), "workload-uid").record() {
                let again = Stored::read(Some(&record.encode()), &record.uid);
                prop_assert_eq!(again.record(), Some(record));
            }
        }
    }

    #[test]
    fn the_largest_record_fits_in_an_annotation() {
        let keys: Digests = (0..50).map(|key| (format!("{key:0253}"), Digest::default())).collect();
        let entry = Entry::new(ResourceVersion(u64::MAX), Values::Keys { view: KeyFilter::ALL, keys });
        let name = |source| format!("configmap/{source:0200}").parse().unwrap();
        let sources: Entries = (0..MAX_SOURCES).map(|source| (name(source), entry.clone())).collect();
        let mut record = Record::clone(Stored::read(Some(GOLDEN), "workload-uid").record().unwrap());
        record.pending.as_mut().unwrap().sources = sources.keys().cloned().collect();
        Arc::make_mut(record.restart.as_mut().unwrap()).from = sources.clone();
        record.parked = sources.clone().into_iter().take(MAX_PARKED).collect();
        record.sources = sources;
        assert!(record.encode().len() < 256 * 1024, "{}", record.encode().len());
    }
}
