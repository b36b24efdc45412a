//! A guest's language, and where its instances keep what that language needs.

use std::ops::Range;
use std::sync::Arc;

use wasmheat_core::code_map::{CodeMap, TextOffset};
use wasmheat_symbols::languages::{Language, Root};
use wasmheat_wasm::{Binary, FileOffset};

use super::compiled::Compiled;
use super::cursor::CursorPlaces;
use super::internals::context::GlobalOffsets;
use super::internals::instances::InstanceList;
use super::internals::self_check;

pub struct LanguageRuntime {
    pub language: Arc<dyn Language>,
    pub root: RootPlace,
    pub instances: InstanceList,
    /// Whether growing can move a memory, whose definition is then wrong for a moment.
    pub memory_may_move: bool,
}

/// A [`Root`], in terms of the compiled code.
pub enum RootPlace {
    Memory,
    /// With the machine code of the module that has them.
    Globals(GlobalOffsets, Range<TextOffset>),
    Argument {
        /// The function's body in the original wasm.
        body: Range<FileOffset>,
        /// The addresses of its machine code, and of all the guest's.
        function: Range<usize>,
        text: Range<usize>,
        cursors: CursorPlaces,
    },
}

impl LanguageRuntime {
    /// An error says why the language cannot be followed in this code.
    pub fn new(
        language: Arc<dyn Language>,
        wasm: &Binary,
        compiled: &Compiled,
        code: &CodeMap,
    ) -> Result<Self, String> {
        // A language is given its memory as a slice, which no other thread may change.
        if (wasm.modules().iter().flat_map(|it| &it.memories)).any(|memory| memory.shared) {
            return Err("it has threads".to_owned());
        }
        let engine = compiled.engine();
        let root = match language.root() {
            Root::Memory => RootPlace::Memory,
            Root::Globals { module, indices } => {
                self_check::globals()?;
                let offsets = GlobalOffsets::of(&wasm.modules()[module], indices);
                let offsets = offsets
                    .ok_or("its module imports more than functions, or has not just one memory")?;
                let own = compiled
                    .functions()
                    .filter(|it| it.module.as_u32() as usize == module);
                let (start, end) = own.fold((usize::MAX, 0), |(start, end), it| {
                    (start.min(it.offset), end.max(it.offset + it.len))
                });
                RootPlace::Globals(offsets, TextOffset(start as u32)..TextOffset(end as u32))
            }
            Root::Argument { function } => {
                let mut functions = code.functions.iter();
                let found = functions.find_map(|it| {
                    Some((it.body.clone().filter(|it| it.start == function)?, &it.text))
                });
                let (body, text) =
                    found.ok_or("the function that has its root was not compiled")?;
                let address = |offset: TextOffset| compiled.addresses().start + offset.0 as usize;
                RootPlace::Argument {
                    body,
                    function: address(text.start)..address(text.end),
                    text: compiled.addresses(),
                    cursors: CursorPlaces::default(),
                }
            }
        };
        Ok(Self {
            language,
            root,
            instances: self_check::instance_list(engine)?,
            memory_may_move: engine.get_memory_may_move()
                && engine.get_memory_reservation() < 1 << 32,
        })
    }
}
