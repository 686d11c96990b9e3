//! `-f`: files, folders and standard input.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::Failure;
use crate::manifest::{self, Entry, MAX_BYTES};

#[derive(clap::Args)]
pub struct FileArgs {
    /// A manifest, a folder of them, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE", value_hint = clap::ValueHint::AnyPath)]
    pub files: Vec<PathBuf>,

    /// Look in a folder's folders too
    #[arg(short = 'R', long, requires = "files")]
    recursive: bool,
}

/// An object, and the file that it is from.
pub struct FileEntry {
    pub file: String,
    pub entry: Entry,
    /// A key that its document has twice.
    pub repeated: Option<String>,
}

impl FileEntry {
    pub fn blame(&self, error: manifest::Error) -> Failure {
        format!("{}: {error}", self.file).into()
    }
}

impl FileArgs {
    pub fn read(&self, namespace: &str) -> Result<Vec<FileEntry>, Failure> {
        let mut paths = Vec::new();
        for path in &self.files {
            let before = paths.len();
            self.expand(path, &mut paths).map_err(|error| format!("{}: {error}", path.display()))?;
            if paths.len() == before {
                return Err(format!(
                    "{} has no .yaml, .yml or .json file; -R looks in its folders",
                    path.display()
                )
                .into());
            }
        }
        let mut all = Vec::new();
        for path in paths {
            let file =
                if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
            all.extend(read_file(&path, &file, namespace).map_err(|error| format!("{file}: {error}"))?);
        }
        Ok(manifest::latest(all, |located| &located.entry))
    }

    fn expand(&self, path: &Path, paths: &mut Vec<PathBuf>) -> io::Result<()> {
        if !path.is_dir() {
            paths.push(path.to_owned());
            return Ok(());
        }
        let mut children = path.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        children.sort_by_key(|child| child.file_name());
        for child in children {
            let is_manifest =
                child.path().extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json");
            // A link to a folder is not followed, as it may lead in a circle.
            match child.file_type()?.is_dir() {
                true if self.recursive => self.expand(&child.path(), paths)?,
                false if is_manifest => paths.push(child.path()),
                _ => {}
            }
        }
        Ok(())
    }
}

fn read_file(path: &Path, file: &str, namespace: &str) -> Result<Vec<FileEntry>, Failure> {
    let text = read_text(path)?;
    let mut found = Vec::new();
    for document in manifest::documents(&text) {
        let document = document?;
        let mut repeated =
            crate::model::dialect::is_mentioned(document.text).then(|| document.repeated_key()).flatten();
        let entries = manifest::entries(document, namespace)?;
        found.extend(entries.into_iter().map(|entry| FileEntry {
            file: file.into(),
            entry,
            repeated: repeated.take(),
        }));
    }
    Ok(found)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read_bytes(path)?).0.into_owned())
}

/// `-` is standard input.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20)));
    }
    Ok(bytes)
}
