//! Notifications to a webhook: one for each workload to a program, and one for each change to a chat.

mod batch;
mod payload;
mod webhook;

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use serde_json::Value;
use tokio::{
    sync::mpsc,
    task::{JoinHandle, spawn_local},
    time::{Instant, timeout_at},
};

use self::{batch::Batches, payload::Chat};
pub use self::{payload::Format, webhook::Webhook};
use super::{
    announcement::Announcement,
    outbox::{Outbox, Pace},
};

/// Google Chat and Slack both take one message a second.
const CHAT_PACE: Pace = Pace::Spaced(Duration::from_secs(1));

pub struct Notifier {
    /// This needs no bound, because the task never waits for the receiver. Its outbox has one.
    queue: mpsc::UnboundedSender<Announcement>,
    task: JoinHandle<()>,
}

impl Notifier {
    pub fn new(webhook: Webhook, lost: Counter) -> Notifier {
        let chat = webhook.format.chat();
        let pace = if chat.is_some() { CHAT_PACE } else { Pace::Concurrent };
        let outbox =
            Outbox::new("notifications", pace, lost, async move |body: &String| webhook.send(body).await);

        let (queue, mut announcements) = mpsc::unbounded_channel();
        let task = spawn_local(async move {
            let post = |body: Value| outbox.post(body.to_string());
            match chat {
                Some(chat) => post_batches(chat, announcements, post).await,
                None => {
                    while let Some(announcement) = announcements.recv().await {
                        post(payload::json(&announcement));
                    }
                }
            }
            outbox.close().await;
        });
        Notifier { queue, task }
    }

    pub fn post(&self, announcement: Announcement) {
        // The task lives until `close`, so this cannot fail.
        _ = self.queue.send(announcement);
    }

    /// Sends what is still being gathered, and returns once everything has been delivered or given up on.
    pub async fn close(self) {
        drop(self.queue);
        _ = self.task.await;
    }
}

async fn post_batches(
    chat: Chat,
    mut announcements: mpsc::UnboundedReceiver<Announcement>,
    post: impl Fn(Value),
) {
    let mut batches = Batches::default();
    loop {
        let received = match batches.next_deadline() {
            Some(deadline) => timeout_at(deadline, announcements.recv()).await,
            None => Ok(announcements.recv().await),
        };
        match received {
            Ok(Some(announcement)) => batches.add(announcement, Instant::now()),
            Ok(None) => break,
            Err(_deadline) => {}
        }
        for text in batches.take_due(Instant::now()) {
            post(chat.message(&text));
        }
    }
    for text in batches.take_all() {
        post(chat.message(&text));
    }
}
