//! The API server: connecting, requests and watches. Every request has a timeout, none is retried
//! here, and no error quotes a reply, which may hold Secret values.

mod backoff;
mod clock;
mod collection;
mod connect;
mod discovery;
mod error;
mod paging;
mod reads;
mod request;
mod watch;

pub use backoff::Backoff;
pub use clock::Clock;
pub use collection::Collection;
pub use connect::{Cluster, ConnectError, Connection};
pub use error::{Error, allowed, root_cause};
pub use reads::Autoscaled;
pub use watch::WatchUpdate;

/// The name under which freshen owns fields and reports Events.
pub const MANAGER: &str = "freshen";
