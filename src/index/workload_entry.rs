//! One workload in the index, and what comparing each of its versions with the one before has shown.

use std::sync::Arc;

use super::{SeenVia, tracking::TrackedSource};
use crate::{
    decide::{Memory, ObservedRollout, Outcome, Pace, RestartProgress, StartedBy},
    model::{Digest, PauseReason, Policy, ResourceVersion, Time, Warning, WarningReason, join_truncated},
    state::{BakeStart, Progress, Record, Stored, Workload, record::Restart},
};

const MAX_EARLIER_TEMPLATES: usize = 10;

pub struct WorkloadEntry {
    /// The workload as decisions see it.
    pub workload: Arc<Workload>,
    /// Set if that differs from what the API server has.
    overlay: Option<Box<Overlay>>,
    /// `None` until it is worked out, and again after an annotation has changed.
    pub policy: Option<Arc<Policy>>,
    /// The workload is tracked, or still has the record from when it was.
    pub is_tracked: bool,
    /// Sorted by name.
    pub sources: Box<[TrackedSource]>,
    pub memory: Memory,
    /// The last few templates before the present one. A return to one of them is a rollback.
    earlier_templates: Vec<Digest>,
    /// A list is under way, and has not shown this workload yet.
    pub unlisted: bool,
}

/// A workload that is joined with an Argo Rollout, or whose progress is kept in memory.
struct Overlay {
    as_read: Workload,
    stripped_progress: Option<Progress>,
}

impl WorkloadEntry {
    pub fn new(
        as_read: Workload,
        argo_rollout: Option<&Workload>,
        seen_via: SeenVia,
        now: Time,
    ) -> WorkloadEntry {
        let (workload, overlay) = combine(as_read, None, argo_rollout);
        let record = workload.record.record().cloned();
        let mut memory = Memory {
            record_is_latest: record.is_none(),
            pace: Pace::starting(now),
            surging: workload.moved_from.is_some(),
            ..Memory::default()
        };
        if let Some(restart) = record.as_ref().and_then(|record| record.restart.as_deref()) {
            memory.restart = RestartProgress::Unknown;
            memory.outcome = recorded_outcome(restart, &workload);
        }
        memory.record = record;
        // A workload that a watch shows for the first time was just created, which starts a rollout.
        if seen_via == SeenVia::Watch {
            memory.tracked_at = Some(workload.version);
            memory.last_rollout = Some(observed_rollout(StartedBy::Deploy, workload.version, &workload, now));
        }
        let mut entry = WorkloadEntry {
            workload: Arc::new(workload),
            overlay,
            policy: None,
            is_tracked: false,
            sources: Box::default(),
            memory,
            earlier_templates: Vec::new(),
            unlisted: false,
        };
        entry.observe_status(now);
        entry
    }

    /// Takes in a later version of the same workload.
    pub fn update(
        &mut self,
        as_read: Workload,
        argo_rollout: Option<&Workload>,
        seen_via: SeenVia,
        now: Time,
    ) -> Option<Warning> {
        // Some owners remove every annotation that they did not write. That takes the record along with
        // the progress, which tells it from a restart that has ended or was aborted.
        let mut stripped_progress = None;
        if as_read.progress.is_none()
            && (as_read.record == Stored::Absent || self.stripped_progress().is_some())
        {
            stripped_progress = self.workload.operator_progress().cloned();
        }
        self.replace(combine(as_read, stripped_progress, argo_rollout), seen_via, now)
    }

    /// Joins the workload with another version of its Argo Rollout, or with none.
    pub fn rebuild(&mut self, argo_rollout: Option<&Workload>, now: Time) {
        self.set_stripped_progress(self.stripped_progress().cloned(), argo_rollout, now);
    }

    pub fn stripped_progress(&self) -> Option<&Progress> {
        self.overlay.as_ref()?.stripped_progress.as_ref()
    }

    pub fn set_stripped_progress(
        &mut self,
        mut progress: Option<Progress>,
        argo_rollout: Option<&Workload>,
        now: Time,
    ) {
        let as_read = match self.overlay.take() {
            Some(overlay) => overlay.as_read,
            None => Workload::clone(&self.workload),
        };
        if as_read.progress.is_some() {
            progress = None;
        }
        self.replace(combine(as_read, progress, argo_rollout), SeenVia::List, now);
    }

