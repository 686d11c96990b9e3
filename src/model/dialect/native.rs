//! freshen's own annotations.

use super::{Key, MAX_ENTRIES};
use crate::model::{
    Annotations, Origin, Pattern, Place, Policy, Problem, SourceKind, SourceSettings, Strategy,
    WindowSetting, annotation, parse_duration,
};

pub const PREFIX: &str = "freshen.dev/";
pub const AUTO: &str = "freshen.dev/auto";
const WATCH: &str = "freshen.dev/watch";
const IGNORE: &str = "freshen.dev/ignore";
const SETTLE: &str = "freshen.dev/settle";
const STRATEGY: &str = "freshen.dev/strategy";
const WINDOW: &str = "freshen.dev/window";
const PAUSED: &str = "freshen.dev/paused";
const SURGE_ON_DRAIN: &str = "freshen.dev/surge-on-drain";
const CANARY: &str = "freshen.dev/canary";

const OWN: &[Place] = &[Place::Workload, Place::Template];
const INHERITED: &[Place] = &[Place::Workload, Place::Template, Place::Namespace];

const fn key(name: &'static str, places: &'static [Place]) -> Key {
    Key { name, brand: "freshen", places }
}

pub(super) const KEYS: &[Key] = &[
    key(AUTO, INHERITED),
    key(WATCH, OWN),
    key(IGNORE, &[Place::Workload, Place::Template, Place::Source]),
    key(SETTLE, INHERITED),
    key(STRATEGY, INHERITED),
    key(WINDOW, INHERITED),
    key(PAUSED, INHERITED),
    key(CANARY, &[Place::Source]),
    key(annotation::APPROVED, &[]),
    key(SURGE_ON_DRAIN, INHERITED),
    key(annotation::PROGRESS, &[]),
    key(annotation::MOVED_FROM, &[]),
    key(annotation::RENDERED_CHECKSUM, &[]),
    key(annotation::CHECKSUM, &[]),
    key(annotation::RECORD, &[]),
];

/// Which of the keys that other dialects have a counterpart of are set.
pub struct OwnKeys {
    pub auto: bool,
    pub watch: bool,
    pub ignore: bool,
    pub settle: bool,
}

impl OwnKeys {
    pub fn of(places: &[(Place, &Annotations)]) -> OwnKeys {
        let reader = Reader { places, problems: Vec::new() };
        let [auto, watch, ignore, settle] =
            [AUTO, WATCH, IGNORE, SETTLE].map(|key| reader.find(key).is_some());
        OwnKeys { auto, watch, ignore, settle }
    }
}

/// Looks each key up in the first place that has it, and collects what cannot be read.
struct Reader<'a> {
    places: &'a [(Place, &'a Annotations)],
    problems: Vec<Problem>,
}

impl<'a> Reader<'a> {
    fn find(&self, key: &str) -> Option<(Place, &'a str)> {
        let read_in = KEYS.iter().find(|known| known.name == key)?.places;
        let places = self.places.iter().filter(|(place, _)| read_in.contains(place));
        places
            .filter_map(|(place, all)| Some((*place, all.get(key)?.trim())))
            .find(|(_, value)| !value.is_empty())
    }

    fn origin(&self, key: &'static str) -> Option<Origin> {
        self.find(key).map(|(place, _)| Origin::Annotation(key, place))
    }

    /// None if the key is not set; `Some(None)` if its value cannot be read.
    fn value<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<Option<T>> {
        let (place, value) = self.find(key)?;
        Some(
            parse(value)
                .map_err(|fix| self.problems.push(Problem { key, place, value: value.into(), fix }))
                .ok(),
        )
    }

    /// The entries that can be read. One problem names the first that cannot.
    fn list<T>(&mut self, key: &'static str, parse: fn(&str) -> Result<T, String>) -> Vec<T> {
        let Some((place, list)) = self.find(key) else { return Vec::new() };
        let mut entries =
            list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty());
        let mut problem = None;
        let read = entries
            .by_ref()
            .take(MAX_ENTRIES)
            .filter_map(|entry| parse(entry).map_err(|fix| _ = problem.get_or_insert((entry, fix))).ok());
        let read = read.collect();
        let excess = entries.next().map(|entry| (entry, format!("a list has at most {MAX_ENTRIES} entries")));
        self.problems.extend(problem.or(excess).map(|(value, fix)| Problem {
            key,
            place,
            value: value.into(),
            fix,
        }));
        read
    }
}

