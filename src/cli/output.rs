//! Everything that a command prints: results on standard output, and messages on standard error.
//!
//! Names and messages come from clusters and files, and so may hold anything. A volume can name a ConfigMap
//! with an escape sequence that rewrites the screen, or with a newline and a forged line of output. The functions
//! here therefore escape such characters, and callers do not have to.

use std::{
    fmt::{self, Display},
    io::{self, IsTerminal, Write},
};

use serde::Serialize;
use tabwriter::TabWriter;

use super::live::above_view;
use crate::model::{State, Time, WorkloadId};

const RED: &str = "\x1b[31m";
const GREEN: &str = "\x1b[32m";
const YELLOW: &str = "\x1b[33m";
const CYAN: &str = "\x1b[36m";
const RESET: &str = "\x1b[0m";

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

    /// Prints `items` for a program, or `tables` for a person. Returns whether anyone is still reading.
    pub fn print<T: Serialize>(self, items: &[T], tables: impl FnOnce() -> String) -> io::Result<bool> {
        match self.output {
            Some(Format::Json) => write_stdout(&to_json(items)?),
            Some(Format::Yaml) => write_stdout(&to_yaml(items)?),
            Some(Format::Wide) | None => print_table(&tables()),
        }
    }
}

/// Whether a character could act on a terminal, begin a line, or reverse the text around it.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes each unsafe character as an escape, such as `\n` or `\u{1b}`.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// serde_json escapes only the characters below the space. The other unsafe ones can only be inside strings.
fn to_json<T: Serialize>(items: &[T]) -> io::Result<String> {
    let mut json = String::new();
    for c in serde_json::to_string_pretty(items)?.chars() {
        if is_unsafe(c) && c != '\n' {
            json += &format!("\\u{:04x}", u32::from(c));
        } else {
            json.push(c);
        }
    }
    Ok(json + "\n")
}

fn to_yaml<T: Serialize>(items: &[T]) -> io::Result<String> {
    let yaml = serde_saphyr::to_string(&items).map_err(io::Error::other)?;
    // The library leaves a few unsafe characters as they are. JSON is YAML too, and can escape them all.
    if yaml.contains(|c| is_unsafe(c) && c != '\n') {
        return to_json(items);
    }
    Ok(yaml)
}

/// Writes exactly one line to standard output. Returns whether anyone is still reading.
pub fn print_line(line: impl Display) -> io::Result<bool> {
    write_stdout(&(escape(&line.to_string()) + "\n"))
}

/// Prints what [`Table::finish`] returned, with its lines and colours. Returns whether anyone is still reading.
pub fn print_table(table: &str) -> io::Result<bool> {
    write_stdout(&escape_table(table))
}

/// The cells are escaped already. This covers any text that a command puts between its tables.
fn escape_table(table: &str) -> String {
    let mut escaped = String::with_capacity(table.len());
    for (position, c) in table.char_indices() {
        let is_own = |sequence: &&str| table[position..].starts_with(sequence);
        if is_unsafe(c) && !["\n", RED, GREEN, YELLOW, CYAN, RESET].iter().any(is_own) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Prints a manifest or a script. A program gets every byte of it, and only a terminal gets escapes.
/// Returns whether anyone is still reading.
pub fn print_document(text: &str) -> io::Result<bool> {
    if io::stdout().is_terminal() { write_stdout(&escape_document(text)) } else { write_stdout(text) }
}

fn escape_document(text: &str) -> String {
    let escape_line = |line: &str| line.split('\t').map(escape).collect::<Vec<_>>().join("\t") + "\n";
    text.lines().map(escape_line).collect()
}

/// Returns whether anyone is still reading, since a closed pipe, as after `| head`, is not an error.
fn write_stdout(text: &str) -> io::Result<bool> {
    let mut out = io::stdout().lock();
    match above_view(|| out.write_all(text.as_bytes()).and_then(|()| out.flush())) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error),
    }
}

/// Writes exactly one line to standard error.
pub fn say(line: impl Display) {
    _ = above_view(|| writeln!(io::stderr(), "{}", escape(&line.to_string())));
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

/// An error that is printed as a summary with an indented line for each detail. Any other error gets one line.
#[derive(Debug)]
pub struct DetailedError {
    pub summary: String,
    pub details: Vec<String>,
}

impl Display for DetailedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.summary, self.details.join("; "))
    }
}

impl std::error::Error for DetailedError {}

