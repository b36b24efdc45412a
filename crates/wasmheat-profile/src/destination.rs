//! Replacing a file in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Error;

/// A file that will be written, checked before the work of making its content.
#[derive(Clone, Debug)]
pub struct Destination {
    path: PathBuf,
}

impl Destination {
    /// Checks that `path` can be written. Leaves nothing behind.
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

    /// Replaces the file with what `write` writes. A failure leaves what was there before.
    pub fn replace(
        &self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<(), Error> {
        let replace = || {
            let (staged, target) = self.stage()?;
            let mut out = BufWriter::new(staged.as_file());
            write(&mut out)?;
            out.into_inner()?.sync_data()?;
            staged.persist(target)?;
            Ok(())
        };
        replace().map_err(|source| self.error(source))
    }

    /// Creates a temporary file beside the file that will be replaced, which is also returned.
    fn stage(&self) -> io::Result<(NamedTempFile, PathBuf)> {
        // Following a link replaces the file behind it and keeps the link.
        let target = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let existing = fs::metadata(&target).ok();
        if existing.as_ref().is_some_and(|meta| !meta.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let folder = target.parent().filter(|path| !path.as_os_str().is_empty());
        let staged = tempfile::Builder::new()
            .prefix(".wasmheat-")
            .make_in(folder.unwrap_or(Path::new(".")), |path| {
                File::create_new(path)
            })?;
        if let Some(existing) = existing {
            staged.as_file().set_permissions(existing.permissions())?;
        }
        Ok((staged, target))
    }

    fn error(&self, source: io::Error) -> Error {
        let path = self.path.clone();
        Error::Write { path, source }
    }
}
