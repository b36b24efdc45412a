//! What we print. Text from modules and profiles is escaped here.

use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use wasmheat::profile::printable;

/// Writes to stderr, which is ours. If that is closed, there is nowhere left to say so.
pub fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// What follows the first "; " in a note is advice, and gets a line of its own.
pub fn warning(text: &str) {
    let text = printable(text);
    match text
        .split_once("; ")
        .filter(|(_, advice)| !advice.starts_with("see "))
    {
        Some((problem, advice)) => say(&format!("warning: {problem}\n  help: {advice}\n")),
        None => say(&format!("warning: {text}\n")),
    }
}

pub fn error(error: &anyhow::Error) {
    let mut text = String::new();
    for (depth, cause) in error.chain().enumerate() {
        text += if depth == 0 { "error: " } else { "  cause: " };
        // Backtraces and syntax errors have lines. Indented, they cannot pass for our own.
        let cause = cause.to_string();
        let lines: Vec<_> = cause.lines().map(printable).collect();
        text += &lines.join("\n    ");
        text.push('\n');
    }
    say(&text);
}

/// Writes a command's result to stdout. A reader that has seen enough is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to stdout"),
    }
}

/// `None` unless stdout is a terminal.
pub fn stdout_width() -> Option<usize> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into())
}

/// `None` unless stderr is a terminal.
pub fn stderr_width() -> Option<usize> {
    terminal_size::terminal_size_of(io::stderr()).map(|(width, _)| width.0.into())
}
