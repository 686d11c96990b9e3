//! Reading the annotation `freshen.dev/record`, which a tenant or a later release may have written.

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};

use super::{CanaryKeys, CanaryStage, CanaryState, FORMAT, Record, unknown::UnknownFields};
use crate::model::truncate;

/// What a workload's annotation holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Stored {
    #[default]
    Absent,
    /// The record is another workload's, and came with a copied manifest or a restored backup.
    Foreign,
    /// The text is no record at all, so there is nothing in it to lose.
    Damaged,
    /// The record or the progress may be a later release's. Writing over it could forget a held change.
    NotUnderstood(Box<NotUnderstood>),
    Present(Arc<Record>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotUnderstood {
    /// A clause such as "the record has format 2, of a later release".
    pub what: String,
    /// The annotation that holds it.
    pub annotation: &'static str,
    /// If the workload is a canary, the other readers of its keys go on waiting for it.
    pub canary: Option<CanaryState>,
}

/// The fields that every record has, in whichever release.
#[derive(Deserialize)]
struct Header {
    v: u64,
    uid: Option<String>,
    sources: Option<IgnoredAny>,
}

impl Stored {
    pub fn read(annotation: Option<&str>, uid: &str) -> Stored {
        let Some(text) = annotation else { return Stored::Absent };
        let Ok(header) = serde_json::from_str::<Header>(text) else { return Stored::Damaged };
        if header.uid.as_ref().is_some_and(|named| named != uid) {
            return Stored::Foreign;
        }
        if header.v > FORMAT {
            return not_understood(format!("the record has format {}, of a later release", header.v), text);
        }
        if header.v < FORMAT || header.uid.is_none() || header.sources.is_none() {
            return Stored::Damaged;
        }
        match serde_json::from_str::<Record>(text) {
            Ok(mut record) => {
                let unknown = UnknownFields::between(text, &record.with_format());
                record.unknown = unknown;
                Stored::Present(Arc::new(record))
            }
            Err(error) => {
                let cause = error.to_string();
                not_understood(format!("the record is not understood ({})", truncate(&cause, 200)), text)
            }
        }
    }

    pub fn record(&self) -> Option<&Arc<Record>> {
        match self {
            Stored::Present(record) => Some(record),
            Stored::Absent | Stored::Foreign | Stored::Damaged | Stored::NotUnderstood(_) => None,
        }
    }
}

fn not_understood(what: String, text: &str) -> Stored {
    let annotation = crate::model::annotation::RECORD;
    Stored::NotUnderstood(Box::new(NotUnderstood { what, annotation, canary: read_canary_alone(text) }))
}

/// A stage that is not understood counts as running, which holds the other readers and blames nothing.
fn read_canary_alone(text: &str) -> Option<CanaryState> {
    #[derive(Deserialize)]
    struct Outer {
        trial: Inner,
    }
    #[derive(Deserialize)]
    struct Inner {
        stage: serde_json::Value,
        keys: CanaryKeys,
    }
    let Inner { stage, keys } = serde_json::from_str::<Outer>(text).ok()?.trial;
    Some(CanaryState { stage: CanaryStage::deserialize(stage).unwrap_or(CanaryStage::Running), keys })
}
