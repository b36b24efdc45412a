//! How much a file may hold. Beyond these limits it would crash or stall wasmparser, which is also
//! what an engine validates with, or its index would not fit in memory.

use wasmparser::{BinaryReader, ComponentType, ComponentTypeDeclaration};

use crate::error::Error;

/// The most that is allowed, and that in words.
#[derive(Clone, Copy)]
pub(crate) struct Limit(usize, &'static str);

pub(crate) const FILE_BYTES: Limit = Limit(u32::MAX as usize, "4 GiB");
/// The validator's memory grows with the square of this.
pub(crate) const NESTED_FILES: Limit = Limit(4096, "4096 core modules and components");
pub(crate) const COMPONENT_DEPTH: Limit = Limit(100, "100 levels of components");
const TYPE_DEPTH: Limit = Limit(100, "100 levels of component types");
/// Wasmtime takes a million of each kind.
const ENTRIES: Limit = Limit(
    4_000_000,
    "4 million functions, imports, exports and other entries",
);
/// Imports can share one long name.
const NAME_BYTES: Limit = Limit(
    256 << 20,
    "256 MiB of names of imports, exports and sections",
);

impl Limit {
    pub fn check(self, count: usize) -> Result<(), Error> {
        match count <= self.0 {
            true => Ok(()),
            false => Err(Error::TooLarge(self.1)),
        }
    }
}

/// What an index holds so far. An entry is many times as large there as in the file.
#[derive(Default)]
pub(crate) struct Usage {
    entries: usize,
    name_bytes: usize,
}

impl Usage {
    pub fn add_entry(&mut self, name_bytes: usize) -> Result<(), Error> {
        self.entries += 1;
        self.name_bytes += name_bytes;
        ENTRIES.check(self.entries)?;
        NAME_BYTES.check(self.name_bytes)
    }
}

/// The parser reads a component's type section by recursion, and would overflow the stack.
pub(crate) fn check_type_depth(mut section: BinaryReader<'_>) -> Result<(), Error> {
    const TYPE_DECLARATION: u8 = 0x01;
    const COMPONENT_OR_INSTANCE: [u8; 2] = [0x41, 0x42];
    // How many entries are left in the section, and in each type that is open.
    let mut left = vec![section.read_var_u32()?];
    while let Some(entries) = left.pop() {
        if entries == 0 {
            continue;
        }
        let is_declaration = !left.is_empty();
        left.push(entries - 1);
        let mut ahead = section.clone();
        let mut next_byte = || ahead.read_u8();
        let is_type = !is_declaration || next_byte()? == TYPE_DECLARATION;
        if is_type && COMPONENT_OR_INSTANCE.contains(&next_byte()?) {
            TYPE_DEPTH.check(left.len())?;
            left.push(ahead.read_var_u32()?);
            section = ahead;
        } else if is_declaration {
            section.read::<ComponentTypeDeclaration<'_>>()?;
        } else {
            section.read::<ComponentType<'_>>()?;
        }
    }
    Ok(())
}
