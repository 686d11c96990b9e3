//! Keeps running pods in step with their ConfigMaps and Secrets.
//!
//! This crate is mostly a program. As a library it offers [`restart()`], which restarts one workload
//! without downtime.

mod cli;
mod cluster;
mod decide;
mod execute;
#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzzing;
mod helm;
mod index;
mod manifest;
mod model;
mod operator;
mod state;
mod view;

pub use execute::{RestartError, RestartEvent, RestartOptions, restart};

#[doc(hidden)]
pub use cli::main;
