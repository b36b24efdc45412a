//! The ELF image that Wasmtime compiles a module or component to, and keeps in memory as it is.
//!
//! Nothing in it is trusted, and it may change or vanish while it is read. What is read is a copy.

mod address_map;
mod names;
mod symbols;
#[cfg(test)]
pub mod tests;

use std::io;
use std::sync::Arc;

use object::LittleEndian as LE;
use object::elf::SHT_SYMTAB;
use wasmheat_core::code_map::{
    AddressEntry, CodeMap, CompiledFunction, FunctionKind, Origin, TextOffset,
};
use wasmheat_core::unwind::prologues;
use wasmheat_profile::InstructionSet;
use wasmheat_wasm::Binary;
use xxhash_rust::xxh3::Xxh3;

use self::symbols::{Builtins, Function, MAX_NAME_BYTES};
use crate::elf::{Elf, Source};

const WASMTIME_OS_ABI: u8 = 200;
const COMPONENT_FLAG: u32 = 1 << 1;
/// The newest major version of Wasmtime that this reader has been tested with.
const NEWEST_KNOWN_VERSION: u32 = 51;

const MAX_TEXT_BYTES: u64 = 1 << 30;
/// Each other section may have this many bytes, and [`SECTION_BYTES_FOR_EACH_OF_TEXT`] on top.
const MAX_SECTION_BYTES: u64 = 16 << 20;
const SECTION_BYTES_FOR_EACH_OF_TEXT: u64 = 4;
/// More data than this is not compared with that of an original.
const MAX_DATA_BYTES: u64 = 64 << 20;

/// A copy of what a profile needs of an image.
pub struct Image {
    pub(crate) is_component: bool,
    pub(crate) text: Arc<Vec<u8>>,
    /// In the order of the text.
    pub(crate) functions: Vec<Function>,
    builtins: Builtins,
    /// Still packed, as it is of no use without the original.
    address_map: Vec<u8>,
    /// The names of all functions, with nothing between them.
    pub(crate) names: Vec<u8>,
    /// What the memories start with. `None` if that is too much.
    pub(crate) data: Option<Vec<u8>>,
    /// The same for two images of one module.
    pub(crate) fingerprint: u128,
    pub(crate) notes: Vec<String>,
}

/// An ELF file that says that it is Wasmtime's.
pub(crate) fn open(source: &dyn Source) -> Option<Elf<'_>> {
    Elf::open(source).filter(|elf| elf.header.e_ident.os_abi == WASMTIME_OS_ABI)
}

impl Image {
    /// Reads the content of a `.cwasm` file, and then looks every function up. For fuzzing.
    pub fn exercise(bytes: Vec<u8>) -> io::Result<()> {
        let elf = open(&bytes).ok_or(io::ErrorKind::InvalidData)?;
        let image = Self::read(&elf, None, bytes.len() as u64 * 8)?;
        let outline = image.outline().map_err(io::Error::other)?;
        let code = image.code_map(&outline, image.address_map().unwrap_or_default());
        for function in &code.functions {
            let last = TextOffset(function.text.end.0 - 1);
            assert!(image.is_in_function(last) && (last.0 as usize) < code.text().len());
            assert_ne!(code.origin(last), Origin::Trampoline);
        }
        Ok(())
    }

