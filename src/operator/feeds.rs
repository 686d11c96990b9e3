//! How each watch is doing, and so whether the index is complete.

use std::collections::{BTreeMap, BTreeSet};

use super::reach::{Subject, Watch};
use crate::cluster::Error;

#[derive(Default)]
struct Health {
    listed: bool,
    error: Option<Error>,
}

impl Health {
    fn is_refused(&self) -> bool {
        matches!(self.error.as_ref().and_then(Error::code), Some(403 | 404))
    }

    /// Whether there is no more to wait for. The stop switch is done without only if it is refused.
    fn is_in(&self, feed: &Watch) -> bool {
        let answered = self.error.as_ref().is_some_and(|error| error.code().is_some());
        self.listed
            || !feed.subject.is_essential()
                && if feed.subject == Subject::Home { self.is_refused() } else { answered }
    }
}

#[derive(Default)]
pub struct Feeds(BTreeMap<Watch, Health>);

impl Feeds {
    /// Returns the feeds that have ended.
    pub fn set(&mut self, feeds: BTreeSet<Watch>) -> Vec<Watch> {
        let ended = self.0.extract_if(.., |feed, _| !feeds.contains(feed)).map(|(feed, _)| feed).collect();
        feeds.into_iter().for_each(|feed| _ = self.0.entry(feed).or_default());
        ended
    }

    pub fn has(&self, feed: &Watch) -> bool {
        self.0.contains_key(feed)
    }

    /// For each subject, whether all its watches are working.
    pub fn health(&self) -> BTreeMap<Subject, bool> {
        let mut working = BTreeMap::new();
        for (feed, health) in &self.0 {
            *working.entry(feed.subject).or_insert(true) &= health.listed && health.error.is_none();
        }
        working
    }

    pub fn listed(&mut self, feed: &Watch) {
        self.0.get_mut(feed).into_iter().for_each(|health| health.listed = true);
    }

    /// Logs a failure unless it is being suffered already: an outage fails every watch alike.
    pub fn failed(&mut self, feed: &Watch, error: Error) {
        let uninstalled =
            error.code() == Some(404) && !feed.subject.is_essential() && feed.subject != Subject::Home;
        if !uninstalled && !self.0.values().any(|health| health.error.as_ref() == Some(&error)) {
            tracing::warn!("{error}");
        }
        self.0.get_mut(feed).into_iter().for_each(|health| health.error = Some(error.clone()));
    }

    pub fn recovered(&mut self, feed: &Watch) {
        let mended = self.0.get_mut(feed).and_then(|health| health.error.take()).is_some();
        if mended && self.0.values().all(|health| health.error.is_none()) {
            tracing::info!("every watch is working again");
        }
    }

    /// Whether every list that covers a namespace has been complete.
    pub fn cover(&self, namespace: &str) -> bool {
        let from = |namespace: Option<&str>| {
            let first = Watch { namespace: namespace.map(str::to_owned), subject: Subject::Namespaces };
            let of_scope =
                self.0.range(first..).take_while(|(feed, _)| feed.namespace.as_deref() == namespace);
            of_scope.into_iter().all(|(feed, health)| health.is_in(feed))
        };
        from(None) && from(Some(namespace))
    }

    /// Whether every list has been complete. Of several namespaces, one that is refused or does not
    /// exist does not keep the others waiting.
    pub fn are_ready(&self) -> bool {
        let barred = |namespace: &str| {
            let mut own = self.0.iter().filter(|(feed, _)| feed.namespace.as_deref() == Some(namespace));
            own.any(|(feed, health)| feed.subject.is_essential() && health.is_refused())
        };
        let mut unlisted = self.0.iter().filter(|(feed, health)| !health.is_in(feed));
        unlisted.all(|(feed, _)| feed.namespace.as_deref().is_some_and(barred))
            && self.0.keys().any(|feed| {
                feed.subject == Subject::Namespaces
                    && self.cover(feed.namespace.as_deref().unwrap_or_default())
            })
    }
}
