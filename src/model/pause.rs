//! What `freshen.dev/paused` says.

use jiff::{Timestamp, civil::Date, tz::TimeZone};

use super::{Place, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    pub place: Place,
    pub end: PauseEnd,
    /// The text of `freshen.dev/paused-reason`.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PauseEnd {
    At(Time),
    /// The pause lasts until someone ends it.
    Open,
    /// The annotation may have been meant as a date. The pause lasts until someone corrects it.
    Unreadable,
}

impl Pause {
    pub fn until(&self) -> Option<Time> {
        match self.end {
            PauseEnd::At(time) => Some(time),
            PauseEnd::Open | PauseEnd::Unreadable => None,
        }
    }

    /// The first of `pauses` that has not ended.
    pub fn in_force(pauses: &[Pause], now: Time) -> Option<&Pause> {
        pauses.iter().find(|pause| pause.until().is_none_or(|until| now < until))
    }

    /// Reads an RFC 3339 time, or a date, which stands for the start of that day in UTC.
    pub fn parse_end(text: &str) -> Option<Time> {
        if let Ok(time) = text.parse::<Timestamp>() {
            return Some(time.into());
        }
        // A time of day without an offset is ambiguous, so only a whole date is taken.
        let date = Date::strptime("%Y-%m-%d", text).ok()?;
        Some(date.to_zoned(TimeZone::UTC).ok()?.timestamp().into())
    }

    /// Says that restarts are paused, and how to resume them. `holder` names the annotated object to kubectl.
    pub fn describe(&self, holder: &str) -> String {
        let until = match self.end {
            PauseEnd::At(time) => format!(" until {time}"),
            PauseEnd::Open => String::new(),
            PauseEnd::Unreadable => {
                " with no end, since freshen.dev/paused is neither true nor a date such as 2027-01-04".into()
            }
        };
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let cure = match self.place {
            Place::Template => "remove freshen.dev/paused from the pod template".into(),
            Place::Workload | Place::Namespace | Place::Source => {
                format!("run kubectl annotate {holder} freshen.dev/paused-")
            }
        };
        format!("restarts are paused{until}{reason}; to resume them, {cure}")
    }
}

/// The pauses on freshen's own Namespace, which hold every workload.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StopSwitch {
    pub namespace: String,
    pub pauses: Vec<Pause>,
}

/// A pause that holds a workload now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActivePause {
    pub until: Option<Time>,
    pub message: String,
}

impl StopSwitch {
    pub fn at(&self, now: Time) -> Option<ActivePause> {
        let pause = Pause::in_force(&self.pauses, now)?;
        let message = format!("all {}", pause.describe(&format!("namespace {}", self.namespace)));
        Some(ActivePause { until: pause.until(), message })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_is_a_date_or_a_time_with_an_offset() {
        let end = |text| Pause::parse_end(text).map(|time| time.to_string());
        assert_eq!(end("2027-01-04").unwrap(), "2027-01-04T00:00:00Z");
        assert_eq!(end("2027-01-04T09:00:00+01:00").unwrap(), "2027-01-04T08:00:00Z");
        assert_eq!(end("2027-01-04 08:00:00Z").unwrap(), "2027-01-04T08:00:00Z");
        for ambiguous in ["2027-01-04T09:00:00", "04/01/2027", "2027-02-30", "monday"] {
            assert_eq!(end(ambiguous), None, "{ambiguous}");
        }
    }
}
