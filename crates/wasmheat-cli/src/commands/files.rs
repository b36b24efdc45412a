//! Reading JSON, and writing a result to a file or to stdout.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmheat::profile;
use wasmheat_wasm::input::{Input, check_memory, decode_text};

use crate::input::stored::file_start;
use crate::{output, terminal};

const MAX_JSON_BYTES: u64 = 256 << 20;
/// Each call site of a profile becomes a map of its own.
const MEMORY_PER_JSON_BYTE: usize = 8;

pub fn is_json(path: &Path) -> bool {
    decode_text(&file_start(path))
        .0
        .trim_start()
        .starts_with('{')
}

pub fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    let read = || {
        let mut input = Input::any(path)?;
        match input.head()? {
            // What is no JSON from its start may be a device that never ends.
            head if decode_text(head)
                .0
                .trim_start()
                .starts_with(|first| first != '{') =>
            {
                Ok(head.to_vec())
            }
            _ => input.read(MAX_JSON_BYTES),
        }
    };
    let fits = |bytes: Vec<u8>| check_memory(MEMORY_PER_JSON_BYTE * bytes.len()).map(|()| bytes);
    let bytes = read()
        .and_then(fits)
        .with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_str(&decode_text(&bytes).0)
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
    pub fn new(path: Option<&Path>, inputs: &[impl AsRef<Path>]) -> Result<Self> {
        Ok(match path {
            Some(path) => Self::File(output::destination(path, inputs)?),
            None => Self::Stdout(Box::new(io::stdout())),
        })
    }

    pub fn for_wasm(path: Option<&Path>, inputs: &[&Path]) -> Result<Self> {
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
                *stdout = Box::new(std::fs::File::from(
                    io::stdout().as_fd().try_clone_to_owned()?,
                ));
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
            Self::Stdout(stdout) => terminal::write_result(stdout, bytes),
        }
    }

    pub fn write_json(&mut self, value: &impl Serialize) -> Result<()> {
        self.write((serde_json::to_string(value)? + "\n").as_bytes())
    }

    /// A line that says where the result went, if that needs saying.
    pub fn receipt(&self) -> String {
        match self {
            Self::File(file) => output::receipt(file.path()),
            Self::Stdout(_) => String::new(),
        }
    }
}
