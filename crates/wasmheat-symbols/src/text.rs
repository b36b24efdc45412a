//! Bounds on names and paths. In a module, any number of functions can share one long string.

use std::borrow::Cow;

/// A longer name or path is cut. It is above what wasm allows for its own names.
const MAX_BYTES: usize = 128 << 10;
/// A list of names ends after this many bytes.
const MAX_LIST_BYTES: usize = 256 << 20;

pub(crate) fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_BYTES)]
}

pub(crate) fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_BYTES)])
}

/// Up to the first zero byte.
pub(crate) fn terminated(bytes: &[u8]) -> Cow<'_, str> {
    let bytes = &bytes[..bytes.len().min(MAX_BYTES)];
    lossy(&bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())])
}

/// Gathers names, each with what it names, until they are too many.
pub(crate) struct NameList<T> {
    pub names: Vec<(T, String)>,
    bytes: usize,
}

impl<T> NameList<T> {
    pub fn new() -> Self {
        Self {
            names: Vec::new(),
            bytes: 0,
        }
    }

    /// `find` is not called once the list is full.
    pub fn add(&mut self, find: impl FnOnce() -> Option<(T, String)>) {
        if self.bytes <= MAX_LIST_BYTES
            && let Some(entry) = find()
        {
            self.bytes += size_of_val(&entry) + entry.1.len();
            self.names.push(entry);
        }
    }
}
