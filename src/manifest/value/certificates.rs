//! Pairs a source's certificates with its private keys, and finds the dates that count.

use std::collections::BTreeMap;

use super::{
    pem::Contents,
    x509::{Certificate, PublicKey},
};
use crate::model::verdict::{Pem, Validity, Verdict};

/// These words say which half of a pair a key holds. Two keys whose names differ only in them are a pair.
const ROLE_WORDS: [&str; 11] =
    ["cer", "cert", "certificate", "crt", "fullchain", "key", "pem", "priv", "private", "privkey", "public"];

/// `values` holds the source's intact PEM values, by key.
pub fn judge(values: &BTreeMap<&str, Contents>) -> Vec<(String, Verdict)> {
    let mut keys_by_pair: BTreeMap<String, Vec<(&str, &PublicKey)>> = BTreeMap::new();
    for (name, contents) in values {
        if contents.certificates.is_empty()
            && let Some(key) = &contents.key
        {
            keys_by_pair.entry(pair_name(name)).or_default().push((name, key));
        }
    }

    let mut verdicts = Vec::new();
    for (&name, contents) in values {
        let private_key = match (&contents.key, keys_by_pair.get(&pair_name(name)).map(Vec::as_slice)) {
            _ if contents.certificates.is_empty() => None,
            (Some(own), _) => Some((name, own)),
            (None, Some([only])) => Some(*only),
            (None, _) => None,
        };
        let mut certificates: Vec<_> = contents.certificates.iter().collect();
        let mut mismatched_key = None;
        if let Some((key_name, key)) = private_key {
            if certificates.iter().any(|certificate| certificate.key.matches(key)) {
                certificates.retain(|certificate| certificate.key.matches(key));
            } else {
                mismatched_key = Some(key_name.into());
            }
        }
        let pem = Pem {
            validity: validity(&certificates),
            has_private_key: contents.has_private_key,
            mismatched_key,
        };
        verdicts.push((name.to_owned(), Verdict::Pem(pem)));
    }
    verdicts
}

/// `tls.crt` and `tls.key` both give `tls`, and `server.pem` and `SERVER_KEY` both give `server`.
fn pair_name(key: &str) -> String {
    let key = key.to_ascii_lowercase();
    let words: Vec<_> = key.split(['.', '-', '_']).filter(|word| !ROLE_WORDS.contains(word)).collect();
    words.join(".")
}

/// A chain begins with its leaf. Anything else is a bundle, which works while any certificate in it does.
fn validity(certificates: &[&Certificate]) -> Option<Validity> {
    let first = certificates.first()?;
    if !first.may_be_trust_anchor {
        return Some(first.validity);
    }
    certificates.iter().map(|certificate| certificate.validity).reduce(|one, other| Validity {
        not_before: one.not_before.min(other.not_before),
        not_after: one.not_after.max(other.not_after),
    })
}
