//! YAML and JSON streams, as kubectl takes them. No error quotes the input, which may hold Secrets.
//!
//! ```text
//! text ──▶ stream (split, within the limits) ──▶ Document ──▶ Entry, one for each object
//! ```

mod apply;
mod entry;
mod limits;
mod parse;
mod recipes;
mod repeated;
mod sources;
mod stamp;
mod stream;
mod syntax;
pub mod value;

pub use apply::apply_over;
pub use entry::{Entry, entries, latest};
pub use limits::{InputSize, MAX_BYTES, check_object_count, too_many_bytes};
pub use repeated::{RepeatedKey, repeated_keys};
pub use sources::{SourceSet, UNNAMED};
pub use stamp::{Stamp, stamp};
pub use stream::{Stream, documents};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    pub line: usize,
    pub message: String,
}
pub use recipes::recipes;