    pub fn put_record(&mut self, record: Option<Arc<Record>>) {
        let memory = &mut self.memory;
        memory.record_is_latest = true;
        let Some(record) = record else { return };
        if memory.record.as_ref().is_some_and(|known| known.revision >= record.revision) {
            return;
        }
        // The template does not have this restart's checksum, so its old pods may well be running.
        if record.checksum().is_some() && record.checksum() != self.workload.checksum.as_deref() {
            memory.restart = RestartProgress::Replacing;
            memory.outcome = Outcome::UnderWay;
        }
        memory.record = Some(record);
        memory.burst = None;
    }

    fn replace(
        &mut self,
        (mut new, overlay): (Workload, Option<Box<Overlay>>),
        seen_via: SeenVia,
        now: Time,
    ) -> Option<Warning> {
        let old = Arc::clone(&self.workload);
        self.overlay = overlay;
        let is_restart = self.observe_record(&new, seen_via);
        self.observe_rollout_start(&old, &mut new, is_restart, seen_via, now);
        if bears_on_policy(&old, &new) {
            self.policy = None;
            if seen_via == SeenVia::Watch {
                self.memory.tracked_at.get_or_insert(new.version);
            }
        }
        if !is_restart && has_lost_a_pod(&old, &new) {
            self.memory.dipped_at = Some(now);
            self.memory.has_unread_dip = true;
        }
        let warning = self.observe_rollback(&old, &new);
        self.workload = Arc::new(new);
        self.observe_status(now);
        warning
    }

    /// Takes the annotation's record if it is later than the one in memory. Returns whether that record
    /// has a new restart.
    fn observe_record(&mut self, new: &Workload, seen_via: SeenVia) -> bool {
        let Some(written) = new.record.record() else { return false };
        let known = self.memory.record.as_deref();
        if known.is_some_and(|known| known.revision >= written.revision) {
            return false;
        }
        let restarted_at = |record: &Record| record.restart.as_ref().map(|restart| restart.at);
        let is_restart = restarted_at(written) > known.and_then(restarted_at);

        let mut record = Arc::clone(written);
        // A mutating webhook may have changed the pod spec in freshen's own patch. That is no later deploy.
        let has_other_spec = record
            .restart
            .as_ref()
            .and_then(|restart| restart.pod_spec)
            .is_some_and(|spec| !new.has_pod_spec(spec));
        if is_restart
            && has_other_spec
            && seen_via == SeenVia::Watch
            && let Some(restart) = &mut Arc::make_mut(&mut record).restart
        {
            Arc::make_mut(restart).pod_spec = Some(new.pod_spec);
        }
        self.memory.record = Some(record);
        self.memory.tracked_at = None;
        is_restart
    }

    fn observe_rollout_start(
        &mut self,
        old: &Workload,
        new: &mut Workload,
        is_restart: bool,
        seen_via: SeenVia,
        now: Time,
    ) {
        let memory = &mut self.memory;
        if is_restart {
            memory.begin_restart(now);
        }
        let was_resumed = old.rollout.pause == Some(PauseReason::Paused) && new.rollout.pause.is_none();
        if new.template != old.template || was_resumed {
            let started_by = if is_restart { StartedBy::Freshen } else { StartedBy::Deploy };
            let earliest = match seen_via {
                SeenVia::Watch => new.version,
                SeenVia::List => ResourceVersion(old.version.0.saturating_add(1)),
            };
            memory.last_rollout = Some(observed_rollout(started_by, earliest, new, now));
            memory.pace = Pace::starting(now);
            memory.needs_restart_for = None;
            memory.surging = new.moved_from.is_some() && new.moved_from != old.moved_from;
            return;
        }

        // Any annotation raises a Deployment's generation, the record too. Until its controller catches
        // up, the status seems to be about an earlier spec, though it is as true as it was.
        let is_only_metadata = !is_restart && new.rollout.desired == old.rollout.desired;
        if is_only_metadata && old.rollout.observed && !new.rollout.observed {
            let rollout = &mut new.object.rollout;
            rollout.observed = true;
            rollout.controller_failed = old.rollout.controller_failed;
            rollout.controller_in_charge = old.rollout.controller_in_charge;
        }
    }

