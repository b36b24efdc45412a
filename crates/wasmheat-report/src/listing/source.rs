//! The lines of source files.

use std::collections::HashMap;
use std::time::SystemTime;

use wasmheat_profile::MappingId;
use wasmheat_wasm::input::{Input, decode_text};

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
    /// By the path, and the module that holds the text if one does.
    files: HashMap<(&'a str, Option<MappingId>), Result<Source, String>>,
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

    /// `embedded` is a module's own copy. It goes before the file, which may have changed since.
    pub fn get(
        &mut self,
        file: &'a str,
        embedded: Option<(MappingId, &str)>,
    ) -> &Result<Source, String> {
        let entry = self
            .files
            .entry((file, embedded.map(|(mapping, _)| mapping)));
        entry.or_insert_with(|| match embedded {
            _ if self.bytes > MAX_BYTES => {
                Err("no more source is read beyond the limit of 1 GiB".to_owned())
            }
            Some((_, text)) if text.len() as u64 > MAX_FILE_BYTES => {
                Err(format!("{file} is larger than the limit of 32 MiB"))
            }
            Some((_, text)) => {
                self.bytes += text.len();
                let lines = lines(file, text.trim_start_matches('\u{feff}'), &mut self.bytes)?;
                Ok(Source {
                    lines,
                    modified: None,
                })
            }
            None => read(self.finder, file, &mut self.bytes),
        })
    }
}

fn read(finder: &Finder, file: &str, bytes_so_far: &mut usize) -> Result<Source, String> {
    let path = finder.source_path(file)?;
    let bytes = Input::regular(&path).and_then(|input| input.read(MAX_FILE_BYTES));
    let bytes = bytes.map_err(|cause| format!("cannot read {file}: {cause}"))?;
    *bytes_so_far += bytes.len();
    let (text, _) = decode_text(&bytes);
    Ok(Source {
        lines: lines(file, &text, bytes_so_far)?,
        modified: path.metadata().and_then(|meta| meta.modified()).ok(),
    })
}

fn lines(file: &str, text: &str, bytes_so_far: &mut usize) -> Result<Vec<String>, String> {
    if text.contains('\0') {
        return Err(format!("{file} is not text"));
    }
    let lines = text.split_terminator(if text.contains('\n') { '\n' } else { '\r' });
    let count = lines.clone().take(MAX_FILE_LINES + 1).count();
    if count > MAX_FILE_LINES {
        return Err(format!(
            "cannot read {file}: it has more than the limit of a million lines"
        ));
    }
    *bytes_so_far += count * LINE_BYTES;
    Ok((lines.map(|line| line.trim_end_matches('\r').to_owned())).collect())
}
