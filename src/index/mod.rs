//! The index of what is known about a cluster, and the gathering of facts from it.
//!
//! The index does no I/O: the operator feeds it from watches, and the command line from lists. It says
//! which workloads an update touched, and which sources have to be read.

mod catalog;
mod drains;
mod index;
mod read;
mod rotations;
mod source_cache;
mod workload_entry;

pub use index::Index;
pub use read::{Read, SourceRead};
pub use rotations::Mount;

/// How an update was learnt of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeenVia {
    /// From a watch, which leaves out no version.
    Watch,
    /// From a list or a reply, so earlier versions may have been missed.
    List,
}
