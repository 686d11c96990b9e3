//! A Deployment, StatefulSet or any other row of the table of kinds, reduced on arrival.

use std::{fmt, ops::Deref, sync::Arc};

use serde_json::Value;

use super::{
    Annotations, Author, Departure, Digest, Kind, Object, Placement, Progress, References, Rollout, Version,
    dialect, helm,
    kinds::{self, Ownership, Standing},
    object::{items, text, text_map},
    record::Stored,
    small_map::tight,
    written,
};

/// Shared, since every index, queue and timer holds one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadId(Arc<Names>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Names {
    pub namespace: String,
    pub kind: &'static Kind,
    pub name: String,
}

impl WorkloadId {
    pub fn new(namespace: &str, kind: &'static Kind, name: &str) -> WorkloadId {
        WorkloadId(Arc::new(Names { namespace: namespace.into(), kind, name: name.into() }))
    }
}

impl Deref for WorkloadId {
    type Target = Names;

    fn deref(&self) -> &Names {
        &self.0
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub id: WorkloadId,
    pub uid: String,
    pub version: Version,
    pub deleting: bool,
    pub is_freshen: bool,
    /// Another workload controls it, and has copied its own annotations to it.
    pub is_part: bool,
    pub release: Option<String>,
    /// Those that people set; what freshen writes has fields of its own.
    pub annotations: Annotations,
    pub template_annotations: Annotations,
    /// Of the whole template, the checksum included.
    pub template: Digest,
    pub checksum: Option<String>,
    pub record: Stored,
    pub approved: Option<String>,
    pub references: References,
    pub pods: Flock,
    pub progress: Option<Box<Progress>>,
    pub generation: i64,
    pub placement: Placement,
    pub departure: Option<Departure>,
    pub leftovers: Box<[dialect::Leftover]>,
    /// For a Rollout with a `workloadRef`: that workload, and the generation of it that was observed.
    pub borrows: Option<Box<(WorkloadId, i64)>>,
    /// For that workload: the Rollout that runs its template.
    pub driver: Option<WorkloadId>,
    pub rollout: Rollout,
}

/// How to find a workload's pods.
#[derive(Clone, Debug)]
pub struct Flock {
    /// As the API takes it.
    pub selector: String,
    ownership: Ownership,
    /// The UID or the name, as `ownership` asks for.
    owner: String,
}

impl Workload {
    pub fn reduce(kind: &'static Kind, object: &Object) -> Workload {
        let metadata = &object.metadata;
        let template = kind.template(&object.spec);
        let mut annotations = metadata.annotations.clone();
        let record = Stored::read(annotations.remove(written::RECORD).as_deref(), &metadata.uid);
        let progress = annotations
            .remove(written::PROGRESS)
            .and_then(|text| Progress::read(&text, &metadata.uid))
            .map(Box::new);
        let rollout = (kind.rollout)(object);
        let mut template_annotations = text_map(&template["metadata"]["annotations"], dialect::is_mentioned);
        let checksum = template_annotations.remove(written::CHECKSUM);
        Workload {
            id: WorkloadId::new(&metadata.namespace, kind, &metadata.name),
            uid: metadata.uid.clone(),
            version: metadata.version,
            deleting: metadata.deletion_timestamp.is_some(),
            is_freshen: metadata.labels.get("app.kubernetes.io/name").is_some_and(|name| name == "freshen"),
            is_part: metadata.controller().is_some_and(|owner| {
                kind.standing == Standing::Part || owner.api_version.starts_with("serving.knative.dev/")
            }),
            release: annotations.remove(helm::RELEASE_NAME),
            approved: annotations.remove(written::APPROVED),
            annotations,
            placement: Placement::of(&template["spec"]),
            departure: template_annotations
                .remove(written::MOVED_FROM)
                .and_then(|text| Departure::read(&text)),
            template_annotations: tight(template_annotations),
            template: Digest::of([template.to_string()]),
            checksum,
            record,
            references: References::of(kind.pod_spec(&object.spec)),
            pods: Flock::new(kind, object),
            rollout: Rollout {
                finished: if progress.as_ref().is_some_and(|run| run.by == Author::Operator) {
                    Some(false)
                } else {
                    rollout.finished
                },
                ..rollout
            },
            progress,
            generation: metadata.generation.unwrap_or_default(),
            borrows: borrowed(kind, object),
            driver: None,
            leftovers: dialect::leftovers(kind, object),
        }
    }

