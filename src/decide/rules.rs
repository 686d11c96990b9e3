//! What the operator's flags say about deciding.

use std::{str::FromStr, time::Duration};

use crate::model::{MaintenanceWindows, Pattern, Recipe, SourceKind, SourceRef, parse_duration};

/// Who is deciding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Operator,
    /// The command line. It does not debounce, and takes a canary's state as the record has it.
    Observer,
}

impl Role {
    /// How far the time that a decision is given lies ahead of the reads that it rests on. A command
    /// decides as if a moment had passed, so that no debounce is left to wait for.
    pub const fn lead(self) -> Duration {
        match self {
            Role::Operator => Duration::ZERO,
            Role::Observer => Duration::from_secs(3),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub role: Role,
    /// The debounce time, unless a workload sets its own.
    pub settle: Duration,
    pub canary: bool,
    pub surge_on_drain: bool,
    /// 0 for no limit.
    pub max_concurrent: usize,
    pub max_restarts: Rate,
    pub window: Option<MaintenanceWindows>,
    pub rollout_timeout: Duration,
    /// How long the pods must stay healthy after a restart, unless a workload sets its own time.
    pub bake: Duration,
    /// A change is halted once this many workloads have failed on it. 0 for never.
    pub max_failures: usize,
    /// The copies of these in different namespaces are one change while they hold the same values.
    pub shared_sources: Vec<Pattern>,
    /// Whether there is a Prometheus to look `freshen.dev/alerts` up in.
    pub has_prometheus: bool,
    /// The kinds of source that are shielded. It is empty if the shield is off.
    pub shield: Vec<SourceKind>,
    /// The recipes that workloads may name.
    pub recipes: Vec<Recipe>,
    /// The longest that a kubelet takes to refresh a pod's files by itself.
    pub kubelet_delay: Duration,
}

impl Rules {
    pub const DEFAULT_BAKE: Duration = Duration::from_secs(5);

    /// A workload that watches another namespace's copy has no say in that copy's change.
    pub fn is_shared(&self, source: &SourceRef) -> bool {
        self.shared_sources.iter().any(|pattern| pattern.matches(source))
    }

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
            bake: Rules::DEFAULT_BAKE,
            max_failures: 0,
            shared_sources: Vec::new(),
            has_prometheus: false,
            shield: Vec::new(),
            recipes: Vec::new(),
            kubelet_delay: Duration::ZERO,
        }
    }
}

/// At most `count` restarts in any `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// 0 for no limit.
    pub count: usize,
    pub period: Duration,
}

impl Rate {
    pub const UNLIMITED: Rate = Rate { count: 0, period: Duration::ZERO };
    /// The record keeps the time of each restart that counts.
    const MAX_COUNT: usize = 100;
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Rate, String> {
        if text == "0" {
            return Ok(Rate::UNLIMITED);
        }
        let (count, period) = text.split_once('/').unwrap_or_default();
        match count.trim().parse() {
            Ok(count) if count <= Rate::MAX_COUNT => Ok(Rate { count, period: parse_duration(period)? }),
            _ => Err(format!(
                "expected up to {} restarts in a period, as in 5/10m, or 0 for no limit",
                Rate::MAX_COUNT
            )),
        }
    }
}
