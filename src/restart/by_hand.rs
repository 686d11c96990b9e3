//! A restart that a person or a program asks for, with no operator and no opt-in.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Run, Step, template::renewing};
use crate::{
    cluster::{Backoff, Cluster, Error, now},
    decide::{Move, evicting, job_name},
    facts::{Selection, Target},
    model::{
        Annotations, Author, Brake, Cohort, Kinds, Method, Pod, Progress, Renewal, Scope, Task, Workload,
        show_duration,
    },
};

/// kubectl's own, so that to the operator and to GitOps tools this is an ordinary restart.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// A rollout that was left to finish by itself longer ago than this is not the one that is meant.
const FORGOTTEN: Duration = Duration::from_secs(3600);

/// How [`restart`] goes about it. Start from the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RestartOptions {
    /// The pause between one pod's successor being Ready and the next eviction. None by default.
    pub update_period: Duration,
    /// How often to look at the pods. Every second by default.
    pub poll_interval: Duration,
    /// How long the whole restart may take. Ten minutes by default.
    pub timeout: Duration,
}

impl Default for RestartOptions {
    fn default() -> RestartOptions {
        RestartOptions {
            update_period: Duration::ZERO,
            poll_interval: Duration::from_secs(1),
            timeout: Duration::from_secs(600),
        }
    }
}

/// Something that happened during a [`restart`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RestartEvent {
    /// An earlier run was interrupted, and this one carries it on.
    Resumed,
    /// The replica count was set to this.
    Scaled(u32),
    /// The pod of this name is going.
    PodRemoved(String),
    /// The new pod of this name is Ready.
    PodReady(String),
    /// The Job of this name was created.
    JobCreated(String),
    /// It has to wait for this reason, such as a disruption budget.
    Blocked(String),
}

impl std::fmt::Display for RestartEvent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            RestartEvent::Resumed => write!(f, "resuming an interrupted restart"),
            RestartEvent::Scaled(replicas) => write!(f, "scaled to {replicas}"),
            RestartEvent::PodRemoved(name) => write!(f, "pod/{name} is being replaced"),
            RestartEvent::PodReady(name) => write!(f, "pod/{name} is Ready"),
            RestartEvent::JobCreated(name) => write!(f, "job/{name} created"),
            RestartEvent::Blocked(reason) => write!(f, "waiting: {reason}"),
        }
    }
}

/// Why a [`restart`] did not finish. Its text names the workload and the next step.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RestartError(String);

impl From<Error> for RestartError {
    fn from(error: Error) -> RestartError {
        RestartError(error.to_string())
    }
}

/// Restarts one workload in the way that is proper to its kind, and returns when its pods are replaced.
///
/// `target` is `KIND/NAME`, as kubectl takes it. A kind that rolls by itself gets a new template.
/// ReplicationControllers, ReplicaSets and OnDelete workloads are evicted pod by pod, keeping to their
/// disruption budgets. Progress is kept on the workload: if the future is dropped, a second call resumes.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let mut options = freshen::RestartOptions::default();
/// options.update_period = std::time::Duration::from_secs(10);
/// let config = kube::Config::infer().await?;
/// freshen::restart(config, "shop", "rc/web", &options, |event| println!("{event}")).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If the workload does not exist or cannot be restarted, if a new pod does not become Ready, or at
/// the timeout. The remaining pods are left serving, and the replica count is put back.
pub async fn restart(
    config: kube::Config,
    namespace: &str,
    target: &str,
    options: &RestartOptions,
    on_event: impl FnMut(RestartEvent),
) -> Result<(), RestartError> {
    let cluster = Cluster::new(config).map_err(RestartError)?;
    let kinds = Kinds::default();
    let named = target
        .split_once('/')
        .and_then(|(kind, name)| Some(Target::Workload(kinds.named(kind)?, name.into())));
    let targets =
        vec![named.ok_or_else(|| RestartError(format!("{target:?} is not KIND/NAME of a workload")))?];
    let selection =
        Selection { namespace: Some(namespace.into()), targets, labels: None, release: None, kinds };
    let workload = selection
        .read(&cluster)
        .await?
        .workloads
        .pop()
        .ok_or_else(|| RestartError(format!("{target} does not exist")))?;
    ByHand::new(&cluster, &workload, &cluster.namespace_annotations(namespace).await?)
        .map_err(RestartError)?
        .run(options, on_event)
        .await
}

pub struct ByHand<'a> {
    cluster: &'a Cluster,
    workload: &'a Workload,
    pub method: Method,
}

