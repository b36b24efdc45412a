//! Finding the files that a profile names. Those names are untrusted.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use wasmheat_profile::{Code, InstructionSet, Mapping};
use wasmheat_symbols::{Binary, Symbolizer};

const MAX_SOURCE_BYTES: u64 = 32 << 20;
const MAX_MODULE_BYTES: u64 = 1 << 30;

/// What listings need from a WebAssembly engine.
pub trait Toolchain {
    /// The binary form of a `.wat` file, exactly as it was profiled.
    fn assemble(&self, path: &Path) -> Option<Vec<u8>>;

    /// The code of these `functions` of a core module, in their order.
    fn compile(
        &self,
        module: &[u8],
        functions: &[u32],
        target: InstructionSet,
    ) -> Result<Vec<Code>, String>;
}

/// Where listings may take source files and modules from. By default, source comes from nowhere.
#[derive(Default)]
#[non_exhaustive]
pub struct Finder {
    /// Source is read from beneath these folders only, and never from a hidden file or folder in
    /// them. Relative paths start at each in turn.
    pub folders: Vec<PathBuf>,
    /// A path that starts with the first is looked for under the second, which may then be read.
    pub remaps: Vec<(PathBuf, PathBuf)>,
    /// Modules that have moved since the recording.
    pub modules: Vec<PathBuf>,
    /// The symbols of a stripped module.
    pub symbols: Option<PathBuf>,
    /// Compiles the functions whose machine code the profile does not hold.
    pub toolchain: Option<Box<dyn Toolchain>>,
}

pub(super) struct Source {
    pub lines: Vec<String>,
    pub modified: Option<SystemTime>,
}

pub(super) struct Module {
    pub binary: Binary,
    pub symbolizer: Symbolizer,
}

impl Finder {
    /// An error says what is wrong and, after a semicolon, what to do.
    pub(super) fn source(&self, file: &str) -> Result<Source, String> {
        let path = Path::new(file);
        let candidates = (self.remapped(path))
            .chain(self.folders.iter().map(|folder| folder.join(path)))
            .chain(path.is_absolute().then(|| path.to_owned()));
        let found = Vec::from_iter(candidates.filter_map(|path| path.canonicalize().ok()));
        let Some(path) = found.iter().find(|path| self.may_read(path)) else {
            return Err(match found.is_empty() {
                true => format!("{file} was not found; say where it is with --remap FROM=TO"),
                false => format!(
                    "{file} is hidden or lies outside the working directory, so it was not read; \
                     allow its folder with --source-dir DIR"
                ),
            });
        };
        let bytes = read_regular(path, MAX_SOURCE_BYTES);
        let bytes = bytes.map_err(|cause| format!("cannot read {file}: {cause}"))?;
        Ok(Source {
            lines: lines(&bytes).ok_or_else(|| format!("{file} is not text"))?,
            modified: fs::metadata(path).and_then(|meta| meta.modified()).ok(),
        })
    }

    /// A module may lie anywhere, as it is only used if it has the hash that the profile gives.
    pub(super) fn module(&self, mapping: &Mapping) -> Result<Module, String> {
        let recorded = Path::new(&mapping.path);
        let nearby = (recorded.file_name().into_iter())
            .flat_map(|name| self.folders.iter().map(move |folder| folder.join(name)));
        let candidates = (self.modules.iter().cloned())
            .chain(self.remapped(recorded))
            .chain([recorded.to_owned()])
            .chain(nearby);
        let mut has_seen_another = false;
        for path in candidates {
            let Some(binary) = self.binary(&path) else {
                continue;
            };
            if binary.build_id() != mapping.build_id {
                has_seen_another = true;
                continue;
            }
            let mut symbolizer = Symbolizer::new(binary.clone(), Some(&path));
            if let Some(symbols) = &self.symbols {
                // They belong to one module of the profile at most.
                let _ = symbolizer.use_symbols_file(symbols);
            }
            return Ok(Module { binary, symbolizer });
        }
        let state = match has_seen_another {
            true => "has changed since the recording",
            false => "was not found",
        };
        Err(format!(
            "{} {state}, so its wasm is not shown; record again, or give the build that ran \
             with --module FILE",
            mapping.path
        ))
    }

    fn binary(&self, path: &Path) -> Option<Binary> {
        let mut bytes = read_regular(path, MAX_MODULE_BYTES).ok()?;
        if !bytes.starts_with(b"\0asm") {
            bytes = self.toolchain.as_ref()?.assemble(path)?;
        }
        Binary::parse(bytes).ok()
    }

    fn remapped<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
        // The path may have been recorded on Windows.
        let portable = |path: &Path| {
            let text = path.to_string_lossy().replace('\\', "/");
            PathBuf::from(text.strip_prefix("./").unwrap_or(&text))
        };
        (self.remaps.iter()).filter_map(move |(from, to)| {
            Some(to.join(portable(path).strip_prefix(portable(from)).ok()?))
        })
    }

    /// `path` has no links in it.
    fn may_read(&self, path: &Path) -> bool {
        let is_hidden = |part: Component<'_>| part.as_os_str().as_encoded_bytes().starts_with(b".");
        let folders = (self.folders.iter()).chain(self.remaps.iter().map(|(_, to)| to));
        (folders.filter_map(|folder| folder.canonicalize().ok())).any(|folder| {
            (path.strip_prefix(folder)).is_ok_and(|rest| !rest.components().any(is_hidden))
        })
    }
}

/// Opening a pipe or reading a device might never end.
fn read_regular(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let meta = fs::metadata(path)?;
    if !meta.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if meta.len() > limit {
        return Err(io::Error::other(format!(
            "it is larger than {} MiB",
            limit >> 20
        )));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(meta.len()).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn lines(bytes: &[u8]) -> Option<Vec<String>> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(
            bytes.as_chunks().0.iter().copied().map(unit),
        ))
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    let text = if text.contains('\n') {
        text
    } else {
        text.replace('\r', "\n")
    };
    (!text.contains('\0')).then(|| text.lines().map(str::to_owned).collect())
}
