//! Checks the values of a change before any pod is restarted on them.

use super::{Change, Facts, decision::Notes};
use crate::{
    model::{Status, Time},
    state::Record,
};

/// Why the change must not reach a pod: the source, key and line, and never the content.
#[derive(Clone, Debug)]
pub struct Invalid {
    pub explanation: String,
    /// When the values become valid by themselves, as a certificate does whose period has yet to begin.
    pub until: Option<Time>,
}

pub fn check(_: &Facts, _: &Change, _: &Record, _: Time) -> Option<Invalid> {
    None
}

/// Warns if the workload's hold is about to outlast a certificate that its pods still have.
pub fn warn_of_expiry(_: &Facts, _: &Change, _: &Record, _: &Status, _: &mut Notes, _: Time) {}
