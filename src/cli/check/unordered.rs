//! Suggests `freshen.dev/after` where a StatefulSet and its likely clients share a Secret's key with no order.
//!
//! If a client is the canary for a new password, it fails against the database that still has the old one,
//! and so halts the very restart that would cure it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::{KeyFilter, Neighbours, SourceKind, SourceRef, WorkloadId, join_truncated},
    view::Roster,
};

type Readers = BTreeMap<WorkloadId, KeyFilter>;
type Edges = BTreeMap<WorkloadId, Vec<WorkloadId>>;

/// The tracked readers of each Secret with the keys that they see, by the readers' namespace.
#[derive(Default)]
pub struct SecretReaders(BTreeMap<(String, SourceRef), Readers>);

impl SecretReaders {
    pub fn add(&mut self, reader: &WorkloadId, source: &SourceRef, keys: KeyFilter) {
        if source.kind == SourceKind::Secret && keys != KeyFilter::NONE {
            self.0
                .entry((reader.namespace.clone(), source.clone()))
                .or_default()
                .insert(reader.clone(), keys);
        }
    }

    /// The suggestions for each workload that may be a client.
    pub fn suggestions(&self, roster: &Roster) -> BTreeMap<WorkloadId, Vec<String>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for ((_, secret), readers) in &self.0 {
            for (client, servers) in unordered_servers(readers, roster) {
                let Some(first) = servers.first() else { continue };
                all.entry(client.clone()).or_default().push(format!(
                    "it shares a key of {secret} with {}, and may restart first: \
                    if it is a client, add freshen.dev/after: {first}",
                    join_truncated(&servers)
                ));
            }
        }
        all
    }
}

/// For each reader, the StatefulSets that see one of its keys and go neither before nor after it.
fn unordered_servers<'a>(
    readers: &'a Readers,
    roster: &Roster,
) -> BTreeMap<&'a WorkloadId, Vec<&'a WorkloadId>> {
    // A chain of `after` holds only through workloads that have the change too.
    let mut predecessors = Edges::new();
    let mut followers = Edges::new();
    for id in readers.keys() {
        for earlier in roster.predecessors(id).into_iter().filter(|other| readers.contains_key(other)) {
            followers.entry(earlier.clone()).or_default().push(id.clone());
            predecessors.entry(id.clone()).or_default().push(earlier);
        }
    }

    let wave = |id| roster.order_of(id).map(|order| order.wave);
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (server, server_keys) in readers.iter().filter(|(id, _)| is_stateful_set(id)) {
        let before = reachable(server, &predecessors);
        let after = reachable(server, &followers);
        for (client, client_keys) in readers {
            // Of two StatefulSets only one gets the suggestion, since both together would make a cycle.
            if is_stateful_set(client) && client <= server {
                continue;
            }
            let is_ordered =
                wave(client) != wave(server) || before.contains(client) || after.contains(client);
            if !is_ordered && server_keys.intersect(client_keys) != KeyFilter::NONE {
                found.entry(client).or_default().push(server);
            }
        }
    }
    found
}

/// OpenKruise's StatefulSet counts too.
fn is_stateful_set(id: &WorkloadId) -> bool {
    id.kind.kind == "StatefulSet"
}

fn reachable<'a>(start: &'a WorkloadId, edges: &'a Edges) -> BTreeSet<&'a WorkloadId> {
    let mut reached = BTreeSet::new();
    let mut stack = vec![start];
    while let Some(id) = stack.pop() {
        for next in edges.get(id).into_iter().flatten() {
            if reached.insert(next) {
                stack.push(next);
            }
        }
    }
    reached
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::Kinds,
        view::roster_tests::{order, workload},
    };

    /// Each row is a workload, its wave, what it follows, and the key that it reads, if any.
    fn advised(rows: &[(&str, i32, &[&str], Option<&str>)]) -> Vec<String> {
        let mut roster = Roster::default();
        let mut readers = SecretReaders::default();
        for (target, wave, after, key) in rows {
            let (kind, name) = target.split_once('/').unwrap();
            let reader = workload(Kinds::default().named(kind).unwrap(), name);
            roster.add(&reader, Some(order(*wave, after)));
            let keys = KeyFilter::Only(key.iter().map(ToString::to_string).collect());
            readers.add(&reader.id, &SourceRef::local(SourceKind::Secret, "db"), keys);
        }
        readers.suggestions(&roster).keys().map(|id| id.name.clone()).collect()
    }

    const KEY: Option<&str> = Some("PASSWORD");
    const DB: (&str, i32, &[&str], Option<&str>) = ("sts/db", 0, &[], KEY);

    #[test]
    fn only_a_shared_key_with_no_order_gets_a_suggestion() {
        assert_eq!(advised(&[DB, ("deploy/web", 0, &[], KEY)]), ["web"]);
        assert_eq!(advised(&[DB, ("sts/queue", 0, &[], KEY)]), ["queue"]);
        assert_eq!(advised(&[DB, ("deploy/web", 0, &[], Some("OTHER"))]), [""; 0]);
        assert_eq!(advised(&[DB, ("deploy/web", 1, &[], KEY)]), [""; 0]);
        assert_eq!(advised(&[DB, ("deploy/web", 0, &["sts/db"], KEY)]), [""; 0]);
        assert_eq!(advised(&[("sts/db", 0, &["deploy/web"], KEY), ("deploy/web", 0, &[], KEY)]), [""; 0]);
        assert_eq!(advised(&[("deploy/api", 0, &[], KEY), ("deploy/web", 0, &[], KEY)]), [""; 0]);
    }

    #[test]
    fn a_chain_is_an_order_only_through_readers_of_the_secret() {
        let web = ("deploy/web", 0, &["deploy/pool"][..], KEY);
        assert_eq!(advised(&[DB, ("deploy/pool", 0, &["sts/db"], KEY), web]), [""; 0]);
        assert_eq!(advised(&[DB, ("deploy/pool", 0, &["sts/db"], None), web]), ["web"]);
    }
}
