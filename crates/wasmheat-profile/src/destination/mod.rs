//! Replacing a file in one step.

mod staged;

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use self::staged::Staged;
use crate::Error;

const BUFFER_BYTES: usize = 64 << 10;
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A file that will be written, checked before the work of making its content.
#[derive(Clone, Debug)]
pub struct Destination {
    path: PathBuf,
}

impl Destination {
    /// Checks that `path` can be written: it is new or a writable regular file, in a writable
    /// folder. Leaves nothing behind.
    pub fn new(path: impl Into<PathBuf>) -> Result<Self, Error> {
        let destination = Self { path: path.into() };
        match destination.stage() {
            Ok(_) => Ok(destination),
            Err(source) => Err(destination.error(source)),
        }
    }

    /// The file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces the file with what `write` writes. A failure, or the end of the process, leaves
    /// what was there before. The file keeps its permissions, and a symbolic link to it stays.
    pub fn replace(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Error> {
        let replace = || {
            let staged = self.stage()?;
            write_buffered(staged.file(), write)?;
            staged.commit()
        };
        replace().map_err(|source| self.error(source))
    }

    fn stage(&self) -> io::Result<Staged> {
        let existing = existing_file(&self.path)?;
        Staged::new(behind_links(&self.path)?, existing.as_ref())
    }

    fn error(&self, source: io::Error) -> Error {
        let path = self.path.clone();
        Error::Write { path, source }
    }
}

/// Gives `write` a buffer, and flushes it and `out`. Dropping either would lose an error.
pub fn write_buffered(
    out: impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    write(&mut out)?;
    out.flush()
}

fn existing_file(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => {
            // Renaming would replace even a file that its owner has protected.
            File::options().write(true).open(path)?;
            Ok(Some(metadata))
        }
        Ok(_) => Err(io::Error::other("it is not a regular file")),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        Err(_) if names_a_file(path) => Ok(None),
        Err(_) => Err(io::Error::other("it does not end with a file's name")),
    }
}

fn names_a_file(path: &Path) -> bool {
    let whole = path.as_os_str().as_encoded_bytes();
    (path.file_name()).is_some_and(|name| whole.ends_with(name.as_encoded_bytes()))
}

/// Unlike `canonicalize`, it follows a link to a file that does not exist yet.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_LINKS {
        let Ok(target) = path.read_link() else {
            return Ok(path);
        };
        path.pop();
        path.push(target);
    }
    Err(io::Error::other("its symbolic links go in a circle"))
}
