//! The command line: one file for each command.

mod adopt;
mod applied;
mod approve;
mod check;
mod completions;
mod connection;
mod diff;
mod drain;
mod explain;
mod files;
mod helm_stderr;
mod history;
mod live;
mod method;
mod output;
mod plan;
mod position;
mod post_render;
mod recipes;
mod restart;
mod rollback;
mod run;
mod scan;
mod selection;
mod sources;
mod status;
mod switch;
mod wait;

use std::{error::Error, path::Path, process::ExitCode, time::Duration};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
use connection::ClusterArgs;

use crate::model::parse_duration;

/// Restarts Kubernetes workloads when their ConfigMaps and Secrets change.
#[derive(Parser)]
#[command(name = "freshen", version, max_term_width = 110)]
#[command(after_help = "Example:\n  kubectl annotate deployment/web freshen.dev/auto=true && freshen status")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Status(status::Args),
    Explain(explain::Args),
    History(history::Args),
    Scan(scan::Args),
    Sources(sources::Args),
    Plan(plan::Args),
    Wait(wait::Args),
    Approve(approve::Args),
    Diff(diff::Args),
    Rollback(rollback::Args),
    Check(check::Args),
    Restart(restart::Args),
    Drain(drain::Args),
    PostRender(post_render::Args),
    Adopt(adopt::Args),
    Completions(completions::Args),
}

/// The program prints this and exits 1, or 2 if it comes from [`usage`].
type Failure = Box<dyn Error>;
type Outcome = Result<ExitCode, Failure>;

fn usage(message: impl std::fmt::Display) -> Failure {
    clap::Error::raw(ErrorKind::InvalidValue, output::escape(&message.to_string()) + "\n").into()
}

/// Parses a `--timeout`. As in kubectl, zero means no limit.
fn timeout(text: &str) -> Result<Duration, String> {
    let limit = parse_duration(text)?;
    Ok(if limit.is_zero() { Duration::MAX } else { limit })
}

fn exit(success: bool) -> Outcome {
    Ok(if success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs the `freshen` program with the arguments of this process.
pub fn main() -> ExitCode {
    let error = match try_main() {
        Ok(code) => return code,
        Err(error) => error,
    };
    // This is decided from the raw arguments, because the error may be that they could not be parsed.
    if std::env::args_os().any(|word| word == "post-render") {
        helm_stderr::relay_error(&*error);
    }
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    output::report_error(&*error);
    ExitCode::FAILURE
}

fn try_main() -> Outcome {
    let mut words = std::env::args_os();
    let is_kubectl_plugin =
        words.next().is_some_and(|program| Path::new(&program).ends_with("kubectl-freshen"));
    if words.next().is_some_and(|word| word == completions::FOR_KUBECTL) {
        return completions::for_kubectl(words);
    }
    let name = if is_kubectl_plugin { "kubectl freshen" } else { "freshen" };
    let matches = Cli::command().bin_name(name).try_get_matches()?;
    let cli = Cli::from_arg_matches(&matches)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, cli.run());
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

impl Cli {
    async fn run(self) -> Outcome {
        let cluster = &self.cluster;
        match self.command {
            Command::Run(args) => args.run(cluster).await,
            Command::Status(args) => args.run(cluster).await,
            Command::Explain(args) => args.run(cluster).await,
            Command::History(args) => args.run(cluster).await,
            Command::Scan(args) => args.run(cluster).await,
            Command::Sources(args) => args.run(cluster).await,
            Command::Plan(args) => args.run(cluster).await,
            Command::Wait(args) => args.run(cluster).await,
            Command::Approve(args) => args.run(cluster).await,
            Command::Diff(args) => args.run(cluster).await,
            Command::Rollback(args) => args.run(cluster).await,
            Command::Check(args) => args.run(cluster).await,
            Command::Drain(args) => args.run(cluster).await,
            Command::PostRender(args) => args.run(cluster),
            Command::Restart(args) => args.run(cluster).await,
            Command::Adopt(args) => args.run(cluster).await,
            Command::Completions(args) => args.run(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_help_has_an_example() {
        let root = Cli::command();
        root.clone().debug_assert();
        for command in root.get_subcommands().chain([&root]) {
            let after = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(after.contains("Example"), "{}", command.get_name());
        }
    }
}
