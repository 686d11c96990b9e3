//! Splits a stream into documents, and parses each.

use std::ops::Range;

use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, Options,
    granit_parser::{Event, Parser, ScalarStyle},
};

use super::Error;

/// Of one stream. The largest public charts render to a few megabytes.
pub const MAX_BYTES: usize = 128 << 20;
const MOST_DEPTH: usize = 64;
/// In one document, counting what its aliases stand for.
const MOST_NODES: usize = 2_000_000;

pub struct Document<'a> {
    pub text: &'a str,
    /// The line on which `text` begins.
    pub line: usize,
    /// Null if it is empty.
    pub value: Value,
}

impl Document<'_> {
    /// The first line that is no comment, blank or separator.
    pub fn first_line(&self) -> usize {
        let is_filler = |line: &&str| {
            let content = line.trim_start_matches(['\u{feff}', '-']).trim();
            content.is_empty() || content.starts_with('#')
        };
        self.line + self.text.lines().take_while(is_filler).count()
    }

    /// The first key that a mapping has twice, of which only the last counts.
    pub fn repeated_key(&self) -> Option<String> {
        match load(self.text, DuplicateKeyPolicy::Error) {
            Err(serde_saphyr::Error::DuplicateMappingKey { key, .. }) => key,
            _ => None,
        }
    }
}

/// Parses one document at a time, so that a long stream is never held as a whole tree.
pub fn documents(stream: &str) -> impl Iterator<Item = Result<Document<'_>, Error>> {
    let mut line = 1;
    let ranges = json_ranges(stream).map_or_else(|| (yaml_ranges(stream), false), |ranges| (ranges, true));
    let (ranges, json) = ranges;
    ranges.into_iter().map(move |range| {
        let (text, first) = (&stream[range], line);
        line += text.matches('\n').count();
        let value = if json { parse_json(text) } else { parse_yaml(text) };
        let value =
            value.map_err(|Error { line, message }| Error { line: first + line.max(1) - 1, message })?;
        Ok(Document { text, line: first, value })
    })
}

/// JSON objects may follow one another with nothing between them, which YAML does not allow.
fn json_ranges(stream: &str) -> Option<Vec<Range<usize>>> {
    stream.trim_start().starts_with('{').then_some(())?;
    let mut values = serde_json::Deserializer::from_str(stream).into_iter::<serde::de::IgnoredAny>();
    let mut starts = vec![0];
    while values.next().transpose().ok()?.is_some() {
        starts.push(values.byte_offset());
    }
    starts.pop();
    Some(between(&starts, stream.len()))
}

fn yaml_ranges(stream: &str) -> Vec<Range<usize>> {
    let separators = stream.match_indices("\n---").map(|(newline, _)| newline + 1);
    let separators =
        separators.filter(|start| stream[start + 3..].chars().next().is_none_or(char::is_whitespace));
    // A directive such as %YAML belongs to the document after it.
    let follows_directive =
        |start: &usize| stream[..*start].lines().next_back().is_some_and(|line| line.starts_with('%'));
    let starts: Vec<_> =
        [0].into_iter().chain(separators.filter(|start| !follows_directive(start))).collect();
    between(&starts, stream.len())
}

fn between(starts: &[usize], end: usize) -> Vec<Range<usize>> {
    starts.iter().zip(starts.iter().skip(1).chain([&end])).map(|(start, end)| *start..*end).collect()
}

fn parse_json(text: &str) -> Result<Value, Error> {
    serde_json::from_str(text)
        .map_err(|error| Error { line: error.line(), message: "invalid or too deeply nested JSON".into() })
}

fn options(duplicate_keys: DuplicateKeyPolicy) -> Options {
    serde_saphyr::options! {
        duplicate_keys: duplicate_keys,
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MOST_DEPTH,
            max_nodes: MOST_NODES,
            max_events: 2 * MOST_NODES,
            max_total_scalar_bytes: MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    }
}

fn load(text: &str, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Value>, serde_saphyr::Error> {
    let load = |text: &str| serde_saphyr::from_multiple_with_options(text, options(duplicate_keys));
    match load(text) {
        Err(serde_saphyr::Error::NonFiniteFloat { .. }) => load(&quote_overflows(text)),
        loaded => loaded,
    }
}

/// To kubectl and Helm, a number too large for a float is text. One commit hash in 100 looks like
/// that, as 12e4567 does.
fn quote_overflows(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}');
    let overflows = |scalar: &str| scalar.parse().is_ok_and(f64::is_infinite);
    let ranges = Parser::new_from_str(text).map_while(Result::ok).filter_map(|(event, span)| match event {
        Event::Scalar(scalar, ScalarStyle::Plain, ..) if overflows(&scalar) => span.byte_range(),
        _ => None,
    });
    let cuts: Vec<_> = [0].into_iter().chain(ranges.flat_map(|range| [range.start, range.end])).collect();
    let pieces: Vec<_> = between(&cuts, text.len()).into_iter().filter_map(|piece| text.get(piece)).collect();
    pieces.join("'")
}

