//! A restart that a person or a program asks for, with no operator and no opt-in.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    RestartError, RestartEvent, RestartOptions, Run, Step,
    progress_reporter::{ProgressReporter, Wait},
};
use crate::{
    cluster::{Backoff, Cluster, Error},
    decide::{Move, Plan},
    model::{
        Annotations, PauseReason, Pod, PodReplacement, PodSet, RestartMethod, Rollout, Time, WorkloadId,
        show_duration,
    },
    state::{Author, Extra, Progress, Task, Workload},
};

/// A run that was left to finish by itself longer ago than this is not the one that is meant.
const FORGOTTEN: Duration = Duration::from_secs(3600);

pub struct ManualRestart<'a> {
    cluster: &'a Cluster,
    workload: &'a Workload,
    pub method: RestartMethod,
}

#[derive(Debug, thiserror::Error)]
pub enum LeftAlone {
    /// No restart would do anything for it.
    #[error("{0} is left alone: {1}")]
    Needless(WorkloadId, &'static str),
    /// Its pods stay as they are, which is not what was asked for.
    #[error("{0} is left alone: {1}")]
    Refused(WorkloadId, &'static str),
}

/// One call of [`ManualRestart::run`].
struct Attempt<'a, F> {
    options: &'a RestartOptions,
    deadline: Instant,
    progress_reporter: ProgressReporter<F>,
    /// The task does not wait for the rollout that it sets going.
    unawaited: bool,
    /// The update period has passed since the last eviction.
    rested: bool,
}

impl<F> Attempt<'_, F> {
    fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn timed_out(&self) -> String {
        format!(
            "it timed out after {}, waiting for {}",
            show_duration(self.options.timeout),
            self.progress_reporter.waiting_for
        )
    }
}

