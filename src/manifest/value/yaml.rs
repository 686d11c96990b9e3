//! Checks a value as a stream of YAML documents. Only the parser's events are read, so no alias is expanded.

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, StructureStyle, options};

use super::Failure;
use crate::manifest::InputSize;

pub fn check(text: &str) -> Result<(), Failure> {
    let mut outcome = Ok(());
    // The parser limits how many comments in a row it reports, and a values file can have hundreds.
    let options = options! { emit_comments: false };
    let events = Parser::new_from_str_with_options(text, options).map_while(|parsed| match parsed {
        // `port: {{ .Port }}` is a map whose key is a map. No program means that, and most refuse it.
        Ok((Event::MappingStart(StructureStyle::Flow, ..), span))
            if span
                .byte_range()
                .and_then(|range| text.get(range.start..))
                .is_some_and(|rest| rest.starts_with("{{")) =>
        {
            outcome = Err(Failure::Dialect { line: span.start.line() });
            None
        }
        Ok((event, _)) => Some(event),
        Err(error) => {
            outcome = match error.kind() {
                // Most parsers take `args: [-f, -]`, although YAML 1.2 does not. The rest goes unchecked.
                ErrorKind::PlainScalarStartsWithDashFlowIndicator => Ok(()),
                ErrorKind::RecursionLimitExceeded => Err(Failure::PastLimit),
                _ => Err(Failure::Syntax { line: error.marker().line().max(1) }),
            };
            None
        }
    });
    InputSize::default().add_yaml_events(events).map_err(|_| Failure::PastLimit)?;
    outcome
}
