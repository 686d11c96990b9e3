//! Reloader's annotations, as of its version 1.4.21.

use serde_json::json;

use super::{Dialect, Key, Leftover, entries, is_object_name};
use crate::model::{
    Annotations, Object, Origin, Pattern, Place, Policy, Problem, SourceKind, SourceRef, SourceSettings,
    Strategy, Time, WorkloadObject, kinds, pattern::RegexBudget, time::parse_go_duration,
};

pub const DOMAIN: &str = "reloader.stakater.com/";
const AUTO: &str = "reloader.stakater.com/auto";
const SEARCH: &str = "reloader.stakater.com/search";
const MATCH: &str = "reloader.stakater.com/match";
const IGNORE: &str = "reloader.stakater.com/ignore";
const ROLLOUT_STRATEGY: &str = "reloader.stakater.com/rollout-strategy";
const PAUSE_PERIOD: &str = "deployment.reloader.stakater.com/pause-period";
const PAUSED_AT: &str = "deployment.reloader.stakater.com/paused-at";
const LAST_RELOADED_FROM: &str = "reloader.stakater.com/last-reloaded-from";

/// The keys that Reloader has for one kind of source.
struct KindKeys {
    kind: SourceKind,
    auto: &'static str,
    /// Lists sources to track, by name or regular expression.
    reload: &'static str,
    /// Lists sources to leave out, by name only.
    exclude: &'static str,
}

static KIND_KEYS: [KindKeys; 3] = [
    KindKeys {
        kind: SourceKind::ConfigMap,
        auto: "configmap.reloader.stakater.com/auto",
        reload: "configmap.reloader.stakater.com/reload",
        exclude: "configmaps.exclude.reloader.stakater.com/reload",
    },
    KindKeys {
        kind: SourceKind::Secret,
        auto: "secret.reloader.stakater.com/auto",
        reload: "secret.reloader.stakater.com/reload",
        exclude: "secrets.exclude.reloader.stakater.com/reload",
    },
    KindKeys {
        kind: SourceKind::ProviderClass,
        auto: "secretproviderclass.reloader.stakater.com/auto",
        reload: "secretproviderclass.reloader.stakater.com/reload",
        exclude: "secretproviderclasses.exclude.reloader.stakater.com/reload",
    },
];

pub(super) fn keys() -> impl Iterator<Item = Key> {
    const WORKLOAD_OR_TEMPLATE: &[Place] = &[Place::Workload, Place::Template];
    const WORKLOAD: &[Place] = &[Place::Workload];
    let general: [(_, &[Place]); 8] = [
        (AUTO, WORKLOAD_OR_TEMPLATE),
        (SEARCH, WORKLOAD_OR_TEMPLATE),
        (MATCH, &[Place::Source]),
        (IGNORE, &[Place::Source]),
        (ROLLOUT_STRATEGY, WORKLOAD),
        (PAUSE_PERIOD, WORKLOAD),
        (PAUSED_AT, &[]),
        (LAST_RELOADED_FROM, &[]),
    ];
    let by_kind = KIND_KEYS.iter().flat_map(|keys| {
        [(keys.auto, WORKLOAD_OR_TEMPLATE), (keys.reload, WORKLOAD_OR_TEMPLATE), (keys.exclude, WORKLOAD)]
    });
    general.into_iter().chain(by_kind).map(|(name, places)| Key { name, brand: "stakater", places })
}

/// What Reloader's annotations alone ask for.
pub fn policy(workload: &WorkloadObject) -> Policy {
    let annotations = &workload.annotations;
    let mut policy = Policy::default();
    let mut budget = RegexBudget::default();
    for keys in &KIND_KEYS {
        let mut reader = Reader::new(workload, keys, &mut policy);
        reader.read_switches();
        reader.read_reload_list(&mut budget);
        for name in entries(annotations.get(keys.exclude)).filter(|name| is_object_name(name)) {
            policy.ignore.push((Pattern::Name(SourceRef::local(keys.kind, name)), None));
        }
    }

    let kind = workload.argo_rollout.as_ref().unwrap_or(&workload.id).kind;
    if *kind == kinds::ARGO_ROLLOUT
        && annotations.get(ROLLOUT_STRATEGY).is_some_and(|value| value == "restart")
    {
        policy.strategy = Strategy::Evict;
    }
    if *kind == kinds::DEPLOYMENT
        && let Some(period) = annotations.get(PAUSE_PERIOD)
        && !period.is_empty()
    {
        policy.delay = parse_go_duration(period);
        if policy.delay.is_none() {
            let fix = "write a duration such as 90s or 1h30m";
            policy.add_problem(Problem::new(PAUSE_PERIOD, Place::Workload, period, fix));
        }
    }
    policy
}

