//! Wave's annotations, as of its version 0.11.

use serde_json::{Value, json};

use super::{Dialect, Key, Leftover, entries, is_object_name};
use crate::model::{
    Kind, Object, Origin, Pattern, Place, Policy, Problem, SourceKind, SourceRef, Time, WorkloadObject,
    items,
    kinds::{self, KindClass},
    text,
};

pub const DOMAIN: &str = "wave.pusher.com/";
const OPT_IN: &str = "wave.pusher.com/update-on-config-change";
const EXTRA: [(SourceKind, &str); 2] = [
    (SourceKind::ConfigMap, "wave.pusher.com/extra-configmaps"),
    (SourceKind::Secret, "wave.pusher.com/extra-secrets"),
];
/// Holds the scheduler name that Wave replaced with [`NO_SCHEDULER`].
const SCHEDULING_DISABLED: &str = "wave.pusher.com/scheduling-disabled";
pub const NO_SCHEDULER: &str = "wave.pusher.com/invalid";
const FINALIZER: &str = "wave.pusher.com/finalizer";

pub(super) fn keys() -> impl Iterator<Item = Key> {
    let read = [OPT_IN, EXTRA[0].1, EXTRA[1].1].map(|name| (name, &[Place::Workload][..]));
    let written = [SCHEDULING_DISABLED, "wave.pusher.com/config-hash"].map(|name| (name, &[][..]));
    read.into_iter().chain(written).map(|(name, places)| Key { name, brand: "wave.pusher", places })
}

/// What Wave's annotations alone ask for. Wave knows only the core kinds, and reads no template.
pub fn policy(workload: &WorkloadObject) -> Policy {
    let mut policy = Policy::default();
    if workload.id.kind.class != KindClass::Core {
        return policy;
    }
    match workload.annotations.get(OPT_IN).map(String::as_str) {
        Some("true") => {}
        Some("false") | None => return policy,
        Some(other) => {
            let fix = "Wave takes that for no; write \"true\" or \"false\"";
            policy.add_problem(Problem::new(OPT_IN, Place::Workload, other, fix));
            return policy;
        }
    }

    policy.opt_in = Some(Origin::Annotation(OPT_IN, Place::Workload));
    policy.auto = SourceKind::ALL.to_vec();
    for (kind, key) in EXTRA {
        for entry in entries(workload.annotations.get(key)) {
            match parse_extra(kind, entry, &workload.id.namespace) {
                Some(source) => policy.watch.push(Pattern::Name(source)),
                None => {
                    policy.add_problem(Problem::new(
                        key,
                        Place::Workload,
                        entry,
                        "write NAME or NAMESPACE/NAME",
                    ));
                }
            }
        }
    }
    policy
}

/// Reads `NAME` or `NAMESPACE/NAME`.
fn parse_extra(kind: SourceKind, entry: &str, own_namespace: &str) -> Option<SourceRef> {
    let (namespace, name) = entry.split_once('/').unwrap_or((own_namespace, entry));
    if !is_object_name(name) {
        return None;
    }
    // A manifest may name no namespace, so the workload's own is not checked.
    if namespace == own_namespace {
        return Some(SourceRef::local(kind, name));
    }
    is_object_name(namespace).then(|| SourceRef {
        kind,
        namespace: Some(namespace.into()),
        name: name.into(),
    })
}

/// While a source is missing, Wave's webhook keeps new pods Pending by naming a scheduler that does
/// not exist. This returns the next step in undoing that.
pub fn leftover(kind: &Kind, Object { metadata, spec, .. }: &Object) -> Option<Leftover> {
    if kind.class != KindClass::Core {
        return None;
    }
    let saved_scheduler = metadata.annotations.get(SCHEDULING_DISABLED);
    let remove_annotation = || json!({"metadata": {"annotations": {SCHEDULING_DISABLED: null}}});
    // Only a Deployment replaces Pending pods by itself. On the other kinds the annotation stays, as a
    // reminder to delete those pods, and a second patch removes it.
    let replaces_pending_pods = *kind == kinds::DEPLOYMENT;
    let step = |patch, note, after_pods| {
        Some(Leftover { dialect: Dialect::Wave, patch, note, due: Time::default(), after_pods })
    };

    if spec["template"]["spec"]["schedulerName"] == NO_SCHEDULER {
        let scheduler = saved_scheduler.filter(|name| !name.is_empty() && *name != NO_SCHEDULER);
        let mut patch = if replaces_pending_pods { remove_annotation() } else { json!({}) };
        patch["spec"] = json!({"template": {"spec": {"schedulerName": scheduler}}});
        return step(patch, "restored the scheduler name that Wave had replaced", false);
    }
    if saved_scheduler.is_some() {
        let note = "removed Wave's note of a replaced scheduler name";
        return step(remove_annotation(), note, !replaces_pending_pods);
    }
    None
}

/// Finds the finalizers and owner references that Wave set up to version 0.6. freshen never writes to
/// a source, so it can only report them.
pub fn lint(metadata: &Value, place: Option<Place>) -> Vec<String> {
    let mut findings = Vec::new();
    if items(&metadata["finalizers"]).iter().any(|finalizer| finalizer == FINALIZER) {
        findings.push(format!(
            "{FINALIZER} blocks its deletion: first remove its ownerReferences from its ConfigMaps and \
             Secrets, then the finalizer"
        ));
    }
    if place != Some(Place::Source) {
        return findings;
    }
    for owner in items(&metadata["ownerReferences"]).iter().filter(|owner| is_set_by_wave(owner)) {
        let kind = text(&owner["kind"]).to_ascii_lowercase();
        let name = text(&owner["name"]).escape_debug();
        findings.push(format!(
            "it has Wave's owner reference to {kind}/{name}, and would be deleted with it: remove the \
             reference first, then that workload's finalizer"
        ));
    }
    findings
}

fn is_set_by_wave(owner_reference: &Value) -> bool {
    matches!(text(&owner_reference["kind"]), "Deployment" | "StatefulSet" | "DaemonSet")
        && owner_reference["controller"] == false
        && owner_reference["blockOwnerDeletion"] == true
}
