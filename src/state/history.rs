//! A workload's last few changes, and what became of each.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::to_json;
use crate::model::{Digest, SourceRef, Time, join_truncated};

const MAX_ENTRIES: usize = 5;
/// Every watcher of the workload is sent its record with each change of its status.
const MAX_BYTES: usize = 4096;

/// The entries are kept as JSON text, since the operator has them for every workload and seldom reads them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History(Option<Arc<str>>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    /// The digest of the change, or of the restart by hand.
    pub id: Digest,
    pub at: Time,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<HistoryAction>,
    /// When freshen began that action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub began: Option<Time>,
    /// A good restart costs no second write, so its result is stored only with the next one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<HistoryResult>,
    /// The cause of a failure, or the reason of a hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// What a later release has added.
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// One source's part of a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    pub source: SourceRef,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    /// How many further keys changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub more: Option<usize>,
    /// The field managers that wrote the keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HistoryAction {
    Restart,
    Reload,
    RestartByHand,
    #[serde(untagged)]
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HistoryResult {
    Succeeded,
    Failed,
    RolledBack,
    Undone,
    /// A later change came before this one had ended.
    Superseded,
    /// The source went back to the values that the pods had.
    Reverted,
    /// The pods got the change without freshen, as by a deploy.
    Landed,
    #[serde(untagged)]
    Other(String),
}

impl History {
    /// Of too many entries, the earliest are dropped.
    pub fn new(entries: &[HistoryEntry]) -> History {
        let mut latest = &entries[entries.len().saturating_sub(MAX_ENTRIES)..];
        while let [_, later @ ..] = latest {
            let text = to_json(&latest);
            if text.len() <= MAX_BYTES {
                return History(Some(text.into()));
            }
            latest = later;
        }
        History(None)
    }

    /// The earliest comes first.
    pub fn entries(&self) -> Vec<HistoryEntry> {
        self.0.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.entries().serialize(to)
    }
}

/// No decision rests on the history, so an entry that cannot be read is dropped, and holds nothing.
impl<'de> Deserialize<'de> for History {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<History, D::Error> {
        let list = Value::deserialize(from)?;
        let entries =
            crate::model::items(&list).iter().filter_map(|entry| HistoryEntry::deserialize(entry).ok());
        Ok(History::new(&entries.collect::<Vec<_>>()))
    }
}

impl HistoryEntry {
    /// The sources with their keys, as in `configmap/app (LEVEL)`.
    pub fn describe_edits(&self) -> String {
        join_truncated(&self.edits)
    }

    pub fn writers(&self) -> Vec<&str> {
        let mut writers: Vec<_> = self.edits.iter().flat_map(|edit| &edit.by).map(String::as_str).collect();
        writers.sort_unstable();
        writers.dedup();
        writers
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let more = self.more.map(|more| format!(" and {more} more")).unwrap_or_default();
        match self.keys.as_slice() {
            [] => write!(f, "{}", self.source),
            keys => write!(f, "{} ({}{more})", self.source, keys.join(", ")),
        }
    }
}
