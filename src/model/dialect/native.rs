//! freshen's own annotations.

use super::{Key, MAX_ENTRIES, is_name_of, is_object_name, split_list};
use crate::model::{
    Annotations, CanaryPreference, Order, Origin, Pattern, Pause, PauseEnd, Place, Policy, Problem,
    SourceKind, SourceSettings, Strategy, WindowSetting, WorkloadName, annotation, copy, parse_duration,
    recipe, truncate,
};

pub const PREFIX: &str = "freshen.dev/";
pub const AUTO: &str = "freshen.dev/auto";
const WATCH: &str = "freshen.dev/watch";
const IGNORE: &str = "freshen.dev/ignore";
const SETTLE: &str = "freshen.dev/settle";
const STRATEGY: &str = "freshen.dev/strategy";
const WINDOW: &str = "freshen.dev/window";
const PAUSED: &str = "freshen.dev/paused";
const PAUSED_REASON: &str = "freshen.dev/paused-reason";
const SURGE_ON_DRAIN: &str = "freshen.dev/surge-on-drain";
const CANARY: &str = "freshen.dev/canary";
const AFTER: &str = "freshen.dev/after";
const WAVE: &str = "freshen.dev/wave";
const BAKE: &str = "freshen.dev/bake";
const ALERTS: &str = "freshen.dev/alerts";
const VALIDATE: &str = "freshen.dev/validate";
const SHIELD: &str = "freshen.dev/shield";
const RELOAD: &str = "freshen.dev/reload";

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
    key(CANARY, &[Place::Workload, Place::Template, Place::Source]),
    key(AFTER, OWN),
    key(WAVE, INHERITED),
    key(BAKE, INHERITED),
    key(ALERTS, INHERITED),
    key(VALIDATE, &[Place::Source]),
    key(annotation::APPROVED, &[]),
    key(SURGE_ON_DRAIN, INHERITED),
    key(annotation::PROGRESS, &[]),
    key(annotation::MOVED_FROM, &[]),
    key(annotation::RENDERED_CHECKSUM, &[]),
    key(annotation::CHECKSUM, &[]),
    key(annotation::RECORD, &[]),
    key(SHIELD, INHERITED),
    key(annotation::ROLLBACK, &[]),
    key(annotation::COPIES, &[]),
    key(copy::COPY_OF, &[]),
    key(copy::COPY_ID, &[]),
    key(copy::COPY_SALT, &[]),
    key(copy::LABEL, &[]),
    key(RELOAD, OWN),
    key(PAUSED_REASON, INHERITED),
    key(annotation::REFRESH, &[]),
    key(annotation::RELOADED, &[]),
];

/// Which keys the workload itself sets. Each one overrides its counterpart in the other dialects.
pub struct OwnKeys {
    pub auto: bool,
    pub watch: bool,
    pub ignore: bool,
    pub settle: bool,
}

impl OwnKeys {
    pub fn of(places: &[(Place, &Annotations)]) -> OwnKeys {
        let reader = Reader::new(places);
        let is_set = |key| reader.find(key).is_some();
        OwnKeys { auto: is_set(AUTO), watch: is_set(WATCH), ignore: is_set(IGNORE), settle: is_set(SETTLE) }
    }
}

/// What one annotation says.
#[derive(PartialEq)]
enum Setting<T> {
    Unset,
    Unreadable,
    Set(T),
}

impl<T> Setting<T> {
    /// `None` if the annotation is not set, and `fallback` if it cannot be read.
    fn or_if_unreadable(self, fallback: T) -> Option<T> {
        match self {
            Setting::Unset => None,
            Setting::Unreadable => Some(fallback),
            Setting::Set(value) => Some(value),
        }
    }

    /// `None` if the annotation is not set, or cannot be read.
    fn ok(self) -> Option<T> {
        match self {
            Setting::Unset | Setting::Unreadable => None,
            Setting::Set(value) => Some(value),
        }
    }
}

/// Looks each key up in the first place that has it, and collects what cannot be read.
struct Reader<'a> {
    places: &'a [(Place, &'a Annotations)],
    problems: Vec<Problem>,
}

