//! Finding the files that a profile names. Those names are untrusted.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use wasmheat_profile::{Code, InstructionSet, Mapping, Profile};
use wasmheat_symbols::Symbolizer;
use wasmheat_wasm::Binary;
use wasmheat_wasm::input::Input;

const MAX_MODULE_BYTES: u64 = 1 << 30;
/// For all the files that are tried as modules. A profile can name one any number of times.
const MAX_SEARCH_BYTES: u64 = 4 << 30;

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

pub(super) struct Module {
    pub binary: Binary,
    pub symbolizer: Symbolizer,
}

/// A module that a profile was recorded from. This is no part of the API.
#[doc(hidden)]
pub struct Recorded {
    /// `None` if it was made again from its unstripped build.
    pub path: Option<PathBuf>,
    /// Its binary form.
    pub binary: Binary,
}

/// Why the module that a profile was recorded from is not at hand. This is no part of the API.
#[doc(hidden)]
pub struct Missing {
    /// What has become of it.
    pub cause: String,
    /// What to do.
    pub help: &'static str,
}

/// Other tools' mappings are of native code, with addresses in memory and other build ids.
pub(super) fn is_wasm(mapping: &Mapping) -> bool {
    mapping.build_id.len() == 32 && mapping.start == mapping.file_offset
}

impl Finder {
    /// Each file that a profile has frames of, or what has become of it. This is no part of the API.
    #[doc(hidden)]
    pub fn recorded<'a>(
        &'a self,
        profile: &'a Profile,
    ) -> impl Iterator<Item = (&'a Mapping, Result<Recorded, Missing>)> {
        let (mut seen, mut bytes_read) = (HashSet::new(), 0);
        let mappings = profile.mappings().map(|(_, mapping)| mapping);
        let files = mappings.filter(move |it| is_wasm(it) && seen.insert(&it.build_id));
        files.map(move |mapping| (mapping, self.find(mapping, &mut bytes_read)))
    }

    /// An error says what is wrong and, after a semicolon, what to do.
    pub(super) fn source_path(&self, file: &str) -> Result<PathBuf, String> {
        if file.is_empty() {
            return Err("the debug information gives some lines no file".to_owned());
        }
        let path = Path::new(file);
        // A guest that was given a folder as `.` sees its files at the root.
        let in_root = Path::new(file.trim_start_matches('/'));
        let candidates = (self.remapped(path))
            .chain(self.folders.iter().map(|folder| folder.join(path)))
            .chain(path.is_absolute().then(|| path.to_owned()))
            .chain(
                self.folders
                    .iter()
                    .filter(|_| !path.exists())
                    .map(|it| it.join(in_root)),
            );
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
        Ok(path.clone())
    }

    pub(super) fn module(&self, mapping: &Mapping, bytes_read: &mut u64) -> Result<Module, String> {
        let Recorded { path, binary } =
            (self.find(mapping, bytes_read)).map_err(|Missing { cause, help }| {
                format!("{cause}, so its wasm is not shown; {help}")
            })?;
        let mut symbolizer = Symbolizer::new(binary.clone(), path.as_deref());
        if let Some(symbols) = &self.symbols {
            // They belong to one module of the profile at most.
            let _ = symbolizer.use_symbols_file(symbols);
        }
        Ok(Module { binary, symbolizer })
    }

    /// A module may lie anywhere, as it is only used if it has the hash that the profile gives.
    fn find(&self, mapping: &Mapping, bytes_read: &mut u64) -> Result<Recorded, Missing> {
        let recorded = Path::new(&mapping.path);
        let missing = |state: &str| Missing {
            cause: format!("{} {state}", mapping.path),
            help: "record again, or give the build that ran with --module FILE",
        };
        if mapping.is_outline {
            return Err(Missing {
                help: "record it again, with that file as --symbols",
                ..missing("was recorded without the .wasm file that it was compiled from")
            });
        }
        let nearby = (recorded.file_name().into_iter())
            .flat_map(|name| self.folders.iter().map(move |folder| folder.join(name)));
        let candidates = (self.modules.iter().cloned())
            .chain(self.remapped(recorded))
            .chain([recorded.to_owned()])
            .chain(nearby);
        let mut has_seen_another = false;
        for path in candidates {
            if *bytes_read > MAX_SEARCH_BYTES {
                return Err(missing("lies beyond the limit of 4 GiB of modules"));
            }
            let Some(binary) = self.binary(&path, bytes_read) else {
                continue;
            };
            if binary.build_id() != mapping.build_id {
                has_seen_another = true;
                continue;
            }
            let path = Some(path);
            return Ok(Recorded { path, binary });
        }
        let unstripped = self
            .symbols
            .as_ref()
            .filter(|_| *bytes_read <= MAX_SEARCH_BYTES);
        let unstripped = unstripped.and_then(|path| self.binary(path, bytes_read));
        if let Some(binary) =
            unstripped.and_then(|it| it.stripped_to(mapping.end as usize, &mapping.build_id))
        {
            return Ok(Recorded { path: None, binary });
        }
        let state = match has_seen_another {
            // A module that had no file goes by a bare name.
            true if recorded.parent() == Some(Path::new("")) && recorded.extension().is_none() => {
                "was recorded without its file, and none of those given has its hash"
            }
            true => "has changed since the recording",
            false => "was not found",
        };
        Err(missing(state))
    }

    fn binary(&self, path: &Path, bytes_read: &mut u64) -> Option<Binary> {
        let mut bytes = Input::regular(path).ok()?.read(MAX_MODULE_BYTES).ok()?;
        *bytes_read += bytes.len() as u64;
        if !bytes.starts_with(b"\0asm") {
            // The toolchain reads to the end, which a file that claims to be empty may not have.
            let toolchain = self.toolchain.as_ref().filter(|_| !bytes.is_empty());
            bytes = toolchain?.assemble(path)?;
        }
        Binary::parse(bytes).ok()
    }

    pub(crate) fn remapped<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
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
