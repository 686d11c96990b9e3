//! Which watches should be running and how each is doing, and so whether the index is complete.

use std::collections::BTreeMap;

use super::scope::{Namespaces, Subject, Watch, WatchScope};
use crate::{
    cluster::Error,
    model::{Kinds, Reason, SourceKind, kinds},
    state::Workload,
};

pub struct Watches {
    scope: WatchScope,
    /// The custom kinds that the cluster serves.
    served: Kinds,
    nodes: Nodes,
    health: BTreeMap<Watch, Health>,
    last_serial: u64,
    is_ready: bool,
}

/// Nodes are watched only once some workload surges on drain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Nodes {
    NotNeeded,
    Wanted,
    /// A Role cannot allow a watch of nodes.
    Refused,
}

/// One start of a watch. The serial number tells its updates from those of an earlier start.
#[derive(Clone)]
pub struct WatchRun {
    pub watch: Watch,
    pub serial: u64,
}

#[derive(Default)]
pub struct Health {
    serial: u64,
    /// The first list is complete.
    pub is_listed: bool,
    /// The first list has taken longer than other workloads can be made to wait.
    pub is_overdue: bool,
    error: Option<Error>,
}

/// Who is waiting for a watch's first list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AwaitedBy {
    All,
    ThoseThatNeedIt,
    NoOne,
}

impl Health {
    fn is_refused(&self) -> bool {
        matches!(self.error.as_ref().and_then(Error::code), Some(403 | 404))
    }

    fn awaited(&self, subject: Subject) -> AwaitedBy {
        if self.is_listed || subject == Subject::Nodes {
            return AwaitedBy::NoOne;
        }
        if subject.is_essential() {
            return AwaitedBy::All;
        }
        if self.is_refused() {
            return AwaitedBy::NoOne;
        }
        // The stop switch applies to every workload, so nothing is restarted while its state is unknown.
        if subject == Subject::OwnNamespace {
            return AwaitedBy::All;
        }
        let has_failed = self.error.as_ref().is_some_and(|error| error.code().is_some());
        if self.is_overdue || has_failed { AwaitedBy::ThoseThatNeedIt } else { AwaitedBy::All }
    }
}

impl Watches {
    pub fn new(scope: WatchScope) -> Watches {
        Watches {
            scope,
            served: Kinds(Vec::new()),
            nodes: Nodes::NotNeeded,
            health: BTreeMap::new(),
            last_serial: 0,
            is_ready: false,
        }
    }

    pub fn scope(&self) -> &WatchScope {
        &self.scope
    }

