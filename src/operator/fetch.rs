//! Reads what a decision needs and no watch delivers.

use std::{collections::BTreeMap, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use super::{Context, shield};
use crate::{
    cluster::Error,
    decide::{AlertQuery, Fetched, LatestVersion, Need, PastPods},
    index::SeenVia,
    model::Kind,
    state::Workload,
};

/// Moving a resource to another etcd takes a restart of the API server, so the answer is kept this long.
const ETCD_LAYOUT_TTL: Duration = Duration::from_secs(3600);

pub async fn satisfy(
    context: &Context,
    workload: &Workload,
    need: Need,
    fetched: &mut Fetched,
) -> Result<(), Error> {
    let cluster = &context.cluster;
    let id = &workload.id;
    match need {
        Need::Pods => fetched.pods = Some(cluster.pods(workload, None).await?),
        Need::PodsAsOf(version) => {
            let pods = cluster.pods_as_of(workload, version).await?;
            fetched.past_pods.insert(version, pods.map_or(PastPods::Compacted, PastPods::Listed));
        }
        Need::SharesEtcd => {
            fetched.shares_etcd = Some(context.etcd_layout.is_shared(context, workload).await?)
        }
        Need::DrainConstraints => {
            fetched.drain_constraints = Some(cluster.drain_constraints(&id.namespace).await?)
        }
        Need::Alerts(query) => fetched.alerts = Some(new_alerts(context, workload, query).await),
        Need::Copies(copies) => {
            for copy in copies {
                shield::copies::check_or_make(context, &id.namespace, &copy).await;
            }
        }
        Need::CopyValues(copies) => {
            for copy in copies {
                let body = cluster.copy(&id.namespace, &copy).await?;
                let read = context.state().index.read_as(&copy.source.resolve(&id.namespace));
                fetched.copy_values.insert(copy, read.reduce_copy(body)?);
            }
        }
        Need::LatestVersions(names) => {
            for name in names {
                let (as_of, own) = cluster.source_version(&name.resolve(&id.namespace)).await?;
                let latest = LatestVersion { version: own.unwrap_or(as_of), exists: own.is_some() };
                fetched.latest_versions.insert(name, latest);
            }
        }
        Need::CopiedRecord => {
            let record = cluster.copied_record(workload).await?;
            context.update(|state| {
                if state.index.workload(id).is_some_and(|known| known.uid == workload.uid) {
                    state.index.put_record(id, record);
                }
            });
        }
        // The readers do this one, so that the versions of a source stay in order.
        Need::Source(name, version) => {
            context.update(|state| state.index.reread(&name.resolve(&id.namespace), version, cluster.now()));
        }
    }
    Ok(())
}

async fn new_alerts(
    context: &Context,
    workload: &Workload,
    query: AlertQuery,
) -> Result<Vec<String>, String> {
    let prometheus = context.prometheus.as_ref().ok_or("there is no --prometheus-url")?;
    let now = context.cluster.now();
    prometheus.new_alerts(&workload.id.namespace, now.since(query.from), now.since(query.before)).await
}

/// Reads a workload whose latest version the watch has not delivered.
pub async fn refresh_workload(context: &Context, outdated: &Workload) -> Result<(), Error> {
    let id = &outdated.id;
    let current = context.cluster.workload(id).await?;
    let now = context.cluster.now();
    let reports = context.update(|state| {
        // The watch has caught up meanwhile, and knows better than this reply.
        if state.index.workload(id).is_none_or(|known| known.uid != outdated.uid) {
            return Vec::new();
        }
        match current {
            Some(workload) if !workload.is_owned => state.put_workload(workload, SeenVia::List, now),
            Some(_) | None => {
                state.index.remove_workload(id, now);
                Vec::new()
            }
        }
    });
    for report in &reports {
        context.publish(report);
    }
    Ok(())
}

/// For each kind of workload, whether one etcd stores it, the pods and the sources, and when that was found.
#[derive(Default)]
pub struct EtcdLayout(Mutex<BTreeMap<&'static Kind, (bool, Instant)>>);

impl EtcdLayout {
    async fn is_shared(&self, context: &Context, workload: &Workload) -> Result<bool, Error> {
        // The lock is held while the API server is asked, so that many reconciles cause only one probe.
        let mut by_kind = self.0.lock().await;
        if let Some((is_shared, found_at)) = by_kind.get(workload.id.kind)
            && found_at.elapsed() < ETCD_LAYOUT_TTL
        {
            return Ok(*is_shared);
        }
        let sources = context.state().watches.scope().sources.clone();
        let is_shared = context.cluster.shares_etcd_with_sources(workload, &sources).await?;
        by_kind.insert(workload.id.kind, (is_shared, Instant::now()));
        Ok(is_shared)
    }
}
