//! `freshen post-render`.

use std::path::{Path, PathBuf};

use super::{
    Outcome,
    connection::ClusterArgs,
    exit,
    files::read_bytes,
    output::{print_document, warn},
};
use crate::helm::PostRenderer;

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
}

impl Args {
    pub fn run(self, args: &ClusterArgs) -> Outcome {
        let key = self.key_file.as_ref().map(|path| match std::fs::read(path) {
            Ok(key) if key.trim_ascii().is_empty() => Err(format!("{} is empty", path.display())),
            read => read.map_err(|error| format!("{}: {error}", path.display())),
        });
        let key = key.transpose()?;
        let bytes = read_bytes(Path::new("-")).map_err(|error| format!("standard input: {error}"))?;
        let stream = str::from_utf8(&bytes).map_err(|error| {
            format!(
                "line {}: this is not UTF-8",
                bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count()
            )
        })?;
        let namespace = args.namespace().unwrap_or_default();
        let rendered =
            PostRenderer { kinds: &args.kinds()?, namespace, key: key.as_deref().map(<[u8]>::trim_ascii) }
                .render(stream)?;
        rendered.warnings.iter().for_each(warn);
        print_document(&rendered.stream)?;
        exit(true)
    }
}
