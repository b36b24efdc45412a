use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use wasmheat_symbols::{Binary, ShortLines, Symbolizer};
use wasmtime_environ::obj::ELFOSABI_WASMTIME;

use crate::Error;
use crate::sync::lock;

/// Offsets have 32 bits, and must still fit once probes are added.
const MAX_BINARY_BYTES: u64 = 2 << 30;
const MAX_TEXT_BYTES: u64 = 256 << 20;
const MAGIC: &[u8] = b"\0asm";

/// The original of a module or component, where its names and lines come from.
///
/// Clones are cheap, and share what has been read of the debug information.
#[derive(Clone)]
pub struct Wasm {
    pub(crate) name: String,
    pub(crate) binary: Binary,
    pub(crate) symbolizer: Arc<Mutex<Symbolizer>>,
    path: Option<PathBuf>,
    build_id: Arc<OnceLock<String>>,
}

impl Wasm {
    /// Reads a `.wasm` or `.wat` file. Links to debug files and source maps are followed from it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let bytes = read(path).map_err(|source| Error::Read {
            path: path.to_owned(),
            source,
        })?;
        // Profiles record the path, and may be opened from another folder.
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self::new(path.display().to_string(), Some(absolute), bytes)
    }

    /// Takes a module or component in binary or text form. Profiles call it `name`.
    pub fn from_bytes(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Result<Self, Error> {
        Self::new(name.into(), None, bytes.into())
    }

    fn new(name: String, path: Option<PathBuf>, bytes: Vec<u8>) -> Result<Self, Error> {
        let source = path.as_deref().unwrap_or(Path::new(&name));
        let binary = assemble(source, bytes).and_then(|bytes| {
            wasmheat_rewrite::check_limits(&bytes).map_err(|cause| cause.to_string())?;
            Binary::parse(bytes).map_err(|cause| cause.to_string())
        });
        let binary = binary.map_err(|reason| Error::Wasm {
            name: name.clone(),
            reason,
        })?;
        Ok(Self {
            symbolizer: Arc::new(Mutex::new(Symbolizer::new(binary.clone(), path.as_deref()))),
            name,
            binary,
            path,
            build_id: Arc::default(),
        })
    }

    /// Takes the symbols of a stripped build from another file: the unstripped build, its debug
    /// sections, a `.dwp` file, a source map or a symbol map. A file that does not match the code
    /// is refused.
    pub fn with_symbols(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let mut symbolizer = Symbolizer::new(self.binary.clone(), self.path.as_deref());
        (symbolizer.use_symbols_file(path.as_ref())).map_err(|cause| Error::Wasm {
            name: format!("the symbols for {}", self.name),
            reason: cause.to_string(),
        })?;
        self.symbolizer = Arc::new(Mutex::new(symbolizer));
        Ok(self)
    }

    /// The binary form, which is what must be compiled.
    pub fn bytes(&self) -> &[u8] {
        self.binary.bytes()
    }

    /// Whether this is a component rather than a core module.
    pub fn is_component(&self) -> bool {
        self.binary.is_component()
    }

    /// The language whose own stacks profiles show, such as `go` or `python`.
    pub fn language(&self) -> Option<&'static str> {
        Some(lock(&self.symbolizer).language()?.name())
    }

    /// Whether this is an interpreter, such as CPython, whose own stacks the samplers follow.
    ///
    /// Exact fuel shows only its wasm functions. [`Sampler::Epoch`](crate::Sampler::Epoch) charges
    /// fuel to the code that it runs.
    pub fn is_interpreted(&self) -> bool {
        (lock(&self.symbolizer).language()).is_some_and(|language| language.is_interpreted())
    }

    /// What a profile's mapping calls it.
    pub(crate) fn location(&self) -> String {
        (self.path.as_ref()).map_or_else(|| self.name.clone(), |path| path.display().to_string())
    }

    pub(crate) fn build_id(&self) -> &str {
        self.build_id.get_or_init(|| self.binary.build_id())
    }

    pub(crate) fn error(&self, reason: impl Into<String>) -> Error {
        Error::Wasm {
            name: self.name.clone(),
            reason: reason.into(),
        }
    }
}

impl fmt::Debug for Wasm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Wasm").field(&self.name).finish()
    }
}

/// Stops early at what can be no module, which may be a device that never ends.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    const HEAD_BYTES: u64 = 4096;
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    (&file).take(HEAD_BYTES).read_to_end(&mut bytes)?;
    let (limit, described) = match bytes.starts_with(MAGIC) {
        true => (MAX_BINARY_BYTES, "a module can have 2 GiB"),
        false if bytes.contains(&0) => return Ok(bytes),
        false => (MAX_TEXT_BYTES, "text can have 256 MiB"),
    };
    let size = file.metadata()?.len();
    if size <= limit {
        bytes.try_reserve_exact(size as usize)?;
        file.take(limit).read_to_end(&mut bytes)?;
    }
    match size.max(bytes.len() as u64) <= limit {
        true => Ok(bytes),
        false => Err(io::Error::other(format!("it is too large: {described}"))),
    }
}

/// Text gets DWARF, so that profiles give its lines.
fn assemble(source: &Path, bytes: Vec<u8>) -> Result<Vec<u8>, String> {
    if bytes.starts_with(MAGIC) {
        return Ok(bytes);
    }
    if let Some(advice) = mistaken_for(source, &bytes) {
        return Err(advice.to_owned());
    }
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let text = std::str::from_utf8(text)
        .ok()
        .filter(|text| text.contains('('));
    let text = text.ok_or("it is not WebAssembly, in binary or text form")?;
    let mut parser = wat::Parser::new();
    parser.generate_dwarf(wat::GenerateDwarf::Lines);
    let Some(short) = ShortLines::of(text) else {
        return (parser.parse_str(Some(source), text)).map_err(|cause| cause.to_string());
    };
    let mut binary = (parser.parse_str(Some(source), &short.text)).map_err(|cause| {
        // Only the text as it was written gives the right place of an error.
        let original = wat::Parser::new().parse_str(Some(source), text);
        original.err().unwrap_or(cause).to_string()
    })?;
    short.append_section(&mut binary);
    Ok(binary)
}

/// What is often given in a module's place, by its first bytes or its name.
fn mistaken_for(source: &Path, head: &[u8]) -> Option<&'static str> {
    const ELF_OS: usize = 7;
    let ending = source.extension().and_then(|ending| ending.to_str());
    Some(match head {
        [0x7f, b'E', b'L', b'F', ..] if head.get(ELF_OS) == Some(&ELFOSABI_WASMTIME) => {
            "it is precompiled; give the .wasm file that it was compiled from"
        }
        [0x7f, b'E', b'L', b'F', ..] | [b'M', b'Z', ..] | [0xcf, 0xfa, 0xed, 0xfe, ..] => {
            "it is a native program, not WebAssembly; build it for a target such as wasm32-wasip1"
        }
        [0x1f, 0x8b, ..] => {
            "it is compressed, not WebAssembly; unpack it, or open a profile with `wasmheat top`"
        }
        _ if matches!(ending, Some("js" | "mjs" | "html")) => {
            "it is for a browser, and is not WebAssembly; give a .wasm file that is built for WASI"
        }
        _ => return None,
    })
}
