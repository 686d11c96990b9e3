//! The writes that restart pods. They return outcomes and publish nothing.

mod api;
mod drain;
mod evict;
mod manual;
mod progress_reporter;
mod rerun;
mod run;
mod template;

pub use api::{RestartError, RestartEvent, RestartOptions, restart};
pub use drain::{Drain, DrainAction, NodePod};
use evict::{Eviction, evict};
pub use manual::{LeftAlone, ManualRestart};
pub use run::{Run, Step};
pub use template::Patch;
