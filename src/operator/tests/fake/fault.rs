//! What can go wrong with a request.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The request takes this long to arrive. It takes effect even if its sender has gone by then.
    Slow(Duration),
    /// The request takes effect at once, and its reply takes this long.
    SlowReply(Duration),
    /// The request takes effect, and then the connection is reset.
    LostReply,
    /// The request is answered with this status code and message.
    Refuse(u16, &'static str),
    /// The request has no effect, and is never answered.
    Hang,
}

impl Fault {
    pub const QUOTA_EXCEEDED: Fault = Fault::Refuse(403, "exceeded quota: objects");
    pub const INTERNAL_ERROR: Fault = Fault::Refuse(500, "etcdserver: leader changed");
    pub const TOO_MANY_REQUESTS: Fault = Fault::Refuse(429, "too many requests, please try again later");
}
