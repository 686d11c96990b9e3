//! What a workload's annotations ask of freshen, whichever dialect they are written in.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::{
    Digest, KeyFilter, MaintenanceWindows, Pattern, Reference, References, Scope, SourceKind, SourceRef,
    SourceSettings, truncate,
};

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
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    Rollout,
    Evict,
    Notify,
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
    pub value: String,
    pub fix: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "cannot read {:?} in {} on {}: {}",
            truncate(&self.value, 100),
            self.key,
            self.place,
            self.fix
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// None if the workload is not tracked.
    pub opt_in: Option<Origin>,
    pub opt_out: Option<Origin>,
    /// The kinds of which every referenced source is tracked.
    pub auto: Vec<SourceKind>,
    /// The kinds of which a referenced source is tracked if it is marked.
    pub marked: Vec<SourceKind>,
    /// The kinds that neither the Namespace nor `--all` may add.
    pub declined: Vec<SourceKind>,
    pub honors_reloader_ignore: bool,
    /// It is a Job or CronJob that another tool would have run again.
    pub expects_rerun: bool,
    /// A restart comes no sooner than this after the first edit, however many follow.
    pub delay: Option<Duration>,
    pub watch: Vec<Pattern>,
    /// Whole sources, or one key of them.
    pub ignore: Vec<(Pattern, Option<String>)>,
    pub settle: Option<Duration>,
    /// freshen's own opt-in is on the workload or its template.
    pub opt_in_is_own: bool,
    pub strategy: Strategy,
    /// It is not from the Namespace.
    pub strategy_is_own: bool,
    pub window: WindowSetting,
    pub paused: Option<Place>,
    pub surge_on_drain: Option<bool>,
    pub problems: Vec<Problem>,
    pub scope: Scope,
}

impl Policy {
    /// One problem is enough for each annotation.
    pub fn add_problem(&mut self, problem: Problem) {
        if self.problems.iter().all(|known| known.key != problem.key) {
            self.problems.push(problem);
        }
    }

    /// The tracked sources, with the keys that count. `existing` lists the sources of the workload's
    /// namespace, for the patterns. A source that is ignored counts with no keys.
    pub fn views<'a, I: Iterator<Item = (SourceKind, &'a str)>>(
        &self,
        references: &'a References,
        existing: impl Fn() -> I,
        marks: impl Fn(&SourceRef) -> SourceSettings,
    ) -> BTreeMap<SourceRef, KeyFilter> {
        let referenced = references.iter().filter(|Reference { source, .. }| {
            self.auto.contains(&source.kind) || self.marked.contains(&source.kind) && marks(source).marked
        });
        let mut views: BTreeMap<_, _> =
            referenced.map(|found| (found.source.clone(), found.view())).collect();
        for pattern in &self.watch {
            if let Pattern::Name(source) = pattern {
                views.insert(source.clone(), KeyFilter::ALL);
                continue;
            }
            let referenced = references.iter().map(|found| (found.source.kind, found.source.name.as_str()));
            let matching = |(kind, name)| {
                pattern.matches_local(kind, name).then(|| (SourceRef::local(kind, name), KeyFilter::ALL))
            };
            views.extend(referenced.filter_map(matching));
            views.extend(existing().filter_map(matching));
        }
        for (source, view) in &mut views {
            for (_, key) in self.ignore.iter().filter(|(pattern, _)| pattern.matches(source)) {
                match key {
                    Some(key) => view.remove(key),
                    None => *view = KeyFilter::NONE,
                }
            }
            let SourceSettings { ignored, ignored_by_others, .. } = marks(source);
            if ignored.unwrap_or(ignored_by_others && self.honors_reloader_ignore) {
                *view = KeyFilter::NONE;
            }
        }
        views
    }

    /// Whether an open pattern covers the source.
    pub fn matches_pattern(&self, source: &SourceRef) -> bool {
        self.watch.iter().any(|pattern| pattern.is_open() && pattern.matches(source))
    }

    /// Identifies the open patterns. While it stays the same, a source that starts to match is a
    /// new source rather than a change in what is tracked.
    pub fn patterns(&self) -> Option<Digest> {
        let open: Vec<_> =
            self.watch.iter().filter(|pattern| pattern.is_open()).map(Pattern::to_string).collect();
        (!open.is_empty()).then(|| Digest::of(open))
    }
}
