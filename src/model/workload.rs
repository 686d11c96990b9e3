//! A Deployment, StatefulSet or any other kind of workload, reduced on arrival to what freshen needs.

mod canonical;
pub(super) mod marks;
mod pod_selector;

use std::{fmt, ops::Deref, sync::Arc};

use canonical::canonical;
use marks::MarkLocation;
pub use pod_selector::PodSelector;

use super::{
    Annotations, Digest, Kind, MovedFrom, Object, Placement, Pod, References, ResourceVersion, Rollout, Time,
    annotation, dialect, helm,
    kinds::{self, KindClass},
    object::{text, text_map},
    pod_health::creation_error,
    small_map::tight,
};

/// A workload's namespace, kind and name. Indexes and queues hold many copies, so they share one.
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
    /// The workload is freshen's own operator.
    pub is_freshen: bool,
    /// The workload is part of another, as a ReplicaSet is of a Deployment. Its annotations are only
    /// copies of its owner's.
    pub is_owned: bool,
    /// The Helm release that the workload belongs to.
    pub release: Option<String>,
    /// The annotations that people set. Those that freshen writes have fields of their own.
    pub annotations: Annotations,
    pub template_annotations: Annotations,
    /// Hash of the whole pod template, including the checksum.
    pub template: Digest,
    /// Hash of the pod template without the marks that the operator writes.
    pub unmarked_template: Digest,
    /// Hash of the template's `spec`, which freshen never changes.
    pub pod_spec: Digest,
    /// Earlier releases stored this hash of the `spec` as it is written. For a built-in kind it is the same.
    literal_pod_spec: Digest,
    /// The checksum in the pod template, whether it is an annotation or a label.
    pub checksum: Option<String>,
    mark_location: MarkLocation,
    /// When `kubectl rollout restart` or `freshen restart` last changed the template.
    pub restarted_at: Option<Time>,
    pub approved: Option<String>,
    pub rollback: Option<Digest>,
    pub references: References,
    pub pods: PodSelector,
    pub generation: i64,
    pub placement: Placement,
    pub moved_from: Option<MovedFrom>,
    pub leftovers: Box<[dialect::Leftover]>,
    /// Set on an Argo Rollout with a `workloadRef`: the workload that holds its template, and the
    /// generation of that workload that Argo has observed.
    pub workload_ref: Option<Box<(WorkloadId, i64)>>,
    /// Set by [`WorkloadObject::driven_by`]: the Argo Rollout that runs this workload's template.
    pub argo_rollout: Option<WorkloadId>,
    /// Set by [`WorkloadObject::driven_by`] if this workload runs pods of its own beside those of the
    /// Argo Rollout: the state of its own rollout.
    pub template_holder: Option<Box<Rollout>>,
    pub rollout: Rollout,
    /// Why the controller cannot create a pod, as when a quota is used up.
    pub creation_error: Option<Box<str>>,
}

impl WorkloadObject {
    pub fn reduce(kind: &'static Kind, object: &Object) -> WorkloadObject {
        let metadata = &object.metadata;
        let mut annotations = metadata.annotations.clone();
        annotations.remove(annotation::RECORD);
        annotations.remove(annotation::PROGRESS);
        let release = annotations.remove(helm::RELEASE_NAME);
        let approved = annotations.remove(annotation::APPROVED);
        let rollback = annotations.remove(annotation::ROLLBACK).and_then(|text| text.try_into().ok());

        let template = kind.template(&object.spec);
        let template_labels = text_map(&template["metadata"]["labels"], marks::is_mark);
        let mut template_annotations =
            tight(text_map(&template["metadata"]["annotations"], dialect::is_mentioned));
        let checksum = marks::read_checksum(&template_annotations, &template_labels);
        let moved_from = marks::read_moved_from(&template_annotations, &template_labels);
        template_annotations.remove(annotation::CHECKSUM);
        template_annotations.remove(annotation::MOVED_FROM);
        let literal_pod_spec = Digest::of([template["spec"].to_string()]);
        let (pod_spec, template_metadata) = match kind.class {
            KindClass::Core | KindClass::UsuallyOwned => (literal_pod_spec, template["metadata"].to_string()),
            KindClass::Custom => (
                Digest::of([canonical(&template["spec"]).to_string()]),
                canonical(&template["metadata"]).to_string(),
            ),
        };

        WorkloadObject {
            id: WorkloadId::new(&metadata.namespace, kind, &metadata.name),
            uid: metadata.uid.clone(),
            version: metadata.version,
            deleting: metadata.deletion_timestamp.is_some(),
            is_freshen: metadata.labels.get("app.kubernetes.io/name").is_some_and(|name| name == "freshen"),
            is_owned: is_part_of_another_workload(kind, object),
            release,
            annotations,
            template_annotations,
            template: Digest::of([template_metadata, pod_spec.to_string()]),
            unmarked_template: marks::hash_without_marks(template, pod_spec),
            pod_spec,
            literal_pod_spec,
            checksum,
            mark_location: MarkLocation::new(
                template,
                &template_labels,
                metadata.applies_empty_pod_annotations,
            ),
            restarted_at: marks::read_restarted_at(template),
            approved,
            rollback,
            references: References::of(kind.pod_spec(&object.spec)),
            pods: PodSelector::new(kind, object),
            generation: metadata.generation.unwrap_or_default(),
            placement: Placement::of(&template["spec"]),
            moved_from,
            leftovers: dialect::leftovers(kind, object),
            workload_ref: workload_ref(kind, object).map(Box::new),
            argo_rollout: None,
            template_holder: None,
            rollout: (kind.rollout)(object),
            creation_error: creation_error(object),
        }
    }

