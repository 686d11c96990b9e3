//! How far a workload's rollout has come, in the same terms for every kind.

use super::Pod;

/// What makes a workload's pods start again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Renewal {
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
pub enum Brake {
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
pub enum Handover {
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
    pub silent: bool,
    /// Whether the counts below describe the current template.
    pub observed: bool,
    pub desired: u32,
    pub total: u32,
    pub updated: u32,
    pub available: u32,
    pub brake: Option<Brake>,
    /// Its own controller has given up on it.
    pub stalled: bool,
    /// Whether its own controller says that it is done, if that says anything.
    pub finished: Option<bool>,
    pub renewal: Renewal,
    pub handover: Handover,
    pub min_ready_seconds: u32,
    /// Its pods are numbered, and those below this number are to be kept.
    pub ordered_from: Option<u32>,
}

impl Renewal {
    pub fn has_lasting_pods(self) -> bool {
        !matches!(self, Renewal::NextRun | Renewal::Never)
    }

    /// Whether a new template alone replaces the pods.
    pub fn rolls(self) -> bool {
        matches!(self, Renewal::Template | Renewal::Environment | Renewal::Instantiate)
    }
}

impl Rollout {
    /// What to say of one that is `stalled`.
    pub const STALLED: &str = "its own controller has given up on it";

    /// Whether its partition keeps the pod as it is.
    pub fn keeps(&self, pod: &Pod) -> bool {
        self.ordered_from.zip(pod.ordinal()).is_some_and(|(first, ordinal)| ordinal < first)
    }

    /// Whether it goes through its pods by number, and its partition does not keep this one.
    pub fn reaches(&self, pod: &Pod) -> bool {
        self.ordered_from.is_some() && !self.keeps(pod)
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
            || self.renewal == Renewal::OnDelete && self.observed && self.available >= self.desired
    }
}
