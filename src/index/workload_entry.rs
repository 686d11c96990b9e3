//! One workload in the index, with what watching it has shown.

use std::sync::Arc;

use super::SeenVia;
use crate::{
    decide::{Deploy, Memory, Pace, Phase, PodLists, Verdict},
    model::{
        Digest, PauseReason, Policy, ResourceVersion, SourceId, Time, Warning, WarningReason, join_truncated,
    },
    state::{Record, Workload},
};

const MOST_TEMPLATES: usize = 10;

pub struct WorkloadEntry {
    pub workload: Arc<Workload>,
    /// The workload by itself, while a Rollout drives it.
    pub alone: Option<Box<Workload>>,
    /// None until it is worked out, and again when an annotation changes.
    pub policy: Option<Arc<Policy>>,
    /// It is tracked, or still has the record from when it was.
    pub tracked: bool,
    /// The sources that it is a reader of, sorted.
    pub follows: Vec<SourceId>,
    pub memory: Memory,
    pub pods: PodLists,
    /// The last few before the present one. A return to one of them is a rollback.
    templates: Vec<Digest>,
    /// A list is under way and has not shown it yet.
    pub doubted: bool,
}

impl WorkloadEntry {
    pub fn new(own: Workload, driver: Option<&Workload>, sight: SeenVia, now: Time) -> WorkloadEntry {
        let (workload, alone) = joined(own, driver);
        let live = (sight == SeenVia::Watch).then_some(workload.version);
        let record = workload.record.record().cloned();
        let record_is_new = record.is_none();
        let restarted = record.as_ref().is_some_and(|record| record.restart.is_some());
        let restart = if restarted { Phase::Unknown } else { Phase::Finished };
        let deploy =
            live.map(|version| Deploy { at_least: version, at_most: version, at: now, completed: None });
        let memory = Memory {
            record,
            deploy,
            tracked_at: live,
            restart,
            pace: Pace::starting(now),
            recalled: record_is_new,
            ..Memory::default()
        };
        let mut slot = WorkloadEntry {
            workload: Arc::new(workload),
            alone,
            policy: None,
            tracked: false,
            follows: Vec::new(),
            memory,
            pods: PodLists::default(),
            templates: Vec::new(),
            doubted: false,
        };
        slot.note_progress(now);
        slot
    }

    pub fn join(&mut self, own: Workload, driver: Option<&Workload>) -> Workload {
        let workload;
        (workload, self.alone) = joined(own, driver);
        workload
    }

    /// Takes in a later version of the same workload.
    pub fn update(&mut self, mut new: Workload, sight: SeenVia, now: Time) -> Option<Warning> {
        let old = Arc::clone(&self.workload);
        let memory = &mut self.memory;
        let known = memory.record.as_ref().map(|record| record.revision);
        let written = new.record.record().filter(|record| Some(record.revision) > known).cloned();
        let began = |record: &Arc<Record>| record.restart.as_ref().map(|restart| restart.at);
        let restarted = written.as_ref().and_then(began) > memory.record.as_ref().and_then(began);
        let released = old.rollout.pause == Some(PauseReason::Paused) && new.rollout.pause.is_none();
        if restarted || released || new.template != old.template {
            (memory.pace, memory.surging) = (Pace::starting(now), None);
        }
        if restarted {
            (memory.restart, memory.deploy, memory.burst) = (Phase::Replacing, None, None);
        } else if new.template != old.template || released {
            let at_least =
                if sight == SeenVia::Watch { new.version } else { ResourceVersion(old.version.0 + 1) };
            memory.deploy = Some(Deploy { at_least, at_most: new.version, at: now, completed: None });
        } else if new.rollout.desired == old.rollout.desired {
            // Any annotation raises a Deployment's generation, the record too, and outdates nothing.
            new.object.rollout.observed |= old.rollout.observed;
        }
        if written.is_some() {
            (memory.record, memory.tracked_at) = (written, None);
        }

        let resettled =
            new.annotations != old.annotations || new.template_annotations != old.template_annotations;
        if resettled
            || new.references != old.references
            || (new.is_freshen, new.rollout.replacement, new.workload_ref.is_some())
                != (old.is_freshen, old.rollout.replacement, old.workload_ref.is_some())
        {
            self.policy = None;
            memory.tracked_at = memory.tracked_at.or((sight == SeenVia::Watch).then_some(new.version));
        }
        let revision = |workload: &Workload| workload.record.record().map(|record| record.revision);
        let mut warning = None;
        if new.template != old.template {
            let went_back = revision(&new) < revision(&old) || self.templates.contains(&new.template);
            warning = went_back.then(|| changed_settings(&old, &new)).flatten();
            self.templates.truncate(MOST_TEMPLATES - 1);
            self.templates.insert(0, old.template);
        }
        self.workload = Arc::new(new);
        self.note_progress(now);
        warning
    }

