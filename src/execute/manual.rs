//! A restart that a person or a program asks for. It needs no operator and no opt-in.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    RestartError, RestartEvent, RestartOptions, Run, Step, progress_reporter::ProgressReporter, restart_at,
};
use crate::{
    cluster::{Backoff, Cluster, Error},
    decide::{Move, Plan},
    model::{
        Annotations, PauseReason, Pod, PodReplacement, PodSet, RestartMethod, Time, WorkloadId, show_duration,
    },
    state::{Author, Extra, Progress, Task, Workload},
};

/// An interrupted run with no old pod left is resumed only if it is younger than this. Whoever runs
/// the command a day later wants a new restart.
const MAX_RESUME_AGE: Duration = Duration::from_secs(3600);
/// A timeout is cut to this, so that adding it to an `Instant` cannot overflow.
const MAX_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);
/// Once the time is up, a failing request is still retried this often, to put the replica count back.
const MAX_LATE_RETRIES: u32 = 3;
const MAX_ABORT_RETRIES: u32 = 5;
const ENDED_BY_ANOTHER: &str = "someone else ended the restart";

pub struct ManualRestart<'a> {
    cluster: &'a Cluster,
    workload: &'a Workload,
    pub method: RestartMethod,
}

/// Why a workload is not restarted.
#[derive(Debug, thiserror::Error)]
pub enum LeftAlone {
    /// No restart would do anything for the workload. This is not an error.
    #[error("{0} is left alone: {1}")]
    Needless(WorkloadId, &'static str),
    /// The pods stay as they are, which is not what was asked for.
    #[error("{0} is left alone: {1}")]
    Refused(WorkloadId, &'static str),
}

/// The old pods that a successful restart has left.
#[derive(Default)]
pub struct RemainingPods {
    /// The workload's partition keeps these.
    pub kept: Vec<Pod>,
    /// A sentence for each pod that could not be replaced because its node is dead.
    pub on_dead_nodes: Vec<String>,
}

impl RemainingPods {
    fn of(run: &Run, old_pods: &PodSet) -> RemainingPods {
        let mut remaining = RemainingPods::default();
        for pod in &run.pods {
            if let Some(message) = pod.dead_node_message(run.cluster.now()) {
                remaining.on_dead_nodes.push(message);
            } else if !pod.terminating && old_pods.contains(pod) {
                remaining.kept.push(pod.clone());
            }
        }
        remaining
    }
}

impl<'a> ManualRestart<'a> {
    pub fn new(
        cluster: &'a Cluster,
        workload: &'a Workload,
        namespace: &Annotations,
    ) -> Result<ManualRestart<'a>, LeftAlone> {
        let needless = |reason| Err(LeftAlone::Needless(workload.id.clone(), reason));
        let refused = |reason| Err(LeftAlone::Refused(workload.id.clone(), reason));
        let rollout = workload.rollout;

        if workload.is_owned {
            let reason = "its controller is another workload; restart that controller";
            let is_a_job = rollout.replacement == PodReplacement::NextRun;
            return if is_a_job { needless(reason) } else { refused(reason) };
        }
        if rollout.replacement == PodReplacement::Never {
            return needless("it is a bare Pod, which nothing would replace");
        }
        let Some(method) = RestartMethod::of(workload, &workload.recorded_policy(namespace)) else {
            return needless(
                "its next pod reads the current values; freshen.dev/strategy: rerun would run it again",
            );
        };
        match (method, rollout.pause) {
            (RestartMethod::Template | RestartMethod::Rerun, Some(PauseReason::Paused)) => {
                refused("it is paused or suspended; resume it first")
            }
            (RestartMethod::Template, Some(PauseReason::Pinned)) => {
                refused("it names a revision; deploy a new one instead")
            }
            _ => Ok(ManualRestart { cluster, workload, method }),
        }
    }

    /// Restarts the workload, or resumes an interrupted restart, and returns once the old pods are gone.
    pub async fn run(
        &self,
        options: &RestartOptions,
        on_event: impl FnMut(RestartEvent),
    ) -> Result<RemainingPods, RestartError> {
        let id = &self.workload.id;
        let mut attempt = Attempt {
            restart: self,
            options,
            deadline: Instant::now() + options.timeout.min(MAX_TIMEOUT),
            reporter: ProgressReporter::new(on_event),
            started: None,
            progress: None,
            must_pause: false,
            remaining: RemainingPods::default(),
        };
        let mut backoff = Backoff::default();
        loop {
            let is_late = attempt.time_left().is_zero();
            match attempt.advance().await {
                Ok(Step::Done | Step::Created(_)) => return Ok(attempt.remaining),
                Ok(Step::Failed(cause)) => return Err(attempt.failure(&cause)),
                Ok(Step::Waiting(_) | Step::Blocked(_)) => {
                    sleep(options.poll_interval.min(attempt.time_left())).await;
                }
                Ok(Step::Moved | Step::Scaled(_) | Step::Evicted(_)) => {}
                Err(error) => {
                    if error.is_permanent() || (is_late && backoff.failures > MAX_LATE_RETRIES) {
                        return Err(RestartError(format!("{id}: {error}")));
                    }
                    let longest_pause = options.poll_interval.max(Duration::from_secs(2));
                    sleep(backoff.fail(error.retry_after()).min(longest_pause)).await;
                    continue;
                }
            }
            backoff = Backoff::default();
        }
    }

    /// Ends an interrupted run where it is. Returns whether there was one.
    pub async fn abort(cluster: &Cluster, workload: &Workload) -> Result<bool, Error> {
        if workload.progress.is_none() {
            return Ok(false);
        }
        let mut backoff = Backoff::default();
        loop {
            let step = async { Run::read(cluster, &workload.id, None).await?.abort().await };
            match step.await {
                Ok(Step::Done) => return Ok(true),
                Ok(_) => {}
                Err(error) if error.is_permanent() || backoff.failures > MAX_ABORT_RETRIES => {
                    return Err(error);
                }
                Err(error) => sleep(backoff.fail(error.retry_after())).await,
            }
        }
    }
}

/// One call of [`ManualRestart::run`].
struct Attempt<'a, F> {
    restart: &'a ManualRestart<'a>,
    options: &'a RestartOptions,
    deadline: Instant,
    reporter: ProgressReporter<F>,
    started: Option<Started>,
    /// The progress after the last step, in case the workload's owner removes the annotation.
    progress: Option<Progress>,
    /// A pod has been evicted, and the update period has not been waited out since.
    must_pause: bool,
    /// Filled in by the last step.
    remaining: RemainingPods,
}

