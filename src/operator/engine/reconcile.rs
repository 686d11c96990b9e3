//! Deciding on one workload, and carrying out the verdict.

use std::sync::Arc;

use crate::operator::{course::Next, jobs::Job, sinks::report::Transition};
use crate::{
    decide::{Fleet, Need, Setting, Verdict, Write, decide},
    execute::Patch,
    model::{ResourceVersion, Time, WorkloadId},
    state::{Record, Workload},
};

use super::{Engine, MOST_QUEUED, Mode};

impl Engine {
    pub(super) fn reconcile(&mut self, id: &WorkloadId, now: Time) {
        let course = self.courses.entry(id.clone()).or_default();
        if course.busy {
            course.outdated = true;
            return;
        }
        let Some(workload) = self.index.workload(id).cloned() else {
            self.courses.remove(id);
            self.turnstile.claim(id, None);
            return self.wakes.set(id, None);
        };
        let fleet = Fleet {
            stopped_by: self.stopped_by.clone(),
            waiting: self.turnstile.queue,
            admission: self.turnstile.admission(id),
        };
        let setting = Setting { rules: &self.rules, fleet: &fleet };
        if self.mode == Mode::Follow {
            self.index.gather(id, setting, now);
            return;
        }
        match course.next(workload.version, now) {
            Next::Wait(until) => {
                if course.is_failing() {
                    self.turnstile.claim(id, None);
                }
                return self.wakes.set(id, Some(until));
            }
            Next::Fetch => return self.start(&workload, Job::Fetch(id.clone())),
            Next::Decide => {}
        }
        let Some(facts) = self.index.gather(id, setting, now) else { return };
        let used_pods = facts.pods.current.is_some();
        match decide(&facts, now) {
            Err(Need::Source(name, version)) => {
                self.index.confirm(&name.resolve(&id.namespace), version, now)
            }
            Err(Need::CopiedRecord) => self.start(&workload, Job::CopiedRecord(Arc::clone(&workload))),
            Err(Need::DrainConstraints) => self.start(&workload, Job::DrainConstraints(id.clone())),
            Err(Need::Pods(at)) => {
                course.outdated = false;
                self.start(&workload, Job::Pods { workload: Arc::clone(&workload), at, asked: now });
            }
            Ok(verdict) => {
                // The pods may have moved on while they were being listed.
                if std::mem::take(&mut course.outdated) && used_pods {
                    self.index.touched.insert(id.clone());
                }
                let wake = self.take_in(&workload, &verdict, now);
                match verdict.write(&workload) {
                    // Deciding again costs no request, unless the pods would have to be read again.
                    Some(_) if self.jobs.len() >= MOST_QUEUED && !used_pods => self.defer(id),
                    Some(write) => self.write(&workload, &verdict, write, wake, now),
                    None => self.follow_up(&workload, &verdict, wake, now),
                }
            }
        }
    }

    /// Returns when the workload is to be decided on next.
    fn take_in(&mut self, workload: &Workload, verdict: &Verdict, now: Time) -> Option<Time> {
        let id = &workload.id;
        let course = self.courses.entry(id.clone()).or_default();
        self.reports.extend(course.news(verdict, workload, now).into_iter().map(|news| news.about(workload)));
        self.index.remember(id, verdict);
        let wake = verdict.wake.into_iter().chain(course.next_reminder()).min();
        self.wakes.set(id, wake);
        self.turnstile.claim(id, verdict.claim.clone());
        wake
    }

    fn defer(&mut self, id: &WorkloadId) {
        if !std::mem::replace(&mut self.courses.entry(id.clone()).or_default().deferred, true) {
            self.deferred.push_back(id.clone());
        }
    }

    /// The workload whose write has waited longest, if there is room for it now.
    pub(super) fn resume(&mut self) -> Option<WorkloadId> {
        let id = self.deferred.pop_front_if(|_| self.jobs.len() < MOST_QUEUED)?;
        self.courses.get_mut(&id).into_iter().for_each(|course| course.deferred = false);
        Some(id)
    }

    fn write(&mut self, workload: &Workload, verdict: &Verdict, write: Write, wake: Option<Time>, now: Time) {
        let (id, course) = (&workload.id, self.courses.entry(workload.id.clone()).or_default());
        let cause = || verdict.change.as_ref().map(ToString::to_string).unwrap_or_default();
        match (write, self.mode) {
            (Write::Restart(record, _), Mode::DryRun) => {
                self.reports.push(Transition::WouldRestart { cause: cause() }.about(workload));
                let revision = ResourceVersion(record.revision.0 + 1);
                return self.index.recall(
                    id,
                    Some(Arc::new(Record { revision, restart: None, trial: None, ..record.clone() })),
                );
            }
            (_, Mode::DryRun) => return self.follow_up(workload, verdict, wake, now),
            (Write::Restart(record, _), _) => {
                let changed = verdict.change.as_ref().map_or(now, |change| change.onset.at);
                let canary = record.trial.as_ref().map_or("", |_| ", as the canary");
                let news = Transition::Restarted { cause: cause() + canary, changed };
                course.expected = record.restart.as_ref().map(|restart| (restart.at, news));
            }
            (Write::Record(record), _) => {
                if let Err((until, news)) =
                    course.may_restore(workload, record.revision > ResourceVersion(0), now)
                {
                    self.reports.extend(news.map(|news| news.about(workload)));
                    let wake = Some(wake.map_or(until, |wake| wake.min(until)));
                    self.wakes.set(id, wake);
                    return self.follow_up(workload, verdict, wake, now);
                }
            }
            (Write::Forget, _) => {}
        }
        self.start(workload, Job::Patch(Patch::new(workload, write)));
    }

    /// What is left to do once the record is in order.
    fn follow_up(&mut self, workload: &Workload, verdict: &Verdict, wake: Option<Time>, now: Time) {
        let (id, course) = (&workload.id, self.courses.entry(workload.id.clone()).or_default());
        let job = match (&verdict.broken_pod, &verdict.leftover, verdict.errand, &verdict.surge) {
            (.., Some(surge)) if self.mode == Mode::DryRun => {
                self.reports.push(Transition::Surged(format!("would have {}", surge.note)).about(workload));
                self.turnstile.claim(id, None);
                return self.index.note_surge(id, surge.pods.clone());
            }
            _ if self.mode != Mode::Lead => return,
            (.., Some(surge)) => Job::Surge(Patch::surge(workload, &surge.moved_from), surge.clone()),
            (Some(pod), ..) => Job::DeletePod(id.clone(), Box::new(pod.clone())),
            (_, Some(leftover), ..) => {
                Job::Tidy(Patch::plain(workload, leftover.patch.clone()), leftover.note)
            }
            (.., Some(errand), _) => match course.next_step(workload.version) {
                at if at > now => return self.wakes.set(id, Some(wake.map_or(at, |wake| wake.min(at)))),
                _ => Job::Step {
                    id: id.clone(),
                    driver: workload.argo_rollout.clone(),
                    errand,
                    timeout: self.rules.rollout_timeout,
                },
            },
            _ if verdict.claim.is_none() => return course.succeeded(),
            _ => return,
        };
        self.start(workload, job);
    }

    fn start(&mut self, workload: &Workload, job: Job) {
        let course = self.courses.entry(workload.id.clone()).or_default();
        (course.busy, course.based_on) = (true, workload.version);
        self.jobs.push_back(job);
    }
}
