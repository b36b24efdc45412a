//! Files whose paths and content are untrusted.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::Error;
use crate::limits::check_memory;

/// Refuses all but regular files, as opening a pipe or reading a device might never end.
pub fn read_regular_file(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > max_bytes {
        return Err(too_large(max_bytes));
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(metadata.len() as usize)?;
    // Some of the kernel's files claim to be empty, and are endless.
    (File::open(path)?.take(metadata.len())).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// For a path that the user has named, and so may mean to be a pipe.
pub(crate) fn read_file_or_pipe(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    #[cfg(unix)]
    if std::os::unix::fs::FileTypeExt::is_fifo(&path.metadata()?.file_type()) {
        let mut bytes = Vec::new();
        let length = File::open(path)?
            .take(max_bytes + 1)
            .read_to_end(&mut bytes)?;
        return if length as u64 > max_bytes {
            Err(too_large(max_bytes))
        } else {
            Ok(bytes)
        };
    }
    read_regular_file(path, max_bytes)
}

fn too_large(max_bytes: u64) -> io::Error {
    io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!("it is larger than the limit of {} MiB", max_bytes >> 20),
    )
}

/// UTF-8, or UTF-16 with a byte order mark, which Windows PowerShell writes. What is neither is
/// replaced.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // This check is several times faster than the lossy one.
    if let Ok(text) = str::from_utf8(text) {
        return Ok(text.into());
    }
    // A byte can become three, in a string that doubles as it grows.
    check_memory(text.len().saturating_mul(4))?;
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let characters = char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit));
        (characters.map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER))).collect()
    };
    Ok(match text {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8_lossy(text),
    })
}
