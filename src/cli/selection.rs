//! The arguments that choose workloads, as kubectl has them.

use super::{
    Failure,
    connection::{ClusterArgs, name},
    output::warn,
    usage,
};
use crate::{
    cluster::Cluster,
    model::{Kinds, SourceKind, SourceRef},
    view::{ClusterSnapshot, Selected, Selection, Target, WorkloadReport},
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
        match &self.selector {
            Some(blank) if blank.trim().is_empty() => Err(usage(BLANK_SELECTOR)),
            _ if self.is_empty() => Err(usage(advice)),
            _ => Ok(()),
        }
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
        // Wrong usage is told before a kubeconfig is looked for.
        let kinds = args.kinds()?;
        self.resolve("", kinds.clone())?;
        let cluster = args.open().await?;
        let selection = self.resolve(cluster.default_namespace(), kinds)?;
        Ok((cluster, selection))
    }
}

/// `KIND/NAME…`, `KIND NAME…` or `KIND,KIND`.
fn targets(words: &[String], kinds: &Kinds) -> Result<Vec<Target>, String> {
    let unknown = |kind: &str| {
        format!("{kind:?} is not a kind of workload or source: write KIND/NAME, as in deployment/web")
    };
    let named = |kind: &str, object: &str| {
        let object = name(object).map_err(|rule| format!("{object:?} is not a name: {rule}"))?;
        match (SourceKind::parse(kind), kinds.named(kind)) {
            (Some(kind), _) => Ok(Target::Source(SourceRef::local(kind, &object))),
            (_, Some(kind)) => Ok(Target::Workload(kind, object)),
            _ => Err(unknown(kind)),
        }
    };
    match words {
        [list] if !list.contains('/') => list
            .split(',')
            .map(|kind| match SourceKind::parse(kind) {
                Some(source) => Err(format!("name one, as in {source}/app, for the workloads that use it")),
                None => kinds.named(kind).map(Target::Kind).ok_or_else(|| unknown(kind)),
            })
            .collect(),
        [kind, names @ ..] if !kind.contains('/') => names.iter().map(|object| named(kind, object)).collect(),
        _ => words
            .iter()
            .map(|word| {
                word.split_once('/')
                    .ok_or_else(|| unknown(word))
                    .and_then(|(kind, object)| named(kind, object))
            })
            .collect(),
    }
}

/// Looks at a selection, again and again if need be.
pub struct ReportReader<'a> {
    pub cluster: &'a Cluster,
    pub selection: Selection,
    pub survey: ClusterSnapshot<'a>,
    warned: bool,
}

impl<'a> ReportReader<'a> {
    pub fn new(cluster: &'a Cluster, selection: Selection) -> ReportReader<'a> {
        ReportReader {
            cluster,
            selection: selection.without_pods(),
            survey: ClusterSnapshot::new(cluster),
            warned: false,
        }
    }

    /// The selected workloads that are tracked, and any other that a target names.
    pub async fn look(&mut self) -> Result<Vec<WorkloadReport>, crate::cluster::Error> {
        let selected = self.selection.read(self.cluster).await?;
        if !std::mem::replace(&mut self.warned, true) {
            warn_of_refusals(&selected);
        }
        let mut judged = self.survey.look(selected.workloads).await?;
        judged.retain(|it| {
            (it.status.is_some() || self.selection.names(&it.workload))
                && self.selection.admits(&it.workload, |source| it.tracks(source))
        });
        Ok(judged)
    }

    pub fn nothing_found(&self) -> String {
        let place = self
            .selection
            .namespace
            .as_ref()
            .map_or("any namespace".into(), |name| format!("namespace {name}"));
        let Selection { targets, labels, release, .. } = &self.selection;
        let narrowed = !targets.is_empty() || labels.is_some() || release.is_some();
        format!("no tracked workload was found in {place}{}", if narrowed { " that matches" } else { "" })
    }
}

pub fn warn_of_refusals(selected: &Selected) {
    let plurals: Vec<_> = selected.refused.iter().map(|kind| kind.plural).collect();
    if !plurals.is_empty() {
        warn(format!("you may not list {}, so those are left out", plurals.join(", ")));
    }
}

pub fn untracked(report: &WorkloadReport) -> String {
    let id = &report.workload.id;
    format!("{id} is not tracked; freshen explain {id} -n {} says why", id.namespace)
}
