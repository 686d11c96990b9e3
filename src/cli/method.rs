//! How `plan` and `explain` say whether a change is brought by a reload or by a restart.

use serde::Serialize;

use crate::decide::InPlace;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Method {
    /// It is `reload` or `restart`.
    #[serde(rename = "method")]
    pub name: &'static str,
    /// Why a workload that names a recipe has to be restarted.
    why_not_reload: Option<String>,
}

impl From<&InPlace> for Method {
    fn from(in_place: &InPlace) -> Method {
        match in_place {
            InPlace::NotAsked => Method { name: "restart", why_not_reload: None },
            InPlace::Reload(_) => Method { name: "reload", why_not_reload: None },
            InPlace::Restart(why) => Method { name: "restart", why_not_reload: Some(why.clone()) },
        }
    }
}

impl Method {
    /// What follows a sentence about a restart. It is empty unless a reload was asked for.
    pub fn clause(&self) -> String {
        self.why_not_reload.as_ref().map(|why| format!(", since {why}")).unwrap_or_default()
    }
}
