//! `freshen post-render`.

use std::path::{Path, PathBuf};

use super::{
    Failure, Outcome,
    connection::ClusterArgs,
    exit,
    files::{STANDARD_INPUT, read_bytes},
    helm_stderr,
    output::{print_document, warn},
};
use crate::{helm::PostRenderer, manifest};

/// Add to each workload in a manifest stream a checksum of the sources that it reads there
#[derive(clap::Args)]
#[command(
    after_help = "It reads standard input and needs no cluster. --namespace is for objects that name none.\n\n\
    Example:\n  helm upgrade shop ./chart --post-renderer freshen --post-renderer-args post-render    # Helm 3"
)]
pub struct Args {
    /// Key the checksum with this file's content, so that it cannot be used to test guesses of a Secret
    #[arg(long, env = "FRESHEN_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,

    /// Fail if there is a warning, so that Helm installs nothing
    #[arg(long)]
    strict: bool,
}

impl Args {
    pub fn run(self, args: &ClusterArgs) -> Outcome {
        let key = self.key_file.as_deref().map(read_key).transpose()?;
        let stream = read_stream()?;
        let namespace = args.namespace().unwrap_or(manifest::UNNAMED);
        let rendered =
            PostRenderer { kinds: &args.kinds()?, namespace, key: key.as_deref() }.render(&stream)?;
        if self.strict && !rendered.warnings.is_empty() {
            return Err(format!("--strict allows no warning: {}", rendered.warnings.join("; ")).into());
        }
        for warning in &rendered.warnings {
            warn(warning);
        }
        helm_stderr::relay_warnings(&rendered.warnings);
        print_document(&rendered.stream)?;
        exit(true)
    }
}

fn read_key(path: &Path) -> Result<Vec<u8>, Failure> {
    let content = read_bytes(path).map_err(|error| format!("{}: {error}", path.display()))?;
    match content.trim_ascii() {
        [] => Err(format!("{} is empty", path.display()).into()),
        key => Ok(key.to_vec()),
    }
}

/// The stream is passed on byte for byte, so anything but UTF-8 is refused rather than converted.
fn read_stream() -> Result<String, Failure> {
    let bytes = read_bytes(Path::new(STANDARD_INPUT)).map_err(|error| format!("standard input: {error}"))?;
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        format!("line {}: this is not UTF-8", valid.split(|byte| *byte == b'\n').count()).into()
    })
}
