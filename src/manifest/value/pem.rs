//! Reads the PEM blocks of a value. Text between the blocks is passed over, as OpenSSL and Go do.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    Failure,
    x509::{self, Certificate, PublicKey},
};

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

/// The public parts of one value's blocks.
#[derive(Default)]
pub struct Contents {
    pub certificates: Vec<Certificate>,
    pub has_private_key: bool,
    /// The public half of the first private key that is not encrypted.
    pub key: Option<PublicKey>,
}

/// Whether the value is text in which a line begins a block. A block that is indented or quoted is part
/// of some other format, and OpenPGP's armour only looks like PEM.
pub fn is_in(value: &[u8]) -> bool {
    let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    let mut labels =
        value.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(BEGIN.as_bytes()));
    labels.next().is_some_and(|label| !label.starts_with(b"PGP ")) && !value.contains(&0)
}

/// An error's line is the one on which the damaged block begins.
pub fn parse(text: &str) -> Result<Contents, Failure> {
    let mut contents = Contents::default();
    let mut lines = text.lines().map(str::trim_end).zip(1..);
    while let Some((line, number)) = lines.next() {
        let damaged = Failure::Syntax { line: number };
        // The first line of this block is lost or misspelt, and programs would skip the block in silence.
        if line.starts_with(END) {
            return Err(damaged);
        }
        let Some(rest) = line.strip_prefix(BEGIN) else { continue };
        let label = rest.strip_suffix(DASHES).ok_or(damaged)?;
        let block = read_block(label, lines.by_ref().map(|(line, _)| line)).ok_or(damaged)?;
        contents.add(label, &block).ok_or(damaged)?;
    }
    Ok(contents)
}

struct Block {
    bytes: Vec<u8>,
    /// The block has the headers of OpenSSL's traditional encryption.
    is_encrypted: bool,
}

fn read_block<'a>(label: &str, lines: impl Iterator<Item = &'a str>) -> Option<Block> {
    let mut encoded = String::new();
    let mut is_encrypted = false;
    for line in lines {
        if let Some(rest) = line.strip_prefix(END) {
            if rest.strip_suffix(DASHES) != Some(label) || encoded.is_empty() {
                return None;
            }
            return Some(Block { bytes: BASE64_STANDARD.decode(encoded).ok()?, is_encrypted });
        }
        let is_header = encoded.is_empty() && line.contains(':');
        if is_header {
            is_encrypted |= line.contains("ENCRYPTED");
        } else {
            encoded.extend(line.split_ascii_whitespace());
        }
    }
    None
}

impl Contents {
    /// Returns `None` if the block is not what its label says.
    fn add(&mut self, label: &str, block: &Block) -> Option<()> {
        self.has_private_key |= label.ends_with("PRIVATE KEY");
        if block.is_encrypted {
            return Some(());
        }
        let key = match label {
            "CERTIFICATE" => {
                self.certificates.push(x509::certificate(&block.bytes)?);
                return Some(());
            }
            "PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY" => x509::private_key(&block.bytes)?,
            "ENCRYPTED PRIVATE KEY" | "PUBLIC KEY" | "RSA PUBLIC KEY" | "X509 CRL" | "DH PARAMETERS" => {
                return x509::sequence(&block.bytes).map(drop);
            }
            _ => return Some(()),
        };
        self.key.get_or_insert(key);
        Some(())
    }
}
