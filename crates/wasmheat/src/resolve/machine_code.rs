//! From machine code back to wasm instructions.
#![allow(unsafe_code)]

use object::{Object, ObjectSymbol, SymbolKind};
use wasmheat_symbols::FileOffset;

use crate::guest::{Guest, TextOffset};

/// What a piece of a guest's machine code is.
#[derive(Clone, Debug)]
pub(super) enum Place {
    Instruction(FileOffset),
    /// Wasmtime's glue between two components.
    Adapter,
    /// The way into this helper of the engine.
    Builtin(String),
    /// A way into or out of the guest.
    Trampoline,
}

/// The place of each of `offsets`, which ascend. The address map is read once, front to back.
pub(super) fn places(guest: &Guest, offsets: &[TextOffset]) -> Vec<Place> {
    let mut address_map = guest.compiled.address_map().peekable();
    let mut last_mapped = None;
    let mut builtins = None;
    let place = |offset: &TextOffset| {
        let Some(function) = guest.function_at(*offset) else {
            let builtins = builtins.get_or_insert_with(|| builtin_trampolines(guest));
            let builtin = builtins
                .iter()
                .find(|(text, _)| text.contains(&offset.0.into()));
            return builtin.map_or(Place::Trampoline, |(_, name)| Place::Builtin(name.clone()));
        };
        let Some(body) = &function.body else {
            return Place::Adapter;
        };
        while let Some((native, wasm)) = address_map.next_if(|(at, _)| *at <= offset.0 as usize) {
            // Spills and moves have no instruction of their own. They count as the one before.
            last_mapped = wasm.map(|wasm| (native, FileOffset(wasm))).or(last_mapped);
        }
        let in_function = last_mapped.filter(|(at, _)| *at >= function.text.start.0 as usize);
        Place::Instruction(in_function.map_or(body.start, |(_, wasm)| wasm))
    };
    offsets.iter().map(place).collect()
}

/// Empty if the engine was told to leave symbols out of its code.
fn builtin_trampolines(guest: &Guest) -> Vec<(std::ops::Range<u64>, String)> {
    let image = guest.compiled.image();
    // SAFETY: The range is the compiled object, which stays mapped, readable and unchanged for as
    // long as `guest` holds the module.
    let image =
        unsafe { std::slice::from_raw_parts(image.start, image.end.addr() - image.start.addr()) };
    let Ok(object) = object::read::elf::ElfFile64::<object::Endianness>::parse(image) else {
        return Vec::new();
    };
    let functions = object
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text);
    let builtins = functions.filter_map(|symbol| {
        let name = symbol.name().ok()?.strip_prefix("wasmtime_builtin_")?;
        Some((
            symbol.address()..symbol.address() + symbol.size(),
            name.to_owned(),
        ))
    });
    builtins.collect()
}
