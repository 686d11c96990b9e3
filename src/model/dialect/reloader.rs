//! Reloader's annotations, as of its version 1.4.21.

use std::time::Duration;

use serde_json::json;

use super::{Dialect, Key, Leftover, entries};
use crate::model::{
    Annotations, Object, Origin, Pattern, Place, Policy, Problem, SourceKind, SourceRef, Strategy, Time,
    WorkloadObject, kinds,
};

pub const DOMAIN: &str = "reloader.stakater.com/";
const AUTO: &str = "reloader.stakater.com/auto";
const SEARCH: &str = "reloader.stakater.com/search";
const MATCH: &str = "reloader.stakater.com/match";
const IGNORE: &str = "reloader.stakater.com/ignore";
const ROLLOUT_STRATEGY: &str = "reloader.stakater.com/rollout-strategy";
const PAUSE_PERIOD: &str = "deployment.reloader.stakater.com/pause-period";
const PAUSED_AT: &str = "deployment.reloader.stakater.com/paused-at";

/// For each kind: its own `auto`, its named list, and its exclusions.
const TYPED: [(SourceKind, [&str; 3]); 3] = [
    (
        SourceKind::ConfigMap,
        [
            "configmap.reloader.stakater.com/auto",
            "configmap.reloader.stakater.com/reload",
            "configmaps.exclude.reloader.stakater.com/reload",
        ],
    ),
    (
        SourceKind::Secret,
        [
            "secret.reloader.stakater.com/auto",
            "secret.reloader.stakater.com/reload",
            "secrets.exclude.reloader.stakater.com/reload",
        ],
    ),
    (
        SourceKind::ProviderClass,
        [
            "secretproviderclass.reloader.stakater.com/auto",
            "secretproviderclass.reloader.stakater.com/reload",
            "secretproviderclasses.exclude.reloader.stakater.com/reload",
        ],
    ),
];

pub(super) fn keys() -> impl Iterator<Item = Key> {
    const EITHER: &[Place] = &[Place::Workload, Place::Template];
    const OWN: &[Place] = &[Place::Workload];
    let general: [(_, &[Place]); 8] = [
        (AUTO, EITHER),
        (SEARCH, EITHER),
        (MATCH, &[Place::Source]),
        (IGNORE, &[Place::Source]),
        (ROLLOUT_STRATEGY, OWN),
        (PAUSE_PERIOD, OWN),
        (PAUSED_AT, &[]),
        ("reloader.stakater.com/last-reloaded-from", &[]),
    ];
    let typed = TYPED
        .into_iter()
        .flat_map(|(_, [auto, named, excluded])| [(auto, EITHER), (named, EITHER), (excluded, OWN)]);
    general.into_iter().chain(typed).map(|(name, places)| Key { name, brand: "stakater", places })
}

pub fn policy(workload: &WorkloadObject) -> Policy {
    let (own, mut policy) = (&workload.annotations, Policy::default());
    for (kind, [typed_auto, named, excluded]) in TYPED {
        // The two places are never merged, but the choice is made for each kind.
        let (place, from) = match [named, AUTO, typed_auto, SEARCH].iter().any(|key| own.contains_key(*key)) {
            true => (Place::Workload, own),
            false => (Place::Template, &workload.template_annotations),
        };
        let mut says = |key| {
            let value = from.get(key).filter(|value| !value.is_empty())?;
            let yes =
                value == "true" || key != SEARCH && matches!(&**value, "1" | "t" | "T" | "True" | "TRUE");
            if !yes && !matches!(&**value, "0" | "f" | "F" | "false" | "False" | "FALSE") {
                policy.add_problem(Problem {
                    key,
                    place,
                    value: value.clone(),
                    fix: "Reloader takes that for no; write \"true\" or \"false\"".into(),
                });
            }
            let origin = if yes { &mut policy.opt_in } else { &mut policy.opt_out };
            origin.get_or_insert(Origin::Annotation(key, place));
            Some(yes)
        };
        let (auto, search) = (says(AUTO).max(says(typed_auto)), says(SEARCH));
        policy.auto.extend((auto == Some(true)).then_some(kind));
        policy.declined.extend((auto == Some(false)).then_some(kind));
        policy.marked.extend((search == Some(true)).then_some(kind));

        for entry in entries(from.get(named)) {
            let problem = |fix: &str| Problem { key: named, place, value: entry.into(), fix: fix.into() };
            if entry == "true" {
                policy.add_problem(problem(&format!(
                    "this lists names, so it watches one called \"true\"; use {typed_auto}"
                )));
            }
            match Pattern::regex(kind, entry) {
                Some(pattern) => policy.watch.push(pattern),
                None => policy.add_problem(problem("it is not a regular expression, or too large a one")),
            }
            policy.opt_in.get_or_insert(Origin::Annotation(named, place));
        }
        policy.ignore.extend(
            entries(own.get(excluded)).map(|name| (Pattern::Name(SourceRef::local(kind, name)), None)),
        );
    }

    let kind = workload.argo_rollout.as_ref().unwrap_or(&workload.id).kind;
    if *kind == kinds::ARGO_ROLLOUT && own.get(ROLLOUT_STRATEGY).is_some_and(|value| value == "restart") {
        policy.strategy = Strategy::Evict;
    }
    if let Some(value) = own.get(PAUSE_PERIOD).filter(|value| *kind == kinds::DEPLOYMENT && !value.is_empty())
    {
        policy.delay = period(value);
        if policy.delay.is_none() {
            policy.add_problem(Problem {
                key: PAUSE_PERIOD,
                place: Place::Workload,
                value: value.clone(),
                fix: "write a duration such as 90s or 1h30m".into(),
            });
        }
    }
    policy
}

fn period(text: &str) -> Option<Duration> {
    let period: kube::core::Duration = text.trim().parse().ok()?;
    Some(if period.is_negative() { Duration::ZERO } else { period.into() })
}

/// Whether a source is marked to be ignored, and whether to be found by `search`.
pub fn marks(annotations: &Annotations) -> [bool; 2] {
    [IGNORE, MATCH].map(|key| annotations.get(key).is_some_and(|value| value == "true"))
}

/// Reloader pauses a Deployment for its `pause-period`, and nothing but Reloader would resume it.
pub fn leftover(Object { metadata, spec, .. }: &Object) -> Option<Leftover> {
    let paused_at =
        metadata.annotations.get(PAUSED_AT)?.parse::<jiff::Timestamp>().map(Time::from).unwrap_or_default();
    let mut patch = json!({"metadata": {"annotations": {PAUSED_AT: null}}});
    let paused = spec["paused"] == true;
    if paused {
        patch["spec"] = json!({"paused": false});
    }
    let due =
        paused_at + metadata.annotations.get(PAUSE_PERIOD).and_then(|text| period(text)).unwrap_or_default();
    let note = if paused {
        "resumed it, since Reloader had left it paused"
    } else {
        "removed Reloader's note of a pause that is over"
    };
    Some(Leftover { dialect: Dialect::Reloader, patch, note, due, after_pods: false })
}
