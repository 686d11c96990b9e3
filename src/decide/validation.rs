//! Checks the values of a change before any pod is restarted on them.
//!
//! The values were parsed when they were read. This compares the verdicts on the new ones with what the
//! record says about those that the pods have. `docs/validation.md` has the rules.

use std::time::Duration;

use super::{
    Change, Drift, Facts,
    decision::{BRIEF_WAIT, Notes},
};
use crate::{
    model::{
        Data, KeyFilter, Status, Time, WarningReason, truncate,
        verdict::{Fault, Format, Verdict},
    },
    state::{Checked, Record, SourceEntry, Values},
};

/// A hold that needs a person is warned of this long before the certificate expires.
const NOTICE_WHEN_HELD: Duration = Duration::from_secs(7 * 24 * 3600);
/// A wait for a canary or a slot ends by itself, and is routine for a certificate that lasts only a day.
const NOTICE_WHEN_WAITING: Duration = Duration::from_secs(3600);
/// Kubernetes allows no longer key, but a tenant can write one into the record.
const MAX_KEY_BYTES: usize = 253;

/// Why the change must not reach a pod: the source, key and line, and never the content.
#[derive(Clone, Debug)]
pub struct Invalid {
    pub explanation: String,
    /// When the values become valid by themselves, as a certificate does whose period has yet to begin.
    pub until: Option<Time>,
}

pub fn check(facts: &Facts, change: &Change, record: &Record, now: Time) -> Option<Invalid> {
    let mut faults = Vec::new();
    for drift in &change.drifts {
        // A source that is back at the values that the pods have, or is deleted, has nothing new to check.
        let Some(changed) = &drift.keys else { continue };
        let Some(source) = facts.sources.get(&drift.source) else { continue };
        let Some(data) = &source.latest.data else { continue };
        let Some(entry) = record.sources.get(&drift.source) else { continue };
        if source.settings.without_validation {
            continue;
        }
        let comparison = Comparison { before: entry, data, filter: &source.filter, now };
        let found = match entry.values {
            Values::Keys { .. } => comparison.faults_in(changed),
            Values::Sum(_) => comparison.faults_against_sum(),
        };
        faults.extend(found.into_iter().map(|(key, fault)| (&drift.source, key, fault)));
    }

    // The fault that lasts longest is the one to name, and the hold ends by itself only if that one does.
    let ends_at = |fault: &Fault| match fault {
        Fault::NotYetValid(until) => Some(*until),
        _ => None,
    };
    let lasting = faults.iter().find(|(_, _, fault)| ends_at(fault).is_none());
    let (source, key, fault) =
        lasting.or_else(|| faults.iter().max_by_key(|(_, _, fault)| ends_at(fault)))?;
    let others = match faults.len() - 1 {
        0 => String::new(),
        1 => ", and 1 more key is invalid".to_owned(),
        more => format!(", and {more} more keys are invalid"),
    };
    Some(Invalid { explanation: format!("key {key} of {source} {fault}{others}"), until: ends_at(fault) })
}

/// One source's new values, beside the record of those that the pods have.
struct Comparison<'a> {
    before: &'a SourceEntry,
    data: &'a Data,
    filter: &'a KeyFilter,
    now: Time,
}

impl<'a> Comparison<'a> {
    /// `changed` is sorted.
    fn faults_in(&self, changed: &[String]) -> Vec<(&'a String, Fault<'a>)> {
        let has_changed = |key: &str| changed.binary_search_by(|other| other.as_str().cmp(key)).is_ok();
        let mut faults = Vec::new();
        // A key that was removed is not among these. If the pods need it, they are held as `SourceMissing`.
        for (key, _) in self.data.within(self.filter) {
            let mut fault = None;
            if has_changed(key) {
                fault = self.fault_in_value(key);
            }
            // A mismatch outranks a date, since it does not end by itself.
            if let Some(Verdict::Pem(pem)) = self.data.verdicts.get(key)
                && let Some(mismatch @ Fault::Mismatch { key: private_key }) = pem.mismatch(self.filter)
                && (has_changed(key) || has_changed(private_key))
                && !self.was_mismatched(key)
            {
                fault = Some(mismatch);
            }
            faults.extend(fault.map(|fault| (key, fault)));
        }
        faults
    }

