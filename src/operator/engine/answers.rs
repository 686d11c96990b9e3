//! What the requests come back with.

use std::time::Duration;

use crate::operator::{
    jobs::{Answer, Done},
    sinks::report::Transition,
};
use crate::{
    cluster::Error,
    index::{Read, SeenVia, SourceRead},
    model::{Time, WorkloadId},
};

use super::Engine;

const NODE_RETRY: Duration = Duration::from_secs(15);

impl Engine {
    pub fn finished(&mut self, done: Done, now: Time) {
        match done {
            Done::PodsOn(node, Ok(pods)) => self.index.put_node_pods(node, pods, now),
            Done::PodsOn(node, Err(error)) => {
                tracing::warn!("{error}");
                self.node_retries.set(&node, Some(now + NODE_RETRY));
            }
            Done::Read(read, result) => self.finish_read(&read, result, now),
            Done::Workload(id, result) => self.finish_request(id, result, now),
        }
    }

    fn finish_read(&mut self, read: &Read, result: Result<SourceRead, Error>, now: Time) {
        let source = &read.source;
        let mut backoff = self.failed_reads.remove(source).unwrap_or_default();
        if let Err(error) = &result
            && self.index.follows(source)
        {
            self.rereads.set(source, Some(now + backoff.fail(error.retry_after())));
            self.failed_reads.insert(source.clone(), backoff);
        }
        self.index.finish_read(read, result.map_err(|error| error.to_string()));
    }

    fn finish_request(&mut self, id: WorkloadId, result: Result<Answer, Error>, now: Time) {
        let course = self.courses.entry(id.clone()).or_default();
        course.busy = false;
        match result {
            Ok(Answer::Pods { at, asked, pods }) => self.index.put_pods(&id, at, asked, pods),
            Ok(Answer::Patched(workload, sent)) => {
                // An admission webhook can take back part of a patch, and still let it succeed.
                let kept = workload.record.record().map(|record| record.revision)
                    == sent.as_ref().map(|record| record.revision);
                if kept || sent.is_some() {
                    course.succeeded();
                } else {
                    course.failed(&put_back("remove the record"), now);
                }
                let restart = course.expected.take_if(|_| !kept).map(|(_, news)| news.about(&workload));
                self.reports.extend(restart);
                // The patch was guarded by the version before, so none was skipped.
                self.put_workload(*workload, SeenVia::Watch, now);
                if !kept {
                    self.index.recall(&id, sent);
                }
            }
            Ok(Answer::Stepped(step)) => {
                tracing::debug!(namespace = %id.namespace, workload = %id, "{step:?}");
                course.stepped(&step, now);
            }
            Ok(Answer::Tidied(workload, note)) => {
                if workload.leftovers.iter().any(|leftover| leftover.note == note) {
                    course.failed(&put_back("take it over"), now);
                } else {
                    self.reports.push(Transition::TakenOver(note).about(&workload));
                }
                self.put_workload(*workload, SeenVia::Watch, now);
            }
            Ok(Answer::DrainConstraints(around)) => self.index.put_surroundings(&id, around),
            Ok(Answer::Surged(workload, surge)) => {
                course.succeeded();
                self.reports.push(Transition::Surged(surge.note).about(&workload));
                self.index.note_surge(&id, surge.pods);
                self.put_workload(*workload, SeenVia::Watch, now);
            }
            Ok(Answer::CopiedRecord(record)) => self.index.recall(&id, record),
            Ok(Answer::Deleted(pod)) => self
                .reports
                .extend(self.index.workload(&id).map(|workload| Transition::PodDeleted(pod).about(workload))),
            Ok(Answer::Fetched(Some(workload))) => self.put_workload(*workload, SeenVia::List, now),
            Ok(Answer::Fetched(None)) => self.index.remove_workload(&id, now),
            Err(error) => {
                tracing::debug!(namespace = %id.namespace, workload = %id, "{error}");
                let about = course.failed(&error, now).zip(self.index.workload(&id));
                self.reports.extend(about.map(|(news, workload)| news.about(workload)));
            }
        }
        self.index.touched.insert(id);
    }
}

fn put_back(action: &str) -> Error {
    Error::Failed { action: action.into(), cause: "an admission webhook undoes the patch".into() }
}