    fn observe_rollback(&mut self, old: &Workload, new: &Workload) -> Option<Warning> {
        if new.template == old.template {
            return None;
        }
        let revision = |workload: &Workload| workload.record.record().map(|record| record.revision);
        let went_back = revision(new) < revision(old) || self.earlier_templates.contains(&new.template);
        self.earlier_templates.truncate(MAX_EARLIER_TEMPLATES - 1);
        self.earlier_templates.insert(0, old.template);
        if went_back { warn_of_changed_settings(old, new) } else { None }
    }

    /// Follows the rollout through every version of the status, also those that no decision is made on.
    fn observe_status(&mut self, now: Time) {
        let workload = &self.workload;
        let memory = &mut self.memory;
        memory.pace.observe(&workload.rollout, now);
        if let Some(last) = &mut memory.last_rollout
            && workload.rollout.is_complete()
        {
            last.completed.get_or_insert(workload.version);
        }

        let Some(restart) = memory.record.as_ref().and_then(|record| record.restart.as_ref()) else { return };
        if restart.checksum != workload.checksum {
            return;
        }
        if restart.is_shown_complete_by(&workload.rollout) {
            if matches!(memory.restart, RestartProgress::Replacing | RestartProgress::Starting) {
                memory.bake_start = Some(BakeStart::of(&workload.rollout, now));
            }
            memory.restart = RestartProgress::Over;
        } else if workload.rollout.is_replaced() && memory.restart == RestartProgress::Replacing {
            memory.restart = RestartProgress::Starting;
        }
    }
}

/// Returns the workload as decisions see it, and what is needed to build that again.
fn combine(
    as_read: Workload,
    stripped_progress: Option<Progress>,
    argo_rollout: Option<&Workload>,
) -> (Workload, Option<Box<Overlay>>) {
    if stripped_progress.is_none() && argo_rollout.is_none() {
        return (as_read, None);
    }
    let mut workload = as_read.clone();
    if let Some(progress) = &stripped_progress {
        workload.set_progress(progress.clone());
    }
    if let Some(argo_rollout) = argo_rollout {
        workload = workload.driven_by(argo_rollout);
    }
    (workload, Some(Box::new(Overlay { as_read, stripped_progress })))
}

/// What followers go by until the first decision, which may be long in coming if its reads fail.
fn recorded_outcome(restart: &Restart, workload: &Workload) -> Outcome {
    if restart.from.is_empty() {
        return Outcome::Done;
    }
    if restart.failure.is_some() && !restart.was_failing_before() {
        return Outcome::Failed;
    }
    let is_baking = restart.bake.is_some_and(|bake| !bake.passed);
    let is_rolling = !restart.has_ended() && !restart.is_shown_complete_by(&workload.rollout);
    if restart.evicting || is_baking || is_rolling { Outcome::UnderWay } else { Outcome::Done }
}

fn observed_rollout(
    started_by: StartedBy,
    earliest: ResourceVersion,
    workload: &Workload,
    now: Time,
) -> ObservedRollout {
    ObservedRollout { started_by, earliest, latest: workload.version, seen_at: now, completed: None }
}

/// Whether a pod has stopped being available, other than by a rollout or a scale-down.
fn has_lost_a_pod(old: &Workload, new: &Workload) -> bool {
    let (before, after) = (old.rollout, new.rollout);
    if old.template != new.template || before.total > before.updated || before.finished == Some(false) {
        return false;
    }
    let has_fewer = after.available < before.available && after.available < after.desired;
    let is_no_longer_done =
        before.finished == Some(true) && after.finished == Some(false) && after.desired == before.desired;
    has_fewer || is_no_longer_done
}

fn bears_on_policy(old: &Workload, new: &Workload) -> bool {
    new.annotations != old.annotations
        || new.template_annotations != old.template_annotations
        || new.references != old.references
        || new.is_freshen != old.is_freshen
        || new.rollout.replacement != old.rollout.replacement
        || new.workload_ref.is_some() != old.workload_ref.is_some()
}

/// `kubectl rollout undo` brings back a Deployment's old annotations along with its template.
fn warn_of_changed_settings(old: &Workload, new: &Workload) -> Option<Warning> {
    let mut changed: Vec<_> = old.annotations.keys().collect();
    changed.retain(|key| old.annotations.get(*key) != new.annotations.get(*key));
    changed.extend(new.annotations.keys().filter(|key| !old.annotations.contains_key(*key)));
    if changed.is_empty() {
        return None;
    }
    let message = format!(
        "a rollback or replacement also changed {}: check that this was meant",
        join_truncated(changed)
    );
    Some(WarningReason::SettingsChanged.with(message))
}
