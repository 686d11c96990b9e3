//! The checks of each object. A dry run of Helm's apply shows rights, immutable fields and changes alike.

use serde_json::{Value, json};

use super::{
    Findings, Mode, Request,
    diff::{Difference, differences},
    object::{
        Addressed, MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE, annotation, find, is_core, marks, merge,
    },
    ownership::{HELM, Owners},
    plan::{Action, Step},
};
use crate::{
    cluster::{Autoscaled, Cluster, Error},
    model::{annotation, join_truncated, text},
};

/// Of a request, on an object that its controller keeps writing.
pub const TRIES: usize = 8;

pub struct Checker<'a> {
    pub cluster: &'a Cluster,
    pub request: &'a Request,
    /// The release's manifest so far.
    pub released: &'a [Addressed],
    pub autoscaled: &'a Autoscaled,
}

impl Checker<'_> {
    pub async fn step(&self, object: Addressed, is_selected: bool, findings: &mut Findings) -> Step {
        let Addressed { address, value: wanted } = object;
        let released = find(self.released, &address);
        let action = if released.is_some() && self.request.mode == Mode::Into && !is_selected {
            Action::Retain
        } else {
            Action::Adopt
        };
        let mut step = Step {
            address,
            action,
            protect: false,
            wanted,
            differences: Vec::new(),
            helms_entry: None,
            is_tracked: false,
        };
        let Some((live, outcome)) = findings.unless_problem(self.rehearse(&step).await) else { return step };
        let outcome = findings.unless_problem(outcome.map_err(|error| refusal(&step, &error)));
        let Some(live) = live else { return Step { action: Action::Create, ..step } };

        let is_taken = self.check_release(&step, &live, findings);
        step.protect = is_taken || (self.request.mode == Mode::Into && released.is_none());
        step.is_tracked = !annotation(&live, annotation::RECORD).is_empty();
        if self.autoscaled.includes(text(&live["kind"]), &step.address.name)
            && !step.wanted["spec"]["replicas"].is_null()
        {
            let address = &step.address;
            findings
                .warnings
                .push(format!("{address} has an autoscaler; take spec.replicas out of the chart"));
        }
        let Some(outcome) = outcome else { return step };
        step.helms_entry = Owners::of(&outcome).helms_entry().cloned();
        step.differences = differences(&live, &outcome);
        if let Some(released) = released {
            // Helm 3 removes what an earlier manifest had, which no dry run of an apply shows.
            let mut removed = differences(released, &step.wanted);
            removed.retain(|it| {
                it.after.is_null() && step.differences.iter().all(|known| known.path != it.path)
            });
            step.differences.extend(removed);
        }
        let is_mark = |it: &Difference| {
            [MANAGED_BY, RELEASE_NAME, RELEASE_NAMESPACE].iter().any(|key| {
                ["labels", "annotations"].iter().any(|map| it.path == format!("metadata.{map}.{key}"))
            })
        };
        step.differences.retain(|it| !is_mark(it));
        if !step.differences.is_empty() {
            check_rivals(&step, &live, &outcome, findings);
        }
        step
    }

    /// The live object, and what Helm would make of that very version.
    async fn rehearse(&self, step: &Step) -> Result<(Option<Value>, Result<Value, Error>), Error> {
        let (collection, name) = (&step.address.collection, &step.address.name);
        let mut applied = step.wanted.clone();
        merge(
            &mut applied,
            &json!({"metadata": marks(&self.request.release, self.cluster.default_namespace())}),
        );
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        let mut tries = 1;
        loop {
            let live = step.address.read(self.cluster).await?;
            let outcome = self.cluster.rehearse_apply(collection, name, HELM, &applied).await;
            match (&live, &outcome) {
                (Some(live), Ok(outcome)) if version(live) != version(outcome) && tries < TRIES => tries += 1,
                _ => return Ok((live, outcome)),
            }
        }
    }

    /// Returns whether the object is another release's.
    fn check_release(&self, step: &Step, live: &Value, findings: &mut Findings) -> bool {
        let (name, namespace) = (annotation(live, RELEASE_NAME), annotation(live, RELEASE_NAMESPACE));
        if name.is_empty() || (name == self.request.release && namespace == self.cluster.default_namespace())
        {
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

fn refusal(step: &Step, error: &Error) -> String {
    let address = &step.address;
    match error {
        Error::Refused { code: 401 | 403, .. } | Error::Unreachable { .. } | Error::Failed { .. } => {
            format!("{address}: {error}")
        }
        // The server quotes what it rejects.
        Error::Refused { code, .. } if is_core(&step.wanted, "Secret") => format!(
            "{address}: the API server refuses it ({code}), as it does if the type or immutable data differs; \
             make the chart agree with the live object"
        ),
        Error::Refused { message, .. } => {
            format!("{address}: {message}; make the chart agree with the live object")
        }
    }
}

/// The dry run was forced, so whatever another manager lost in it is a conflict.
fn check_rivals(step: &Step, live: &Value, outcome: &Value, findings: &mut Findings) {
    let remaining = Owners::of(outcome).rivals(false);
    for rival in Owners::of(live).rivals(step.action == Action::Adopt) {
        let (manager, path) = &rival;
        if !remaining.contains(&rival) && *manager != crate::cluster::MANAGER {
            findings.problems.push(format!(
                "{}: the chart changes {path}, which {manager} manages; leave it out, or give it the live value",
                step.address
            ));
        }
    }
}

pub fn nothing_is_deleted(released: &[Addressed], steps: &[Step], findings: &mut Findings) {
    for Addressed { address, .. } in released {
        if steps.iter().all(|step| step.address != *address) {
            findings.problems.push(format!(
                "{address} is in the release but not in the chart, so Helm would delete it; use the release's own chart"
            ));
        }
    }
}

pub fn nothing_restarts(request: &Request, steps: &[Step], findings: &mut Findings) {
    let is_any_tracked = steps.iter().any(|step| step.is_tracked);
    for Step { address, wanted, differences, .. } in steps {
        let kind = request.kinds.of(text(&wanted["apiVersion"]), text(&wanted["kind"]));
        let template =
            [&["spec"][..], kind.map_or(&["template"][..], |kind| kind.template)].concat().join(".");
        let is_source = is_core(wanted, "ConfigMap") || is_core(wanted, "Secret");
        let disturbs = |it: &&Difference| {
            (it.is_under(&template) && wanted["kind"] != "CronJob")
                || (it.path == "spec.replicas" && it.after.as_u64() < it.before.as_u64())
                // The operator would restart those that read it.
                || (is_source && is_any_tracked && (it.is_under("data") || it.is_under("binaryData")))
        };
        let paths = join_truncated(differences.iter().filter(disturbs).map(|it| &it.path));
        let fact = format!("{address}: pods would restart or stop, as the chart changes {paths}");
        match (paths.is_empty(), request.allow_restart) {
            (true, _) => {}
            (false, true) => findings.warnings.push(fact),
            (false, false) => {
                findings.problems.push(format!("{fact}; set the live values, or give --allow-restart"))
            }
        }
    }
}

/// A chart's default or random password would replace one that may be stored nowhere else.
pub fn no_secret_is_lost(steps: &[Step], findings: &mut Findings) {
    for Step { address, differences, .. } in steps.iter().filter(|step| is_core(&step.wanted, "Secret")) {
        let lost = differences.iter().filter(|it| it.is_under("data") && !it.before.is_null());
        let paths = join_truncated(lost.map(|it| &it.path));
        if !paths.is_empty() {
            findings.problems.push(format!(
                "{address}: the chart would overwrite {paths}; set the live values, or give --overwrite-secrets"
            ));
        }
    }
}