pub fn policy(places: &[(Place, &Annotations)]) -> Policy {
    let mut reader = Reader { places, problems: Vec::new() };
    // An unreadable `auto` may have meant no, so it counts as no.
    let auto = reader.value(AUTO, boolean).map(|auto| auto == Some(true));
    let watch = reader.list(WATCH, watched);
    let by_auto = reader.origin(AUTO).filter(|_| auto == Some(true));
    let by_watch = reader.origin(WATCH).filter(|_| !watch.is_empty());
    let is_own = |origin| matches!(origin, Some(Origin::Annotation(_, Place::Workload | Place::Template)));
    Policy {
        opt_in: match by_auto {
            Some(Origin::Annotation(_, Place::Namespace)) => by_watch.or(by_auto),
            _ => by_auto.or(by_watch),
        },
        opt_in_is_own: [by_auto, by_watch].into_iter().any(is_own),
        strategy_is_own: is_own(reader.origin(STRATEGY)),
        opt_out: reader.origin(AUTO).filter(|_| auto == Some(false)),
        auto: if auto == Some(true) { SourceKind::TRACKED.to_vec() } else { Vec::new() },
        declined: if auto == Some(false) { SourceKind::TRACKED.to_vec() } else { Vec::new() },
        watch,
        ignore: reader.list(IGNORE, entry),
        settle: reader.value(SETTLE, parse_duration).flatten(),
        // Either may have been meant to stop restarts, so one that cannot be read does.
        strategy: reader
            .value(STRATEGY, strategy)
            .map_or(Strategy::Rollout, |read| read.unwrap_or(Strategy::Notify)),
        paused: reader
            .value(PAUSED, boolean)
            .filter(|read| *read != Some(false))
            .and(reader.find(PAUSED))
            .map(|(place, _)| place),
        window: match reader.value(WINDOW, str::parse) {
            None => WindowSetting::Unset,
            Some(None) => WindowSetting::Unreadable,
            Some(Some(windows)) => WindowSetting::Set(windows),
        },
        surge_on_drain: reader.value(SURGE_ON_DRAIN, boolean).map(|read| read == Some(true)),
        problems: reader.problems,
        ..Policy::default()
    }
}

pub fn marks(annotations: &Annotations) -> (SourceSettings, Vec<Problem>) {
    let mut reader = Reader { places: &[(Place::Source, annotations)], problems: Vec::new() };
    let marks = SourceSettings {
        ignored: reader.value(IGNORE, boolean).flatten(),
        without_canary: reader.value(CANARY, boolean) == Some(Some(false)),
        ..SourceSettings::default()
    };
    (marks, reader.problems)
}

fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| "write \"true\" or \"false\"".to_owned())
}

fn strategy(text: &str) -> Result<Strategy, String> {
    match text.to_ascii_lowercase().as_str() {
        "rollout" => Ok(Strategy::Rollout),
        "evict" => Ok(Strategy::Evict),
        "rerun" => Ok(Strategy::Rerun),
        "notify" => Ok(Strategy::Notify),
        _ => Err("write rollout, evict, notify or rerun".into()),
    }
}

fn watched(text: &str) -> Result<Pattern, String> {
    match entry(text)? {
        (pattern, None) => Ok(pattern),
        (pattern, Some(_)) => Err(format!("a watched source counts whole: write {pattern}")),
    }
}

/// `KIND/NAME` or `KIND/NAME:KEY`.
fn entry(text: &str) -> Result<(Pattern, Option<String>), String> {
    const FORM: &str = "write configmap/NAME or secret/NAME";
    let (kind, rest) = text.split_once('/').ok_or(FORM)?;
    let kind = SourceKind::parse(kind).ok_or(FORM)?;
    let (name, key) = rest.split_once(':').map_or((rest, None), |(name, key)| (name, Some(key)));
    let spelt =
        |text: &str, allowed: fn(char) -> bool| (1..=253).contains(&text.len()) && text.chars().all(allowed);
    if !spelt(name, |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | '*')) {
        return Err("a name has lower-case letters, digits, '-' and '.', with '*' for any run of them".into());
    }
    if key.is_some_and(|key| !spelt(key, |c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))) {
        return Err("a key has letters, digits, '-', '_' and '.'".into());
    }
    Ok((Pattern::glob(kind, name), key.map(str::to_owned)))
}
