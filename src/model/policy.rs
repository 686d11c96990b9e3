//! What a workload's annotations ask of freshen, whichever dialect they are written in.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::{
    ActivePause, Digest, KeyFilter, MaintenanceWindows, Order, Pattern, Pause, References, Scope, SourceKind,
    SourceRef, SourceSettings, Time, WorkloadId, truncate,
};

/// The object whose metadata holds an annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Workload,
    Template,
    Namespace,
    Source,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Place::Workload => "the workload",
            Place::Template => "the pod template",
            Place::Namespace => "the Namespace",
            Place::Source => "the source",
        })
    }
}

/// What opted a workload in or out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Annotation(&'static str, Place),
    /// The operator's `--all`.
    All,
}

/// What `freshen.dev/strategy` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    Rollout,
    /// Replace the pods one by one, and leave the template alone.
    Evict,
    /// Report the change, and restart nothing.
    Notify,
    /// Run a Job or CronJob again.
    Rerun,
}

/// What `freshen.dev/window` says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum WindowSetting {
    /// The operator's `--window` applies, if it has one.
    #[default]
    Unset,
    /// No window ever opens, since the annotation was meant to restrict restarts.
    Unreadable,
    Set(MaintenanceWindows),
}

/// An annotation that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub key: &'static str,
    pub place: Place,
    /// The start of the value, or of the list entry, that is at fault.
    pub value: String,
    pub fix: String,
}

impl Problem {
    pub fn new(key: &'static str, place: Place, value: &str, fix: impl ToString) -> Problem {
        const MAX_VALUE_BYTES: usize = 100;
        Problem { key, place, value: truncate(value, MAX_VALUE_BYTES).to_owned(), fix: fix.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Problem { key, place, value, fix } = self;
        write!(f, "cannot read {value:?} in {key} on {place}: {fix}")
    }
}

/// Which sources a workload tracks, and how and when it is restarted for them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// What made the workload tracked, or `None` if it is not.
    pub opt_in: Option<Origin>,
    /// The annotation that says no, if any. Another one may still have opted the workload in.
    pub opt_out: Option<Origin>,
    /// Every source of these kinds that the pods read is tracked.
    pub auto: Vec<SourceKind>,
    /// A source of these kinds that the pods read is tracked if it has Reloader's `match` annotation.
    pub marked: Vec<SourceKind>,
    /// Neither the Namespace nor `--all` may add these kinds to `auto`.
    pub declined: Vec<SourceKind>,
    /// Whether Reloader's `ignore` annotation on a source counts.
    pub honors_reloader_ignore: bool,
    /// The workload is a Job or CronJob that Reloader would have run again, and freshen will not.
    pub expects_rerun: bool,
    /// Reloader's `pause-period`: a restart comes no sooner than this after the first edit.
    pub delay: Option<Duration>,
    /// These sources are tracked whole, whether the pods refer to them or not.
    pub watch: Vec<Pattern>,
    /// These sources are left out, or only the given key of them.
    pub ignore: Vec<(Pattern, Option<String>)>,
    /// The quiet time before a restart, in place of `--settle`.
    pub settle: Option<Duration>,
    /// A `freshen.dev/` annotation on the workload or its template opted it in.
    pub opt_in_is_own: bool,
    pub strategy: Strategy,
    /// The strategy is set on the workload or its template, and not inherited from the Namespace.
    pub strategy_is_own: bool,
    pub window: WindowSetting,
    /// The nearest comes first. One that has ended leaves it to the next.
    pub pauses: Vec<Pause>,
    /// `None` leaves it to `--surge-on-drain`.
    pub surge_on_drain: Option<bool>,
    pub order: Order,
    /// How long the pods must stay healthy after a restart, in place of `--bake`.
    pub bake: Option<Duration>,
    /// The names of the Prometheus alerts that fail a bake, with `*` for any run of characters.
    pub alerts: Vec<String>,
    /// `freshen.dev/shield` is false, so its pods read the sources themselves.
    pub without_shield: bool,
    /// The name of the recipe by which its pods are reloaded, where that is enough.
    pub reload: Option<String>,
    pub problems: Vec<Problem>,
    pub scope: Scope,
}

