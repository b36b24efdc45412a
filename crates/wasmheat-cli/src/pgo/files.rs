//! Reading JSON, and writing a result to a file or to stdout.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmheat::profile::{self, printable};

pub fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_reader(BufReader::new(file))
        .with_context(|| format!("{} is not {what}", path.display()))
}

pub fn read_profile(path: &Path) -> Result<wasmheat::pgo::Profile> {
    read_json(
        path,
        "a JSON profile, as `wasmheat pgo profile` writes them",
    )
}

/// Where a result will go, checked before the work of making it.
pub enum Destination {
    File(profile::Destination),
    Stdout(Box<dyn Write>),
}

impl Destination {
    pub fn new<'a>(
        path: Option<&Path>,
        inputs: impl IntoIterator<Item = &'a Path>,
    ) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self::Stdout(Box::new(io::stdout())));
        };
        let existing = path.canonicalize().ok();
        let is_input = |input: &Path| existing.is_some() && input.canonicalize().ok() == existing;
        ensure!(
            !inputs.into_iter().any(is_input),
            "{} is an input; write the result elsewhere",
            path.display()
        );
        Ok(Self::File(profile::Destination::new(path)?))
    }

    pub fn for_wasm<'a>(
        path: Option<&Path>,
        inputs: impl IntoIterator<Item = &'a Path>,
    ) -> Result<Self> {
        ensure!(
            path.is_some() || !io::stdout().is_terminal(),
            "stdout is a terminal, and a module is not text; name a file with -o"
        );
        Self::new(path, inputs)
    }

    /// If the result goes to stdout, sends all else that is printed there to stderr.
    pub fn reserve_stdout(&mut self) -> Result<()> {
        match self {
            Self::File(_) => Ok(()),
            #[cfg(unix)]
            Self::Stdout(stdout) => {
                use std::os::fd::AsFd;
                *stdout = Box::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
                Ok(rustix::stdio::dup2_stdout(io::stderr())?)
            }
            #[cfg(not(unix))]
            Self::Stdout(_) => anyhow::bail!("stdout is the guest's; name a file with -o"),
        }
    }

    /// A file is replaced in one step, so that a failure leaves what was there before.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::File(file) => Ok(file.replace(|out| out.write_all(bytes))?),
            Self::Stdout(stdout) => (stdout.write_all(bytes).and_then(|()| stdout.flush()))
                .context("cannot write to stdout"),
        }
    }

    pub fn write_json(&mut self, value: &impl Serialize) -> Result<()> {
        self.write((serde_json::to_string(value)? + "\n").as_bytes())
    }

    /// A line that says where the result went, if that needs saying.
    pub fn receipt(&self) -> String {
        match self {
            Self::File(file) => format!("wrote {}\n", printable(&file.path().to_string_lossy())),
            Self::Stdout(_) => String::new(),
        }
    }
}
