//! The HTTP headers that hold a time.

use std::time::Duration;

use http::{
    HeaderMap, HeaderValue,
    header::{DATE, RETRY_AFTER},
};
use jiff::fmt::rfc2822::DateTimeParser;

use crate::model::Time;

/// The server's time when it replied, rounded down to the second.
pub(super) fn date(headers: &HeaderMap) -> Option<Time> {
    parse_date(headers.get(DATE)?)
}

/// How long the server asks us to wait. `Retry-After` is either a number of seconds or a date.
pub fn retry_after(headers: &HeaderMap, now: Time) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?;
    if let Ok(seconds) = value.to_str().ok()?.parse() {
        return Some(Duration::from_secs(seconds));
    }
    // The date is on the server's clock, which may differ from ours.
    let server_now = date(headers).unwrap_or(now);
    Some(parse_date(value)?.since(server_now))
}

fn parse_date(value: &HeaderValue) -> Option<Time> {
    DateTimeParser::new().parse_timestamp(value.as_bytes()).ok().map(Time::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_servers_clock() {
        let mut headers = HeaderMap::new();
        let mut seconds_after_setting = |name, value| {
            headers.insert(name, HeaderValue::from_static(value));
            retry_after(&headers, Time::default()).map(|delay| delay.as_secs())
        };
        assert_eq!(seconds_after_setting(RETRY_AFTER, "soon"), None);
        assert_eq!(seconds_after_setting(RETRY_AFTER, "7"), Some(7));
        assert_eq!(seconds_after_setting(RETRY_AFTER, "Thu, 01 Jan 1970 00:01:00 GMT"), Some(60));
        assert_eq!(seconds_after_setting(DATE, "Thu, 01 Jan 1970 00:00:45 GMT"), Some(15));
        assert_eq!(seconds_after_setting(DATE, "Thu, 01 Jan 1970 00:05:00 GMT"), Some(0));
    }
}
