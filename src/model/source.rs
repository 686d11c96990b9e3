//! Names of ConfigMaps and Secrets, and which of their keys a workload sees.

use std::{collections::BTreeSet, fmt, str::FromStr};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::{Data, Digest, escape_controls};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceKind {
    ConfigMap,
    Secret,
    /// A SecretProviderClass, whose values are the versions that its pods report.
    #[serde(rename = "secretproviderclass")]
    ProviderClass,
}

impl SourceKind {
    pub const TRACKED: [SourceKind; 3] =
        [SourceKind::ConfigMap, SourceKind::Secret, SourceKind::ProviderClass];
    /// The kinds that hold data.
    pub const ALL: [SourceKind; 2] = [SourceKind::ConfigMap, SourceKind::Secret];

    /// Takes every spelling that kubectl takes.
    pub fn parse(text: &str) -> Option<SourceKind> {
        match text.to_ascii_lowercase().as_str() {
            "cm" | "configmap" | "configmaps" => Some(SourceKind::ConfigMap),
            "secret" | "secrets" => Some(SourceKind::Secret),
            "secretproviderclass" | "secretproviderclasses" => Some(SourceKind::ProviderClass),
            _ => None,
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            SourceKind::ConfigMap => "configmaps",
            SourceKind::Secret => "secrets",
            SourceKind::ProviderClass => "secretproviderclasses",
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            SourceKind::ConfigMap => "ConfigMap",
            SourceKind::Secret => "Secret",
            SourceKind::ProviderClass => "SecretProviderClass",
        }
    }
}

impl fmt::Display for SourceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind().to_ascii_lowercase())
    }
}

/// A source, anywhere in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceId {
    pub kind: SourceKind,
    pub namespace: CompactString,
    pub name: CompactString,
}

impl SourceId {
    pub fn seen_from(&self, namespace: &str) -> SourceRef {
        let foreign = (self.namespace != namespace).then(|| self.namespace.to_string());
        SourceRef { kind: self.kind, namespace: foreign, name: self.name.clone() }
    }
}

/// A source as a workload names it: `secret/db`, or `secret/other-namespace/db`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SourceRef {
    pub kind: SourceKind,
    pub namespace: Option<String>,
    /// A workload has several references to each of its sources, and a short name takes no allocation.
    pub name: CompactString,
}

impl SourceRef {
    pub fn local(kind: SourceKind, name: &str) -> SourceRef {
        SourceRef { kind, namespace: None, name: name.into() }
    }

    pub fn resolve(&self, own_namespace: &str) -> SourceId {
        let namespace = self.namespace.as_deref().unwrap_or(own_namespace).into();
        SourceId { kind: self.kind, namespace, name: self.name.clone() }
    }
}

impl fmt::Display for SourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Kubernetes does not validate the name in a volume, so it can hold anything.
        let name = escape_controls(&self.name);
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{}/{name}", self.kind, escape_controls(namespace)),
            None => write!(f, "{}/{name}", self.kind),
        }
    }
}

/// A record writes `secret/db` or `secret@other-namespace/db`. A pod spec may name anything at all,
/// so the name comes last.
impl FromStr for SourceRef {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<SourceRef, Self::Err> {
        const EXPECTED: &str = "expected configmap/NAME or secret/NAME";
        let (head, name) = text.split_once('/').ok_or(EXPECTED)?;
        let (kind, namespace) =
            head.split_once('@').map_or((head, None), |(kind, namespace)| (kind, Some(namespace.into())));
        Ok(SourceRef { kind: SourceKind::parse(kind).ok_or(EXPECTED)?, namespace, name: name.into() })
    }
}

impl TryFrom<String> for SourceRef {
    type Error = &'static str;

    fn try_from(text: String) -> Result<SourceRef, Self::Error> {
        text.parse()
    }
}

impl From<SourceRef> for String {
    fn from(SourceRef { kind, namespace, name }: SourceRef) -> String {
        format!("{kind}{}/{name}", namespace.map(|namespace| format!("@{namespace}")).unwrap_or_default())
    }
}

/// What a source's own annotations say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceSettings {
    /// None if freshen's own annotation does not say.
    pub ignored: Option<bool>,
    /// Reloader's `ignore` annotation is set.
    pub ignored_by_others: bool,
    /// Reloader's `match` annotation is set, so the source counts for workloads that have `search`.
    pub marked: bool,
    pub without_canary: bool,
    pub without_validation: bool,
}

/// The keys of one source that count for one workload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyFilter {
    Only(BTreeSet<String>),
    Except(BTreeSet<String>),
}

impl Default for KeyFilter {
    fn default() -> KeyFilter {
        KeyFilter::ALL
    }
}

impl KeyFilter {
    pub const ALL: KeyFilter = KeyFilter::Except(BTreeSet::new());
    pub const NONE: KeyFilter = KeyFilter::Only(BTreeSet::new());

    pub fn is_all(&self) -> bool {
        *self == KeyFilter::ALL
    }

    /// Whether every key that passes `other` passes this filter too.
    pub fn includes(&self, other: &KeyFilter) -> bool {
        self.intersect(other) == *other
    }

    pub fn covers(&self, key: &str) -> bool {
        match self {
            KeyFilter::Only(keys) => keys.contains(key),
            KeyFilter::Except(keys) => !keys.contains(key),
        }
    }

    pub fn intersect(&self, other: &KeyFilter) -> KeyFilter {
        match (self, other) {
            // This is the usual case, and even an empty union would allocate.
            (all, filter) | (filter, all) if all.is_all() => filter.clone(),
            (KeyFilter::Except(these), KeyFilter::Except(those)) => KeyFilter::Except(these | those),
            (KeyFilter::Only(keys), filter) | (filter, KeyFilter::Only(keys)) => {
                KeyFilter::Only(keys.iter().filter(|key| filter.covers(key)).cloned().collect())
            }
        }
    }

    /// Whether the keys of `data` that pass the filter have this sum. `None` is a source that does not exist.
    pub fn gives_sum(&self, data: Option<&Data>, sum: Digest) -> bool {
        match data {
            Some(data) => data.under_each_uid().any(|digests| digests.sum(self) == sum),
            None => sum == Digest::sum::<&str>([]),
        }
    }

    pub fn remove(&mut self, key: &str) {
        match self {
            KeyFilter::Only(keys) => keys.remove(key),
            KeyFilter::Except(keys) => keys.insert(key.to_owned()),
        };
    }
}
