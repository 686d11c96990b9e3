//! Instants and durations. Arithmetic saturates, because times also come from annotations.

use std::{
    fmt,
    ops::{Add, Sub},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// An instant, in milliseconds since the Unix epoch. It stays within the range that RFC 3339 can write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Timestamp", into = "Timestamp")]
pub struct Time(i64);

impl Time {
    /// How long after `earlier` this instant is, or zero if it is not after it.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        let millis = i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
        Time(self.0.saturating_add(millis)).min(Timestamp::MAX.into())
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, duration: Duration) -> Time {
        let millis = i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
        Time(self.0.saturating_sub(millis)).max(Timestamp::MIN.into())
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Time {
        // jiff refuses a count of milliseconds that falls inside its very last second.
        Time(timestamp.as_millisecond().min(Timestamp::MAX.as_second() * 1000))
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Timestamp {
        Timestamp::from_millisecond(time.0).unwrap_or(Timestamp::MAX)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", Timestamp::from(*self))
    }
}

/// Reads a duration such as `30s` or `1h30m`, of at most a year.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match sum_of_terms(text.trim()) {
        Some(duration) if duration <= MAX_DURATION => Ok(duration),
        _ => Err("expected a duration with a unit, such as 30s or 1h30m, of at most a year".to_owned()),
    }
}

/// humantime panics if its own sum carries a second past `u64::MAX`, so it gets one term at a time.
fn sum_of_terms(mut text: &str) -> Option<Duration> {
    let mut sum = Duration::ZERO;
    loop {
        let from_unit = text.trim_start_matches(|c: char| !c.is_alphabetic());
        let rest = from_unit.trim_start_matches(char::is_alphabetic);
        let term = text.strip_suffix(rest)?;
        sum = sum.checked_add(humantime::parse_duration(term).ok()?)?;
        if rest.is_empty() {
            return Some(sum);
        }
        text = rest;
    }
}

/// Reads a duration in Go's syntax, as other tools' annotations have it. Those tools set no limits,
/// so a negative one counts as zero and a longer one than a year as a year.
pub fn parse_go_duration(text: &str) -> Option<Duration> {
    let duration: kube::core::Duration = text.trim().parse().ok()?;
    if duration.is_negative() {
        return Some(Duration::ZERO);
    }
    Some(Duration::from(duration).min(MAX_DURATION))
}

/// Writes a duration in the form that [`parse_duration`] reads.
pub fn show_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_the_sum_of_its_terms() {
        for (text, millis) in
            [("0", 0), (" 1h30m ", 5_400_000), ("1 min 1.5s", 61_500), ("999ms 1000µs", 1000)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn a_duration_that_overflows_or_lacks_a_unit_is_refused() {
        for text in [
            "18446744073709551615s 999999999ns 1ns",
            "18446744073709551615s1000ms",
            "18446744073709551615.5s 0.5s",
            "584542046090y 19764015s 1000000us",
            "367d",
            "1h30",
            "s",
            "",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_go_duration_is_kept_between_zero_and_a_year() {
        assert_eq!(parse_go_duration("-1h"), Some(Duration::ZERO));
        assert_eq!(parse_go_duration("5000000000000000h"), Some(MAX_DURATION));
        assert_eq!(parse_go_duration("99999999999999999999999h"), None);
    }

    #[test]
    fn the_extreme_times_are_read_back_as_they_were_written() {
        for time in [Time::default() + Duration::MAX, Timestamp::MAX.into(), Timestamp::MIN.into()] {
            let json = serde_json::to_string(&time).unwrap();
            assert_eq!(serde_json::from_str::<Time>(&json).unwrap(), time, "{json}");
        }
    }
}
