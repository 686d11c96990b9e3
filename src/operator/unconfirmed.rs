//! Reports a surge, a take-over or a pod's deletion, also when the reply to its request is lost.
//!
//! These write no record that could confirm them, as a restart does. So for a while after such a loss,
//! each reconcile looks for the result in the cluster.

use std::time::Duration;

use super::{Context, sinks::report::Report};
use crate::{
    cluster::Error,
    decide::{Surge, Transition},
    model::{MovedFrom, Time, WorkloadId},
    state::Workload,
};

/// A result that shows later than this is more likely someone else's doing.
const MAX_WAIT: Duration = Duration::from_secs(120);

/// What a request is meant to bring about.
#[derive(Clone)]
pub enum Effect {
    /// Each try has a time of its own, and any may be the one that was applied. So the surge is told by
    /// the template's no longer having the value from `before`.
    Surge {
        surge: Surge,
        before: Option<MovedFrom>,
    },
    /// The leftover with this note is gone.
    TakeOver(&'static str),
    PodDeletion {
        name: String,
        uid: String,
    },
}

#[derive(Clone)]
pub struct Unconfirmed {
    effect: Effect,
    until: Time,
}

impl Effect {
    /// Reports the effect, which is known to have come about.
    pub fn report(self, context: &Context, workload: &Workload) {
        set_unconfirmed(context, workload, None);
        let transition = match self {
            Effect::Surge { surge, .. } => {
                context.update(|state| state.remember_surge(&workload.id, surge.pods));
                Transition::Surged(surge.note)
            }
            Effect::TakeOver(note) => Transition::TakenOver(note),
            Effect::PodDeletion { name, .. } => Transition::PodDeleted(name),
        };
        context.publish(&Report::new(workload, transition));
    }

    /// Has the next reconciles look for the effect, unless its request was plainly refused.
    pub fn expect_despite(&self, error: &Error, context: &Context, workload: &Workload) {
        if error.may_have_been_applied() {
            let until = context.cluster.now() + MAX_WAIT;
            set_unconfirmed(context, workload, Some(Unconfirmed { effect: self.clone(), until }));
        }
    }

    async fn has_come_about(&self, context: &Context, workload: &Workload) -> bool {
        match self {
            Effect::Surge { before, .. } => workload.moved_from.is_some() && workload.moved_from != *before,
            Effect::TakeOver(note) => !workload.leftovers.iter().any(|leftover| leftover.note == *note),
            Effect::PodDeletion { uid, .. } => match context.cluster.pods(workload, None).await {
                Ok(pods) => !pods.iter().any(|pod| pod.uid == *uid && !pod.terminating),
                // A report is no reason to hold up the reconcile, and the next one looks again.
                Err(_) => false,
            },
        }
    }
}

/// Reports the effect of a request whose reply was lost, if the cluster now shows it.
pub async fn confirm(context: &Context, id: &WorkloadId) {
    let unconfirmed = context.state().reconcile_state(id).and_then(|own| own.unconfirmed.clone());
    let Some(Unconfirmed { effect, until }) = unconfirmed else { return };
    let Some(workload) = context.state().index.workload(id).cloned() else { return };
    if context.cluster.now() >= until {
        set_unconfirmed(context, &workload, None);
    } else if effect.has_come_about(context, &workload).await {
        effect.report(context, &workload);
    }
}

fn set_unconfirmed(context: &Context, workload: &Workload, unconfirmed: Option<Unconfirmed>) {
    context.update(|state| state.update_reconcile_state(&workload.id, |own| own.unconfirmed = unconfirmed));
}
