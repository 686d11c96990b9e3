//! What a record says about the time for which a restart's pods have to stay healthy.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Rollout, Time};

/// A bake of the default few seconds is not worth a write, so the record has it only if it has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bake {
    /// The bake time, unless it is the default. The commands show, and wait for, only a bake that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<BakeStart>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passed: bool,
    /// The restart's failure came after its rollout had ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// Set if alerts are looked up. One that was firing at this time does not count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alerts_before: Option<Time>,
}

/// The end of a restart's rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BakeStart {
    pub at: Time,
    /// How many pods were not available then, and so have no readiness to lose.
    #[serde(rename = "short")]
    pub unavailable: u32,
}

impl BakeStart {
    pub fn of(rollout: &Rollout, at: Time) -> BakeStart {
        BakeStart { at, unavailable: rollout.desired.saturating_sub(rollout.available) }
    }
}

impl Bake {
    pub fn time(&self) -> Option<Duration> {
        self.seconds.map(|seconds| Duration::from_secs(seconds.into()))
    }
}
