//! `freshen diff`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::{Value, json};
use similar::TextDiff;

use super::{
    Failure, Outcome,
    connection::ClusterArgs,
    exit,
    output::{escape, print_document, say},
    selection::{ReportReader, SelectionArgs, untracked},
};
use crate::{
    cluster::{Cluster, Collection},
    model::{CopyRef, KeyFilter, SourceBody, SourceKind, SourceRef, WorkloadId, join_truncated},
    state::HistoryResult,
    view::{Selection, WorkloadReport},
};

/// After this long on one value, the diff is still right, but may be longer than it need be.
const DIFF_TIME_LIMIT: Duration = Duration::from_secs(1);
/// kubectl writes this itself, and it repeats the current values.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Show how the values that pods run differ from the current ones
#[derive(clap::Args)]
#[command(
    after_help = "It shows lines for a ConfigMap, and only the names of keys for a Secret. Lines need the \
    shield's copies; without them it names the keys.\n\n\
    Example:\n  freshen diff configmap/app --manifest > app.yaml    # the ConfigMap as it was, to commit"
)]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,
    /// Print each ConfigMap with its earlier values, as a manifest
    #[arg(long)]
    manifest: bool,
}

/// One source as it is now, beside one copy of it.
struct Comparison {
    namespace: String,
    source: SourceRef,
    copy: SourceBody,
    current: SourceBody,
    /// The keys that differ, of those that `readers` track.
    keys: BTreeSet<String>,
    readers: Vec<WorkloadId>,
}

/// The workloads that read each copy, by its namespace, with the keys that each of them tracks.
type Readers = BTreeMap<(String, CopyRef), Vec<(WorkloadId, KeyFilter)>>;

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        self.selection.require("name a workload or a source, as in: freshen diff deployment/web")?;
        let (cluster, mut selection) = self.selection.open(cluster).await?;
        selection.follow_pods(&cluster).await?;
        let mut reader = ReportReader::new(&cluster, selection);
        let reports = reader.look().await?;
        if reports.is_empty() {
            return Err(reader.nothing_found().await.into());
        }
        if let Some(report) = reports.iter().find(|report| report.status.is_none()) {
            return Err(untracked(report).into());
        }

        let selection = &reader.selection;
        let mut running = Readers::new();
        let mut without_copies = String::new();
        for report in &reports {
            let copies = report.running_copies(&cluster).await?;
            without_copies += &changes_without_copies(selection, report, &copies);
            add_reader(&mut running, selection, report, copies);
        }
        let comparisons = compare(&cluster, running).await?;

        if self.manifest {
            print_document(&manifests(&cluster, selection, &reports, comparisons).await?)?;
            return exit(true);
        }
        let text =
            comparisons.iter().map(Comparison::to_text).collect::<Result<String, _>>()? + &without_copies;
        if text.is_empty() {
            say("the pods run the current values");
        }
        print_document(&text)?;
        exit(true)
    }
}

fn is_asked_about(selection: &Selection, report: &WorkloadReport, source: &SourceRef) -> bool {
    selection.admits(&report.workload, |named| named == source)
}

fn add_reader(
    readers: &mut Readers,
    selection: &Selection,
    report: &WorkloadReport,
    copies: impl IntoIterator<Item = CopyRef>,
) {
    let id = &report.workload.id;
    for copy in copies.into_iter().filter(|copy| is_asked_about(selection, report, &copy.source)) {
        let keys = report.tracked_keys(&copy.source);
        readers.entry((id.namespace.clone(), copy)).or_default().push((id.clone(), keys));
    }
}

/// The record has digests, which tell the keys that differ but not how.
fn changes_without_copies(
    selection: &Selection,
    report: &WorkloadReport,
    copies: &BTreeSet<CopyRef>,
) -> String {
    let id = &report.workload.id;
    let mut text = String::new();
    for drift in report.change.iter().flat_map(|change| &change.drifts) {
        let has_copy = copies.iter().any(|copy| copy.source == drift.source);
        if !has_copy && is_asked_about(selection, report, &drift.source) {
            text += &escape(&format!(
                "# {id} in {} has yet to take {drift}; there is no copy to compare",
                id.namespace
            ));
            text.push('\n');
        }
    }
    text
}

/// Leaves out the copies in which no reader sees a difference.
async fn compare(cluster: &Cluster, readers: Readers) -> Result<Vec<Comparison>, Failure> {
    let mut comparisons = Vec::new();
    for ((namespace, copy), readers) in readers {
        let current = cluster.source(&copy.source.resolve(&namespace), None).await?.1.unwrap_or_default();
        if current.copy_id() == copy.id {
            continue;
        }
        let Some(body) = cluster.copy(&namespace, &copy).await? else {
            return Err(format!("the copy {} of {} in {namespace} is gone", copy.name(), copy.source).into());
        };

        let kind = copy.source.kind;
        let (before, after) = (body.plain_values(kind)?, current.plain_values(kind)?);
        let differing: Vec<_> =
            before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key)).collect();
        let mut keys = BTreeSet::new();
        let mut affected = Vec::new();
        for (id, tracked) in readers {
            let seen: Vec<_> =
                differing.iter().filter(|key| tracked.covers(key)).map(|key| key.to_string()).collect();
            if !seen.is_empty() {
                affected.push(id);
                keys.extend(seen);
            }
        }
        if !keys.is_empty() {
            comparisons.push(Comparison {
                namespace,
                source: copy.source,
                copy: body,
                current,
                keys,
                readers: affected,
            });
        }
    }
    Ok(comparisons)
}

