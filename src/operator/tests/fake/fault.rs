//! What can go wrong with a request.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The request takes this long to arrive. It takes effect even if its sender has gone by then.
    Slow(Duration),
}
