//! `freshen plan`.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    Failure, Outcome,
    applied::{Applied, live_source},
    connection::ClusterArgs,
    exit,
    files::FileArgs,
    method::Method,
    output::{Identity, OutputArgs, Table, say, warn},
    position::{self, Position},
    selection::{SelectionArgs, stays_stale, warn_of_refusals},
    status::Changed,
};
use crate::{
    cluster::Cluster,
    model::{Reason, SourceId, SourceRef, State, WorkloadId, join_truncated},
    state::Workload,
    view::{ClusterSnapshot, Condition, Roster, SUPPOSED, Selection, Waits, WorkloadReport},
};

/// Show which workloads would restart or reload if these ConfigMaps and Secrets were applied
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

    /// Exit 1 if a change would be held for a missing key or an invalid value, or cannot be judged
    #[arg(long)]
    check: bool,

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
    #[serde(flatten)]
    method: Method,
    #[serde(flatten)]
    position: Position,
}

impl Args {
    pub async fn run(self, args: &ClusterArgs) -> Outcome {
        let (cluster, selection) = self.selection.open(args).await?;
        let sources = self.sources_as_applied(&cluster).await?;
        let ids: Vec<_> = sources.iter().map(|applied| applied.id.clone()).collect();

        // The workloads are judged twice: as they are, and with the files' sources in place of the live ones.
        let mut snapshot = ClusterSnapshot::new(&cluster);
        let readers = possible_readers(&cluster, &selection, &ids).await?;
        let before = snapshot.look(readers.with_neighbours).await?;
        for Applied { id, object, .. } in &sources {
            let body = object.entry.source_body().map_err(|error| object.locate(error))?;
            snapshot.suppose(id, body).map_err(|error| object.locate(object.entry.error(error)))?;
        }
        let after = snapshot.judge().await?;

        let waits = Waits::new(&after.iter().collect::<Vec<_>>(), &[]);
        let mut affected = Vec::new();
        for (before, after) in before.iter().zip(&after) {
            if !readers.selected.contains(&after.workload.id) {
                continue;
            }
            let seen = sources_seen_to_change(&after.workload, &sources);
            if selection.admits(&after.workload, |source| seen.contains(source))
                && let Some(warning) = stays_stale(after, &seen)
            {
                say(warning);
            }
            if selection.admits(&after.workload, |source| after.tracks(source))
                && let Some(effect) = Effect::new(before, after, &ids, &waits)
            {
                affected.push((after, effect));
            }
        }
        let effects = in_order_of_restart(affected);
        if ids.is_empty() {
            say("the files hold no ConfigMap or Secret");
        } else if effects.is_empty() {
            say("no workload would restart");
            // A manifest without a namespace may have been taken for the wrong one.
            let new = sources.iter().filter(|applied| applied.is_new);
            let new = join_truncated(new.map(|it| format!("{} in {}", it.object.entry, it.id.namespace)));
            if !new.is_empty() {
                say(format_args!(
                    "note: the apply would create {new}; if that is unexpected, check the namespace"
                ));
            }
        }
        self.output.print(&effects, || table(&effects, self.selection.all_namespaces))?;

        let failing = effects.iter().filter(|effect| effect.held.is_some_and(fails_check));
        let failing = join_truncated(failing.map(|effect| &effect.identity.target));
        if self.check && !failing.is_empty() {
            return Err(format!("the change would be held, or cannot be judged, for {failing}").into());
        }
        if self.check && !readers.is_complete {
            return Err(
                "the change cannot be judged for the kinds that you may not list; name the others as targets"
                    .into(),
            );
        }
        exit(true)
    }

    /// The files' ConfigMaps and Secrets, each as the cluster would have it after the apply.
    async fn sources_as_applied(&self, cluster: &Cluster) -> Result<Vec<Applied>, Failure> {
        let mut sources = Vec::new();
        for object in self.files.read(cluster.default_namespace())? {
            let Some(id) = object.entry.source_id() else { continue };
            // A mistake in the file is reported before the cluster is asked.
            object.entry.source_body().map_err(|error| object.locate(error))?;
            let live = live_source(cluster, &id).await?;
            let applied = Applied::over(live, id, object)?;
            warn_if_helm_may_remove(&applied);
            sources.push(applied);
        }
        Ok(sources)
    }
}

/// A hold that someone has set up, such as a window, says nothing against the files.
fn fails_check(reason: Reason) -> bool {
    matches!(reason, Reason::SourceMissing | Reason::Invalid | Reason::BadRecord | Reason::TooManySources)
        || reason.state() == State::Unknown
}

/// The applied sources in which the workload's pods read a key that would change.
fn sources_seen_to_change(workload: &Workload, applied: &[Applied]) -> Vec<SourceRef> {
    let mut seen = Vec::new();
    for Applied { id, changed_keys, .. } in applied {
        let name = id.seen_from(&workload.id.namespace);
        let filter = workload.references.get(&name).map(|reference| reference.key_filter());
        if filter.is_some_and(|filter| changed_keys.iter().any(|key| filter.covers(key))) {
            seen.push(name);
        }
    }
    seen
}

