//! The time that decisions are made with.

use tokio::time::Instant;

use crate::model::Time;

#[derive(Clone, Debug)]
pub enum Clock {
    System,
    /// Follows tokio's clock, which a test can pause. It read `time` at `instant`.
    #[cfg_attr(not(test), expect(dead_code, reason = "only tests simulate time"))]
    Simulated {
        time: Time,
        instant: Instant,
    },
}

impl Clock {
    pub fn now(&self) -> Time {
        match self {
            Clock::System => jiff::Timestamp::now().into(),
            Clock::Simulated { time, instant } => *time + instant.elapsed(),
        }
    }
}
