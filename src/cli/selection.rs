//! The arguments that choose workloads, as kubectl has them.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Failure,
    connection::{ClusterArgs, name},
    output::say,
    usage,
};
use crate::{
    cluster::{Cluster, Error},
    model::{Kind, Kinds, SourceKind, SourceRef, join_truncated},
    view::{ClusterSnapshot, Selected, Selection, Target, Waits, WorkloadReport, true_status},
};

pub const BLANK_SELECTOR: &str = "a blank selector would match everything";

#[derive(clap::Args)]
pub struct SelectionArgs {
    /// KIND/NAME or KIND, as in deploy/web; configmap/NAME or secret/NAME for the workloads that use it
    #[arg(value_name = "TARGET")]
    pub targets: Vec<String>,

    /// Only workloads with these labels
    #[arg(short = 'l', long)]
    pub selector: Option<String>,

    /// Only the workloads of this Helm release
    #[arg(long, value_name = "NAME")]
    pub release: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

impl SelectionArgs {
    pub fn is_empty(&self) -> bool {
        self.targets.is_empty() && self.selector.is_none() && self.release.is_none()
    }

    /// For the commands that write, where a variable that is not set must not select everything.
    pub fn require(&self, advice: &str) -> Result<(), Failure> {
        if self.selector.as_ref().is_some_and(|selector| selector.trim().is_empty()) {
            return Err(usage(BLANK_SELECTOR));
        }
        if self.is_empty() {
            return Err(usage(advice));
        }
        Ok(())
    }

    pub fn resolve(&self, namespace: &str, kinds: Kinds) -> Result<Selection, Failure> {
        Ok(Selection {
            namespace: (!self.all_namespaces).then(|| namespace.to_owned()),
            targets: targets(&self.targets, &kinds).map_err(usage)?,
            labels: self.selector.clone(),
            release: self.release.clone(),
            kinds,
        })
    }

    pub async fn open(&self, args: &ClusterArgs) -> Result<(Cluster, Selection), Failure> {
        // Wrong usage is reported before a kubeconfig is looked for.
        let kinds = args.kinds()?;
        self.resolve("", kinds.clone())?;
        let cluster = args.open().await?;
        let selection = self.resolve(cluster.default_namespace(), kinds)?;
        Ok((cluster, selection))
    }
}

/// Reads `KIND/NAME…`, `KIND NAME…` or `KIND,KIND`.
fn targets(words: &[String], kinds: &Kinds) -> Result<Vec<Target>, String> {
    match words {
        [list] if !list.contains('/') => list.split(',').map(|kind| whole_kind(kind, kinds)).collect(),
        [kind, names @ ..] if !kind.contains('/') => {
            names.iter().map(|object| named(kind, object, kinds)).collect()
        }
        _ => {
            let mut targets = Vec::new();
            for word in words {
                let (kind, object) = word.split_once('/').ok_or_else(|| unknown_kind(word))?;
                targets.push(named(kind, object, kinds)?);
            }
            Ok(targets)
        }
    }
}

fn whole_kind(kind: &str, kinds: &Kinds) -> Result<Target, String> {
    if let Some(source) = SourceKind::parse(kind) {
        return Err(format!("name one, as in {source}/app, for the workloads that use it"));
    }
    kinds.named(kind).map(Target::Kind).ok_or_else(|| unknown_kind(kind))
}

fn named(kind: &str, object: &str, kinds: &Kinds) -> Result<Target, String> {
    let object = name(object).map_err(|rule| format!("{object:?} is not a name: {rule}"))?;
    if let Some(source) = SourceKind::parse(kind) {
        return Ok(Target::Source(SourceRef::local(source, &object)));
    }
    let kind = kinds.named(kind).ok_or_else(|| unknown_kind(kind))?;
    Ok(Target::Workload(kind, object))
}

fn unknown_kind(kind: &str) -> String {
    format!("{kind:?} is not a kind of workload or source: write KIND/NAME, as in deployment/web")
}

/// How long to wait between two looks. A large cluster, where a look takes long, is asked less often.
pub fn poll_interval(look_took: Duration) -> Duration {
    (look_took * 4).max(Duration::from_millis(500))
}

/// Reports on the selected workloads, as often as it is asked.
pub struct ReportReader<'a> {
    pub cluster: &'a Cluster,
    pub selection: Selection,
    snapshot: ClusterSnapshot<'a>,
    /// The neighbours have a snapshot of their own, so that each keeps its sources from look to look.
    neighbours: ClusterSnapshot<'a>,
    /// What the user has been told, so that each look does not repeat it.
    said: BTreeSet<String>,
    /// A warning for each reader of a selected source that is not tracked, as of the last look.
    pub untracked_readers: Vec<String>,
}

