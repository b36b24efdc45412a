//! Compiled code that a profiler knows, and the wasm that each piece came from.

use std::ops::Range;

use wasmheat_rewrite::OffsetMap;
use wasmheat_symbols::FileOffset;
use wasmtime::{Inlining, ModuleFunction};
use wasmtime_environ::lookup_file_pos;
use wasmtime_environ::obj::ELF_WASMTIME_ADDRMAP;

use crate::compiled::Compiled;
use crate::heap::Probed;
use crate::language::Runtime;
use crate::settings::Settings;
use crate::{Error, Wasm};

/// How much of the address map is compared with the wasm, to catch a wrong pairing early.
const CHECKED_ADDRESSES: usize = 2000;
/// How far back an instruction is looked for. Beyond that, only the function is known.
const MAX_UNMAPPED_BYTES: u32 = 4096;

/// A position in a guest's machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct TextOffset(pub u32);

pub(crate) struct CompiledFunction {
    pub text: Range<TextOffset>,
    /// The original that it is, or stands for. `None` in code that has none.
    pub body: Option<Range<FileOffset>>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// Wasmtime's glue between two components.
    Adapter,
    /// A function that allocates, or its copy.
    Allocator,
    /// The heap probe that calls an allocator's copy.
    Reporter,
    /// Any other function of the heap's probes.
    Probe,
}

pub(crate) struct Guest {
    pub compiled: Compiled,
    pub wasm: Wasm,
    /// There if stacks are to be those of its language.
    pub runtime: Option<Runtime>,
    /// Empty without heap probes.
    pub heap: Probed,
    /// In the order of the machine code. What lies between them is trampolines.
    functions: Vec<CompiledFunction>,
    /// The way back from the code that was compiled, if that has heap probes.
    offsets: Option<OffsetMap>,
    /// Where in the image the map from machine code to wasm lies.
    address_map: Range<usize>,
}

impl Guest {
    /// Code that was compiled from `wasm` as it is.
    pub fn plain(compiled: Compiled, wasm: &Wasm) -> Result<Self, Error> {
        let guest = Self::unmapped(compiled, wasm).mapped(None, |_, index| (Role::Ordinary, index));
        if !guest.matches_its_wasm() {
            return Err(wasm.error("the compiled code was not made from it; compile `Wasm::bytes`"));
        }
        Ok(guest)
    }

    /// Code that is never looked into, as exact probes give offsets in the original themselves.
    pub fn unmapped(compiled: Compiled, wasm: &Wasm) -> Self {
        Self {
            compiled,
            wasm: wasm.clone(),
            runtime: None,
            heap: Probed::default(),
            functions: Vec::new(),
            offsets: None,
            address_map: 0..0,
        }
    }

    /// Finds the way from the machine code to the original, through `offsets` if it was rewritten.
    ///
    /// `role` takes a core module and a function, and also gives the function that it stands for.
    pub fn mapped(
        mut self,
        offsets: Option<OffsetMap>,
        role: impl Fn(usize, u32) -> (Role, u32),
    ) -> Self {
        let binary = &self.wasm.binary;
        let describe = |function: ModuleFunction| {
            let module = function.module.as_u32() as usize;
            let (role, original) = match module < binary.module_count() {
                true => role(module, function.index.as_u32()),
                false => (Role::Adapter, 0),
            };
            CompiledFunction {
                text: TextOffset(function.offset as u32)
                    ..TextOffset((function.offset + function.len) as u32),
                body: binary.function_range(module, original),
                role,
            }
        };
        self.functions = self.compiled.functions().map(describe).collect();
        (self.functions).sort_unstable_by_key(|function| function.text.start);
        self.address_map = (self.compiled.section(ELF_WASMTIME_ADDRMAP)).unwrap_or_default();
        self.offsets = offsets;
        self
    }

    /// Looks for a language of the guest's own, unless the settings ask for wasm stacks.
    pub fn with_language(mut self, settings: &Settings) -> Self {
        let text = |module: usize| {
            let functions = self.compiled.functions();
            let own = functions.filter(|function| function.module.as_u32() as usize == module);
            let (start, end) = own.fold((usize::MAX, 0), |(start, end), function| {
                (
                    start.min(function.offset),
                    end.max(function.offset + function.len),
                )
            });
            TextOffset(start as u32)..TextOffset(end as u32)
        };
        // A language's memory is found from the native stack, where Pulley has no frames.
        self.runtime = (!settings.native && !self.compiled.engine().is_pulley())
            .then(|| Runtime::of(&self.wasm, text))
            .flatten();
        self
    }

    pub fn functions(&self) -> &[CompiledFunction] {
        &self.functions
    }

    pub fn function_at(&self, offset: TextOffset) -> Option<&CompiledFunction> {
        let position = (self.functions).partition_point(|function| function.text.end <= offset);
        (self.functions.get(position)).filter(|function| function.text.contains(&offset))
    }

    /// The original instruction behind a byte of `function`. `None` in probes and adapters.
    pub fn instruction_at(
        &self,
        function: &CompiledFunction,
        offset: TextOffset,
    ) -> Option<FileOffset> {
        let body = (function.body.as_ref()).filter(|_| function.role != Role::Reporter)?;
        let map = &self.compiled.image()[self.address_map.clone()];
        // Spills and moves have no instruction of their own. They count as the one before.
        let mapped = |back: u32| {
            let at = (offset.0.checked_sub(back)).filter(|at| *at >= function.text.start.0)?;
            lookup_file_pos(map, at as usize)?.file_offset()
        };
        // Each lookup scans a block of the map, so the steps grow with the distance.
        let distances = std::iter::successors(Some(0), |back| Some(back + 1 + back / 4));
        match distances
            .take_while(|back| *back < MAX_UNMAPPED_BYTES)
            .find_map(mapped)
        {
            Some(compiled) => self.original(compiled as usize),
            None => Some(body.start),
        }
    }

    /// Whether this byte is part of the heap's probes.
    pub fn is_probe(&self, offset: TextOffset) -> bool {
        let function = self.offsets.as_ref().and_then(|_| self.function_at(offset));
        function
            .is_some_and(|it| it.role != Role::Adapter && self.instruction_at(it, offset).is_none())
    }

    /// From an offset in the wasm that was compiled. `None` in probes.
    pub fn original(&self, offset: usize) -> Option<FileOffset> {
        let original = self.offsets.as_ref().map(|map| map.original(offset));
        Some(FileOffset(original.unwrap_or(Some(offset))? as u32))
    }

    fn matches_its_wasm(&self) -> bool {
        let binary = &self.wasm.binary;
        let with_body = self
            .functions
            .iter()
            .filter(|each| each.body.is_some())
            .count();
        let is_component = matches!(self.compiled, Compiled::Component(_));
        let may_inline = self.compiled.engine().get_compiler_inlining() != Inlining::No;
        let lies_in_its_body = |(native, offset): (usize, Option<u32>)| {
            let function = self.function_at(TextOffset(native as u32));
            match function
                .and_then(|function| function.body.as_ref())
                .zip(offset)
            {
                Some((body, offset)) => {
                    may_inline || (body.start..=body.end).contains(&FileOffset(offset))
                }
                None => true,
            }
        };
        is_component == binary.is_component()
            && with_body == binary.function_count()
            && (is_component || with_body == self.functions.len())
            && (self.compiled.address_map().take(CHECKED_ADDRESSES)).all(lies_in_its_body)
    }
}
