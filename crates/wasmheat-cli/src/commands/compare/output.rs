//! Holding each run to what the first build prints.

use std::cell::{Cell, OnceCell};

use anyhow::{Result, bail};
use hyper::body::Bytes;
use wasmtime_wasi::I32Exit;

use crate::runner::guest::quoted;

const STREAMS: [&str; 2] = ["stdout", "stderr"];
const ADVICE: &str = "try --fixed-clock --seed 1, or pass --ignore-output";

/// All that can be seen of one run.
pub struct Output {
    streams: [Bytes; 2],
    /// How it ended, unless that was well.
    failure: Option<String>,
}

pub struct Expected<'a> {
    base: &'a str,
    /// `None` if they are not compared.
    streams: Option<[Bytes; 2]>,
    /// Whether the first build has printed something else there in any run.
    stderr_varies: Cell<bool>,
    /// The first time that another build has.
    other_stderr: OnceCell<Difference>,
}

/// A build does not do what the first does.
#[derive(Debug)]
pub struct Difference(String);

impl std::error::Error for Difference {}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl Output {
    pub fn new(streams: [Bytes; 2], result: wasmtime::Result<()>) -> Self {
        let failure = result.err().and_then(|error| match error.downcast_ref() {
            Some(I32Exit(0)) => None,
            Some(I32Exit(status)) => Some(format!("exits with status {status}")),
            None => Some(format!(
                "fails: {}",
                quoted(&error.root_cause().to_string())
            )),
        });
        let stderr = String::from_utf8_lossy(&streams[1]);
        let failure = failure.map(|failure| match stderr.trim_end().lines().next_back() {
            Some(line) => format!("{failure}, after printing \"{}\"", quoted(line)),
            None => failure,
        });
        Self { streams, failure }
    }
}

impl<'a> Expected<'a> {
    /// From two runs of the first build.
    pub fn new(base: &'a str, first: Output, second: &Output, is_ignored: bool) -> Result<Self> {
        if let Some(failure) = first.failure.as_ref().or(second.failure.as_ref()) {
            bail!("{base} {failure}; only runs that succeed can be compared");
        }
        let expected = Self {
            base,
            streams: Some(first.streams).filter(|_| !is_ignored),
            stderr_varies: Cell::new(false),
            other_stderr: OnceCell::new(),
        };
        expected.check(base, second)?;
        Ok(expected)
    }

    pub fn check(&self, name: &str, output: &Output) -> Result<()> {
        let base = self.base;
        if let Some(failure) = &output.failure {
            bail!(Difference(format!(
                "{name} {failure}, and {base} has succeeded"
            )));
        }
        let Some(streams) = &self.streams else {
            return Ok(());
        };
        for ((stream, expected), found) in STREAMS.into_iter().zip(streams).zip(&output.streams) {
            if expected == found {
                continue;
            }
            let (line, [expected, found]) = first_difference([expected, found]);
            let difference = Difference(format!(
                "the output differs: line {line} of {stream} is {found} for {name}, and {expected} for \
                 {base}; if the guest prints times or random values, {ADVICE}"
            ));
            match (stream, name == base) {
                ("stderr", true) => self.stderr_varies.set(true),
                ("stderr", false) => drop(self.other_stderr.set(difference)),
                (_, true) => bail!(
                    "{base} prints something else on each run, such as {expected} and {found} in line \
                     {line} of {stream}; {ADVICE}"
                ),
                (_, false) => bail!(difference),
            }
        }
        Ok(())
    }

    /// Judges stderr, and returns a warning if that could not be compared. Programs log their own times
    /// there, so another build's counts only if that of the first has been the same in all its runs.
    pub fn finish(self) -> Result<Option<String>> {
        match (self.stderr_varies.get(), self.other_stderr.into_inner()) {
            (true, _) => Ok(Some(format!(
                "stderr was not compared, as that of {} differs from run to run",
                self.base
            ))),
            (false, Some(difference)) => bail!(difference),
            (false, None) => Ok(None),
        }
    }
}

/// The number of the first line that differs, and each text there.
fn first_difference(texts: [&Bytes; 2]) -> (usize, [String; 2]) {
    /// Of a long line, so much is shown before the first byte that differs.
    const CONTEXT_BYTES: usize = 40;
    let same = (texts[0].iter().zip(texts[1]))
        .take_while(|(a, b)| a == b)
        .count();
    let lines_before = texts[0][..same].split(|&byte| byte == b'\n');
    let start = same
        - lines_before
            .clone()
            .next_back()
            .map_or(0, <[u8]>::len)
            .min(CONTEXT_BYTES);
    let shown =
        texts.map(
            |text| match text[start..].split_inclusive(|&byte| byte == b'\n').next() {
                Some(line) => format!("\"{}\"", quoted(&String::from_utf8_lossy(line))),
                None => "missing".to_owned(),
            },
        );
    (lines_before.count(), shown)
}
