//! Every source that exists, by name only. Most are never read, so an entry is kept small.

use std::collections::BTreeMap;

use compact_str::CompactString;

use crate::model::{Problem, ResourceVersion, SmallMap, SourceId, SourceKind, SourceSettings};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    pub version: ResourceVersion,
    pub settings: SourceSettings,
    /// A list is under way, and has not shown this source yet.
    pub unlisted: bool,
}

type Names = SmallMap<CompactString, Listing>;

#[derive(Default)]
pub struct Catalog {
    listings: BTreeMap<SourceKind, BTreeMap<CompactString, Names>>,
    /// The annotations that cannot be read, of the few sources that have any.
    problems: BTreeMap<SourceId, Vec<Problem>>,
}

impl Catalog {
    pub fn get(&self, id: &SourceId) -> Option<&Listing> {
        self.listings.get(&id.kind)?.get(&id.namespace)?.get(id.name.as_str())
    }

    pub fn names<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (SourceKind, &'a str)> {
        self.listings.iter().flat_map(move |(kind, namespaces)| {
            namespaces.get(namespace).into_iter().flat_map(Names::keys).map(|name| (*kind, &**name))
        })
    }

    pub fn problems(&self, id: &SourceId) -> &[Problem] {
        self.problems.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn insert(&mut self, id: &SourceId, listing: Listing, problems: Vec<Problem>) -> Option<Listing> {
        if problems.is_empty() {
            self.problems.remove(id);
        } else {
            self.problems.insert(id.clone(), problems);
        }
        self.listings
            .entry(id.kind)
            .or_default()
            .entry(id.namespace.clone())
            .or_default()
            .insert(id.name.as_str().into(), listing)
    }

    pub fn remove(&mut self, id: &SourceId) -> Option<Listing> {
        self.problems.remove(id);
        let namespaces = self.listings.get_mut(&id.kind)?;
        let names = namespaces.get_mut(&id.namespace)?;
        let removed = names.remove(id.name.as_str());
        if names.is_empty() {
            namespaces.remove(&id.namespace);
        }
        removed
    }

    /// Gives back the spare room that a list has left in each namespace.
    pub fn shrink(&mut self) {
        for names in self.listings.values_mut().flat_map(BTreeMap::values_mut) {
            let mut exact = Names::with_capacity(names.len());
            exact.extend(std::mem::take(names));
            *names = exact;
        }
    }

    /// The sources of one kind, in one namespace or all.
    pub fn within<'a>(
        &'a mut self,
        kind: SourceKind,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a str, &'a str, &'a mut Listing)> {
        let namespaces = self.listings.get_mut(&kind).into_iter().flatten();
        namespaces.filter(move |(name, _)| namespace.is_none_or(|wanted| wanted == *name)).flat_map(
            |(namespace, names)| {
                names.iter_mut().map(|(name, listing)| (namespace.as_str(), &**name, listing))
            },
        )
    }
}
