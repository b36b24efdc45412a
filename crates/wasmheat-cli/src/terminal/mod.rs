//! What we print. Text from modules and profiles is escaped here.

pub mod log;

use std::io::{self, ErrorKind, Write};
use std::panic;
use std::process::ExitCode;

use anyhow::Context;
use wasmheat::profile::printable;

/// What a shell gives a program that has died of SIGPIPE.
const CLOSED_PIPE_STATUS: u8 = 141;

/// Writes to stderr, which is ours. If that is closed, there is nowhere left to say so.
pub fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn warning(text: &str) {
    let text = printable(text);
    let (problem, help) = split_advice(&text);
    say(&format!("warning: {problem}\n{help}"));
}

pub fn error(error: &anyhow::Error) {
    let (mut text, mut all_help) = (String::new(), String::new());
    for (depth, cause) in error.chain().enumerate() {
        text += if depth == 0 { "error: " } else { "  cause: " };
        // Backtraces and syntax errors have lines. Indented, they cannot pass for our own.
        let cause = cause.to_string();
        let lines: Vec<_> = cause.lines().map(printable).collect();
        match &lines[..] {
            [line] => {
                let (problem, help) = split_advice(line);
                text += problem;
                all_help += &help;
            }
            _ => text += &lines.join("\n    "),
        }
        text.push('\n');
    }
    say(&(text + &all_help));
}

/// What follows the first "; " in a message is advice, and gets a line of its own.
fn split_advice(text: &str) -> (&str, String) {
    match text.split_once("; ") {
        Some((problem, advice)) if !advice.starts_with("see ") => {
            (problem, format!("  help: {advice}\n"))
        }
        _ => (text, String::new()),
    }
}

/// Reports the error that ends a command, and returns the command's status.
///
/// As with other tools, a reader such as `head` that has seen enough gets a status and no message.
pub fn fail(cause: &anyhow::Error, status: ExitCode) -> ExitCode {
    let io = cause.downcast_ref::<io::Error>();
    if io.is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) {
        return CLOSED_PIPE_STATUS.into();
    }
    error(cause);
    status
}

/// Runs another crate's code that uses `println!`, which would panic on a closed pipe.
pub fn printing<T>(code: impl FnOnce() -> T) -> T {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match panic.payload_as_str() {
        Some(text) if text.starts_with("failed printing to stdout") => {
            std::process::exit(CLOSED_PIPE_STATUS.into())
        }
        _ => usual(panic),
    }));
    let result = code();
    drop(panic::take_hook());
    result
}

/// Writes a command's result to stdout.
pub fn print(text: &str) -> anyhow::Result<()> {
    write_result(&mut io::stdout().lock(), text.as_bytes())
}

/// The same, where `stdout` is what it was before the guest's output was turned aside.
pub fn write_result(stdout: &mut dyn Write, bytes: &[u8]) -> anyhow::Result<()> {
    (stdout.write_all(bytes).and_then(|()| stdout.flush())).context("cannot write to stdout")
}

/// `None` unless stdout is a terminal.
pub fn stdout_width() -> Option<usize> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into())
}

/// `None` unless stderr is a terminal.
pub fn stderr_width() -> Option<usize> {
    terminal_size::terminal_size_of(io::stderr()).map(|(width, _)| width.0.into())
}
