//! A name or a pattern of names in a `watch` or `ignore` list.

use regex::bytes::{Regex, RegexBuilder};

use super::{SourceKind, SourceRef};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    Name(SourceRef),
    /// `*` stands for any run of characters.
    Glob(SourceKind, String),
    Regex(SourceKind, NameRegex),
}

#[derive(Clone, Debug)]
pub struct NameRegex(Regex);

impl PartialEq for NameRegex {
    fn eq(&self, other: &NameRegex) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for NameRegex {}

impl Pattern {
    pub fn glob(kind: SourceKind, name: &str) -> Pattern {
        if name.contains('*') {
            Pattern::Glob(kind, name.to_owned())
        } else {
            Pattern::Name(SourceRef::local(kind, name))
        }
    }

    /// Anchored without a group, so that `a|b` is "starts with a, or ends with b".
    pub fn regex(kind: SourceKind, text: &str) -> Option<Pattern> {
        if text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Some(Pattern::Name(SourceRef::local(kind, text)));
        }
        let compiled = RegexBuilder::new(&format!("^{text}$")).unicode(false).size_limit(64 << 10).build();
        compiled.ok().map(|regex| Pattern::Regex(kind, NameRegex(regex)))
    }

    pub fn matches(&self, source: &SourceRef) -> bool {
        match self {
            Pattern::Name(name) => name == source,
            _ => source.namespace.is_none() && self.matches_local(source.kind, &source.name),
        }
    }

    pub fn matches_local(&self, kind: SourceKind, name: &str) -> bool {
        match self {
            Pattern::Name(source) => source.kind == kind && source.namespace.is_none() && source.name == name,
            Pattern::Regex(of, regex) => *of == kind && regex.0.is_match(name.as_bytes()),
            Pattern::Glob(of, glob) => *of == kind && glob_matches(glob, name).is_some(),
        }
    }

    pub fn kind(&self) -> SourceKind {
        match self {
            Pattern::Name(source) => source.kind,
            Pattern::Glob(kind, _) | Pattern::Regex(kind, _) => *kind,
        }
    }

    /// Whether it can match a source that it does not name.
    pub fn is_open(&self) -> bool {
        !matches!(self, Pattern::Name(_))
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Pattern::Name(source) => source.fmt(f),
            Pattern::Regex(kind, regex) => write!(f, "{kind}/{}", regex.0),
            Pattern::Glob(kind, glob) => write!(f, "{kind}/{glob}"),
        }
    }
}

fn glob_matches(glob: &str, name: &str) -> Option<()> {
    let mut literals = glob.split('*');
    let rest = name.strip_prefix(literals.next()?)?.strip_suffix(literals.next_back()?)?;
    literals.try_fold(rest, |rest, literal| rest.split_once(literal).map(|(_, after)| after)).map(drop)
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
