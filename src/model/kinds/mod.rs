//! The table of kinds: where each keeps its template, which pods are its own, and how it rolls.

mod file;
mod status;

use std::{cmp::Ordering, fmt};

pub use file::Row;
use serde_json::Value;
use status::{argo, built_in, knative, kruise, openshift};

use super::{Object, Rollout};

/// How a pod shows that it belongs to a workload. A selector alone can match another workload's pods.
#[derive(Clone, Copy, Debug)]
pub enum Ownership {
    /// The workload is the pod's controller.
    Direct,
    /// The pod's controller is a ReplicaSet named `WORKLOAD-HASH`, and this label of the pod holds the hash.
    Revision(&'static str),
    /// This label of the pod holds the workload's name.
    Label(&'static str),
}

/// Whether every cluster has a kind, and whether its objects are workloads in their own right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KindClass {
    /// Deployments, StatefulSets and DaemonSets. The operator decides nothing until it has listed them.
    Core,
    /// A built-in kind whose objects are mostly part of another workload, as a ReplicaSet is of a
    /// Deployment. freshen skips those that have a controller.
    UsuallyOwned,
    /// A custom resource, whose definition can be installed or removed at any time.
    Custom,
}

/// One row of the table. Two rows are equal if they have the same group and kind, in whichever version.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// The short name that kubectl takes, such as `deploy`.
    pub short: Option<&'static str>,
    pub class: KindClass,
    /// The path from `spec` to the pod template. It is empty for a Pod, which has no template.
    pub template: &'static [&'static str],
    pub ownership: Ownership,
    /// Reads how far an object's rollout has come.
    pub rollout: fn(&Object) -> Rollout,
}

/// A row with the defaults: a custom kind that has a `spec.template` and is its pods' controller.
const fn row(
    group: &'static str,
    version: &'static str,
    kind: &'static str,
    plural: &'static str,
    rollout: fn(&Object) -> Rollout,
) -> Kind {
    Kind {
        group,
        version,
        kind,
        plural,
        short: None,
        class: KindClass::Custom,
        template: &["template"],
        ownership: Ownership::Direct,
        rollout,
    }
}

pub static DEPLOYMENT: Kind = Kind {
    short: Some("deploy"),
    class: KindClass::Core,
    ownership: Ownership::Revision("pod-template-hash"),
    ..row("apps", "v1", "Deployment", "deployments", built_in::deployment)
};
pub static STATEFUL_SET: Kind = Kind {
    short: Some("sts"),
    class: KindClass::Core,
    ..row("apps", "v1", "StatefulSet", "statefulsets", built_in::stateful_set)
};
pub static DAEMON_SET: Kind = Kind {
    short: Some("ds"),
    class: KindClass::Core,
    ..row("apps", "v1", "DaemonSet", "daemonsets", built_in::daemon_set)
};
pub static REPLICA_SET: Kind = Kind {
    short: Some("rs"),
    class: KindClass::UsuallyOwned,
    ..row("apps", "v1", "ReplicaSet", "replicasets", built_in::replica_set)
};
pub static REPLICATION_CONTROLLER: Kind = Kind {
    short: Some("rc"),
    class: KindClass::UsuallyOwned,
    ..row("", "v1", "ReplicationController", "replicationcontrollers", built_in::replica_set)
};
pub static JOB: Kind =
    Kind { class: KindClass::UsuallyOwned, ..row("batch", "v1", "Job", "jobs", built_in::job) };
pub static CRON_JOB: Kind = Kind {
    short: Some("cj"),
    class: KindClass::UsuallyOwned,
    template: &["jobTemplate", "spec", "template"],
    ..row("batch", "v1", "CronJob", "cronjobs", built_in::job)
};
pub static POD: Kind = Kind {
    short: Some("po"),
    class: KindClass::UsuallyOwned,
    template: &[],
    ..row("", "v1", "Pod", "pods", built_in::pod)
};

/// The labels through which a Job's controller finds its pods.
pub const JOB_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];

pub static ARGO_ROLLOUT: Kind = Kind {
    short: Some("ro"),
    ownership: Ownership::Revision("rollouts-pod-template-hash"),
    ..row("argoproj.io", "v1alpha1", "Rollout", "rollouts", argo::rollout)
};
const KRUISE: &str = "apps.kruise.io";
static CLONE_SET: Kind =
    Kind { short: Some("clone"), ..row(KRUISE, "v1alpha1", "CloneSet", "clonesets", kruise::clone_set) };
static KRUISE_STATEFUL_SET: Kind = Kind {
    short: Some("asts"),
    ..row(KRUISE, "v1beta1", "StatefulSet", "statefulsets", kruise::stateful_set)
};
/// A patch through v1alpha1 would pass Kruise's conversion, which stores `scaleStrategy` as an annotation
/// too. That annotation would switch the setting on again after its owner has switched it off.
static KRUISE_DAEMON_SET: Kind =
    Kind { short: Some("ads"), ..row(KRUISE, "v1beta1", "DaemonSet", "daemonsets", kruise::daemon_set) };
