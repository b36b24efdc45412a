//! The tables that describe where a sample was taken.

use crate::CodeId;

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub(crate) u32);

        impl $name {
            /// The position in the profile's table. Positions count from 0 without gaps.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use handle;

handle!(
    /// A [`Mapping`] of one profile.
    MappingId
);
handle!(
    /// A [`Function`] of one profile.
    FunctionId
);
handle!(
    /// A [`Location`] of one profile.
    LocationId
);
handle!(
    /// A [`Stack`] of one profile. It comes after the stack of its caller.
    StackId
);

/// The code that locations lie in: one core module of a wasm file, or the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Mapping {
    /// The file's path, or a name in brackets for code that has no file.
    pub path: String,
    /// Identifies the file's content.
    pub build_id: String,
    /// The first address.
    pub start: u64,
    /// One past the last address.
    pub end: u64,
    /// Where in the file `start` lies.
    pub file_offset: u64,
    /// Whether only the module's machine code was at hand. Its addresses and its build id are then
    /// those of an outline of its functions, and of no file.
    pub is_outline: bool,
}

impl Mapping {
    /// A mapping with no build id and no addresses.
    pub fn new(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            ..Self::default()
        }
    }
}

/// A function of the source program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Function {
    /// The name to show.
    pub name: String,
    /// The name as the linker knew it, or empty if that is no different.
    pub system_name: String,
    /// The source file, or empty if unknown.
    pub file: String,
    /// The file that declares it, or empty if unknown. One function can have lines in several
    /// files, so it is this that tells it from others of its name.
    pub declaring_file: String,
    /// The line that declares it, or 0 if unknown.
    pub start_line: u32,
}

impl Function {
    /// A function known by name alone.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }
}

/// A place in a function's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Line {
    /// The function, which also gives the file.
    pub function: FunctionId,
    /// Counts from 1; 0 is unknown.
    pub line: u32,
    /// Counts from 1; 0 is unknown.
    pub column: u32,
}

impl Line {
    /// A place in `function`.
    pub fn new(function: FunctionId, line: u32, column: u32) -> Self {
        Self {
            function,
            line,
            column,
        }
    }
}

/// One instruction, with the source that it came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Location {
    /// The code that it lies in.
    pub mapping: Option<MappingId>,
    /// For wasm, the instruction's offset in the original file. 0 is unknown.
    pub address: u64,
    /// The innermost inlined function first, the function that was really called last.
    pub lines: Vec<Line>,
    /// The compiled instruction that was running, as an offset in its function's code.
    pub machine: Option<(CodeId, u32)>,
}

impl Location {
    /// A location at `address`.
    pub fn new(mapping: Option<MappingId>, address: u64, lines: Vec<Line>) -> Self {
        Self {
            mapping,
            address,
            lines,
            machine: None,
        }
    }
}

/// A call stack: its innermost location, and the stack that called it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Stack {
    /// The rest of the stack, or `None` at a root.
    pub caller: Option<StackId>,
    /// The innermost location.
    pub location: LocationId,
}
