//! The compiled code that a profiler knows, and the wasm that each piece came from.

use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use wasmheat_symbols::FileOffset;
use wasmtime::component::Component;
use wasmtime::{Engine, Inlining, Module, ModuleFunction};

use crate::{Error, Wasm};

/// How much of the address map is compared with the wasm, to catch a wrong pairing early.
const CHECKED_ADDRESSES: usize = 2000;

/// The position of a [`Guest`] in the order of registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct GuestId(pub u32);

/// A position in a guest's machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct TextOffset(pub u32);

/// Holding it keeps the machine code mapped, so no other code can take its addresses.
#[derive(Clone)]
pub(crate) enum Compiled {
    Module(Module),
    Component(Component),
}

impl Compiled {
    pub fn new(engine: &Engine, bytes: &[u8], is_component: bool) -> wasmtime::Result<Self> {
        match is_component {
            true => Component::from_binary(engine, bytes).map(Self::Component),
            false => Module::from_binary(engine, bytes).map(Self::Module),
        }
    }

    pub fn text(&self) -> &[u8] {
        match self {
            Self::Module(module) => module.text(),
            Self::Component(component) => component.text(),
        }
    }

    /// The whole ELF object, which holds the text.
    pub fn image(&self) -> Range<*const u8> {
        match self {
            Self::Module(module) => module.image_range(),
            Self::Component(component) => component.image_range(),
        }
    }

    /// Where each stretch of machine code starts, and the instruction that it came from.
    pub fn address_map(&self) -> Box<dyn Iterator<Item = (usize, Option<u32>)> + '_> {
        match self {
            Self::Module(module) => Box::new(module.address_map().into_iter().flatten()),
            Self::Component(component) => Box::new(component.address_map().into_iter().flatten()),
        }
    }

    pub fn engine(&self) -> &Engine {
        match self {
            Self::Module(module) => module.engine(),
            Self::Component(component) => component.engine(),
        }
    }

    pub fn functions(&self) -> Box<dyn Iterator<Item = ModuleFunction> + '_> {
        match self {
            Self::Module(module) => Box::new(module.functions()),
            Self::Component(component) => Box::new(component.functions()),
        }
    }
}

pub(crate) struct CompiledFunction {
    pub text: Range<TextOffset>,
    /// `None` in the adapters that Wasmtime generates between components.
    pub body: Option<Range<FileOffset>>,
}

pub(crate) struct Guest {
    pub compiled: Compiled,
    pub wasm: Wasm,
    /// In the order of the machine code. What lies between them is trampolines.
    functions: Vec<CompiledFunction>,
}

impl Guest {
    pub fn new(compiled: Compiled, wasm: &Wasm) -> Result<Self, Error> {
        let mut functions: Vec<_> = (compiled.functions())
            .map(|function| CompiledFunction {
                text: TextOffset(function.offset as u32)
                    ..TextOffset((function.offset + function.len) as u32),
                body: (wasm.binary)
                    .function_range(function.module.as_u32() as usize, function.index.as_u32()),
            })
            .collect();
        functions.sort_unstable_by_key(|function| function.text.start);
        let guest = Self {
            compiled,
            wasm: wasm.clone(),
            functions,
        };
        if !guest.matches_its_wasm() {
            return Err(wasm.error("the compiled code was not made from it; compile `Wasm::bytes`"));
        }
        Ok(guest)
    }

    /// A guest whose probes give offsets in the original themselves.
    pub fn rewritten(compiled: Compiled, wasm: &Wasm) -> Self {
        Self {
            compiled,
            wasm: wasm.clone(),
            functions: Vec::new(),
        }
    }

    pub fn function_at(&self, offset: TextOffset) -> Option<&CompiledFunction> {
        let position = (self.functions).partition_point(|function| function.text.end <= offset);
        (self.functions.get(position)).filter(|function| function.text.contains(&offset))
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

/// Every guest of one profiler.
#[derive(Default)]
pub(crate) struct Guests(RwLock<GuestTable>);

#[derive(Clone, Default)]
pub(crate) struct GuestTable {
    by_id: Vec<Arc<Guest>>,
    /// Where each guest's machine code lies, in ascending order.
    by_address: Vec<(Range<usize>, GuestId)>,
}

impl Guests {
    /// Adds a guest. Adding the same compiled code again only replaces its symbols.
    pub fn add(&self, guest: Guest) -> GuestId {
        let text = guest.compiled.text().as_ptr_range();
        let text = text.start.addr()..text.end.addr();
        let mut table = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let found = (table.by_address).binary_search_by_key(&text.start, |(known, _)| known.start);
        if let Ok(position) = found
            && !text.is_empty()
        {
            let id = table.by_address[position].1;
            table.by_id[id.0 as usize] = Arc::new(guest);
            return id;
        }
        let id = GuestId(table.by_id.len() as u32);
        table.by_id.push(Arc::new(guest));
        if let Err(position) = found
            && !text.is_empty()
        {
            table.by_address.insert(position, (text, id));
        }
        id
    }

    pub fn read(&self) -> RwLockReadGuard<'_, GuestTable> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Never waits, so a signal handler may call it.
    #[cfg(signal_sampler)]
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, GuestTable>> {
        self.0.try_read().ok()
    }
}

impl GuestTable {
    pub fn get(&self, id: GuestId) -> &Guest {
        &self.by_id[id.0 as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &Guest> {
        self.by_id.iter().map(Arc::as_ref)
    }

    /// The guest whose machine code holds `address`, and the addresses of all that code.
    pub fn at(&self, address: usize) -> Option<(GuestId, Range<usize>)> {
        let position = (self.by_address).partition_point(|(text, _)| text.end <= address);
        let (text, id) = self.by_address.get(position)?;
        text.contains(&address).then(|| (*id, text.clone()))
    }
}
