//! The writes, in an order that is safe to stop at any point.

use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    Failure,
    dry_run::MAX_ATTEMPTS,
    object::{RESOURCE_POLICY, find, helm_metadata},
    ownership::Owners,
    plan::{Action, Plan, Step, render},
};
use crate::cluster::Cluster;

impl Plan {
    /// The plan must have no problems.
    pub async fn execute(&self, cluster: &Cluster) -> Result<(), Failure> {
        for file in &self.files {
            file.write()?;
        }
        if !self.files.is_empty() {
            self.verify_chart(cluster.default_namespace())?;
        }
        self.history.delete_abandoned(cluster).await?;
        // Ownership moves before Helm runs, so that its own apply meets no conflict.
        for step in self.steps.iter().filter(|step| step.action == Action::Adopt) {
            self.transfer_to_helm(cluster, step).await?;
        }
        if !self.is_finished {
            let flags = [&*self.history.label_flag(), "--description=Adopted by freshen"];
            self.helm.release(
                self.history.current().is_some(),
                &self.request.release,
                &self.request.chart,
                &flags,
            )?;
        }
        Ok(())
    }

    /// The checks were of objects, and Helm will read files: a `.helmignore` could come between.
    fn verify_chart(&self, namespace: &str) -> Result<(), Failure> {
        let rendered = render(&self.helm, &self.request, &self.history, &self.discovery, namespace)?.objects;
        let chart = self.request.chart.display();
        for Step { address, wanted, action, .. } in &self.steps {
            // The templates that a release has already may draw random values, so only adopted objects are compared.
            let is_as_planned =
                find(&rendered, address).is_some_and(|value| *action != Action::Adopt || value == wanted);
            if !is_as_planned {
                return Err(
                    format!("{chart} does not render {address} as planned; check its .helmignore").into()
                );
            }
        }
        if rendered.len() > self.steps.len() {
            return Err(format!("{chart} renders more than was planned; check its charts folder").into());
        }
        Ok(())
    }

    /// This is one patch of the metadata alone, so it restarts nothing.
    async fn transfer_to_helm(&self, cluster: &Cluster, step: &Step) -> Result<(), Failure> {
        let address = &step.address;
        for _ in 0..MAX_ATTEMPTS {
            let live =
                address.read(cluster).await?.ok_or_else(|| format!("{address} has just been deleted"))?;
            let mut metadata = helm_metadata(&self.request.release, cluster.default_namespace());
            metadata["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            if let Some(entry) = &step.helms_entry {
                metadata["managedFields"] = Owners::of(&live).moved_to(entry).into();
            }
            if step.needs_keep_policy {
                metadata["annotations"][RESOURCE_POLICY] = "keep".into();
            }
            match cluster.patch(&address.collection, &address.name, &json!({"metadata": metadata})).await {
                Ok(IgnoredAny) => return Ok(()),
                // Someone wrote the object since it was read, and its managed fields may have changed.
                Err(error) if error.code() == Some(409) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(format!("{address} keeps changing").into())
    }
}