impl<'a> ByHand<'a> {
    /// Or why the workload is left alone.
    pub fn new(
        cluster: &'a Cluster,
        workload: &'a Workload,
        namespace: &Annotations,
    ) -> Result<ByHand<'a>, String> {
        let why = match (
            Method::of(workload, &Scope::recorded_policy(workload, namespace)),
            workload.rollout.brake,
        ) {
            _ if workload.rollout.renewal == Renewal::Never => {
                "it is a bare Pod, which nothing would replace"
            }
            _ if workload.is_part => "it belongs to another workload; restart that one",
            (None, _) => {
                "its next pod reads the current values; freshen.dev/strategy: rerun would run it again"
            }
            (Some(Method::Template | Method::Rerun), Some(Brake::Paused)) => {
                "it is paused or suspended; resume it first"
            }
            (Some(Method::Template), Some(Brake::Pinned)) => "it names a revision; deploy a new one instead",
            (Some(method), _) => return Ok(ByHand { cluster, workload, method }),
        };
        Err(format!("{} is left alone: {why}", workload.id))
    }

    async fn read(&self) -> Result<Run<'a>, Error> {
        Run::read(self.cluster, &self.workload.id, self.workload.driver.as_ref()).await
    }

    pub async fn run(
        &self,
        options: &RestartOptions,
        on_event: impl FnMut(RestartEvent),
    ) -> Result<(), RestartError> {
        let (id, deadline) =
            (&self.workload.id, Instant::now() + options.timeout.min(Duration::from_secs(u32::MAX.into())));
        let mut account = Account {
            on_event,
            earlier: None,
            remaining: BTreeMap::new(),
            ready: BTreeSet::new(),
            rested: true,
            waiting_for: "its first step".into(),
        };
        let mut backoff = Backoff::default();
        loop {
            let late = Instant::now() >= deadline;
            let pause = match self.advance(&mut account, options, deadline).await {
                Ok(Step::Done) => return Ok(()),
                Ok(Step::Failed(cause)) => {
                    return Err(RestartError(format!(
                        "{id} was stopped, as {cause}; its other pods go on serving, and running this again resumes"
                    )));
                }
                Ok(Step::Waiting(_) | Step::Blocked(_)) => options.poll_interval,
                Ok(_) => Duration::ZERO,
                Err(error) if error.is_lasting() || late && backoff.failures > 3 => {
                    return Err(RestartError(format!("{id}: {error}")));
                }
                Err(error) => {
                    sleep(
                        backoff
                            .fail(error.retry_after())
                            .min(options.poll_interval.max(Duration::from_secs(2))),
                    )
                    .await;
                    continue;
                }
            };
            backoff = Backoff::default();
            sleep(pause.min(deadline.saturating_duration_since(Instant::now()))).await;
        }
    }

    async fn advance(
        &self,
        account: &mut Account<impl FnMut(RestartEvent)>,
        options: &RestartOptions,
        deadline: Instant,
    ) -> Result<Step, Error> {
        let late = Instant::now() >= deadline;
        let run = self.read().await?;
        if account.earlier.is_none() {
            return self.begin(&run, account).await;
        }
        account.tell_of_pods(&run);
        let progress = run.workload.progress.as_deref();
        let timed_out = format!(
            "it timed out after {}, waiting for {}",
            show_duration(options.timeout),
            account.waiting_for
        );
        let out_of_time = late && !run.is_finishing();
        let step = match progress.map(|progress| (&progress.task, &progress.failure)) {
            Some((Task::Evict { .. }, None)) if out_of_time => run.fail(timed_out).await?,
            // Its pods are well, so it would resume, only to time out again.
            Some((_, Some(cause))) if out_of_time && matches!(run.upcoming(), Some(Move::Resume)) => {
                Step::Failed(cause.clone())
            }
            _ if matches!(run.upcoming(), Some(Move::Evict(..)))
                && !std::mem::replace(&mut account.rested, true) =>
            {
                account.waiting_for = "the update period to pass".into();
                sleep(options.update_period.min(deadline.saturating_duration_since(Instant::now()))).await;
                Step::Moved
            }
            // What was asked of a controller is followed to its end as well.
            None if !self.method.evicts() && !run.workload.rollout.is_complete() && !account.is_awaited() => {
                match run.workload.rollout.stalled {
                    true => Step::Failed(crate::model::Rollout::STALLED.into()),
                    false => Step::Waiting("its rollout".into()),
                }
            }
            Some((Task::RestartAt { .. } | Task::Instantiate { .. }, _)) => {
                run.step(Duration::MAX).await.map(|_| Step::Moved)?
            }
            _ => run.step(Duration::MAX).await?,
        };
        account.tell_of(&step);
        Ok(match step {
            Step::Waiting(_) | Step::Blocked(_) if late && !self.method.evicts() => {
                run.abort().await?;
                Step::Failed(format!(
                    "it timed out after {}, waiting for {}",
                    show_duration(options.timeout),
                    account.waiting_for
                ))
            }
            step => step,
        })
    }

    async fn begin(
        &self,
        run: &Run<'_>,
        account: &mut Account<impl FnMut(RestartEvent)>,
    ) -> Result<Step, Error> {
        let (workload, now) = (&run.workload, now());
        let present = Cohort::of(run.pods.iter().filter(|pod| !pod.leaving));
        let interrupted = workload.progress.as_deref().filter(|progress| match &progress.task {
            // A successor that failed has to go too, and what was mended for it is needed by every pod.
            Task::Evict { pods, .. } => {
                let failed = |pod: &Pod| !pod.leaving && !pods.contains(pod) && pod.ready_since.is_none();
                progress.failure.is_none() || !run.pods.iter().any(failed)
            }
            _ => now.since(progress.since) < FORGOTTEN,
        });
        let progress = match interrupted {
            Some(progress) => {
                let mut resumed = progress.clone();
                if resumed.failure.take().is_some() {
                    resumed.since = now;
                    run.write(Some(resumed.clone()), json!({})).await?;
                }
                (account.on_event)(RestartEvent::Resumed);
                resumed
            }
            None => {
                let stamp = jiff::Timestamp::from(now).to_string();
                let patch = if self.method == Method::Template {
                    renewing(workload, RESTARTED_AT, &stamp, Some(&run.raw))
                } else {
                    json!({})
                };
                let task = match self.method {
                    Method::Template if workload.rollout.renewal == Renewal::Instantiate => {
                        Task::Instantiate { after: None }
                    }
                    Method::Template => Task::Await { pods: present.clone() },
                    Method::Evict | Method::EvictOnRequest => evicting(workload, present.clone()),
                    Method::RestartAt => Task::RestartAt { at: now },
                    Method::Rerun => Task::Rerun { job: job_name(workload, &stamp) },
                };
                let by = workload.progress.as_ref().map_or(Author::Command, |superseded| superseded.by);
                let progress = Progress::new(&workload.uid, by, task, now);
                run.write(Some(progress.clone()), patch).await?;
                progress
            }
        };
        account.earlier = Some(match progress.task {
            Task::Await { pods } => (pods, true),
            Task::Evict { pods, .. } => (pods, false),
            _ => (present, false),
        });
        account.tell_of_pods(run);
        Ok(Step::Moved)
    }

    /// Ends an interrupted run where it is. Returns whether there was one.
    pub async fn abort(cluster: &Cluster, workload: &Workload) -> Result<bool, Error> {
        let mut backoff = Backoff::default();
        while workload.progress.is_some() {
            match async { Run::read(cluster, &workload.id, None).await?.abort().await }.await {
                Ok(Step::Done) => return Ok(true),
                Ok(_) => {}
                Err(error) if error.is_lasting() || backoff.failures > 5 => return Err(error),
                Err(error) => sleep(backoff.fail(error.retry_after())).await,
            }
        }
        Ok(false)
    }
}

