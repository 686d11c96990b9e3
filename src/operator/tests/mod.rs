//! Tests of the whole operator, on a cluster in memory and tokio's paused clock.
//!
//! They know no more of the operator than a cluster does: they run its real loop, and read the
//! objects, the Events and the requests that come of it. [`rig::Rig`] is the place to start.

mod fake;
mod gates;
mod process;
mod rig;
mod staleness;