fn parse_yaml(text: &str) -> Result<Value, Error> {
    use serde_saphyr::Error as Yaml;
    let values = load(text, DuplicateKeyPolicy::LastWins).map_err(|error| {
        let message = match &error {
            Yaml::Budget { .. }
            | Yaml::AliasError { .. }
            | Yaml::AliasReplayLimitExceeded { .. }
            | Yaml::AliasReplayStackDepthExceeded { .. } => {
                format!("a document may have {MOST_NODES} values, aliases expanded, nested {MOST_DEPTH} deep")
            }
            Yaml::UnknownAnchor { .. } => {
                "an alias has no anchor in its document; quote a value that begins with *".into()
            }
            _ if text.contains("{{") && !text.contains("# Source:") => {
                "invalid YAML; if this is a template, render it first".into()
            }
            // The parser's messages are fixed, but for a character or name that some put in quotes.
            Yaml::ExternalMessage { msg, .. } => format!(
                "invalid YAML: {}",
                msg.split(['`', '"', '\'']).next().unwrap_or_default().trim_end_matches([' ', ':', ','])
            ),
            _ => "invalid YAML".into(),
        };
        Error {
            line: error.location().and_then(|location| location.line().try_into().ok()).unwrap_or(1),
            message,
        }
    })?;
    let mut values = values.into_iter();
    match (values.next(), values.next()) {
        (value, None) => Ok(value.unwrap_or_default()),
        _ => Err(Error {
            line: 1,
            message: "documents must be separated by a line that holds only ---".into(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn values(stream: &str) -> Result<Vec<Value>, Error> {
        documents(stream)
            .map(|document| Ok(document?.value))
            .filter(|value| *value != Ok(Value::Null))
            .collect()
    }

    #[test]
    fn every_form_that_kubectl_takes_gives_the_same_values() {
        for stream in [
            "a: {mode: 420, optional: true}\n---\nb: null\n",
            "\u{feff}# note\r\n---\r\na:\r\n  mode: 0644\r\n  optional: yes\r\n--- # next\r\n---\r\nb:\r\n---",
            "%YAML 1.1\n---\na:\n  <<: &base {mode: 1, optional: true}\n  mode: 420\n...\n---\nb: 1\nb: ~\n",
            "{\n\t\"a\": {\"mode\": 420, \"optional\": true}\n}{\"b\": null}\n",
            "{a: {mode: 420, optional: true}}\n---\n{\"b\": null}",
        ] {
            assert_eq!(
                values(stream),
                Ok(vec![json!({"a": {"mode": 420, "optional": true}}), json!({"b": null})]),
                "{stream:?}"
            );
        }
        assert_eq!(values("a: |\n  ---\n  b\n---c: 1\n"), Ok(vec![json!({"a": "---\nb\n", "---c": 1})]));
    }

    #[test]
    fn a_hash_that_looks_like_a_huge_number_is_text() {
        assert_eq!(
            values("\u{feff}é: 12e4567 # hash\nb: [&x 9e999, 1e3, '2e999', *x, inf]\n"),
            Ok(vec![json!({"é": "12e4567", "b": ["9e999", 1000.0, "2e999", "9e999", "inf"]})])
        );
    }

    #[test]
    fn an_error_has_the_line_in_the_stream_and_none_of_its_text() {
        for bad in [
            "b: hunter2: x",
            "b: *hunter2",
            "b: !!int hunter2",
            "b: \"hunter2\\q\"",
            "\tb: hunter2",
            "b: @hunter2",
        ] {
            let error = values(&format!("a: 1\n---\na:\n{bad}\n")).unwrap_err();
            assert!(error.line == 4 && !error.message.contains("hunter2"), "{bad}: {error}");
        }
    }

    #[test]
    fn nesting_and_aliases_are_limited() {
        let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        let bomb: String = ["a0: &a0 x\n".to_owned()].into_iter().chain(doubling).collect();
        let deep = |open: &str, close: &str| format!("{}1{}", open.repeat(50_000), close.repeat(50_000));
        for stream in [bomb, deep("[", "]"), deep("{\"a\":", "}"), deep("- ", "")] {
            assert!(values(&stream).is_err());
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn documents_cover_any_stream_without_a_panic(stream in "(---|\n|\r\n| |a|é|:|#|\\{|\\}|\"|-|&a|\\*a|%|\\.\\.\\.){0,30}") {
            if let Ok(all) = documents(&stream).collect::<Result<Vec<_>, _>>() {
                prop_assert_eq!(all.iter().map(|document| document.text).collect::<String>(), stream);
            }
        }
    }
}
