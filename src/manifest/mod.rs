//! YAML and JSON streams, as kubectl takes them. No error quotes the input, which may hold Secrets.

mod apply;
mod entry;
mod stamp;
mod stream;

pub use apply::apply_over;
pub use entry::{Entry, entries, latest};
pub use stamp::{Stamp, stamp};
pub use stream::{MAX_BYTES, documents};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    pub line: usize,
    pub message: String,
}
