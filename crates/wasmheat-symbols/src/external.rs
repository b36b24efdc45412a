//! Symbols that live in another file: finding that file, and checking that it fits.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use wasmparser::BinaryReader;

use crate::dwarf::{CodeOffset, Dwarf};
use crate::{Binary, Error};

/// How many functions are compared with the DWARF of a file that has nothing else to match.
const PROBED_FUNCTIONS: usize = 64;
/// Offsets in a file have 32 bits.
const MAX_BYTES: u64 = u32::MAX as u64;

/// Follows the links of one binary to other files.
pub(crate) struct Links {
    module_path: Option<PathBuf>,
    /// Each of thousands of core modules can link to a large file, so they share one limit.
    bytes_left: u64,
}

impl Links {
    pub fn new(module_path: Option<&Path>) -> Self {
        Self {
            module_path: module_path.map(Path::to_owned),
            bytes_left: MAX_BYTES,
        }
    }

    pub fn module_path(&self) -> Option<&Path> {
        self.module_path.as_deref()
    }

    /// Gives `parse` the file that a custom section names.
    pub fn open<T>(
        &mut self,
        section: &[u8],
        parse: impl FnOnce(Vec<u8>) -> Result<T, String>,
    ) -> Result<T, String> {
        let path = linked_path(section, self.module_path())?;
        let bytes = read_up_to(&path, self.bytes_left).map_err(|cause| cause.to_string())?;
        self.bytes_left -= bytes.len() as u64;
        parse(bytes).map_err(|cause| format!("{}: {cause}", path.display()))
    }
}

/// The file that a custom section's URL names. It is an error for it to be anything but local.
fn linked_path(section: &[u8], module_path: Option<&Path>) -> Result<PathBuf, String> {
    let url = BinaryReader::new(section, 0).read_string();
    let url = url.map_err(|_| "its URL is malformed")?;
    let path = url.strip_prefix("file://").unwrap_or(url);
    // Two leading slashes name another host, in a URL and on Windows.
    let names_host = matches!(path.as_bytes(), [b'/' | b'\\', b'/' | b'\\', ..]);
    if path.contains("://") || path.starts_with("data:") || names_host {
        let shown: String = url.chars().take(200).collect();
        return Err(format!("{shown} is not a local file"));
    }
    let resolve = |path: PathBuf| match module_path.and_then(Path::parent) {
        Some(folder) => Ok(folder.join(path)),
        None if path.is_absolute() => Ok(path),
        None => Err(format!("{url} is relative, and the module has no path")),
    };
    // Tools disagree on whether to escape the name, so both readings are tried.
    let literal = resolve(path.into())?;
    if literal.exists() {
        return Ok(literal);
    }
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    resolve(decoded.as_ref().into())
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    read_up_to(path, MAX_BYTES)
}

/// The path may come from an untrusted module, so could be a pipe or a device.
fn read_up_to(path: &Path, max_bytes: u64) -> Result<Vec<u8>, Error> {
    let read = || {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.len() > max_bytes {
            return Err(io::Error::other(
                "it goes beyond the limit of 4 GiB of symbol files",
            ));
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(metadata.len() as usize)?;
        let mut file = File::open(path)?.take(metadata.len());
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().map_err(|cause| Error::Read {
        path: path.to_owned(),
        cause,
    })
}

/// The core module of `symbols` that describes `module` of `binary`, or why none does.
pub(crate) fn matching_module(
    binary: &Binary,
    module: usize,
    symbols: &Binary,
) -> Result<usize, &'static str> {
    let mut reason = "it holds no core module";
    // Modules with equal code can have different names, so the same position goes first.
    let count = symbols.module_count();
    for candidate in (module..count).chain(0..module.min(count)) {
        match compare(binary, module, symbols, candidate) {
            Ok(()) => return Ok(candidate),
            Err(difference) => reason = difference,
        }
    }
    Err(reason)
}

fn compare(
    binary: &Binary,
    module: usize,
    symbols: &Binary,
    candidate: usize,
) -> Result<(), &'static str> {
    let build_ids = (binary.custom_section(module, "build_id"))
        .zip(symbols.custom_section(candidate, "build_id"));
    if build_ids.is_some_and(|(ours, theirs)| ours != theirs) {
        return Err("its build id differs");
    }
    let our_code = &binary.bytes[binary.modules[module].code.clone()];
    let their_code = &symbols.bytes[symbols.modules[candidate].code.clone()];
    if !their_code.is_empty() {
        return (our_code == their_code)
            .then_some(())
            .ok_or("its code differs");
    }
    if build_ids.is_some() || dwarf_lines_up(binary, module, symbols, candidate) {
        return Ok(());
    }
    Err("it has no code, build id or DWARF that matches")
}

/// Whether the candidate's DWARF knows some of the module's functions and misplaces none.
fn dwarf_lines_up(binary: &Binary, module: usize, symbols: &Binary, candidate: usize) -> bool {
    let Ok(mut dwarf) = Dwarf::load(symbols, candidate) else {
        return false;
    };
    let module = &binary.modules[module];
    let step = module.bodies.len().div_ceil(PROBED_FUNCTIONS).max(1);
    let mut known = 0;
    for body in module.bodies.iter().step_by(step) {
        let last_byte = CodeOffset((body.end - 1 - module.code.start) as u64);
        match dwarf.frames(last_byte, module.entry_range(binary.bytes(), body)) {
            Ok(frames) => known += usize::from(frames.iter().any(|at| !at.system_name.is_empty())),
            Err(_) => return false,
        }
    }
    known > 0
}
