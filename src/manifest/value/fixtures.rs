//! The keys and certificates in `tests/pem`, for the tests of every layer.

use base64::{Engine, prelude::BASE64_STANDARD};

pub fn pem(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/pem/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The certificate with other dates, each written as `YYMMDDhhmm`. That breaks only its signature.
pub fn dated(name: &str, not_before: &str, not_after: &str) -> String {
    let encoded: String = pem(name).lines().filter(|line| !line.starts_with("-----")).collect();
    let mut der = BASE64_STANDARD.decode(encoded).unwrap();
    let start = der.windows(13).position(|window| window == b"200101000000Z").unwrap();
    der[start..][..10].copy_from_slice(not_before.as_bytes());
    der[start + 15..][..10].copy_from_slice(not_after.as_bytes());
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der))
}
