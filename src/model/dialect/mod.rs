//! Turns annotations into a [`Policy`]. No other module knows of Reloader or Wave.

mod lint;
mod native;
mod reloader;
#[cfg(test)]
mod tests;
mod wave;

pub use lint::lint;
pub use native::{AUTO, parse_watch_entry};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Annotations, Kind, Metadata, Object, Origin, Place, Policy, Problem, RestartMethod, SourceKind,
    SourceSettings, StopSwitch, Strategy, Time, WorkloadObject, pattern::MAX_NAME_BYTES,
};

/// Another tool, whose annotations freshen reads as well as its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Reloader,
    Wave,
}

impl Dialect {
    pub const ALL: [Dialect; 2] = [Dialect::Reloader, Dialect::Wave];

    /// The dialects that a list of names such as `reloader,wave`, `all` or `none` leaves out.
    pub fn left_out_by(list: &str) -> Result<Vec<Dialect>, String> {
        let mut left_out = Dialect::ALL.to_vec();
        for name in list.split(',').map(|name| name.trim().to_ascii_lowercase()) {
            match &*name {
                "all" => left_out.clear(),
                "none" => {}
                "reloader" => left_out.retain(|dialect| *dialect != Dialect::Reloader),
                "wave" => left_out.retain(|dialect| *dialect != Dialect::Wave),
                _ => return Err("expected reloader, wave, all or none".into()),
            }
        }
        Ok(left_out)
    }
}

/// An annotation key that freshen knows, of any dialect.
#[derive(Clone, Copy)]
struct Key {
    name: &'static str,
    /// A misspelt key that contains this word was meant for this dialect.
    brand: &'static str,
    /// Where the key is read. This is empty for a key that only tools write.
    places: &'static [Place],
}

/// A state that another tool left a workload in, and would have undone had it not been uninstalled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leftover {
    pub dialect: Dialect,
    /// The merge patch that undoes the state.
    pub patch: Value,
    /// What the patch does, in the past tense, for the Event.
    pub note: &'static str,
    /// The patch is not sent before this time.
    pub due: Time,
    /// The workload's stranded pods have to be deleted before the patch is sent.
    pub after_pods: bool,
}

/// The most entries that a list in an annotation can have.
const MAX_ENTRIES: usize = 256;

fn keys() -> impl Iterator<Item = Key> {
    native::KEYS.iter().copied().chain(reloader::keys()).chain(wave::keys())
}

/// Splits a list at commas and white space. No name contains either.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|entry| !entry.is_empty())
}

/// The entries of one of Reloader's or Wave's lists. One more than the limit is returned, so that a
/// workload with too long a list is held for tracking too many sources.
fn entries(list: Option<&String>) -> impl Iterator<Item = &str> {
    list.into_iter().flat_map(|list| split_list(list)).take(MAX_ENTRIES + 1)
}

/// Whether `text` has the length of a name, and only the `allowed` characters.
fn is_name_of(text: &str, allowed: fn(char) -> bool) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(allowed)
}