impl<'a> Reader<'a> {
    fn new(places: &'a [(Place, &'a Annotations)]) -> Reader<'a> {
        Reader { places, problems: Vec::new() }
    }

    /// The first value that is not blank, in a place where the key counts.
    fn find(&self, key: &str) -> Option<(Place, &'a str)> {
        let counts_in = KEYS.iter().find(|known| known.name == key)?.places;
        self.places
            .iter()
            .filter(|(place, _)| counts_in.contains(place))
            .filter_map(|(place, annotations)| Some((*place, annotations.get(key)?.trim())))
            .find(|(_, value)| !value.is_empty())
    }

    fn place(&self, key: &str) -> Option<Place> {
        self.find(key).map(|(place, _)| place)
    }

    fn origin(&self, key: &'static str) -> Option<Origin> {
        self.place(key).map(|place| Origin::Annotation(key, place))
    }

    /// Whether the key is set on the workload or its template, and so not inherited.
    fn is_own(&self, key: &str) -> bool {
        self.place(key).is_some_and(|place| OWN.contains(&place))
    }

    fn value<T>(&mut self, key: &'static str, parse: impl Fn(&str) -> Result<T, String>) -> Setting<T> {
        let Some((place, text)) = self.find(key) else { return Setting::Unset };
        match parse(text) {
            Ok(value) => Setting::Set(value),
            Err(fix) => {
                self.problems.push(Problem::new(key, place, text, fix));
                Setting::Unreadable
            }
        }
    }

    /// Returns the entries that can be read, and notes a problem for the first that cannot.
    fn list<T>(&mut self, key: &'static str, parse: fn(&str) -> Result<T, String>) -> Vec<T> {
        let Some((place, list)) = self.find(key) else { return Vec::new() };
        let mut values = Vec::new();
        let mut first_problem = None;
        for (index, entry) in split_list(list).take(MAX_ENTRIES + 1).enumerate() {
            let parsed = if index < MAX_ENTRIES {
                parse(entry)
            } else {
                Err(format!("a list has at most {MAX_ENTRIES} entries"))
            };
            match parsed {
                Ok(value) => values.push(value),
                Err(fix) => {
                    first_problem.get_or_insert_with(|| Problem::new(key, place, entry, fix));
                }
            }
        }
        self.problems.extend(first_problem);
        values
    }
}

/// Reads freshen's annotations from `places`, of which the first one that has a key wins.
///
/// A value that cannot be read may have been meant to stop restarts, so it is taken to do that.
pub fn policy(places: &[(Place, &Annotations)]) -> Policy {
    let mut reader = Reader::new(places);
    let mut policy = Policy::default();

    match reader.value(AUTO, parse_bool).or_if_unreadable(false) {
        Some(true) => {
            policy.auto = SourceKind::TRACKED.to_vec();
            policy.opt_in = reader.origin(AUTO);
            policy.opt_in_is_own = reader.is_own(AUTO);
        }
        Some(false) => {
            policy.declined = SourceKind::TRACKED.to_vec();
            policy.opt_out = reader.origin(AUTO);
        }
        None => {}
    }
    policy.watch = reader.list(WATCH, parse_watch_entry);
    if !policy.watch.is_empty() && !policy.opt_in_is_own {
        policy.opt_in = reader.origin(WATCH);
        policy.opt_in_is_own = true;
    }
    policy.ignore = reader.list(IGNORE, parse_entry);

    policy.settle = reader.value(SETTLE, parse_duration).ok();
    policy.strategy =
        reader.value(STRATEGY, parse_strategy).or_if_unreadable(Strategy::Notify).unwrap_or_default();
    policy.strategy_is_own = reader.is_own(STRATEGY);
    policy.pauses = pauses(&mut reader);
    policy.window = match reader.value(WINDOW, str::parse) {
        Setting::Unset => WindowSetting::Unset,
        Setting::Unreadable => WindowSetting::Unreadable,
        Setting::Set(windows) => WindowSetting::Set(windows),
    };
    policy.surge_on_drain = reader.value(SURGE_ON_DRAIN, parse_bool).or_if_unreadable(false);
    policy.order = order(&mut reader);
    policy.bake = reader.value(BAKE, parse_duration).ok();
    policy.alerts = reader.list(ALERTS, parse_alert_name);
    policy.without_shield = reader.value(SHIELD, parse_bool) == Setting::Set(false);
    policy.reload = reader.value(RELOAD, parse_recipe_name).ok();

    policy.problems = reader.problems;
    policy
}

/// A pause with an end must not let a workload out of its Namespace's pause once it is over, as "false" does.
fn pauses(reader: &mut Reader) -> Vec<Pause> {
    const MAX_REASON_BYTES: usize = 200;
    let mut pauses = Vec::new();
    for place in reader.places {
        let one_place = Reader::new(std::slice::from_ref(place));
        let Some((place, text)) = one_place.find(PAUSED) else { continue };
        let end = match (parse_bool(text), Pause::parse_end(text)) {
            (Ok(false), _) => break,
            (Ok(true), _) => PauseEnd::Open,
            (Err(_), Some(time)) => PauseEnd::At(time),
            (Err(_), None) => {
                let fix = "write \"true\", \"false\", a date, or a time such as 2027-01-04T09:00:00Z";
                reader.problems.push(Problem::new(PAUSED, place, text, fix));
                PauseEnd::Unreadable
            }
        };
        let reason =
            one_place.find(PAUSED_REASON).map(|(_, reason)| truncate(reason, MAX_REASON_BYTES).to_owned());
        pauses.push(Pause { place, end, reason });
        if !matches!(end, PauseEnd::At(_)) {
            break;
        }
    }
    pauses
}

