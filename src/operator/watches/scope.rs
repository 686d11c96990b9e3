//! What is watched, and where.

use std::{collections::BTreeSet, fmt};

use crate::{
    cluster::Collection,
    model::{
        Kind, Kinds, SourceKind,
        kinds::{self, KindClass},
    },
};

#[derive(Clone, Debug)]
pub struct WatchScope {
    pub namespaces: Namespaces,
    pub sources: Vec<SourceKind>,
    pub kinds: Kinds,
}

#[derive(Clone, Debug)]
pub enum Namespaces {
    All {
        except: Vec<String>,
        selector: Option<String>,
    },
    /// Each namespace gets watches of its own, for which a Role is enough.
    Only(BTreeSet<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Namespaces,
    /// freshen's own Namespace, whose `paused` stops everything.
    OwnNamespace,
    /// Which custom kinds the cluster serves.
    Definitions,
    Nodes,
    Sources(SourceKind),
    /// What the Secrets Store CSI driver reports of each pod.
    Mounts,
    Workloads(&'static Kind),
}

/// One watch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    pub subject: Subject,
}

impl WatchScope {
    /// The watches to run, given the custom kinds that the cluster serves.
    pub fn watches(&self, served: &Kinds, with_nodes: bool) -> BTreeSet<Watch> {
        let mut subjects = vec![Subject::Namespaces];
        let has_csi = served.0.contains(&&kinds::POD_MOUNT);
        if has_csi {
            subjects.push(Subject::Mounts);
        }
        for kind in &self.sources {
            if has_csi || *kind != SourceKind::ProviderClass {
                subjects.push(Subject::Sources(*kind));
            }
        }
        let built_in =
            self.kinds.iter().filter(|kind| kind.class != KindClass::Custom && **kind != kinds::POD);
        // A served kind has the API version that this cluster offers.
        let custom = served.iter().filter(|kind| self.kinds.0.contains(kind));
        subjects.extend(built_in.chain(custom).map(Subject::Workloads));

        let mut watches = BTreeSet::from([Watch::cluster_wide(Subject::OwnNamespace)]);
        for subject in subjects {
            match &self.namespaces {
                Namespaces::All { .. } => _ = watches.insert(Watch::cluster_wide(subject)),
                Namespaces::Only(names) => {
                    watches.extend(names.iter().map(|name| Watch { namespace: Some(name.clone()), subject }));
                }
            }
        }
        if with_nodes {
            watches.insert(Watch::cluster_wide(Subject::Nodes));
        }
        if !self.custom_kinds().0.is_empty() {
            watches.insert(Watch::cluster_wide(Subject::Definitions));
        }
        watches
    }

    /// The kinds that are watched only if the cluster serves them.
    pub fn custom_kinds(&self) -> Kinds {
        let mut wanted: Vec<_> = self.kinds.iter().collect();
        if self.sources.contains(&SourceKind::ProviderClass) {
            wanted.push(&kinds::POD_MOUNT);
        }
        wanted.retain(|kind| kind.class == KindClass::Custom);
        Kinds(wanted)
    }

    /// The part of `all` that `watch` is for.
    pub fn narrow(&self, all: Collection, watch: &Watch) -> Collection {
        let Namespaces::All { except, selector } = &self.namespaces else {
            return all.within(watch.namespace.as_deref());
        };
        let (mut collection, field) = match watch.subject {
            // To its watch, a Namespace that stops matching the selector looks deleted.
            Subject::Namespaces => (all.labelled(selector.as_deref()), "metadata.name"),
            _ => (all, "metadata.namespace"),
        };
        for name in except {
            collection = collection.field(field, "!=", name);
        }
        collection
    }
}

impl Watch {
    pub fn cluster_wide(subject: Subject) -> Watch {
        Watch { namespace: None, subject }
    }
}

impl Subject {
    /// Whether nothing can be decided without it. The others may be refused, or not served at all.
    pub fn is_essential(self) -> bool {
        match self {
            Subject::Namespaces => true,
            Subject::Sources(kind) => kind != SourceKind::ProviderClass,
            Subject::Workloads(kind) => kind.class == KindClass::Core,
            Subject::OwnNamespace | Subject::Definitions | Subject::Nodes | Subject::Mounts => false,
        }
    }

    /// The API version of a kind of workload. Subjects are equal whatever that is.
    pub fn api_version(self) -> Option<&'static str> {
        if let Subject::Workloads(kind) = self { Some(kind.version) } else { None }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Namespaces | Subject::OwnNamespace => f.write_str("namespaces"),
            Subject::Nodes => f.write_str("nodes"),
            Subject::Definitions => f.write_str("discovery"),
            Subject::Sources(kind) => f.write_str(kind.plural()),
            Subject::Mounts => f.write_str(kinds::POD_MOUNT.plural),
            Subject::Workloads(kind) => {
                f.write_str(format!("{}.{}", kind.plural, kind.group).trim_end_matches('.'))
            }
        }
    }
}
