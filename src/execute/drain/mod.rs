//! The work of `freshen drain`: reading what is on a node, and evicting or surging it.
//!
//! The drain ends wherever `kubectl drain` would. So whenever a surge is refused, gets nowhere or takes
//! too long, the pod is evicted after all. The one exception is a serving pod whose successor could
//! not start, which [`plan_pod_move`] keeps.

mod filters;
mod node_pod;
mod shield;
mod successor;

use std::{collections::BTreeMap, time::Duration};

use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

pub use self::node_pod::{DrainAction, NodePod};
use super::{Eviction, Patch, evict};
use crate::{
    cluster::{Cluster, Collection, Error},
    decide::{DrainedPod, PodMove, SurgeProgress, blocking_budget, failing_successor, plan_pod_move},
    model::{DrainConstraints, Kinds, MovedFrom, Object, Pod, Taints, show_duration},
    state::Workload,
    view::{ClusterSnapshot, Selection, WorkloadReport},
};

/// No pod waits longer than this for a rollout, whatever the timeout.
const MAX_WAIT: Duration = Duration::from_secs(300);

/// The command's flags. Those that kubectl has mean the same here.
#[derive(Default)]
pub struct DrainOptions {
    pub node: String,
    pub pod_selector: Option<String>,
    pub ignore_daemonsets: bool,
    pub delete_emptydir_data: bool,
    pub force: bool,
    /// Evict a serving pod even if its successor could not start.
    pub ignore_holds: bool,
    pub grace_seconds: Option<u32>,
    pub skip_wait_for_delete: Option<Duration>,
    pub timeout: Duration,
}

/// One run of the command. Call [`Drain::plan`], then [`Drain::act`] for each pod, and repeat.
pub struct Drain<'a> {
    cluster: &'a Cluster,
    kinds: Kinds,
    options: DrainOptions,
    began: Instant,
    /// What became of each workload's one surge, by the workload's UID.
    surges: BTreeMap<String, Result<(), Error>>,
    /// By the pod's UID.
    history: BTreeMap<String, PodHistory>,
    /// By namespace. They are kept so that the next plan reads only the sources that have changed.
    snapshots: BTreeMap<String, ClusterSnapshot<'a>>,
}

/// What earlier rounds of this run have shown about a pod.
#[derive(Default)]
struct PodHistory {
    /// When the drain first waited for something else, in place of evicting the pod.
    waiting_since: Option<Instant>,
    /// Why the last round kept the pod, if it did.
    kept: Option<String>,
    /// How the pod's successor has failed. A crashing pod shows that only between its attempts.
    successor_failure: Option<String>,
}

/// What one round has read in a namespace.
struct NamespaceFacts {
    workloads: Vec<WorkloadReport>,
    constraints: Result<DrainConstraints, Error>,
}