impl Policy {
    /// Keeps only the first problem of each annotation.
    pub fn add_problem(&mut self, problem: Problem) {
        if self.problems.iter().all(|known| known.key != problem.key) {
            self.problems.push(problem);
        }
    }

    /// The pause that the workload's own annotations, or its Namespace's, put on it.
    pub fn pause(&self, id: &WorkloadId, now: Time) -> Option<ActivePause> {
        let pause = Pause::in_force(&self.pauses, now)?;
        let holder = match pause.place {
            Place::Namespace => format!("namespace {}", id.namespace),
            Place::Workload | Place::Template | Place::Source => format!("-n {} {id}", id.namespace),
        };
        Some(ActivePause { until: pause.until(), message: pause.describe(&holder) })
    }

    /// Whether the policy could match any source at all.
    pub fn tracks_anything(&self) -> bool {
        !self.auto.is_empty() || !self.marked.is_empty() || !self.watch.is_empty()
    }

    /// The tracked sources, each with the keys that count. An ignored source is listed with no keys.
    ///
    /// `existing` lists the sources in the workload's namespace, for wildcards to match. `settings`
    /// returns what a source's own annotations say.
    pub fn key_filters<'a, I: Iterator<Item = (SourceKind, &'a str)>>(
        &self,
        references: &'a References,
        existing: impl Fn() -> I,
        settings: impl Fn(&SourceRef) -> SourceSettings,
    ) -> BTreeMap<SourceRef, KeyFilter> {
        let mut filters = BTreeMap::new();
        for reference in references.iter() {
            let source = &reference.source;
            let is_marked = self.marked.contains(&source.kind) && settings(source).marked;
            if self.auto.contains(&source.kind) || is_marked {
                filters.insert(source.clone(), reference.key_filter());
            }
        }

        for pattern in &self.watch {
            if let Pattern::Name(source) = pattern {
                filters.insert(source.clone(), KeyFilter::ALL);
            }
        }
        if self.wildcards().next().is_some() {
            // A source that the pods refer to can match before it exists.
            let referenced = references.iter().map(|found| (found.source.kind, found.source.name.as_str()));
            for (kind, name) in referenced.chain(existing()) {
                if self.wildcards().any(|pattern| pattern.matches_local(kind, name)) {
                    filters.insert(SourceRef::local(kind, name), KeyFilter::ALL);
                }
            }
        }

        for (source, keys) in &mut filters {
            self.remove_ignored(source, settings(source), keys);
        }
        filters
    }

    fn remove_ignored(&self, source: &SourceRef, settings: SourceSettings, keys: &mut KeyFilter) {
        // On a source, `freshen.dev/ignore: "false"` overrides Reloader's annotation.
        if settings.ignored.unwrap_or(settings.ignored_by_others && self.honors_reloader_ignore) {
            *keys = KeyFilter::NONE;
            return;
        }
        for (_, key) in self.ignore.iter().filter(|(pattern, _)| pattern.matches(source)) {
            match key {
                Some(key) => keys.remove(key),
                None => *keys = KeyFilter::NONE,
            }
        }
    }

    /// Whether a wildcard in `watch` matches the source.
    pub fn matches_pattern(&self, source: &SourceRef) -> bool {
        self.wildcards().any(|pattern| pattern.matches(source))
    }

    /// A hash of the wildcards in `watch`. While it stays the same, a source that starts to match has
    /// just been created, which calls for a restart. An edit of the wildcards calls for none.
    pub fn patterns(&self) -> Option<Digest> {
        let wildcards: Vec<_> = self.wildcards().map(Pattern::to_string).collect();
        (!wildcards.is_empty()).then(|| Digest::of(wildcards))
    }

    fn wildcards(&self) -> impl Iterator<Item = &Pattern> {
        self.watch.iter().filter(|pattern| pattern.is_wildcard())
    }
}
