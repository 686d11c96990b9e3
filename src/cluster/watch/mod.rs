//! Watches that outlast every failure, and say truly whether they are working.

mod collection;
mod health;
mod namespace;
mod paging;
mod slim;
mod transport;

use std::time::Duration;

use super::Error;

/// The server is asked to end each watch request after this long. The request is then renewed.
const WATCH_SECONDS: u32 = 50;
/// A request that the server has not ended by now is on a dead connection.
const MAX_WATCH_DURATION: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// A request that ends sooner was cut off, as when the API server shuts down.
const MIN_WATCH_DURATION: Duration = Duration::from_secs(WATCH_SECONDS as u64 - 2);

#[derive(Debug)]
pub enum WatchUpdate<T> {
    /// A list begins. Whatever it does not show before `Listed` is gone.
    Listing,
    /// An object of that list.
    Found(T),
    /// The list is complete.
    Listed,
    Changed(T),
    Deleted(T),
    /// The watch is not working, and will be retried.
    Failed(Error),
    /// The server has answered a watch that had `Failed`.
    Recovered,
    /// resourceVersions have gone back, so etcd was restored. A list follows.
    VersionsReset,
}

impl<T> WatchUpdate<T> {
    pub fn map<U>(self, reduce: impl FnOnce(T) -> U) -> WatchUpdate<U> {
        match self {
            WatchUpdate::Listing => WatchUpdate::Listing,
            WatchUpdate::Found(object) => WatchUpdate::Found(reduce(object)),
            WatchUpdate::Listed => WatchUpdate::Listed,
            WatchUpdate::Changed(object) => WatchUpdate::Changed(reduce(object)),
            WatchUpdate::Deleted(object) => WatchUpdate::Deleted(reduce(object)),
            WatchUpdate::Failed(error) => WatchUpdate::Failed(error),
            WatchUpdate::Recovered => WatchUpdate::Recovered,
            WatchUpdate::VersionsReset => WatchUpdate::VersionsReset,
        }
    }
}
