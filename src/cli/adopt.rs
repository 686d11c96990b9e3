//! `freshen adopt`.

use std::path::PathBuf;

use clap::{ArgGroup, ValueHint, builder::NonEmptyStringValueParser};

use super::{
    Failure, Outcome,
    connection::{self, ClusterArgs},
    exit,
    output::{DetailedError, Table, print_document, print_table, say, warn},
    usage,
};
use crate::{
    cluster::Connection,
    helm::adopt::{Action, Helm, Mode, Plan, Request},
    model::join_truncated,
};

/// Turn running objects into a Helm release, with no pod restarted and nothing deleted
#[derive(clap::Args)]
#[command(group(ArgGroup::new("release").required(true)), args_override_self = true)]
#[command(after_help = "Everything is checked before the first write. After a failure, the same command \
    finishes the job.\n\nExamples:\n  freshen adopt deployment:web,service:web --name shop --dry-run\n  \
    freshen adopt -l app=cart --into shop --chart ./shop\n  freshen adopt --name shop --chart ./mine -f live.yaml")]
pub struct Args {
    /// Objects of any kind, as KIND:NAME or KIND/NAME, separated by spaces or commas
    #[arg(value_name = "KIND:NAME")]
    targets: Vec<String>,

    /// Also adopt the namespace's objects that have these labels
    #[arg(short = 'l', long, value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,

    /// The name of the new release
    #[arg(long, group = "release", value_name = "RELEASE", value_parser = release_name)]
    name: Option<String>,

    /// Add to this release and to its chart, keeping its values
    #[arg(long, group = "release", requires = "chart", value_name = "RELEASE", value_parser = release_name)]
    into: Option<String>,

    /// Where the new chart goes [default: ./RELEASE]
    #[arg(short, long, conflicts_with = "chart", value_name = "DIR", value_hint = ValueHint::DirPath)]
    output: Option<PathBuf>,

    /// The chart of the release in --into; without that, a chart to adopt into as it is
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    chart: Option<PathBuf>,

    /// A file of values for --chart
    #[arg(short = 'f', long, requires = "chart", conflicts_with = "output", value_name = "FILE", value_hint = ValueHint::FilePath)]
    values: Vec<String>,

    /// A value for --chart
    #[arg(long, requires = "chart", conflicts_with = "output", value_name = "KEY=VALUE")]
    set: Vec<String>,

    /// Go on even if --chart restarts pods
    #[arg(long, requires = "chart", conflicts_with = "output")]
    allow_restart: bool,

    /// Go on even if --chart changes or removes the values of a Secret
    #[arg(long, requires = "chart", conflicts_with = "output")]
    overwrite_secrets: bool,

    /// Leave out named objects that do not exist
    #[arg(long)]
    ignore_missing: bool,

    /// Also adopt objects that belong to another release
    #[arg(long)]
    take_ownership: bool,

    /// Check and show the plan, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Print the manifests, without the values of Secrets
    #[arg(long)]
    debug: bool,

    /// The Helm program, 3.17 or later
    #[arg(long, env = "FRESHEN_HELM", default_value = "helm", value_name = "PATH", value_hint = ValueHint::ExecutablePath)]
    helm: PathBuf,
}

fn release_name(text: &str) -> Result<String, &'static str> {
    let has_dash_at_an_end = text.split('.').any(|part| part.starts_with('-') || part.ends_with('-'));
    if text.len() > 53 || has_dash_at_an_end || connection::name(text).is_err() {
        return Err(
            "a release's name has up to 53 lower-case letters, digits, '-' and '.', with a letter or digit at each end",
        );
    }
    Ok(text.to_owned())
}