    fn fault_in_value(&self, key: &str) -> Option<Fault<'a>> {
        let checked = self.before.checked.as_deref();
        let pem_before = checked.and_then(|checked| checked.pem.get(key));
        let pem = match self.data.verdicts.get(key) {
            None => return pem_before.map(|_| Fault::NoLongerPem),
            Some(Verdict::Pem(pem)) => pem,
            Some(Verdict::Unparsed(unparsed)) => {
                let is_fault = match self.parsed_before(key, unparsed.format) {
                    Some(parsed) => parsed,
                    None => !unparsed.may_be_intended,
                };
                return is_fault.then_some(Fault::Unparsed(*unparsed));
            }
        };
        match pem_before {
            Some(Some(_expiry)) if pem.validity.is_none() => Some(Fault::NoLongerCertificate),
            Some(None) if pem.validity.is_some() && !pem.has_private_key => {
                Some(Fault::CertificateInPlaceOfKey)
            }
            _ => pem.out_of_date(self.now),
        }
    }

    /// `None` if the record does not tell, and the look of the new value has to decide.
    fn parsed_before(&self, key: &str, format: Format) -> Option<bool> {
        let is_new =
            matches!(&self.before.values, Values::Keys { digests, .. } if !digests.contains_key(key));
        if is_new && format != Format::Pem {
            return Some(false);
        }
        let checked = self.before.checked.as_deref()?;
        if checked.pem.contains_key(key) {
            return Some(true);
        }
        if checked.flawed.contains(key) {
            return Some(false);
        }
        // The key holds PEM for the first time.
        if format == Format::Pem {
            return None;
        }
        Some(true)
    }

    /// A certificate and a key that never matched have only similar names, and are no pair.
    fn was_mismatched(&self, key: &str) -> bool {
        let Some(checked) = &self.before.checked else { return false };
        checked.flawed.contains(key) && checked.pem.contains_key(key)
    }

    /// A sum does not tell which keys changed. So the source may have no more flaws than it had, and no
    /// expired certificate unless it had one.
    fn faults_against_sum(&self) -> Vec<(&'a String, Fault<'a>)> {
        let Some(before) = &self.before.checked else { return Vec::new() };
        let flaws_before = before.flaws.unwrap_or(0);
        let has_more_flaws = Checked::of(Some(self.data), self.filter).flawed.len() > flaws_before;
        let had_expired = before.expires.is_some_and(|expires| expires <= self.now);

        let mut faults = Vec::new();
        for (key, verdict) in self.data.verdicts.iter().filter(|(key, _)| self.filter.covers(key)) {
            let (flaw, date) = match verdict {
                Verdict::Unparsed(unparsed) => (Some(Fault::Unparsed(*unparsed)), None),
                Verdict::Pem(pem) => (pem.mismatch(self.filter), pem.out_of_date(self.now)),
            };
            if has_more_flaws && let Some(flaw) = flaw {
                faults.push((key, flaw));
            } else if !had_expired && let Some(date) = date {
                faults.push((key, date));
            }
        }
        // The first is named, and a template is the least likely to be the new flaw.
        faults
            .sort_by_key(|(_, fault)| matches!(fault, Fault::Unparsed(unparsed) if unparsed.may_be_intended));
        faults
    }
}

/// Warns if the workload's hold is about to outlast a certificate that its pods still have.
pub fn warn_of_expiry(
    facts: &Facts,
    change: &Change,
    record: &Record,
    status: &Status,
    notes: &mut Notes,
    now: Time,
) {
    let notice = if status.state().is_stopped() {
        NOTICE_WHEN_HELD
    } else if status.reason.is_gate() && now >= change.first.at + BRIEF_WAIT {
        NOTICE_WHEN_WAITING
    } else {
        return;
    };
    for drift in &change.drifts {
        let Some((expires, place)) = first_to_expire(facts, drift, record) else { continue };
        if status.until.is_some_and(|until| until < expires) {
            continue;
        }
        let time_left = expires.since(now);
        if time_left > notice {
            notes.requeue_by(now + (time_left - notice));
            continue;
        }
        // The message changes at the expiry, and so is announced once more.
        let mut verb = "expired";
        if now < expires {
            verb = "expires";
            notes.requeue_by(expires);
        }
        notes.warnings.push(WarningReason::CertificateExpiring.with(format!(
            "the pods still have the certificate from {place} that {verb} at {expires}, and its replacement \
             is held back ({})",
            status.reason
        )));
    }
}

/// The expiry and the place of the first certificate to expire, among those that the drift replaces.
fn first_to_expire(facts: &Facts, drift: &Drift, record: &Record) -> Option<(Time, String)> {
    let changed = drift.keys.as_ref()?;
    let checked = record.sources.get(&drift.source)?.checked.as_deref()?;
    // A sum does not tell which keys changed, but a certificate that is still in the source is not replaced.
    if let Some(expires) = checked.expires {
        let source = facts.sources.get(&drift.source)?;
        let latest = Checked::of(source.latest.data.as_ref(), &source.filter).without_key_names();
        if latest.expires == Some(expires) {
            return None;
        }
        return Some((expires, drift.source.to_string()));
    }
    let expiry_of = |key: &String| checked.pem.get(key).copied().flatten();
    let expiries = changed.iter().filter_map(|key| Some((expiry_of(key)?, key)));
    let (expires, key) = expiries.min()?;
    Some((expires, format!("key {} of {}", truncate(key, MAX_KEY_BYTES).escape_debug(), drift.source)))
}
