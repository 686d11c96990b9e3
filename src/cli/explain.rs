//! `freshen explain`.

mod story;

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    history::Happening,
    method::Method,
    output::{Identity, OutputArgs, Table},
    position::Position,
    selection::{ReportReader, SelectionArgs},
    usage,
};
use crate::{
    cluster::{Cluster, Error, allowed},
    model::{
        Annotations, Origin, Place, PodReplacement, Reason, SourceKind, SourceRef, State, Time, dialect,
        join_truncated,
    },
    state::Workload,
    view::{Condition, ShieldedPods, Waits, WorkloadReport, count_pods},
};

/// Say why a workload is or is not tracked, what changed, and what holds it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  freshen explain deployment/web -n shop\n  freshen explain pod/web-6d5586f8bb-p24tn    # its workload, and why the pod was created"
)]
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
    #[serde(flatten)]
    position: Position,
    /// How the pending change would be brought to the pods.
    #[serde(flatten)]
    method: Option<Method>,
    #[serde(rename = "lastChange")]
    last_change: Option<Happening>,
    /// The lines of the summary that only the text has.
    #[serde(skip)]
    further_lines: Vec<(&'static str, String)>,
    #[serde(rename = "fromRecord", skip_serializing_if = "Vec::is_empty")]
    from_record: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shielded: Option<ShieldedPods>,
    #[serde(skip)]
    shield_text: String,
    sources: Vec<Source>,
    /// What the pods read and the template does not name, as in `secret/mesh-certs`.
    #[serde(rename = "podOnlySources")]
    pod_only_sources: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Source {
    kind: &'static str,
    name: String,
    #[serde(skip)]
    target: String,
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
        let (cluster, mut selection) = self.selection.open(cluster).await?;
        let pods = selection.follow_pods(&cluster).await?;
        let mut reader = ReportReader::new(&cluster, selection);
        let mut all = Vec::new();
        let (reports, waits) = reader.look_with_order().await?;
        let counts = count_pods(&cluster, &reports).await?;
        for report in &reports {
            let workload = &report.workload;
            let counts = counts.get(&workload.id);
            let pod_only = pod_only_sources(&cluster, report).await?;
            let mut explanation =
                Explanation::new(report, &waits, counts.and_then(|counts| counts.shielded), pod_only);
            let named_pods = pods
                .iter()
                .filter(|(id, _)| *id == workload.id || workload.argo_rollout.as_ref() == Some(id));
            explanation.further_lines = story::lines(report, counts, named_pods.map(|(_, pod)| pod));
            all.push(explanation);
        }
        if all.is_empty() {
            return Err(reader.nothing_found().await.into());
        }
        self.output.print(&all, || all.iter().map(Explanation::text).collect::<Vec<_>>().join("\n"))?;
        exit(true)
    }
}

