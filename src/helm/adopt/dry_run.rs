//! A server-side dry run of Helm's apply, for one object. It shows missing rights, immutable fields and changes alike.

use serde_json::{Value, json};

use super::{
    Findings, Mode, Request,
    diff::{Difference, differences},
    object::{
        Addressed, MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE, annotation, find, helm_metadata, is_core,
        merge,
    },
    ownership::{HELM, Owners},
    plan::{Action, Step},
};
use crate::{
    cluster::{Autoscaled, Cluster, Error, MANAGER},
    model::{annotation, text},
};

/// How often a request is made for an object that its controller keeps writing meanwhile.
pub const MAX_ATTEMPTS: usize = 8;

pub struct DryRunner<'a> {
    pub cluster: &'a Cluster,
    pub request: &'a Request,
    /// The objects in the release's current manifest.
    pub released: &'a [Addressed],
    pub autoscaled: &'a Autoscaled,
}

struct DryRun {
    /// This is `None` if the object does not exist yet.
    live: Option<Value>,
    /// What the apply would make of that very version of the object.
    applied: Result<Value, Error>,
}

impl DryRunner<'_> {
    /// Plans what happens to one object of the chart. `is_selected` says that the user named or labelled it.
    pub async fn step(&self, object: Addressed, is_selected: bool, findings: &mut Findings) -> Step {
        let Addressed { address, value: wanted } = object;
        let released = find(self.released, &address);
        let is_into = self.request.mode == Mode::Into;
        let action =
            if is_into && released.is_some() && !is_selected { Action::Retain } else { Action::Adopt };
        let mut step = Step {
            address,
            action,
            needs_keep_policy: false,
            wanted,
            differences: Vec::new(),
            helms_entry: None,
            is_tracked: false,
        };
        let Some(DryRun { live, applied }) = findings.ok_or_record(self.dry_run(&step).await) else {
            return step;
        };
        let applied = findings.ok_or_record(applied.map_err(|error| describe_refusal(&step, &error)));
        let Some(live) = live else { return Step { action: Action::Create, ..step } };

        // Without the policy, the other release's next upgrade would delete the object, and so would a rollback
        // of this release to a revision from before the adoption.
        let is_of_another_release = self.check_owning_release(&step, &live, findings);
        let joins_existing_release = is_into && released.is_none();
        step.needs_keep_policy = is_of_another_release || joins_existing_release;
        step.is_tracked = !annotation(&live, annotation::RECORD).is_empty();

        let sets_replicas = !step.wanted["spec"]["replicas"].is_null();
        if sets_replicas && self.autoscaled.includes(text(&live["kind"]), &step.address.name) {
            findings
                .warnings
                .push(format!("{} has an autoscaler; take spec.replicas out of the chart", step.address));
        }

        let Some(applied) = applied else { return step };
        step.helms_entry = Owners::of(&applied).helms_entry().cloned();
        step.differences = differences(&live, &applied);
        if let Some(released) = released {
            add_removed_fields(&mut step, released);
        }
        step.differences.retain(|difference| !is_helm_metadata(difference));
        if !step.differences.is_empty() {
            check_conflicts(&step, &live, &applied, findings);
        }
        step
    }

    async fn dry_run(&self, step: &Step) -> Result<DryRun, Error> {
        let address = &step.address;
        let mut object = step.wanted.clone();
        merge(
            &mut object,
            &json!({"metadata": helm_metadata(&self.request.release, self.cluster.default_namespace())}),
        );
        let mut attempts = 0;
        loop {
            attempts += 1;
            let live = address.read(self.cluster).await?;
            let applied = self.cluster.dry_run_apply(&address.collection, &address.name, HELM, &object).await;
            // A write between the two requests would show up as a change that the chart makes.
            if let (Some(live), Ok(applied)) = (&live, &applied)
                && live["metadata"]["resourceVersion"] != applied["metadata"]["resourceVersion"]
                && attempts < MAX_ATTEMPTS
            {
                continue;
            }
            return Ok(DryRun { live, applied });
        }
    }

    /// Returns whether the object belongs to another release.
    fn check_owning_release(&self, step: &Step, live: &Value, findings: &mut Findings) -> bool {
        let name = annotation(live, RELEASE_NAME);
        let namespace = annotation(live, RELEASE_NAMESPACE);
        let is_this_release = name == self.request.release && namespace == self.cluster.default_namespace();
        if name.is_empty() || is_this_release {
            return false;
        }
        let fact = format!("{} belongs to release {name} in namespace {namespace}", step.address);
        if self.request.take_ownership {
            findings.warnings.push(format!("{fact}; take it out of that chart before its next upgrade"));
        } else {
            findings.problems.push(format!("{fact}; leave it out, or give --take-ownership"));
        }
        true
    }
}

/// Helm 3 removes the fields that its last manifest had and the new one lacks, which no dry run of an apply shows.
fn add_removed_fields(step: &mut Step, released: &Value) {
    for difference in differences(released, &step.wanted) {
        let is_listed = step.differences.iter().any(|listed| listed.path == difference.path);
        if difference.after.is_null() && !is_listed {
            step.differences.push(difference);
        }
    }
}

fn is_helm_metadata(difference: &Difference) -> bool {
    let path = &difference.path;
    let key = path.strip_prefix("metadata.labels.").or(path.strip_prefix("metadata.annotations."));
    key.is_some_and(|key| [MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE].contains(&key))
}

fn describe_refusal(step: &Step, error: &Error) -> String {
    let address = &step.address;
    match error {
        Error::Refused { code: 401 | 403, .. } | Error::Unreachable { .. } | Error::Failed { .. } => {
            format!("{address}: {error}")
        }
        // The server quotes what it rejects, so its message about a Secret is not shown.
        Error::Refused { code, .. } if is_core(&step.wanted, "Secret") => format!(
            "{address}: the API server refuses it ({code}), as it does if the type or immutable data differs; \
             make the chart agree with the live object"
        ),
        Error::Refused { message, .. } => {
            format!("{address}: {message}; make the chart agree with the live object")
        }
    }
}

/// The dry run was forced, so each field that another manager lost in it would be a conflict for Helm.
fn check_conflicts(step: &Step, live: &Value, applied: &Value, findings: &mut Findings) {
    let owners = Owners::of(live);
    // Adoption moves the authors' fields to Helm first, so only the controllers' can conflict.
    let before =
        if step.action == Action::Adopt { owners.paths_of_controllers() } else { owners.paths_of_others() };
    let after = Owners::of(applied).paths_of_others();
    for owned in before {
        let (manager, path) = &owned;
        if !after.contains(&owned) && *manager != MANAGER {
            findings.problems.push(format!(
                "{}: the chart changes {path}, which {manager} manages; leave it out, or give it the live value",
                step.address
            ));
        }
    }
}
