//! All that is particular to a guest's language: its stacks, its symbols and its allocators.
//!
//! Another language is a folder here with a [`Definition`], and its place in [`ALL`].

mod go;
pub mod javascript;
mod known_frames;
mod others;
mod python;
mod ruby;
mod spelled;
mod stacks;

use std::any::Any;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use wasmheat_wasm::{Binary, CoreModule, FileOffset};

pub use self::stacks::{Captured, Cursor, Language, Machine, Outcome, Piece, Root, Step, Trigger};
use crate::dwarf::Dwarf;
use crate::frame::{Frame, NamedFunction};
use crate::origin::Origins;
use crate::scaffolding::Scaffolding;

/// Every language. A guest has the first that is detected in it.
pub const ALL: [&Definition; 4] = [
    &go::DEFINITION,
    &python::DEFINITION,
    &ruby::DEFINITION,
    &javascript::DEFINITION,
];

pub(crate) fn detect(symbols: &mut dyn Symbols) -> Detected<dyn Language> {
    let all = ALL.iter().map(|language| language.detect);
    let mut found = (all.chain([others::detect as _])).map(|detect| detect(symbols));
    found.find_map(Result::transpose).transpose()
}

/// The first core module whose data holds `text`.
pub fn module_with_data(binary: &Binary, text: &str) -> Option<usize> {
    let finder = memchr::memmem::Finder::new(text);
    let holds = |module: &CoreModule| finder.find(&binary.bytes()[module.data.clone()]).is_some();
    binary.modules().iter().position(holds)
}

/// The language of a guest of which only the names of its functions are known.
pub fn by_function_names<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<&'static str> {
    let landmarks = ALL.map(|language| language.landmark);
    names.find_map(|name| Some(landmarks.iter().find(|it| it.1 == name)?.0))
}

/// What a language brings. In a name, `*` stands for any text.
pub struct Definition {
    /// Its name, and a function that every guest of it has.
    pub(crate) landmark: (&'static str, &'static str),
    /// Its functions that allocate or free.
    pub allocators: &'static [Allocator],
    /// Each of their names has one of these in it, which is quicker to test than all the names.
    pub allocator_fragments: &'static [&'static str],
    /// Its functions that only pass a request for memory on. No stack of a heap profile ends in one.
    pub plumbing: &'static [&'static str],
    /// What warnings call its own symbols, and how to open those of a core module.
    pub(crate) tables: Option<(&'static str, OpenTables)>,
    /// The source files whose types and variables it reads from DWARF.
    pub(crate) dwarf_files: &'static [&'static str],
    pub(crate) detect: fn(&mut dyn Symbols) -> Detected<dyn Language>,
}

/// `None` if the guest is not the language's. An error says why one that is cannot be followed.
pub(crate) type Detected<T> = Result<Option<Arc<T>>, String>;

/// Finds a custom section, in the module's symbols or in the module.
pub(crate) type Sections<'a> = &'a dyn Fn(&str) -> Option<&'a [u8]>;

type OpenTables = fn(&Binary, usize, Sections<'_>) -> Detected<dyn SymbolTables>;

/// A function that allocates or frees.
pub struct Allocator {
    /// Its demangled name.
    pub name: &'static str,
    /// Its parameters, as for `--allocator`, with `|` between lists that it may be compiled to.
    /// `None` if its size is the first word on a stack in linear memory, whose pointer is global 0.
    pub parameters: Option<&'static str>,
    /// What becomes of its blocks.
    pub kind: AllocatorKind,
}

/// What becomes of an allocator's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocatorKind {
    /// It passes requests on to the C library.
    Wrapper,
    /// It has blocks of its own, and a call for each that is freed. That may free others too.
    Objects,
    /// A garbage collector frees them without a call for each.
    Collected,
}

impl Allocator {
    const fn wrapper(name: &'static str, parameters: &'static str) -> Self {
        Self {
            name,
            parameters: Some(parameters),
            kind: AllocatorKind::Wrapper,
        }
    }

    const fn of_objects(name: &'static str, parameters: &'static str) -> Self {
        Self {
            kind: AllocatorKind::Objects,
            ..Self::wrapper(name, parameters)
        }
    }
}

/// Names and lines that a language keeps in the guest's data. They go before all other sources.
pub(crate) trait SymbolTables: Any + Send + Sync {
    /// Innermost first. `None` if the tables do not know the function.
    fn frames(&self, offset: FileOffset) -> Option<Vec<Frame>>;

    /// A number for the innermost inlined call, and the file and line in it.
    fn innermost(&self, offset: FileOffset) -> Option<(usize, Cow<'_, str>, u32)>;

    /// Drops each of a function's instructions whose frames are sure to be those of the one before.
    fn drop_repeats(&self, instructions: &mut Vec<FileOffset>);

    /// That of the function with this body. `None` if a tool has moved its code.
    fn scaffolding(&self, body: &Range<usize>) -> Option<Scaffolding>;

    /// The custom section with which they also describe `new`, whose functions in `origins` have
    /// new bodies.
    fn carry_over(
        &self,
        new: &Binary,
        origins: &BTreeMap<u32, &Origins>,
    ) -> (&'static str, Vec<u8>);

    /// By index, with the imports counted.
    fn function_names(&self) -> Vec<(u32, String)>;
}

/// What a language may ask about a guest, to detect itself in it.
pub(crate) trait Symbols {
    fn binary(&self) -> &Binary;

    fn dwarf(&mut self, module: usize) -> Option<&Dwarf>;

    fn tables(&mut self, module: usize) -> Option<Arc<dyn SymbolTables>>;

    /// The functions of a core module whose mangled names `may_matter`.
    fn functions(&mut self, module: usize, may_matter: &dyn Fn(&str) -> bool)
    -> Vec<NamedFunction>;
}
