//! `freshen plan`.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::{
    Failure, Outcome,
    connection::ClusterArgs,
    exit,
    files::{FileArgs, FileEntry},
    output::{Identity, OutputArgs, Table, say, warn},
    selection::{SelectionArgs, warn_of_refusals},
    status::Changed,
};
use crate::{
    cluster::{Cluster, Collection},
    manifest::apply_over,
    model::{Reason, SourceId, SourceRef, helm, join_truncated},
    state::Workload,
    view::{ClusterSnapshot, Condition, SUPPOSED, Selection, WorkloadReport},
};

/// Show which workloads would restart if these ConfigMaps and Secrets were applied
#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required(true)))]
#[command(
    after_help = "Other objects in the files are passed over. Nothing is written.\n\nExample:\n  freshen plan -f config.yaml -n shop"
)]
pub struct Args {
    #[command(flatten)]
    files: FileArgs,

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    output: OutputArgs,
}

/// What the apply would do to one workload.
#[derive(Serialize)]
struct Effect {
    #[serde(flatten)]
    identity: Identity,
    /// Why it would not restart at once, as far as that can be told.
    held: Option<Reason>,
    message: String,
    changes: Vec<Changed>,
}

impl Args {
    pub async fn run(self, args: &ClusterArgs) -> Outcome {
        let (cluster, selection) = self.selection.open(args).await?;
        let sources = self.sources_as_applied(&cluster).await?;
        let ids: Vec<_> = sources.iter().map(|(id, _)| id.clone()).collect();

        // The workloads are judged twice: as they are, and with the files' sources in place of the live ones.
        let mut snapshot = ClusterSnapshot::new(&cluster);
        let before = snapshot.look(possible_readers(&cluster, &selection, &ids).await?).await?;
        for (id, object) in &sources {
            let body = object.entry.source_body().map_err(|error| object.locate(error))?;
            snapshot.suppose(id, body).map_err(|error| object.locate(object.entry.error(error)))?;
        }
        let after = snapshot.judge().await?;

        let mut effects = Vec::new();
        for (before, after) in before.iter().zip(&after) {
            if selection.admits(&after.workload, |source| after.tracks(source)) {
                effects.extend(Effect::new(before, after, &ids));
            }
        }
        if ids.is_empty() {
            say("the files hold no ConfigMap or Secret");
        } else if effects.is_empty() {
            say("no workload would restart");
        }
        self.output.print(&effects, || table(&effects, self.selection.all_namespaces))?;
        exit(true)
    }

    /// The files' ConfigMaps and Secrets, each as the cluster would have it after the apply.
    async fn sources_as_applied(&self, cluster: &Cluster) -> Result<Vec<(SourceId, FileEntry)>, Failure> {
        let mut sources = Vec::new();
        for mut object in self.files.read(cluster.default_namespace())? {
            let Some(id) = object.entry.source_id() else { continue };
            // A mistake in the file is reported before the cluster is asked.
            object.entry.source_body().map_err(|error| object.locate(error))?;
            match cluster.get(&Collection::sources(id.kind).within(&*id.namespace), &id.name).await {
                Ok(live) => {
                    let kept_keys = apply_over(&mut object.entry, &live);
                    warn_if_helm_may_remove(&object, &live, &kept_keys);
                }
                Err(error) if error.code() == Some(404) => {}
                Err(error) => return Err(error.into()),
            }
            sources.push((id, object));
        }
        Ok(sources)
    }
}

/// Helm 3 removes the keys of its last manifest whoever has edited them since, and the object does not show which those are.
fn warn_if_helm_may_remove(object: &FileEntry, live: &Value, kept_keys: &[String]) {
    let is_helms = live["metadata"]["annotations"][helm::RELEASE_NAME].is_string();
    if is_helms && !kept_keys.is_empty() {
        warn(format_args!(
            "{} is taken to keep {}, which Helm did not write last; Helm 3 removes any that its release has",
            object.entry,
            join_truncated(kept_keys)
        ));
    }
}

/// With `-A`, every workload. Otherwise those in the sources' own namespaces, which need not be the context's.
async fn possible_readers(
    cluster: &Cluster,
    selection: &Selection,
    sources: &[SourceId],
) -> Result<Vec<Workload>, Failure> {
    let is_all_namespaces = selection.namespace.is_none();
    let namespaces: BTreeSet<_> =
        sources.iter().map(|id| if is_all_namespaces { None } else { Some(id.namespace.clone()) }).collect();
    let mut workloads = Vec::new();
    for namespace in namespaces {
        let selected = Selection { namespace, ..selection.clone() }.without_pods().read(cluster).await?;
        warn_of_refusals(&selected);
        workloads.extend(selected.workloads);
    }
    Ok(workloads)
}

impl Effect {
    /// Returns `None` if the apply makes no difference to the workload.
    fn new(before: &WorkloadReport, after: &WorkloadReport, applied: &[SourceId]) -> Option<Effect> {
        let status = after.status.as_ref()?;
        let drifts = after.change.iter().flat_map(|change| &change.drifts);
        let changes: Vec<_> = drifts
            .filter(|drift| drift.last.version == SUPPOSED && drift.keys.is_some())
            .map(Changed::from)
            .collect();

        let applied: Vec<_> = applied.iter().map(|id| id.seen_from(&after.workload.id.namespace)).collect();
        let loses_required_key = applied
            .iter()
            .any(|source| lacks_required_key(after, source) && !lacks_required_key(before, source));
        let cannot_tell =
            status.reason == Reason::SourceUnreadable && applied.iter().any(|source| after.tracks(source));
        if changes.is_empty() && !loses_required_key && !cannot_tell {
            return None;
        }

        let identity = Identity::from(&after.workload.id);
        if status.state().is_stopped() {
            return Some(Effect {
                identity,
                held: Some(status.reason),
                message: status.message.clone(),
                changes,
            });
        }
        Some(Effect { identity, held: None, message: String::new(), changes })
    }
}

fn lacks_required_key(report: &WorkloadReport, source: &SourceRef) -> bool {
    matches!(report.sources.get(source), Some(Condition::Present { lacking, .. }) if !lacking.is_empty())
}

fn table(effects: &[Effect], all_namespaces: bool) -> String {
    let spans_namespaces =
        effects.iter().any(|effect| effect.identity.namespace != effects[0].identity.namespace);
    let mut table = Table::new(
        all_namespaces || spans_namespaces,
        if effects.is_empty() { &[] } else { &["WORKLOAD", "RESULT", "FOR"] },
    );
    for effect in effects {
        let (result, cause) = match effect.held {
            Some(reason) => (format!("{} ({reason})", reason.state()), effect.message.clone()),
            None => ("restart".into(), join_truncated(effect.changes.iter().map(|changed| &changed.text))),
        };
        table.row(&effect.identity.namespace, &[&effect.identity.target, &result, &cause]);
    }
    table.finish()
}
