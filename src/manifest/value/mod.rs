//! Checks the values inside a ConfigMap or Secret. A parser's message may quote a Secret, so only the
//! line of an error is kept.

mod certificates;
#[cfg(test)]
pub mod fixtures;
mod json;
mod pem;
#[cfg(test)]
mod tests;
mod toml;
mod x509;
mod xml;
mod yaml;

use std::collections::BTreeMap;

use crate::model::{
    PlainValues,
    verdict::{Format, Unparsed, Verdict, Verdicts},
};

/// Kubernetes stores no larger source.
const MAX_VALUE_BYTES: usize = 1 << 20;

/// Why a value does not parse. Lines count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Failure {
    Syntax {
        line: usize,
    },
    /// The value is in a form that some programs read on purpose, such as JSON with comments.
    Dialect {
        line: usize,
    },
    PastLimit,
}

pub fn check_all(values: &PlainValues) -> Verdicts {
    let mut verdicts = BTreeMap::new();
    let mut pem_values = BTreeMap::new();
    for (&key, value) in values {
        let format = match Format::of_key(key) {
            Some(format) => format,
            None if pem::is_in(value) => Format::Pem,
            None => continue,
        };
        // This drops a byte order mark, and reads UTF-16 if the mark says so.
        let (text, _, _) = encoding_rs::UTF_8.decode(value);
        let parsed = match format {
            _ if value.len() > MAX_VALUE_BYTES => Err(Failure::PastLimit),
            Format::Json => json::check(&text),
            Format::Yaml => yaml::check(&text),
            Format::Toml => toml::check(&text),
            Format::Xml => xml::check(&text),
            Format::Pem => pem::parse(&text).map(|contents| {
                pem_values.insert(key, contents);
            }),
        };
        if let Err(failure) = parsed {
            verdicts.insert(key.to_owned(), Verdict::Unparsed(describe(failure, format, &text)));
        }
    }
    verdicts.extend(certificates::judge(&pem_values));
    verdicts.into()
}

fn describe(failure: Failure, format: Format, text: &str) -> Unparsed {
    match failure {
        Failure::Syntax { line } => {
            let may_be_intended = is_placeholder(text) || is_template(format, text, line);
            Unparsed { format, line: Some(line), may_be_intended }
        }
        Failure::Dialect { line } => Unparsed { format, line: Some(line), may_be_intended: true },
        Failure::PastLimit => Unparsed { format, line: None, may_be_intended: true },
    }
}

/// Whether the value is empty or a single word, as one is that something else fills in later.
fn is_placeholder(text: &str) -> bool {
    text.trim().chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

fn is_template(format: Format, text: &str, failing_line: usize) -> bool {
    const MARKERS: [&str; 6] = ["{{", "{%", "<%", "${", "$(", "%{"];
    let has_marker = |text: &str| MARKERS.iter().any(|marker| text.contains(marker));
    let line = text.lines().nth(failing_line - 1).unwrap_or_default();
    if has_marker(line) || line.contains('$') {
        return true;
    }
    // A JSON parser stops at the very marker. The others may stop many lines after it.
    format != Format::Json && has_marker(text)
}

/// A syntax error at a byte offset.
fn error_at(text: &str, offset: usize) -> Failure {
    Failure::Syntax { line: line_at(text, offset) }
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