impl<'a> Drain<'a> {
    pub fn new(cluster: &'a Cluster, kinds: Kinds, options: DrainOptions) -> Drain<'a> {
        Drain {
            cluster,
            kinds,
            options,
            began: Instant::now(),
            surges: BTreeMap::new(),
            history: BTreeMap::new(),
            snapshots: BTreeMap::new(),
        }
    }

    pub fn has_timed_out(&self) -> bool {
        self.began.elapsed() >= self.options.timeout
    }

    /// How long to sleep between rounds. A long drain polls less often.
    pub fn poll_interval(&self) -> Duration {
        (self.began.elapsed() / 20).clamp(Duration::from_millis(500), Duration::from_secs(5))
    }

    pub async fn cordon(&self) -> Result<(), Error> {
        let cordon = json!({"spec": {"unschedulable": true}});
        let IgnoredAny = self.cluster.patch(&Collection::nodes(), &self.options.node, &cordon).await?;
        Ok(())
    }

    /// The pods that are on the node now, each with its next action. This only reads. A surge shows in
    /// the cluster, so a second run goes on from where the first one stopped.
    pub async fn plan(&mut self) -> Result<Vec<NodePod>, Error> {
        let mut node_pods = Vec::new();
        for (namespace, objects) in self.pods_by_namespace().await? {
            let mut ordinary = Vec::new();
            for object in objects {
                let pod = Pod::reduce(&object);
                match filters::apply(&self.options, &object, &pod, self.cluster.now()) {
                    Some(action) => node_pods.push(NodePod::new(&object, pod, action)),
                    None => ordinary.push((object, pod)),
                }
            }
            if ordinary.is_empty() {
                continue;
            }
            let facts = self.read_namespace(&namespace).await;
            for (object, pod) in ordinary {
                let planned = match &facts {
                    Ok(facts) => self.plan_pod(&object, &pod, facts).await,
                    Err(error) => Err(error.clone()),
                };
                let action = planned.unwrap_or_else(|error| self.plan_without_facts(&pod, &error));
                node_pods.push(NodePod::new(&object, pod, action));
            }
        }
        node_pods.sort_by(|a, b| (&a.namespace, &a.pod.name).cmp(&(&b.namespace, &b.pod.name)));
        Ok(node_pods)
    }

    /// Takes a pod's action. If the API server refuses it for now, this returns why.
    pub async fn act(&mut self, node_pod: &NodePod) -> Result<Option<String>, Error> {
        let NodePod { namespace, pod, action, .. } = node_pod;
        let history = self.history.entry(pod.uid.clone()).or_default();
        history.kept = None;
        match action {
            DrainAction::Evict(_) => {
                if let Eviction::Refused(why) =
                    evict(self.cluster, namespace, pod, self.options.grace_seconds).await?
                {
                    return Ok(Some(why));
                }
            }
            DrainAction::Surge(workload) => {
                history.waiting_since.get_or_insert_with(Instant::now);
                self.surge(workload).await?;
            }
            DrainAction::AwaitRollout | DrainAction::Retry(_) => {
                history.waiting_since.get_or_insert_with(Instant::now);
            }
            DrainAction::Keep(why) => {
                history.kept = Some(why.clone());
                history.waiting_since = None;
            }
            DrainAction::Ignore(_) | DrainAction::NeedsFlag(_) | DrainAction::Terminating => {}
        }
        Ok(None)
    }

    async fn surge(&mut self, workload: &Workload) -> Result<(), Error> {
        // Another pod of the workload has set it rolling in this very round.
        if self.surges.contains_key(&workload.uid) {
            return Ok(());
        }
        let moved_from = MovedFrom::new(self.cluster.now(), [&self.options.node]);
        let outcome = match Patch::surge(workload, &moved_from).send(self.cluster).await {
            Ok(_) => Ok(()),
            // RBAC or an admission policy forbids the patch, so the next round evicts.
            Err(error) if error.is_permanent() => Err(error),
            // The workload has changed since it was read, so the next round decides again.
            Err(error) if error.code() == Some(409) => return Ok(()),
            Err(error) => return Err(error),
        };
        self.surges.insert(workload.uid.clone(), outcome);
        Ok(())
    }

    async fn pods_by_namespace(&self) -> Result<BTreeMap<String, Vec<Object>>, Error> {
        let on_node = Collection::pods()
            .field("spec.nodeName", "=", &self.options.node)
            .labelled(self.options.pod_selector.as_deref());
        let mut pods = BTreeMap::<_, Vec<_>>::new();
        let add = |pod: Object| pods.entry(pod.metadata.namespace.clone()).or_default().push(pod);
        self.cluster.list(&on_node, None, add).await?;
        Ok(pods)
    }

    async fn read_namespace(&mut self, namespace: &str) -> Result<NamespaceFacts, Error> {
        let everything = Selection {
            namespace: Some(namespace.into()),
            targets: Vec::new(),
            labels: None,
            release: None,
            kinds: self.kinds.clone(),
        };
        let workloads = everything.without_pods().read(self.cluster).await?.workloads;
        let snapshot =
            self.snapshots.entry(namespace.into()).or_insert_with(|| ClusterSnapshot::new(self.cluster));
        let workloads = snapshot.look(workloads).await?;
        // Without the right to list budgets or claims, a drain can still evict, and keep pods.
        match self.cluster.drain_constraints(namespace).await {
            Err(error) if !error.is_permanent() => Err(error),
            constraints => Ok(NamespaceFacts { workloads, constraints }),
        }
    }

    async fn plan_pod(
        &mut self,
        object: &Object,
        pod: &Pod,
        facts: &NamespaceFacts,
    ) -> Result<DrainAction, Error> {
        let no_constraints = DrainConstraints::default();
        let mut drained = DrainedPod {
            pod,
            workload: None,
            taints: Taints::CORDON,
            constraints: facts.constraints.as_ref().unwrap_or(&no_constraints),
            successor_risk: None,
            surge: SurgeProgress::NotStarted,
        };
        let owner = facts.workloads.iter().find(|report| {
            report.workload.pods.contains(object) && report.workload.rollout.replacement.has_lasting_pods()
        });
        let Some(owner) = owner else { return Ok(action_for(&drained)) };
        drained.workload = Some(&owner.workload);

        let is_shielded = shield::covers_successor(self.cluster, owner, pod).await?;
        let mut risk = successor::risk(self.cluster, owner, &facts.workloads, is_shielded).await?;
        if !is_shielded {
            risk = risk.map(|risk| shield::explain_risk(owner, risk));
        }
        if is_surging_away(&owner.workload, pod, &self.options.node) {
            let pods = self.cluster.pods(&owner.workload, None).await?;
            drained.surge = SurgeProgress::of_running(&owner.workload, pods.iter(), self.cluster.now());
            let history = self.history.entry(pod.uid.clone()).or_default();
            if let Some(failure) = failing_successor(&owner.workload, pods.iter()) {
                history.successor_failure.get_or_insert(failure);
            }
            risk = risk.or(history.successor_failure.clone());
        } else if let Some(why) = self.surge_refusal(owner, &drained, facts, is_shielded).or(risk.clone()) {
            drained.surge = SurgeProgress::Refused(why);
        } else if self.surges.contains_key(&owner.workload.uid) {
            drained.surge = SurgeProgress::Undone;
        }

        // The new pod may, for one, be waiting for a lock that the old one holds.
        if let Some(limit) = self.exceeded_limit(pod) {
            drained.surge = SurgeProgress::Stalled(format!("its rollout has not replaced it {limit}"));
        }
        if !self.options.ignore_holds {
            drained.successor_risk = risk.as_deref();
        }
        Ok(action_for(&drained))
    }

    /// Why this run must not, or cannot, start a surge of the workload.
    fn surge_refusal(
        &self,
        owner: &WorkloadReport,
        drained: &DrainedPod,
        facts: &NamespaceFacts,
        is_shielded: bool,
    ) -> Option<String> {
        if let Some(Err(error)) = self.surges.get(&owner.workload.uid) {
            return Some(error.to_string());
        }
        if let Err(error) = &facts.constraints {
            return Some(error.to_string());
        }
        // Without a budget the only replica would be evicted, and its successor would get the held change
        // anyway. A surge is the gentler way to the same end.
        if !is_shielded && blocking_budget(drained.pod, drained.constraints).is_some() {
            return successor::held_change(owner).map(str::to_owned);
        }
        None
    }

    /// kubectl reads nothing but pods, so a read that keeps failing does not stop the drain.
    fn plan_without_facts(&self, pod: &Pod, error: &Error) -> DrainAction {
        if let Some(why) = self.history.get(&pod.uid).and_then(|history| history.kept.clone()) {
            return DrainAction::Keep(why);
        }
        if error.is_permanent() || self.exceeded_limit(pod).is_some() {
            return DrainAction::Evict(Some(format!("its workload cannot be checked: {error}")));
        }
        DrainAction::Retry(error.to_string())
    }

    /// Names the limit, if the pod has waited too long. Half of the timeout is left for its eviction.
    fn exceeded_limit(&self, pod: &Pod) -> Option<String> {
        let waiting_since = self.history.get(&pod.uid)?.waiting_since?;
        if waiting_since.elapsed() >= MAX_WAIT {
            return Some(format!("in {}", show_duration(MAX_WAIT)));
        }
        (self.began.elapsed() >= self.options.timeout / 2).then(|| "in half of --timeout".into())
    }
}

/// Whether a surge that is under way is to take the pod off this node.
fn is_surging_away(workload: &Workload, pod: &Pod, node: &str) -> bool {
    let Some(moved_from) = &workload.moved_from else { return false };
    let is_older_than_surge = pod.moved_from.as_ref() != Some(moved_from);
    moved_from.nodes.iter().any(|name| name == node) && is_older_than_surge && !workload.rollout.is_replaced()
}

fn action_for(drained: &DrainedPod) -> DrainAction {
    match plan_pod_move(drained) {
        PodMove::Evict => DrainAction::Evict(None),
        PodMove::Surge => match drained.workload {
            Some(workload) => DrainAction::Surge(Box::new(workload.clone())),
            None => DrainAction::Evict(None),
        },
        PodMove::AwaitRollout => DrainAction::AwaitRollout,
        PodMove::CannotSurge(why) => {
            let stake = match blocking_budget(drained.pod, drained.constraints) {
                Some(name) => format!("the budget {name} allows no eviction, and "),
                None if drained.is_only_replica() => "it is the only replica, and ".into(),
                None => String::new(),
            };
            DrainAction::Evict(Some(format!("{stake}it cannot surge: {why}")))
        }
        PodMove::Keep(why) => DrainAction::Keep(why),
    }
}
