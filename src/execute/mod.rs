//! The writes that restart pods. They return outcomes and publish nothing.
//!
//! A restart begins with one [`Patch`]. If its [`Plan`](crate::decide::Plan) needs more than that, a
//! [`Run`] takes the further steps, and each kind of step has a file here.

mod api;
mod await_rollout;
mod drain;
mod evict;
mod instantiate;
mod manual;
mod pod_by_pod;
mod progress_reporter;
mod reload;
mod rerun;
mod restart_at;
mod run;
mod template;

pub use api::{RestartError, RestartEvent, RestartOptions, restart};
pub use drain::{Drain, DrainAction, DrainOptions, NodePod};
use evict::{Eviction, evict};
pub use manual::{LeftAlone, ManualRestart, RemainingPods};
pub use reload::{ManualReload, ReloadStep, Reloader};
pub use run::{Run, Step};
pub use template::Patch;