impl<'a> ReportReader<'a> {
    pub fn new(cluster: &'a Cluster, selection: Selection) -> ReportReader<'a> {
        ReportReader {
            cluster,
            selection: selection.without_pods(),
            snapshot: ClusterSnapshot::new(cluster),
            neighbours: ClusterSnapshot::new(cluster),
            said: BTreeSet::new(),
            untracked_readers: Vec::new(),
        }
    }

    /// The selected workloads that are tracked, and any other that a target names.
    pub async fn look(&mut self) -> Result<Vec<WorkloadReport>, Error> {
        let (mut reports, _) = self.read().await?;
        reports.retain(|report| self.is_shown(report));
        Ok(reports)
    }

    /// Like [`ReportReader::look`], and also reads the workloads that those may have to wait for.
    pub async fn look_with_order(&mut self) -> Result<(Vec<WorkloadReport>, Waits), Error> {
        let (mut reports, mut unlisted) = self.read().await?;
        let mut waiting = Vec::new();
        let mut in_order = Vec::new();
        for report in reports.iter().filter(|report| self.is_shown(report)) {
            if report.awaits_its_turn() {
                waiting.push(&report.workload);
            }
            // A workload without an order of its own can still wait for a wave below 0.
            if report.awaits_its_turn() || !report.policy.order.after.is_empty() {
                in_order.push(&report.workload);
            }
        }

        let mut known: Vec<_> = reports.iter().map(|report| &report.workload).collect();
        let mut others = self.selection.read_neighbours(self.cluster, &in_order, &known).await?;
        known.extend(&others.workloads);
        let sharers = self.selection.read_sharers(self.cluster, &waiting, &known).await?;
        others.workloads.extend(sharers);
        unlisted.extend(others.refused);
        let neighbours = self.neighbours.look(others.workloads).await?;

        let known: Vec<_> = reports.iter().chain(&neighbours).collect();
        let waits = Waits::new(&known, &unlisted);
        let now = self.cluster.now();
        let refined: Vec<_> = reports.iter().map(|report| true_status(report, &known, &waits, now)).collect();
        for (report, status) in reports.iter_mut().zip(refined) {
            report.status = status.or(report.status.take());
        }
        reports.retain(|report| self.is_shown(report));
        Ok((reports, waits))
    }

    /// Returns a report on every workload that may be selected, and the kinds that the caller may not list.
    async fn read(&mut self) -> Result<(Vec<WorkloadReport>, Vec<&'static Kind>), Error> {
        let selected = self.selection.read(self.cluster).await?;
        let refusals = describe_refusals(&selected);
        let reports = self.snapshot.look(selected.workloads).await?;

        let shown = || reports.iter().filter(|report| self.is_shown(report));
        let secrets: BTreeSet<_> = shown().flat_map(|report| &report.from_record).collect();
        let mut notes = Vec::from_iter(refusals);
        if !secrets.is_empty() {
            notes.push(format!(
                "note: you may not read {}, so that part comes from the operator's record, which can be ten seconds behind",
                join_truncated(secrets)
            ));
        }
        notes.extend(
            shown().filter_map(|report| Some(format!("warning: {}", report.operator.describe_absence()?))),
        );
        self.say_once(notes);

        let sources = self.selection.sources();
        self.untracked_readers =
            reports.iter().filter_map(|report| stays_stale(report, sources.iter().copied())).collect();
        Ok((reports, selected.refused))
    }

    pub fn say_once(&mut self, notes: impl IntoIterator<Item = String>) {
        for note in notes {
            if self.said.insert(note.clone()) {
                say(note);
            }
        }
    }

    fn is_shown(&self, report: &WorkloadReport) -> bool {
        let is_of_interest = report.status.is_some() || self.selection.names(&report.workload);
        is_of_interest && self.selection.admits(&report.workload, |source| report.tracks(source))
    }

    pub async fn nothing_found(&self) -> String {
        let place = self
            .selection
            .namespace
            .as_ref()
            .map_or("any namespace".into(), |name| format!("namespace {name}"));
        let Selection { targets, labels, release, .. } = &self.selection;
        let narrowed = !targets.is_empty() || labels.is_some() || release.is_some();
        let message = format!(
            "no tracked workload was found in {place}{}",
            if narrowed { " that matches" } else { "" }
        );
        with_missing_object(&message, self.cluster, &self.selection).await
    }
}

/// Adds to a message that nothing was found which of the names does not exist, if one does not.
pub async fn with_missing_object(message: &str, cluster: &Cluster, selection: &Selection) -> String {
    match selection.missing_object(cluster).await {
        Some(missing) => format!("{message}: {missing}"),
        None => message.to_owned(),
    }
}

fn describe_refusals(selected: &Selected) -> Option<String> {
    let plurals: Vec<_> = selected.refused.iter().map(|kind| kind.plural).collect();
    if plurals.is_empty() {
        return None;
    }
    Some(format!("warning: you may not list {}, so those are left out", plurals.join(", ")))
}

pub fn warn_of_refusals(selected: &Selected) {
    if let Some(warning) = describe_refusals(selected) {
        say(warning);
    }
}

/// The warning for a workload that reads any of the `changed` sources, and does not track it.
pub fn stays_stale<'a>(
    report: &WorkloadReport,
    changed: impl IntoIterator<Item = &'a SourceRef>,
) -> Option<String> {
    let (id, sources) = (&report.workload.id, report.untracked_among(changed));
    if sources.is_empty() {
        return None;
    }
    let sources = join_truncated(sources);
    Some(format!(
        "warning: {id} in {} reads {sources} and is not tracked for it, so its pods will stay stale",
        id.namespace
    ))
}

pub fn untracked(report: &WorkloadReport) -> String {
    let id = &report.workload.id;
    format!("{id} is not tracked; freshen explain {id} -n {} says why", id.namespace)
}
