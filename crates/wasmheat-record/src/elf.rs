//! Reading the parts of an untrusted ELF file that are needed, and no more.
//!
//! The file may be hundreds of megabytes, or lie in the memory of another process.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::pod::{self, Pod};

const MAX_TABLE_BYTES: u64 = 1 << 20;
/// A forged size then costs no more than this, unless the bytes are really there.
const PIECE_BYTES: usize = 4 << 20;

pub type Section = SectionHeader64<LE>;

/// Bytes that are read by their offset.
pub trait Source: Send + Sync {
    /// Fills all of `bytes`, or fails.
    fn fill(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
}

/// What lies in a file from `start` on. The file may be the memory of a process.
pub struct Tail {
    pub file: File,
    pub start: u64,
}

impl Source for Tail {
    fn fill(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let offset = self.start.checked_add(offset);
        (self.file).read_exact_at(bytes, offset.ok_or(io::ErrorKind::UnexpectedEof)?)
    }
}

impl Source for Vec<u8> {
    fn fill(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let rest = usize::try_from(offset).ok().and_then(|at| self.get(at..));
        io::Read::read_exact(&mut rest.unwrap_or_default(), bytes)
    }
}

/// A 64-bit, little-endian ELF file.
pub struct Elf<'a> {
    source: &'a dyn Source,
    pub header: FileHeader64<LE>,
}

/// The sections of an [`Elf`], with their names.
pub struct Sections {
    headers: Vec<Section>,
    names: Vec<u8>,
}

/// The functions of a symbol table.
#[derive(Default)]
pub struct Symbols {
    /// The addresses of each, and where its name starts. They ascend.
    functions: Vec<(Range<u64>, u32)>,
    names: Vec<u8>,
}

impl<'a> Elf<'a> {
    /// `None` if the source has no such file.
    pub fn open(source: &'a dyn Source) -> Option<Self> {
        let mut bytes = [0; size_of::<FileHeader64<LE>>()];
        source.fill(0, &mut bytes).ok()?;
        let header = *pod::from_bytes::<FileHeader64<LE>>(&bytes).ok()?.0;
        let ident = header.e_ident;
        ((ident.magic, ident.class, ident.data) == (elf::ELFMAG, elf::ELFCLASS64, elf::ELFDATA2LSB))
            .then_some(Self { source, header })
    }

    pub fn bytes(&self, offset: u64, length: u64, limit: u64) -> io::Result<Vec<u8>> {
        if length > limit {
            return Err(io::Error::other(format!(
                "a part of {length} bytes is over the limit of {limit}"
            )));
        }
        let (mut bytes, length) = (Vec::new(), length as usize);
        bytes.try_reserve_exact(length)?;
        while bytes.len() < length {
            let start = bytes.len();
            bytes.resize(length.min(start + PIECE_BYTES), 0);
            (self.source).fill(offset.saturating_add(start as u64), &mut bytes[start..])?;
        }
        Ok(bytes)
    }

    pub fn data(&self, section: &Section, limit: u64) -> io::Result<Vec<u8>> {
        self.bytes(section.sh_offset.get(LE), section.sh_size.get(LE), limit)
    }

    pub fn segments(&self) -> io::Result<Vec<ProgramHeader64<LE>>> {
        self.table(self.header.e_phoff.get(LE), self.header.e_phnum.get(LE))
    }

    pub fn sections(&self) -> io::Result<Sections> {
        let header = &self.header;
        let headers: Vec<Section> = self.table(header.e_shoff.get(LE), header.e_shnum.get(LE))?;
        let names = (headers.get(usize::from(header.e_shstrndx.get(LE))))
            .ok_or_else(|| io::Error::other("its sections have no names"))?;
        let names = self.data(names, MAX_TABLE_BYTES)?;
        Ok(Sections { headers, names })
    }

    /// Those of the table with this type, which are none if there is no such table.
    pub fn symbols(&self, sections: &Sections, kind: u32, limit: u64) -> io::Result<Symbols> {
        let Some(table) = (sections.headers.iter()).find(|it| it.sh_type.get(LE) == kind) else {
            return Ok(Symbols::default());
        };
        let names = (sections.headers.get(table.sh_link.get(LE) as usize))
            .ok_or_else(|| io::Error::other("its symbols have no names"))?;
        let (table, names) = (self.data(table, limit)?, self.data(names, limit)?);
        let symbols = pod::slice_from_all_bytes::<Sym64<LE>>(&table)
            .map_err(|()| io::Error::other("its table of symbols is cut short"))?;
        let functions = symbols.iter().filter_map(|symbol| {
            let (start, size) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
            let is_function = matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
            let range = start..start.saturating_add(size);
            (is_function && !range.is_empty()).then(|| (range, symbol.st_name.get(LE)))
        });
        let mut functions = Vec::from_iter(functions);
        functions.sort_by_key(|(range, _)| range.start);
        Ok(Symbols { functions, names })
    }

    fn table<T: Pod>(&self, offset: u64, count: u16) -> io::Result<Vec<T>> {
        let length = u64::from(count) * size_of::<T>() as u64;
        let bytes = self.bytes(offset, length, MAX_TABLE_BYTES)?;
        Ok(pod::slice_from_all_bytes(&bytes)
            .unwrap_or_default()
            .to_vec())
    }
}

impl Sections {
    pub fn named(&self, name: &str) -> Option<&Section> {
        (self.headers.iter()).find(|it| text_at(&self.names, it.sh_name.get(LE)) == name.as_bytes())
    }
}

impl Symbols {
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Range<u64>, &[u8])> {
        (self.functions.iter()).map(|(range, name)| (range.clone(), text_at(&self.names, *name)))
    }

    pub fn name_at(&self, address: u64) -> Option<&[u8]> {
        let after = (self.functions).partition_point(|(range, _)| range.start <= address);
        let (range, name) = self.functions[..after].last()?;
        (range.contains(&address)).then(|| text_at(&self.names, *name))
    }
}

/// A name is cut short, or a table without zeros would make each as long as itself.
fn text_at(table: &[u8], offset: u32) -> &[u8] {
    const MAX_NAME_BYTES: usize = 4096;
    let rest = table.get(offset as usize..).unwrap_or_default();
    let rest = &rest[..rest.len().min(MAX_NAME_BYTES)];
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}
