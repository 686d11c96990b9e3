//! `freshen completions`.

use std::ffi::OsString;

use clap::{CommandFactory, ValueEnum};
use clap_complete::Shell;

use super::{Cli, Outcome, exit, output::print_document};

/// Print a script that completes commands and flags
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(freshen completions bash)\n  \
    freshen completions kubectl | install -m 755 /dev/stdin ~/.local/bin/kubectl_complete-freshen")]
pub struct Args {
    /// A shell, or kubectl for the program through which it completes `kubectl freshen`
    #[arg(value_parser = ["bash", "zsh", "fish", "powershell", "elvish", "kubectl"])]
    shell: String,
}

impl Args {
    pub fn run(self) -> Outcome {
        let mut script = Vec::new();
        match Shell::from_str(&self.shell, false) {
            Ok(shell) => clap_complete::generate(shell, &mut Cli::command(), "freshen", &mut script),
            // The only other value is kubectl.
            Err(_) => {
                script.extend(format!("#!/bin/sh\nexec kubectl-freshen {FOR_KUBECTL} \"$@\"\n").bytes())
            }
        }
        print_document(&String::from_utf8_lossy(&script))?;
        exit(true)
    }
}

/// The hidden command that the script for kubectl runs.
pub const FOR_KUBECTL: &str = "__complete";

/// Answers kubectl, which passes the words so far and takes one candidate a line.
pub fn for_kubectl(words: impl Iterator<Item = OsString>) -> Outcome {
    let words: Vec<_> = [OsString::from("freshen")].into_iter().chain(words).collect();
    let last_word = words.len() - 1;
    let folder = std::env::current_dir().ok();
    let candidates =
        clap_complete::engine::complete(&mut Cli::command(), words, last_word, folder.as_deref())
            .unwrap_or_default();
    let lines: String =
        candidates.iter().map(|candidate| format!("{}\n", candidate.get_value().display())).collect();
    // The last line is a directive of Cobra's completion protocol: 4 tells the shell not to offer file names.
    print_document(&(lines + ":4\n"))?;
    exit(true)
}
