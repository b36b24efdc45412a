//! Trying a trampoline on a small guest, before any other's probes are trusted to one.

use std::cell::Cell;

use wasmheat_rewrite::heap::{self, Allocator, Convention, Parameter, Plan};
use wasmtime::{Engine, Extern, Instance, Memory, MemoryType, Store, ensure, format_err};

use super::{install, trampoline_targets};
use crate::engine::compiled::Compiled;
use crate::engine::internals::context::LinearMemory;
use crate::platform::{ADDRESS_BITS, WORD, WordCopier};

/// Calls an allocator twice, so that the second call shows what the hook returned to the first.
const FUNCTIONS: &str = r#"
    (func (param i64 i64) (result i64) (i64.add (local.get 0) (local.get 1)))
    (func (export "run")
        (drop (call 0 (i64.const 5) (i64.const 2)))
        (drop (call 0 (i64.const 7) (i64.const 3))))"#;

/// What a hook was given.
#[derive(Clone, Copy)]
struct Call {
    arguments: [u64; 4],
    memory: LinearMemory,
    /// Into the reporter, into `run`, and into Wasmtime's way in.
    return_addresses: [usize; 3],
}

thread_local!(static LAST_CALL: Cell<Option<Call>> = const { Cell::new(None) });

trampoline_targets! {
    /// # Safety
    ///
    /// Any arguments will do.
    unsafe fn echo(context: usize, frame: usize, a: u64, b: u64, c: u64, d: u64) -> u64 {
        LAST_CALL.set(Call::read(context, frame, [a, b, c, d]));
        1
    }
}

impl Call {
    fn read(context: usize, mut frame: usize, arguments: [u64; 4]) -> Option<Self> {
        let copier = WordCopier::new().ok()?;
        let mut return_addresses = [0; 3];
        for address in &mut return_addresses {
            *address = copier.word(frame.wrapping_add(WORD))? & ADDRESS_BITS;
            frame = copier.word(frame)?;
        }
        let memory = LinearMemory::of(context, |address| copier.word(address))?;
        Some(Self {
            arguments,
            memory,
            return_addresses,
        })
    }
}

/// Checks all that a hook relies on: its arguments, its instance's memory, and the frame pointers.
pub fn run(engine: &Engine) -> wasmtime::Result<()> {
    for is_imported in [false, true] {
        let import = if is_imported { r#"(import "" "")"# } else { "" };
        let wasm = wat::parse_str(format!(
            r#"(module (memory (export "memory") {import} 0) {FUNCTIONS})"#
        ))?;
        let allocator = Allocator {
            parameters: vec![Parameter::Block, Parameter::Size],
            convention: Convention::C,
            unit: 1,
            offset: 0,
            passes_its_block_on: false,
        };
        let plan = Plan {
            allocators: [(0, allocator)].into(),
            ..Plan::default()
        };
        let (rewritten, modules) = heap::instrument(&wasm, &[plan])?;
        let echo = |_| (echo as *const ()).expose_provenance();
        // SAFETY: `echo` takes any arguments. Should the calling convention have changed, the
        // values come out wrong, as the guest keeps none across its calls.
        let compiled =
            unsafe { install(&Compiled::new(engine, &rewritten.bytes)?, &modules, echo) }?;
        let text = compiled.addresses();
        let module = compiled.module().expect("the text is a module");

        let mut store = Store::new(engine, ());
        store.set_epoch_deadline(u64::MAX / 2);
        // It fails unless the engine meters fuel.
        let _ = store.set_fuel(u64::MAX);
        let imported = is_imported
            .then(|| Memory::new(&mut store, MemoryType::new(0, None)))
            .transpose()?;
        let instance = Instance::new(&mut store, &module, imported.map(Extern::from).as_slice())?;
        instance
            .get_typed_func::<(), ()>(&mut store, "run")?
            .call(&mut store, ())?;
        let call = LAST_CALL
            .take()
            .ok_or_else(|| format_err!("a hook was given no instance or no frame"))?;
        // The countdown that the first call was given, then the second's block, size and old block.
        ensure!(
            call.arguments == [1, 10, 3, 7],
            "its calling convention is not Cranelift's"
        );
        ensure!(
            call.return_addresses.iter().all(|it| text.contains(it)),
            "its code keeps no frame pointers"
        );
        let base = instance
            .get_memory(&mut store, "memory")
            .map(|it| it.data_ptr(&store).addr());
        ensure!(
            (Some(call.memory.base), call.memory.length) == (base, 0),
            "an instance's memory is in another place"
        );
    }
    Ok(())
}
