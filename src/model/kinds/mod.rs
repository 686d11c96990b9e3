//! The table of kinds: where each keeps its template, which pods are its own, and how it rolls.

mod file;
mod status;

use std::{cmp::Ordering, fmt};

pub use file::Row;
use serde_json::Value;

use super::{Object, Rollout};

/// How a pod shows that it belongs to a workload. A selector alone can match a stranger's pods.
#[derive(Clone, Copy, Debug)]
pub enum Ownership {
    /// The workload is the pod's controller.
    Direct,
    /// Its controller is named after the workload and the value of this label of the pod.
    Revision(&'static str),
    /// This label, which the workload's controller sets, holds the workload's name.
    Label(&'static str),
}

/// Who serves a kind, and so how sure freshen is of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KindClass {
    /// Kubernetes, and nothing is decided until these are listed.
    Core,
    /// Kubernetes, and mostly as part of another workload. Those with a controller are skipped.
    UsuallyOwned,
    /// A definition, which may come and go.
    Custom,
}

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// As kubectl takes it.
    pub short: Option<&'static str>,
    pub class: KindClass,
    /// The path from `spec` to the pod template. Empty for a Pod, which is its own.
    pub template: &'static [&'static str],
    pub ownership: Ownership,
    pub rollout: fn(&Object) -> Rollout,
}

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

const fn built_in(class: KindClass, short: Option<&'static str>, row: Kind) -> Kind {
    Kind { class, short, ..row }
}

pub static DEPLOYMENT: Kind = Kind {
    ownership: Ownership::Revision("pod-template-hash"),
    ..built_in(
        KindClass::Core,
        Some("deploy"),
        row("apps", "v1", "Deployment", "deployments", status::built_in::deployment),
    )
};
pub static STATEFUL_SET: Kind = built_in(
    KindClass::Core,
    Some("sts"),
    row("apps", "v1", "StatefulSet", "statefulsets", status::built_in::stateful_set),
);
pub static DAEMON_SET: Kind = built_in(
    KindClass::Core,
    Some("ds"),
    row("apps", "v1", "DaemonSet", "daemonsets", status::built_in::daemon_set),
);
pub static REPLICA_SET: Kind = built_in(
    KindClass::UsuallyOwned,
    Some("rs"),
    row("apps", "v1", "ReplicaSet", "replicasets", status::built_in::replica_set),
);
pub static REPLICATION_CONTROLLER: Kind = built_in(
    KindClass::UsuallyOwned,
    Some("rc"),
    row("", "v1", "ReplicationController", "replicationcontrollers", status::built_in::replica_set),
);
pub static JOB: Kind =
    built_in(KindClass::UsuallyOwned, None, row("batch", "v1", "Job", "jobs", status::built_in::job));
/// The labels through which a Job's controller finds its pods.
pub const JOB_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];
pub static CRON_JOB: Kind = Kind {
    template: &["jobTemplate", "spec", "template"],
    ..built_in(
        KindClass::UsuallyOwned,
        Some("cj"),
        row("batch", "v1", "CronJob", "cronjobs", status::built_in::job),
    )
};
pub static POD: Kind = Kind {
    template: &[],
    ..built_in(KindClass::UsuallyOwned, Some("po"), row("", "v1", "Pod", "pods", status::built_in::pod))
};

pub static ARGO_ROLLOUT: Kind = Kind {
    short: Some("ro"),
    ownership: Ownership::Revision("rollouts-pod-template-hash"),
    ..row("argoproj.io", "v1alpha1", "Rollout", "rollouts", status::argo::rollout)
};
const KRUISE: &str = "apps.kruise.io";
static CLONE_SET: Kind = Kind {
    short: Some("clone"),
    ..row(KRUISE, "v1alpha1", "CloneSet", "clonesets", status::kruise::clone_set)
};
static KRUISE_STATEFUL_SET: Kind = Kind {
    short: Some("asts"),
    ..row(KRUISE, "v1beta1", "StatefulSet", "statefulsets", status::kruise::stateful_set)
};
static KRUISE_DAEMON_SET: Kind = Kind {
    short: Some("ads"),
    ..row(KRUISE, "v1alpha1", "DaemonSet", "daemonsets", status::kruise::daemon_set)
};
static KNATIVE_SERVICE: Kind = Kind {
    short: Some("ksvc"),
    ownership: Ownership::Label("serving.knative.dev/service"),
    ..row("serving.knative.dev", "v1", "Service", "services", status::knative::service)
};
static DEPLOYMENT_CONFIG: Kind = Kind {
    short: Some("dc"),
    ownership: Ownership::Label("deploymentconfig"),
    ..row(
        "apps.openshift.io",
        "v1",
        "DeploymentConfig",
        "deploymentconfigs",
        status::openshift::deployment_config,
    )
};

/// No workload, but discovered and watched like one.
pub static POD_MOUNT: Kind = row(
    "secrets-store.csi.x-k8s.io",
    "v1",
    "SecretProviderClassPodStatus",
    "secretproviderclasspodstatuses",
    status::built_in::pod,
);

/// Of the rows for one kind, the first that the cluster serves counts.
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
    &Kind { version: "v1beta1", ..KRUISE_DAEMON_SET },
    &KNATIVE_SERVICE,
    &DEPLOYMENT_CONFIG,
];

/// The kinds that one run of freshen knows.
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
        let (name, group) = text.split_once('.').unwrap_or((&text, ""));
        self.iter().find(|kind| {
            let in_group = match group {
                // Nobody means Knative's by a plain "service".
                "" => kind.kind != "Service" || kind.short == Some(name),
                group => group == kind.group || group == format!("{}.{}", kind.version, kind.group),
            };
            in_group
                && (kind.kind.eq_ignore_ascii_case(name) || kind.plural == name || kind.short == Some(name))
        })
    }

    /// The kind of an object in a manifest, in whichever version.
    pub fn of(&self, api_version: &str, kind: &str) -> Option<&'static Kind> {
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        self.iter().find(|row| row.group == group && row.kind == kind)
    }
}

impl Kind {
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

/// As in `deployment/web`. A custom kind has its group too, since some share a built-in kind's name.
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
}