impl Explanation {
    fn new(
        report: &WorkloadReport,
        waits: &Waits,
        shielded: Option<ShieldedPods>,
        pod_only: BTreeSet<SourceRef>,
    ) -> Explanation {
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
            position: Position::new(report, waits),
            method: report.change.as_ref().map(|_| Method::from(&report.in_place)),
            last_change: Happening::all_of(report).into_iter().rfind(|happening| !happening.is_by_hand()),
            further_lines: Vec::new(),
            from_record: report.from_record.iter().map(ToString::to_string).collect(),
            shielded,
            shield_text: shield_text(report, shielded),
            sources: names.into_iter().map(|name| source(report, name)).collect(),
            pod_only_sources: pod_only.iter().map(ToString::to_string).collect(),
            warnings: report
                .warnings
                .iter()
                .map(|warning| warning.message.clone())
                .chain(misspelt(&report.workload))
                .chain(waits.roster.problems(&report.workload.id).iter().map(ToString::to_string))
                .collect(),
        }
    }

    fn text(&self) -> String {
        let summary = self.summary();
        if self.sources.is_empty() && self.pod_only_sources.is_empty() {
            return summary + "\nIts pods read no ConfigMap or Secret.\n";
        }
        let mut table = Table::new(false, &["SOURCE", "KEY", "STATE", "USED AS"]);
        for source in &self.sources {
            // The source gets a row of its own only if no key's row shows its state.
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
        for target in &self.pod_only_sources {
            table.row("", &[target, "", &Finding::Untracked.to_string(), "added to the pods"]);
        }
        summary + "\n" + &table.finish()
    }

    fn summary(&self) -> String {
        let mut table = Table::new(false, &[]);
        let mut line = |label: &str, text: &str| table.row("", &[label, text]);
        line("Workload:", &format!("{} in {}", self.identity.target, self.identity.namespace));
        line("Tracked:", &format!("{}, {}", if self.tracked { "yes" } else { "no" }, self.because));
        if self.tracked {
            line("Shielded:", &self.shield_text);
        }
        if let (Some(state), Some(reason)) = (self.state, self.reason) {
            line("State:", &format!("{state} ({reason})"));
        }
        if let Some(message) = &self.message
            && !message.is_empty()
        {
            line("Why:", message);
        }
        if let Some(since) = self.since {
            line("Since:", &since.to_string());
        }
        if let Some(until) = self.until {
            line("Until:", &until.to_string());
        }
        for (label, text) in ["Order:", "Waits for:"].into_iter().zip(self.position.cells()) {
            if self.tracked && !text.is_empty() {
                line(label, &text);
            }
        }
        if let Some(last) = &self.last_change {
            line("Last change:", &last.describe());
        }
        if let Some(method) = &self.method {
            line("Method:", &format!("{}{}", method.name, method.clause()));
        }
        for (label, text) in &self.further_lines {
            line(label, text);
        }
        if self.reason == Some(Reason::Queued) {
            line(
                "Next:",
                "the operator restarts it when its turn comes; if nothing happens, check that freshen is running",
            );
        }
        for warning in &self.warnings {
            line("Warning:", warning);
        }
        if !self.pod_only_sources.is_empty() {
            let sources = self.pod_only_sources.join(",");
            line(
                "Note:",
                &format!(
                    "the pods read sources that the template does not name; to track them, add them to freshen.dev/watch: {sources}"
                ),
            );
        }
        table.finish()
    }
}

/// The sources that an admission webhook has added to the pods. They are not tracked unasked, since a
/// service mesh adds the same ones to every pod of the cluster.
async fn pod_only_sources(cluster: &Cluster, report: &WorkloadReport) -> Result<BTreeSet<SourceRef>, Error> {
    let workload = &report.workload;
    let mut found = BTreeSet::new();
    if report.status.is_none()
        || !workload.rollout.replacement.has_lasting_pods()
        || !workload.rollout.is_replaced()
    {
        // In the middle of a rollout, the old pods have the references of an earlier template.
        return Ok(found);
    }
    for pod in allowed(cluster.pods(workload, None).await)?.unwrap_or_default() {
        if !pod.terminating {
            found.extend(pod.references.iter().map(|reference| reference.source.clone()));
        }
    }
    // Kubernetes itself mounts this one into every pod, with the service account's token.
    found.remove(&SourceRef::local(SourceKind::ConfigMap, "kube-root-ca.crt"));
    found.retain(|name| workload.references.get(name).is_none() && !report.sources.contains_key(name));
    Ok(found)
}

/// The likeliest reason for a workload not to be tracked.
fn misspelt(workload: &Workload) -> Vec<String> {
    let lint = |annotations: &Annotations, place| {
        dialect::lint(&json!({"annotations": Value::from_iter(annotations.clone())}), Some(place))
    };
    [lint(&workload.annotations, Place::Workload), lint(&workload.template_annotations, Place::Template)]
        .concat()
}

/// Why the workload is tracked, or why it is not.
fn because(report: &WorkloadReport) -> String {
    let WorkloadReport { workload, policy, .. } = report;
    if report.status.is_some() {
        return match policy.opt_in {
            Some(Origin::Annotation(key, place)) => format!("by {key} on {place}"),
            _ if policy.scope.all => "by the operator's --all".into(),
            _ => "as its record shows".into(),
        };
    }
    if workload.deleting {
        return "as it is being deleted".into();
    }
    if workload.is_owned {
        return "as its controller is another workload; run freshen explain on that controller".into();
    }
    if workload.rollout.replacement == PodReplacement::Never {
        return "as it is a bare Pod, which nothing would replace".into();
    }
    if !workload.rollout.replacement.has_lasting_pods() && policy.opt_out.is_none() {
        return "as its next pod reads the current values; with an opt-in, freshen.dev/strategy: rerun \
            runs a Job or CronJob again"
            .into();
    }
    if let (None, Some(Origin::Annotation(key, place))) = (policy.opt_in, policy.opt_out) {
        return format!("by {key} on {place}");
    }
    let id = &workload.id;
    format!("as nothing opts it in: kubectl annotate -n {} {id} freshen.dev/auto=true", id.namespace)
}

