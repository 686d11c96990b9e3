//! The workloads that a command knows of, for `freshen.dev/after` to name.

use std::collections::{BTreeMap, BTreeSet};

use super::WorkloadReport;
use crate::model::{Kind, Neighbours, Order, OrderProblem, WorkloadId, WorkloadName, WorkloadObject};

/// The search for a cycle through one workload ends after this many others.
const MAX_CYCLE_VISITS: usize = 1000;

#[derive(Default)]
pub struct Roster {
    /// By namespace and name: each kind that has the name, and the workload that it is tracked as.
    by_name: BTreeMap<(String, String), Vec<(&'static Kind, WorkloadId)>>,
    /// Only the tracked workloads have an order.
    orders: BTreeMap<WorkloadId, Order>,
    /// The caller may not list these kinds, so a workload of them may exist unseen.
    unlisted: Vec<&'static Kind>,
}

/// When a workload's turn comes. Workloads of one stage do not wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stage {
    wave: i32,
    /// The length of the longest chain of `after` that leads to the workload within that wave.
    depth: usize,
}

impl Roster {
    pub fn of<'a>(
        reports: impl IntoIterator<Item = &'a WorkloadReport>,
        unlisted: &[&'static Kind],
    ) -> Roster {
        let mut roster = Roster { unlisted: unlisted.to_vec(), ..Roster::default() };
        for report in reports {
            let is_tracked = report.status.is_some();
            roster.add(&report.workload, is_tracked.then(|| report.policy.order.clone()));
        }
        roster
    }

    /// `order` is `None` if the workload is not tracked. One that is joined with an Argo Rollout has both names.
    pub fn add(&mut self, workload: &WorkloadObject, order: Option<Order>) {
        for alias in std::iter::once(&workload.id).chain(&workload.argo_rollout) {
            let key = (alias.namespace.clone(), alias.name.clone());
            self.by_name.entry(key).or_default().push((alias.kind, workload.id.clone()));
        }
        if let Some(order) = order {
            self.orders.insert(workload.id.clone(), order);
        }
    }

    /// The workloads that `id` follows by name.
    pub fn predecessors(&self, id: &WorkloadId) -> Vec<WorkloadId> {
        self.orders.get(id).map(|order| order.predecessors(id, self)).unwrap_or_default()
    }

    /// What is wrong with the order of a tracked workload, as far as the caller can see.
    pub fn problems(&self, id: &WorkloadId) -> Vec<OrderProblem> {
        let Some(order) = self.orders.get(id) else { return Vec::new() };
        let mut problems = order.problems(id, self, MAX_CYCLE_VISITS);
        problems.retain(|problem| match problem {
            OrderProblem::NoSuchWorkload(name) => !self.is_unlisted(name),
            OrderProblem::NotTracked(_) | OrderProblem::InLaterWave(..) | OrderProblem::Cycle(_) => true,
        });
        problems
    }

    /// The names in a workload's `after` that the caller has no right to look up.
    pub fn unchecked_names(&self, id: &WorkloadId) -> Vec<&WorkloadName> {
        let names = self.orders.get(id).into_iter().flat_map(|order| &order.after);
        names.filter(|name| self.is_unlisted(name) && self.named(&id.namespace, name).is_empty()).collect()
    }

    fn is_unlisted(&self, name: &WorkloadName) -> bool {
        self.unlisted.iter().any(|kind| name.has_kind(kind))
    }

    /// The stage of each tracked workload, for a change that they all have.
    ///
    /// `after` wins where it contradicts the waves, and the entry that closes a cycle is passed over.
    pub fn stages(&self) -> BTreeMap<WorkloadId, Stage> {
        let mut stages = BTreeMap::<WorkloadId, Stage>::new();
        let mut entered = BTreeSet::new();
        // This is a depth-first search with a stack of its own, since a chain can be thousands long.
        let mut stack: Vec<_> = self.orders.keys().rev().cloned().collect();
        while let Some(id) = stack.pop() {
            let Some(order) = self.orders.get(&id) else { continue };
            if stages.contains_key(&id) {
                continue;
            }
            let predecessors = order.predecessors(&id, self);
            if entered.insert(id.clone()) {
                // The workload comes off the stack a second time, once its predecessors have their stages.
                stack.push(id);
                stack.extend(predecessors.into_iter().filter(|other| !entered.contains(other)));
                continue;
            }
            let mut stage = Stage { wave: order.wave, depth: 0 };
            for earlier in predecessors.iter().filter_map(|other| stages.get(other)) {
                stage = stage.max(Stage { wave: earlier.wave, depth: earlier.depth + 1 });
            }
            stages.insert(id, stage);
        }
        stages
    }
}

