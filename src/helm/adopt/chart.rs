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
    pub content: String,
    pub is_secret: bool,
}

impl File {
    pub fn chart_yaml(chart: &Path, release: &str) -> File {
        let description = "Adopted from running objects by freshen";
        let metadata =
            json!({"apiVersion": "v2", "name": release, "description": description, "version": "0.1.0"});
        File { path: chart.join("Chart.yaml"), content: yaml::document(&metadata), is_secret: false }
    }

    /// The template of one object, under a file name that none of `others` has.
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

    /// Whether the file is there already. One with other content is an error.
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

    /// Writes a draft first, so that a kill never leaves half a file. The draft is hidden, so Helm would skip it.
    fn create(&self) -> io::Result<()> {
        if let Some(folder) = self.path.parent() {
            fs::create_dir_all(folder)?;
        }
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
        findings.ok_or_record(file.is_written());
        if file.is_secret {
            let path = file.path.display();
            findings
                .warnings
                .push(format!("{path} holds Secret data (mode 0600); keep it out of version control"));
        }
    }
}

/// Helm would install any other file that is among a new chart's templates.
pub fn check_for_other_templates(chart: &Path, files: &[File], findings: &mut Findings) {
    let Ok(children) = chart.join("templates").read_dir() else { return };
    for child in children.flatten() {
        let path = child.path();
        let is_hidden = child.file_name().to_string_lossy().starts_with('.');
        let is_planned = files.iter().any(|file| file.path == path);
        if !is_hidden && !is_planned {
            findings
                .problems
                .push(format!("{} is not of this selection; choose another --output", path.display()));
        }
    }
}
