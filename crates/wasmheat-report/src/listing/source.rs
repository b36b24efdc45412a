//! The lines of source files.

use std::collections::HashMap;
use std::time::SystemTime;

use wasmheat_profile::internal::{decode_text, read_regular_file};

use super::Finder;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_FILE_LINES: usize = 1_000_000;
/// For all files together. A profile can spell the path of one in any number of ways.
const MAX_BYTES: usize = 1 << 30;
/// What a line takes besides its text, here and as a row.
const LINE_BYTES: usize = 128;

pub(super) struct Source {
    pub lines: Vec<String>,
    pub modified: Option<SystemTime>,
}

/// Reads each file once.
pub(super) struct Sources<'a> {
    finder: &'a Finder,
    files: HashMap<&'a str, Result<Source, String>>,
    bytes: usize,
}

impl<'a> Sources<'a> {
    pub fn new(finder: &'a Finder) -> Self {
        Self {
            finder,
            files: HashMap::new(),
            bytes: 0,
        }
    }

    pub fn get(&mut self, file: &'a str) -> &Result<Source, String> {
        (self.files.entry(file)).or_insert_with(|| read(self.finder, file, &mut self.bytes))
    }
}

fn read(finder: &Finder, file: &str, bytes_so_far: &mut usize) -> Result<Source, String> {
    if *bytes_so_far > MAX_BYTES {
        return Err("no more source is read beyond the limit of 1 GiB".to_owned());
    }
    let path = finder.source_path(file)?;
    let failed = |cause: &dyn std::fmt::Display| format!("cannot read {file}: {cause}");
    let bytes = read_regular_file(&path, MAX_FILE_BYTES).map_err(|cause| failed(&cause))?;
    *bytes_so_far += bytes.len();
    let text = decode_text(&bytes).map_err(|cause| failed(&cause))?;
    if text.contains('\0') {
        return Err(format!("{file} is not text"));
    }
    let lines = text.split_terminator(if text.contains('\n') { '\n' } else { '\r' });
    let count = lines.clone().take(MAX_FILE_LINES + 1).count();
    if count > MAX_FILE_LINES {
        return Err(failed(&"it has more than the limit of a million lines"));
    }
    *bytes_so_far += count * LINE_BYTES;
    Ok(Source {
        lines: (lines.map(|line| line.trim_end_matches('\r').to_owned())).collect(),
        modified: path.metadata().and_then(|meta| meta.modified()).ok(),
    })
}
