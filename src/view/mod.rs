//! What `status`, `explain` and the other commands show, as data.

mod operator_events;
mod report;
mod selection;
mod snapshot;
mod sources;

pub use report::{Condition, MissingInput, WorkloadReport};
pub use selection::{Selected, Selection, Target};
pub use snapshot::{ClusterSnapshot, SUPPOSED};

const MAX_CONCURRENT_REQUESTS: usize = 16;
/// Up to this many objects are asked for one by one, and more than that in one list.
const MAX_SINGLE_GETS: usize = 30;
