//! Checks a value as JSON. Nothing is built and nothing recurses, so it needs no limit.

use serde::de::IgnoredAny;

use super::Failure;

pub fn check(text: &str) -> Result<(), Failure> {
    let Err(error) = serde_json::from_str::<IgnoredAny>(text) else { return Ok(()) };
    let line = error.line().max(1);
    let failing_line = text.lines().nth(line - 1).unwrap_or_default();
    let stopped_at_comment =
        matches!(failing_line.as_bytes().get(error.column().saturating_sub(1)), Some(b'/' | b'#'));
    let has_comment_line = text.lines().any(|line| line.trim_start().starts_with("//"));
    let is_json_lines =
        serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().all(|value| value.is_ok());
    if stopped_at_comment || has_comment_line || is_json_lines {
        return Err(Failure::Dialect { line });
    }
    Err(Failure::Syntax { line })
}