/// Helm 3 removes the keys of its last manifest whoever has edited them since, and the object does not show which those are.
fn warn_if_helm_may_remove(applied: &Applied) {
    if !applied.keys_kept_from_helm.is_empty() {
        warn(format_args!(
            "{} is taken to keep {}, which Helm did not write last; Helm 3 removes any that its release has",
            applied.object.entry,
            join_truncated(&applied.keys_kept_from_helm)
        ));
    }
}

struct Readers {
    selected: BTreeSet<WorkloadId>,
    /// The selected workloads, and the others that they may have to wait for.
    with_neighbours: Vec<Workload>,
    /// The caller may list every kind that was selected.
    is_complete: bool,
}

/// With `-A`, every workload. Otherwise those in the sources' own namespaces, which need not be the context's.
async fn possible_readers(
    cluster: &Cluster,
    selection: &Selection,
    sources: &[SourceId],
) -> Result<Readers, Failure> {
    let is_all_namespaces = selection.namespace.is_none();
    let namespaces: BTreeSet<_> = sources
        .iter()
        .map(|id| if is_all_namespaces { None } else { Some(id.namespace.to_string()) })
        .collect();
    let mut workloads = Vec::new();
    let mut neighbours = Vec::new();
    let mut is_complete = true;
    for namespace in namespaces {
        let selection = Selection { namespace, ..selection.clone() }.without_pods();
        let selected = selection.read(cluster).await?;
        warn_of_refusals(&selected);
        is_complete &= selected.refused.is_empty();
        let own: Vec<_> = selected.workloads.iter().collect();
        neighbours.extend(selection.read_neighbours(cluster, &own, &own).await?.workloads);
        workloads.extend(selected.workloads);
    }
    let own: Vec<_> = workloads.iter().collect();
    let known: Vec<_> = workloads.iter().chain(&neighbours).collect();
    let sharers = selection.read_sharers(cluster, &own, &known).await?;

    let selected = workloads.iter().map(|workload| workload.id.clone()).collect();
    workloads.extend(neighbours);
    workloads.extend(sharers);
    Ok(Readers { selected, with_neighbours: workloads, is_complete })
}

/// Sorts by wave and `after`, with a preferred canary ahead of its peers. It warns of an order that cannot be kept.
fn in_order_of_restart(mut affected: Vec<(&WorkloadReport, Effect)>) -> Vec<Effect> {
    let roster = Roster::of(affected.iter().map(|(report, _)| *report), &[]);
    for (report, _) in &affected {
        let id = &report.workload.id;
        for problem in roster.problems(id).iter().filter(|problem| problem.is_deadlock()) {
            warn(format_args!("{id} in {}: {problem}", id.namespace));
        }
    }
    let stages = roster.stages();
    affected.sort_by_key(|(report, _)| (stages.get(&report.workload.id), report.policy.order.canary));
    affected.into_iter().map(|(_, effect)| effect).collect()
}

impl Effect {
    /// Returns `None` if the apply makes no difference to the workload.
    fn new(
        before: &WorkloadReport,
        after: &WorkloadReport,
        applied: &[SourceId],
        waits: &Waits,
    ) -> Option<Effect> {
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
        let position = Position::new(after, waits);
        let method = Method::from(&after.in_place);
        if status.state().is_stopped() {
            return Some(Effect {
                method,
                identity,
                held: Some(status.reason),
                message: status.message.clone(),
                changes,
                position,
            });
        }
        Some(Effect { identity, held: None, message: String::new(), changes, method, position })
    }
}

fn lacks_required_key(report: &WorkloadReport, source: &SourceRef) -> bool {
    matches!(report.sources.get(source), Some(Condition::Present { lacking, .. }) if !lacking.is_empty())
}

fn table(effects: &[Effect], all_namespaces: bool) -> String {
    let spans_namespaces =
        effects.iter().any(|effect| effect.identity.namespace != effects[0].identity.namespace);
    let has_order = effects.iter().any(|effect| effect.position.is_worth_showing);
    let mut headings = vec!["WORKLOAD", "RESULT", "FOR"];
    if has_order {
        headings.extend(position::HEADINGS);
    }
    let mut table =
        Table::new(all_namespaces || spans_namespaces, if effects.is_empty() { &[] } else { &headings });
    for effect in effects {
        let (result, cause) = match effect.held {
            Some(reason) => (format!("{} ({reason})", reason.state()), effect.message.clone()),
            None => {
                let changes = join_truncated(effect.changes.iter().map(|changed| &changed.text));
                (effect.method.name.into(), changes + &effect.method.clause())
            }
        };
        let mut cells = vec![effect.identity.target.clone(), result, cause];
        if has_order {
            cells.extend(effect.position.cells());
        }
        table.row(&effect.identity.namespace, &cells);
    }
    table.finish()
}