impl Comparison {
    fn to_text(&self) -> Result<String, Failure> {
        let Comparison { namespace, source, .. } = self;
        let (running, current) =
            (self.copy.plain_values(source.kind)?, self.current.plain_values(source.kind)?);
        let mut text = format!("# {source} in {namespace}, read by {}\n", join_truncated(&self.readers));
        for key in &self.keys {
            let (before, after) = (running.get(key.as_str()), current.get(key.as_str()));
            let as_text = |value: Option<&std::borrow::Cow<[u8]>>| {
                String::from_utf8(value.map(|bytes| bytes.to_vec()).unwrap_or_default())
            };
            if source.kind == SourceKind::ConfigMap
                && let (Ok(old), Ok(new)) = (as_text(before), as_text(after))
                && old != new
            {
                let lines = TextDiff::configure().timeout(DIFF_TIME_LIMIT).diff_lines(&old, &new);
                let (old_name, new_name) = (format!("running/{key}"), format!("current/{key}"));
                // Most values of variables have no line ending, so that is worth a note only where it differs.
                let hint = !old.is_empty() && !new.is_empty() && old.ends_with('\n') != new.ends_with('\n');
                text +=
                    &lines.unified_diff().missing_newline_hint(hint).header(&old_name, &new_name).to_string();
                continue;
            }
            let what = match (before, after) {
                (None, _) => "was added",
                (_, None) => "was removed",
                (Some(_), Some(_)) => "has changed",
            };
            text += &format!("key {key} {what}\n");
        }
        Ok(text)
    }
}

/// The ConfigMaps as the pods run them or, where those are the current values, as they last ran them.
async fn manifests(
    cluster: &Cluster,
    selection: &Selection,
    reports: &[WorkloadReport],
    mut comparisons: Vec<Comparison>,
) -> Result<String, Failure> {
    comparisons.retain(|comparison| comparison.source.kind == SourceKind::ConfigMap);
    if comparisons.is_empty() {
        let mut readers = Readers::new();
        // Once a bad edit is reverted, a second run must not go on to the values from before the good ones.
        let is_reverted = |report: &&WorkloadReport| {
            let result = report.last_change().and_then(|change| change.result);
            matches!(
                result,
                Some(HistoryResult::Reverted | HistoryResult::RolledBack | HistoryResult::Undone)
            )
        };
        if reports.iter().all(|report| is_reverted(&report) && report.change.is_none()) {
            return Err("the last change is reverted already, and the pods run the current values".into());
        }
        for report in reports.iter().filter(|report| !is_reverted(report)) {
            let copies = report.last_good_copies().into_iter();
            add_reader(
                &mut readers,
                selection,
                report,
                copies.filter(|copy| copy.source.kind == SourceKind::ConfigMap),
            );
        }
        comparisons = compare(cluster, readers).await?;
        if !comparisons.is_empty() {
            say("note: the pods run the current values, so these are the values from before the last change");
        }
    }

    let mut by_source = BTreeMap::<_, Vec<_>>::new();
    for comparison in &comparisons {
        by_source.entry((&comparison.namespace, &comparison.source)).or_default().push(comparison);
    }
    if by_source.is_empty() {
        return Err("there is no copy of an earlier ConfigMap; a Secret's values are never printed".into());
    }
    let mut documents = Vec::new();
    for ((namespace, source), comparisons) in &by_source {
        let mut manifest = earlier_config_map(comparisons)?;
        manifest["metadata"] = metadata_to_commit(cluster, namespace, source).await?;
        documents.push(serde_saphyr::to_string(&manifest)?);
    }
    Ok(documents.join("---\n"))
}

/// Applying a manifest that lacks the ConfigMap's labels and annotations would remove them.
async fn metadata_to_commit(
    cluster: &Cluster,
    namespace: &str,
    source: &SourceRef,
) -> Result<Value, Failure> {
    let config_maps = Collection::sources(SourceKind::ConfigMap).within(namespace);
    // The manifest brings a deleted ConfigMap back.
    let mut live = cluster.get_opt(&config_maps, &source.name).await?.unwrap_or(Value::Null);
    let mut metadata = json!({"name": &*source.name, "namespace": namespace});
    for field in ["labels", "annotations"] {
        if let Value::Object(mut entries) = live["metadata"][field].take() {
            entries.remove(LAST_APPLIED);
            if !entries.is_empty() {
                metadata[field] = entries.into();
            }
        }
    }
    Ok(metadata)
}

/// The current ConfigMap, with the earlier value of each key that differs. A copy may be older still in the
/// keys that its readers do not track, so those are not taken from it.
fn earlier_config_map(comparisons: &[&Comparison]) -> Result<Value, Failure> {
    let Some(first) = comparisons.first() else { return Ok(Value::Null) };
    let mut manifest = first.current.manifest(SourceKind::ConfigMap);

    let mut restored = BTreeMap::new();
    for comparison in comparisons {
        let earlier = comparison.copy.manifest(SourceKind::ConfigMap);
        for (field, key) in comparison.keys.iter().flat_map(|key| [("data", key), ("binaryData", key)]) {
            let value = earlier[field][key].clone();
            if restored.insert((field, key), value.clone()).is_some_and(|other| other != value) {
                let source = &first.source;
                return Err(
                    format!("the pods run several values of {key} in {source}: name one workload").into()
                );
            }
        }
    }
    for ((field, key), value) in restored {
        if !value.is_null() {
            manifest[field][key] = value;
        } else if let Some(Value::Object(values)) = manifest.get_mut(field) {
            values.remove(key);
        }
    }
    Ok(manifest)
}
