//! A Deployment, StatefulSet or any other row of the table of kinds, reduced on arrival.

use std::{fmt, ops::Deref, sync::Arc};

use serde_json::Value;

use super::{
    Annotations, Digest, Kind, MovedFrom, Object, Placement, References, ResourceVersion, Rollout,
    annotation, dialect, helm,
    kinds::{self, KindClass, Ownership},
    object::{items, text, text_map},
    small_map::tight,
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
pub struct WorkloadObject {
    pub id: WorkloadId,
    pub uid: String,
    pub version: ResourceVersion,
    pub deleting: bool,
    pub is_freshen: bool,
    /// Another workload controls it, and has copied its own annotations to it.
    pub is_owned: bool,
    pub release: Option<String>,
    /// Those that people set; what freshen writes has fields of its own.
    pub annotations: Annotations,
    pub template_annotations: Annotations,
    /// Of the whole template, the checksum included.
    pub template: Digest,
    pub checksum: Option<String>,
    pub approved: Option<String>,
    pub references: References,
    pub pods: PodSelector,
    pub generation: i64,
    pub placement: Placement,
    pub moved_from: Option<MovedFrom>,
    pub leftovers: Box<[dialect::Leftover]>,
    /// For a Rollout with a `workloadRef`: that workload, and the generation of it that was observed.
    pub workload_ref: Option<Box<(WorkloadId, i64)>>,
    /// For that workload: the Rollout that runs its template.
    pub argo_rollout: Option<WorkloadId>,
    pub rollout: Rollout,
}

/// How to find a workload's pods.
#[derive(Clone, Debug)]
pub struct PodSelector {
    /// As the API takes it.
    pub selector: String,
    ownership: Ownership,
    /// The UID or the name, as `ownership` asks for.
    owner: String,
}

impl WorkloadObject {
    pub fn reduce(kind: &'static Kind, object: &Object) -> WorkloadObject {
        let metadata = &object.metadata;
        let template = kind.template(&object.spec);
        let mut annotations = metadata.annotations.clone();
        annotations.remove(annotation::RECORD);
        annotations.remove(annotation::PROGRESS);
        let mut template_annotations = text_map(&template["metadata"]["annotations"], dialect::is_mentioned);
        let checksum = template_annotations.remove(annotation::CHECKSUM);
        WorkloadObject {
            id: WorkloadId::new(&metadata.namespace, kind, &metadata.name),
            uid: metadata.uid.clone(),
            version: metadata.version,
            deleting: metadata.deletion_timestamp.is_some(),
            is_freshen: metadata.labels.get("app.kubernetes.io/name").is_some_and(|name| name == "freshen"),
            is_owned: metadata.controller().is_some_and(|owner| {
                kind.class == KindClass::UsuallyOwned || owner.api_version.starts_with("serving.knative.dev/")
            }),
            release: annotations.remove(helm::RELEASE_NAME),
            approved: annotations.remove(annotation::APPROVED),
            annotations,
            placement: Placement::of(&template["spec"]),
            moved_from: template_annotations
                .remove(annotation::MOVED_FROM)
                .and_then(|text| MovedFrom::read(&text)),
            template_annotations: tight(template_annotations),
            template: Digest::of([template.to_string()]),
            checksum,
            references: References::of(kind.pod_spec(&object.spec)),
            pods: PodSelector::new(kind, object),
            rollout: (kind.rollout)(object),
            generation: metadata.generation.unwrap_or_default(),
            workload_ref: borrowed(kind, object),
            argo_rollout: None,
            leftovers: dialect::leftovers(kind, object),
        }
    }

    /// Whether a drain has to get its pods off the node. Those of any kind of DaemonSet stay.
    pub fn is_evicted_by_drain(&self) -> bool {
        self.rollout.replacement.has_lasting_pods() && self.id.kind.kind != kinds::DAEMON_SET.kind
    }

    /// Whether the pod belongs to a superseded revision, which its controller removes in its own time.
    pub fn is_retiring(&self, _pod: &super::Pod) -> bool {
        false
    }

    /// The two as one workload. It is known by the one that has the template, so that one patch can
    /// still set checksum and record, but its pods and its progress are the Rollout's.
    pub fn driven_by(&self, argo_rollout: &WorkloadObject) -> WorkloadObject {
        let observed = argo_rollout.rollout.observed
            && argo_rollout.workload_ref.as_ref().is_some_and(|borrowed| borrowed.1 >= self.generation);
        let pods = PodSelector {
            selector: [&argo_rollout.pods.selector, &self.pods.selector]
                .into_iter()
                .find(|it| !it.is_empty())
                .cloned()
                .unwrap_or_default(),
            ..argo_rollout.pods.clone()
        };
        WorkloadObject {
            annotations: self
                .annotations
                .clone()
                .into_iter()
                .chain(argo_rollout.annotations.clone())
                .collect(),
            rollout: Rollout {
                observed,
                finished: self.rollout.finished.or(argo_rollout.rollout.finished),
                ..argo_rollout.rollout
            },
            pods,
            argo_rollout: Some(argo_rollout.id.clone()),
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

impl PodSelector {
    fn new(kind: &Kind, Object { metadata, spec, .. }: &Object) -> PodSelector {
        let (selector, owner) = match kind.ownership {
            Ownership::Direct => (selector(&spec["selector"]), &metadata.uid),
            Ownership::Revision(_) => (selector(&spec["selector"]), &metadata.name),
            Ownership::Label(label) => (format!("{label}={}", metadata.name), &metadata.name),
        };
        PodSelector { selector, ownership: kind.ownership, owner: owner.clone() }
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
