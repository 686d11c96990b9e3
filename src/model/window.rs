//! When restarts may begin: `Mon-Fri 02:00-04:00 Europe/Berlin`, several joined by `;`.

use std::{fmt, str::FromStr};

use jiff::{SignedDuration, Timestamp, ToSpan, tz::TimeZone};

use super::Time;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY: u16 = 24 * 60;
const MAX_BYTES: usize = 1000;
const FORM: &str = "write days, hours and zone, as in Mon-Fri 02:00-04:00 Europe/Berlin";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MaintenanceWindows {
    written: String,
    each: Vec<Window>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Window {
    /// The days on which it opens, Monday first.
    days: [bool; 7],
    /// In minutes of the wall clock from that day's midnight. It may close on the next day.
    opens: u16,
    closes: u16,
    zone: TimeZone,
}

impl MaintenanceWindows {
    /// `now` if one is open, else when the next opens.
    pub fn next_open(&self, now: Time) -> Option<Time> {
        self.each.iter().filter_map(|window| window.next_open(now.into())).min().map(Time::from)
    }
}

impl Window {
    fn next_open(&self, now: Timestamp) -> Option<Timestamp> {
        let yesterday = self.zone.to_datetime(now).date().yesterday().ok()?;
        // Two weeks, as a change to summer time can skip one week's window.
        let dates = yesterday.series(1.day()).take(16);
        dates
            .filter(|date| self.days[usize::from(date.weekday().to_monday_zero_offset().unsigned_abs())])
            .find_map(|date| {
                let at = |minutes: u16| {
                    let wall =
                        date.at(0, 0, 0, 0).checked_add(SignedDuration::from_mins(minutes.into())).ok()?;
                    let instant = self.zone.to_ambiguous_timestamp(wall);
                    // A time that the clocks skip stands for the moment at which they do.
                    let skipped =
                        instant.earlier().ok().filter(|earlier| self.zone.to_datetime(*earlier) != wall);
                    match skipped {
                        Some(before) => self.zone.following(before).next().map(|change| change.timestamp()),
                        None => instant.compatible().ok(),
                    }
                };
                let (opens, closes) = (at(self.opens)?, at(self.closes)?);
                (opens.max(now) < closes).then(|| opens.max(now))
            })
    }
}

impl FromStr for MaintenanceWindows {
    type Err = String;

    fn from_str(text: &str) -> Result<MaintenanceWindows, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("windows take at most {MAX_BYTES} bytes"));
        }
        let parts: Vec<_> = text.split([';', '\n']).map(str::trim).filter(|part| !part.is_empty()).collect();
        let each: Vec<_> = parts.iter().map(|part| window(part)).collect::<Result<_, _>>()?;
        if each.is_empty() {
            Err(FORM.into())
        } else {
            Ok(MaintenanceWindows { written: parts.join("; "), each })
        }
    }
}

impl fmt::Display for MaintenanceWindows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

fn window(text: &str) -> Result<Window, String> {
    let tight = text.split(['-', '–', '—']).map(str::trim).collect::<Vec<_>>().join("-");
    let mut words =
        tight.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()).peekable();
    let mut days = [false; 7];
    while let Some((first, last)) = words.peek().and_then(|word| range(word, day)) {
        (0..=(last + 7 - first) % 7).for_each(|step| days[(first + step) % 7] = true);
        words.next();
    }
    let (opens, closes) = match words.next_if(|word| word.starts_with(|c: char| c.is_ascii_digit())) {
        Some(hours) => {
            match range(hours, minutes).filter(|_| hours.contains('-')).ok_or("write hours as 02:00-04:00")? {
                (opens, closes) if opens == closes || opens == DAY => {
                    return Err("a whole day is 00:00-24:00".into());
                }
                (opens, closes) => (opens, if closes < opens { closes + DAY } else { closes }),
            }
        }
        None if days.contains(&true) => (0, DAY),
        None => return Err(FORM.into()),
    };
    let zone = words
        .next()
        .map_or(Ok(TimeZone::UTC), TimeZone::get)
        .map_err(|_| format!("its zone is not known: {FORM}"))?;
    match words.next() {
        Some(_) => Err(format!("join several windows with ';', and {FORM}")),
        None => Ok(Window { days: if days.contains(&true) { days } else { [true; 7] }, opens, closes, zone }),
    }
}

/// `A-B`, or `A` for `A-A`.
fn range<T>(word: &str, end: fn(&str) -> Option<T>) -> Option<(T, T)> {
    let (first, last) = word.split_once('-').unwrap_or((word, word));
    end(first).zip(end(last))
}

fn day(word: &str) -> Option<usize> {
    DAYS.iter().position(|day| word.len() >= 3 && day.starts_with(&word.to_ascii_lowercase()))
}

fn minutes(word: &str) -> Option<u16> {
    let (hours, minutes) = word.split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
    let (hours, minutes) = (u16::from(hours.parse::<u8>().ok()?), u16::from(minutes.parse::<u8>().ok()?));
    Some(hours * 60 + minutes).filter(|total| minutes < 60 && *total <= DAY)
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
