//! What the operator's flags say about deciding.

use std::{str::FromStr, time::Duration};

use crate::model::{MaintenanceWindows, parse_duration};

/// Who is deciding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Operator,
    /// The command line. It waits for no quiet time, and takes a trial as the record has it.
    Observer,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub role: Role,
    /// The default quiet time.
    pub settle: Duration,
    pub canary: bool,
    pub surge_on_drain: bool,
    /// 0 for no limit.
    pub max_concurrent: usize,
    pub max_restarts: Rate,
    pub window: Option<MaintenanceWindows>,
    pub rollout_timeout: Duration,
}

impl Rules {
    /// For the command line, which learns from the record what the operator's flags hold back.
    pub fn without_waiting() -> Rules {
        Rules {
            role: Role::Observer,
            settle: Duration::ZERO,
            canary: false,
            surge_on_drain: false,
            max_concurrent: 0,
            max_restarts: Rate::UNLIMITED,
            window: None,
            rollout_timeout: Duration::MAX,
        }
    }
}

/// So many in so long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// 0 for no limit.
    pub count: usize,
    pub period: Duration,
}

impl Rate {
    pub const UNLIMITED: Rate = Rate { count: 0, period: Duration::ZERO };
    /// The record keeps a time for each.
    const MOST: usize = 100;
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Rate, String> {
        let (count, period) =
            if text == "0" { ("0", "0s") } else { text.split_once('/').unwrap_or_default() };
        let count = count.trim().parse().ok().filter(|count| *count <= Rate::MOST);
        let count = count.ok_or_else(|| {
            format!("expected up to {} restarts in a period, as in 5/10m, or 0 for no limit", Rate::MOST)
        })?;
        Ok(Rate { count, period: parse_duration(period)? })
    }
}