    /// Whether a drain has to get its pods off the node. Those of any kind of DaemonSet stay.
    pub fn is_drained(&self) -> bool {
        self.rollout.renewal.has_lasting_pods() && self.id.kind.kind != kinds::DAEMON_SET.kind
    }

    /// The two as one workload. It is known by the one that has the template, so that one patch can
    /// still set checksum and record, but its pods and its progress are the Rollout's.
    pub fn driven_by(&self, driver: &Workload) -> Workload {
        let observed = driver.rollout.observed
            && driver.borrows.as_ref().is_some_and(|borrowed| borrowed.1 >= self.generation);
        let pods = Flock {
            selector: [&driver.pods.selector, &self.pods.selector]
                .into_iter()
                .find(|it| !it.is_empty())
                .cloned()
                .unwrap_or_default(),
            ..driver.pods.clone()
        };
        Workload {
            annotations: self.annotations.clone().into_iter().chain(driver.annotations.clone()).collect(),
            rollout: Rollout {
                observed,
                finished: self.rollout.finished.or(driver.rollout.finished),
                ..driver.rollout
            },
            pods,
            driver: Some(driver.id.clone()),
            ..self.clone()
        }
    }
}

fn borrowed(kind: &Kind, Object { metadata, spec, status }: &Object) -> Option<Box<(WorkloadId, i64)>> {
    let reference = spec.get("workloadRef").filter(|_| *kind == kinds::ARGO_ROLLOUT)?;
    let kind =
        [&kinds::DEPLOYMENT, &kinds::REPLICA_SET].into_iter().find(|kind| reference["kind"] == kind.kind)?;
    let id = WorkloadId::new(&metadata.namespace, kind, text(&reference["name"]));
    Some(Box::new((id, text(&status["workloadObservedGeneration"]).parse().unwrap_or_default())))
}

impl Flock {
    fn new(kind: &Kind, Object { metadata, spec, .. }: &Object) -> Flock {
        let (selector, owner) = match kind.ownership {
            Ownership::Direct => (selector(&spec["selector"]), &metadata.uid),
            Ownership::Revision(_) => (selector(&spec["selector"]), &metadata.name),
            Ownership::Label(label) => (format!("{label}={}", metadata.name), &metadata.name),
        };
        Flock { selector, ownership: kind.ownership, owner: owner.clone() }
    }

    pub fn contains(&self, pod: &Object) -> bool {
        let (labels, Some(controller)) = (&pod.metadata.labels, pod.metadata.controller()) else {
            return false;
        };
        match self.ownership {
            Ownership::Direct => controller.uid == self.owner,
            Ownership::Label(label) => labels.get(label) == Some(&self.owner),
            Ownership::Revision(label) => {
                let stem = labels
                    .get(label)
                    .and_then(|revision| controller.name.strip_suffix(revision)?.strip_suffix('-'));
                // Kubernetes shortens the stem of a name that would be too long.
                stem.is_some_and(|stem| {
                    stem == self.owner || controller.name.len() == 253 && self.owner.starts_with(stem)
                })
            }
        }
    }
}

fn selector(selector: &Value) -> String {
    // A ReplicationController's is a plain map of labels.
    let plain = selector.get("matchLabels").is_none() && selector.get("matchExpressions").is_none();
    let labels = text_map(if plain { selector } else { &selector["matchLabels"] }, |_| true)
        .into_iter()
        .map(|(key, value)| format!("{key}={value}"));
    let expressions = items(&selector["matchExpressions"]).iter().map(|expression| {
        let key = text(&expression["key"]);
        let values = items(&expression["values"]).iter().map(text).collect::<Vec<_>>().join(",");
        match text(&expression["operator"]) {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "DoesNotExist" => format!("!{key}"),
            _ => key.to_owned(),
        }
    });
    labels.chain(expressions).collect::<Vec<_>>().join(",")
}
