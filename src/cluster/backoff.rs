//! Exponential back-off with jitter.
//!
//! kube-runtime's `default_backoff` is not used. It ignores `Retry-After`, and it starts over at every
//! `Init` event, so a list that keeps failing would be retried about once a second for ever.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Jitter makes each delay up to twice as long, so the delays run from 250 ms to 30 s.
const SCHEDULE: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();
/// The schedule has reached its longest delay after this many failures.
const MAX_DOUBLINGS: u32 = 6;
/// A wrong `Retry-After` must not stop the operator for hours.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Counts the consecutive failures of one operation. Replace it with the default after a success.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    pub failures: u32,
}

impl Backoff {
    /// Counts a failure, and returns the delay before the next try. The server may have asked for a longer one.
    pub fn fail(&mut self, retry_after: Option<Duration>) -> Duration {
        // The model test must be able to repeat a run from its seed.
        let schedule = if cfg!(test) { SCHEDULE.with_jitter_seed(1) } else { SCHEDULE };
        let delay = delay_after(self.failures, schedule);
        self.failures = self.failures.saturating_add(1);
        delay.max(retry_after.unwrap_or_default().min(MAX_RETRY_AFTER))
    }
}

fn delay_after(earlier_failures: u32, schedule: ExponentialBuilder) -> Duration {
    schedule.build().nth(earlier_failures.min(MAX_DOUBLINGS) as usize).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn delays_double_from_a_quarter_second_to_half_a_minute_and_differ_between_clients() {
        for (failures, shortest) in [(0, 250), (1, 500), (5, 8000), (6, 15_000), (u32::MAX, 15_000)] {
            let delays: BTreeSet<_> = (0..100).map(|_| delay_after(failures, SCHEDULE).as_millis()).collect();
            assert!(delays.iter().all(|delay| (shortest..=2 * shortest).contains(delay)), "{delays:?}");
            assert!(delays.len() > 20, "{delays:?}");
        }
    }

    #[test]
    fn retry_after_lengthens_a_delay_up_to_a_limit() {
        let mut backoff = Backoff::default();
        assert!(backoff.fail(Some(Duration::ZERO)) >= Duration::from_millis(250));
        assert_eq!(backoff.fail(Some(Duration::from_secs(40))), Duration::from_secs(40));
        assert_eq!(backoff.fail(Some(Duration::MAX)), MAX_RETRY_AFTER);
        assert_eq!(backoff.failures, 3);
    }
}