/// Whether a tracked workload's new pods read copies, and of which sources.
fn shield_text(report: &WorkloadReport, count: Option<ShieldedPods>) -> String {
    let workload = &report.workload;
    if report.policy.without_shield {
        return "no, by freshen.dev/shield: false".into();
    }
    let Some(shield) = report.shield() else {
        if workload.is_freshen || workload.id.namespace == "kube-system" {
            return "no, as the shield leaves out kube-system and freshen itself".into();
        }
        return "no, as no operator with --shield has recorded it".into();
    };
    let Some(revision) = shield.of_template(workload) else {
        return "yes, and the pods of its new template get the current values".into();
    };
    if revision.copies.0.is_empty() {
        return format!(
            "no, as none of its sources has a copy; kubectl events -n {} --for {} may say why",
            workload.id.namespace, workload.id
        );
    }

    let mut text = format!("yes, new pods read copies of {}", join_truncated(revision.copies.0.keys()));
    if let Some(ShieldedPods { pods, of }) = count
        && of > 0
    {
        text += &format!("; {pods} of {of} pods read copies now");
    }
    text
}

fn source(report: &WorkloadReport, name: &SourceRef) -> Source {
    let has_changed = report.change.as_ref().is_some_and(|change| change.includes(name));
    let state = match report.sources.get(name) {
        None => Finding::Untracked,
        Some(Condition::Ignored) => Finding::Ignored,
        Some(Condition::Unreadable) => Finding::Unreadable,
        Some(Condition::Missing) => Finding::Missing,
        Some(Condition::Present { .. }) if has_changed => Finding::Changed,
        Some(Condition::Present { .. }) => Finding::Unchanged,
    };
    let mut keys = Vec::new();
    for (key, state) in key_findings(report, name) {
        keys.push(Key { name: key.clone(), state, uses: uses(&report.workload, name, Some(key)) });
    }
    Source {
        kind: name.kind.kind(),
        name: name.name.to_string(),
        target: name.to_string(),
        state,
        uses: uses(&report.workload, name, None),
        keys,
    }
}

fn key_findings<'a>(report: &'a WorkloadReport, name: &SourceRef) -> Vec<(&'a String, Finding)> {
    let Some(Condition::Present { keys, lacking, filter }) = report.sources.get(name) else {
        return Vec::new();
    };
    let drift = report.change.iter().flat_map(|change| &change.drifts).find(|drift| drift.source == *name);
    let changed: BTreeSet<_> = drift.into_iter().flat_map(|drift| drift.keys.iter().flatten()).collect();

    let mut findings = Vec::new();
    for key in keys {
        findings.push((key, if changed.contains(key) { Finding::Changed } else { Finding::Unchanged }));
    }
    for key in changed {
        if keys.binary_search(key).is_err() && !lacking.contains(key) {
            findings.push((key, Finding::Removed));
        }
    }
    findings.extend(lacking.iter().map(|key| (key, Finding::Missing)));

    let matching = report.policy.ignore.iter().filter(|(pattern, _)| pattern.matches(name));
    let ignored: BTreeSet<_> =
        matching.filter_map(|(_, key)| key.as_ref()).filter(|key| !filter.covers(key)).collect();
    findings.extend(ignored.into_iter().map(|key| (key, Finding::Ignored)));
    findings
}

/// Where the containers read `key` of a source, or with `None` any key.
fn uses(workload: &Workload, source: &SourceRef, key: Option<&String>) -> Vec<String> {
    let mut found = BTreeSet::new();
    for used in workload.references.get(source).into_iter().flat_map(|reference| &reference.uses) {
        let sees_key = match (key, &used.keys) {
            (Some(key), Some(seen)) => seen.contains(key),
            _ => true,
        };
        if sees_key {
            found.insert(format!("{} in {}", used.via, used.container));
        }
    }
    if !found.is_empty() {
        return found.into_iter().collect();
    }
    if workload.references.has_unmounted_volume(source) {
        return vec!["volume, if an injected sidecar mounts it".into()];
    }
    vec!["watched".into()]
}
