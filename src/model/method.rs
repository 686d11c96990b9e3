//! Chooses how a workload is restarted, from its kind, its state and its annotations.

use super::{PauseReason, PodReplacement, Policy, Strategy, WorkloadObject};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestartMethod {
    /// Change the pod template, and let the workload's controller roll it out.
    Template,
    /// Evict the pods one by one.
    Evict,
    /// Like `Evict`, but only when a person asks: the owner may have chosen OnDelete on purpose.
    EvictOnRequest,
    /// Set `spec.restartAt`, which makes Argo Rollouts evict the pods itself.
    RestartAt,
    /// Create one more Job.
    Rerun,
}

impl RestartMethod {
    pub fn goes_pod_by_pod(self) -> bool {
        match self {
            RestartMethod::Evict | RestartMethod::EvictOnRequest | RestartMethod::RestartAt => true,
            RestartMethod::Template | RestartMethod::Rerun => false,
        }
    }

    /// None for what is left alone: a Pod, and a Job or CronJob that has not asked to be run again.
    pub fn of(workload: &WorkloadObject, policy: &Policy) -> Option<RestartMethod> {
        RestartMethod::choose(workload, policy, is_at_a_step_of_a_deploy(workload))
    }

    /// Under the shield, an Argo Rollout's stable pods keep their values while a deploy waits at a step.
    /// `restartAt` would take the change to them past every step, so the change joins the deploy instead.
    pub fn under_shield(workload: &WorkloadObject, policy: &Policy) -> Option<RestartMethod> {
        RestartMethod::choose(workload, policy, false)
    }

    fn choose(workload: &WorkloadObject, policy: &Policy, keeps_template: bool) -> Option<RestartMethod> {
        // A strategy that is inherited from the Namespace is not enough for the riskier methods.
        let asks_for = |strategy| policy.strategy == strategy && policy.strategy_is_own;
        let without_template =
            if workload.is_argo_rollout() { RestartMethod::RestartAt } else { RestartMethod::Evict };

        match workload.rollout.replacement {
            PodReplacement::Never => None,
            PodReplacement::NextRun if asks_for(Strategy::Rerun) => Some(RestartMethod::Rerun),
            PodReplacement::NextRun => None,
            PodReplacement::OnDelete if policy.opt_in_is_own || asks_for(Strategy::Evict) => {
                Some(RestartMethod::Evict)
            }
            PodReplacement::OnDelete => Some(RestartMethod::EvictOnRequest),
            PodReplacement::Replicas | PodReplacement::InPlace => Some(RestartMethod::Evict),
            PodReplacement::Aborted => Some(without_template),
            PodReplacement::Template | PodReplacement::Instantiate => {
                if policy.strategy == Strategy::Evict || keeps_template || holder_has_own_pods(workload) {
                    Some(without_template)
                } else {
                    Some(RestartMethod::Template)
                }
            }
        }
    }
}

/// Someone's new image is waiting at a pause or an analysis of an Argo Rollout. A new template would begin
/// the steps again, and the stable pods would stay stale until that image is promoted, which may be never.
fn is_at_a_step_of_a_deploy(workload: &WorkloadObject) -> bool {
    let rollout = workload.rollout;
    let is_at_a_step = match rollout.pause {
        Some(pause) => pause == PauseReason::Step,
        None => workload.is_argo_rollout() && rollout.controller_in_charge && !rollout.is_promoted,
    };
    is_at_a_step && !workload.update_is_only_a_restart()
}

/// An Argo Rollout's `workloadRef` names a ReplicaSet or a paused Deployment that runs pods of its own. A
/// new template would replace only the Rollout's pods.
fn holder_has_own_pods(workload: &WorkloadObject) -> bool {
    workload
        .template_holder
        .as_ref()
        .is_some_and(|holder| !holder.replacement.rolls() || holder.pause.is_some())
}
