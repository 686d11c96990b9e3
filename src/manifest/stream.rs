//! Splits a stream into documents.

use serde_json::Value;

use super::{
    Error,
    limits::{self, InputSize, JsonSize},
    parse::{self, Format},
    syntax::BYTE_ORDER_MARK,
};

pub struct Document<'a> {
    pub text: &'a str,
    /// The line of the stream on which `text` begins.
    pub line: usize,
    /// This is null for an empty document.
    pub value: Value,
}

impl Document<'_> {
    /// The first line that is not a comment, a blank or a separator.
    pub fn first_line(&self) -> usize {
        let is_filler = |line: &&str| {
            let content = line.trim_start_matches([BYTE_ORDER_MARK, '-']).trim();
            content.is_empty() || content.starts_with('#')
        };
        self.line + self.text.lines().take_while(is_filler).count()
    }
}

/// The documents of a stream that is a command's whole input.
pub fn documents(text: &str) -> Box<dyn Iterator<Item = Result<Document<'_>, Error>> + '_> {
    match Stream::measure(text, &mut InputSize::default()) {
        Ok(stream) => Box::new(stream.documents()),
        Err(error) => Box::new(std::iter::once(Err(error))),
    }
}

/// A stream that is within the limits, and so is safe to parse.
pub struct Stream<'a> {
    format: Format,
    /// The text of each document. Together they are the whole stream, byte for byte.
    texts: Vec<&'a str>,
}

impl<'a> Stream<'a> {
    /// Adds the stream to `size`, and fails if that passes a limit.
    pub fn measure(text: &'a str, size: &mut InputSize) -> Result<Stream<'a>, Error> {
        if text.trim_start().starts_with('{') {
            // YAML may begin with a brace too, so nothing is counted until the stream has proved to be JSON.
            let mut size_as_json = *size;
            if let Some(texts) = split_json(text, &mut size_as_json)? {
                *size = size_as_json;
                return Ok(Stream { format: Format::Json, texts });
            }
        }
        Ok(Stream { format: Format::Yaml, texts: split_yaml(text, size)? })
    }

    /// Parses one document at a time, so that a caller need not hold them all.
    pub fn documents(self) -> impl Iterator<Item = Result<Document<'a>, Error>> {
        let mut next_line = 1;
        self.texts.into_iter().map(move |text| {
            let line = next_line;
            next_line += text.matches('\n').count();
            match parse::document(text, self.format) {
                Ok(value) => Ok(Document { text, line, value }),
                Err(error) => Err(Error { line: line + error.line.max(1) - 1, ..error }),
            }
        })
    }
}

/// Returns `None` if the stream is not JSON. JSON objects may follow one another with nothing between them.
fn split_json<'a>(stream: &'a str, size: &mut InputSize) -> Result<Option<Vec<&'a str>>, Error> {
    let mut values = serde_json::Deserializer::from_str(stream).into_iter::<JsonSize>();
    let mut texts = Vec::new();
    let mut start = 0;
    while let Some(measured) = values.next() {
        let measured = match measured {
            Ok(measured) => measured,
            Err(error) if error.is_data() => return Err(error_at(stream, start, limits::too_many_nodes())),
            Err(_) => return Ok(None),
        };
        let is_last = stream[values.byte_offset()..].trim_ascii_start().is_empty();
        let end = if is_last { stream.len() } else { values.byte_offset() };
        size.add_json(&stream[start..end], measured).map_err(|message| error_at(stream, start, message))?;
        texts.push(&stream[start..end]);
        start = end;
    }
    Ok(Some(texts))
}

fn split_yaml<'a>(stream: &'a str, size: &mut InputSize) -> Result<Vec<&'a str>, Error> {
    let dashes = stream.match_indices("\n---").map(|(newline, _)| newline + 1);
    let separators = dashes.filter(|&position| begins_document(stream, position));
    let mut texts = Vec::new();
    let mut start = 0;
    for end in separators.chain([stream.len()]) {
        size.add_yaml(&stream[start..end]).map_err(|message| error_at(stream, start, message))?;
        texts.push(&stream[start..end]);
        start = end;
    }
    Ok(texts)
}

/// Whether the `---` at `position` is the start of a document.
fn begins_document(stream: &str, position: usize) -> bool {
    let (before, from_dashes) = stream.split_at(position);
    let is_separator = from_dashes["---".len()..].chars().next().is_none_or(char::is_whitespace);
    // A directive such as %YAML belongs to the document after it, which has therefore begun already.
    let follows_directive = before.lines().next_back().is_some_and(|line| line.starts_with('%'));
    is_separator && !follows_directive
}

fn error_at(stream: &str, position: usize, message: String) -> Error {
    Error { line: 1 + stream[..position].matches('\n').count(), message }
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
    fn a_lone_dash_in_brackets_is_refused_with_its_fix() {
        let error = values("a: 1\nargs: [-f, -]\n").unwrap_err();
        assert!(error.line == 2 && error.message.contains("write \"-\""), "{error}");
        assert_eq!(values("args: [-f, \"-\"]"), Ok(vec![json!({"args": ["-f", "-"]})]));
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