/// What the caller has been told so far.
struct Account<F> {
    on_event: F,
    /// The pods to be replaced, and whether the progress itself waits for the rollout.
    earlier: Option<(Cohort, bool)>,
    /// The names of those that were still there at the last look, by UID.
    remaining: BTreeMap<String, String>,
    /// The UIDs of the new pods that have been Ready.
    ready: BTreeSet<String>,
    rested: bool,
    waiting_for: String,
}

impl<F: FnMut(RestartEvent)> Account<F> {
    fn is_awaited(&self) -> bool {
        self.earlier.as_ref().is_some_and(|(_, awaited)| *awaited)
    }

    fn tell_of_pods(&mut self, run: &Run) {
        let Some((earlier, _)) = &self.earlier else { return };
        let (old, new): (Vec<_>, Vec<_>) =
            run.pods.iter().filter(|pod| !pod.leaving).partition(|pod| earlier.contains(pod));
        let before = std::mem::replace(
            &mut self.remaining,
            old.iter().map(|pod| (pod.uid.clone(), pod.name.clone())).collect(),
        );
        let gone = before
            .into_iter()
            .filter(|(uid, _)| !self.remaining.contains_key(uid))
            .map(|(_, name)| RestartEvent::PodRemoved(name));
        let ready =
            new.into_iter().filter(|pod| pod.ready_since.is_some() && self.ready.insert(pod.uid.clone()));
        gone.chain(ready.map(|pod| RestartEvent::PodReady(pod.name.clone()))).for_each(&mut self.on_event);
    }

    fn tell_of(&mut self, step: &Step) {
        match step {
            Step::Scaled(replicas) => (self.on_event)(RestartEvent::Scaled(*replicas)),
            Step::Created(job) => (self.on_event)(RestartEvent::JobCreated(job.clone())),
            Step::Evicted(_) => self.rested = false,
            Step::Waiting(what) => self.waiting_for.clone_from(what),
            Step::Blocked(reason) if self.waiting_for != format!("this to pass: {reason}") => {
                self.waiting_for = format!("this to pass: {reason}");
                (self.on_event)(RestartEvent::Blocked(reason.clone()));
            }
            _ => {}
        }
    }
}
