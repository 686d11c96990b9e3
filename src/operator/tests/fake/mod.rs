//! A Kubernetes cluster in memory.
//!
//! ```text
//! operator -> client -> Server (faults, watches) -> api -> Store <- controllers, kubelets, the test
//! ```
//!
//! Nothing here runs by itself. The rig hands each request to the [`Server`] and calls
//! [`World::tick`], all on one thread. A time is a `Duration` since the start of the test.

pub mod admission;
mod api;
mod audit;
mod client;
mod containers;
mod controllers;
mod fault;
mod inspect;
mod kubelet;
mod pod;
mod request;
mod resource;
mod selector;
mod server;
mod sources;
mod store;
mod watch;
mod workload;
mod world;

pub use audit::{AuditEntry, Operation};
pub use client::{Call, client};
pub use containers::{ContainerCall, FakeContainers};
pub use fault::Fault;
pub use pod::{Outcome, Pod};
pub use request::Verb;
pub use resource::{Key, Resource};
pub use server::Server;
pub use sources::Values;
pub use store::timestamp;
pub use watch::Lag;
pub use workload::{Obstacle, remove_annotation, revert_everything, revert_template};
pub use world::World;

pub const RECORD: &str = "freshen.dev/record";
pub const PROGRESS: &str = "freshen.dev/progress";
