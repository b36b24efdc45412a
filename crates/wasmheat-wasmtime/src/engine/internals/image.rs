//! Reading the ELF object that Wasmtime compiles to: its address map, and the names of its helpers.

use std::ops::Range;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, SymbolKind};
use wasmheat_core::code_map::{
    AddressEntry, AddressMap, BUILTIN_PREFIX, CodeMap, CompiledFunction, FunctionKind, TextOffset,
};
use wasmheat_profile::InstructionSet;
use wasmheat_wasm::{Binary, FileOffset};
use wasmtime::{Collector, Inlining, ModuleFunction};
use wasmtime_environ::obj::ELF_WASMTIME_ADDRMAP;
use wasmtime_environ::{iterate_address_map, lookup_file_pos};

use crate::engine::compiled::Compiled;

/// The helper that makes an object of the GC proposal, and collects garbage if that needs room.
pub(super) const GC_ALLOCATION: &str = "gc_alloc_raw";

/// The address map, as it lies in an image.
struct PackedAddressMap(Compiled, Range<usize>);

impl AddressMap for PackedAddressMap {
    fn wasm_offset(&self, offset: TextOffset) -> Option<u32> {
        lookup_file_pos(&self.0.image()[self.1.clone()], offset.0 as usize)?.file_offset()
    }

    fn entries(&self) -> Box<dyn Iterator<Item = AddressEntry> + '_> {
        let entries = iterate_address_map(&self.0.image()[self.1.clone()])
            .into_iter()
            .flatten();
        Box::new(entries.map(|(offset, wasm)| (TextOffset(offset), wasm.file_offset())))
    }
}

/// The map of code that is never looked into, as exact probes give wasm offsets themselves.
pub fn text_only(compiled: &Compiled) -> CodeMap {
    let instruction_set = match compiled.engine().is_pulley() {
        true => InstructionSet::PULLEY,
        false => InstructionSet::HOST,
    };
    CodeMap::new(compiled.clone(), instruction_set)
}

/// `kind` takes a core module and a function, and also gives the function of `original` that this
/// stands for. Wasmtime numbers its adapters after the modules of the file.
pub fn code_map(
    compiled: &Compiled,
    original: &Binary,
    kind: impl Fn(usize, u32) -> (FunctionKind, u32),
) -> CodeMap {
    let describe = |function: ModuleFunction| {
        let module = function.module.as_u32() as usize;
        let (kind, index) = match module < original.module_count() {
            true => kind(module, function.index.as_u32()),
            false => (FunctionKind::Adapter, 0),
        };
        CompiledFunction {
            text: TextOffset(function.offset as u32)
                ..TextOffset((function.offset + function.len) as u32),
            body: original.function_range(module, index),
            kind,
        }
    };
    let mut code = text_only(compiled);
    code.functions = compiled.functions().map(describe).collect();
    code.functions
        .sort_unstable_by_key(|function| function.text.start);
    let address_map = section(compiled, ELF_WASMTIME_ADDRMAP).unwrap_or_default();
    code.address_map = Box::new(PackedAddressMap(compiled.clone(), address_map));
    code.builtins = builtins(
        compiled,
        code.functions.last().map_or(0, |last| last.text.end.0),
    );
    name_garbage_collection(compiled, &mut code.builtins);
    code
}

/// The copying collector's code allocates by itself, and asks the engine only when the heap is full.
/// Reference counting asks for each object.
fn name_garbage_collection(compiled: &Compiled, builtins: &mut [(Range<TextOffset>, String)]) {
    let is_copying = match compiled.engine().get_collector() {
        Some(Collector::Copying) => true,
        // That is copying too, unless Wasmtime was built without it.
        Some(Collector::Auto) => builtins.iter().all(|(_, name)| name != "drop_gc_ref"),
        _ => false,
    };
    for (_, name) in builtins
        .iter_mut()
        .filter(|it| is_copying && it.1 == GC_ALLOCATION)
    {
        "garbage collection".clone_into(name);
    }
}

/// The map of code that was compiled from `wasm` as it is.
pub fn plain_code_map(compiled: &Compiled, wasm: &Binary) -> CodeMap {
    code_map(compiled, wasm, |_, index| (FunctionKind::Ordinary, index))
}

/// Whether the [`plain_code_map`] of this pair shows that one was compiled from the other.
///
/// An edit that changes the length of any function moves the offsets of all that follow it.
pub fn is_made_from(compiled: &Compiled, wasm: &Binary, code: &CodeMap) -> bool {
    let with_body = code.functions.iter().filter(|it| it.body.is_some()).count();
    let is_component = !matches!(compiled, Compiled::Module(_));
    let may_inline = compiled.engine().get_compiler_inlining() != Inlining::No;
    let mut functions = code.functions.iter().peekable();
    let lies_in_its_body = |(native, offset): AddressEntry| {
        while functions.next_if(|it| it.text.end <= native).is_some() {}
        let function = functions.peek().filter(|it| it.text.contains(&native));
        (function.and_then(|it| it.body.as_ref()).zip(offset))
            .is_none_or(|(body, offset)| (body.start..=body.end).contains(&FileOffset(offset)))
    };
    is_component == wasm.is_component()
        && with_body == wasm.function_count()
        && (is_component || with_body == code.functions.len())
        && (may_inline || code.address_map.entries().all(lies_in_its_body))
}

/// Stands in for the original of code that was compiled elsewhere, with the names that this holds.
pub fn outline(compiled: &Compiled) -> Result<(Binary, CodeMap), wasmheat_wasm::Error> {
    let functions = compiled.functions();
    let functions = functions.map(|it| (it.module.as_u32() as usize, it.index.as_u32(), it.name));
    let binary = Binary::outline(functions, !matches!(compiled, Compiled::Module(_)))?;
    let mut code = plain_code_map(compiled, &binary);
    code.address_map = Box::new(Vec::new());
    Ok((binary, code))
}

/// The trampolines to the engine's helpers, which follow the functions, from `start` on. Empty if the
/// engine was told to leave symbols out of its code.
pub(super) fn builtins(compiled: &Compiled, start: u32) -> Vec<(Range<TextOffset>, String)> {
    let object = object(compiled);
    let symbols = object.iter().flat_map(|object| object.symbols());
    let symbols =
        symbols.filter(|it| it.kind() == SymbolKind::Text && it.address() >= start.into());
    let builtins = symbols.filter_map(|symbol| {
        let name = symbol.name().ok()?.strip_prefix(BUILTIN_PREFIX)?;
        let [start, end] =
            [symbol.address(), symbol.address() + symbol.size()].map(|at| TextOffset(at as u32));
        Some((start..end, name.to_owned()))
    });
    builtins.collect()
}

/// Where a section lies in the image.
pub(super) fn section(compiled: &Compiled, name: &str) -> Option<Range<usize>> {
    let (start, length) = object(compiled)?.section_by_name(name)?.file_range()?;
    Some(start as usize..(start + length) as usize)
}

pub(super) fn has_symbols(compiled: &Compiled) -> bool {
    object(compiled).is_some_and(|it| {
        it.symbols()
            .any(|it| it.name_bytes().is_ok_and(|it| !it.is_empty()))
    })
}

fn object(compiled: &Compiled) -> Option<ElfFile64<'_, Endianness>> {
    ElfFile64::parse(compiled.image()).ok()
}
