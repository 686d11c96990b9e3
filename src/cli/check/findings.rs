//! The checks that are the same for an object in a file and one in a cluster.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    decide::inherent_obstacle,
    model::{
        Annotations, Kinds, Metadata, OrderProblem, Pdb, Place, PodReplacement, Policy, Scope, Taints,
        dialect,
    },
    state::Workload,
    view::MissingInput,
};

/// Mistakes in the annotations of a workload and of its pod template. `raw` is the whole object.
pub fn in_workload(workload: &Workload, raw: &Value) -> Vec<String> {
    let kind = workload.id.kind;
    // freshen reads no annotation on a bare Pod, so any that it has is misplaced.
    if kind.template.is_empty() {
        return dialect::lint(&raw["metadata"], None);
    }
    let mut findings = dialect::lint(&raw["metadata"], Some(Place::Workload));
    findings.extend(dialect::lint(&kind.template(&raw["spec"])["metadata"], Some(Place::Template)));
    let policy = Scope::default().policy(workload, &Annotations::new());
    findings.extend(policy.problems.iter().map(ToString::to_string));
    findings.extend(job_that_is_not_rerun(workload, &policy));
    findings
}

/// Reloader runs a Job or CronJob again when it has opted in. freshen needs `strategy: rerun` as well.
fn job_that_is_not_rerun(workload: &Workload, policy: &Policy) -> Option<String> {
    let is_job = workload.rollout.replacement == PodReplacement::NextRun;
    if !is_job || workload.is_owned || policy.opt_in.is_some() {
        return None;
    }
    let asks_for_sources = !policy.auto.is_empty() || !policy.watch.is_empty();
    let has_opted_in = policy.expects_rerun || (policy.opt_in_is_own && asks_for_sources);
    if !has_opted_in {
        return None;
    }
    Some("it has opted in, but is not run again when its sources change: add freshen.dev/strategy: rerun, or remove the opt-in".into())
}

/// Mistakes in the annotations of anything but a workload. `place` is `None` for a kind on which none is read.
pub fn in_other_object(raw: &Value, place: Option<Place>) -> Vec<String> {
    let annotations = Metadata::deserialize(&raw["metadata"]).unwrap_or_default().annotations;
    let problems = match place {
        Some(Place::Source) => dialect::source_settings(&annotations).1,
        Some(Place::Namespace) => dialect::of_namespace(&annotations).problems,
        Some(Place::Workload | Place::Template) | None => Vec::new(),
    };
    let mut findings = dialect::lint(&raw["metadata"], place);
    findings.extend(problems.iter().map(ToString::to_string));
    findings
}

pub fn missing_input(missing: &MissingInput) -> String {
    let fix = match missing {
        MissingInput::Source(_) => "create it",
        MissingInput::Keys(..) => "add it",
    };
    format!("{missing}, so new pods cannot start: {fix}")
}

pub fn order_problem(problem: &OrderProblem, kinds: &Kinds) -> String {
    if let OrderProblem::NoSuchWorkload(name) = problem
        && kinds.named(&name.kind).is_none()
    {
        return format!(
            "freshen.dev/after names {name}, which is of no kind that freshen restarts: \
            correct the kind, or give --kinds-file"
        );
    }
    problem.to_string()
}

pub fn pod_labels(workload: &Workload, raw: &Value) -> BTreeMap<String, String> {
    Metadata::deserialize(&workload.id.kind.template(&raw["spec"])["metadata"]).unwrap_or_default().labels
}

/// Why a workload that has asked to surge on a drain never will.
pub fn useless_surge(
    workload: &Workload,
    pod_labels: &BTreeMap<String, String>,
    budgets: &[Pdb],
) -> Option<String> {
    if !workload.is_evicted_by_drain() {
        return None;
    }
    let reason = match inherent_obstacle(workload, Taints::CORDON) {
        Some(obstacle) => obstacle,
        None if budgets.iter().any(|budget| budget.covers(pod_labels)) => return None,
        None => "it has no PodDisruptionBudget, so eviction comes first; add one",
    };
    Some(format!("freshen.dev/surge-on-drain cannot help: {reason}"))
}
