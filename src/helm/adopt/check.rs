//! The checks of a whole plan: it must delete nothing, restart nothing and lose no Secret.

use serde_json::Value;

use super::{
    Findings, Request,
    diff::Difference,
    object::{Addressed, find, is_core},
    plan::Step,
};
use crate::model::{Kinds, join_truncated, text};

/// A chart that the user brings is not added to, so it must render every selected object.
pub fn chart_has_all(selected: &[Addressed], rendered: &[Addressed], findings: &mut Findings) {
    for Addressed { address, .. } in selected {
        if find(rendered, address).is_none() {
            findings
                .problems
                .push(format!("{address} is not in the chart; set values that give it that name"));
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
        let disrupting = differences
            .iter()
            .filter(|difference| disrupts_pods(difference, wanted, &request.kinds, is_any_tracked));
        let paths = join_truncated(disrupting.map(|difference| &difference.path));
        if paths.is_empty() {
            continue;
        }
        let fact = format!("{address}: pods would restart or stop, as the chart changes {paths}");
        if request.allow_restart {
            findings.warnings.push(fact);
        } else {
            findings.problems.push(format!("{fact}; set the live values, or give --allow-restart"));
        }
    }
}

fn disrupts_pods(difference: &Difference, object: &Value, kinds: &Kinds, is_any_tracked: bool) -> bool {
    if is_core(object, "ConfigMap") || is_core(object, "Secret") {
        // The operator would restart the tracked workloads that read it.
        return is_any_tracked && (difference.is_under("data") || difference.is_under("binaryData"));
    }
    if difference.path == "spec.replicas" {
        return difference.after.as_u64() < difference.before.as_u64();
    }
    // A CronJob's template counts only from its next run.
    if object["kind"] == "CronJob" {
        return false;
    }
    let template = match kinds.of(text(&object["apiVersion"]), text(&object["kind"])) {
        Some(kind) => kind.template,
        None => &["template"],
    };
    difference.is_under(&[&["spec"], template].concat().join("."))
}

/// A chart's default or random password would replace one that may be stored nowhere else.
pub fn no_secret_is_lost(steps: &[Step], findings: &mut Findings) {
    for Step { address, differences, .. } in steps.iter().filter(|step| is_core(&step.wanted, "Secret")) {
        let lost = differences
            .iter()
            .filter(|difference| difference.is_under("data") && !difference.before.is_null());
        let paths = join_truncated(lost.map(|difference| &difference.path));
        if !paths.is_empty() {
            findings.problems.push(format!(
                "{address}: the chart would overwrite {paths}; set the live values, or give --overwrite-secrets"
            ));
        }
    }
}
