//! Positions in a wasm file. Each way of counting them has a type of its own.

/// A position in a wasm file, counted from the file's first byte even inside a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileOffset(pub u32);

/// A position in a core module's code section, which is how DWARF gives addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CodeOffset(pub u64);

impl FileOffset {
    /// The index of this byte in the file's content.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