    /// Whether the lists that every workload waits for are complete. Nothing is decided before that.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    pub fn set_served(&mut self, served: Kinds) {
        self.served = served;
    }

    /// Returns whether that is news, so that the watches have to be aligned.
    pub fn want_nodes(&mut self) -> bool {
        let is_news = self.nodes == Nodes::NotNeeded;
        if is_news {
            self.nodes = Nodes::Wanted;
        }
        is_news
    }

    /// Gives up on nodes if `error` shows that the operator has only Roles. Returns whether it did.
    pub fn give_up_on_nodes(&mut self, error: &Error) -> bool {
        let has_only_roles =
            error.code() == Some(403) && matches!(self.scope.namespaces, Namespaces::Only(_));
        if has_only_roles {
            self.nodes = Nodes::Refused;
        }
        has_only_roles
    }

    /// Has every watch started again, with a new list.
    pub fn restart_all(&mut self) {
        self.health.clear();
        self.is_ready = false;
    }

    /// Adds the watches that are now wanted, and returns those that no longer are.
    pub fn align(&mut self) -> Vec<Watch> {
        let mut before = std::mem::take(&mut self.health);
        for watch in self.scope.watches(&self.served, self.nodes == Nodes::Wanted) {
            let health = match before.remove_entry(&watch) {
                Some((running, health)) if running.subject.api_version() == watch.subject.api_version() => {
                    health
                }
                _ => {
                    self.last_serial += 1;
                    Health { serial: self.last_serial, ..Health::default() }
                }
            };
            self.health.insert(watch, health);
        }
        before.into_keys().collect()
    }

    pub fn runs(&self) -> Vec<WatchRun> {
        self.health
            .iter()
            .map(|(watch, health)| WatchRun { watch: watch.clone(), serial: health.serial })
            .collect()
    }

    /// `None` if the run has been stopped.
    pub fn health_mut(&mut self, run: &WatchRun) -> Option<&mut Health> {
        self.health.get_mut(&run.watch).filter(|health| health.serial == run.serial)
    }

    pub fn awaited(&self, watch: &Watch) -> AwaitedBy {
        self.health.get(watch).map_or(AwaitedBy::NoOne, |health| health.awaited(watch.subject))
    }

    /// Logs the error unless another watch has the same, since an outage fails every watch alike.
    pub fn set_error(&mut self, run: &WatchRun, error: Error) {
        let subject = run.watch.subject;
        let was_uninstalled =
            error.code() == Some(404) && !subject.is_essential() && subject != Subject::OwnNamespace;
        let is_known = self.health.values().any(|health| health.error.as_ref() == Some(&error));
        if !was_uninstalled && !is_known {
            tracing::warn!("{error}");
        }
        if let Some(health) = self.health_mut(run) {
            health.error = Some(error);
        }
    }

    pub fn clear_error(&mut self, run: &WatchRun) {
        let had_error = self.health_mut(run).is_some_and(|health| health.error.take().is_some());
        if had_error && self.health.values().all(|health| health.error.is_none()) {
            tracing::info!("every watch is working again");
        }
    }

    /// For each resource, whether all of its watches are working.
    pub fn health_by_resource(&self) -> BTreeMap<String, bool> {
        let mut by_resource = BTreeMap::new();
        for (watch, health) in &self.health {
            *by_resource.entry(watch.subject.to_string()).or_insert(true) &=
                health.is_listed && health.error.is_none();
        }
        by_resource
    }

    /// Becomes ready once nothing holds up every workload. Returns whether it just did. Of several
    /// namespaces, one that is refused or does not exist does not keep the others waiting.
    pub fn check_readiness(&mut self) -> bool {
        if self.is_ready {
            return false;
        }
        let is_complete = |namespace| {
            self.of_namespace(namespace)
                .all(|(watch, health)| health.awaited(watch.subject) != AwaitedBy::All)
        };
        let is_refused = |namespace| {
            self.of_namespace(namespace)
                .any(|(watch, health)| watch.subject.is_essential() && health.is_refused())
        };
        let mut is_ready = !self.health.is_empty() && is_complete(None);
        if let Namespaces::Only(names) = &self.scope.namespaces {
            is_ready &= names.iter().any(|name| is_complete(Some(name)));
            is_ready &= names.iter().all(|name| is_complete(Some(name)) || is_refused(Some(name)));
        }
        self.is_ready = is_ready;
        is_ready
    }

    /// Whether every list is complete that a decision on `workload` rests on.
    pub fn have_listed_all_for(&self, workload: &Workload) -> bool {
        let mut watches = self.of_namespace(None).chain(self.of_namespace(Some(&workload.id.namespace)));
        self.is_ready
            && watches.all(|(watch, health)| match health.awaited(watch.subject) {
                AwaitedBy::All => false,
                AwaitedBy::ThoseThatNeedIt => !needs(workload, watch.subject),
                AwaitedBy::NoOne => true,
            })
    }

    fn of_namespace<'a>(
        &'a self,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a Watch, &'a Health)> {
        // Watches are sorted by namespace, and within one, `Namespaces` is the first subject.
        let first = Watch { namespace: namespace.map(str::to_owned), subject: Subject::Namespaces };
        self.health.range(first..).take_while(move |(watch, _)| watch.namespace.as_deref() == namespace)
    }
}

/// Whether a decision on `workload` could be wrong without the list of `subject`.
fn needs(workload: &Workload, subject: Subject) -> bool {
    let uses_csi =
        workload.references.iter().any(|reference| reference.source.kind == SourceKind::ProviderClass);
    // A Deployment that is scaled to zero may only hold the template for an Argo Rollout's pods.
    let may_belong_to_argo = workload.rollout.desired == 0
        && [&kinds::DEPLOYMENT, &kinds::REPLICA_SET].contains(&workload.id.kind);
    // The canary that the workload is held for may be of the kind that has not been listed.
    let hold = workload.record.record().and_then(|record| record.hold.as_ref());
    let awaits_canary =
        hold.is_some_and(|hold| matches!(hold.reason, Reason::Canary | Reason::CanaryRetry | Reason::Halted));

    match subject {
        Subject::Definitions => uses_csi || may_belong_to_argo || awaits_canary,
        Subject::Mounts | Subject::Sources(_) => uses_csi,
        Subject::Workloads(kind) => {
            kind == workload.id.kind || awaits_canary || (may_belong_to_argo && *kind == kinds::ARGO_ROLLOUT)
        }
        Subject::Namespaces | Subject::OwnNamespace => true,
        Subject::Nodes => false,
    }
}
