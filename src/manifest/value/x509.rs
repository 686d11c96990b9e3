//! Reads the few fields of a certificate or a private key that the checks need.
//!
//! A TLS library would refuse much that other programs accept, such as a version 1 certificate, a small
//! RSA key or a rare curve. So this only walks the DER structure, and verifies no signature.

use der::{
    Decode, Reader, SliceReader, Tag, Tagged,
    asn1::{AnyRef, GeneralizedTime, UtcTime},
};
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::model::{Time, verdict::Validity};

// These are object identifiers, as DER encodes them.
const RSA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01, 0x01];
const RSA_PSS: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01, 0x0a];
const EC: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x02, 0x01];
const ED25519: &[u8] = &[0x2b, 0x65, 0x70];
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 0x13];

/// No structure that is read here has more fields, and no real certificate has more extensions.
const MAX_FIELDS: usize = 256;

pub struct Certificate {
    pub validity: Validity,
    pub key: PublicKey,
    /// It is a CA's certificate or is self-signed, and so may be one of many in a bundle of trusted ones.
    pub may_be_trust_anchor: bool,
}

#[derive(PartialEq, Eq)]
pub enum PublicKey {
    Rsa {
        modulus: Vec<u8>,
    },
    /// A private key need not include its public point.
    Ec {
        x: Option<Vec<u8>>,
    },
    Ed25519(Vec<u8>),
    Other,
}

impl PublicKey {
    /// Two keys that cannot be told apart count as matching.
    pub fn matches(&self, other: &PublicKey) -> bool {
        match (self, other) {
            (PublicKey::Ec { x: None }, PublicKey::Ec { .. })
            | (PublicKey::Ec { .. }, PublicKey::Ec { x: None }) => true,
            _ => self == other,
        }
    }
}

/// RFC 5280, section 4.1, has the structure.
pub fn certificate(der: &[u8]) -> Option<Certificate> {
    let [signed, _algorithm, _signature] = sequence(der)?[..] else { return None };
    let signed = fields(signed)?;
    // A version 1 certificate leaves its version out.
    let after_version = if is_tagged(*signed.first()?, 0) { signed.get(1..)? } else { &signed[..] };
    let [_serial, _algorithm, issuer, validity, subject, key, optional @ ..] = after_version else {
        return None;
    };
    let [not_before, not_after] = fields(*validity)?[..] else { return None };
    let extensions = optional.iter().find(|field| is_tagged(**field, 3));
    Some(Certificate {
        // The library reads no time before 1970, at which some certificates begin.
        validity: Validity { not_before: time(not_before).unwrap_or_default(), not_after: time(not_after)? },
        key: subject_key(*key)?,
        may_be_trust_anchor: issuer == subject || extensions.and_then(|field| is_ca(*field)) == Some(true),
    })
}

fn subject_key(info: AnyRef) -> Option<PublicKey> {
    let [algorithm, bits] = fields(info)?[..] else { return None };
    let key = bit_string(bits)?;
    Some(match fields(algorithm)?.first()?.value() {
        RSA | RSA_PSS => rsa_key(*sequence(key)?.first()?),
        EC => PublicKey::Ec { x: x_of_point(key) },
        ED25519 => PublicKey::Ed25519(key.to_vec()),
        _ => PublicKey::Other,
    })
}

fn is_ca(extensions: AnyRef) -> Option<bool> {
    for extension in sequence(extensions.value())? {
        let extension = fields(extension)?;
        if extension.first()?.value() == BASIC_CONSTRAINTS {
            let flag = *sequence(extension.last()?.value())?.first()?;
            return Some(flag.tag() == Tag::Boolean && flag.value() != [0]);
        }
    }
    None
}

/// Returns the key's public half. The structure tells the encoding, since labels are often wrong about it.
pub fn private_key(der: &[u8]) -> Option<PublicKey> {
    let key = sequence(der)?;
    let [_version, second, rest @ ..] = &key[..] else { return None };
    if second.tag() != Tag::Sequence {
        return traditional_key(&key);
    }
    // PKCS #8 wraps one of the other encodings, and names its algorithm.
    let wrapped = rest.first()?.value();
    match fields(*second)?.first()?.value() {
        RSA | RSA_PSS | EC => traditional_key(&sequence(wrapped)?),
        ED25519 => {
            let pair = Ed25519KeyPair::from_seed_unchecked(AnyRef::from_der(wrapped).ok()?.value()).ok()?;
            Some(PublicKey::Ed25519(pair.public_key().as_ref().to_vec()))
        }
        _ => Some(PublicKey::Other),
    }
}

/// Reads an RSA key in PKCS #1, or an EC key in SEC 1.
fn traditional_key(key: &[AnyRef]) -> Option<PublicKey> {
    let [_version, second, rest @ ..] = key else { return None };
    match second.tag() {
        Tag::Integer => Some(rsa_key(*second)),
        Tag::OctetString => {
            let Some(public) = rest.iter().find(|field| is_tagged(**field, 1)) else {
                return Some(PublicKey::Ec { x: None });
            };
            Some(PublicKey::Ec { x: x_of_point(bit_string(AnyRef::from_der(public.value()).ok()?)?) })
        }
        _ => None,
    }
}

fn rsa_key(modulus: AnyRef) -> PublicKey {
    PublicKey::Rsa { modulus: modulus.value().iter().copied().skip_while(|byte| *byte == 0).collect() }
}

/// A point is written either with both coordinates or with x alone, so x is what can be compared.
fn x_of_point(point: &[u8]) -> Option<Vec<u8>> {
    match point.split_first()? {
        (2 | 3, x) => Some(x.to_vec()),
        (_, both) => both.get(..both.len() / 2).map(<[u8]>::to_vec),
    }
}

fn time(field: AnyRef) -> Option<Time> {
    let since_epoch = match field.tag() {
        Tag::UtcTime => field.decode_as::<UtcTime>().ok()?.to_unix_duration(),
        _ => field.decode_as::<GeneralizedTime>().ok()?.to_unix_duration(),
    };
    Some(Time::default() + since_epoch)
}

/// The first byte counts the unused bits, of which a key has none.
fn bit_string<'a>(field: AnyRef<'a>) -> Option<&'a [u8]> {
    field.value().get(1..)
}

fn is_tagged(field: AnyRef, number: u32) -> bool {
    field.tag().is_context_specific() && field.tag().number().value() == number
}

/// The fields of the one SEQUENCE that `der` holds.
pub fn sequence(der: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    fields(AnyRef::from_der(der).ok()?)
}

fn fields<'a>(sequence: AnyRef<'a>) -> Option<Vec<AnyRef<'a>>> {
    if sequence.tag() != Tag::Sequence {
        return None;
    }
    let mut reader = SliceReader::new(sequence.value()).ok()?;
    let mut fields = Vec::new();
    while !reader.is_finished() && fields.len() < MAX_FIELDS {
        fields.push(AnyRef::decode(&mut reader).ok()?);
    }
    Some(fields)
}
