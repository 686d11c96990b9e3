//! Takes each report to the log, the metrics, an Event and the webhook.

use std::rc::Rc;

use serde::de::IgnoredAny;

use super::{
    metrics::Metrics,
    notify::Webhook,
    outbox::{Outbox, Undelivered},
    report::Report,
};
use crate::{
    cluster::{Cluster, Collection},
    model::Time,
};

type Letter = (Report, Time);

pub struct Publisher {
    metrics: Rc<Metrics>,
    events: Option<Outbox<Letter>>,
    notifications: Option<Outbox<Letter>>,
}

impl Publisher {
    /// For a dry run.
    pub fn to_log(metrics: Rc<Metrics>) -> Publisher {
        Publisher { metrics, events: None, notifications: None }
    }

    pub fn new(
        metrics: Rc<Metrics>,
        cluster: Cluster,
        instance: String,
        webhook: Option<Webhook>,
    ) -> Publisher {
        let errors = Rc::clone(&metrics);
        let events = Outbox::new("events", metrics.lost("events"), async move |(report, at): &Letter| {
            let events = Collection::events().within(&*report.workload.namespace);
            let created = cluster.create(&events, &report.event(&instance, *at)).await;
            match created.inspect_err(|error| errors.api_error(error)) {
                Ok(IgnoredAny) => Ok(()),
                Err(error) if error.is_permanent() => Err(Undelivered::GiveUp(error)),
                Err(error) => Err(Undelivered::TryAgain(error)),
            }
        });
        let notifications = webhook.map(|webhook| {
            let send = async move |(report, at): &Letter| webhook.send(report, *at).await;
            Outbox::new("notifications", metrics.lost("notifications"), send)
        });
        Publisher { metrics, events: Some(events), notifications }
    }

    pub fn publish(&self, report: &Report, now: Time) {
        report.log();
        self.metrics.report(report, now);
        let notifications = self.notifications.iter().filter(|_| Webhook::wants(&report.transition));
        self.events.iter().chain(notifications).for_each(|outbox| outbox.post((report.clone(), now)));
    }

    /// Returns once everything has been delivered or given up on.
    pub async fn close(self) {
        futures::future::join_all(self.events.into_iter().chain(self.notifications).map(Outbox::close)).await;
    }
}