/// Prints the error that ends a command.
pub fn report_error(error: &(dyn std::error::Error + 'static)) {
    let Some(DetailedError { summary, details }) = error.downcast_ref() else {
        say(format_args!("error: {error}"));
        return;
    };
    say(format_args!("error: {summary}"));
    for detail in details {
        say(format_args!("  {detail}"));
    }
}

/// The fields that every entry of the JSON output begins with.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    api_version: String,
    kind: &'static str,
    pub namespace: String,
    name: String,
    /// The workload as a table shows it, such as `deployment/web`.
    #[serde(skip)]
    pub target: String,
}

impl From<&WorkloadId> for Identity {
    fn from(id: &WorkloadId) -> Identity {
        Identity {
            api_version: id.kind.api_version(),
            kind: id.kind.kind,
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            target: id.to_string(),
        }
    }
}

/// Aligned columns. A first column of namespaces is shown only if asked for.
pub struct Table {
    shows_namespaces: bool,
    uses_colour: bool,
    /// The rows so far, with tabs between their cells.
    text: String,
}

impl Table {
    /// With no headings, there is no row for them.
    pub fn new(shows_namespaces: bool, headings: &[&str]) -> Table {
        let mut table = Table { shows_namespaces, uses_colour: uses_colour(), text: String::new() };
        if !headings.is_empty() {
            table.row("NAMESPACE", headings);
        }
        table
    }

    pub fn row(&mut self, namespace: &str, cells: &[impl AsRef<str>]) {
        let mut row = Vec::new();
        if self.shows_namespaces {
            row.push(self.cell(namespace));
        }
        row.extend(cells.iter().map(|cell| self.cell(cell.as_ref())));
        self.text += &row.join("\t");
        self.text.push('\n');
    }

    fn cell(&self, text: &str) -> String {
        if text.is_empty() {
            return "-".into();
        }
        if self.uses_colour
            && let Some(state) = State::ALL.into_iter().find(|state| state.to_string() == text)
        {
            return format!("{}{text}{RESET}", colour(state));
        }
        escape(text)
    }

    pub fn finish(self) -> String {
        let mut writer = TabWriter::new(Vec::new()).padding(3).ansi(self.uses_colour);
        // Writing to memory cannot fail.
        _ = writer.write_all(self.text.as_bytes());
        String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
    }
}

pub fn uses_colour() -> bool {
    let is_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    io::stdout().is_terminal() && !is_declined && !cfg!(test)
}

fn colour(state: State) -> &'static str {
    match state {
        State::Fresh => GREEN,
        State::Failed => RED,
        State::Held | State::Unknown => YELLOW,
        State::Waiting | State::Rolling => CYAN,
    }
}

/// Formats an age as kubectl does.
pub fn age(since: Time, now: Time) -> String {
    match now.since(since).as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..10_800 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b[2J\n\r\t\x7f\u{9b}\u{202e}";

    #[test]
    fn unsafe_characters_are_shown_as_escapes() {
        let escaped = r"é\u{1b}[2J\n\r\t\u{7f}\u{9b}\u{202e}";
        assert_eq!(escape(HOSTILE), escaped);
        let mut table = Table::new(true, &[]);
        table.row(HOSTILE, &[HOSTILE]);
        assert_eq!(table.finish(), format!("{escaped}   {escaped}\n"));
    }

    #[test]
    fn a_table_keeps_only_its_own_lines_and_colours() {
        assert_eq!(escape_table("\x1b[32mfresh\x1b[0m\n\x1b[2J\r"), "\x1b[32mfresh\x1b[0m\n\\u{1b}[2J\\r");
    }

    #[test]
    fn a_document_on_a_terminal_keeps_only_its_lines_and_tabs() {
        assert_eq!(escape_document("a:\tb\r\nc: \x1b[2J\rd\n"), "a:\tb\nc: \\u{1b}[2J\\rd\n");
    }

    #[test]
    fn json_and_yaml_keep_their_meaning_with_no_unsafe_character() {
        let json = to_json(&[HOSTILE]).unwrap();
        assert!(!json.replace('\n', "").contains(is_unsafe), "{json:?}");
        assert_eq!(serde_json::from_str::<Vec<String>>(&json).unwrap(), [HOSTILE]);

        for c in HOSTILE.chars() {
            let text = format!("a{c}b");
            let yaml = to_yaml(&[&text]).unwrap();
            assert!(!yaml.replace('\n', "").contains(is_unsafe), "{yaml:?}");
            assert_eq!(serde_saphyr::from_str::<Vec<String>>(&yaml).unwrap(), [text]);
        }
    }
}
