//! Turns running objects into a Helm release.
//!
//! ```text
//! select ──▶ clean ──▶ chart files ──▶ check ──▶ Plan ──▶ write files, move ownership, run Helm
//! ```
//!
//! Nothing is written until there is a [`Plan`], and every write after that can be repeated, so that the
//! same command finishes a run that was cut short.

mod chart;
mod check;
mod clean;
mod diff;
mod discovery;
mod dry_run;
mod execute;
mod fields;
mod object;
mod ownership;
mod plan;
mod program;
mod release;
mod select;
mod size;
mod yaml;

use std::path::PathBuf;

pub use plan::{Action, Plan};
pub use program::Helm;
pub use select::Target;

use crate::model::Kinds;

type Failure = Box<dyn std::error::Error>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// A new release, of a chart that is written from the objects.
    NewChart,
    /// A new release of a chart that the user has.
    ExistingChart,
    /// An existing release and its chart gain objects.
    Into,
}

/// What the command line asks for.
pub struct Request {
    pub release: String,
    pub mode: Mode,
    pub chart: PathBuf,
    pub targets: Vec<Target>,
    pub selector: Option<String>,
    pub kinds: Kinds,
    pub ignore_missing: bool,
    pub take_ownership: bool,
    pub allow_restart: bool,
    pub overwrite_secrets: bool,
}

/// What the checks have to say, gathered so that one run shows all of it.
#[derive(Default)]
pub struct Findings {
    /// Each of these stops the adoption.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    /// Each object that is not adopted, with the reason.
    pub left_out: Vec<(String, &'static str)>,
}

impl Findings {
    /// Records an error as a problem, so that the other checks can still run.
    fn ok_or_record<T>(&mut self, result: Result<T, impl ToString>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.problems.push(error.to_string());
                None
            }
        }
    }
}