impl<'a> ManualRestart<'a> {
    pub fn new(
        cluster: &'a Cluster,
        workload: &'a Workload,
        namespace: &Annotations,
    ) -> Result<ManualRestart<'a>, LeftAlone> {
        use LeftAlone::{Needless, Refused};
        const PART: &str = "it belongs to another workload; restart that one";
        let (id, rollout) = (workload.id.clone(), workload.rollout);
        Err(match (RestartMethod::of(workload, &workload.recorded_policy(namespace)), rollout.pause) {
            _ if workload.is_owned && rollout.replacement == PodReplacement::NextRun => Needless(id, PART),
            _ if workload.is_owned => Refused(id, PART),
            _ if rollout.replacement == PodReplacement::Never => {
                Needless(id, "it is a bare Pod, which nothing would replace")
            }
            (None, _) => Needless(
                id,
                "its next pod reads the current values; freshen.dev/strategy: rerun would run it again",
            ),
            (Some(RestartMethod::Template | RestartMethod::Rerun), Some(PauseReason::Paused)) => {
                Refused(id, "it is paused or suspended; resume it first")
            }
            (Some(RestartMethod::Template), Some(PauseReason::Pinned)) => {
                Refused(id, "it names a revision; deploy a new one instead")
            }
            (Some(method), _) => return Ok(ManualRestart { cluster, workload, method }),
        })
    }

    async fn read(&self) -> Result<Run<'a>, Error> {
        Run::read(self.cluster, &self.workload.id, self.workload.argo_rollout.as_ref()).await
    }

    pub async fn run(
        &self,
        options: &RestartOptions,
        on_event: impl FnMut(RestartEvent),
    ) -> Result<(), RestartError> {
        let (id, deadline) =
            (&self.workload.id, Instant::now() + options.timeout.min(Duration::from_secs(u32::MAX.into())));
        let mut attempt = Attempt {
            options,
            deadline,
            progress_reporter: ProgressReporter::new(on_event),
            unawaited: false,
            rested: true,
        };
        let mut backoff = Backoff::default();
        loop {
            let late = attempt.left().is_zero();
            let pause = match self.advance(&mut attempt).await {
                Ok(Step::Done) => return Ok(()),
                Ok(Step::Failed(cause)) => {
                    return Err(RestartError(format!(
                        "{id} was stopped, as {cause}; its other pods go on serving, and running this again resumes"
                    )));
                }
                Ok(Step::Waiting(_) | Step::Blocked(_)) => options.poll_interval,
                Ok(_) => Duration::ZERO,
                Err(error) if error.is_permanent() || late && backoff.failures > 3 => {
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
            sleep(pause.min(attempt.left())).await;
        }
    }

    async fn advance(&self, attempt: &mut Attempt<'_, impl FnMut(RestartEvent)>) -> Result<Step, Error> {
        let late = attempt.left().is_zero();
        let run = self.read().await?;
        if attempt.progress_reporter.earlier.is_none() {
            return self.begin(&run, attempt).await;
        }
        attempt.progress_reporter.tell_of_pods(&run);
        let progress = run.workload.progress.as_deref();
        let out_of_time = late && !run.is_finishing();
        let step = match progress.map(|progress| (&progress.task, &progress.failure)) {
            Some((Task::Evict { .. }, None)) if out_of_time => run.fail(attempt.timed_out()).await?,
            // Its pods are well, so it would resume, only to time out again.
            Some((_, Some(cause))) if out_of_time && matches!(run.upcoming(), Some(Move::Resume)) => {
                Step::Failed(cause.clone())
            }
            _ if matches!(run.upcoming(), Some(Move::Evict(..)))
                && !std::mem::replace(&mut attempt.rested, true) =>
            {
                attempt.progress_reporter.waiting_for = Wait::For("the update period to pass".into());
                sleep(attempt.options.update_period.min(attempt.left())).await;
                Step::Moved
            }
            // What was asked of a controller is followed to its end as well.
            None if attempt.unawaited && !run.workload.rollout.is_complete() => {
                match run.workload.rollout.controller_failed {
                    true => Step::Failed(Rollout::STALLED.into()),
                    false => Step::Waiting("its rollout".into()),
                }
            }
            Some((Task::RestartAt { .. } | Task::Instantiate { .. }, _)) => {
                run.step(Duration::MAX).await.map(|_| Step::Moved)?
            }
            _ => run.step(Duration::MAX).await?,
        };
        attempt.rested &= !matches!(step, Step::Evicted(_));
        attempt.progress_reporter.tell_of(&step);
        Ok(match step {
            // A pod-by-pod run fails through its progress instead, so that it can be resumed.
            Step::Waiting(_) | Step::Blocked(_) if late && run.upcoming().is_none() => {
                run.abort().await?;
                Step::Failed(attempt.timed_out())
            }
            step => step,
        })
    }

    /// Whether an earlier run still has work left. Finishing one that has none would restart nothing.
    fn is_interrupted(&self, run: &Run, progress: &Progress, now: Time) -> bool {
        let (recent, settled) = (now.since(progress.since) < FORGOTTEN, run.workload.rollout.is_settled());
        let remain = |pods: &PodSet| run.pods.iter().any(|pod| !pod.terminating && pods.contains(pod));
        match &progress.task {
            Task::Evict { pods, extra } => {
                // A successor that failed has to go too, and what was mended for it is needed by every pod.
                let unready =
                    |pod: &Pod| !pod.terminating && !pods.contains(pod) && pod.ready_since.is_none();
                let failed = progress.failure.is_some() && run.pods.iter().any(unready);
                let tidying = matches!(extra, Extra::AddedTo(_) | Extra::Removed);
                !failed && (remain(pods) || recent && (tidying || !settled))
            }
            Task::Await { .. } => {
                let over = settled || run.workload.rollout.pause == Some(PauseReason::Partition);
                recent && !over && self.method == RestartMethod::Template
            }
            _ => recent,
        }
    }

    async fn begin(
        &self,
        run: &Run<'_>,
        attempt: &mut Attempt<'_, impl FnMut(RestartEvent)>,
    ) -> Result<Step, Error> {
        let (workload, progress_reporter, now) =
            (&run.workload, &mut attempt.progress_reporter, self.cluster.now());
        let present = PodSet::of(run.pods.iter().filter(|pod| !pod.terminating));
        let interrupted =
            workload.progress.as_deref().filter(|progress| self.is_interrupted(run, progress, now));
        let progress = match interrupted {
            Some(progress) => {
                let mut resumed = progress.clone();
                if resumed.failure.take().is_some() {
                    resumed.since = now;
                    run.write(Some(resumed.clone()), json!({})).await?;
                }
                (progress_reporter.on_event)(RestartEvent::Resumed);
                resumed
            }
            None => {
                let token = jiff::Timestamp::from(now).as_millisecond().to_string();
                let plan = Plan::new(workload, self.method, &token, present.clone(), now);
                let patch = match plan {
                    Plan::Template { .. } => workload.restarted_at_patch(now),
                    _ => json!({}),
                };
                let task = plan.task(workload).unwrap_or_else(|| Task::Await { pods: present.clone() });
                // While the operator has a run, its workload never looks complete, which is what Await waits for.
                let superseded = workload.progress.as_ref().filter(|_| !matches!(task, Task::Await { .. }));
                let by = superseded.map_or(Author::Command, |superseded| superseded.by);
                let progress = Progress::new(&workload.uid, by, task, now);
                run.write(Some(progress.clone()), patch).await?;
                progress
            }
        };
        (progress_reporter.earlier, attempt.unawaited) = match progress.task {
            Task::Await { pods } | Task::Evict { pods, .. } => (Some(pods), false),
            _ => (Some(present), true),
        };
        progress_reporter.tell_of_pods(run);
        Ok(Step::Moved)
    }

    /// Ends an interrupted run where it is. Returns whether there was one.
    pub async fn abort(cluster: &Cluster, workload: &Workload) -> Result<bool, Error> {
        let mut backoff = Backoff::default();
        while workload.progress.is_some() {
            match async { Run::read(cluster, &workload.id, None).await?.abort().await }.await {
                Ok(Step::Done) => return Ok(true),
                Ok(_) => {}
                Err(error) if error.is_permanent() || backoff.failures > 5 => return Err(error),
                Err(error) => sleep(backoff.fail(error.retry_after())).await,
            }
        }
        Ok(false)
    }
}
