//! Reading an instance the way its compiled code does, from its `VMContext`.
//!
//! Wasmtime's API reaches neither the memories inside a component nor anything from a signal
//! handler. The offsets come from the crate that its compiler takes them from.
#![allow(unsafe_code)]

use std::ptr;

use wasmheat_wasm::CoreModule;
use wasmtime_environ::{
    DefinedGlobalIndex, HostPtr, OwnedMemoryIndex, PtrSize, VMOffsets, VMOffsetsFields,
};

/// Where a context points to the definition of its first memory. Imported or not, that memory's
/// entry comes first, and starts with the pointer.
#[inline]
pub(super) fn first_memory(context: usize) -> usize {
    context.wrapping_add(HostPtr.vmctx_dynamic_data_start() as usize)
}

/// The first linear memory of an instance, at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinearMemory {
    /// The address of its definition, which is the same for all instances that share it.
    pub id: usize,
    pub base: usize,
    pub length: usize,
}

impl LinearMemory {
    /// `read` gives the word at an address. An instance with no memory yields nonsense.
    #[inline]
    pub fn of(context: usize, mut read: impl FnMut(usize) -> Option<usize>) -> Option<Self> {
        let id = read(first_memory(context))?;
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
pub unsafe fn word(address: usize) -> usize {
    // SAFETY: The caller vouches for the address. The read is volatile, as Rust owns none of it.
    unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() }
}

/// Where the instances of one core module keep two of their globals.
#[derive(Clone, Copy, Debug)]
pub struct GlobalOffsets {
    /// Of the definition of its memory, from the start of its context.
    memory: usize,
    globals: [usize; 2],
}

impl GlobalOffsets {
    /// `None` unless the module defines those globals and one memory, and imports no others.
    pub fn of(module: &CoreModule, indices: [u32; 2]) -> Option<Self> {
        let fields = VMOffsetsFields {
            ptr: HostPtr,
            num_imported_functions: module.imports.len() as u32,
            num_imported_tables: 0,
            num_imported_memories: 0,
            num_imported_globals: 0,
            num_imported_tags: 0,
            num_defined_tables: module.tables.len() as u32,
            num_defined_memories: 1,
            num_owned_memories: 1,
            num_defined_globals: module.globals.len() as u32,
            // These come after the globals.
            num_defined_tags: 0,
            num_escaped_funcs: 0,
            num_runtime_data: 0,
            has_startup_func: false,
        };
        let fits = !module.has_other_imports
            && matches!(module.memories[..], [memory] if !memory.shared)
            && indices
                .iter()
                .all(|index| *index < fields.num_defined_globals);
        fits.then(|| {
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

/// Checks that two globals of a small instance are where [`GlobalOffsets`] says. No setting changes
/// that, so it has an engine of its own, and takes nothing from the host's pool of instances.
#[cfg(feature = "cranelift")]
pub(super) fn trial() -> wasmtime::Result<()> {
    use wasmtime::{Config, Engine, Func, Instance, Module, Store};
    const MARKS: [u64; 2] = [0x6865_0001, 0x6865_0002];
    let [first, second] = MARKS;
    let binary = wasmheat_wasm::Binary::parse(wat::parse_str(format!(
        r#"(module (import "" "" (func)) (table 0 funcref) (memory 0) (func (export "own"))
            (global (mut i64) (i64.const {first})) (global (mut i32) (i32.const 0))
            (global (mut i64) (i64.const {second})))"#
    ))?)?;
    let engine = &Engine::new(
        Config::new()
            .memory_reservation(0)
            .memory_reservation_for_growth(0),
    )?;
    let mut store = Store::new(engine, ());
    let import = Func::wrap(&mut store, || {});
    let instance = Instance::new(
        &mut store,
        &Module::from_binary(engine, binary.bytes())?,
        &[import.into()],
    )?;
    let function = instance.get_typed_func::<(), ()>(&mut store, "own")?;
    let reference = function.func().to_raw(&mut store).expose_provenance();
    let copier = crate::platform::WordCopier::new()?;
    let read = |address| copier.word(address);
    let globals = || {
        let context = read(reference + usize::from(HostPtr.vm_func_ref().vmctx()))?;
        GlobalOffsets::of(&binary.modules()[0], [0, 2])?
            .read(&LinearMemory::of(context, read)?, read)
    };
    wasmtime::ensure!(globals() == Some(MARKS), "they are in another place");
    Ok(())
}
