//! Wave's annotations, as of its version 0.11.

use serde_json::{Value, json};

use super::{Dialect, Key, Leftover, entries};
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
const SCHEDULING_DISABLED: &str = "wave.pusher.com/scheduling-disabled";
pub const NO_SCHEDULER: &str = "wave.pusher.com/invalid";
const FINALIZER: &str = "wave.pusher.com/finalizer";

pub(super) fn keys() -> impl Iterator<Item = Key> {
    let read = [OPT_IN, EXTRA[0].1, EXTRA[1].1].map(|name| (name, &[Place::Workload][..]));
    let written = [SCHEDULING_DISABLED, "wave.pusher.com/config-hash"].map(|name| (name, &[][..]));
    read.into_iter().chain(written).map(|(name, places)| Key { name, brand: "wave.pusher", places })
}

pub fn policy(workload: &WorkloadObject) -> Policy {
    let (own, place, mut policy) = (&workload.annotations, Place::Workload, Policy::default());
    let Some(value) = own.get(OPT_IN).filter(|_| workload.id.kind.class == KindClass::Core) else {
        return policy;
    };
    if value != "true" {
        if value != "false" {
            policy.add_problem(Problem {
                key: OPT_IN,
                place,
                value: value.clone(),
                fix: "Wave takes that for no; write \"true\" or \"false\"".into(),
            });
        }
        return policy;
    }
    (policy.opt_in, policy.auto) = (Some(Origin::Annotation(OPT_IN, place)), SourceKind::ALL.to_vec());
    for (kind, key) in EXTRA {
        for entry in entries(own.get(key)) {
            let (namespace, name) = entry.split_once('/').unwrap_or((&workload.id.namespace, entry));
            if name.is_empty() || namespace.is_empty() || name.contains('/') {
                policy.add_problem(Problem {
                    key,
                    place,
                    value: entry.into(),
                    fix: "write NAME or NAMESPACE/NAME".into(),
                });
                continue;
            }
            let namespace = Some(namespace.to_owned()).filter(|named| *named != workload.id.namespace);
            policy.watch.push(Pattern::Name(SourceRef { kind, namespace, name: name.into() }));
        }
    }
    policy
}

/// Wave's webhook keeps pods Pending, by a scheduler that does not exist, while a source is missing.
pub fn leftover(kind: &Kind, Object { metadata, spec, .. }: &Object) -> Option<Leftover> {
    let (saved, stranded) = (
        metadata.annotations.get(SCHEDULING_DISABLED),
        spec["template"]["spec"]["schedulerName"] == NO_SCHEDULER,
    );
    (kind.class == KindClass::Core && (stranded || saved.is_some())).then_some(())?;
    // Only a Deployment replaces Pending pods by itself. On the others, the annotation stays until they are gone.
    let rolls = *kind == kinds::DEPLOYMENT;
    let mut patch = if rolls || !stranded {
        json!({"metadata": {"annotations": {SCHEDULING_DISABLED: null}}})
    } else {
        json!({})
    };
    if stranded {
        patch["spec"] = json!({"template": {"spec": {"schedulerName": saved.filter(|name| !name.is_empty() && *name != NO_SCHEDULER)}}});
    }
    let note = if stranded {
        "restored the scheduler name that Wave had replaced"
    } else {
        "removed Wave's note of a replaced scheduler name"
    };
    Some(Leftover {
        dialect: Dialect::Wave,
        patch,
        note,
        due: Time::default(),
        after_pods: !rolls && !stranded,
    })
}

/// What versions up to 0.6 left on workloads and their sources. freshen writes no source, so it only says.
pub fn lint(metadata: &Value, place: Option<Place>) -> Vec<String> {
    let finalized = items(&metadata["finalizers"]).iter().any(|finalizer| finalizer == FINALIZER);
    let finalizer = finalized.then(|| {
        format!("{FINALIZER} blocks its deletion: first remove its ownerReferences from its ConfigMaps and Secrets, then the finalizer")
    });
    let owners = items(&metadata["ownerReferences"]).iter().filter(|owner| {
        let is_workload = matches!(text(&owner["kind"]), "Deployment" | "StatefulSet" | "DaemonSet");
        place == Some(Place::Source)
            && is_workload
            && owner["controller"] == false
            && owner["blockOwnerDeletion"] == true
    });
    let owners = owners.map(|owner| {
        let workload = format!("{}/{}", text(&owner["kind"]).to_ascii_lowercase(), text(&owner["name"]));
        format!("it has Wave's owner reference to {workload}, and would be deleted with it: remove the reference first, then that workload's finalizer")
    });
    finalizer.into_iter().chain(owners).collect()
}
