//! Carries out the one action of a decision.

use std::sync::Arc;

use super::{
    Context,
    reconcile_state::Restoring,
    retry::ReconcileError,
    sinks::report::{ChangeText, Report},
    state::Mode,
    unconfirmed::Effect,
};
use crate::{
    cluster::Error,
    decide::{Action, RestartAction, StepAction, Surge, Transition, Write},
    execute::{Patch, Run, Step},
    index::SeenVia,
    model::{Pod, ResourceVersion, Time, WarningReason, dialect::Leftover},
    state::{Record, Stored, Workload},
};

/// Returns when to reconcile again, if the action itself calls for that. `change` describes the pending
/// change, and `is_queued` is whether the workload has a request with the scheduler.
pub async fn carry_out(
    context: &Context,
    workload: &Workload,
    action: Action,
    change: Option<ChangeText>,
    is_queued: bool,
) -> Result<Option<Time>, ReconcileError> {
    let id = &workload.id;
    if context.state().mode == Mode::DryRun {
        pretend(context, workload, action, change);
        return Ok(None);
    }

    let action_name = action.name();
    let only_writes_record = matches!(action, Action::WriteRecord);
    if let Action::Reload(order) = &action {
        context.update(|state| state.set_reload_order(id, Some(order)));
    }
    let result = match action {
        Action::None | Action::Reload(_) => {
            let now = context.cluster.now();
            return Ok(context
                .update(|state| state.update_reconcile_state(id, |own| own.rest(workload, is_queued, now))));
        }
        Action::Step(step) => {
            if let Some(due) =
                context.state().reconcile_state(id).and_then(|own| own.next_step_after(workload.version))
                && due > context.cluster.now()
            {
                return Ok(Some(due));
            }
            take_step(context, workload, step).await
        }
        Action::WriteRecord => write_record(context, workload).await,
        Action::RemoveRecord => remove_record(context, workload).await,
        Action::Restart(restart) => begin_restart(context, workload, *restart, change.clone()).await,
        Action::Surge(surge) => begin_surge(context, workload, surge).await,
        Action::TakeOver(leftover) => take_over(context, workload, leftover).await,
        Action::DeletePod(pod) => delete_pod(context, workload, &pod).await,
    };
    result.map_err(|cause| ReconcileError::of_action(workload, action_name, change, cause))?;

    context.update(|state| {
        state.update_reconcile_state(id, |own| own.succeed(action_name, only_writes_record));
        // A decision has one action, and there may be more to do.
        state.index.mark_dirty(id);
    });
    Ok(None)
}

/// Sends the patch that sets the checksum and the record together, so that neither can be there without the other.
async fn begin_restart(
    context: &Context,
    workload: &Workload,
    restart: RestartAction,
    change: Option<ChangeText>,
) -> Result<(), Error> {
    let RestartAction { record, progress, transition } = restart;
    let id = &workload.id;
    let restart_at = record.restart.as_ref().map(|restart| restart.at).unwrap_or_default();

    // If the reply is lost, the patch may have been applied or not. It is guarded by the workload's
    // resourceVersion, so a second try conflicts if the first went through. The restart is reported when
    // its record is first seen, whether in the reply, by the watch or in a later read.
    let report = Report { change, ..Report::new(workload, transition) };
    context.update(|state| state.update_reconcile_state(id, |own| own.expect_restart(restart_at, report)));

    let patch = Patch::new(workload, Write::Restart(&record, progress.as_ref()));
    let result = send(context, &patch).await;
    if let Err(error) = &result
        && error.may_have_been_applied()
    {
        let now = context.cluster.now();
        context
            .update(|state| state.update_reconcile_state(id, |own| own.doubt_restart(workload.version, now)));
    }
    if result? == Reply::AsSent {
        return Ok(());
    }
    // An admission webhook has taken freshen's annotations out of the patch, so memory has to serve.
    let now = context.cluster.now();
    let report = context.update(|state| {
        state.index.put_record(id, patch.record);
        state.index.set_stripped_progress(id, progress, now);
        state.confirm_restart(id, restart_at)
    });
    if let Some(report) = report {
        context.publish(&report);
    }
    Ok(())
}

async fn write_record(context: &Context, workload: &Workload) -> Result<(), Error> {
    let id = &workload.id;
    let now = context.cluster.now();
    let Some(record) = context.update(|state| state.index.memory_mut(id)?.record.clone()) else {
        return Ok(());
    };

    let was_dropped = workload.record == Stored::Absent && record.revision > ResourceVersion(0);
    if was_dropped
        && context.update(|state| state.update_reconcile_state(id, |own| own.count_record_drop(now)))
            == Restoring::Suspended
    {
        let message = "something keeps removing freshen.dev/record, so it is kept in memory only: have that tool ignore it";
        context
            .publish(&Report::new(workload, Transition::Warning(WarningReason::RecordDropped.with(message))));
        return Ok(());
    }

    let patch = Patch::new(workload, Write::Record(&record));
    match send(context, &patch).await? {
        Reply::AsSent => Ok(()),
        Reply::WithoutRecord => {
            context.update(|state| state.index.put_record(id, patch.record));
            Ok(())
        }
        Reply::WithOtherRecord => Err(undone_by_webhook("write the record")),
    }
}

