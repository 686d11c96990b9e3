//! Tables, JSON and YAML on standard output, and everything else on standard error.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use serde::Serialize;
use tabwriter::TabWriter;

use crate::model::{State, Time, WorkloadId};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Wide,
}

#[derive(Clone, Copy, clap::Args)]
pub struct OutputArgs {
    /// The form of the output [default: a table]
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

impl OutputArgs {
    pub fn is_wide(self) -> bool {
        self.output == Some(Format::Wide)
    }

    pub fn is_for_people(self) -> bool {
        matches!(self.output, None | Some(Format::Wide))
    }

    /// Prints `items` for a program, or `text` for a person. Returns whether anyone is still reading.
    pub fn print<T: Serialize>(self, items: &[T], text: impl FnOnce() -> String) -> io::Result<bool> {
        print(&match self.output {
            Some(Format::Json) => serde_json::to_string_pretty(items)? + "\n",
            Some(Format::Yaml) => serde_saphyr::to_string(&items).map_err(io::Error::other)?,
            _ => text(),
        })
    }
}

/// Returns whether anyone is still reading: a closed pipe is no error.
pub fn print(text: &str) -> io::Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        other => other.map(|()| true),
    }
}

pub fn say(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

/// What every element of the JSON begins with.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    api_version: String,
    kind: &'static str,
    pub namespace: String,
    name: String,
    #[serde(skip)]
    pub target: String,
}

impl From<&WorkloadId> for Identity {
    fn from(id: &WorkloadId) -> Identity {
        let (namespace, kind, name) = (id.namespace.clone(), id.kind, id.name.clone());
        Identity { api_version: kind.api_version(), kind: kind.kind, namespace, name, target: id.to_string() }
    }
}

/// Aligned columns. A first column of namespaces is shown only if asked for.
pub struct Table {
    namespaces: bool,
    colour: bool,
    text: String,
}

impl Table {
    pub fn new(namespaces: bool, headings: &[&str]) -> Table {
        let colour = io::stdout().is_terminal()
            && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && !cfg!(test);
        let mut table = Table { namespaces, colour, text: String::new() };
        if !headings.is_empty() {
            table.row("NAMESPACE", headings);
        }
        table
    }

    pub fn row(&mut self, namespace: &str, cells: &[impl AsRef<str>]) {
        let cells = self.namespaces.then_some(namespace).into_iter().chain(cells.iter().map(AsRef::as_ref));
        let line = cells.map(|cell| self.cell(cell)).collect::<Vec<_>>().join("\t");
        self.text += &(line + "\n");
    }

    /// Names from a file may hold anything, and must not act on the terminal.
    fn cell(&self, text: &str) -> String {
        let colour = match State::ALL.into_iter().find(|state| self.colour && state.to_string() == text) {
            Some(State::Fresh) => 32,
            Some(State::Failed) => 31,
            Some(State::Held | State::Unknown) => 33,
            Some(State::Waiting | State::Rolling) => 36,
            None if text.is_empty() => return "-".into(),
            None => return text.replace(char::is_control, "\u{fffd}"),
        };
        format!("\x1b[{colour}m{text}\x1b[0m")
    }

    pub fn finish(self) -> String {
        let mut writer = TabWriter::new(Vec::new()).padding(3).ansi(self.colour);
        // Writing to memory cannot fail.
        _ = writer.write_all(self.text.as_bytes());
        String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
    }
}

/// As kubectl shows ages.
pub fn age(since: Time, now: Time) -> String {
    match now.since(since).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// One line on a terminal that is written over, and nothing anywhere else.
pub struct Ticker;

impl Ticker {
    pub fn show(&self, line: &str) {
        if io::stderr().is_terminal() {
            // Wrapping is off meanwhile, as only one row is cleared.
            _ = write!(io::stderr(), "\r\x1b[2K\x1b[?7l{line}\x1b[?7h");
        }
    }

    pub fn clear(&self) {
        self.show("");
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.clear();
    }
}
