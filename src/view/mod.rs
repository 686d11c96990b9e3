//! What `status`, `explain` and the other commands show, as data.

mod neighbours;
mod operator_events;
mod operators;
mod owners;
mod pods;
mod queue;
mod report;
mod roster;
mod scan;
mod selection;
mod shield;
mod snapshot;
mod sources;
mod waits;

pub use neighbours::shared_sources;
pub use operators::OperatorView;
pub use pods::{PodCounts, ShieldedPods, count_pods};
pub use queue::true_status;
pub use report::{Condition, MissingInput, WorkloadReport};
pub use roster::Roster;
#[cfg(test)]
pub use roster::tests as roster_tests;
pub use scan::{Scan, Written, scan};
pub use selection::{Selected, Selection, Target};
pub use snapshot::{ClusterSnapshot, SUPPOSED};
pub use waits::Waits;

const MAX_CONCURRENT_REQUESTS: usize = 16;
/// Up to this many objects are asked for one by one, and more than that in one list.
const MAX_SINGLE_GETS: usize = 30;