    pub fn remember(&mut self, verdict: &Verdict) {
        if let Some(record) = &verdict.record {
            // Sharing the annotation's copy halves what an idle workload costs.
            let stored = self.workload.record.record().filter(|stored| ***stored == *record);
            self.memory.record = Some(stored.cloned().unwrap_or_else(|| Arc::new(record.clone())));
            self.memory.tracked_at = None;
            self.memory.burst = verdict.burst;
        }
        (self.memory.surging, self.pods.surroundings) = (verdict.surging, None);
        self.memory.decided = true;
        self.memory.restart = verdict.phase.unwrap_or(self.memory.restart);
        self.memory.inspected = self.pods.current.take().map(|(asked, _)| asked).or(self.memory.inspected);
        if verdict.change.is_none() {
            self.pods.past = None;
        }
    }

    pub fn recall(&mut self, record: Option<Arc<Record>>) {
        let memory = &mut self.memory;
        memory.recalled = true;
        if let Some(later) = record
            .filter(|record| memory.record.as_ref().is_none_or(|known| known.revision < record.revision))
        {
            if later.checksum().is_some_and(|checksum| Some(checksum) != self.workload.checksum.as_deref()) {
                memory.restart = Phase::Replacing;
            }
            (memory.record, memory.burst) = (Some(later), None);
        }
    }

    fn note_progress(&mut self, now: Time) {
        let (workload, memory) = (&self.workload, &mut self.memory);
        let rollout = workload.rollout;
        memory.pace.note(&rollout, now);
        if let Some(deploy) = memory.deploy.as_mut().filter(|_| rollout.is_complete()) {
            deploy.completed.get_or_insert(workload.version);
        }
        let restart = memory.record.as_ref().and_then(|record| record.restart.as_ref());
        if let Some(restart) = restart.filter(|restart| restart.checksum == workload.checksum) {
            if rollout.is_complete_but_for(restart.short) {
                memory.restart = Phase::Finished;
            } else if rollout.is_replaced() && memory.restart == Phase::Replacing {
                memory.restart = Phase::Starting;
            }
        }
    }
}

fn joined(own: Workload, driver: Option<&Workload>) -> (Workload, Option<Box<Workload>>) {
    match driver {
        Some(driver) => (own.driven_by(driver), Some(Box::new(own))),
        None => (own, None),
    }
}

/// `kubectl rollout undo` brings back a Deployment's old annotations along with its template.
fn changed_settings(old: &Workload, new: &Workload) -> Option<Warning> {
    let added = new.annotations.keys().filter(|key| !old.annotations.contains_key(*key));
    let mut changed = old
        .annotations
        .keys()
        .filter(|key| old.annotations.get(*key) != new.annotations.get(*key))
        .chain(added)
        .peekable();
    changed.peek()?;
    let message = format!(
        "a rollback or replacement also changed {}: check that this was meant",
        join_truncated(changed)
    );
    Some(WarningReason::SettingsChanged.with(message))
}
