//! What is watched, and where.

use std::{collections::BTreeSet, fmt};

use tokio::sync::mpsc::Sender;

use super::definitions;
use crate::{
    cluster::{Cluster, Collection, WatchUpdate},
    index::Mount,
    model::{
        Kind, Kinds, Metadata, Node, Object, SourceKind,
        kinds::{self, KindClass},
    },
    state::Workload,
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
    /// Each with watches of its own, for which a Role is enough.
    Only(BTreeSet<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Namespaces,
    /// freshen's own Namespace, whose `paused` stops everything.
    Home,
    Definitions,
    Nodes,
    Sources(SourceKind),
    Mounts,
    Workloads(&'static Kind),
}

/// One watch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    /// None for the whole cluster.
    pub namespace: Option<String>,
    pub subject: Subject,
}

/// An object, as its feed reduces it.
#[derive(Debug)]
pub enum Item {
    Namespace(Metadata),
    Home(Metadata),
    Served(Kinds),
    Node(Node),
    Source(SourceKind, Metadata),
    Mount(Mount),
    Workload(Box<Workload>),
}

impl WatchScope {
    /// The watches, given the custom kinds that are `served`.
    pub fn feeds(&self, served: &Kinds, nodes: bool) -> BTreeSet<Watch> {
        let built_in =
            self.kinds.iter().filter(|kind| kind.class != KindClass::Custom && **kind != kinds::POD);
        let kinds = built_in.chain(served.iter().filter(|kind| self.kinds.0.contains(kind)));
        let has_mounts = served.0.contains(&&kinds::POD_MOUNT);
        let sources = self
            .sources
            .iter()
            .filter(|kind| has_mounts || **kind != SourceKind::ProviderClass)
            .map(|kind| Subject::Sources(*kind));
        let subjects = sources
            .chain(kinds.map(Subject::Workloads))
            .chain([Subject::Namespaces])
            .chain(has_mounts.then_some(Subject::Mounts));
        let namespaces = match &self.namespaces {
            Namespaces::All { .. } => vec![None],
            Namespaces::Only(names) => names.iter().cloned().map(Some).collect(),
        };
        let feeds = |namespace: Option<String>| {
            subjects.clone().map(move |subject| Watch { namespace: namespace.clone(), subject })
        };
        let global = [Subject::Home]
            .into_iter()
            .chain(nodes.then_some(Subject::Nodes))
            .chain((!self.custom().0.is_empty()).then_some(Subject::Definitions));
        namespaces
            .into_iter()
            .flat_map(feeds)
            .chain(global.map(|subject| Watch { namespace: None, subject }))
            .collect()
    }

    fn custom(&self) -> Kinds {
        let mounts = self.sources.contains(&SourceKind::ProviderClass).then_some(&kinds::POD_MOUNT);
        Kinds(self.kinds.iter().chain(mounts).filter(|kind| kind.class == KindClass::Custom).collect())
    }

    fn narrow(&self, all: Collection, feed: &Watch) -> Collection {
        let Namespaces::All { except, selector } = &self.namespaces else {
            return all.within(feed.namespace.as_deref());
        };
        let (selected, field) = match feed.subject {
            // To its watch, a Namespace that stops matching looks deleted.
            Subject::Namespaces => (all.labelled(selector.as_deref()), "metadata.name"),
            _ => (all, "metadata.namespace"),
        };
        except.iter().fold(selected, |collection, name| collection.field(field, "!=", name))
    }
}

impl Subject {
    /// Whether work cannot go on without it. The others may be refused, or not served at all.
    pub fn is_essential(self) -> bool {
        match self {
            Subject::Namespaces => true,
            Subject::Sources(kind) => kind != SourceKind::ProviderClass,
            Subject::Workloads(kind) => kind.class == KindClass::Core,
            _ => false,
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Subject::Namespaces | Subject::Home => f.write_str("namespaces"),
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

impl Watch {
    pub async fn run(self, cluster: Cluster, reach: WatchScope, to: Sender<(Watch, WatchUpdate<Item>)>) {
        let send = async |event| _ = to.send((self.clone(), event)).await;
        let metadata = |item: fn(Metadata) -> Item| {
            async move |event: WatchUpdate<Object>| send(event.map(|object| item(object.metadata))).await
        };
        let (home, narrow) = (cluster.default_namespace(), |all| reach.narrow(all, &self));
        match (self.subject, &self.namespace, &reach.namespaces) {
            (Subject::Namespaces, Some(name), _) => {
                cluster.watch_namespace(name, metadata(Item::Namespace)).await
            }
            (Subject::Namespaces, None, _) => {
                cluster.watch_metadata(&narrow(Collection::namespaces()), metadata(Item::Namespace)).await
            }
            (Subject::Home, _, Namespaces::Only(_)) => {
                cluster.watch_namespace(home, metadata(Item::Home)).await
            }
            (Subject::Home, ..) => {
                cluster.watch_metadata(&Collection::namespaces().named(home), metadata(Item::Home)).await
            }
            (Subject::Definitions, ..) => {
                definitions::follow(&cluster, &reach.custom(), async |event| {
                    send(event.map(Item::Served)).await
                })
                .await
            }
            (Subject::Sources(kind), ..) => {
                let tell = async |event: WatchUpdate<Object>| {
                    send(event.map(|object| Item::Source(kind, object.metadata))).await
                };
                cluster.watch_metadata(&narrow(Collection::sources(kind)), tell).await;
            }
            (Subject::Nodes, ..) => {
                cluster
                    .watch(&Collection::nodes(), async |event| {
                        send(event.map(|node| Item::Node(node.into()))).await
                    })
                    .await
            }
            (Subject::Mounts, ..) => {
                let tell = async |event: WatchUpdate<Object>| {
                    send(event.map(|object| Item::Mount(object.into()))).await
                };
                cluster.watch(&narrow(Collection::workloads(&kinds::POD_MOUNT)), tell).await;
            }
            (Subject::Workloads(kind), ..) => {
                let tell = async |event: WatchUpdate<Object>| match event
                    .map(|object| Box::new(Workload::reduce(kind, &object)))
                {
                    // It may have been on its own until now.
                    WatchUpdate::Found(part) | WatchUpdate::Changed(part) if part.is_owned => {
                        send(WatchUpdate::Deleted(Item::Workload(part))).await
                    }
                    event => send(event.map(Item::Workload)).await,
                };
                cluster.watch(&narrow(Collection::unowned(kind)), tell).await;
            }
        }
    }
}
