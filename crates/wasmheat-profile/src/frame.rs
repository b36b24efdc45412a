//! The functions at a location, as views show them.

use crate::{Function, Line, Location, Profile};

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum FrameKind {
    /// A function of the profiled program.
    Guest,
    /// One that the compiler has merged into its caller.
    Inlined,
    /// A function of a language that the guest interprets, such as Python.
    Interpreted,
    /// An imported function.
    Host,
    /// A helper of the engine.
    Engine,
    /// No function, but a remark such as `[lost]`.
    Marker,
}

impl FrameKind {
    /// One word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Guest => "guest",
            Self::Inlined => "inlined",
            Self::Interpreted => "interpreted",
            Self::Host => "host",
            Self::Engine => "engine",
            Self::Marker => "marker",
        }
    }
}

/// One function at one location. A location has several where functions are inlined.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// The instruction.
    pub location: &'a Location,
    /// The place in the function's source.
    pub line: Line,
    /// The function.
    pub function: &'a Function,
    /// Whose code it is.
    pub kind: FrameKind,
    /// 0 for the function that was really called, 1 for one that is inlined into it, and so on.
    pub inline_depth: usize,
    #[doc(hidden)]
    pub key: FunctionKey<'a>,
}

impl Profile {
    /// The frames of one of this profile's locations, outermost first.
    pub fn frames<'a>(&'a self, location: &'a Location) -> impl Iterator<Item = Frame<'a>> {
        let is_bracketed = |name: &str| name.starts_with('[') && name.ends_with(']');
        let mapping = (location.mapping).map_or("", |mapping| self.mapping(mapping).path.as_str());
        let lines = location.lines.iter().rev().enumerate();
        lines.map(move |(inline_depth, line)| {
            let function = self.function(line.function);
            let kind = match mapping {
                // All but the first are Linux's, in profiles from other tools.
                "[host]" | "[vdso]" | "[vsyscall]" | "[kernel.kallsyms]" => FrameKind::Host,
                "[engine]" => FrameKind::Engine,
                _ if is_bracketed(mapping) => FrameKind::Interpreted,
                _ if inline_depth > 0 => FrameKind::Inlined,
                _ if is_bracketed(&function.name) => FrameKind::Marker,
                _ => FrameKind::Guest,
            };
            let file = match kind {
                // Such a function lies in one file, or is imported from one module.
                FrameKind::Interpreted | FrameKind::Host => &function.file,
                // An index means nothing outside its module.
                FrameKind::Guest if is_numbered(&function.name) => mapping,
                _ => &function.declaring_file,
            };
            Frame {
                key: FunctionKey {
                    name: &function.name,
                    file,
                    line: function.start_line,
                },
                location,
                line: *line,
                function,
                kind,
                inline_depth,
            }
        })
    }
}

/// What views take for one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionKey<'a> {
    /// Its name.
    pub name: &'a str,
    /// The file that it belongs to, or empty. A frame's own may be another.
    pub file: &'a str,
    /// The line that declares it, or 0.
    pub line: u32,
}

impl FunctionKey<'_> {
    /// Whether its name is only an index, and its file therefore that of its module.
    pub fn is_numbered(&self) -> bool {
        is_numbered(self.name)
    }
}

fn is_numbered(name: &str) -> bool {
    name.contains("func[")
}