fn order(reader: &mut Reader) -> Order {
    let problems_before = reader.problems.len();
    let wave = reader.value(WAVE, parse_wave).ok().unwrap_or_default();
    let after = reader.list(AFTER, parse_workload_name);
    let is_unreadable = reader.problems.len() > problems_before;
    let canary = match reader.value(CANARY, parse_bool).ok() {
        Some(true) => CanaryPreference::Preferred,
        Some(false) => CanaryPreference::Never,
        None => CanaryPreference::Unset,
    };
    Order { wave, after, canary, is_unreadable }
}

/// Reads freshen's annotations on a ConfigMap or Secret.
pub fn source_settings(annotations: &Annotations) -> (SourceSettings, Vec<Problem>) {
    let places = [(Place::Source, annotations)];
    let mut reader = Reader::new(&places);
    let settings = SourceSettings {
        ignored: reader.value(IGNORE, parse_bool).ok(),
        without_canary: reader.value(CANARY, parse_bool) == Setting::Set(false),
        without_validation: reader.value(VALIDATE, parse_bool) == Setting::Set(false),
        ..SourceSettings::default()
    };
    (settings, reader.problems)
}

fn parse_bool(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| "write \"true\" or \"false\"".to_owned())
}

fn parse_strategy(text: &str) -> Result<Strategy, String> {
    match text.to_ascii_lowercase().as_str() {
        "rollout" => Ok(Strategy::Rollout),
        "evict" => Ok(Strategy::Evict),
        "rerun" => Ok(Strategy::Rerun),
        "notify" => Ok(Strategy::Notify),
        _ => Err("write rollout, evict, notify or rerun".into()),
    }
}

fn parse_recipe_name(text: &str) -> Result<String, String> {
    let name = text.to_ascii_lowercase();
    if !recipe::is_name(&name) {
        return Err("write the name of one of the operator's recipes, such as nginx".into());
    }
    Ok(name)
}

fn parse_wave(text: &str) -> Result<i32, String> {
    text.parse().map_err(|_| "write a whole number, such as \"1\"; lower waves go first".to_owned())
}

fn parse_workload_name(text: &str) -> Result<WorkloadName, String> {
    const HOW_TO_WRITE: &str = "write KIND/NAME for a workload of the same namespace, as in statefulset/db";
    let (kind, name) = text.split_once('/').ok_or(HOW_TO_WRITE)?;
    let kind = kind.to_ascii_lowercase();
    if !is_object_name(&kind) || !is_object_name(name) || SourceKind::parse(&kind).is_some() {
        return Err(HOW_TO_WRITE.into());
    }
    Ok(WorkloadName { kind, name: name.into() })
}

fn parse_alert_name(text: &str) -> Result<String, String> {
    if !is_name_of(text, |c| c.is_alphanumeric() || matches!(c, '_' | ':' | '-' | '.' | '*')) {
        return Err("write the names of alerts, with '*' for any run of characters".into());
    }
    Ok(text.into())
}

/// Reads `--shared-sources`, or an entry of `watch`: `KIND/NAME`.
pub fn parse_watch_entry(text: &str) -> Result<Pattern, String> {
    match parse_entry(text)? {
        (pattern, None) => Ok(pattern),
        (pattern, Some(_)) => Err(format!("a watched source counts whole: write {pattern}")),
    }
}

/// Reads `KIND/NAME` or `KIND/NAME:KEY`.
fn parse_entry(text: &str) -> Result<(Pattern, Option<String>), String> {
    const HOW_TO_WRITE: &str = "write configmap/NAME or secret/NAME";
    let (kind, rest) = text.split_once('/').ok_or(HOW_TO_WRITE)?;
    let kind = SourceKind::parse(kind).ok_or(HOW_TO_WRITE)?;
    let (name, key) = match rest.split_once(':') {
        Some((name, key)) => (name, Some(key)),
        None => (rest, None),
    };
    if !is_name_of(name, |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | '*')) {
        return Err("a name has lower-case letters, digits, '-' and '.', with '*' for any run of them".into());
    }
    if let Some(key) = key
        && !is_name_of(key, |c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
    {
        return Err("a key has letters, digits, '-', '_' and '.'".into());
    }
    Ok((Pattern::glob(kind, name), key.map(str::to_owned)))
}
