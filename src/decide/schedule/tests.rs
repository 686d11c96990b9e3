//! The order of slots. The canary is tested through the whole loop, in `operator::tests`.

use super::*;
use crate::model::{Digest, kinds};

fn id(namespace: &str, name: impl ToString) -> WorkloadId {
    WorkloadId::new(namespace, &kinds::DEPLOYMENT, &name.to_string())
}

fn request() -> RolloutRequest {
    RolloutRequest {
        change: Digest::default(),
        since: Time::default(),
        keys_to_prove: CanaryKeys::default(),
        sources: Vec::new(),
        urgency: Urgency::Ordinary,
        canary_rank: None,
    }
}

fn scheduler(waiting: &[(&str, usize)], rolling: &[&str], limit: usize) -> Scheduler {
    let mut scheduler = Scheduler::new(&Rules { max_concurrent: limit, ..Rules::without_waiting() });
    for namespace in rolling {
        scheduler.set_activity(&id(namespace, "rolling"), Activity { rolling: true, ..Activity::default() });
    }
    for (namespace, count) in waiting {
        for number in 0..*count {
            scheduler.set_request(&id(namespace, number), Some(request()), Time::default());
        }
    }
    scheduler
}

/// The namespaces of the workloads that one run lets go, sorted.
fn granted(scheduler: &mut Scheduler) -> Vec<String> {
    let mut answered = scheduler.run(Time::default());
    answered.retain(|id| matches!(scheduler.answer(id, &request()), Some(ScheduleDecision::Go(_))));
    answered.iter().map(|id| id.namespace.clone()).collect()
}

#[test]
fn slots_are_shared_between_namespaces() {
    assert_eq!(granted(&mut scheduler(&[("a", 50), ("b", 1), ("c", 50)], &[], 5)), ["a", "a", "b", "c", "c"]);
    assert_eq!(granted(&mut scheduler(&[("a", 50), ("b", 50)], &["a"], 2)), ["b"]);
    assert_eq!(granted(&mut scheduler(&[("a", 50)], &["a", "b"], 1)), [""; 0]);
    assert_eq!(granted(&mut scheduler(&[("a", 50)], &["a"], 0)).len(), 50);
}

#[test]
fn a_freed_slot_goes_to_the_namespace_that_has_waited_longest() {
    let mut scheduler = scheduler(&[("a", 50), ("b", 1)], &[], 1);
    assert_eq!(granted(&mut scheduler), ["a"]);
    scheduler.remove(&id("a", 0));
    assert_eq!(granted(&mut scheduler), ["b"]);
}

#[test]
fn no_request_is_answered_while_a_reconcile_that_was_due_before_it_is_outstanding() {
    let mut scheduler = scheduler(&[("a", 1)], &[], 1);
    scheduler.expect(&id("b", "due"), Some(Time::default()));
    scheduler.expect(&id("b", "later"), Some(Time::default() + std::time::Duration::from_secs(1)));
    assert_eq!(granted(&mut scheduler), [""; 0]);
    scheduler.expect(&id("b", "due"), None);
    assert_eq!(granted(&mut scheduler), ["a"]);
}

#[test]
fn a_reconcile_that_hangs_holds_up_the_requests_of_others_for_a_second() {
    let mut scheduler = scheduler(&[("a", 1)], &[], 1);
    scheduler.expect(&id("b", "hanging"), Some(Time::default()));
    let next_run = scheduler.next_run().unwrap();
    assert_eq!(next_run, Time::default() + Duration::from_secs(1));
    assert_eq!(scheduler.run(next_run), BTreeSet::from([id("a", 0)]));
}
