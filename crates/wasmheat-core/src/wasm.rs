//! The original of a guest, and reading it from a file.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use wasmheat_symbols::{ShortLines, Symbolizer};
use wasmheat_wasm::input::{Input, decode_text};
use wasmheat_wasm::{Binary, MAGIC};

use crate::error::Error;
use crate::sync::lock;

/// Offsets have 32 bits, and must still fit once probes are added.
const MAX_BINARY_BYTES: u64 = 2 << 30;
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// The original of a module or component, where its names and lines come from.
///
/// Clones are cheap, and share what has been read of the debug information.
#[derive(Clone)]
pub struct Wasm {
    pub(crate) name: String,
    pub(crate) binary: Binary,
    symbolizer: Arc<Mutex<Symbolizer>>,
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

    /// For a file that has been read already.
    #[doc(hidden)]
    pub fn new(name: String, path: Option<PathBuf>, bytes: Vec<u8>) -> Result<Self, Error> {
        let source = path.as_deref().unwrap_or(Path::new(&name));
        let binary = assemble(source, bytes)
            .and_then(|bytes| Binary::parse(bytes).map_err(|cause| cause.to_string()));
        let binary = binary.map_err(|reason| Error::Wasm {
            name: name.clone(),
            reason,
        })?;
        Ok(Self::from_binary(name, path, binary))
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

    /// Whether this is an async component, as those of WASI 0.3 are.
    pub fn is_async(&self) -> bool {
        self.binary.is_async()
    }

    /// The language whose own stacks profiles show, such as `go` or `python`.
    pub fn language(&self) -> Option<&'static str> {
        Some(self.symbolizer().language()?.name())
    }

    /// Whether this is an interpreter, such as CPython, whose own stacks the samplers follow.
    ///
    /// Exact fuel shows only its wasm functions. `Sampler::Epoch` charges
    /// fuel to the code that it runs.
    pub fn is_interpreted(&self) -> bool {
        (self.symbolizer().language()).is_some_and(|language| language.is_interpreted())
    }
}

/// For wasmheat's other crates.
#[doc(hidden)]
impl Wasm {
    pub fn from_binary(name: String, path: Option<PathBuf>, binary: Binary) -> Self {
        Self {
            symbolizer: Arc::new(Mutex::new(Symbolizer::new(binary.clone(), path.as_deref()))),
            name,
            binary,
            path,
            build_id: Arc::default(),
        }
    }

    /// What messages call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn binary(&self) -> &Binary {
        &self.binary
    }

    /// Locks the symbolizer, which all clones share.
    pub fn symbolizer(&self) -> MutexGuard<'_, Symbolizer> {
        lock(&self.symbolizer)
    }

    /// What a profile's mapping calls it.
    pub fn location(&self) -> String {
        (self.path.as_ref()).map_or_else(|| self.name.clone(), |path| path.display().to_string())
    }

    pub fn build_id(&self) -> &str {
        self.build_id.get_or_init(|| self.binary.build_id())
    }

    pub fn error(&self, reason: impl Into<String>) -> Error {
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
    let mut input = Input::any(path)?;
    match input.head()? {
        head if head.starts_with(MAGIC) => input.read(MAX_BINARY_BYTES),
        head if decode_text(head).0.contains('\0') => Ok(head.to_vec()),
        _ => input.read(MAX_TEXT_BYTES),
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
    // A replaced byte in a string would change what the guest computes.
    let (text, has_replacements) = decode_text(&bytes);
    if has_replacements || !text.contains('(') {
        return Err("it is not WebAssembly, in binary or text form".to_owned());
    }
    let text = &*text;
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
    /// The byte of an ELF header that names the system, and what Wasmtime puts there.
    const ELF_OS: usize = 7;
    const WASMTIME: u8 = 200;
    let ending = source.extension().and_then(|ending| ending.to_str());
    Some(match head {
        [0x7f, b'E', b'L', b'F', ..] if head.get(ELF_OS) == Some(&WASMTIME) => {
            "it is precompiled; give the .wasm file that it was compiled from, or sample it with `run --allow-precompiled`"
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
        _ if matches!(
            ending,
            Some("c" | "cc" | "cpp" | "rs" | "go" | "zig" | "ts" | "py")
        ) =>
        {
            "it is source code, not WebAssembly; compile it for a target such as wasm32-wasip1"
        }
        _ => return None,
    })
}