    /// `mapped` is the offset and the length of the part that is executable, which must be the text.
    /// The image may take `room` bytes of our memory.
    pub(crate) fn read(elf: &Elf<'_>, mapped: Option<(u64, u64)>, room: u64) -> io::Result<Self> {
        let sections = elf.sections()?;
        let text = (sections.named(".text"))
            .ok_or_else(|| io::Error::other("it has no code, or was dropped while it was read"))?;
        let (offset, text_bytes) = (text.sh_offset.get(LE), text.sh_size.get(LE));
        let page = rustix::param::page_size() as u64;
        if mapped
            .is_some_and(|it| it != (offset, text_bytes.min(u64::MAX / 2).next_multiple_of(page)))
        {
            return Err(io::Error::other("its code is not what is executable"));
        }
        let limit =
            MAX_SECTION_BYTES + SECTION_BYTES_FOR_EACH_OF_TEXT * text_bytes.min(MAX_TEXT_BYTES);
        let mut room = room;
        let mut read = |name, limit: u64| {
            let bytes = (sections.named(name))
                .map_or(Ok(Vec::new()), |it| elf.data(it, limit.min(room)))?;
            room -= bytes.len() as u64;
            io::Result::Ok(bytes)
        };

        let version = major_version(&read(".wasmtime.engine", MAX_SECTION_BYTES)?);
        let newer = version
            .filter(|it| *it > NEWEST_KNOWN_VERSION)
            .map(|version| {
                format!(
                    "Wasmtime {version} is newer than {NEWEST_KNOWN_VERSION}, the newest that this \
                 wasmheat knows, so names and lines are given only as far as they could be checked"
                )
            });
        let refuse = |cause: &str| {
            let newer = newer
                .as_deref()
                .map_or(String::new(), |it| format!(", and {it}"));
            io::Error::other(format!("{cause}{newer}"))
        };
        let symbols = elf.symbols(&sections, SHT_SYMTAB, limit.min(MAX_TEXT_BYTES / 4))?;
        if symbols.is_empty() {
            return Err(refuse(
                "it has no symbols; have the host leave Config::debug_symbols on",
            ));
        }
        let is_component = elf.header.e_flags.get(LE) & COMPONENT_FLAG != 0;
        let (mut functions, builtins) =
            symbols::read(&symbols, text_bytes, is_component).map_err(refuse)?;
        let text = read(".text", MAX_TEXT_BYTES)?;
        let (address_map, names) = (
            read(".wasmtime.addrmap", limit)?,
            read(".name.wasm", limit)?,
        );
        // Only code from wasm has offsets there.
        let has_offsets = |map: Vec<AddressEntry>| map.iter().any(|(_, wasm)| wasm.is_some());
        if functions.is_empty() && address_map::decode(&address_map).is_none_or(has_offsets) {
            return Err(refuse("its symbols have a form that is not known"));
        }

        let starts = functions.iter().map(|it| it.text.start);
        let mut notes = Vec::from_iter(
            prologues::note_on_unknown(&text, starts)
                .into_iter()
                .chain(newer),
        );
        let is_cut = |it: &Function| {
            it.name
                .as_ref()
                .is_some_and(|it| it.len() >= MAX_NAME_BYTES)
        };
        if !names::complete(&mut functions, &names, &read(".wasmtime.info", limit)?)
            && functions.iter().any(is_cut)
        {
            notes.push(format!(
                "without its .wasm file, a module's long names are cut to {MAX_NAME_BYTES} bytes"
            ));
        }
        let data = match sections.named(".rodata.wasm") {
            Some(data) if data.sh_size.get(LE) > MAX_DATA_BYTES => None,
            _ => Some(read(".rodata.wasm", MAX_DATA_BYTES)?),
        };
        let mut hasher = Xxh3::new();
        for part in [&text, &address_map, &names].into_iter().chain(&data) {
            hasher.update(part);
        }
        for function in &functions {
            hasher.update(&function.index.to_le_bytes());
        }
        Ok(Self {
            is_component,
            text: Arc::new(text),
            functions,
            builtins,
            address_map,
            names,
            data,
            fingerprint: hasher.digest128(),
            notes,
        })
    }

    /// About how much of our memory it takes.
    pub(crate) fn size(&self) -> u64 {
        let data = self.data.as_ref().map_or(0, Vec::len);
        let functions = self.functions.len() * size_of::<Function>();
        (self.text.len() + self.address_map.len() + 2 * self.names.len() + data + functions) as u64
    }

    /// Whether the byte is in a function, and not in one of the engine's trampolines.
    pub(crate) fn is_in_function(&self, offset: TextOffset) -> bool {
        let position = self.functions.partition_point(|it| it.text.end <= offset);
        (self.functions.get(position)).is_some_and(|it| it.text.contains(&offset))
    }

    /// Empty if the host has told Wasmtime to make none, and `None` if its format is not known.
    pub(crate) fn address_map(&self) -> Option<Vec<AddressEntry>> {
        address_map::decode(&self.address_map)
    }

    /// Stands in for the original, with the names that the image holds.
    pub(crate) fn outline(&self) -> Result<Binary, wasmheat_wasm::Error> {
        let functions = self.functions.iter();
        Binary::outline(
            functions.map(|it| (it.module, it.index, it.name.clone())),
            self.is_component,
        )
    }

    pub(crate) fn code_map(&self, original: &Binary, address_map: Vec<AddressEntry>) -> CodeMap {
        let describe = |function: &Function| CompiledFunction {
            text: function.text.clone(),
            body: original.function_range(function.module, function.index),
            kind: match function.module < original.module_count() {
                true => FunctionKind::Ordinary,
                false => FunctionKind::Adapter,
            },
        };
        CodeMap {
            text: self.text.clone(),
            instruction_set: InstructionSet::HOST,
            functions: self.functions.iter().map(describe).collect(),
            builtins: self.builtins.clone(),
            address_map: Box::new(address_map),
            rewriting: None,
        }
    }
}

/// The section starts with a zero, and the version with its length. A host may put any text there.
fn major_version(engine: &[u8]) -> Option<u32> {
    let [0, length, rest @ ..] = engine else {
        return None;
    };
    let version = str::from_utf8(rest.get(..usize::from(*length))?).ok()?;
    version.split('.').next()?.parse().ok()
}
