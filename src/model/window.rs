//! When restarts may begin: `Mon-Fri 02:00-04:00 Europe/Berlin`, several joined by `;`.

use std::{fmt, str::FromStr};

use jiff::{SignedDuration, Timestamp, ToSpan, civil::Date, tz::TimeZone};

use super::Time;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_PER_DAY: u16 = 24 * 60;
const MAX_BYTES: usize = 1000;
const HOW_TO_WRITE: &str = "write days, hours and zone, as in Mon-Fri 02:00-04:00 Europe/Berlin";

/// One or more weekly windows. A restart may begin while any of them is open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MaintenanceWindows {
    /// The windows as the user wrote them, for messages.
    text: String,
    windows: Vec<Window>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Window {
    /// The days on which the window opens, Monday first.
    days: [bool; 7],
    /// Minutes on the wall clock since that day's midnight.
    opens: u16,
    /// Counted from the same midnight, so it exceeds a day if the window closes on the next one.
    closes: u16,
    zone: TimeZone,
}

impl MaintenanceWindows {
    /// Returns `now` if a window is open, and otherwise when the next one opens.
    pub fn next_open(&self, now: Time) -> Option<Time> {
        self.windows.iter().filter_map(|window| window.next_open(now.into())).min().map(Time::from)
    }
}

impl Window {
    fn next_open(&self, now: Timestamp) -> Option<Timestamp> {
        // Yesterday's window may still be open, and a change to summer time can skip one week's window.
        const DAYS_TO_SEARCH: usize = 1 + 15;
        let yesterday = self.zone.to_datetime(now).date().yesterday().ok()?;
        for date in yesterday.series(1.day()).take(DAYS_TO_SEARCH) {
            if !self.opens_on(date) {
                continue;
            }
            let opens = self.instant(date, self.opens)?.max(now);
            if opens < self.instant(date, self.closes)? {
                return Some(opens);
            }
        }
        None
    }

    fn opens_on(&self, date: Date) -> bool {
        self.days[usize::from(date.weekday().to_monday_zero_offset().unsigned_abs())]
    }

    /// When the wall clock first shows `minutes` past the midnight of `date`.
    fn instant(&self, date: Date, minutes: u16) -> Option<Timestamp> {
        let wall_clock = date.at(0, 0, 0, 0).checked_add(SignedDuration::from_mins(minutes.into())).ok()?;
        let earlier = self.zone.to_ambiguous_timestamp(wall_clock).earlier().ok()?;
        if self.zone.to_datetime(earlier) == wall_clock {
            return Some(earlier);
        }
        // The clocks skip this time, so it stands for the moment at which they jump.
        Some(self.zone.following(earlier).next()?.timestamp())
    }
}

impl FromStr for MaintenanceWindows {
    type Err = String;

    fn from_str(text: &str) -> Result<MaintenanceWindows, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("windows take at most {MAX_BYTES} bytes"));
        }
        let parts: Vec<_> = text.split([';', '\n']).map(str::trim).filter(|part| !part.is_empty()).collect();
        if parts.is_empty() {
            return Err(HOW_TO_WRITE.into());
        }
        let windows = parts.iter().map(|part| parse_window(part)).collect::<Result<_, _>>()?;
        // Tabs and carriage returns separate words too, but must not reach a log or a terminal.
        Ok(MaintenanceWindows { text: parts.join("; ").replace(char::is_control, " "), windows })
    }
}

impl fmt::Display for MaintenanceWindows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Reads `[DAYS] [HOURS] [ZONE]`, of which the days or the hours must be there.
fn parse_window(text: &str) -> Result<Window, String> {
    // `Mon – Fri` becomes the one word `Mon-Fri`.
    let text = text.split(['-', '–', '—']).map(str::trim).collect::<Vec<_>>().join("-");
    let mut words =
        text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()).peekable();

    let mut days = [false; 7];
    while let Some((first, last)) = words.peek().and_then(|word| parse_days(word)) {
        // A range may wrap around the week, as `Sat-Mon` does.
        for offset in 0..=(last + 7 - first) % 7 {
            days[(first + offset) % 7] = true;
        }
        words.next();
    }
    let has_days = days.contains(&true);

    let (opens, closes) = match words.next_if(|word| word.starts_with(|c: char| c.is_ascii_digit())) {
        Some(hours) => parse_hours(hours)?,
        None if has_days => (0, MINUTES_PER_DAY),
        None => return Err(HOW_TO_WRITE.into()),
    };
    let zone = match words.next() {
        Some(name) => TimeZone::get(name).map_err(|_| format!("its zone is not known: {HOW_TO_WRITE}"))?,
        None => TimeZone::UTC,
    };
    if words.next().is_some() {
        return Err(format!("join several windows with ';', and {HOW_TO_WRITE}"));
    }
    Ok(Window { days: if has_days { days } else { [true; 7] }, opens, closes, zone })
}

