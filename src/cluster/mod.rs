//! The API server: connecting, requests and watches. Every request has a timeout, only watches retry,
//! and no error quotes a reply, which may hold Secret values.

mod backoff;
mod client;
mod clock;
mod collection;
mod connect;
mod containers;
mod discovery;
mod error;
mod headers;
mod list;
mod oidc;
mod prometheus;
mod proxy;
mod reads;
mod request;
mod restore;
#[cfg(test)]
mod tests;
mod watch;
pub mod web;

pub use backoff::Backoff;
pub use client::Cluster;
pub use clock::Clock;
pub use collection::Collection;
pub use connect::{ConnectError, Connection};
pub use containers::{Container, Containers, ExecOutcome, HttpOutcome};
pub use discovery::GroupVersion;
pub use error::{Error, allowed, root_cause};
pub use headers::retry_after;
pub use prometheus::Prometheus;
pub use reads::Autoscaled;
pub use watch::WatchUpdate;

/// The name under which freshen owns fields and reports Events.
pub const MANAGER: &str = "freshen";
