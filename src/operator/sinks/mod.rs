//! Where transitions go: the log, metrics, Events and the notification webhook.

mod announcement;
pub mod metrics;
pub mod notify;
mod outbox;
pub mod publisher;
pub mod report;
