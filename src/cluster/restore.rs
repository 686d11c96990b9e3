//! Which watch asks, now and then, whether etcd was restored from a snapshot.
//!
//! A restore sets resourceVersions back. A watch that waits for version 1958 then hears nothing from an
//! etcd at 432, and looks just like a watch with nothing to report. A restore usually breaks the
//! connections, which every watch notices. For the rest, a quiet watch reads etcd's current version.
//! One such probe is enough for all watches: if any is ahead of etcd, the one with the highest version is.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use crate::model::ResourceVersion;

/// Watches that are at the same version take turns, at most this often.
const MIN_PROBE_INTERVAL: Duration = Duration::from_secs(45);
/// Every watch probes after this many quiet renewals, since its resource may be in an etcd of its own.
const MAX_QUIET_RENEWALS: u32 = 12;
/// Each watch notices a restore by itself, and it is logged only once.
const SAME_RESTORE_WITHIN: Duration = Duration::from_secs(120);

/// Shared by the watches of one cluster.
#[derive(Default)]
pub(super) struct RestoreProbes(Mutex<State>);

#[derive(Default)]
struct State {
    /// The highest version that any watch has been renewed at.
    highest: ResourceVersion,
    last_probe: Option<Instant>,
    last_restore: Option<Instant>,
}

impl RestoreProbes {
    /// Whether a watch should probe now. It is being renewed at `version`, and has heard nothing new
    /// for `quiet_renewals` renewals in a row.
    pub fn is_due(&self, version: ResourceVersion, quiet_renewals: u32) -> bool {
        let mut state = self.lock();
        state.highest = state.highest.max(version);
        if quiet_renewals == 0 {
            return false;
        }
        let probed_lately = state.last_probe.is_some_and(|probe| probe.elapsed() < MIN_PROBE_INTERVAL);
        if version == state.highest && !probed_lately {
            state.last_probe = Some(Instant::now());
            return true;
        }
        quiet_renewals.is_multiple_of(MAX_QUIET_RENEWALS)
    }

    /// Forgets the versions from before a restore that a watch has noticed.
    pub fn on_restore(&self) {
        let mut state = self.lock();
        if state.last_restore.is_none_or(|restore| restore.elapsed() >= SAME_RESTORE_WITHIN) {
            tracing::warn!("resourceVersions have gone back, so etcd was restored; listing again");
        }
        *state = State { last_restore: Some(Instant::now()), ..State::default() };
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
