//! A new file that is not yet in its place.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

pub(super) struct Staged {
    file: File,
    /// `None` for a file without a name, which goes with the process even if that is killed.
    name: Option<TempPath>,
    target: PathBuf,
}

impl Staged {
    /// An empty file in the folder of `target`, which those may use who may use `existing`.
    pub fn new(target: PathBuf, existing: Option<&Metadata>) -> io::Result<Self> {
        let mut options = File::options();
        options.write(true);
        // Whoever opened it before its permissions are set could go on reading.
        #[cfg(unix)]
        if existing.is_some() {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let (file, name) = match unnamed::create(options.clone(), folder_of(&target)) {
            Some(file) => (file, None),
            None => {
                let named = beside(&target, |path| options.create_new(true).open(path))?;
                let (file, name) = named.into_parts();
                (file, Some(name))
            }
        };
        if let Some(existing) = existing {
            keep_owner(&file, existing);
            file.set_permissions(existing.permissions())?;
        }
        Ok(Self { file, name, target })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn commit(self) -> io::Result<()> {
        // Some file systems only now find that the disk is full.
        self.file.sync_data()?;
        let name = match self.name {
            Some(name) => name,
            None => beside(&self.target, |path| unnamed::link(&self.file, path))?.into_temp_path(),
        };
        drop(self.file);
        Ok(name.persist(self.target)?)
    }
}

fn beside<T>(
    target: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    (tempfile::Builder::new().prefix(".wasmheat-")).make_in(folder_of(target), create)
}

fn folder_of(path: &Path) -> &Path {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    folder.unwrap_or(Path::new("."))
}

/// Only root may give a file away, and others only to a group of their own.
#[cfg(unix)]
fn keep_owner(file: &File, existing: &Metadata) {
    use std::os::unix::fs::{MetadataExt, fchown};

    let _ = fchown(file, None, Some(existing.gid()));
    let _ = fchown(file, Some(existing.uid()), None);
}

#[cfg(not(unix))]
fn keep_owner(_: &File, _: &Metadata) {}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::{File, OpenOptions};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, OFlags, linkat};

    /// `None` if the file system has no such files, or there is no `/proc` to name one through.
    pub fn create(mut options: OpenOptions, folder: &Path) -> Option<File> {
        let file = (options.custom_flags(OFlags::TMPFILE.bits() as i32)).open(folder);
        file.ok().filter(|file| path_of(file).exists())
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(linkat(
            CWD,
            path_of(file),
            CWD,
            path,
            AtFlags::SYMLINK_FOLLOW,
        )?)
    }

    fn path_of(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::fs::{File, OpenOptions};
    use std::io;
    use std::path::Path;

    pub fn create(_: OpenOptions, _: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
