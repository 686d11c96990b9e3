//! Where a workload stands among the readers of a change: `freshen.dev/wave`, `after` and `canary`.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
};

use super::{Kind, WorkloadId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// Lower waves take a change first.
    pub wave: i32,
    /// The workloads of its own namespace that this one follows, for a change that both have.
    pub after: Vec<WorkloadName>,
    pub canary: CanaryPreference,
    /// `wave` or `after` cannot be read. Any guess could break the order that was meant, so the workload is held.
    pub is_unreadable: bool,
}

/// The variants are ordered from the best canary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum CanaryPreference {
    Preferred,
    #[default]
    Unset,
    Never,
}

/// An entry of `freshen.dev/after`. The kind is spelt in any way that kubectl takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadName {
    /// In lower case.
    pub kind: String,
    pub name: String,
}

impl WorkloadName {
    pub fn has_kind(&self, kind: &Kind) -> bool {
        kind.is_spelt(&self.kind)
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// The workloads that an order can name. The operator's index and `freshen check` each know some.
pub trait Neighbours {
    /// The workloads of `namespace` that have this name. Two kinds can share a spelling, as StatefulSets do.
    fn named(&self, namespace: &str, name: &WorkloadName) -> Vec<WorkloadId>;

    /// `None` if the workload is not tracked.
    fn order_of(&self, id: &WorkloadId) -> Option<&Order>;
}

/// Why an order cannot be kept as it is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OrderProblem {
    NoSuchWorkload(WorkloadName),
    NotTracked(WorkloadId),
    /// The workload follows one that is in a later wave, and so waits for this one in turn.
    InLaterWave(WorkloadId, i32),
    /// Each of these follows the next, and the last is the first again.
    Cycle(Vec<WorkloadId>),
}

impl OrderProblem {
    /// Whether the workloads would wait for each other for ever, on a change that they all have.
    pub fn is_deadlock(&self) -> bool {
        matches!(self, OrderProblem::InLaterWave(..) | OrderProblem::Cycle(_))
    }
}

impl fmt::Display for OrderProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("freshen.dev/after ")?;
        match self {
            OrderProblem::NoSuchWorkload(name) => {
                write!(f, "names {name}, which does not exist, so nothing waits for it: correct the name")
            }
            OrderProblem::NotTracked(id) => {
                write!(f, "names {id}, which is not tracked, so nothing waits for it: opt it in")
            }
            OrderProblem::InLaterWave(id, wave) => {
                write!(
                    f,
                    "names {id}, which is in the later wave {wave}, so each waits for the other: change a wave"
                )
            }
            OrderProblem::Cycle(ids) => {
                let shown: Vec<_> = ids.iter().take(MAX_CYCLE_SHOWN).map(ToString::to_string).collect();
                let rest = if ids.len() > MAX_CYCLE_SHOWN { " after …" } else { "" };
                write!(
                    f,
                    "forms a cycle ({}{rest}), so none can go first: remove one entry",
                    shown.join(" after ")
                )
            }
        }
    }
}

const MAX_CYCLE_SHOWN: usize = 6;

impl Order {
    /// Whether the workload has a place of its own, which is then worth showing.
    pub fn is_set(&self) -> bool {
        *self != Order::default()
    }

    /// The workloads that `id`, whose order this is, follows by name.
    pub fn predecessors(&self, id: &WorkloadId, neighbours: &dyn Neighbours) -> Vec<WorkloadId> {
        self.after.iter().flat_map(|name| neighbours.named(&id.namespace, name)).collect()
    }

    /// The search for a cycle ends after `max_visits` workloads, since a tenant can make a chain of thousands.
    pub fn problems(
        &self,
        id: &WorkloadId,
        neighbours: &dyn Neighbours,
        max_visits: usize,
    ) -> Vec<OrderProblem> {
        let mut problems = Vec::new();
        for name in &self.after {
            let found = neighbours.named(&id.namespace, name);
            if found.is_empty() {
                problems.push(OrderProblem::NoSuchWorkload(name.clone()));
            }
            for other in found {
                match neighbours.order_of(&other) {
                    None => problems.push(OrderProblem::NotTracked(other)),
                    Some(order) if order.wave > self.wave => {
                        problems.push(OrderProblem::InLaterWave(other, order.wave));
                    }
                    Some(_) => {}
                }
            }
        }
        problems.extend(self.cycle(id, neighbours, max_visits).map(OrderProblem::Cycle));
        problems
    }

    /// Searches breadth first, and so finds the shortest cycle through `id`.
    fn cycle(
        &self,
        id: &WorkloadId,
        neighbours: &dyn Neighbours,
        max_visits: usize,
    ) -> Option<Vec<WorkloadId>> {
        let mut reached_from = BTreeMap::new();
        let mut queue = VecDeque::from([(id.clone(), self)]);
        for _ in 0..max_visits {
            let (current, order) = queue.pop_front()?;
            for next in order.predecessors(&current, neighbours) {
                if next == *id {
                    return Some(path_back(id, current, &reached_from));
                }
                if !reached_from.contains_key(&next)
                    && let Some(order) = neighbours.order_of(&next)
                {
                    reached_from.insert(next.clone(), current.clone());
                    queue.push_back((next, order));
                }
            }
        }
        None
    }
}

fn path_back(
    start: &WorkloadId,
    last: WorkloadId,
    reached_from: &BTreeMap<WorkloadId, WorkloadId>,
) -> Vec<WorkloadId> {
    let mut path = vec![start.clone()];
    path.extend(std::iter::successors(Some(last), |id| reached_from.get(id).cloned()));
    path.reverse();
    path
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kinds;

    struct Deployments(BTreeMap<WorkloadId, Order>);

    impl Neighbours for Deployments {
        fn named(&self, _: &str, name: &WorkloadName) -> Vec<WorkloadId> {
            self.0.keys().filter(|id| name.has_kind(id.kind) && id.name == name.name).cloned().collect()
        }

        fn order_of(&self, id: &WorkloadId) -> Option<&Order> {
            self.0.get(id)
        }
    }

    /// The problems of the first workload. Each row is a name, a wave and the names that it follows.
    fn problems(rows: &[(&str, i32, &[&str])]) -> Vec<String> {
        let id = |name| WorkloadId::new("shop", &kinds::DEPLOYMENT, name);
        let mut all = BTreeMap::new();
        for (name, wave, after) in rows {
            let after = after.iter().map(|name| WorkloadName { kind: "deploy".into(), name: (*name).into() });
            all.insert(id(name), Order { wave: *wave, after: after.collect(), ..Order::default() });
        }
        let (first, all) = (id(rows[0].0), Deployments(all));
        all.0[&first].problems(&first, &all, 100).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn an_order_that_cannot_be_kept_is_named() {
        assert_eq!(problems(&[("a", 1, &["b", "c"]), ("b", 1, &["c"]), ("c", 0, &[])]), [""; 0]);
        assert_eq!(problems(&[("a", 0, &["b"]), ("b", 0, &["c"]), ("c", 0, &["b"])]), [""; 0]);
        assert!(problems(&[("a", 0, &["typo"])])[0].contains("deploy/typo, which does not exist"));
        assert!(problems(&[("a", 0, &["b"]), ("b", 1, &[])])[0].contains("later wave 1"));
        assert!(problems(&[("a", 0, &["a"])])[0].contains("(deployment/a after deployment/a)"));
        let cycle = problems(&[("a", 0, &["b"]), ("b", 0, &["c"]), ("c", 0, &["a"])]);
        assert!(cycle[0].contains("(deployment/a after deployment/b after deployment/c after deployment/a)"));
    }
}
