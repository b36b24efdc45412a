//! An executable or a library of the host. Its tables are read when a stack first needs them.

use std::sync::OnceLock;

use object::LittleEndian as LE;
use object::elf::{PF_X, PT_GNU_EH_FRAME, PT_LOAD, ProgramHeader64, SHT_DYNSYM, SHT_SYMTAB};
use wasmheat_core::unwind::cfi::Tables;

use crate::elf::{Elf, Source, Symbols};

const MAX_TABLE_BYTES: u64 = 512 << 20;

pub struct HostBinary {
    /// No other binary has it, now or later.
    pub id: u64,
    /// The name of its file.
    pub name: String,
    source: Box<dyn Source>,
    segments: Vec<ProgramHeader64<LE>>,
    index: OnceLock<Option<(u64, Vec<u8>)>>,
    frames: OnceLock<Option<Vec<u8>>>,
    symbols: OnceLock<Option<Symbols>>,
}

impl HostBinary {
    pub fn open(id: u64, name: String, source: Box<dyn Source>) -> Option<Self> {
        Some(Self {
            id,
            name,
            segments: Elf::open(&*source)?.segments().ok()?,
            source,
            index: OnceLock::new(),
            frames: OnceLock::new(),
            symbols: OnceLock::new(),
        })
    }

    /// By how much its own addresses are less, if the code at `file_offset` is mapped at `address`.
    pub fn bias(&self, address: usize, file_offset: u64) -> Option<usize> {
        // A mapping starts on a page, and so may start a little before its segment.
        let segment = self.loaded().find(|it| {
            let end = it.p_offset.get(LE).saturating_add(it.p_filesz.get(LE));
            it.p_flags.get(LE) & PF_X != 0 && file_offset < end
        })?;
        let own = (file_offset.wrapping_sub(segment.p_offset.get(LE)))
            .wrapping_add(segment.p_vaddr.get(LE));
        Some(address.wrapping_sub(own as usize))
    }

    /// The mangled name of the function at one of its own addresses.
    pub fn symbol_at(&self, address: u64) -> Option<&[u8]> {
        let read = || {
            let elf = Elf::open(&*self.source)?;
            let sections = elf.sections().ok()?;
            // A stripped binary still has the names that it exports.
            let tables = [SHT_SYMTAB, SHT_DYNSYM].into_iter();
            let mut tables = tables.flat_map(|kind| elf.symbols(&sections, kind, MAX_TABLE_BYTES));
            tables.find(|table| !table.is_empty())
        };
        self.symbols.get_or_init(read).as_ref()?.name_at(address)
    }

    /// Those at one of its own addresses, up to the end of their segment.
    pub fn bytes_at(&self, address: u64, most: u64) -> Option<Vec<u8>> {
        self.loaded().find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr.get(LE))?;
            let rest = segment.p_filesz.get(LE).checked_sub(within);
            let offset = segment.p_offset.get(LE).checked_add(within)?;
            self.read(offset, rest.filter(|it| *it > 0)?.min(most))
        })
    }

    fn loaded(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments
            .iter()
            .filter(|it| it.p_type.get(LE) == PT_LOAD)
    }

    fn read(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        Elf::open(&*self.source)?
            .bytes(offset, length, MAX_TABLE_BYTES)
            .ok()
    }
}

impl Tables for HostBinary {
    fn index(&self) -> Option<(u64, &[u8])> {
        let read = || {
            let index = self
                .segments
                .iter()
                .find(|it| it.p_type.get(LE) == PT_GNU_EH_FRAME)?;
            let bytes = self.read(index.p_offset.get(LE), index.p_filesz.get(LE))?;
            Some((index.p_vaddr.get(LE), bytes))
        };
        let (address, bytes) = self.index.get_or_init(read).as_ref()?;
        Some((*address, bytes))
    }

    /// A binary need have no table of sections, so this reads to the end of the segment.
    fn frames(&self, address: u64) -> Option<&[u8]> {
        let read = || self.bytes_at(address, u64::MAX);
        self.frames.get_or_init(read).as_deref()
    }
}
