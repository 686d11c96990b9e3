//! A name or a pattern of names in a `watch` or `ignore` list.

mod regex;

use std::fmt;

use self::regex::NameRegex;
pub use self::regex::{RegexBudget, RegexError};
use super::{SourceKind, SourceRef};

/// Kubernetes' limit for the name of a source, and for a key in one.
pub const MAX_NAME_BYTES: usize = 253;

/// Globs and regular expressions match only sources in the workload's own namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Name(SourceRef),
    /// `*` stands for any run of characters.
    Glob(SourceKind, String),
    /// Only Reloader's annotations take these.
    Regex(SourceKind, NameRegex),
}

impl Pattern {
    /// Reads a name that may have `*` in it.
    pub fn glob(kind: SourceKind, name: &str) -> Pattern {
        if name.contains('*') {
            Pattern::Glob(kind, name.to_owned())
        } else {
            Pattern::Name(SourceRef::local(kind, name))
        }
    }

    /// Reads an entry of Reloader's lists. A plain name takes nothing from the budget.
    pub fn regex(kind: SourceKind, text: &str, budget: &mut RegexBudget) -> Result<Pattern, RegexError> {
        if text.len() <= MAX_NAME_BYTES && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Ok(Pattern::Name(SourceRef::local(kind, text)));
        }
        Ok(Pattern::Regex(kind, NameRegex::new(text, budget)?))
    }

    pub fn matches(&self, source: &SourceRef) -> bool {
        if let Pattern::Name(name) = self {
            return name == source;
        }
        source.namespace.is_none() && self.matches_local(source.kind, &source.name)
    }

    /// Whether the pattern matches this source of the workload's own namespace.
    pub fn matches_local(&self, kind: SourceKind, name: &str) -> bool {
        // Kubernetes lets a volume refer to a name of any length, but no source can have it.
        if self.kind() != kind || name.len() > MAX_NAME_BYTES {
            return false;
        }
        match self {
            Pattern::Name(source) => source.namespace.is_none() && source.name == name,
            Pattern::Glob(_, glob) => glob_matches(glob, name),
            Pattern::Regex(_, regex) => regex.is_match(name),
        }
    }

    pub fn kind(&self) -> SourceKind {
        match self {
            Pattern::Name(source) => source.kind,
            Pattern::Glob(kind, _) | Pattern::Regex(kind, _) => *kind,
        }
    }

    /// Whether the pattern can match more than one name.
    pub fn is_wildcard(&self) -> bool {
        !matches!(self, Pattern::Name(_))
    }
}

/// Records hold a hash of this text, so it must stay the same from release to release.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Pattern::Name(source) => source.fmt(f),
            Pattern::Glob(kind, glob) => write!(f, "{kind}/{glob}"),
            Pattern::Regex(kind, regex) => write!(f, "{kind}/{regex}"),
        }
    }
}

/// `*` stands for any run of characters, and every other character for itself.
pub fn glob_matches(glob: &str, name: &str) -> bool {
    let mut literals = glob.split('*');
    let prefix = literals.next().unwrap_or_default();
    let Some(suffix) = literals.next_back() else { return glob == name };
    let Some(mut rest) = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix)) else {
        return false;
    };
    for literal in literals {
        let Some((_, after)) = rest.split_once(literal) else { return false };
        rest = after;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_any_run_and_a_dot_is_a_dot() {
        for (glob, name, expected) in [
            ("tls-*", "tls-", true),
            ("tls-*", "my-tls-a", false),
            ("*-a-*-z", "x-a-y-z", true),
            ("a*a", "a", false),
            ("a.b*", "axb", false),
            ("*", "anything", true),
        ] {
            let pattern = Pattern::glob(SourceKind::Secret, glob);
            assert_eq!(pattern.matches_local(SourceKind::Secret, name), expected, "{glob} {name}");
            assert!(!pattern.matches_local(SourceKind::ConfigMap, name));
        }
    }
}
