//! Everything that freshen stores in a cluster: the record, restart progress, and their compatibility.

mod canary;
mod progress;
pub mod record;
mod workload;

pub use canary::{CanaryKeys, CanaryStage, CanaryState};
pub use progress::{Author, Extra, Progress, Task};
pub use record::Record;
pub use workload::Workload;
