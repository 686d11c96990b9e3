//! Whether Helm can store the release.
//!
//! Helm keeps a release in one Secret or ConfigMap, as JSON that is gzipped and then base64-encoded. That JSON has
//! each object twice: in the manifest, and as a template of the chart. Helm's own dry run stores nothing, so it
//! does not notice when the result is too large.

use std::io::{self, Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::{Findings, chart::File};
use crate::model::text;

/// The API server's limit on the data of a Secret or ConfigMap.
const MAX_RECORD_BYTES: usize = 1 << 20;
/// Helm's gzip is another implementation, and its JSON is spelt a little differently.
const MARGIN_PERCENT: usize = 2;
/// Helm refuses to load a chart that has a larger file.
const MAX_CHART_FILE_BYTES: usize = 5 << 20;

/// `release` is what Helm's dry run printed for the chart as it is, or null for a new chart. `new_files` will be added to it.
pub fn check(release: &Value, new_files: &[File], findings: &mut Findings) {
    for file in new_files.iter().filter(|file| file.content.len() > MAX_CHART_FILE_BYTES) {
        findings.problems.push(format!(
            "{} would be larger than the {} MiB that Helm allows a chart's file; leave that object out",
            file.path.display(),
            MAX_CHART_FILE_BYTES >> 20
        ));
    }
    let Some(bytes) = findings.ok_or_record(record_bytes(release, new_files)) else { return };
    if bytes + bytes * MARGIN_PERCENT / 100 > MAX_RECORD_BYTES {
        findings.problems.push(format!(
            "the release is too large: Helm would need about {} KiB to store it, and has {} KiB; \
             leave large objects out, or adopt them into several releases",
            bytes >> 10,
            MAX_RECORD_BYTES >> 10
        ));
    }
}

fn record_bytes(release: &Value, new_files: &[File]) -> io::Result<usize> {
    let mut manifest = text(&release["manifest"]).to_owned();
    let mut templates = Vec::new();
    for file in new_files {
        let name = file.path.file_name().unwrap_or_default().display();
        manifest += &format!("---\n# Source: templates/{name}\n{}", file.content);
        templates.push(json!({"name": format!("templates/{name}"), "data": STANDARD.encode(&file.content)}));
    }
    let parts =
        json!([release["info"], release["chart"], templates, release["config"], manifest, release["hooks"]]);

    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    gzip.write_all(parts.to_string().as_bytes())?;
    let compressed = gzip.finish()?.len();
    Ok(compressed.div_ceil(3) * 4)
}
