//! Reading the files that a module names. Those names are untrusted.

use std::path::{Path, PathBuf};

use data_url::DataUrl;
use wasmheat_wasm::input::Input;
use wasmparser::BinaryReader;

use crate::error::Error;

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

    /// Links that lead to no file, for judging one file by itself.
    pub fn closed() -> Self {
        Self {
            module_path: None,
            bytes_left: 0,
        }
    }

    pub fn module_path(&self) -> Option<&Path> {
        self.module_path.as_deref()
    }

    /// Gives `parse` what a custom section's URL names or holds, with its path if it is a file.
    pub fn open<T>(
        &mut self,
        section: &[u8],
        parse: impl FnOnce(Vec<u8>, Option<&Path>) -> Result<T, String>,
    ) -> Result<T, String> {
        let url = BinaryReader::new(section, 0).read_unlimited_string();
        let url = url.map_err(|_| "its URL is malformed")?;
        match DataUrl::process(url) {
            Ok(data) => {
                let decoded = data.decode_to_vec();
                let (bytes, _) = decoded.map_err(|_| "its data: URL is not valid Base64")?;
                parse(bytes, None)
            }
            Err(data_url::DataUrlError::NoComma) => Err("its data: URL has no data".to_owned()),
            Err(data_url::DataUrlError::NotADataUrl) => {
                let path = linked_path(crate::text::cut(url), self.module_path())?;
                let parsed = parse(self.read(&path)?, Some(&path));
                parsed.map_err(|cause| format!("{}: {cause}", path.display()))
            }
        }
    }

    pub fn read(&mut self, path: &Path) -> Result<Vec<u8>, String> {
        let bytes = read_up_to(path, self.bytes_left).map_err(|cause| cause.to_string())?;
        self.bytes_left -= bytes.len() as u64;
        Ok(bytes)
    }
}

/// Whether a custom section's URL holds the data itself.
pub(crate) fn is_data_url(section: &[u8]) -> bool {
    let url = BinaryReader::new(section, 0).read_unlimited_string();
    url.is_ok_and(|url| DataUrl::process(url).is_ok())
}

/// Two leading slashes name another host, in a URL and on Windows.
pub(crate) fn is_local(path: &str) -> bool {
    !path.contains("://") && !matches!(path.as_bytes(), [b'/' | b'\\', b'/' | b'\\', ..])
}

/// The file that a URL names. It is an error for it to be anything but local.
fn linked_path(url: &str, module_path: Option<&Path>) -> Result<PathBuf, String> {
    let path = url.strip_prefix("file://").unwrap_or(url);
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    if !is_local(path) || !is_local(&decoded) {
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
    resolve(decoded.as_ref().into())
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    read_up_to(path, MAX_BYTES)
}

fn read_up_to(path: &Path, max_bytes: u64) -> Result<Vec<u8>, Error> {
    let bytes = Input::regular(path).and_then(|input| input.read(max_bytes));
    bytes.map_err(|cause| Error::Read {
        path: path.to_owned(),
        cause,
    })
}
