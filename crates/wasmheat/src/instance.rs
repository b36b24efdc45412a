//! Reading an instance the way its compiled code does, from its `VMContext`.
//!
//! Wasmtime's API reaches neither the memories inside a component nor anything from a signal
//! handler. The offsets come from the crate that its compiler takes them from.
#![allow(unsafe_code)]

use std::ptr;

use wasmtime_environ::wasmparser::{Parser, Payload, TypeRef};
use wasmtime_environ::{
    DefinedGlobalIndex, HostPtr, OwnedMemoryIndex, PtrSize, VMOffsets, VMOffsetsFields,
};

use crate::Wasm;

/// The first linear memory of an instance, at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LinearMemory {
    /// The address of its definition, which is the same for all instances that share it.
    pub id: usize,
    pub base: usize,
    pub length: usize,
}

impl LinearMemory {
    /// `read` gives the word at an address. An instance with no memory yields nonsense.
    #[inline]
    pub fn of(context: usize, mut read: impl FnMut(usize) -> Option<usize>) -> Option<Self> {
        // Imported or not, the first memory's entry comes first, and starts with this pointer.
        let id = read(context.wrapping_add(HostPtr.vmctx_dynamic_data_start() as usize))?;
        let fields = HostPtr.vm_memory_definition();
        Some(Self {
            id,
            base: read(id.wrapping_add(fields.base().into()))?,
            length: read(id.wrapping_add(fields.current_length().into()))?,
        })
    }

    /// # Safety
    ///
    /// The memory must stay mapped, and its guest must not run, while the result is in use.
    #[inline]
    pub unsafe fn bytes<'m>(&self) -> &'m [u8] {
        // SAFETY: The caller vouches for it. Wasmtime's base is never null.
        unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(self.base), self.length) }
    }
}

/// The word at `address`.
///
/// # Safety
///
/// It must be aligned and readable.
#[inline]
pub(crate) unsafe fn word(address: usize) -> usize {
    // SAFETY: The caller vouches for the address. The read is volatile, as Rust owns none of it.
    unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}

/// Where the instances of one core module keep two of their globals.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GlobalOffsets {
    /// Of the definition of its memory, from the start of its context.
    memory: usize,
    globals: [usize; 2],
}

impl GlobalOffsets {
    /// `None` unless the module defines those globals and one memory, and imports no others.
    pub fn of(wasm: &Wasm, module: usize, indices: [u32; 2]) -> Option<Self> {
        let range = wasm.binary.module_bytes(module)?;
        let mut fields = VMOffsetsFields {
            ptr: HostPtr,
            num_imported_functions: 0,
            num_imported_tables: 0,
            num_imported_memories: 0,
            num_imported_globals: 0,
            num_imported_tags: 0,
            num_defined_tables: 0,
            num_defined_memories: 1,
            num_owned_memories: 1,
            num_defined_globals: 0,
            // These come after the globals.
            num_defined_tags: 0,
            num_escaped_funcs: 0,
            num_runtime_data: 0,
            has_startup_func: false,
        };
        let mut has_one_memory = false;
        for payload in Parser::new(0).parse_all(range) {
            match payload.ok()? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        matches!(import.ok()?.ty, TypeRef::Func(_)).then_some(())?;
                        fields.num_imported_functions += 1;
                    }
                }
                Payload::TableSection(tables) => fields.num_defined_tables = tables.count(),
                Payload::MemorySection(memories) => {
                    let is_one = memories.count() == 1;
                    has_one_memory = is_one && !memories.into_iter().next()?.ok()?.shared;
                }
                Payload::GlobalSection(globals) => fields.num_defined_globals = globals.count(),
                Payload::CodeSectionStart { .. } => break,
                _ => {}
            }
        }
        let has_globals = indices
            .iter()
            .all(|index| *index < fields.num_defined_globals);
        (has_one_memory && has_globals).then(|| {
            let offsets = VMOffsets::from(fields);
            let global =
                |index| offsets.vmctx_vmglobal_definition(DefinedGlobalIndex::from_u32(index));
            Self {
                memory: offsets.vmctx_vmmemory_definition(OwnedMemoryIndex::from_u32(0)) as usize,
                globals: indices.map(|index| global(index) as usize),
            }
        })
    }

    /// The globals of the instance that has defined `memory`.
    #[inline]
    pub fn read(
        &self,
        memory: &LinearMemory,
        mut read: impl FnMut(usize) -> Option<usize>,
    ) -> Option<[u64; 2]> {
        let context = memory.id.wrapping_sub(self.memory);
        let [first, second] = self
            .globals
            .map(|offset| read(context.wrapping_add(offset)));
        Some([first? as u64, second? as u64])
    }
}