static KNATIVE_SERVICE: Kind = Kind {
    short: Some("ksvc"),
    ownership: Ownership::Label("serving.knative.dev/service"),
    ..row("serving.knative.dev", "v1", "Service", "services", knative::service)
};
static DEPLOYMENT_CONFIG: Kind = Kind {
    short: Some("dc"),
    ownership: Ownership::Label("deploymentconfig"),
    ..row("apps.openshift.io", "v1", "DeploymentConfig", "deploymentconfigs", openshift::deployment_config)
};

/// The Secrets Store CSI driver's report of what one pod has mounted. It is no workload, but freshen
/// discovers and watches it in the same way.
pub static POD_MOUNT: Kind = row(
    "secrets-store.csi.x-k8s.io",
    "v1",
    "SecretProviderClassPodStatus",
    "secretproviderclasspodstatuses",
    built_in::pod,
);

/// If a kind has rows for several versions, freshen uses the first one that the cluster serves.
static TABLE: [&Kind; 16] = [
    &DEPLOYMENT,
    &STATEFUL_SET,
    &DAEMON_SET,
    &REPLICA_SET,
    &REPLICATION_CONTROLLER,
    &JOB,
    &CRON_JOB,
    &POD,
    &ARGO_ROLLOUT,
    &CLONE_SET,
    &Kind { version: "v1beta1", ..CLONE_SET },
    &KRUISE_STATEFUL_SET,
    &KRUISE_DAEMON_SET,
    &Kind { version: "v1alpha1", ..KRUISE_DAEMON_SET },
    &KNATIVE_SERVICE,
    &DEPLOYMENT_CONFIG,
];

/// The kinds that this process knows: the table, and any rows from the kinds file.
#[derive(Clone, Debug)]
pub struct Kinds(pub Vec<&'static Kind>);

impl Default for Kinds {
    fn default() -> Kinds {
        Kinds(TABLE.to_vec())
    }
}

impl Kinds {
    pub fn iter(&self) -> impl Iterator<Item = &'static Kind> + Clone {
        self.0.iter().copied()
    }

    /// Takes every spelling that kubectl takes: `deploy`, `Deployments`, `deployment.v1.apps`.
    pub fn named(&self, text: &str) -> Option<&'static Kind> {
        let text = text.to_ascii_lowercase();
        self.iter().find(|kind| kind.is_spelt(&text))
    }

    /// The kind of an object in a manifest, in whichever version.
    pub fn of(&self, api_version: &str, kind: &str) -> Option<&'static Kind> {
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        self.iter().find(|row| row.group == group && row.kind == kind)
    }
}

impl Kind {
    /// `text` is in lower case. It may end in the group, with or without the version in front of that.
    pub fn is_spelt(&self, text: &str) -> bool {
        let (name, group) = text.split_once('.').unwrap_or((text, ""));
        let is_short_name = self.short == Some(name);
        if !is_short_name && !self.kind.eq_ignore_ascii_case(name) && self.plural != name {
            return false;
        }
        if group.is_empty() {
            // A plain "service" means Kubernetes' own Service, not Knative's.
            return self.kind != "Service" || is_short_name;
        }
        group == self.group || group == format!("{}.{}", self.version, self.group)
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.to_owned()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    pub fn template<'a>(&self, spec: &'a Value) -> &'a Value {
        self.template.iter().fold(spec, |value, field| &value[field])
    }

    pub fn pod_spec<'a>(&self, spec: &'a Value) -> &'a Value {
        if self.template.is_empty() { spec } else { &self.template(spec)["spec"] }
    }
}

/// Writes the kind as in `deployment/web`. A custom kind has its group too, since some share a built-in kind's name.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind.to_ascii_lowercase())?;
        if self.class == KindClass::Custom { write!(f, ".{}", self.group) } else { Ok(()) }
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Kind) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Kind {}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Kind) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Kind {
    fn cmp(&self, other: &Kind) -> Ordering {
        (self.kind, self.group).cmp(&(other.kind, other.group))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_named_as_kubectl_names_them() {
        let kinds = Kinds::default();
        for (text, expected) in [
            ("deploy", Some("deployment")),
            ("Deployments.v1.apps", Some("deployment")),
            ("statefulset", Some("statefulset")),
            ("statefulsets.apps.kruise.io", Some("statefulset.apps.kruise.io")),
            ("ksvc", Some("service.serving.knative.dev")),
            ("service", None),
            ("deployment.batch", None),
        ] {
            assert_eq!(kinds.named(text).map(ToString::to_string).as_deref(), expected, "{text}");
        }
        assert!(kinds.iter().all(|kind| kinds.named(&kind.to_string()) == Some(kind)));
    }

    #[test]
    fn a_kruise_daemon_set_is_written_in_the_version_that_is_stored() {
        assert_eq!(Kinds::default().named("ads").unwrap().version, "v1beta1");
    }
}