/// Reads the opt-ins for one kind of source into a policy.
struct Reader<'a> {
    keys: &'a KindKeys,
    place: Place,
    annotations: &'a Annotations,
    policy: &'a mut Policy,
}

impl<'a> Reader<'a> {
    /// Reloader never merges the workload's annotations with the template's. It reads the template's
    /// only if the workload has no key for this kind of source, not even an empty one.
    fn new(workload: &'a WorkloadObject, keys: &'a KindKeys, policy: &'a mut Policy) -> Reader<'a> {
        if [keys.reload, keys.auto, AUTO, SEARCH].iter().any(|key| workload.annotations.contains_key(*key)) {
            Reader { keys, place: Place::Workload, annotations: &workload.annotations, policy }
        } else {
            Reader { keys, place: Place::Template, annotations: &workload.template_annotations, policy }
        }
    }

    fn read_switches(&mut self) {
        let autos = [self.read_bool(AUTO), self.read_bool(self.keys.auto)];
        // A `false` in one of the two does not cancel a `true` in the other.
        if autos.contains(&Some(true)) {
            self.policy.auto.push(self.keys.kind);
        } else if autos.contains(&Some(false)) {
            self.policy.declined.push(self.keys.kind);
        }
        if self.read_bool(SEARCH) == Some(true) {
            self.policy.marked.push(self.keys.kind);
        }
    }

    /// Reads a switch, and notes it as the opt-in or opt-out if it is the first.
    fn read_bool(&mut self, key: &'static str) -> Option<bool> {
        let value = self.annotations.get(key)?.as_str();
        let is_on = match value {
            "" => return None,
            "true" => true,
            // Reloader reads `auto` with Go's ParseBool, but compares `search` with "true".
            "1" | "t" | "T" | "True" | "TRUE" if key != SEARCH => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => {
                self.add_problem(key, value, "Reloader takes that for no; write \"true\" or \"false\"");
                false
            }
        };
        let origin = if is_on { &mut self.policy.opt_in } else { &mut self.policy.opt_out };
        origin.get_or_insert(Origin::Annotation(key, self.place));
        Some(is_on)
    }

    fn read_reload_list(&mut self, budget: &mut RegexBudget) {
        let KindKeys { kind, auto, reload, .. } = *self.keys;
        for entry in entries(self.annotations.get(reload)) {
            if entry == "true" {
                let fix = format!("this lists names, so it watches one called \"true\"; use {auto}");
                self.add_problem(reload, entry, fix);
            }
            match Pattern::regex(kind, entry, budget) {
                Ok(pattern) => self.policy.watch.push(pattern),
                Err(error) => self.add_problem(reload, entry, error),
            }
            self.policy.opt_in.get_or_insert(Origin::Annotation(reload, self.place));
        }
    }

    fn add_problem(&mut self, key: &'static str, value: &str, fix: impl ToString) {
        self.policy.add_problem(Problem::new(key, self.place, value, fix));
    }
}

/// Reads Reloader's annotations on a ConfigMap or Secret.
pub fn add_source_settings(annotations: &Annotations, settings: &mut SourceSettings) {
    let is_true = |key: &str| annotations.get(key).is_some_and(|value| value == "true");
    settings.ignored_by_others = is_true(IGNORE);
    settings.marked = is_true(MATCH);
}

/// Reloader pauses a Deployment for its `pause-period`, and nothing but Reloader would resume it.
pub fn leftover(Object { metadata, spec, .. }: &Object) -> Option<Leftover> {
    let annotations = &metadata.annotations;
    let paused_at =
        annotations.get(PAUSED_AT)?.parse::<jiff::Timestamp>().map(Time::from).unwrap_or_default();
    let period = annotations.get(PAUSE_PERIOD).and_then(|text| parse_go_duration(text)).unwrap_or_default();

    let mut patch = json!({"metadata": {"annotations": {PAUSED_AT: null}}});
    let note = if spec["paused"] == true {
        patch["spec"] = json!({"paused": false});
        "resumed it, since Reloader had left it paused"
    } else {
        "removed Reloader's note of a pause that is over"
    };
    Some(Leftover { dialect: Dialect::Reloader, patch, note, due: paused_at + period, after_pods: false })
}
