//! Leader election on a Lease.
//!
//! Every write is a compare-and-swap, and every deadline is on this process's monotonic clock, so
//! the clocks of the nodes need not agree. A leader stops well before a follower may begin.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::sinks::metrics::Metrics;
use crate::{
    cluster::{Backoff, Cluster, Collection, Error},
    model::Digest,
};

/// A follower takes over once the Lease has not changed for this long.
const LEASE_DURATION_SECONDS: u16 = 15;
/// A leader may write for this long after it began its last successful renewal.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(3);
/// A follower reads the Lease this often.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The instant until which this process may write. A follower has `None`.
pub type Term = Option<Instant>;

pub struct Election {
    cluster: Cluster,
    leases: Collection,
    name: String,
    /// This process's `holderIdentity`.
    identity: String,
    last_seen: LastSeen,
}

/// What this process knows about the Lease.
enum LastSeen {
    Nothing,
    /// This process wrote it last, and can renew it without a read.
    Ours(Box<Lease>),
    /// It has been read with this very `spec` ever since `since`.
    Unchanged {
        spec: Box<LeaseSpec>,
        since: Instant,
    },
}

enum Role {
    Leader,
    Follower,
}

impl Election {
    pub fn new(cluster: Cluster, name: String, instance: &str) -> Election {
        let leases = Collection::leases().within(cluster.default_namespace());
        // Two processes may share a host name, and a restarted container keeps its own.
        let unique = Digest::of([format!("{} {}", std::process::id(), jiff::Timestamp::now())]);
        let identity = format!("{instance}_{unique}");
        Election { cluster, leases, name, identity, last_seen: LastSeen::Nothing }
    }

    /// Acquires and renews the Lease for ever, and keeps `term` up to date.
    pub async fn run(&mut self, term: &watch::Sender<Term>, metrics: &Metrics) {
        let mut backoff = Backoff::default();
        let mut last_error = None;
        loop {
            // The term counts from before the request, since the server may have applied it at once.
            let began = Instant::now();
            let outcome = timeout(RENEW_INTERVAL, self.acquire_or_renew()).await;
            let role = match outcome.unwrap_or_else(|_| Err(self.timed_out())) {
                Ok(role) => role,
                // The term is left to run out, so a short outage does not interrupt a leader.
                Err(error) => {
                    metrics.api_error(&error);
                    let lost_a_race = error.code() == Some(409);
                    if !lost_a_race && last_error.as_ref() != Some(&error) {
                        tracing::warn!("{error}");
                    }
                    sleep(backoff.fail(error.retry_after()).min(RENEW_INTERVAL)).await;
                    last_error = Some(error);
                    continue;
                }
            };
            backoff = Backoff::default();
            last_error = None;
            match role {
                Role::Leader => {
                    term.send_replace(Some(began + RENEW_DEADLINE));
                    sleep(RENEW_INTERVAL).await;
                }
                Role::Follower => {
                    term.send_replace(None);
                    sleep(POLL_INTERVAL).await;
                }
            }
        }
    }

    /// Gives up the Lease, so that a follower need not wait for it to expire.
    pub async fn resign(&self) -> Result<(), Error> {
        // Shutdown may have cut a renewal off, so the version that was last seen may be outdated.
        let mut lease: Lease = self.cluster.get(&self.leases, &self.name).await?;
        if holder(&lease) == Some(&self.identity) {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.cluster.replace(&self.leases, &self.name, &lease).await?;
        }
        Ok(())
    }

    async fn acquire_or_renew(&mut self) -> Result<Role, Error> {
        if let LastSeen::Ours(lease) = &self.last_seen {
            let lease = Lease::clone(lease);
            // If this write fails or is cut off, the next try begins with a read.
            self.last_seen = LastSeen::Nothing;
            return self.write_as_holder(lease).await;
        }
        let lease = match self.cluster.get_opt::<Lease>(&self.leases, &self.name).await? {
            Some(lease) => lease,
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                Lease { metadata, spec: None }
            }
        };
        let is_held_by_another = holder(&lease).is_some_and(|holder| *holder != self.identity);
        if is_held_by_another && !self.has_expired(&lease) {
            return Ok(Role::Follower);
        }
        self.write_as_holder(lease).await
    }

    /// Whether this process has seen the Lease go unrenewed for its whole duration. Its `renewTime` is
    /// not compared with our clock, because it was read from another.
    fn has_expired(&mut self, lease: &Lease) -> bool {
        let current = lease.spec.clone().unwrap_or_default();
        let seconds = current.lease_duration_seconds.unwrap_or_default().max(LEASE_DURATION_SECONDS.into());
        if let LastSeen::Unchanged { spec, since } = &self.last_seen
            && **spec == current
        {
            return since.elapsed() >= Duration::from_secs(seconds.unsigned_abs().into());
        }
        self.last_seen = LastSeen::Unchanged { spec: Box::new(current), since: Instant::now() };
        false
    }

    /// Fails with 409 if another replica has written the Lease since `lease` was read.
    async fn write_as_holder(&mut self, mut lease: Lease) -> Result<Role, Error> {
        let now = MicroTime(jiff::Timestamp::now());
        let is_takeover = holder(&lease) != Some(&self.identity);
        let spec = lease.spec.get_or_insert_default();
        if is_takeover {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds = Some(LEASE_DURATION_SECONDS.into());
        spec.renew_time = Some(now);

        let written = if lease.metadata.resource_version.is_some() {
            self.cluster.replace(&self.leases, &self.name, &lease).await?
        } else {
            self.cluster.create(&self.leases, &lease).await?
        };
        self.last_seen = LastSeen::Ours(Box::new(written));
        Ok(Role::Leader)
    }

    fn timed_out(&self) -> Error {
        Error::Failed { action: format!("update the Lease {}", self.name), cause: "no answer in time".into() }
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|identity| !identity.is_empty())
}
