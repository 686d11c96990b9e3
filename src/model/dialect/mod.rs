//! Turns annotations into a [`Policy`]. No other module knows of Reloader or Wave.

mod lint;
mod native;
mod reloader;
#[cfg(test)]
mod tests;
mod wave;

pub use lint::lint;
pub use native::AUTO;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Annotations, Kind, Object, Origin, Place, Policy, Problem, RestartMethod, SourceKind, SourceSettings,
    Time, WorkloadObject,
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

/// An annotation of some dialect.
#[derive(Clone, Copy)]
struct Key {
    name: &'static str,
    /// A word that shows a misspelt name to be meant for this dialect.
    brand: &'static str,
    /// Where it is read. Nowhere, if it is one that a tool writes.
    places: &'static [Place],
}

/// A state that another tool put a workload in, and would have taken it out of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leftover {
    pub dialect: Dialect,
    pub patch: Value,
    /// What the patch does, in the past tense.
    pub note: &'static str,
    pub due: Time,
    /// Its stranded pods have to be deleted first.
    pub after_pods: bool,
}

const MAX_ENTRIES: usize = 256;

fn keys() -> impl Iterator<Item = Key> {
    native::KEYS.iter().copied().chain(reloader::keys()).chain(wave::keys())
}

/// The entries of a list. No name has a space in it, so one can only be meant to separate them.
fn entries(list: Option<&String>) -> impl Iterator<Item = &str> {
    let entries = list.into_iter().flat_map(|list| list.split(|c: char| c == ',' || c.is_whitespace()));
    // One more than the limit, so that the workload is held for tracking too many.
    entries.filter(|entry| !entry.is_empty()).take(MAX_ENTRIES + 1)
}

/// Whether a key, or a text that may hold one, is of any dialect. Only such annotations are kept.
pub fn is_mentioned(text: &str) -> bool {
    [native::PREFIX, reloader::DOMAIN, wave::DOMAIN].iter().any(|domain| text.contains(domain))
}

/// What a Namespace's annotations ask for by themselves.
pub fn of_namespace(annotations: &Annotations) -> Policy {
    native::policy(&[(Place::Namespace, annotations)])
}

/// The policy of a workload. `by_default` tracks it even if nothing opts it in.
///
/// Key by key, freshen's annotations on the workload win, then the dialects', then the Namespace's.
pub fn policy(
    workload: &WorkloadObject,
    namespace: &Annotations,
    by_default: bool,
    without: &[Dialect],
) -> Policy {
    let places = [
        (Place::Workload, &workload.annotations),
        (Place::Template, &workload.template_annotations),
        (Place::Namespace, namespace),
    ];
    let mut policy = native::policy(&places);
    let own = native::OwnKeys::of(&places[..2]);
    let inherited = if own.auto { Vec::new() } else { std::mem::take(&mut policy.auto) };
    for dialect in Dialect::ALL.into_iter().filter(|dialect| !without.contains(dialect)) {
        let mut theirs = match dialect {
            Dialect::Reloader => reloader::policy(workload),
            Dialect::Wave => wave::policy(workload),
        };
        policy.honors_reloader_ignore |= dialect == Dialect::Reloader;
        if own.auto {
            (theirs.auto, theirs.marked, theirs.declined, theirs.opt_out) = Default::default();
        }
        theirs.watch.retain(|_| !own.watch);
        let opts_in = !(theirs.auto.is_empty() && theirs.marked.is_empty() && theirs.watch.is_empty());
        if opts_in && !policy.opt_in_is_own {
            policy.opt_in = theirs.opt_in;
        }
        policy.opt_out = policy.opt_out.or(theirs.opt_out.filter(|_| !theirs.declined.is_empty()));
        policy.delay = policy.delay.or(theirs.delay.filter(|_| !own.settle));
        if theirs.strategy != Default::default()
            && !policy.strategy_is_own
            && policy.strategy == Default::default()
        {
            policy.strategy = theirs.strategy;
        }
        policy.auto.append(&mut theirs.auto);
        policy.marked.append(&mut theirs.marked);
        policy.declined.append(&mut theirs.declined);
        policy.watch.append(&mut theirs.watch);
        policy.ignore.extend(theirs.ignore.into_iter().filter(|_| !own.ignore));
        policy.problems.append(&mut theirs.problems);
    }

    let open = SourceKind::TRACKED
        .into_iter()
        .filter(|kind| !policy.declined.contains(kind) && !policy.auto.contains(kind));
    let added: Vec<_> = open.filter(|kind| by_default || inherited.contains(kind)).collect();
    policy.scope.all = inherited.is_empty() && !added.is_empty();
    policy.auto.extend(added);
    if policy.auto.is_empty() && policy.marked.is_empty() && policy.watch.is_empty() {
        policy.opt_in = None;
    } else if RestartMethod::of(workload, &policy).is_none() {
        let by_dialect = matches!(policy.opt_in.take(), Some(Origin::Annotation(key, _)) if !key.starts_with(native::PREFIX));
        policy.expects_rerun = by_dialect && !workload.is_owned && !workload.id.kind.template.is_empty();
    } else {
        policy.opt_in = policy
            .opt_in
            .or(Some(Origin::All))
            .filter(|_| !workload.is_owned && workload.workload_ref.is_none());
    }
    policy
}

/// What a source's annotations say, and which of them cannot be read.
pub fn marks(annotations: &Annotations) -> (SourceSettings, Vec<Problem>) {
    let (marks, problems) = native::marks(annotations);
    let [ignored_by_others, marked] = reloader::marks(annotations);
    (SourceSettings { ignored_by_others, marked, ..marks }, problems)
}

pub fn leftovers(kind: &Kind, object: &Object) -> Box<[Leftover]> {
    reloader::leftover(object).into_iter().chain(wave::leftover(kind, object)).collect()
}

/// Whether another tool has seen to it that no scheduler will take the pod.
pub fn is_stranded(pod_spec: &Value) -> bool {
    pod_spec["schedulerName"] == wave::NO_SCHEDULER && pod_spec["nodeName"].is_null()
}
