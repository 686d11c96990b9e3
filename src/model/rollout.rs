//! How far a workload's rollout has come, in the same terms for every kind.

use super::{Digest, Pod};

/// What makes a workload's pods start again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodReplacement {
    /// The controller rolls a changed template out.
    #[default]
    Template,
    /// The controller waits for someone to delete the pods.
    OnDelete,
    /// The controller only keeps a number of pods running, whatever their template.
    Replicas,
    /// OpenKruise copies a changed annotation to the running pods, and restarts no container.
    InPlace,
    /// The template holds an update that was aborted, while the previous revision serves. Any change
    /// to the template would clear the abort and roll that update out, so freshen must not make one.
    Aborted,
    /// OpenShift rolls a changed template out once it is asked to.
    Instantiate,
    /// The pods end by themselves, and those of the next run read the sources again.
    NextRun,
    /// Nothing would take the pod's place.
    Never,
}

impl PodReplacement {
    /// False for Jobs, CronJobs and bare Pods.
    pub fn has_lasting_pods(self) -> bool {
        !matches!(self, PodReplacement::NextRun | PodReplacement::Never)
    }

    /// Whether a deploy, which changes the template, replaces the pods.
    pub fn rolls(self) -> bool {
        matches!(self, PodReplacement::Template | PodReplacement::Aborted | PodReplacement::Instantiate)
    }
}

/// A setting of the workload that stops its rollout before the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseReason {
    /// The workload is paused or suspended.
    Paused,
    /// The rollout has updated every pod that its partition lets it.
    Partition,
    /// An Argo Rollout is waiting at a step of its strategy, perhaps for a person.
    Step,
    /// A Knative Service names a revision, so a new one would be refused or get no traffic.
    Pinned,
}

/// How a rollout goes from old pods to new ones. The variants are ordered from the gentlest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RolloutStrategy {
    /// No old pod goes until a new one is available.
    Surge,
    /// New pods start at once, and some old ones go at once.
    Overlap,
    /// An old pod goes first.
    #[default]
    OneByOne,
    /// All old pods go first.
    Recreate,
}

/// OpenKruise's form of a partition, which says how many pods to keep but not which.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CountPartition {
    pub pods: u32,
    /// Every pod of an earlier revision is kept, even if there are more of them than `pods`.
    pub keeps_all_outdated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rollout {
    /// No controller has ever written the workload's status.
    pub never_observed: bool,
    /// The status describes the current generation of the workload.
    pub observed: bool,
    pub desired: u32,
    pub total: u32,
    /// The number of pods that were made from the current template.
    pub updated: u32,
    pub available: u32,
    pub pause: Option<PauseReason>,
    /// The workload's controller has given up on the rollout, or a person has aborted it.
    pub controller_failed: bool,
    /// Whether the controller says that it is done. None for a kind that reports only counts.
    pub finished: Option<bool>,
    /// The controller says that the workload is healthy, or working through a step such as an
    /// analysis. `--rollout-timeout` does not apply meanwhile.
    pub controller_in_charge: bool,
    pub replacement: PodReplacement,
    /// The controller changes running pods to match the template, as OpenKruise can.
    pub updates_in_place: bool,
    pub strategy: RolloutStrategy,
    pub min_ready_seconds: u32,
    /// Set for every kind of StatefulSet. Its partition keeps the pods below this ordinal.
    pub first_ordinal: Option<u32>,
    pub count_partition: CountPartition,
    /// The revision of the current template, for the kinds that name it in their status.
    pub latest_revision: Option<Digest>,
    /// Argo Rollouts or Knative has moved to `latest_revision`, and no longer needs the earlier ones.
    pub is_promoted: bool,
    /// The workload is some kind of DaemonSet, so a pod on a dead node is not replaced elsewhere.
    pub one_pod_per_node: bool,
    /// The workload is a CronJob whose concurrency policy allows only one Job at a time.
    pub one_run_at_a_time: bool,
}

