//! The index of what is known about a cluster, and the gathering of facts from it.
//!
//! The index does no I/O: the operator feeds it from watches, and the command line from lists. It says
//! which workloads an update touched, and which sources have to be read.

mod catalog;
mod drains;
mod followed;
mod index;
mod judgement;
mod read;
mod rotations;
mod selection;
mod slot;
mod survey;

pub use index::Index;
pub use judgement::{Condition, Judgement, Unmet};
pub use read::{Read, Reading};
pub use rotations::Mount;
pub use selection::{Selected, Selection, Target};
pub use survey::{SUPPOSED, Survey};

/// How an update was learnt of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// From a watch, which leaves out no version.
    Live,
    /// From a list or a reply, so earlier versions may have been missed.
    Listed,
}
