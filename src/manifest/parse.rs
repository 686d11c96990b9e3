//! Parses one document into the value that kubectl would make of it.

use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, Error as YamlError,
    granit_parser::{ErrorKind, Event, ScalarStyle},
};

use super::{
    Error,
    limits::{MAX_BYTES, MAX_DEPTH, MAX_NODES},
    syntax::{self, BYTE_ORDER_MARK},
};

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Yaml,
}

/// An error's line counts from the start of `text`.
pub fn document(text: &str, format: Format) -> Result<Value, Error> {
    match format {
        Format::Json => serde_json::from_str(text)
            .map_err(|error| Error { line: error.line(), message: "invalid JSON".into() }),
        Format::Yaml => yaml_document(text),
    }
}

fn yaml_document(text: &str) -> Result<Value, Error> {
    let loaded = match load_yaml(text) {
        Err(YamlError::NonFiniteFloat { .. }) => load_yaml(&quote_overflowing_numbers(text)),
        loaded => loaded,
    };
    let mut values = loaded.map_err(|error| Error {
        line: error.location().and_then(|location| location.line().try_into().ok()).unwrap_or(1),
        message: describe(&error, text),
    })?;
    if values.len() > 1 {
        return Err(Error {
            line: 1,
            message: "documents must be separated by a line that holds only ---".into(),
        });
    }
    Ok(values.pop().unwrap_or_default())
}

fn load_yaml(text: &str) -> Result<Vec<Value>, YamlError> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        with_snippet: false,
        // The input has been measured already. This raises the library's lower defaults to the same limits.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_total_scalar_bytes: MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

/// To kubectl and Helm, a number too large for a float is text. One commit hash in 100 looks like
/// such a number, as 12e4567 does.
fn quote_overflowing_numbers(text: &str) -> String {
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    let mut quoted = String::new();
    let mut copied = 0;
    for (event, span) in syntax::events(text) {
        if let Event::Scalar(scalar, ScalarStyle::Plain, ..) = event
            && scalar.parse().is_ok_and(f64::is_infinite)
            && let Some(range) = span.byte_range()
            && let Some(before) = text.get(copied..range.start)
        {
            quoted.extend([before, "'", &scalar, "'"]);
            copied = range.end;
        }
    }
    quoted + text.get(copied..).unwrap_or_default()
}

/// The library's own messages may quote the document, so they are not passed on whole.
fn describe(error: &YamlError, text: &str) -> String {
    let is_unrendered_template = text.contains("{{") && !text.contains("# Source:");
    let lone_dash = ErrorKind::PlainScalarStartsWithDashFlowIndicator.to_string();
    match error {
        YamlError::Budget { .. }
        | YamlError::AliasError { .. }
        | YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::AliasReplayStackDepthExceeded { .. } => {
            format!(
                "the document has too many aliases, or they nest its values deeper than {MAX_DEPTH} levels"
            )
        }
        YamlError::UnknownAnchor { .. } => {
            "an alias has no anchor in its document; quote a value that begins with *".into()
        }
        _ if is_unrendered_template => "invalid YAML; if this is a template, render it first".into(),
        // kubectl takes `args: [-f, -]`, but YAML 1.2 does not, and the parser has no option for it.
        YamlError::ExternalMessage { msg, .. } if msg.contains(&lone_dash) => {
            "a lone - inside [ ] or { } needs quotes: write \"-\"".into()
        }
        YamlError::ExternalMessage { msg, .. } => {
            // The scanner's messages are fixed text, except for what some of them put in quotes.
            let fixed_part = msg.split(['`', '"', '\'']).next().unwrap_or_default();
            format!("invalid YAML: {}", fixed_part.trim_end_matches([' ', ':', ',']))
        }
        _ => "invalid YAML".into(),
    }
}
