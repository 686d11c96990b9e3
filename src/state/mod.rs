//! Everything that freshen stores in a cluster: the record, restart progress, and their compatibility.
//!
//! Every later release has to read these formats whole, and the first release has to read what this
//! one writes. So both stay at `v: 1`, only optional fields are added, and no enumeration but `reason`
//! gets a new value. `docs/architecture.md` describes the fields, and `tests/golden` pins them.

mod bake;
mod canary;
mod checked;
mod history;
mod operator;
mod progress;
pub mod record;
mod reload;
mod shield;
mod stored;
#[cfg(test)]
mod tests;
mod unknown;
mod values;
mod workload;

pub use bake::{Bake, BakeStart};
pub use canary::{CanaryKeys, CanaryStage, CanaryState};
pub use checked::Checked;
pub use history::{Edit, History, HistoryAction, HistoryEntry, HistoryResult};
pub use operator::OperatorSettings;
pub use progress::{Author, Extra, Progress, Task};
pub use record::Record;
pub use reload::{KnownRecipe, ReloadRun};
pub use shield::{
    Confirmed, CopiedValues, Copies, GoodValues, MAX_SHIELDED_SOURCES, Revision, RolledBack, Shield,
    TemplateState,
};
pub use stored::Stored;
pub use values::{SourceEntries, SourceEntry, Values};
pub use workload::Workload;

/// The value of `v` in the record and in the progress.
const FORMAT: u64 = 1;

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("stored types have only string keys")
}