/// Reads `Mon-Fri` or `Mon` as the positions of the first and last day in [`DAYS`].
fn parse_days(word: &str) -> Option<(usize, usize)> {
    let position = |name: &str| {
        let name = name.to_ascii_lowercase();
        DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name))
    };
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    Some((position(first)?, position(last)?))
}

/// Reads `22:00-02:00` as the minutes at which a window opens and closes.
fn parse_hours(word: &str) -> Result<(u16, u16), &'static str> {
    const HOW_TO_WRITE_HOURS: &str = "write hours as 02:00-04:00";
    let (opens, closes) = word.split_once('-').ok_or(HOW_TO_WRITE_HOURS)?;
    let opens = parse_time_of_day(opens).ok_or(HOW_TO_WRITE_HOURS)?;
    let closes = parse_time_of_day(closes).ok_or(HOW_TO_WRITE_HOURS)?;
    if opens == closes || opens == MINUTES_PER_DAY {
        return Err("a whole day is 00:00-24:00");
    }
    let closes_next_day = closes < opens;
    Ok((opens, if closes_next_day { closes + MINUTES_PER_DAY } else { closes }))
}

/// Reads `2:30` as minutes since midnight.
fn parse_time_of_day(word: &str) -> Option<u16> {
    let (hours, minutes) = word.split_once(':')?;
    if minutes.len() != 2 {
        return None;
    }
    let hours = u16::from(hours.parse::<u8>().ok()?);
    let minutes = u16::from(minutes.parse::<u8>().ok()?);
    let total = hours * 60 + minutes;
    (minutes < 60 && total <= MINUTES_PER_DAY).then_some(total)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn time(text: &str) -> Time {
        format!("2026-{text}:00Z").parse::<Timestamp>().unwrap().into()
    }

    /// 5 January 2026 is a Monday. Berlin's clocks skip 02:00-03:00 on 29 March, and repeat it on 25 October.
    #[test]
    fn windows_open_by_the_wall_clock_of_their_zone() {
        for (windows, now, opens) in [
            ("02:00-04:00", "01-05T02:00", "01-05T02:00"),
            ("02:00-04:00", "01-05T04:00", "01-06T02:00"),
            ("Mon-Fri 02:00-04:00 Europe/Berlin", "01-09T03:00", "01-12T01:00"),
            (" monday – FRI  2:00 - 4:00  europe/berlin ;", "07-06T00:30", "07-06T00:30"),
            ("Fri 22:00-02:00", "01-10T01:59", "01-10T01:59"),
            ("Fri 22:00-02:00", "01-09T01:00", "01-09T22:00"),
            ("Sat-Mon", "01-06T00:00", "01-10T00:00"),
            ("Sun 01:00-02:00; Tue, Thu 23:00-24:00 America/Port-au-Prince", "01-05T12:00", "01-07T04:00"),
            ("02:30-04:00 Europe/Berlin", "03-29T00:00", "03-29T01:00"),
            ("Sun 02:15-02:45 Europe/Berlin", "03-23T00:00", "04-05T00:15"),
            ("02:00-04:00 Europe/Berlin", "10-24T12:00", "10-25T00:00"),
            ("02:00-04:00 Europe/Berlin", "10-25T02:59", "10-25T02:59"),
        ] {
            assert_eq!(
                windows.parse::<MaintenanceWindows>().unwrap().next_open(time(now)),
                Some(time(opens)),
                "{windows} at {now}"
            );
        }
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        for text in [
            ";",
            "2-4",
            "02:00",
            "02:00-02:00",
            "25:00-26:00",
            "2am-4am",
            "Mo 02:00-04:00",
            "02:00-04:00 CEST",
            "02:00-04:00 Mon",
            "01:00-02:00, 03:00-04:00",
            "UTC",
        ] {
            assert!(text.parse::<MaintenanceWindows>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_window_is_shown_without_control_characters() {
        let windows: MaintenanceWindows = "Mon\r02:00-04:00\u{85}UTC\nTue".parse().unwrap();
        assert_eq!(windows.to_string(), "Mon 02:00-04:00 UTC; Tue");
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn a_window_that_can_be_read_opens_and_is_then_open(
            text in "(Mon|Sat-Tue|é|-)? ?[0-2]?[0-9]:[0-6]0-[0-2][0-9]:[03]0 ?(Europe/Berlin|Pacific/Chatham|x)?",
            minutes in 0..600_000u64,
        ) {
            if let Ok(windows) = text.parse::<MaintenanceWindows>() {
                let now = time("01-01T00:00") + std::time::Duration::from_secs(minutes * 60);
                let opens = windows.next_open(now).unwrap();
                prop_assert!(opens >= now);
                prop_assert_eq!(windows.next_open(opens), Some(opens));
            }
        }
    }
}
