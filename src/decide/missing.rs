//! Holds a workload whose new pods could not start, because a source or a key that they require is gone.

use super::{Facts, Source, decision::Notes, hold::CANNOT_START};
use crate::model::{Reason, SourceRef, Status, Time, join_truncated};

const STAYS_ON_COPY: &str = "so new pods start on a copy of the earlier values; restore what is missing, or make the reference optional";

/// `is_contained` is whether the shield keeps new pods on the values from before.
pub fn status(facts: &Facts, is_contained: bool, notes: &mut Notes, now: Time) -> Option<Status> {
    let blocking: Vec<_> = facts.sources.iter().filter(|(_, source)| source.blocks(source.latest)).collect();
    let since = blocking.iter().map(|(_, source)| source.latest.at).min()?;
    let what = join_truncated(blocking.iter().map(|(name, source)| describe(name, source)));

    // `kubectl replace --force` deletes a source and creates it again, so it gets a moment to come back.
    let debounce_ends = since + facts.debounce();
    if now < debounce_ends {
        notes.requeue_by(debounce_ends);
        return Some(Status::new(Reason::Settling, what, Some(since)));
    }
    let consequence = if is_contained { STAYS_ON_COPY } else { CANNOT_START };
    Some(Status::new(Reason::SourceMissing, format!("{what}, {consequence}"), Some(since)))
}

fn describe(name: &SourceRef, source: &Source) -> String {
    let (Some(data), Some(reference)) = (&source.latest.data, source.reference) else {
        return format!("{name} does not exist");
    };
    let lacking = reference.required_keys().into_iter().filter(|key| !data.digests.contains_key(*key));
    format!("{name} has no key {}", join_truncated(lacking))
}
