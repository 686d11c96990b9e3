//! Checks that a value is well-formed XML. No entity is expanded, and nothing that a DOCTYPE names is read.

use quick_xml::{
    Reader,
    escape::{resolve_predefined_entity, unescape},
    events::{BytesRef, BytesStart, Event},
};

use super::{Failure, error_at, line_at};
use crate::manifest::limits::MAX_DEPTH;

/// The parser keeps the names of a tag's attributes, to find one that is repeated.
const MAX_ATTRIBUTES: usize = 10_000;

pub fn check(text: &str) -> Result<(), Failure> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().check_comments = true;
    let mut depth = 0;
    let mut has_root = false;
    // A DOCTYPE may declare entities, so after one any name is accepted.
    let mut has_doctype = false;
    loop {
        let start = reader.buffer_position() as usize;
        let Ok(event) = reader.read_event() else {
            return Err(error_at(text, start.max(reader.error_position() as usize)));
        };
        let is_well_formed = match &event {
            Event::Start(tag) | Event::Empty(tag) => {
                // A file that another one includes may have several elements at the top.
                if depth == 0 && has_root {
                    return Err(Failure::Dialect { line: line_at(text, start) });
                }
                if depth == MAX_DEPTH || tag.attributes().with_checks(false).nth(MAX_ATTRIBUTES).is_some() {
                    return Err(Failure::PastLimit);
                }
                has_root = true;
                if matches!(event, Event::Start(_)) {
                    depth += 1;
                }
                is_valid_tag(tag, has_doctype)
            }
            // The reader has matched it with its start tag.
            Event::End(_) => {
                depth = depth.saturating_sub(1);
                true
            }
            Event::Text(content) => depth > 0 || content.trim().is_empty(),
            Event::CData(_) => depth > 0,
            Event::GeneralRef(reference) => depth > 0 && is_valid_reference(reference, has_doctype),
            Event::Decl(_) => start == 0,
            Event::DocType(_) => {
                has_doctype = true;
                !has_root
            }
            Event::Comment(_) | Event::PI(_) => true,
            Event::Eof if has_root && depth == 0 => return Ok(()),
            Event::Eof => false,
        };
        if !is_well_formed {
            return Err(error_at(text, start));
        }
    }
}

fn is_valid_tag(tag: &BytesStart, has_doctype: bool) -> bool {
    is_name(tag.name().0)
        && tag.attributes().all(|attribute| {
            let Ok(attribute) = attribute else { return false };
            let has_valid_references = has_doctype || unescape(&attribute.value).is_ok();
            is_name(attribute.key.0) && !attribute.value.contains('<') && has_valid_references
        })
}

fn is_valid_reference(reference: &BytesRef, has_doctype: bool) -> bool {
    if reference.is_char_ref() {
        return reference.resolve_char_ref().is_ok();
    }
    resolve_predefined_entity(reference).is_some() || (has_doctype && is_name(reference))
}

/// The reader takes anything up to a space for a name, as in `a <= b`.
fn is_name(name: &str) -> bool {
    let may_begin = |c: char| c.is_ascii_alphabetic() || c == '_' || c == ':' || !c.is_ascii();
    name.starts_with(may_begin)
        && name.chars().all(|c| may_begin(c) || c.is_ascii_digit() || c == '-' || c == '.')
}