async fn remove_record(context: &Context, workload: &Workload) -> Result<(), Error> {
    let reply = Patch::new(workload, Write::Forget).send(&context.cluster).await?;
    let is_removed = reply.record == Stored::Absent;
    put_reply(context, reply);
    if is_removed { Ok(()) } else { Err(undone_by_webhook("remove the record")) }
}

async fn take_step(context: &Context, workload: &Workload, action: StepAction) -> Result<(), Error> {
    let id = &workload.id;
    let stripped_progress = context.state().index.stripped_progress(id);
    let is_stripped = stripped_progress.is_some();
    let run = Run::read(&context.cluster, id, workload.argo_rollout.as_ref()).await?;
    let mut run = run.with_remembered(stripped_progress);
    // The reads took time, in which restarts may have been paused or the Lease lost.
    if !context.may_disturb_pods() {
        return Ok(());
    }
    let result = match action {
        StepAction::Advance => run.step(context.rules.rollout_timeout).await,
        StepAction::Abort => run.abort().await,
    };

    let now = context.cluster.now();
    if is_stripped {
        context.update(|state| state.index.set_stripped_progress(id, run.last_progress(), now));
    }
    let step = result?;
    tracing::debug!(?step, "took a step");
    context
        .update(|state| state.update_reconcile_state(id, |own| own.pace_steps(&step, workload.version, now)));
    if matches!(step, Step::Created(_)) && workload.rollout.one_run_at_a_time {
        context.publish(&Report::new(
            workload,
            Transition::Warning(WarningReason::MayOverlap.with(Run::OVERLAP_WARNING)),
        ));
    }
    Ok(())
}

async fn begin_surge(context: &Context, workload: &Workload, surge: Surge) -> Result<(), Error> {
    let result = Patch::surge(workload, &surge.moved_from).send(&context.cluster).await;
    let effect = Effect::Surge { surge, before: workload.moved_from.clone() };
    let reply = result.inspect_err(|error| effect.expect_despite(error, context, workload))?;
    put_reply(context, reply);
    effect.report(context, workload);
    Ok(())
}

async fn delete_pod(context: &Context, workload: &Workload, pod: &Pod) -> Result<(), Error> {
    let result = context.cluster.delete_pod(&workload.id.namespace, pod).await;
    let effect = Effect::PodDeletion { name: pod.name.clone(), uid: pod.uid.clone() };
    result.inspect_err(|error| effect.expect_despite(error, context, workload))?;
    effect.report(context, workload);
    Ok(())
}

async fn take_over(context: &Context, workload: &Workload, leftover: Leftover) -> Result<(), Error> {
    let result = Patch::plain(workload, leftover.patch).send(&context.cluster).await;
    let effect = Effect::TakeOver(leftover.note);
    let reply = result.inspect_err(|error| effect.expect_despite(error, context, workload))?;
    let is_still_there = reply.leftovers.iter().any(|remaining| remaining.note == leftover.note);
    put_reply(context, reply);
    if is_still_there {
        return Err(undone_by_webhook("take it over"));
    }
    effect.report(context, workload);
    Ok(())
}

/// A dry run logs what it would do, and then goes on as if that had been done.
fn pretend(context: &Context, workload: &Workload, action: Action, change: Option<ChangeText>) {
    let id = &workload.id;
    match action {
        Action::Restart(restart) => {
            let is_reload = matches!(restart.transition, Transition::ReloadBegun(_));
            let cause = change.unwrap_or_default().sources;
            context.publish(&Report::new(workload, Transition::WouldRestart { cause, is_reload }));
            let revision = ResourceVersion(restart.record.revision.0.saturating_add(1));
            let record = Record { revision, restart: None, canary: None, ..restart.record };
            context.update(|state| {
                state.index.put_record(id, Some(Arc::new(record)));
                state.index.mark_dirty(id);
            });
        }
        Action::Surge(surge) => {
            context.publish(&Report::new(workload, Transition::Surged(format!("would have {}", surge.note))));
            context.update(|state| {
                state.remember_surge(id, surge.pods);
                state.scheduler.set_request(id, None, context.cluster.now());
            });
        }
        Action::None
        | Action::WriteRecord
        | Action::RemoveRecord
        | Action::Step(_)
        | Action::Reload(_)
        | Action::DeletePod(_)
        | Action::TakeOver(_) => {}
    }
}

/// What the API server stored of a patch with a record. A mutating webhook can take part of a patch back.
#[derive(PartialEq, Eq)]
enum Reply {
    AsSent,
    WithoutRecord,
    WithOtherRecord,
}

async fn send(context: &Context, patch: &Patch) -> Result<Reply, Error> {
    let workload = patch.send(&context.cluster).await?;
    let reply = match (&workload.record, &patch.record) {
        (Stored::Present(stored), Some(sent)) if stored.revision == sent.revision => Reply::AsSent,
        (Stored::Absent, _) => Reply::WithoutRecord,
        _ => Reply::WithOtherRecord,
    };
    put_reply(context, workload);
    Ok(reply)
}

fn put_reply(context: &Context, workload: Workload) {
    // The patch was guarded by the version before this one, so none was skipped, as with a watch.
    let reports = context.update(|state| state.put_reply(workload, SeenVia::Watch, context.cluster.now()));
    for report in &reports {
        context.publish(report);
    }
}

fn undone_by_webhook(action: &str) -> Error {
    Error::Failed { action: action.into(), cause: "an admission webhook undoes the patch".into() }
}
