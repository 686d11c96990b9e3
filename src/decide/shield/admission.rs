//! Which values a new pod gets. The webhook asks this.

use super::DEPLOY_GRACE;
use crate::{
    model::{Pod, Policy, RestartMethod, Time},
    state::{Copies, Record, TemplateState, Workload},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodValues {
    /// The pod is of the workload's template, whose pods get these copies.
    OfTemplate(Copies),
    /// The pod is of an earlier revision, which may name other sources than the template does.
    OfEarlierRevision(Copies),
    /// The pod is of someone else's new revision, and gets what the sources hold at this time.
    CurrentAt(Time),
}

/// Whether a watch that lags could not have missed anything that bears on the pod. A restart by template
/// and a deploy both give the pods another label, but a restart by eviction does not.
pub fn is_known_revision(workload: &Workload, policy: &Policy, record: Option<&Record>, pod: &Pod) -> bool {
    let Some(shield) = record.and_then(|record| record.shield.as_deref()) else { return false };
    let TemplateState::Present(revision) = shield.state_of(workload) else { return false };
    revision.has_label_of(pod) && RestartMethod::of(workload, policy) == Some(RestartMethod::Template)
}

/// `deployed_at` is when the workload got its template, if that was lately.
pub fn values_for(
    workload: &Workload,
    record: Option<&Record>,
    pod: &Pod,
    deployed_at: Option<Time>,
) -> PodValues {
    if let Some(shield) = record.and_then(|record| record.shield.as_deref()) {
        if let Some(earlier) = shield.earlier_revision_of(workload, pod) {
            return PodValues::OfEarlierRevision(earlier.copies.clone());
        }
        if let Some(revision) = shield.of_template(workload) {
            return PodValues::OfTemplate(revision.copies.clone());
        }
    }
    PodValues::CurrentAt(deployed_at.unwrap_or_default() + DEPLOY_GRACE)
}
