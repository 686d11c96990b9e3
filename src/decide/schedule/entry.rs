//! One workload in the scheduler.

use std::borrow::Cow;

use super::{
    Activity, CanaryRun, Reading, RolloutRequest, ScheduleDecision, Stage, TriedKey, Wait, slots::Priority,
};
use crate::state::{CanaryKeys, CanaryStage};

#[derive(Default)]
pub struct Entry {
    /// What the index says of the workload.
    pub activity: Activity,
    pub request: Option<Box<Request>>,
    /// Set if the request makes the others see more than `activity`. See [`Entry::with_request`].
    pub with_request: Option<Box<Activity>>,
}

pub struct Request {
    pub asked: RolloutRequest,
    pub answer: Option<ScheduleDecision>,
    /// The keys that the workload has been chosen to try, also while it waits for a slot.
    pub chosen_for: CanaryKeys,
    /// Its place in the queue for a slot, if it is in that queue.
    pub queued: Option<Priority>,
}

impl Entry {
    /// What the other workloads go by.
    pub fn seen_as(&self) -> &Activity {
        self.with_request.as_deref().unwrap_or(&self.activity)
    }

    pub fn is_granted(&self) -> bool {
        self.request.as_ref().is_some_and(|request| matches!(request.answer, Some(ScheduleDecision::Go(_))))
    }

    /// A slot is taken from the moment that it is granted, before the patch is sent.
    pub fn has_slot(&self) -> bool {
        self.activity.rolling || self.is_granted()
    }

    pub fn place_in_queue(&self) -> Option<Priority> {
        self.request.as_ref()?.queued
    }

    pub fn grant(&mut self) {
        if let Some(request) = &mut self.request {
            request.answer = Some(ScheduleDecision::Go(request.chosen_for.clone()));
            request.queued = None;
        }
    }

    /// Without a `wait`, the request stays unanswered.
    pub fn hold(&mut self, wait: Option<Wait>) {
        if let Some(request) = &mut self.request {
            request.answer = wait.map(ScheduleDecision::Wait);
            request.chosen_for = CanaryKeys::default();
            request.queued = None;
        }
    }

    /// The activity, with what the request adds: a workload is the canary from the moment that it is chosen,
    /// before its record says so.
    pub fn with_request(&self) -> Cow<'_, Activity> {
        let mut activity = Cow::Borrowed(&self.activity);
        let Some(request) = &self.request else { return activity };
        for source in &request.asked.sources {
            let chosen = request.chosen_for.of_source(&source.name);
            let keys: Vec<_> =
                chosen.map(|(key, _)| TriedKey { name: key.to_owned(), is_current: true }).collect();
            let recorded = self.activity.reading(&source.group).and_then(|reading| reading.canary.clone());
            let run = match recorded.filter(|run| run.stage != CanaryStage::Passed) {
                Some(mut open) => {
                    // A failed canary that asks for a restart is about to try newer values.
                    if open.stage == CanaryStage::Failed {
                        open.stage = CanaryStage::Retrying;
                    }
                    open.keys.extend(keys);
                    open
                }
                None if keys.is_empty() => continue,
                None => CanaryRun { stage: CanaryStage::Running, keys },
            };
            let readings = &mut activity.to_mut().readings;
            match readings.iter_mut().find(|reading| reading.group == source.group) {
                Some(reading) => reading.canary = Some(run),
                None => readings.push(Reading {
                    group: source.group.clone(),
                    stage: Stage::Done,
                    canary: Some(run),
                }),
            }
        }
        activity
    }
}
