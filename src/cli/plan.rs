//! `freshen plan`.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    files::FileArgs,
    output::{Identity, OutputArgs, Table, say},
    selection::{SelectionArgs, warn_of_refusals},
    status::Changed,
};
use crate::{
    cluster::Collection,
    manifest::apply_over,
    model::{Reason, SourceId, join_truncated},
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
        let mut sources = Vec::new();
        for mut located in self.files.read(cluster.default_namespace())? {
            let Some(id) = located.entry.source_id() else { continue };
            located.entry.source_body().map_err(|error| located.blame(error))?;
            match cluster.get(&Collection::sources(id.kind).within(&*id.namespace), &id.name).await {
                Ok(live) => apply_over(&mut located.entry, &live),
                Err(error) if error.code() == Some(404) => {}
                Err(error) => return Err(error.into()),
            }
            sources.push((id, located));
        }

        let namespaces: BTreeSet<_> = sources
            .iter()
            .map(|(id, _)| selection.namespace.as_ref().map(|_| id.namespace.clone()))
            .collect();
        let mut workloads = Vec::new();
        for namespace in namespaces {
            let selected = Selection { namespace, ..selection.clone() }.without_pods().read(&cluster).await?;
            warn_of_refusals(&selected);
            workloads.extend(selected.workloads);
        }
        let mut survey = ClusterSnapshot::new(&cluster);
        let before = survey.look(workloads).await?;
        for (id, located) in &sources {
            let body = located.entry.source_body().map_err(|error| located.blame(error))?;
            survey.suppose(id, body).map_err(|error| located.blame(located.entry.error(error)))?;
        }
        let ids: Vec<_> = sources.into_iter().map(|(id, _)| id).collect();
        let after = survey.judge().await?;
        let admitted = before
            .iter()
            .zip(&after)
            .filter(|(_, it)| selection.admits(&it.workload, |source| it.tracks(source)));
        let effects: Vec<_> =
            admitted.filter_map(|(before, after)| Effect::new(before, after, &ids)).collect();
        if effects.is_empty() {
            say(if ids.is_empty() {
                "the files hold no ConfigMap or Secret"
            } else {
                "no workload would restart"
            });
        }
        self.output.print(&effects, || table(&effects, self.selection.all_namespaces))?;
        exit(true)
    }
}

impl Effect {
    fn new(before: &WorkloadReport, after: &WorkloadReport, applied: &[SourceId]) -> Option<Effect> {
        let status = after.status.as_ref()?;
        let drifts = after.change.iter().flat_map(|change| &change.drifts);
        let changes: Vec<_> = drifts
            .filter(|drift| drift.last.version == SUPPOSED && drift.keys.is_some())
            .map(Changed::from)
            .collect();
        let own = applied.iter().map(|id| id.seen_from(&after.workload.id.namespace));
        let breaks = own.clone().any(|name| {
            let lacks = |it: &WorkloadReport| matches!(it.sources.get(&name), Some(Condition::Present { lacking, .. }) if !lacking.is_empty());
            lacks(after) && !lacks(before)
        });
        let unknown =
            status.reason == Reason::SourceUnreadable && own.clone().any(|name| after.tracks(&name));
        let held = status.state().is_stopped().then_some(status.reason);
        let message = held.map(|_| status.message.clone()).unwrap_or_default();
        (!changes.is_empty() || breaks || unknown).then(|| Effect {
            identity: Identity::from(&after.workload.id),
            held,
            message,
            changes,
        })
    }
}

fn table(effects: &[Effect], all_namespaces: bool) -> String {
    let spread = effects.iter().any(|effect| effect.identity.namespace != effects[0].identity.namespace);
    let mut table = Table::new(
        all_namespaces || spread,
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
