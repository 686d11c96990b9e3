//! Gathers the workloads that had the same outcome from the same change into one chat message.
//!
//! A change that holds 100 workloads does so within a moment, and gives one message. Its restarts take
//! longer: first the canary, then ten at a time. So the first message is prompt, and the workloads that
//! come after it are gathered with much more patience.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    model::{WorkloadId, truncate},
    operator::sinks::announcement::Announcement,
};

/// A batch is sent once no workload has joined it for `quiet`, or `max` after it began.
#[derive(Clone, Copy)]
struct Debounce {
    quiet: Duration,
    max: Duration,
}

const FIRST: Debounce = Debounce { quiet: Duration::from_secs(3), max: Duration::from_secs(30) };
const FOLLOW_UP: Debounce = Debounce { quiet: Duration::from_secs(60), max: Duration::from_secs(600) };
/// This long after its last message, a topic is forgotten, and its next message is prompt again.
const TOPIC_LIFETIME: Duration = Duration::from_secs(600);

/// Together these keep a message within the 4,096 characters that Google Chat shows.
const MAX_NAMES_BYTES: usize = 2500;
const MAX_NOTE_BYTES: usize = 1024;

/// What the workloads of one message have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Topic {
    namespace: String,
    reason: String,
    /// The change, or the note of an announcement that is about none.
    subject: String,
}

impl Topic {
    fn of(announcement: &Announcement) -> Topic {
        Topic {
            namespace: announcement.workload.namespace.to_string(),
            reason: announcement.reason.clone(),
            subject: announcement.change.as_ref().unwrap_or(&announcement.note).clone(),
        }
    }
}

/// One topic, from its first announcement until it is forgotten.
struct Thread {
    /// Every workload so far, whether its message has been sent or not.
    workloads: BTreeSet<WorkloadId>,
    unsent: Option<Batch>,
    /// When `unsent` is due. Without one, when this thread is forgotten.
    deadline: Instant,
}

struct Batch {
    first: Announcement,
    workloads: Vec<WorkloadId>,
    /// False once a workload has joined whose note differs from the first one's.
    has_one_note: bool,
    debounce: Debounce,
    began: Instant,
}

#[derive(Default)]
pub struct Batches {
    threads: BTreeMap<Topic, Thread>,
    /// Batches that a later change has ended early.
    complete: Vec<Batch>,
}

impl Batches {
    pub fn add(&mut self, announcement: Announcement, now: Instant) {
        let new_thread = || Thread { workloads: BTreeSet::new(), unsent: None, deadline: now };
        let thread = self.threads.entry(Topic::of(&announcement)).or_insert_with(new_thread);
        // A workload that comes again shows that the same keys were edited again, which is a new change.
        if thread.workloads.contains(&announcement.workload) {
            self.complete.extend(mem::replace(thread, new_thread()).unsent);
        }

        let debounce = if thread.workloads.is_empty() { FIRST } else { FOLLOW_UP };
        thread.workloads.insert(announcement.workload.clone());
        let batch = thread.unsent.get_or_insert_with(|| Batch {
            first: announcement.clone(),
            workloads: Vec::new(),
            has_one_note: true,
            debounce,
            began: now,
        });
        batch.has_one_note &= announcement.note == batch.first.note;
        batch.workloads.push(announcement.workload);
        thread.deadline = (now + batch.debounce.quiet).min(batch.began + batch.debounce.max);
    }

    /// When `take_due` next has something to do.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.threads.values().map(|thread| thread.deadline).min()
    }

    /// Returns the text of each message that is due, oldest first.
    pub fn take_due(&mut self, now: Instant) -> Vec<String> {
        let mut due = mem::take(&mut self.complete);
        self.threads.retain(|_, thread| {
            if thread.deadline > now {
                return true;
            }
            let Some(batch) = thread.unsent.take() else { return false };
            due.push(batch);
            thread.deadline = now + TOPIC_LIFETIME;
            true
        });
        texts(due)
    }

    pub fn take_all(self) -> Vec<String> {
        let unsent = self.threads.into_values().filter_map(|thread| thread.unsent);
        texts(self.complete.into_iter().chain(unsent).collect())
    }
}

fn texts(mut batches: Vec<Batch>) -> Vec<String> {
    batches.sort_by_key(|batch| batch.began);
    batches.iter().map(Batch::text).collect()
}

