//! What a command can see of the operator itself: its stop switch and its Lease.

use std::time::Duration;

use serde::Deserialize;

use crate::{
    cluster::{Cluster, Collection, Error},
    model::{Object, StopSwitch, Time, dialect, recipe::is_name, text},
    state::OperatorSettings,
};

/// A tenant can name any operator in a record, and each costs two requests.
pub const MAX_OPERATORS: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct OperatorView {
    pub settings: OperatorSettings,
    pub stop_switch: StopSwitch,
    /// Its Lease exists, and no one holds it. An operator without `--leader-elect` has none, and so is never
    /// known to be down.
    pub is_down: bool,
}

impl OperatorView {
    /// What the caller may not read counts as not there.
    pub async fn read(cluster: &Cluster, settings: OperatorSettings) -> Result<OperatorView, Error> {
        let mut view = OperatorView { settings, ..OperatorView::default() };
        let OperatorSettings { namespace, lease, .. } = &view.settings;
        if !is_name(namespace) || !lease.split('.').all(is_name) {
            return Ok(view);
        }
        let (namespaces, leases) = (Collection::namespaces(), Collection::leases().within(&**namespace));
        let (own_namespace, lease) = tokio::try_join!(
            get_if_visible(cluster, &namespaces, namespace),
            get_if_visible(cluster, &leases, lease)
        )?;
        view.stop_switch =
            own_namespace.map(|found| dialect::stop_switch(&found.metadata)).unwrap_or_default();
        view.is_down = lease.is_some_and(|lease| !is_held(&lease, cluster.now()));
        Ok(view)
    }

    pub fn describe_absence(&self) -> Option<String> {
        let OperatorSettings { namespace, lease, .. } = &self.settings;
        if !self.is_down {
            return None;
        }
        Some(format!(
            "no operator holds the Lease {lease} in {namespace}, so nothing is restarted; check freshen's pods"
        ))
    }
}

async fn get_if_visible(
    cluster: &Cluster,
    collection: &Collection,
    name: &str,
) -> Result<Option<Object>, Error> {
    match cluster.get(collection, name).await {
        Ok(object) => Ok(Some(object)),
        Err(error) if error.is_permanent() => Ok(None),
        Err(error) => Err(error),
    }
}

fn is_held(lease: &Object, now: Time) -> bool {
    let renewed = Time::deserialize(&lease.spec["renewTime"]).unwrap_or_default();
    let duration = Duration::from_secs(lease.spec["leaseDurationSeconds"].as_u64().unwrap_or_default());
    !text(&lease.spec["holderIdentity"]).is_empty() && now.since(renewed) <= duration
}
