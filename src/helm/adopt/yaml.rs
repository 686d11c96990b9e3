//! YAML that Helm reads back as it was meant. Helm's parser follows YAML 1.1, where `no` and `1:30` are not
//! text, and its renderer rewrites `{{` and `<no value>`; so whatever is in doubt is quoted.

use serde_json::Value;

/// Helm deletes this from whatever it renders.
const NO_VALUE: &str = "<no value>";

/// These keys come first in a map, as people write them.
const LEADING_KEYS: [&str; 4] = ["apiVersion", "kind", "name", "metadata"];

/// A Helm template that renders to `object`.
pub fn template(object: &Value) -> String {
    document(object).replace("{{", r#"{{ "{{" }}"#)
}

pub fn document(object: &Value) -> String {
    let mut out = String::new();
    write(object, 0, After::Dash, &mut out);
    out.trim_start().to_owned()
}

/// What stands before a value on its line.
#[derive(Clone, Copy)]
enum After {
    Key,
    Dash,
}

fn write(value: &Value, depth: usize, after: After, out: &mut String) {
    let indent = "  ".repeat(depth);
    // A collection begins on the line of a dash, but on the line below a key.
    let first_indent = match after {
        After::Dash => " ".to_owned(),
        After::Key => format!("\n{indent}"),
    };
    let indent_of = |position: usize| if position == 0 { &first_indent } else { &indent };
    match value {
        Value::Object(map) if !map.is_empty() => {
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_by_key(|(key, _)| {
                LEADING_KEYS.iter().position(|leading| leading == key).unwrap_or(LEADING_KEYS.len())
            });
            for (position, (key, child)) in entries.into_iter().enumerate() {
                *out += &format!("{}{}:", indent_of(position), scalar(key));
                write(child, depth + 1, After::Key, out);
            }
        }
        Value::Array(list) if !list.is_empty() => {
            for (position, item) in list.iter().enumerate() {
                *out += &format!("{}-", indent_of(position));
                write(item, depth + 1, After::Dash, out);
            }
        }
        Value::String(text) if fits_block(text) => {
            *out += if text.ends_with('\n') { " |\n" } else { " |-\n" };
            for line in text.lines() {
                *out += &format!("{}{line}\n", if line.is_empty() { "" } else { &indent });
            }
        }
        Value::String(text) => *out += &format!(" {}\n", scalar(text)),
        other => *out += &format!(" {other}\n"),
    }
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Whether `text` can be a `|` block. Space at its start would be taken for indentation, and Helm trims space
/// at the end of a file.
fn fits_block(text: &str) -> bool {
    let body = text.strip_suffix('\n').unwrap_or(text);
    body.contains('\n')
        && body.trim() == body
        && !body.contains(NO_VALUE)
        && !body.contains(|c| needs_escape(c) && !matches!(c, '\n' | '\t'))
}

fn scalar(text: &str) -> String {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    const NUMBERS: [&str; 3] = ["nan", "inf", "infinity"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:@=".contains(c))
        && !text.ends_with(':')
        && !KEYWORDS.iter().chain(&NUMBERS).any(|word| text.eq_ignore_ascii_case(word));
    if is_plain {
        return text.into();
    }
    let mut quoted = String::new();
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            c if needs_escape(c) => quoted += &format!("\\u{:04x}", u32::from(c)),
            c => quoted.push(c),
        }
    }
    format!("\"{}\"", quoted.replace(NO_VALUE, "\\u003cno value>"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_template_reads_like_one_written_by_hand() {
        let object =
            json!({"data": {"a": "no", "b": "{{ x }}\ny\n"}, "kind": "K", "list": [{"a": 1, "name": "b"}]});
        let expected = "kind: K\ndata:\n  a: \"no\"\n  b: |\n    {{ \"{{\" }} x }}\n    y\nlist:\n  - name: b\n    a: 1\n";
        assert_eq!(template(&object), expected);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_text_comes_back(text in "(a|no|1|\n|\r|\t| |:|#|---|\"|\\\\|é|\u{85}|\u{2028}|<no value>){0,8}") {
            let object = json!({"map": {&text: text}, "list": [text, [text], {}]});
            let written = document(&object);
            prop_assert_eq!(&crate::manifest::documents(&written).next().unwrap().unwrap().value, &object);
        }
    }
}
