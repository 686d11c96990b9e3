//! Who last wrote each key of a source, as its `managedFields` tell.

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{KeyFilter, Time, object::or_default, text, truncate};

/// The API server allows no longer name.
const MAX_MANAGER_BYTES: usize = 128;

/// One entry of `managedFields`, without the fields that are not data.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ManagedFieldsEntry {
    manager: Value,
    time: Value,
    #[serde(rename = "fieldsV1", deserialize_with = "or_default")]
    fields: DataFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DataFields {
    #[serde(rename = "f:data", deserialize_with = "or_default")]
    data: BTreeMap<String, IgnoredAny>,
    #[serde(rename = "f:binaryData", deserialize_with = "or_default")]
    binary_data: BTreeMap<String, IgnoredAny>,
    #[serde(rename = "f:stringData", deserialize_with = "or_default")]
    string_data: BTreeMap<String, IgnoredAny>,
}

impl ManagedFieldsEntry {
    pub fn time(&self) -> Option<Time> {
        Time::deserialize(&self.time).ok()
    }
}

/// The field managers that own keys, the latest first. No one owns a key that was removed.
#[derive(Clone, Debug, Default)]
pub struct Writers(Box<[Writer]>);

#[derive(Clone, Debug)]
pub struct Writer {
    pub manager: CompactString,
    /// Its last write to any field of the source, labels included.
    pub time: Option<Time>,
    /// It is empty for the only writer, which owns every key.
    keys: Box<[CompactString]>,
}

impl Writers {
    pub(super) fn new(entries: &[ManagedFieldsEntry]) -> Writers {
        let mut writers = Vec::new();
        for entry in entries {
            let DataFields { data, binary_data, string_data } = &entry.fields;
            let fields = data.keys().chain(binary_data.keys()).chain(string_data.keys());
            let keys: Box<[_]> =
                fields.filter_map(|field| field.strip_prefix("f:")).map(CompactString::from).collect();
            if !keys.is_empty() {
                let manager = truncate(text(&entry.manager), MAX_MANAGER_BYTES).into();
                writers.push(Writer { manager, time: entry.time(), keys });
            }
        }
        // Nearly every source has one writer, and the operator keeps this for each that is tracked.
        if let [only] = writers.as_mut_slice() {
            only.keys = Box::default();
        }
        writers.sort_by_key(|writer| std::cmp::Reverse(writer.time));
        Writers(writers.into())
    }

    /// The writer of a key that the source has.
    pub fn of_key(&self, key: &str) -> Option<&Writer> {
        self.0.iter().find(|writer| writer.keys.is_empty() || writer.keys.iter().any(|owned| owned == key))
    }

    /// The last writer of any key that passes `filter`.
    pub fn latest(&self, filter: &KeyFilter) -> Option<&Writer> {
        self.0
            .iter()
            .find(|writer| writer.keys.is_empty() || writer.keys.iter().any(|key| filter.covers(key)))
    }
}