#[derive(Clone)]
struct Started {
    at: Time,
    old_pods: PodSet,
}

impl<F: FnMut(RestartEvent)> Attempt<'_, F> {
    async fn advance(&mut self) -> Result<Step, Error> {
        let ManualRestart { cluster, workload, .. } = self.restart;
        let is_late = self.time_left().is_zero();
        let run = Run::read(cluster, &workload.id, workload.argo_rollout.as_ref()).await?;
        let mut run = run.with_remembered(self.progress.clone());
        let step = match self.started.clone() {
            None => self.begin(&mut run).await,
            Some(started) => self.go_on(&mut run, started, is_late).await,
        };
        if self.started.is_some() {
            self.progress = run.last_progress();
        }
        step
    }

    /// Begins a restart, unless there is an interrupted one to resume.
    async fn begin(&mut self, run: &mut Run<'_>) -> Result<Step, Error> {
        let now = run.cluster.now();
        let present_pods = PodSet::of(run.pods.iter().filter(|pod| !pod.terminating));
        let progress = match run.last_progress() {
            Some(mut interrupted) if self.can_resume(run, &interrupted, now) => {
                if interrupted.failure.take().is_some() {
                    interrupted.since = now;
                    run.save(interrupted.clone()).await?;
                }
                self.reporter.report(RestartEvent::Resumed);
                interrupted
            }
            _ => self.start_anew(run, present_pods.clone(), now).await?,
        };
        let old_pods = match progress.task {
            Task::Await { pods } | Task::Evict { pods, .. } => pods,
            Task::RestartAt { at } => restart_at::old_pods(at),
            Task::Instantiate { .. } | Task::Rerun { .. } => present_pods,
        };
        self.reporter.report_pods(&old_pods, &run.pods);
        self.started = Some(Started { at: progress.since, old_pods });
        Ok(Step::Moved)
    }

    async fn start_anew(&self, run: &mut Run<'_>, old_pods: PodSet, now: Time) -> Result<Progress, Error> {
        let workload = &run.workload;
        let token = jiff::Timestamp::from(now).as_millisecond().to_string();
        let plan = Plan::new(workload, self.restart.method, &token, old_pods.clone(), now);
        let patch = match plan {
            // The checksum is the operator's. The command restarts as `kubectl rollout restart` does.
            Plan::Template { .. } => workload.restarted_at_patch(now),
            Plan::Evict { .. } | Plan::RestartAt { .. } | Plan::Rerun { .. } | Plan::Reload { .. } => {
                json!({})
            }
        };
        let progress = match plan.task(workload) {
            // If this run supersedes one of the operator's, the operator has to go on following it.
            Some(task) => {
                let author = workload.progress.as_ref().map_or(Author::Command, |superseded| superseded.by);
                Progress::new(&workload.uid, author, task, now)
            }
            // A workload never looks complete while the operator has a run, so this one is never its.
            None => Progress::new(&workload.uid, Author::Command, Task::Await { pods: old_pods }, now),
        };
        run.write(Some(progress.clone()), patch).await?;
        Ok(progress)
    }

    /// Whether an earlier run still has work left. Finishing one that has none would restart nothing.
    fn can_resume(&self, run: &Run, progress: &Progress, now: Time) -> bool {
        let rollout = run.workload.rollout;
        let is_recent = now.since(progress.since) < MAX_RESUME_AGE;
        let old_pods = match &progress.task {
            Task::Evict { pods, .. } => pods.clone(),
            Task::RestartAt { at } => restart_at::old_pods(*at),
            Task::Await { .. } if progress.reload.is_some() => return false,
            Task::Await { .. } => {
                let is_over = rollout.is_settled() || rollout.pause == Some(PauseReason::Partition);
                return is_recent && !is_over && self.restart.method == RestartMethod::Template;
            }
            Task::Instantiate { .. } | Task::Rerun { .. } => return is_recent,
        };

        let staying = run.pods.iter().filter(|pod| !pod.terminating);
        let (old, new): (Vec<&Pod>, Vec<&Pod>) = staying.partition(|pod| old_pods.contains(pod));
        // A successor that failed has to go too, and every pod needs whatever was mended for it.
        if progress.failure.is_some() && new.iter().any(|pod| pod.ready_since.is_none()) {
            return false;
        }
        let must_restore_replicas = matches!(progress.extra(), Extra::AddedTo(_) | Extra::Removed);
        !old.is_empty() || (is_recent && (must_restore_replicas || !rollout.is_settled()))
    }

    async fn go_on(&mut self, run: &mut Run<'_>, started: Started, is_late: bool) -> Result<Step, Error> {
        self.reporter.report_pods(&started.old_pods, &run.pods);
        let Some(progress) = run.last_progress() else {
            return Ok(Step::Failed("it was deleted and created again".into()));
        };
        // `--abort` in another terminal has taken the extra replica away. Evicting without it could
        // leave no pod serving.
        let has_lost_extra_replica =
            matches!(progress.extra(), Extra::AddedTo(before) if run.workload.rollout.desired <= before);
        if !run.has_annotation && has_lost_extra_replica && has_pods_to_replace(run, &started.old_pods) {
            return run.finish(Step::Failed(ENDED_BY_ANOTHER.into())).await;
        }
        let next = upcoming_move(run, &progress);
        if is_late && next.is_some() && !only_tidying_is_left(run, &progress) {
            match &progress.failure {
                // The failure is stored, so that the count is put back and the run can be resumed.
                None => return run.make_move(&progress, Move::Fail(self.timeout_message())).await,
                // The pods are well, so the run would resume, only to time out again.
                Some(cause) if matches!(next, Some(Move::Resume)) => return Ok(Step::Failed(cause.clone())),
                Some(_) => {}
            }
        }
        if self.must_pause && matches!(next, Some(Move::Evict { .. })) {
            self.must_pause = false;
            self.reporter.report_step(&Step::Waiting("the update period to pass".into()));
            sleep(self.options.update_period.min(self.time_left())).await;
            return Ok(Step::Moved);
        }

        let step = run.step(Duration::MAX).await?;
        self.reporter.report_step(&step);
        match step {
            Step::Evicted(_) => self.must_pause = true,
            Step::Waiting(_) | Step::Blocked(_) if is_late && next.is_none() => {
                run.abort().await?;
                return Ok(Step::Failed(self.timeout_message()));
            }
            // OpenShift has only been asked to roll out. The rest is as after any new template.
            Step::Done if matches!(progress.task, Task::Instantiate { .. }) => {
                let task = Task::Await { pods: started.old_pods };
                let awaiting = Progress::new(&run.workload.uid, Author::Command, task, started.at);
                run.workload.progress = Some(Box::new(awaiting));
                return Ok(Step::Moved);
            }
            Step::Done if has_pods_to_replace(run, &started.old_pods) => {
                return Ok(Step::Failed(ENDED_BY_ANOTHER.into()));
            }
            Step::Done => self.remaining = RemainingPods::of(run, &started.old_pods),
            _ => {}
        }
        Ok(step)
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn timeout_message(&self) -> String {
        let timeout = show_duration(self.options.timeout);
        format!("it timed out after {timeout}, waiting for {}", self.reporter.waiting_for())
    }

    fn failure(&self, cause: &str) -> RestartError {
        let id = &self.restart.workload.id;
        let advice = if self.progress.is_some() {
            "; its other pods go on serving, and running this again resumes"
        } else {
            ""
        };
        RestartError(format!("{id} was stopped, as {cause}{advice}"))
    }
}

fn has_pods_to_replace(run: &Run, old_pods: &PodSet) -> bool {
    let now = run.cluster.now();
    let is_live = |pod: &&Pod| !pod.terminating && !pod.is_on_dead_node(now);
    !run.workload.rollout.keeps_all(run.pods.iter().filter(is_live).filter(|pod| old_pods.contains(pod)))
}

/// What the next step would do, for the tasks that go pod by pod.
fn upcoming_move(run: &Run, progress: &Progress) -> Option<Move> {
    match &progress.task {
        Task::Evict { pods, .. } => Some(run.next_move(progress, pods, Duration::MAX)),
        Task::RestartAt { at } => Some(run.next_move_beside_argo(progress, *at, Duration::MAX)),
        Task::Await { .. } | Task::Instantiate { .. } | Task::Rerun { .. } => None,
    }
}

/// Whether every old pod is replaced, even if the run has been marked as failed.
fn only_tidying_is_left(run: &Run, progress: &Progress) -> bool {
    let mut without_failure = progress.clone();
    without_failure.failure = None;
    matches!(upcoming_move(run, &without_failure), Some(Move::RemoveReplica(_) | Move::Finish))
}
