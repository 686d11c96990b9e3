//! The writes that restart pods. They return outcomes and publish nothing.

mod account;
mod api;
mod by_hand;
mod drain;
mod evict;
mod rerun;
mod resident;
mod run;
mod template;

pub use api::{RestartError, RestartEvent, RestartOptions, restart};
pub use by_hand::{ByHand, LeftAlone};
pub use drain::Drain;
use evict::{Eviction, evict};
pub use resident::{Fate, Resident};
pub use run::{Run, Step};
pub use template::Patch;
