//! How a profile holds the size of a file.
//!
//! Each stack starts with the frame of one of the [`Part`]s.

/// The sample type that adds up to the file's length.
pub const SIZE: &str = "size";
/// The sample type with the bytes of code that a profile of coverage shows never to have run.
pub const NEVER_RAN: &str = "never_ran";

/// What the bytes of a file are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The code sections.
    Code,
    /// The data sections.
    Data,
    /// The sections that name functions and the like.
    Names,
    /// The sections whose names start with `.debug_`.
    Dwarf,
    /// All other custom sections.
    Custom,
    /// Types, imports, exports, tables and the rest that an engine needs.
    Structure,
}

impl Part {
    /// Every part.
    pub const ALL: [Self; 6] = [
        Self::Code,
        Self::Data,
        Self::Structure,
        Self::Names,
        Self::Dwarf,
        Self::Custom,
    ];

    /// The name of its frame.
    pub fn name(self) -> &'static str {
        match self {
            Self::Code => "[code]",
            Self::Data => "[data]",
            Self::Names => "[names]",
            Self::Dwarf => "[DWARF]",
            Self::Custom => "[other custom sections]",
            Self::Structure => "[structure]",
        }
    }
}
