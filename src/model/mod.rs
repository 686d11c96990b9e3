//! Kubernetes objects, reduced to what freshen decides on. Nothing here does I/O or reads a clock.

pub mod copy;
pub mod dialect;
mod digest;
mod drain;
pub mod kinds;
mod method;
pub mod mounts;
mod object;
mod order;
mod pattern;
mod pause;
mod pod;
mod pod_health;
mod policy;
pub mod recipe;
mod references;
mod reloaded;
mod rollout;
mod scope;
pub mod small_map;
mod source;
mod status;
mod time;
pub mod verdict;
mod window;
mod workload;
mod writers;

pub use copy::{CopyIds, CopyRef};
pub use digest::{Data, Digest, Digests, PlainValues, SharedDigests, SourceBody};
pub use drain::{DrainConstraints, MovedFrom, Node, Pdb, Placement, Taints};
pub use kinds::{Kind, Kinds};
pub use method::RestartMethod;
pub use object::{Annotations, Metadata, Object, ResourceVersion, items, or_default, text};
pub use order::{CanaryPreference, Neighbours, Order, OrderProblem, WorkloadName};
pub use pattern::{Pattern, glob_matches};
pub use pause::{ActivePause, Pause, PauseEnd, StopSwitch};
pub use pod::{Pod, PodSet};
pub use policy::{Origin, Place, Policy, Problem, Strategy, WindowSetting};
pub use recipe::Recipe;
pub use references::{Reference, References};
pub use reloaded::{Reloaded, SourceVersions};
pub use rollout::{PauseReason, PodReplacement, Rollout, RolloutStrategy};
pub use scope::Scope;
pub use small_map::SmallMap;
pub use source::{KeyFilter, SourceId, SourceKind, SourceRef, SourceSettings};
pub use status::{Reason, State, Status, Warning, WarningReason};
pub use time::{Time, parse_duration, show_duration};
pub use window::MaintenanceWindows;
pub use workload::{WorkloadId, WorkloadObject};
pub use writers::Writers;

/// The annotations that freshen writes.
pub mod annotation {
    /// In the pod template: changing it is what restarts the pods.
    pub const CHECKSUM: &str = "freshen.dev/checksum";
    /// In the workload's metadata: the values that the pods started with.
    pub const RECORD: &str = "freshen.dev/record";
    /// In the workload's metadata: names the one change that a person has let past the gates.
    pub const APPROVED: &str = "freshen.dev/approved";
    /// In the workload's metadata: a restart that is under way in several steps.
    pub const PROGRESS: &str = "freshen.dev/progress";
    /// In the pod template: changing it moves the pods off a node that is being drained.
    pub const MOVED_FROM: &str = "freshen.dev/moved-from";
    /// In the workload's metadata: asks for one return to the last good values.
    pub const ROLLBACK: &str = "freshen.dev/rollback";
    /// In a pod's metadata: the copies that the shield has pointed it at.
    pub const COPIES: &str = "freshen.dev/copies";
    /// In a pod's metadata: changing it makes the kubelet refresh the pod's files.
    pub const REFRESH: &str = "freshen.dev/refresh";
    /// In a pod's metadata: the last reload of its program.
    pub const RELOADED: &str = "freshen.dev/reloaded";
    /// In the pod template, by the post-renderer.
    pub const RENDERED_CHECKSUM: &str = "freshen.dev/rendered-checksum";
}

/// Helm's own names.
pub mod helm {
    /// The annotation that names an object's release.
    pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
    /// The type of the Secrets in which it keeps its releases.
    pub const RELEASE_TYPE: &str = "helm.sh/release.v1";
}

/// Joins items with commas. Messages end up in Events and records, so a long list is cut.
pub fn join_truncated<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 6;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `text` with its control characters written as escapes, so that it cannot forge a line or drive a terminal.
pub fn escape_controls(text: &str) -> std::borrow::Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// The first `limit` bytes of `text`, at most.
pub fn truncate(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// The settings of every property test: the same cases on each run.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
