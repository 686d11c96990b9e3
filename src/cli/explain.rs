//! `freshen explain`.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    output::{Identity, OutputArgs, Table},
    selection::{ReportReader, SelectionArgs},
    usage,
};
use crate::{
    model::{
        Annotations, Origin, Place, PodReplacement, Reason, SourceRef, State, Time, dialect, join_truncated,
    },
    state::Workload,
    view::{Condition, WorkloadReport},
};

/// Say why a workload is or is not tracked, what changed, and what holds it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  freshen explain deployment/web -n shop")]
pub struct Args {
    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize)]
struct Explanation {
    #[serde(flatten)]
    identity: Identity,
    tracked: bool,
    because: String,
    state: Option<State>,
    reason: Option<Reason>,
    message: Option<String>,
    since: Option<Time>,
    until: Option<Time>,
    sources: Vec<Source>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Source {
    kind: &'static str,
    name: String,
    #[serde(skip)]
    target: String,
    /// For a source without keys to show.
    state: Finding,
    uses: Vec<String>,
    keys: Vec<Key>,
}

#[derive(Serialize)]
struct Key {
    name: String,
    state: Finding,
    uses: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Finding {
    Unchanged,
    Changed,
    Removed,
    Missing,
    Ignored,
    Untracked,
    Unreadable,
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Args {
    pub async fn run(self, cluster: &ClusterArgs) -> Outcome {
        if self.selection.is_empty() {
            return Err(usage("name a workload, as in: freshen explain deployment/web"));
        }
        let (cluster, selection) = self.selection.open(cluster).await?;
        let mut reader = ReportReader::new(&cluster, selection);
        let all: Vec<_> = reader.look().await?.iter().map(Explanation::new).collect();
        if all.is_empty() {
            return Err(reader.nothing_found().into());
        }
        self.output.print(&all, || all.iter().map(Explanation::text).collect::<Vec<_>>().join("\n"))?;
        exit(true)
    }
}

impl Explanation {
    fn new(report: &WorkloadReport) -> Explanation {
        let status = report.status.as_ref();
        let referenced = report.workload.references.iter().map(|reference| &reference.source);
        let names: BTreeSet<_> = referenced.chain(report.sources.keys()).collect();
        Explanation {
            identity: Identity::from(&report.workload.id),
            tracked: status.is_some(),
            because: because(report),
            state: status.map(|status| status.state()),
            reason: status.map(|status| status.reason),
            message: status.map(|status| status.message.clone()),
            since: status.and_then(|status| status.since),
            until: status.and_then(|status| status.until),
            sources: names.into_iter().map(|name| source(report, name)).collect(),
            warnings: report
                .warnings
                .iter()
                .map(|warning| warning.message.clone())
                .chain(misspelt(&report.workload))
                .collect(),
        }
    }

    fn text(&self) -> String {
        let mut facts = Table::new(false, &[]);
        let mut line = |label: &str, text: Option<String>| {
            text.filter(|text| !text.is_empty()).into_iter().for_each(|text| facts.row("", &[label, &text]))
        };
        line("Workload:", Some(format!("{} in {}", self.identity.target, self.identity.namespace)));
        line("Tracked:", Some(format!("{}, {}", if self.tracked { "yes" } else { "no" }, self.because)));
        line("State:", self.state.zip(self.reason).map(|(state, reason)| format!("{state} ({reason})")));
        line("Why:", self.message.clone());
        line("Since:", self.since.map(|since| since.to_string()));
        line("Until:", self.until.map(|until| until.to_string()));
        let next = "the operator restarts it once its sources are quiet and its turn has come; if nothing happens, see that freshen is running";
        line("Next:", (self.reason == Some(Reason::Queued)).then(|| next.into()));
        self.warnings.iter().for_each(|warning| line("Warning:", Some(warning.clone())));
        if self.sources.is_empty() {
            return facts.finish() + "\nIts pods read no ConfigMap or Secret.\n";
        }
        let mut table = Table::new(false, &["SOURCE", "KEY", "STATE", "USED AS"]);
        for source in &self.sources {
            if source.keys.iter().all(|key| key.state != source.state) {
                table
                    .row("", &[&source.target, "", &source.state.to_string(), &join_truncated(&source.uses)]);
            }
            for key in &source.keys {
                table.row(
                    "",
                    &[&source.target, &key.name, &key.state.to_string(), &join_truncated(&key.uses)],
                );
            }
        }
        facts.finish() + "\n" + &table.finish()
    }
}

/// The likeliest reason for a workload not to be tracked.
fn misspelt(workload: &Workload) -> Vec<String> {
    let lint = |annotations: &Annotations, place| {
        dialect::lint(&json!({"annotations": Value::from_iter(annotations.clone())}), Some(place))
    };
    [lint(&workload.annotations, Place::Workload), lint(&workload.template_annotations, Place::Template)]
        .concat()
}

fn because(WorkloadReport { workload, policy, status, .. }: &WorkloadReport) -> String {
    match (status, policy.opt_in, policy.opt_out) {
        (Some(_), Some(Origin::Annotation(key, place)), _) => format!("by {key} on {place}"),
        (Some(_), ..) if policy.scope.all => "by the operator's --all".into(),
        (Some(_), ..) => "as its record shows".into(),
        _ if workload.deleting => "as it is being deleted".into(),
        _ if workload.is_owned => "as it belongs to another workload: ask about that one".into(),
        _ if workload.rollout.replacement == PodReplacement::Never => "as it is a bare Pod, which nothing would replace".into(),
        _ if !workload.rollout.replacement.has_lasting_pods() && policy.opt_out.is_none() => "as its next pod reads the current values; with an opt-in, freshen.dev/strategy: rerun runs a Job or CronJob again".into(),
        (None, None, Some(Origin::Annotation(key, place))) => format!("by {key} on {place}"),
        _ => format!(
            "as nothing opts it in: kubectl annotate -n {} {} freshen.dev/auto=true",
            workload.id.namespace, workload.id
        ),
    }
}

fn source(report: &WorkloadReport, name: &SourceRef) -> Source {
    let reference = report.workload.references.get(name);
    let uses = |key: Option<&String>| {
        let seeing = reference.into_iter().flat_map(|reference| &reference.uses);
        let seeing =
            seeing.filter(|used| key.zip(used.keys.as_ref()).is_none_or(|(key, keys)| keys.contains(key)));
        let uses: BTreeSet<_> = seeing.map(|used| format!("{} in {}", used.via, used.container)).collect();
        if uses.is_empty() { vec!["watched".to_owned()] } else { uses.into_iter().collect() }
    };
    let drift = report.change.iter().flat_map(|change| &change.drifts).find(|drift| drift.source == *name);
    let changed = drift.and_then(|drift| drift.keys.as_deref()).unwrap_or_default();
    let key = |name: &String, state| Key { name: name.clone(), state, uses: uses(Some(name)) };
    let (state, keys) = match report.sources.get(name) {
        None => (Finding::Untracked, Vec::new()),
        Some(Condition::Ignored) => (Finding::Ignored, Vec::new()),
        Some(Condition::Unreadable) => (Finding::Unreadable, Vec::new()),
        Some(Condition::Missing) => (Finding::Missing, Vec::new()),
        Some(Condition::Present { keys, lacking, view }) => {
            let present = keys.iter().map(|name| {
                key(name, if changed.contains(name) { Finding::Changed } else { Finding::Unchanged })
            });
            let removed = changed
                .iter()
                .filter(|name| !keys.contains(name) && !lacking.contains(name))
                .map(|name| key(name, Finding::Removed));
            let named: BTreeSet<_> = report
                .policy
                .ignore
                .iter()
                .filter(|(pattern, _)| pattern.matches(name))
                .filter_map(|(_, key)| key.as_ref())
                .collect();
            let ignored =
                named.into_iter().filter(|name| !view.covers(name)).map(|name| key(name, Finding::Ignored));
            let keys = present
                .chain(removed)
                .chain(lacking.iter().map(|name| key(name, Finding::Missing)))
                .chain(ignored);
            (if drift.is_some() { Finding::Changed } else { Finding::Unchanged }, keys.collect())
        }
    };
    Source {
        kind: name.kind.kind(),
        name: name.name.clone(),
        target: name.to_string(),
        state,
        uses: uses(None),
        keys,
    }
}
