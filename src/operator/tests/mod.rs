//! Tests of the whole operator, on a cluster in memory and tokio's paused clock.
//!
//! They know no more of the operator than a cluster does: they run its real loop, and read the
//! objects, the Events and the requests that come of it. [`rig::Rig`] is the place to start.

mod bake;
mod blame;
mod evidence;
mod failing_requests;
mod fake;
mod gates;
mod halts;
mod history;
mod log;
mod model;
mod obstacles;
mod order;
mod owners;
mod process;
mod records;
mod reload;
mod rig;
mod rollback;
mod shield;
mod staleness;
mod stuck_on_copies;
mod validation;
