//! Reading files whose paths and content are untrusted.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const HEAD_BYTES: u64 = 4096;

/// An open file, which is only ever read up to a limit.
pub struct Input {
    file: File,
    /// `None` for a pipe or a device.
    length: Option<u64>,
    bytes: Vec<u8>,
}

impl Input {
    /// Opens what the user has named, and so may mean to be a pipe or a device.
    pub fn any(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        Ok(Self {
            file,
            length: metadata.is_file().then_some(metadata.len()),
            bytes: Vec::new(),
        })
    }

    /// Takes all that is left of stdin, even if that is a regular file.
    pub fn stdin() -> io::Result<Self> {
        #[cfg(unix)]
        let own = std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?;
        #[cfg(windows)]
        let own = std::os::windows::io::AsHandle::as_handle(&io::stdin()).try_clone_to_owned()?;
        Ok(Self {
            file: own.into(),
            length: None,
            bytes: Vec::new(),
        })
    }

    /// Refuses all but regular files, as opening a pipe or reading a device might never end.
    pub fn regular(path: &Path) -> io::Result<Self> {
        match path.metadata()?.is_file() {
            true => Self::any(path),
            false => Err(io::Error::other("it is not a regular file")),
        }
    }

    /// Opens a regular file or a pipe.
    pub fn regular_or_pipe(path: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        if std::os::unix::fs::FileTypeExt::is_fifo(&path.metadata()?.file_type()) {
            return Self::any(path);
        }
        Self::regular(path)
    }

    /// The first few kilobytes, by which to tell the file's kind.
    pub fn head(&mut self) -> io::Result<&[u8]> {
        self.read_up_to(HEAD_BYTES)?;
        Ok(&self.bytes)
    }

    /// The whole content. More than `max_bytes` is an error of the kind `FileTooLarge`.
    pub fn read(mut self, max_bytes: u64) -> io::Result<Vec<u8>> {
        let length = self.length.unwrap_or(0);
        if length <= max_bytes {
            (self.bytes).try_reserve_exact((length as usize).saturating_sub(self.bytes.len()))?;
            self.read_up_to(max_bytes + 1)?;
        }
        if length.max(self.bytes.len() as u64) > max_bytes {
            let cause = format!("it is too large for the limit of {} MiB", max_bytes >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        Ok(self.bytes)
    }

    fn read_up_to(&mut self, end: u64) -> io::Result<usize> {
        // Some of the kernel's files claim to be empty, and are endless.
        let end = end.min(self.length.unwrap_or(u64::MAX));
        let rest = end.saturating_sub(self.bytes.len() as u64);
        (&self.file).take(rest).read_to_end(&mut self.bytes)
    }
}

/// Fails unless so many more bytes can be had now. A collection that cannot grow ends the process, so
/// readers ask before they make much of little input.
pub fn check_memory(bytes: usize) -> io::Result<()> {
    let mut trial = Vec::<u8>::new();
    trial.try_reserve_exact(bytes).map_err(|_| {
        io::Error::new(
            io::ErrorKind::OutOfMemory,
            "there is not enough memory for it",
        )
    })?;
    std::hint::black_box(&trial);
    Ok(())
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, which Windows PowerShell writes. Also returns
/// whether some bytes were neither, and have been replaced.
pub fn decode_text(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, has_replacements) = encoding_rs::UTF_8.decode(bytes);
    (text, has_replacements)
}
