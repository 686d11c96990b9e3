//! Gets the new files into a pod, and proves that they are there.
//!
//! An edit of a pod's annotations makes its kubelet refresh the files. But the kubelet may not have the new
//! values yet, and no status tells. So their hashes are read in the container, until they are right.

use std::{collections::BTreeMap, time::Duration};

use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};

use super::{CALL_TIMEOUT, Reloader, Setback};
use crate::{
    cluster::{Cluster, Container, Error, ExecOutcome},
    decide::ReloadOrder,
    model::{Object, Pod, SourceRef, SourceVersions, Time, annotation, items, mounts},
};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(150);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// Each request for a refresh is a write to the pod.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The paths go into a URL.
const MAX_PATHS_PER_COMMAND: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    Proved,
    /// The kubelet's longest delay has passed.
    Assumed,
    /// The container is not running, and will find the new files when it starts.
    BeforeStart,
}

/// The SHA-256 of each value by its key, or `None` for a key that has been removed.
type Hashes = BTreeMap<String, Option<String>>;

/// What a pod's files are to hold. It has no `Debug`, since a plain hash could be used to test guesses.
pub(super) struct Files {
    pub versions: SourceVersions,
    hashes: BTreeMap<SourceRef, Hashes>,
}

impl Files {
    /// `None` if a source no longer has the values that the order is for.
    pub async fn read(
        cluster: &Cluster,
        namespace: &str,
        order: &ReloadOrder,
    ) -> Result<Option<Files>, Error> {
        let mut files = Files { versions: order.run.sources.clone(), hashes: BTreeMap::new() };
        for (name, allowed) in &order.values {
            let body = cluster.source(&name.resolve(namespace), None).await?.1.unwrap_or_default();
            if body.copy_id() != *allowed {
                return Ok(None);
            }
            if !order.run.sources.0.contains_key(name) {
                continue;
            }
            // A tenant can write the run's keys, and they become parts of paths.
            let changed = order.run.keys.get(name).into_iter().flatten().filter(|key| !key.contains('/'));
            let mut hashes: Hashes = changed.map(|key| (key.clone(), None)).collect();
            for (key, value) in body.plain_values(name.kind).unwrap_or_default() {
                let hex = Sha256::digest(&value).iter().map(|byte| format!("{byte:02x}")).collect();
                hashes.insert(key.to_owned(), Some(hex));
            }
            files.hashes.insert(name.clone(), hashes);
        }
        Ok(Some(files))
    }

    /// The hashes by the paths at which a container sees the keys.
    fn in_container(&self, pod: &Object, container: &str) -> Hashes {
        let mut by_path = Hashes::new();
        for (source, hashes) in &self.hashes {
            let keys: Vec<_> = hashes.keys().map(String::as_str).collect();
            for (path, key) in mounts::paths_of(&pod.spec, container, source, &keys) {
                by_path.insert(path, hashes.get(key).cloned().flatten());
            }
        }
        by_path
    }
}

enum Proof {
    Matches,
    Differs,
    /// The image has no program that could tell.
    Impossible,
}

impl Reloader<'_> {
    pub(super) async fn await_files(
        &self,
        container: Container<'_>,
        pod: &Pod,
        files: &Files,
    ) -> Result<Arrival, Setback> {
        let run = &self.order.run;
        let surely_there_at = run.began + self.kubelet_delay;
        let began = self.cluster.now();
        let object = self.ask_for_refresh(pod).await?;
        if !is_running(&object, container.name) {
            if object.spec["nodeName"].is_null() || began >= surely_there_at {
                return Ok(Arrival::BeforeStart);
            }
            return Err(Setback::NotYet(format!(
                "container {} of pod {} is not running",
                container.name, pod.name
            )));
        }

        let expected = files.in_container(&object, container.name);
        let mut refreshed_at = began;
        loop {
            let waited = self.cluster.now().since(began);
            sleep((waited / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
            match self.compare(container, &expected).await? {
                // Without the names of the changed keys, one that was removed might still be there.
                Proof::Matches if run.sources.0.keys().all(|source| run.keys.contains_key(source)) => {
                    return Ok(Arrival::Proved);
                }
                Proof::Matches | Proof::Impossible => return Ok(self.assume_arrival(surely_there_at).await),
                Proof::Differs if waited >= 2 * self.kubelet_delay.max(CALL_TIMEOUT) => {
                    return Err(Setback::CannotRun(format!(
                        "the new files have not reached pod {}",
                        pod.name
                    )));
                }
                Proof::Differs => {}
            }
            if self.cluster.now() >= refreshed_at + MIN_REFRESH_INTERVAL {
                refreshed_at = self.cluster.now();
                self.ask_for_refresh(pod).await?;
            }
        }
    }

    async fn ask_for_refresh(&self, pod: &Pod) -> Result<Object, Error> {
        let milliseconds = jiff::Timestamp::from(self.cluster.now()).as_millisecond();
        self.annotate(pod, annotation::REFRESH, milliseconds.to_string()).await
    }

    async fn assume_arrival(&self, at: Time) -> Arrival {
        sleep(at.since(self.cluster.now()).min(self.kubelet_delay)).await;
        Arrival::Assumed
    }

    async fn compare(&self, container: Container<'_>, expected: &Hashes) -> Result<Proof, Setback> {
        for chunk in Vec::from_iter(expected).chunks(MAX_PATHS_PER_COMMAND) {
            let mut command = vec!["sha256sum".to_owned()];
            command.extend(chunk.iter().map(|(path, _)| path.to_string()));
            let Ok(outcome) = timeout(CALL_TIMEOUT, self.containers.exec(container, &command)).await else {
                return Err(Setback::Unreachable(format!("sha256sum has hung in pod {}", container.pod)));
            };
            // It exits 1 if a file is missing, and lists the others all the same.
            let ExecOutcome::Exited { code: 0 | 1, stdout } = outcome? else { return Ok(Proof::Impossible) };
            let listing = String::from_utf8_lossy(&stdout);
            let found: BTreeMap<_, _> = listing
                .lines()
                .filter_map(|line| line.split_once("  "))
                .map(|(hash, path)| (path, hash))
                .collect();
            if chunk.iter().any(|(path, hash)| found.get(path.as_str()).copied() != hash.as_deref()) {
                return Ok(Proof::Differs);
            }
        }
        Ok(Proof::Matches)
    }
}

fn is_running(pod: &Object, container: &str) -> bool {
    let mut statuses =
        items(&pod.status["initContainerStatuses"]).iter().chain(items(&pod.status["containerStatuses"]));
    statuses.any(|status| status["name"] == container && status["state"]["running"].is_object())
}
