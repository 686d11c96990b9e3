//! Checks a value as TOML.

use toml_parser::{Source, lexer::TokenKind};

use super::{Failure, error_at};
use crate::manifest::limits::MAX_DEPTH;

/// The parser builds the whole document, at about 100 bytes for a token and a kilobyte for a table.
const MAX_TOKENS: usize = 50_000;
const MAX_TABLES: usize = 4_000;

pub fn check(text: &str) -> Result<(), Failure> {
    if !is_within_limits(text) {
        return Err(Failure::PastLimit);
    }
    match toml::de::DeTable::parse(text) {
        Ok(_) => Ok(()),
        Err(error) => Err(error_at(text, error.span().map_or(0, |span| span.start))),
    }
}

/// Each bracket and each dot of a key may open a table, one level further down.
fn is_within_limits(text: &str) -> bool {
    let mut tables = 0;
    let mut depth = 0;
    // This holds the depth just inside each bracket that is open.
    let mut open = Vec::new();
    for (count, token) in Source::new(text).lex().enumerate() {
        match token.kind() {
            TokenKind::Dot => {
                tables += 1;
                depth += 1;
            }
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                tables += 1;
                depth += 1;
                open.push(depth);
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => _ = open.pop(),
            TokenKind::Comma | TokenKind::Newline => depth = open.last().copied().unwrap_or(0),
            _ => {}
        }
        if count > MAX_TOKENS || tables > MAX_TABLES || depth > MAX_DEPTH {
            return false;
        }
    }
    true
}