    /// Whether a drain has to get the pods off the node. Those of any kind of DaemonSet stay.
    pub fn is_evicted_by_drain(&self) -> bool {
        self.rollout.replacement.has_lasting_pods() && !self.rollout.one_pod_per_node
    }

    /// Whether this is an Argo Rollout, or a workload that has been joined with one.
    pub fn is_argo_rollout(&self) -> bool {
        self.argo_rollout.is_some() || *self.id.kind == kinds::ARGO_ROLLOUT
    }

    /// Whether the pod belongs to a superseded revision, which its controller removes in its own time.
    /// Argo Rollouts waits for `scaleDownDelaySeconds`, and Knative until the revision has been idle.
    pub fn is_retiring(&self, pod: &Pod) -> bool {
        self.rollout.is_promoted && self.rollout.is_outdated(pod)
    }

    /// The checksum for a restart, made from a `token` that is unique to that restart.
    ///
    /// An Argo Rollout can wait at a step for days, and freshen must then know whether the waiting
    /// update is just its own restart or someone's new image. So where the restart is the whole update,
    /// the checksum ends in a hash of the pod spec. A later deploy keeps the checksum but changes the
    /// pod spec, and the two no longer match.
    pub fn new_checksum(&self, token: &str) -> String {
        if self.is_argo_rollout() && (self.rollout.is_promoted || self.update_is_only_a_restart()) {
            return format!("{token}-{}", self.pod_spec);
        }
        token.to_owned()
    }

    /// Whether an Argo Rollout's update changes nothing but the checksum. See [`Self::new_checksum`].
    pub(super) fn update_is_only_a_restart(&self) -> bool {
        let suffix = self.checksum.as_ref().and_then(|checksum| checksum.rsplit_once('-'));
        suffix.is_some_and(|(_, hash)| {
            Digest::try_from(hash.to_owned()).is_ok_and(|hash| self.has_pod_spec(hash))
        })
    }

    /// Whether a stored hash is that of the present pod spec.
    pub fn has_pod_spec(&self, stored: Digest) -> bool {
        stored == self.pod_spec || stored == self.literal_pod_spec
    }

    /// Joins this workload and the Argo Rollout that names it in `workloadRef` into one workload.
    ///
    /// The result keeps this workload's identity, because it has the template, and one patch has to
    /// set both the checksum and the record. The pods and the rollout's state come from Argo.
    pub fn driven_by(&self, argo_rollout: &WorkloadObject) -> WorkloadObject {
        let mut joined = self.clone();
        joined.argo_rollout = Some(argo_rollout.id.clone());
        joined.annotations =
            self.annotations.clone().into_iter().chain(argo_rollout.annotations.clone()).collect();

        joined.pods = argo_rollout.pods.clone();
        if joined.pods.selector.is_empty() {
            // A Rollout without a selector uses that of the referenced workload.
            joined.pods.selector.clone_from(&self.pods.selector);
        }

        joined.rollout = argo_rollout.rollout;
        joined.creation_error.clone_from(&argo_rollout.creation_error);
        let observed_generation = argo_rollout.workload_ref.as_deref().map(|(_, generation)| *generation);
        if observed_generation < Some(self.generation) {
            // Argo's status is about an earlier template.
            joined.rollout.observed = false;
            joined.rollout.controller_failed = false;
        }
        // This workload's `finished` is set only while the operator is restarting it in several steps.
        joined.rollout.finished = self.rollout.finished.or(argo_rollout.rollout.finished);

        // During a migration to Argo, the Deployment keeps running pods. They read the same sources.
        if self.rollout.desired > 0 || self.rollout.total > 0 {
            joined.pods = joined.pods.union(&self.pods);
            joined.template_holder = Some(Box::new(self.rollout));
            if self.rollout.pause.is_none() && !self.rollout.is_complete() {
                joined.rollout.finished = Some(false);
                joined.rollout.controller_in_charge &= !argo_rollout.rollout.is_complete();
            }
        }
        joined
    }
}

fn is_part_of_another_workload(kind: &Kind, object: &Object) -> bool {
    let Some(owner) = object.metadata.controller() else {
        return false;
    };
    // A Deployment that some operator owns is still a workload, but Knative's is part of a Service.
    kind.class == KindClass::UsuallyOwned || owner.api_version.starts_with("serving.knative.dev/")
}

fn workload_ref(kind: &Kind, object: &Object) -> Option<(WorkloadId, i64)> {
    if *kind != kinds::ARGO_ROLLOUT {
        return None;
    }
    let reference = &object.spec["workloadRef"];
    let referenced_kind = match text(&reference["kind"]) {
        "Deployment" => &kinds::DEPLOYMENT,
        "ReplicaSet" => &kinds::REPLICA_SET,
        _ => return None,
    };
    let id = WorkloadId::new(&object.metadata.namespace, referenced_kind, text(&reference["name"]));
    let observed_generation = text(&object.status["workloadObservedGeneration"]).parse().unwrap_or_default();
    Some((id, observed_generation))
}
