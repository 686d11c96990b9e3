//! A restart takes the place of a reload whose recipe cannot run. The change has passed its gates already.

use std::sync::Arc;

use super::{recipe_of, run_of};
use crate::{
    decide::{
        Action, Facts, Need, Plan, RestartAction, Role, Transition, bake, decision::Notes, phase, restart,
        shield,
    },
    model::{PauseReason, PodSet, RestartMethod, Time, WarningReason},
    state::{Record, record::Restart},
};

/// Why the reload that is under way cannot go on. A refused one is never followed by a restart.
pub(super) fn cause(facts: &Facts) -> Option<String> {
    let run = run_of(facts)?;
    if facts.workload.operator_progress()?.failure.is_some() {
        return None;
    }
    let has_recipe = recipe_of(facts.rules, facts.policy).is_some_and(|recipe| recipe.name == run.recipe);
    if facts.rules.role == Role::Operator && !has_recipe {
        return Some("its recipe has been taken away".into());
    }
    run.cannot_run.clone()
}

/// Why neither the reload nor a restart can go on.
pub fn obstacle(facts: &Facts, record: &Record) -> Option<String> {
    let cause = cause(facts)?;
    if run_of(facts)?.has_refused_files {
        return Some(format!(
            "it cannot be reloaded, since {cause}, and a restart would start its pods on files that were refused"
        ));
    }
    if matches!(facts.workload.rollout.pause, Some(PauseReason::Paused | PauseReason::Pinned)) {
        return Some(format!(
            "it cannot be reloaded, since {cause}, nor restarted while its rollout is paused"
        ));
    }
    if restart::method(facts, record) == Some(RestartMethod::EvictOnRequest) {
        return Some(format!(
            "it cannot be reloaded, since {cause}; delete its pods, or run freshen restart"
        ));
    }
    None
}

pub fn consider(
    facts: &Facts,
    before: &Record,
    notes: &mut Notes,
    now: Time,
) -> Result<Option<Action>, Need> {
    let Some(cause) = cause(facts) else { return Ok(None) };
    let Some(reload) = before.restart.as_deref() else { return Ok(None) };
    let sources = phase::restarted_sources(before);
    notes
        .warnings
        .push(WarningReason::CannotReload.with(format!("{sources} needs a restart, since {cause}")));
    let Some(method) = restart::method(facts, before) else { return Ok(None) };
    if facts.rules.role == Role::Observer || obstacle(facts, before).is_some() {
        return Ok(None);
    }

    let mut record = before.clone();
    let at = restart::next_time(before, now);
    let old_pods = PodSet::of(facts.pods()?);
    let plan = Plan::new(facts.workload, method, &restart::token(facts, &record), old_pods, at);
    let planned = plan.state(facts.workload, now);
    if let Some(copies) = shield::copies_for_restart(facts, before, notes, now)? {
        restart::add_revision(facts, &mut record, &planned, copies);
    }
    record.hold = None;
    record.restart = Some(Arc::new(Restart {
        at,
        checksum: planned.checksum,
        evicting: planned.pods.is_some(),
        pods: planned.pods,
        reload: None,
        bake: bake::for_new_restart(facts, before, at),
        pod_spec: Some(facts.workload.pod_spec),
        ..reload.clone()
    }));
    let cause = format!("{sources}, and did not reload it, since {cause}");
    let transition = Transition::Restarted { cause, changed_at: reload.first_edit.at };
    Ok(Some(Action::Restart(Box::new(RestartAction { record, progress: planned.progress, transition }))))
}
