//! Showing why the library did what it did.

use log::{LevelFilter, Log, Metadata, Record};
use wasmheat::profile::printable;

const VARIABLE: &str = "WASMHEAT_LOG";

/// Records hold names from modules, so they are escaped as all else is that we print.
struct Logger;

/// Does nothing unless the variable is set.
pub fn install() {
    if std::env::var_os(VARIABLE).is_some_and(|value| !value.is_empty() && value != "0")
        && log::set_logger(&Logger).is_ok()
    {
        log::set_max_level(LevelFilter::Debug);
    }
}

impl Log for Logger {
    /// Wasmtime's own records are far too many.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("wasmheat")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            super::say(&format!("log: {}\n", printable(&record.args().to_string())));
        }
    }

    fn flush(&self) {}
}
