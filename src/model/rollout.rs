//! How far a workload's rollout has come, in the same terms for every kind.

use super::Pod;

/// What makes a workload's pods start again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodReplacement {
    /// Its controller rolls a changed template out.
    #[default]
    Template,
    /// Its controller waits for someone to delete the pods.
    OnDelete,
    /// Its controller only keeps a number of pods, whatever their template.
    Replicas,
    /// As `Template`, but only a change to the containers restarts them.
    Environment,
    /// As `Template`, once it is asked to.
    Instantiate,
    /// Its pods end by themselves, and those of its next run read the sources anew.
    NextRun,
    /// Nothing would take the pod's place.
    Never,
}

/// Something a person set that stops a rollout short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseReason {
    Paused,
    /// The pods above the partition are done, and the rest are kept as they were.
    Partition,
    /// Its strategy has reached a step at which it waits, perhaps for a person.
    Step,
    /// It names a revision, so a new one would be refused or get no traffic.
    Pinned,
}

/// How a rollout goes from old pods to new ones, the gentlest first.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rollout {
    /// No controller has ever reported on it.
    pub never_observed: bool,
    /// Whether the counts below describe the current template.
    pub observed: bool,
    pub desired: u32,
    pub total: u32,
    pub updated: u32,
    pub available: u32,
    pub pause: Option<PauseReason>,
    /// Its own controller has given up on it.
    pub controller_failed: bool,
    /// Whether its own controller says that it is done, if that says anything.
    pub finished: Option<bool>,
    /// Its own controller says that it is healthy, or working through a step such as an analysis.
    /// `--rollout-timeout` does not apply meanwhile.
    pub controller_in_charge: bool,
    pub replacement: PodReplacement,
    pub strategy: RolloutStrategy,
    pub min_ready_seconds: u32,
    /// Its pods are numbered, and those below this number are to be kept.
    pub first_ordinal: Option<u32>,
}

impl PodReplacement {
    pub fn has_lasting_pods(self) -> bool {
        !matches!(self, PodReplacement::NextRun | PodReplacement::Never)
    }

    /// Whether a new template alone replaces the pods.
    pub fn rolls(self) -> bool {
        matches!(self, PodReplacement::Template | PodReplacement::Environment | PodReplacement::Instantiate)
    }
}

impl Rollout {
    /// What to say of one that is `controller_failed`.
    pub const STALLED: &str = "its own controller has given up on it";

    /// Why the rollout has failed, judged by its controller and by the pods that it has created.
    pub fn failure<'a>(&self, new_pods: impl IntoIterator<Item = &'a Pod>) -> Option<String> {
        if self.controller_failed {
            return Some(Rollout::STALLED.into());
        }
        new_pods.into_iter().find_map(Pod::failure)
    }

    /// Whether its partition keeps the pod as it is.
    pub fn keeps(&self, pod: &Pod) -> bool {
        self.first_ordinal.zip(pod.ordinal()).is_some_and(|(first, ordinal)| ordinal < first)
    }

    /// Whether it goes through its pods by number, and its partition does not keep this one.
    pub fn reaches(&self, pod: &Pod) -> bool {
        self.first_ordinal.is_some() && !self.keeps(pod)
    }

    /// No pod of an earlier template is left.
    pub fn is_replaced(&self) -> bool {
        self.observed && self.total <= self.updated && self.finished != Some(false)
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete_but_for(0)
    }

    pub fn is_complete_but_for(&self, unavailable: u32) -> bool {
        let enough = self.updated.min(self.available) >= self.desired.saturating_sub(unavailable);
        self.is_replaced() && (self.finished.is_some() || enough)
    }

    /// Whether its controller has nothing left to do. That of OnDelete leaves earlier templates be.
    pub fn is_settled(&self) -> bool {
        self.is_complete()
            || self.replacement == PodReplacement::OnDelete && self.observed && self.available >= self.desired
    }
}
