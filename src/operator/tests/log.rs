//! The operator's log, kept apart for each test. `LOG_LEVEL=debug` adds its decisions.

use std::{
    cell::{Cell, RefCell},
    fmt, io,
    sync::Once,
};

use tokio::time::Instant;
use tracing::Level;
use tracing_subscriber::{
    filter::Targets,
    fmt::{format::Writer, time::FormatTime},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

thread_local! {
    static TEXT: RefCell<String> = const { RefCell::new(String::new()) };
    static START: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Empties this thread's log. Its lines will show the simulated seconds since `start`.
pub fn begin(start: Instant) {
    // tracing caches for all threads whether a line is wanted, so the tests share one subscriber.
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        let level = std::env::var("LOG_LEVEL").map_or(Level::INFO, |level| level.parse().unwrap());
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(|| ThreadLog)
            .with_timer(ThreadLog)
            .with_target(false);
        let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        tracing_subscriber::registry().with(lines).with(own).init();
    });
    TEXT.take();
    START.set(Some(start));
}

/// Puts a line of the test's own among the operator's.
pub fn note(line: &str) {
    TEXT.with_borrow_mut(|text| text.extend([line, "\n"]));
}

pub fn text() -> String {
    TEXT.with_borrow(String::clone)
}

struct ThreadLog;

impl io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        TEXT.with_borrow_mut(|text| text.push_str(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl FormatTime for ThreadLog {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        let elapsed = START.get().map(|start| start.elapsed()).unwrap_or_default();
        write!(writer, "{:8.3}", elapsed.as_secs_f64())
    }
}
