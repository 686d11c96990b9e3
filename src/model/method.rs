//! The way in which a workload is restarted, from its kind and its annotations.

use super::{PodReplacement, Policy, Strategy, WorkloadObject, kinds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestartMethod {
    Template,
    /// Pod by pod.
    Evict,
    /// Pod by pod, but only when a person asks: its owner may have chosen OnDelete on purpose.
    EvictOnRequest,
    /// Argo Rollouts evicts the pods itself.
    RestartAt,
    Rerun,
}

impl RestartMethod {
    /// None for what is left alone: a Pod, and a Job or CronJob that has not asked to be run again.
    pub fn of(workload: &WorkloadObject, policy: &Policy) -> Option<RestartMethod> {
        let asked = |strategy| policy.strategy == strategy && policy.strategy_is_own;
        let is_argo = *workload.argo_rollout.as_ref().unwrap_or(&workload.id).kind == kinds::ARGO_ROLLOUT;
        Some(match workload.rollout.replacement {
            PodReplacement::Never => return None,
            PodReplacement::NextRun => asked(Strategy::Rerun).then_some(RestartMethod::Rerun)?,
            PodReplacement::OnDelete if policy.opt_in_is_own || asked(Strategy::Evict) => {
                RestartMethod::Evict
            }
            PodReplacement::OnDelete => RestartMethod::EvictOnRequest,
            PodReplacement::Replicas => RestartMethod::Evict,
            _ if policy.strategy != Strategy::Evict => RestartMethod::Template,
            _ if is_argo => RestartMethod::RestartAt,
            _ => RestartMethod::Evict,
        })
    }

    pub fn evicts(self) -> bool {
        matches!(self, RestartMethod::Evict | RestartMethod::EvictOnRequest)
    }
}