/// Whether a source or a namespace could have this name.
fn is_object_name(text: &str) -> bool {
    is_name_of(text, |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
}

/// Whether `text` contains the domain of any dialect. freshen keeps only annotations with such keys.
pub fn is_mentioned(text: &str) -> bool {
    [native::PREFIX, reloader::DOMAIN, wave::DOMAIN].iter().any(|domain| text.contains(domain))
}

/// What a Namespace's annotations ask for by themselves.
pub fn of_namespace(annotations: &Annotations) -> Policy {
    native::policy(&[(Place::Namespace, annotations)])
}

/// The policy of a workload. With `track_by_default`, it is tracked even if nothing opts it in.
///
/// For each setting, freshen's annotation on the workload wins, then Reloader's and Wave's, then the
/// Namespace's.
pub fn policy(
    workload: &WorkloadObject,
    namespace: &Annotations,
    track_by_default: bool,
    without: &[Dialect],
) -> Policy {
    let on_workload = (Place::Workload, &workload.annotations);
    let on_template = (Place::Template, &workload.template_annotations);
    let own = native::OwnKeys::of(&[on_workload, on_template]);
    let mut policy = native::policy(&[on_workload, on_template, (Place::Namespace, namespace)]);

    // The Namespace's `auto` is set aside until the other dialects have had their chance to decline.
    let inherited = if own.auto { Vec::new() } else { std::mem::take(&mut policy.auto) };
    if !without.contains(&Dialect::Reloader) {
        policy.honors_reloader_ignore = true;
        merge(&mut policy, reloader::policy(workload), &own);
    }
    if !without.contains(&Dialect::Wave) {
        merge(&mut policy, wave::policy(workload), &own);
    }
    for kind in SourceKind::TRACKED {
        let is_decided = policy.auto.contains(&kind) || policy.declined.contains(&kind);
        if !is_decided && (track_by_default || inherited.contains(&kind)) {
            policy.auto.push(kind);
            policy.scope.all = inherited.is_empty();
        }
    }

    finish_opt_in(&mut policy, workload);
    policy
}

/// Adds another dialect's settings, except those that the workload sets in freshen's own annotations.
fn merge(policy: &mut Policy, mut theirs: Policy, own: &native::OwnKeys) {
    if own.auto {
        theirs.auto.clear();
        theirs.marked.clear();
        theirs.declined.clear();
    }
    if own.watch {
        theirs.watch.clear();
    }
    if own.ignore {
        theirs.ignore.clear();
    }
    if own.settle {
        theirs.delay = None;
    }

    if theirs.tracks_anything() && !policy.opt_in_is_own {
        policy.opt_in = theirs.opt_in;
    }
    if !theirs.declined.is_empty() {
        policy.opt_out = policy.opt_out.or(theirs.opt_out);
    }
    if !policy.strategy_is_own && policy.strategy == Strategy::default() {
        policy.strategy = theirs.strategy;
    }
    policy.delay = policy.delay.or(theirs.delay);
    policy.auto.extend(theirs.auto);
    policy.marked.extend(theirs.marked);
    policy.declined.extend(theirs.declined);
    policy.watch.extend(theirs.watch);
    policy.ignore.extend(theirs.ignore);
    policy.problems.extend(theirs.problems);
}

/// Leaves `opt_in` set exactly if the workload is to be tracked.
fn finish_opt_in(policy: &mut Policy, workload: &WorkloadObject) {
    let requested_by = policy.opt_in.take();
    // An owned workload, such as a Deployment's ReplicaSet, only has a copy of its owner's annotations.
    if !policy.tracks_anything() || workload.is_owned {
        return;
    }
    // freshen cannot restart a Pod, and runs a Job again only with `strategy: rerun`.
    if RestartMethod::of(workload, policy).is_none() {
        let by_other_tool =
            matches!(requested_by, Some(Origin::Annotation(key, _)) if !key.starts_with(native::PREFIX));
        let has_template = !workload.id.kind.template.is_empty();
        policy.expects_rerun = by_other_tool && has_template;
        return;
    }
    // A Rollout with a `workloadRef` is tracked through the Deployment that holds its template.
    if workload.workload_ref.is_some() {
        return;
    }
    policy.opt_in = Some(requested_by.unwrap_or(Origin::All));
}

/// What a source's annotations say, and which of them cannot be read.
pub fn source_settings(annotations: &Annotations) -> (SourceSettings, Vec<Problem>) {
    let (mut settings, problems) = native::source_settings(annotations);
    reloader::add_source_settings(annotations, &mut settings);
    (settings, problems)
}

/// The states that Reloader and Wave have left a workload in.
pub fn leftovers(kind: &Kind, object: &Object) -> Box<[Leftover]> {
    reloader::leftover(object).into_iter().chain(wave::leftover(kind, object)).collect()
}

/// Whether Wave gave the pod a scheduler that does not exist, so that it will stay Pending.
pub fn is_stranded(pod_spec: &Value) -> bool {
    pod_spec["schedulerName"] == wave::NO_SCHEDULER && pod_spec["nodeName"].is_null()
}

/// What the annotations of freshen's own Namespace say.
pub fn stop_switch(namespace: &Metadata) -> StopSwitch {
    StopSwitch { namespace: namespace.name.clone(), pauses: of_namespace(&namespace.annotations).pauses }
}
