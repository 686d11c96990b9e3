//! The chart's files. None is ever overwritten; one that is already as it should be counts as written.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{
    Findings,
    object::{Address, is_core},
    yaml,
};
use crate::model::truncate;

pub struct File {
    pub path: PathBuf,
    content: String,
    pub is_secret: bool,
}

impl File {
    pub fn chart_yaml(chart: &Path, release: &str) -> File {
        let description = "Adopted from running objects by freshen";
        let about =
            json!({"apiVersion": "v2", "name": release, "description": description, "version": "0.1.0"});
        File { path: chart.join("Chart.yaml"), content: yaml::document(&about), is_secret: false }
    }

    /// Under a name that none of `others` has.
    pub fn template(chart: &Path, address: &Address, object: &Value, others: &[File]) -> File {
        let stem = address.to_string().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        // File names end at 255 bytes, and some file systems ignore case.
        let stem = truncate(&stem, 200).to_ascii_lowercase();
        let mut path = chart.join(format!("templates/{stem}.yaml"));
        let mut number = 1;
        while others.iter().any(|other| other.path == path) {
            number += 1;
            path.set_file_name(format!("{stem}_{number}.yaml"));
        }
        File { path, content: yaml::template(object), is_secret: is_core(object, "Secret") }
    }

    /// Whether it is there already.
    fn is_written(&self) -> Result<bool, String> {
        let path = self.path.display();
        match fs::read(&self.path) {
            Ok(content) if content == self.content.as_bytes() => Ok(true),
            Ok(_) => Err(format!("{path} exists with other content; move it away, or use it with --chart")),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(format!("cannot read {path}: {error}")),
        }
    }

    pub fn write(&self) -> Result<(), String> {
        if self.is_written()? {
            return Ok(());
        }
        self.create().map_err(|error| format!("cannot write {}: {error}", self.path.display()))
    }

    /// Through a draft, so that a kill leaves no half of a file. Helm skips hidden templates.
    fn create(&self) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let draft = self.path.with_file_name(".freshen-draft");
        _ = fs::remove_file(&draft);
        let mut options = fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, if self.is_secret { 0o600 } else { 0o666 });
        options.write(true).create_new(true).open(&draft)?.write_all(self.content.as_bytes())?;
        // Unlike a rename, a link never replaces a file.
        let linked = fs::hard_link(&draft, &self.path);
        linked.and(fs::remove_file(&draft))
    }
}

pub fn check(files: &[File], findings: &mut Findings) {
    for file in files {
        findings.unless_problem(file.is_written());
        if file.is_secret {
            let path = file.path.display();
            findings
                .warnings
                .push(format!("{path} holds Secret data (mode 0600); keep it out of version control"));
        }
    }
}

/// Helm would install whatever else is among a new chart's templates.
pub fn check_for_strangers(chart: &Path, files: &[File], findings: &mut Findings) {
    for entry in chart.join("templates").read_dir().into_iter().flatten().flatten() {
        let path = entry.path();
        if !entry.file_name().to_string_lossy().starts_with('.') && files.iter().all(|file| file.path != path)
        {
            findings
                .problems
                .push(format!("{} is not of this selection; choose another --output", path.display()));
        }
    }
}
