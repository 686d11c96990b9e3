//! Takes each report to the log, the metrics, an Event and the webhook.

use std::rc::Rc;

use serde::de::IgnoredAny;

use super::{
    announcement::Announcement,
    metrics::Metrics,
    notify::{Notifier, Webhook},
    outbox::{DeliveryError, Outbox, Pace},
    report::Report,
};
use crate::{
    cluster::{Cluster, Collection},
    decide::Transition,
    model::{Time, WarningReason},
};

/// How far a transition is announced. Each audience includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Audience {
    Log,
    Events,
    Webhook,
}

fn audience(transition: &Transition) -> Audience {
    match transition {
        Transition::WouldRestart { .. }
        | Transition::RestartSucceeded { .. }
        | Transition::Landed(_)
        | Transition::RestartedByHand => Audience::Log,
        Transition::PodDeleted(_) | Transition::TakenOver(_) | Transition::ReloadBegun(_) => Audience::Events,
        Transition::Restarted { .. }
        | Transition::RollbackBegun(_)
        | Transition::Reloaded { .. }
        | Transition::Surged(_) => Audience::Webhook,
        Transition::Stopped(status) if status.state().is_stopped() => Audience::Webhook,
        // A workload that waits for its turn needs no one to act.
        Transition::Stopped(_) => Audience::Events,
        Transition::Warning(warning) => match warning.reason {
            WarningReason::WriteFailed
            | WarningReason::CannotRollBack
            | WarningReason::CannotSurge
            | WarningReason::LosingPods
            | WarningReason::CertificateExpiring => Audience::Webhook,
            // A mistake in an annotation is for its author, who looks at the workload.
            _ => Audience::Events,
        },
    }
}

pub struct Publisher {
    metrics: Rc<Metrics>,
    events: Option<Outbox<Announcement>>,
    notifier: Option<Notifier>,
}

impl Publisher {
    /// Returns the publisher of a dry run, which sends nothing.
    pub fn to_log(metrics: Rc<Metrics>) -> Publisher {
        Publisher { metrics, events: None, notifier: None }
    }

    /// `instance` names this replica in its Events.
    pub fn new(
        metrics: Rc<Metrics>,
        cluster: Cluster,
        instance: String,
        webhook: Option<Webhook>,
    ) -> Publisher {
        let events = event_outbox(Rc::clone(&metrics), cluster, instance);
        let notifier = webhook.map(|webhook| Notifier::new(webhook, metrics.lost("notifications")));
        Publisher { metrics, events: Some(events), notifier }
    }

    /// Returns at once. The Event and the notification are sent in the background.
    pub fn publish(&self, report: &Report, now: Time) {
        let announcement = Announcement::new(report, now);
        announcement.log();
        self.metrics.report(report, now);

        let audience = audience(&report.transition);
        if audience >= Audience::Events
            && let Some(events) = &self.events
        {
            events.post(announcement.clone());
        }
        if audience >= Audience::Webhook
            && let Some(notifier) = &self.notifier
        {
            notifier.post(announcement);
        }
    }

    /// Returns once everything has been delivered or given up on.
    pub async fn close(self) {
        let events = async {
            if let Some(events) = self.events {
                events.close().await;
            }
        };
        let notifications = async {
            if let Some(notifier) = self.notifier {
                notifier.close().await;
            }
        };
        tokio::join!(events, notifications);
    }
}

fn event_outbox(metrics: Rc<Metrics>, cluster: Cluster, instance: String) -> Outbox<Announcement> {
    let lost = metrics.lost("events");
    let create = async move |announcement: &Announcement| {
        let events = Collection::events().within(&*announcement.workload.namespace);
        let Err(error) = cluster.create::<IgnoredAny>(&events, &announcement.event(&instance)).await else {
            return Ok(());
        };
        metrics.api_error(&error);
        if error.is_permanent() {
            return Err(DeliveryError::Permanent(error.to_string()));
        }
        // Even a 429 gets only a few tries. The API server can limit the Events of one namespace, and
        // waiting that out would hold up the Events of all others.
        Err(DeliveryError::Transient { cause: error.to_string(), retry_after: error.retry_after() })
    };
    Outbox::new("events", Pace::Concurrent, lost, create)
}
