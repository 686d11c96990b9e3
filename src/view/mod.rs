//! What `status`, `explain` and the other commands show, as data.

mod report;
mod selection;
mod snapshot;

pub use report::{Condition, MissingInput, WorkloadReport};
pub use selection::{Selected, Selection, Target};
pub use snapshot::{ClusterSnapshot, SUPPOSED};
