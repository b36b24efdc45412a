//! From machine code back to wasm instructions.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use object::{Object, ObjectSymbol, SymbolKind};
use wasmheat_symbols::FileOffset;

use crate::guest::{Guest, Role, TextOffset};
use crate::guests::{GuestId, GuestTable};

/// What a piece of a guest's machine code is.
#[derive(Clone, Debug)]
pub(super) enum Place {
    Instruction(FileOffset),
    /// Wasmtime's glue between two components.
    Adapter,
    /// The way into this helper of the engine.
    Builtin(Arc<str>),
    /// A way into or out of the guest.
    Trampoline,
    /// Code that was added to record the heap.
    Probe,
}

type Builtins = Vec<(Range<u64>, Arc<str>)>;

#[derive(Default)]
pub(super) struct MachineCode {
    places: HashMap<(GuestId, TextOffset), Place, RandomState>,
    builtins: HashMap<GuestId, Builtins>,
}

impl MachineCode {
    pub fn place(&mut self, guests: &GuestTable, id: GuestId, offset: TextOffset) -> Place {
        let guest = guests.get(id);
        let find = || match guest.function_at(offset) {
            Some(function) if function.role == Role::Adapter => Place::Adapter,
            Some(function) => {
                (guest.instruction_at(function, offset)).map_or(Place::Probe, Place::Instruction)
            }
            None => (self.builtins.entry(id))
                .or_insert_with(|| builtin_trampolines(guest))
                .iter()
                .find(|(text, _)| text.contains(&offset.0.into()))
                .map_or(Place::Trampoline, |(_, name)| Place::Builtin(name.clone())),
        };
        self.places.entry((id, offset)).or_insert_with(find).clone()
    }
}

/// Empty if the engine was told to leave symbols out of its code.
fn builtin_trampolines(guest: &Guest) -> Builtins {
    let Some(object) = guest.compiled.object() else {
        return Vec::new();
    };
    let functions = object
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text);
    let builtins = functions.filter_map(|symbol| {
        let name = symbol.name().ok()?.strip_prefix("wasmtime_builtin_")?;
        let text = symbol.address()..symbol.address() + symbol.size();
        Some((text, name.into()))
    });
    builtins.collect()
}