impl Neighbours for Roster {
    fn named(&self, namespace: &str, name: &WorkloadName) -> Vec<WorkloadId> {
        let namesakes = self.by_name.get(&(namespace.to_owned(), name.name.clone())).into_iter().flatten();
        namesakes.filter(|(kind, _)| name.has_kind(kind)).map(|(_, id)| id.clone()).collect()
    }

    fn order_of(&self, id: &WorkloadId) -> Option<&Order> {
        self.orders.get(id)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::model::{Metadata, Object, kinds};

    pub fn workload(kind: &'static Kind, name: &str) -> WorkloadObject {
        WorkloadObject::reduce(kind, &Object { metadata: Metadata::named("shop", name), ..Object::default() })
    }

    /// `after` has entries such as `deploy/web`.
    pub fn order(wave: i32, after: &[&str]) -> Order {
        let entries = after.iter().filter_map(|entry| entry.split_once('/'));
        let after = entries.map(|(kind, name)| WorkloadName { kind: kind.into(), name: name.into() });
        Order { wave, after: after.collect(), ..Order::default() }
    }

    /// Each row is a Deployment's name, its wave and what it follows.
    fn sequence(rows: &[(&str, i32, &[&str])]) -> String {
        let mut roster = Roster::default();
        for (name, wave, after) in rows {
            roster.add(&workload(&kinds::DEPLOYMENT, name), Some(order(*wave, after)));
        }
        let mut stages: Vec<_> = roster.stages().into_iter().collect();
        stages.sort_by_key(|(_, stage)| *stage);
        stages.iter().map(|(id, _)| id.name.as_str()).collect()
    }

    #[test]
    fn workloads_go_by_wave_then_by_after_then_by_name() {
        assert_eq!(sequence(&[("b", 0, &[]), ("a", 0, &[])]), "ab");
        assert_eq!(sequence(&[("a", 1, &[]), ("b", 0, &[]), ("c", -1, &[])]), "cba");
        assert_eq!(sequence(&[("a", 0, &["deploy/d"]), ("b", 0, &[]), ("c", 1, &[]), ("d", 0, &[])]), "bdac");
        let diamond = ["deploy/c", "deploy/b"];
        assert_eq!(sequence(&[("a", 0, &diamond), ("b", 0, &["deploy/c"]), ("c", 0, &[])]), "cba");
    }

    #[test]
    fn an_order_that_cannot_be_kept_still_gives_each_workload_one_turn() {
        assert_eq!(sequence(&[("a", 0, &["deploy/b"]), ("b", 1, &[])]), "ba");
        assert_eq!(sequence(&[("a", 0, &["deploy/a", "deploy/typo"])]), "a");
        let behind_a_cycle: [(_, _, &[_]); 3] =
            [("a", 0, &["deploy/b"]), ("b", 0, &["deploy/c"]), ("c", 0, &["deploy/b"])];
        assert_eq!(sequence(&behind_a_cycle), "cba");
    }

    #[test]
    fn a_chain_of_thousands_is_put_in_order() {
        let mut roster = Roster::default();
        for n in 0..5000 {
            let next = format!("deploy/d{}", n + 1);
            roster.add(&workload(&kinds::DEPLOYMENT, &format!("d{n}")), Some(order(0, &[&next])));
        }
        let first = WorkloadId::new("shop", &kinds::DEPLOYMENT, "d0");
        assert_eq!(roster.stages()[&first], Stage { wave: 0, depth: 4999 });
    }

    #[test]
    fn a_rollout_is_found_as_its_deployment_and_an_unlisted_kind_is_not_missed() {
        let joined = workload(&kinds::DEPLOYMENT, "api").driven_by(&workload(&kinds::ARGO_ROLLOUT, "canary"));
        let web = workload(&kinds::DEPLOYMENT, "web");
        let mut roster = Roster::of([], &[&kinds::STATEFUL_SET]);
        roster.add(&joined, Some(Order::default()));
        roster.add(&web, Some(order(0, &["rollout/canary", "sts/db"])));
        assert_eq!(roster.problems(&web.id), []);
        assert_eq!(roster.predecessors(&web.id), [joined.id]);
    }
}