impl Batch {
    fn text(&self) -> String {
        let first = &self.first.workload;
        let namespace = &first.namespace;
        let note = truncate(&self.first.note, MAX_NOTE_BYTES);
        let count = self.workloads.len();
        if count == 1 {
            return format!("freshen: {first} in {namespace}: {note}");
        }
        let example = if self.has_one_note { String::new() } else { format!(", such as {first}") };
        format!("freshen: {count} workloads in {namespace}{example}: {note} [{}]", self.names())
    }

    fn names(&self) -> String {
        let mut names = Vec::new();
        let mut bytes = 0;
        for workload in &self.workloads {
            let name = workload.to_string();
            bytes += name.len() + ", ".len();
            if bytes > MAX_NAMES_BYTES {
                return format!("{} and {} more", names.join(", "), self.workloads.len() - names.len());
            }
            names.push(name);
        }
        names.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::kinds, operator::sinks::announcement::tests::warning};

    fn held(name: &str, note: &str) -> Announcement {
        Announcement { change: Some("configmap/app (LEVEL)".into()), ..warning(name, note) }
    }

    /// Adds each announcement at its second, and returns each message with the second that it was due.
    fn messages(announcements: impl IntoIterator<Item = (u64, Announcement)>) -> Vec<(u64, String)> {
        let start = Instant::now();
        let mut announcements = announcements.into_iter().peekable();
        let mut batches = Batches::default();
        let mut messages = Vec::new();
        for second in 0..3600 {
            let now = start + Duration::from_secs(second);
            while let Some((_, announcement)) = announcements.next_if(|(at, _)| *at == second) {
                batches.add(announcement, now);
            }
            messages.extend(batches.take_due(now).into_iter().map(|text| (second, text)));
        }
        assert_eq!(batches.next_deadline(), None, "every topic is forgotten in the end");
        messages
    }

    #[test]
    fn one_change_with_one_outcome_is_one_message() {
        assert_eq!(
            messages([(0, held("a", "paused")), (2, held("b", "paused"))]),
            [(5, "freshen: 2 workloads in shop: paused [deployment/a, deployment/b]".into())]
        );
        assert_eq!(
            messages([(0, held("a", "approve a")), (0, held("b", "approve b"))])[0].1,
            "freshen: 2 workloads in shop, such as deployment/a: approve a [deployment/a, deployment/b]"
        );
    }

    #[test]
    fn another_change_outcome_or_namespace_has_its_own_message() {
        for other in [
            Announcement { change: Some("secret/db".into()), ..held("b", "paused") },
            Announcement { reason: "Halted".into(), ..held("b", "paused") },
            Announcement {
                workload: WorkloadId::new("bank", &kinds::DEPLOYMENT, "b"),
                ..held("b", "paused")
            },
            // The same key is edited again.
            held("a", "paused"),
        ] {
            assert_eq!(messages([(0, held("a", "paused")), (1, other)]).len(), 2);
        }
        assert_eq!(messages([(0, warning("a", "denied")), (1, warning("b", "over quota"))]).len(), 2);
    }

    #[test]
    fn the_restarts_that_follow_a_canary_are_gathered_into_one_more_message() {
        let followers = (1..=20).map(|number| (20 * number, held(&number.to_string(), "restarted")));
        let sent = messages([(0, held("canary", "restarted"))].into_iter().chain(followers));
        assert_eq!(sent.len(), 2, "{sent:?}");
        assert_eq!(sent[0], (3, "freshen: deployment/canary in shop: restarted".into()));
        assert!(sent[1].0 == 460 && sent[1].1.starts_with("freshen: 20 workloads"), "{sent:?}");
    }

    #[test]
    fn a_second_edit_is_announced_as_promptly_as_the_first() {
        let sent = messages([(0, held("a", "restarted")), (100, held("a", "restarted"))]);
        assert_eq!([sent[0].0, sent[1].0], [3, 103]);
    }

    #[test]
    fn a_message_is_bounded_in_size_and_delay() {
        let note = "x".repeat(9000);
        let sent = messages((0..3000).map(|number| (number / 50, held(&number.to_string(), &note))));
        assert_eq!(sent[0].0, 30);
        assert!(sent.iter().all(|(_, text)| text.len() < 4000 && text.ends_with(" more]")), "{sent:?}");
    }
}