/// Reduces the name of a revision to something that can be copied and compared. Kruise writes
/// `web-7c9f` in a status, and either that or just `7c9f` on the pods, so only the suffix counts.
pub fn revision_digest(name: &str) -> Option<Digest> {
    let suffix = name.rsplit_once('-').map_or(name, |(_, suffix)| suffix);
    if suffix.is_empty() { None } else { Some(Digest::of([suffix])) }
}

impl Rollout {
    /// The cause to give for a rollout that is `controller_failed`.
    pub const STALLED: &str = "its own controller has given up on it";

    /// Why the rollout has failed, judged by its controller and by the pods that it has created.
    pub fn failure<'a>(&self, new_pods: impl IntoIterator<Item = &'a Pod>) -> Option<String> {
        if self.controller_failed {
            return Some(Rollout::STALLED.into());
        }
        new_pods.into_iter().find_map(Pod::failure)
    }

    /// Splits the pods from before a restart into those that the partition keeps, and the others.
    pub fn split_at_partition<'a>(
        &self,
        old_pods: impl IntoIterator<Item = &'a Pod>,
    ) -> (Vec<&'a Pod>, Vec<&'a Pod>) {
        let (mut kept, mut others): (Vec<_>, Vec<_>) =
            old_pods.into_iter().partition(|pod| self.keeps_regardless_of_count(pod));

        // A count is filled with the pods of earlier revisions first: they are what the partition is
        // there to protect. After that the oldest are kept, so that the choice is the same each time.
        others.sort_by_key(|pod| (!self.is_outdated(pod), pod.created, &pod.name));
        let still_to_keep = (self.count_partition.pods as usize).saturating_sub(kept.len());
        kept.extend(others.drain(..still_to_keep.min(others.len())));
        (kept, others)
    }

    /// Whether the partition keeps all of these pods, so that a restart has none left to replace.
    pub fn keeps_all<'a>(&self, old_pods: impl IntoIterator<Item = &'a Pod>) -> bool {
        let (_, replaceable) = self.split_at_partition(old_pods);
        replaceable.is_empty()
    }

    /// Whether the partition would keep this pod if it were the only old one. A partition by count
    /// depends on the other pods, so for several pods use [`Rollout::keeps_all`].
    pub fn keeps(&self, pod: &Pod) -> bool {
        self.keeps_all([pod])
    }

    fn keeps_regardless_of_count(&self, pod: &Pod) -> bool {
        if let (Some(first), Some(ordinal)) = (self.first_ordinal, pod.ordinal())
            && ordinal < first
        {
            return true;
        }
        self.count_partition.keeps_all_outdated && self.is_outdated(pod)
    }

    /// Whether the pod is known to be of another revision than the latest.
    pub fn is_outdated(&self, pod: &Pod) -> bool {
        match (self.latest_revision, pod.revision()) {
            (Some(latest), Some(revision)) => revision != latest,
            _ => false,
        }
    }

    /// Whether this is a StatefulSet's rollout, and the pod is one that it will replace.
    pub fn reaches(&self, pod: &Pod) -> bool {
        self.first_ordinal.is_some() && !self.keeps(pod)
    }

    /// Whether the controller reports that no pod of an earlier template is left.
    pub fn is_replaced(&self) -> bool {
        self.observed && self.total <= self.updated && self.finished != Some(false)
    }

    /// Whether every pod is replaced and available.
    pub fn is_complete(&self) -> bool {
        self.is_complete_but_for(0)
    }

    /// Like [`Rollout::is_complete`], but allows for some pods that are not available.
    pub fn is_complete_but_for(&self, unavailable: u32) -> bool {
        if !self.is_replaced() {
            return false;
        }
        // A controller that says it is done is believed, whatever its counts are.
        if self.finished == Some(true) {
            return true;
        }
        self.updated.min(self.available) >= self.desired.saturating_sub(unavailable)
    }

    /// Whether the controller has nothing left to do.
    pub fn is_settled(&self) -> bool {
        // Under OnDelete, the controller leaves the pods of earlier templates alone.
        let leaves_old_pods = self.replacement == PodReplacement::OnDelete;
        self.is_complete() || (leaves_old_pods && self.observed && self.available >= self.desired)
    }
}
