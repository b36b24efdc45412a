//! A guest's machine code, and the wasm instruction that each piece of it came from.

use std::ops::Range;
use std::sync::Arc;

use wasmheat_profile::InstructionSet;
use wasmheat_rewrite::OffsetMap;
use wasmheat_wasm::FileOffset;

/// What the symbol of a trampoline to one of Wasmtime's helpers has before the helper's name.
pub const BUILTIN_PREFIX: &str = "wasmtime_builtin_";

/// Goes after a clause which says that the engine inlines. Cranelift gives inlined code no offsets.
pub const INLINING_NOTE: &str = "so a sample in an inlined function shows in its caller; to see every \
    function, turn Cranelift's inlining off (-C inlining=n, or Config::compiler_inlining)";

/// How far back an instruction is looked for. Beyond that, only the function is known.
const MAX_UNMAPPED_BYTES: u32 = 4096;

/// A position in a guest's machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TextOffset(pub u32);

/// The machine code of one guest. Only the text is needed where collectors give wasm offsets.
pub struct CodeMap {
    /// The machine code. It may be the very bytes that run, which this then keeps mapped.
    pub text: Arc<dyn AsRef<[u8]> + Send + Sync>,
    /// What the text is made of.
    pub instruction_set: InstructionSet,
    /// In the order of the text. What lies between them is the engine's trampolines.
    pub functions: Vec<CompiledFunction>,
    /// The trampolines that lead to the engine's helpers, each with the helper's name.
    pub builtins: Vec<(Range<TextOffset>, String)>,
    /// From the text to the wasm that was compiled.
    pub address_map: Box<dyn AddressMap>,
    /// From the wasm that was compiled to the original, if probes were put in.
    pub rewriting: Option<OffsetMap>,
}

/// One function of the text.
pub struct CompiledFunction {
    /// Its machine code.
    pub text: Range<TextOffset>,
    /// The original that it is, or stands for. `None` in code that has none.
    pub body: Option<Range<FileOffset>>,
    /// Where it comes from.
    pub kind: FunctionKind,
}

/// Where a compiled function comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FunctionKind {
    /// The guest has it.
    Ordinary,
    /// The engine's glue between two components.
    Adapter,
    /// A function that allocates, or its copy.
    Allocator,
    /// The heap probe that calls an allocator's copy.
    Reporter,
    /// Any other function of the heap's probes.
    Probe,
}

/// Where a stretch of machine code starts, and the offset of the wasm that it was compiled from.
pub type AddressEntry = (TextOffset, Option<u32>);

/// A table of [`AddressEntry`]. A large module has millions, so an engine's are left packed.
pub trait AddressMap: Send + Sync {
    /// The wasm offset of the stretch that holds `offset`.
    fn wasm_offset(&self, offset: TextOffset) -> Option<u32>;

    /// Every entry, in the order of the text.
    fn entries(&self) -> Box<dyn Iterator<Item = AddressEntry> + '_>;
}

/// What a byte of machine code belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin<'a> {
    /// This instruction of the original.
    Instruction(FileOffset),
    /// The engine's glue between two components.
    Adapter,
    /// The way into this helper of the engine.
    Builtin(&'a str),
    /// A way into or out of the guest.
    Trampoline,
    /// Code that was added to record the heap.
    Probe,
}

impl AddressMap for Vec<AddressEntry> {
    fn wasm_offset(&self, offset: TextOffset) -> Option<u32> {
        self[..self.partition_point(|(start, _)| *start <= offset)]
            .last()?
            .1
    }

    fn entries(&self) -> Box<dyn Iterator<Item = AddressEntry> + '_> {
        Box::new(self.iter().copied())
    }
}

impl CodeMap {
    /// A map that knows nothing of its text.
    pub fn new(
        text: impl AsRef<[u8]> + Send + Sync + 'static,
        instruction_set: InstructionSet,
    ) -> Self {
        Self {
            text: Arc::new(text),
            instruction_set,
            functions: Vec::new(),
            builtins: Vec::new(),
            address_map: Box::new(Vec::new()),
            rewriting: None,
        }
    }

    /// The machine code.
    pub fn text(&self) -> &[u8] {
        (*self.text).as_ref()
    }

    /// `None` in a trampoline.
    pub fn function_at(&self, offset: TextOffset) -> Option<&CompiledFunction> {
        let position = self
            .functions
            .partition_point(|function| function.text.end <= offset);
        (self.functions.get(position)).filter(|function| function.text.contains(&offset))
    }

    /// What the byte at `offset` belongs to.
    pub fn origin(&self, offset: TextOffset) -> Origin<'_> {
        match self.function_at(offset) {
            Some(function) if function.kind == FunctionKind::Adapter => Origin::Adapter,
            Some(function) => {
                (self.instruction_at(function, offset)).map_or(Origin::Probe, Origin::Instruction)
            }
            None => (self
                .builtins
                .iter()
                .find(|(text, _)| text.contains(&offset)))
            .map_or(Origin::Trampoline, |(_, name)| Origin::Builtin(name)),
        }
    }

    /// The original of an offset in the wasm that was compiled. `None` in probes.
    pub fn original(&self, offset: usize) -> Option<FileOffset> {
        let original = self.rewriting.as_ref().map(|map| map.original(offset));
        Some(FileOffset(original.unwrap_or(Some(offset))? as u32))
    }

    /// The original instruction behind a byte of `function`. `None` in probes and adapters.
    pub(crate) fn instruction_at(
        &self,
        function: &CompiledFunction,
        offset: TextOffset,
    ) -> Option<FileOffset> {
        debug_assert!(function.text.contains(&offset));
        let body = function.original_body()?;
        // Spills and moves have no instruction of their own. They count as the one before.
        let mapped = |back: u32| {
            let at = (offset.0.checked_sub(back)).filter(|at| *at >= function.text.start.0)?;
            self.address_map.wasm_offset(TextOffset(at))
        };
        // Each lookup scans a block of the map, so the steps grow with the distance.
        let distances = std::iter::successors(Some(0), |back| Some(back + 1 + back / 4));
        let compiled = distances
            .take_while(|back| *back < MAX_UNMAPPED_BYTES)
            .find_map(mapped);
        compiled.map_or(Some(body.start), |at| self.original(at as usize))
    }
}

impl CompiledFunction {
    /// The body that its instructions came from. A reporter stands for an allocator, but has none
    /// of that one's code.
    pub(crate) fn original_body(&self) -> Option<&Range<FileOffset>> {
        self.body
            .as_ref()
            .filter(|_| self.kind != FunctionKind::Reporter)
    }
}
