//! Gets the post-renderer's messages to the person who runs Helm.
//!
//! Helm captures a post-renderer's standard error. Helm 3 shows it only after a failure, and Helm 4 never does.
//! So the messages are also written to Helm's own standard error, which Linux offers under `/proc`, or else to
//! the terminal.

use std::{
    error::Error,
    fs::{self, File},
    io::Write,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use super::output::escape;

/// After `helm ... >log 2>&1`, Helm writes at its own offset in the file, and so over whatever was appended.
/// This much blank space keeps a message clear of Helm's error, or of the notes of most charts.
const ROOM_FOR_HELMS_OUTPUT: usize = 4096;

/// How many wrapper scripts there may be between Helm and freshen.
const MAX_WRAPPERS: usize = 8;

pub fn relay_warnings(warnings: &[String]) {
    let lines: String =
        warnings.iter().map(|warning| format!("freshen: warning: {}\n", escape(warning))).collect();
    if !lines.is_empty() {
        relay(&lines);
    }
}

pub fn relay_error(error: &(dyn Error + 'static)) {
    // Only Helm 4 runs a post-renderer as a plugin. Helm 3 prints the error itself.
    if std::env::var_os("HELM_PLUGIN_NAME").is_none() {
        return;
    }
    let text = error.to_string();
    let message = match error.downcast_ref::<clap::Error>() {
        // The first line says what is wrong, and the rest is usage.
        Some(_) => text.lines().next().unwrap_or_default().trim_start_matches("error: "),
        None => &text,
    };
    relay(&format!("freshen: error: {}\n", escape(message)));
}

/// This is done on a best-effort basis, since a failure to deliver has nowhere to be reported.
fn relay(lines: &str) {
    let Some(mut destination) = open_destination() else { return };
    if destination.metadata().is_ok_and(|metadata| metadata.is_file()) {
        _ = writeln!(destination, "{:ROOM_FOR_HELMS_OUTPUT$}", "");
    }
    _ = destination.write_all(lines.as_bytes());
}

/// Returns `None` where freshen's own standard error reaches its reader, so that nothing is said twice.
fn open_destination() -> Option<File> {
    let is_captured = fs::metadata("/dev/stderr").is_ok_and(|metadata| metadata.file_type().is_fifo());
    if !is_captured {
        return None;
    }
    let append = |path: &Path| File::options().append(true).open(path).ok();
    let terminal = Path::new("/dev/tty");
    // Without /proc, as on macOS, there is no telling who captures.
    if !Path::new("/proc/self").exists() {
        return append(terminal);
    }
    let capturer = capturing_process()?;
    let is_helm = fs::read_to_string(capturer.join("comm")).is_ok_and(|name| name.contains("helm"));
    if !is_helm {
        return None;
    }
    // A socket, or a pipe that another user made, cannot be opened this way.
    append(&capturer.join("fd/2")).or_else(|| append(terminal))
}

/// The `/proc` folder of the nearest ancestor whose standard error is not the same as freshen's.
fn capturing_process() -> Option<PathBuf> {
    let stderr_of = |process: &Path| fs::read_link(process.join("fd/2")).ok();
    let mut process = PathBuf::from("/proc/self");
    let own_stderr = stderr_of(&process);
    for _ in 0..=MAX_WRAPPERS {
        let status = fs::read_to_string(process.join("status")).ok()?;
        let parent_id = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        process = Path::new("/proc").join(parent_id.trim());
        if stderr_of(&process) != own_stderr {
            return Some(process);
        }
    }
    None
}
