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
const DURATION_SECONDS: u16 = 15;
/// A leader may write for this long after it began its last renewal that succeeded.
const TERM: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Until when this process may write, if at all.
pub type Term = Option<Instant>;

pub struct Election {
    cluster: Cluster,
    leases: Collection,
    name: String,
    identity: String,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(Lease, Instant)>,
}

impl Election {
    pub fn new(cluster: Cluster, name: String, instance: &str) -> Election {
        let leases = Collection::new("coordination.k8s.io", "v1", "Lease", "leases")
            .within(cluster.default_namespace());
        // Two processes may share a host name, and a restarted container keeps its own.
        let unique = Digest::of([format!("{} {}", std::process::id(), jiff::Timestamp::now())]);
        Election { cluster, leases, name, identity: format!("{instance}_{unique}"), seen: None }
    }

    /// Campaigns and renews for ever.
    pub async fn run(&mut self, term: &watch::Sender<Term>, metrics: &Metrics) {
        let (mut backoff, mut last_error) = (Backoff::default(), None);
        loop {
            let began = Instant::now();
            let slow = Error::Failed {
                action: format!("update the Lease {}", self.name),
                cause: "no answer in time".into(),
            };
            let pause = match timeout(RENEW_EVERY, self.try_to_lead()).await.unwrap_or(Err(slow)) {
                Ok(leading) => {
                    term.send_replace(leading.then_some(began + TERM));
                    (backoff, last_error) = (Backoff::default(), None);
                    if leading { RENEW_EVERY } else { LOOK_EVERY }
                }
                Err(error) => {
                    metrics.api_error(&error);
                    let pause = backoff.fail(error.retry_after()).min(RENEW_EVERY);
                    if error.code() != Some(409) && last_error.as_ref() != Some(&error) {
                        tracing::warn!("{error}");
                    }
                    last_error = Some(error);
                    pause
                }
            };
            sleep(pause).await;
        }
    }

    /// Lets a follower take over at once.
    pub async fn resign(&self) -> Result<(), Error> {
        // A renewal may have been cut off, so the version in hand may be outdated.
        let mut lease: Lease = self.cluster.get(&self.leases, &self.name).await?;
        if holder(&lease) == self.identity {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.cluster.replace(&self.leases, &self.name, &lease).await?;
        }
        Ok(())
    }

    async fn try_to_lead(&mut self) -> Result<bool, Error> {
        // A leader renews without a read. Should that fail, the next try reads.
        let lease = match self.seen.take_if(|(lease, _)| holder(lease) == self.identity) {
            Some((lease, _)) => lease,
            None => match self.cluster.get::<Lease>(&self.leases, &self.name).await {
                Ok(lease) if self.is_free(&lease) => lease,
                Ok(_) => return Ok(false),
                Err(error) if error.code() == Some(404) => Lease {
                    metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() },
                    spec: None,
                },
                Err(error) => return Err(error),
            },
        };
        let claim = self.claim(lease);
        let written = match claim.metadata.resource_version {
            Some(_) => self.cluster.replace(&self.leases, &self.name, &claim).await?,
            None => self.cluster.create(&self.leases, &claim).await?,
        };
        self.seen = Some((written, Instant::now()));
        Ok(true)
    }

    fn is_free(&mut self, lease: &Lease) -> bool {
        self.seen.take_if(|(seen, _)| seen.spec != lease.spec);
        let (_, since) = self.seen.get_or_insert_with(|| (lease.clone(), Instant::now()));
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or_default();
        let duration = Duration::from_secs(seconds.max(DURATION_SECONDS.into()).unsigned_abs().into());
        holder(lease).is_empty() || holder(lease) == self.identity || since.elapsed() >= duration
    }

    fn claim(&self, lease: Lease) -> Lease {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let taking_over = holder(&lease) != self.identity;
        let mut spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS.into()),
            renew_time: now.clone(),
            ..lease.spec.unwrap_or_default()
        };
        if taking_over {
            spec.acquire_time = now;
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        Lease { metadata: lease.metadata, spec: Some(spec) }
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}