impl Args {
    pub async fn run(self, flags: &ClusterArgs) -> Outcome {
        let request = self.request(flags)?;
        let release = request.release.clone();
        let chart = request.chart.display().to_string();
        let cluster = flags.open().await?;
        let connection =
            Connection { namespace: Some(cluster.default_namespace().into()), ..flags.connection() };
        let files = self.values.iter().map(|file| format!("--values={file}"));
        let value_flags = files.chain(self.set.iter().map(|value| format!("--set={value}"))).collect();
        let plan = Plan::make(&cluster, Helm::new(self.helm, connection, value_flags)?, request).await?;

        show(&plan, self.debug)?;
        if !plan.findings.problems.is_empty() {
            for problem in &plan.findings.problems {
                say(format_args!("error: {problem}"));
            }
            say("Nothing was written.");
            return exit(false);
        }
        let protected =
            join_truncated(plan.steps.iter().filter(|step| step.needs_keep_policy).map(|step| &step.address));
        if !protected.is_empty() {
            say(format_args!(
                "helm.sh/resource-policy: keep goes on {protected}, so that helm rollback deletes nothing adopted."
            ));
        }
        if plan.deletes_pending_record() {
            say("An earlier adoption was cut short; its pending release record will be deleted.");
        }
        if self.dry_run {
            say(format_args!("Dry run: release {release} can be made from {chart}. Nothing was written."));
            return exit(true);
        }
        plan.execute(&cluster).await.map_err(|error| DetailedError {
            summary: error.to_string(),
            details: vec![
                "The objects still run. Mend the cause, and run the same command to finish.".into(),
            ],
        })?;
        if plan.is_finished {
            say(format_args!("Release {release} has all of this already."));
        } else {
            say(format_args!("Release {release} is at revision {}; its chart is {chart}.", plan.revision()));
        }
        exit(true)
    }

    fn request(&self, flags: &ClusterArgs) -> Result<Request, Failure> {
        let mut targets = Vec::new();
        for word in
            self.targets.iter().flat_map(|list| list.split([',', ' '])).filter(|word| !word.is_empty())
        {
            targets.push(word.parse().map_err(|advice| usage(format_args!("{word}: {advice}")))?);
        }
        let mode = if self.into.is_some() {
            Mode::Into
        } else if self.chart.is_some() {
            Mode::ExistingChart
        } else {
            Mode::NewChart
        };
        if self.selector.as_ref().is_some_and(|selector| selector.trim().is_empty()) {
            return Err(usage(super::selection::BLANK_SELECTOR));
        }
        if targets.is_empty() && self.selector.is_none() && mode != Mode::ExistingChart {
            return Err(usage("name objects or give -l, as in: freshen adopt deployment:web --name shop"));
        }
        if self.values.iter().any(|file| file == "-") {
            return Err(usage("Helm reads the values more than once, so -f needs a file"));
        }
        let release = self.into.clone().or(self.name.clone()).unwrap_or_default();
        let chart =
            self.chart.clone().or(self.output.clone()).unwrap_or_else(|| format!("./{release}").into());
        Ok(Request {
            chart,
            release,
            mode,
            targets,
            selector: self.selector.clone(),
            kinds: flags.kinds()?,
            ignore_missing: self.ignore_missing,
            take_ownership: self.take_ownership,
            allow_restart: self.allow_restart,
            overwrite_secrets: self.overwrite_secrets,
        })
    }
}

fn show(plan: &Plan, with_manifests: bool) -> std::io::Result<()> {
    let mut table = Table::new(false, &["OBJECT", "PLAN", "DETAIL"]);
    for step in &plan.steps {
        let action = match step.action {
            Action::Adopt => "adopt",
            Action::Create => "create",
            Action::Retain => "in release",
        };
        let mut changes = step.changes();
        table.row("", &[step.address.to_string(), action.into(), changes.next().unwrap_or_default()]);
        for change in changes {
            table.row("", &[" ", " ", &change]);
        }
    }
    for (object, reason) in &plan.findings.left_out {
        table.row("", &[object, "leave out", reason]);
    }
    if !plan.steps.is_empty() || !plan.findings.left_out.is_empty() {
        print_table(&table.finish())?;
    }
    if with_manifests {
        for step in &plan.steps {
            print_document(&format!("---\n{}", step.manifest()))?;
        }
    }
    for warning in &plan.findings.warnings {
        warn(warning);
    }
    Ok(())
}
