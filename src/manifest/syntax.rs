//! A document as it was written: with the position of each node, and with keys that are repeated.

use std::{borrow::Cow, collections::HashMap, ops::Range, rc::Rc};

use serde_saphyr::granit_parser::{Event, Parser, Span, StructureStyle};

pub const BYTE_ORDER_MARK: char = '\u{feff}';

/// The parser's events, up to the first syntax error. Their positions count from after a byte order mark.
pub fn events(text: &str) -> impl Iterator<Item = (Event<'_>, Span)> {
    Parser::new_from_str(text.trim_start_matches(BYTE_ORDER_MARK)).map_while(Result::ok)
}

pub struct Node<'a> {
    /// The bytes of a scalar or an alias. For a collection, only the start is meaningful.
    pub range: Range<usize>,
    pub shape: Shape<'a>,
}

pub enum Shape<'a> {
    Scalar(Cow<'a, str>),
    /// It holds the node that has the anchor.
    Alias(Rc<Node<'a>>),
    Sequence(Vec<Rc<Node<'a>>>),
    /// It holds each key with its value, in the order written.
    Mapping(StructureStyle, Vec<(Rc<Node<'a>>, Rc<Node<'a>>)>),
}

impl<'a> Node<'a> {
    /// This recurses, so `text` must be a document that was found to be within the limits.
    pub fn parse(text: &'a str) -> Option<Rc<Node<'a>>> {
        next_node(&mut events(text), &mut HashMap::new())
    }

    /// The node itself, or for an alias the node that it stands for.
    pub fn resolved(&self) -> &Node<'a> {
        match &self.shape {
            Shape::Alias(target) => target,
            _ => self,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.resolved().shape {
            Shape::Scalar(text) => Some(text),
            _ => None,
        }
    }

    /// A mapping's key of this name, and its value. Of a repeated key, the last counts.
    pub fn entry(&self, name: &str) -> Option<(&Node<'a>, &Node<'a>)> {
        let Shape::Mapping(_, entries) = &self.shape else { return None };
        let (key, value) = entries.iter().rfind(|(key, _)| key.as_str() == Some(name))?;
        Some((key, value))
    }
}

/// Returns `None` at the end of the collection that is being read.
fn next_node<'a>(
    events: &mut impl Iterator<Item = (Event<'a>, Span)>,
    anchors: &mut HashMap<usize, Rc<Node<'a>>>,
) -> Option<Rc<Node<'a>>> {
    loop {
        let (event, span) = events.next()?;
        let anchor = event.anchor_id();
        let shape = match event {
            Event::Scalar(text, ..) => Shape::Scalar(text),
            Event::Alias(anchor) => Shape::Alias(Rc::clone(anchors.get(&anchor)?)),
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(item) = next_node(events, anchors) {
                    items.push(item);
                }
                Shape::Sequence(items)
            }
            Event::MappingStart(style, ..) => {
                let mut entries = Vec::new();
                while let Some(key) = next_node(events, anchors) {
                    entries.push((key, next_node(events, anchors)?));
                }
                Shape::Mapping(style, entries)
            }
            Event::SequenceEnd | Event::MappingEnd => return None,
            _ => continue,
        };
        let node = Rc::new(Node { range: span.byte_range().unwrap_or_default(), shape });
        if let Some(anchor) = anchor {
            anchors.insert(anchor, Rc::clone(&node));
        }
        return Some(node);
    }
}
