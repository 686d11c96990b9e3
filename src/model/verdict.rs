//! What the checks of a source's values found. A verdict holds no content, so it is safe to show.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use super::{KeyFilter, SmallMap, Time, small_map::tight};

/// An issuer's clock may be ahead of the cluster's by this much.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
    Toml,
    Xml,
    Pem,
}

impl Format {
    /// The format that a key's name promises. PEM is recognised by its content instead.
    pub fn of_key(key: &str) -> Option<Format> {
        const EXTENSIONS: [(&str, Format); 6] = [
            ("json", Format::Json),
            ("dockerconfigjson", Format::Json),
            ("yaml", Format::Yaml),
            ("yml", Format::Yaml),
            ("toml", Format::Toml),
            ("xml", Format::Xml),
        ];
        let (_, extension) = key.rsplit_once('.')?;
        EXTENSIONS.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known)).map(|(_, format)| *format)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Format::Json => "JSON",
            Format::Yaml => "YAML",
            Format::Toml => "TOML",
            Format::Xml => "XML",
            Format::Pem => "PEM",
        })
    }
}

/// The verdicts on one version of a source, by key. A value that parses and is not PEM has none, so most
/// sources allocate nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdicts(Option<Arc<SmallMap<String, Verdict>>>);

impl Verdicts {
    pub fn get(&self, key: &str) -> Option<&Verdict> {
        self.0.as_ref()?.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Verdict)> {
        self.0.iter().flat_map(|by_key| by_key.iter())
    }
}

impl From<BTreeMap<String, Verdict>> for Verdicts {
    fn from(by_key: BTreeMap<String, Verdict>) -> Verdicts {
        if by_key.is_empty() { Verdicts(None) } else { Verdicts(Some(Arc::new(tight(by_key)))) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Unparsed(Unparsed),
    Pem(Pem),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unparsed {
    pub format: Format,
    /// The line of the first error. `None` if the value is past a limit of size or depth.
    pub line: Option<usize>,
    /// The value looks like a template, a placeholder or a dialect such as JSON with comments. This decides
    /// only where it is not known whether the key parsed before.
    pub may_be_intended: bool,
}

/// A value whose PEM blocks are all intact.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pem {
    /// When its certificate can be used, or for a bundle any of them. `None` if it holds no certificate.
    pub validity: Option<Validity>,
    pub has_private_key: bool,
    /// The key of the source that holds this certificate's private key, if the two do not match.
    pub mismatched_key: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub not_before: Time,
    pub not_after: Time,
}

impl Pem {
    /// A mismatch matters only to a workload that sees the private key as well.
    pub fn mismatch(&self, seen: &KeyFilter) -> Option<Fault<'_>> {
        let key = self.mismatched_key.as_deref()?;
        seen.covers(key).then_some(Fault::Mismatch { key })
    }

    pub fn out_of_date(&self, now: Time) -> Option<Fault<'_>> {
        let Validity { not_before, not_after } = self.validity?;
        if not_after <= now {
            return Some(Fault::Expired(not_after));
        }
        if not_before > now + MAX_CLOCK_SKEW {
            return Some(Fault::NotYetValid(not_before));
        }
        None
    }
}

/// Why a value must not be used. It is shown after the name of the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault<'a> {
    Unparsed(Unparsed),
    NoLongerPem,
    NoLongerCertificate,
    CertificateInPlaceOfKey,
    Mismatch { key: &'a str },
    Expired(Time),
    NotYetValid(Time),
}

impl fmt::Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Fault::Unparsed(Unparsed { format, line: Some(line), .. }) => {
                write!(f, "is not valid {format} (line {line})")
            }
            Fault::Unparsed(Unparsed { format, line: None, .. }) => {
                write!(f, "is too large or too deeply nested to be checked as {format}")
            }
            Fault::NoLongerPem => f.write_str("no longer holds PEM"),
            Fault::NoLongerCertificate => f.write_str("no longer holds a certificate"),
            Fault::CertificateInPlaceOfKey => f.write_str("holds a certificate in place of a key"),
            Fault::Mismatch { key } => {
                write!(f, "holds a certificate that does not match the private key in {}", key.escape_debug())
            }
            Fault::Expired(at) => write!(f, "holds a certificate that expired at {at}"),
            Fault::NotYetValid(until) => write!(f, "holds a certificate that is not valid until {until}"),
        }
    }
}
