//! The operator's log.

use std::io::{self, Write};

use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn init(format: LogFormat, level: Level) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| SingleLine(io::stderr()))
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // `RUST_LOG` is ignored on purpose: kube logs replies that it cannot decode, Secrets included.
    let only_freshen = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry().with(lines).with(only_freshen).init();
}

/// Escapes the control characters of every log entry, so that no name or error that is logged anywhere
/// can forge a line or drive a terminal. The subscriber writes each entry in one call.
struct SingleLine<W>(W);

impl<W: Write> Write for SingleLine<W> {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(entry);
        let mut line = String::with_capacity(text.len());
        for character in text.strip_suffix('\n').unwrap_or(&text).chars() {
            if character.is_control() {
                // This form is also valid inside a JSON string.
                line.push_str(&format!("\\u{:04x}", u32::from(character)));
            } else {
                line.push(character);
            }
        }
        line.push('\n');
        self.0.write_all(line.as_bytes())?;
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_stays_one_line_without_control_characters() {
        let mut log = SingleLine(Vec::new());
        log.write_all("name=a\nINFO forged\r\x1b[2J\u{9b}é\n".as_bytes()).unwrap();
        assert_eq!(String::from_utf8(log.0).unwrap(), "name=a\\u000aINFO forged\\u000d\\u001b[2J\\u009bé\n");
    }
}
