//! One reconcile of one workload: gather the facts, decide, carry out the action, ask for a requeue.
//!
//! It is level-triggered. It does not know what woke it, and running it once more does no harm.

use std::{sync::Arc, time::Duration};

use tracing::Instrument;

use super::{
    Context, actions, fetch,
    retry::{NextAttempt, ReconcileError},
    sinks::report::{ChangeText, Report},
    unconfirmed,
};
use crate::{
    cluster::Error,
    decide::{Decision, Facts, Fetched, Need, decide},
    model::{ResourceVersion, Time, WorkloadId},
    state::Workload,
};

/// No decision needs this many reads, unless its workload keeps changing under it.
const MAX_FETCHES: usize = 14;
const DELAY_AFTER_MAX_FETCHES: Duration = Duration::from_millis(250);

/// When to reconcile again if no watch reports anything.
#[derive(Clone, Copy, Default)]
pub struct Requeue {
    pub at: Option<Time>,
    /// When the workload is expected to ask the scheduler for a restart.
    pub debounce_ends: Option<Time>,
}

impl Requeue {
    pub fn at(at: Time) -> Requeue {
        Requeue { at: Some(at), debounce_ends: None }
    }
}

pub async fn reconcile(context: &Context, id: &WorkloadId) -> Result<Requeue, ReconcileError> {
    let span = tracing::debug_span!("reconcile", namespace = %id.namespace, workload = %id);
    reconcile_in_span(context, id).instrument(span).await
}

async fn reconcile_in_span(context: &Context, id: &WorkloadId) -> Result<Requeue, ReconcileError> {
    let Some(workload) = context.state().index.workload(id).cloned() else { return Ok(Requeue::default()) };
    let read_failed = |cause| ReconcileError::of_read(&workload, cause);

    // After a failure, a watch event must not cut the back-off short.
    let now = context.cluster.now();
    match context
        .update(|state| state.update_reconcile_state(id, |own| own.next_attempt(workload.version, now)))
    {
        NextAttempt::Now => {}
        NextAttempt::At(retry_at) => return Ok(Requeue::at(retry_at)),
        NextAttempt::AfterReading => {
            fetch::refresh_workload(context, &workload).await.map_err(read_failed)?
        }
    }

    unconfirmed::confirm(context, id).await;

    let (workload, decision) = match decide_fetching(context, id).await.map_err(read_failed)? {
        Outcome::Decided(workload, decision) => (workload, *decision),
        Outcome::Postponed(requeue) => return Ok(requeue),
    };
    log_decision(&decision);

    // Nothing is awaited from the decision to the request, so a pause or a lost Lease cannot come between.
    let Decision { action, transitions, request, change, memory, requeue_at, debounce_ends, .. } = decision;
    let change = change.as_ref().map(ChangeText::from);
    let has_request = request.is_some();
    let request_retry_at = context.update(|state| {
        if let Some(own_memory) = state.index.memory_mut(id) {
            *own_memory = memory;
        }
        if decision.left_draining_nodes {
            state.index.forget_drained_pods(&workload);
        }
        if !decision.may_reload {
            state.set_reload_order(id, None);
        }
        state.refresh_activity(id, &context.rules);
        // The workload has been heard, so the scheduler need not wait for the action.
        state.scheduler.expect(id, debounce_ends);
        state.set_request(id, request, context.cluster.now())
    });
    for transition in transitions {
        context.publish(&Report { change: change.clone(), ..Report::new(&workload, transition) });
    }
    let action_requeue_at = actions::carry_out(context, &workload, action, change, has_request).await?;

    let at = [requeue_at, request_retry_at, action_requeue_at].into_iter().flatten().min();
    Ok(Requeue { at, debounce_ends })
}

enum Outcome {
    /// The decision, and the version of the workload that it was made on.
    Decided(Arc<Workload>, Box<Decision>),
    /// Whatever is being waited for marks the workload dirty when it arrives.
    Postponed(Requeue),
}

/// Decides, and as long as the decision needs something from the API server, fetches that and decides again.
async fn decide_fetching(context: &Context, id: &WorkloadId) -> Result<Outcome, Error> {
    let mut fetched = Fetched::default();
    let mut versions_at_pod_list = Vec::new();
    for _ in 0..MAX_FETCHES {
        let now = context.cluster.now();
        if !context.may_act() || !context.update(|state| state.track(id, &context.rules, now)) {
            return Ok(Outcome::Postponed(Requeue::default()));
        }

        let (workload, need) = {
            let state = context.state();
            let (Some(workload), Some(facts)) =
                (state.index.workload(id), state.facts(id, &context.rules, &fetched, now))
            else {
                return Ok(Outcome::Postponed(Requeue::default()));
            };
            // A pod may have started between the list of pods and an edit that has arrived since.
            let versions = input_versions(&facts);
            let pods_are_outdated = fetched.pods.is_some() && versions != versions_at_pod_list;
            let result = if pods_are_outdated { Err(Need::Pods) } else { decide(&facts, now) };
            match result {
                Ok(decision) => return Ok(Outcome::Decided(Arc::clone(workload), Box::new(decision))),
                Err(need) => {
                    if need == Need::Pods {
                        versions_at_pod_list = versions;
                    }
                    (Arc::clone(workload), need)
                }
            }
        };
        tracing::debug!(?need, "fetching");
        fetch::satisfy(context, &workload, need, &mut fetched).await?;
    }
    Ok(Outcome::Postponed(Requeue::at(context.cluster.now() + DELAY_AFTER_MAX_FETCHES)))
}

fn input_versions(facts: &Facts) -> Vec<ResourceVersion> {
    let sources = facts.sources.values().map(|source| source.latest.version);
    std::iter::once(facts.workload.version).chain(sources).collect()
}

fn log_decision(decision: &Decision) {
    let status = decision.status.as_ref();
    tracing::debug!(
        reason = status.map(|status| tracing::field::display(status.reason)),
        detail = status.map(|status| status.message.as_str()),
        landed = decision.landed.map(tracing::field::debug),
        action = decision.action.name(),
        requeue_at = decision.requeue_at.map(tracing::field::display),
        "decided"
    );
}
