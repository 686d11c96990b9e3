//! `-f`: files, folders and standard input.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use super::Failure;
use crate::manifest::{self, Entry, InputSize, MAX_BYTES, RepeatedKey, Stream};

pub const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
pub struct FileArgs {
    /// A manifest, a folder of them, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE", value_hint = clap::ValueHint::AnyPath)]
    pub files: Vec<PathBuf>,

    /// Read subdirectories too
    #[arg(short = 'R', long, requires = "files")]
    recursive: bool,
}

/// An object, and the file that it is from.
pub struct FileEntry {
    pub file: Rc<str>,
    pub entry: Entry,
    pub repeated_keys: Vec<RepeatedKey>,
}

impl FileEntry {
    /// Puts the file's name before an error about this object.
    pub fn locate(&self, error: manifest::Error) -> Failure {
        format!("{}: {error}", self.file).into()
    }
}

impl FileArgs {
    /// The objects in all of the files. One that names no namespace gets `namespace`.
    pub fn read(&self, namespace: &str) -> Result<Vec<FileEntry>, Failure> {
        let files = self.read_texts()?;

        // Every file is measured before any is parsed, so that too large an input costs no more memory than its text.
        let mut size = InputSize::default();
        let mut streams = Vec::new();
        for (file, text) in &files {
            streams
                .push((file, Stream::measure(text, &mut size).map_err(|error| format!("{file}: {error}"))?));
        }

        let mut all = Vec::new();
        for (file, stream) in streams {
            parse_into(&mut all, file, stream, namespace).map_err(|error| format!("{file}: {error}"))?;
        }
        Ok(manifest::latest(all, |object| &object.entry))
    }

    /// The name and text of each file.
    fn read_texts(&self) -> Result<Vec<(Rc<str>, String)>, Failure> {
        let mut files = Vec::new();
        let mut bytes_left = MAX_BYTES;
        for path in self.paths()? {
            let file: Rc<str> = if path == Path::new(STANDARD_INPUT) {
                "standard input".into()
            } else {
                path.to_string_lossy().into()
            };
            let bytes = read_at_most(&path, bytes_left).map_err(|error| format!("{file}: {error}"))?;
            bytes_left -= bytes.len();
            files.push((file, decode(&bytes)));
        }
        Ok(files)
    }

    fn paths(&self) -> Result<Vec<PathBuf>, Failure> {
        let mut paths = Vec::new();
        for path in &self.files {
            if !path.is_dir() {
                paths.push(path.clone());
                continue;
            }
            let folder = path.display();
            let found = self.manifests_in(path).map_err(|error| format!("{folder}: {error}"))?;
            if found.is_empty() {
                return Err(
                    format!("{folder} has no .yaml, .yml or .json file; -R searches its subfolders").into()
                );
            }
            paths.extend(found);
        }
        Ok(paths)
    }

    fn manifests_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut children = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        children.sort_by_key(|child| child.file_name());
        let mut found = Vec::new();
        for child in children {
            let path = child.path();
            // A link to a folder does not count as one here, since it may lead in a circle.
            if child.file_type()?.is_dir() {
                if self.recursive {
                    found.extend(self.manifests_in(&path)?);
                }
            } else if path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json") {
                found.push(path);
            }
        }
        Ok(found)
    }
}

fn parse_into(
    all: &mut Vec<FileEntry>,
    file: &Rc<str>,
    stream: Stream,
    namespace: &str,
) -> Result<(), manifest::Error> {
    for document in stream.documents() {
        let document = document?;
        // Both the repeated keys and the entries are in the order of their places in the document.
        let mut repeats = manifest::repeated_keys(document.text).into_iter().peekable();
        for entry in manifest::entries(document, namespace)? {
            let mut repeated_keys = Vec::new();
            // A key that the list around an object repeats is reported with the next object.
            while let Some(repeat) = repeats
                .next_if(|repeat| repeat.items <= entry.items || repeat.items.starts_with(&entry.items))
            {
                repeated_keys.push(repeat);
            }
            manifest::check_object_count(all.len() + 1, entry.line)?;
            all.push(FileEntry { file: Rc::clone(file), entry, repeated_keys });
        }
    }
    Ok(())
}

pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(decode(&read_bytes(path)?))
}

/// Reads a file that is a command's whole input. `-` is standard input.
pub fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    read_at_most(path, MAX_BYTES)
}

fn read_at_most(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> =
        if path == Path::new(STANDARD_INPUT) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(manifest::too_many_bytes()));
    }
    Ok(bytes)
}

/// The text is UTF-8, unless a byte order mark says that it is UTF-16.
fn decode(bytes: &[u8]) -> String {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    text.into_owned()
}
