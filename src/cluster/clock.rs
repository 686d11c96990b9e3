//! The time that decisions are made with: the local clock, corrected by the API server's.
//!
//! freshen compares its own times with those that the API server wrote, such as a pod's creation. With
//! a local clock that is two minutes ahead, every pod would look two minutes older than it is.

use std::{
    sync::{
        Once,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::model::Time;

/// The `Date` header is rounded down to the second.
const DATE_RESOLUTION_MS: i64 = 1000;
/// A clock that is wrong by less than this is left alone, so that a right one is never touched.
const TOLERANCE_MS: i64 = 1000;
/// A correction of this size is worth a warning.
const LARGE_OFFSET_MS: i64 = 5000;

/// The local clock.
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
            Clock::System => Timestamp::now().into(),
            Clock::Simulated { time, instant } => *time + instant.elapsed(),
        }
    }
}

/// An estimate of the API server's clock.
pub(super) struct ServerClock {
    local: Clock,
    /// The server's time minus the local time.
    offset_ms: AtomicI64,
    warning: Once,
}

impl ServerClock {
    pub fn new(local: Clock) -> ServerClock {
        ServerClock { local, offset_ms: AtomicI64::new(0), warning: Once::new() }
    }

    pub fn now(&self) -> Time {
        let local = Timestamp::from(self.local.now());
        let offset = SignedDuration::from_millis(self.offset_ms.load(Relaxed));
        local.checked_add(offset).unwrap_or(local).into()
    }

    /// Learns from the `Date` of a reply that has just arrived, `round_trip` after its request was sent.
    ///
    /// The server read its clock at some moment of the round trip, so a reply only proves that the offset
    /// lies within an interval. A slow reply gives a wide interval, and therefore changes nothing.
    pub fn observe(&self, date: Time, round_trip: Duration) {
        let date = Timestamp::from(date).as_millisecond();
        let received = Timestamp::from(self.local.now()).as_millisecond();
        let sent = received - round_trip.as_millis() as i64;
        let lowest = date - received;
        let highest = date + DATE_RESOLUTION_MS - sent;

        let offset = self.offset_ms.load(Relaxed);
        if (lowest - TOLERANCE_MS..=highest + TOLERANCE_MS).contains(&offset) {
            return;
        }
        // The smallest correction that fits is none at all once someone has set the local clock right.
        let corrected = 0.clamp(lowest, highest);
        self.offset_ms.store(corrected, Relaxed);
        if corrected.abs() >= LARGE_OFFSET_MS {
            let seconds = corrected.abs() / 1000;
            let direction = if corrected > 0 { "behind" } else { "ahead of" };
            self.warning.call_once(|| {
                tracing::warn!(
                    "this clock is {seconds} seconds {direction} the API server's, which is used instead"
                );
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(milliseconds: u64) -> Time {
        Time::default() + Duration::from_millis(milliseconds)
    }

    /// The time on a clock that reads 1,000 s, after replies with these dates and round trips.
    fn after(replies: &[(u64, u64)]) -> Time {
        let clock = ServerClock::new(Clock::Simulated { time: at(1_000_000), instant: Instant::now() });
        for (date, round_trip) in replies {
            clock.observe(at(*date), Duration::from_millis(*round_trip));
        }
        clock.now()
    }

    #[tokio::test(start_paused = true)]
    async fn a_right_clock_is_left_alone_however_slow_the_reply() {
        assert_eq!(after(&[(1_000_000, 5), (999_000, 5), (1_001_000, 5), (986_000, 14_000)]), at(1_000_000));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wrong_clock_moves_just_into_what_the_reply_proves() {
        assert_eq!(after(&[(1_120_000, 50)]), at(1_120_000));
        assert_eq!(after(&[(880_000, 50)]), at(881_050));
        assert_eq!(after(&[(880_000, 10_000), (880_000, 50)]), at(881_050));
    }

    #[tokio::test(start_paused = true)]
    async fn the_correction_ends_when_the_clocks_agree_again() {
        assert_eq!(after(&[(1_120_000, 50), (1_000_000, 50)]), at(1_000_000));
    }
}
