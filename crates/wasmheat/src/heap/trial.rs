//! Finding out whether an engine can run heap probes, before any guest's are trusted to.
#![allow(unsafe_code)]

use wasmheat_rewrite::heap::{self, Allocator, Convention, Parameter, Plan};
use wasmtime::{Engine, Inlining, Instance, Store, bail};

use super::gates::{self, gate_functions};
use crate::Error;
use crate::compiled::Compiled;

/// Calls an allocator twice, so that the second call shows what the hook returned to the first.
const MODULE: &str = r#"(module (memory 0)
    (func (param i64 i64) (result i64) (i64.add (local.get 0) (local.get 1)))
    (func (export "run")
        (drop (call 0 (i64.const 5) (i64.const 2)))
        (drop (call 0 (i64.const 7) (i64.const 3)))))"#;

thread_local!(static SEEN: std::cell::Cell<[u64; 4]> = const { std::cell::Cell::new([0; 4]) });

gate_functions! {
    /// # Safety
    ///
    /// Any arguments will do.
    unsafe fn echo(_context: usize, _frame: usize, a: u64, b: u64, c: u64, d: u64) -> u64 {
        SEEN.set([a, b, c, d]);
        1
    }
}

pub(super) fn check_engine(engine: &Engine) -> Result<(), Error> {
    let refuse = |reason: &str| Err(Error::Settings(format!("heap profiles need {reason}")));
    if !gates::ARE_AVAILABLE || engine.is_pulley() {
        return refuse("compiled code, on x86-64 or aarch64");
    }
    if engine.get_compiler_inlining() != Inlining::No {
        return refuse("an engine that does not inline");
    }
    if engine.get_guest_debug() {
        return refuse("an engine without guest debugging");
    }
    run(engine).or_else(|cause| refuse(&format!("probes that fail on this engine: {cause:#}")))
}

fn run(engine: &Engine) -> wasmtime::Result<()> {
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
    let (rewritten, modules) = heap::instrument(&wat::parse_str(MODULE)?, &[plan])?;
    let compiled = Compiled::new(engine, &rewritten.bytes, false)?;
    let echo = |_| (echo as *const ()).expose_provenance();
    let Compiled::Module(module) = gates::install(&compiled, &modules, echo)? else {
        bail!("a module became a component");
    };
    let mut store = Store::new(engine, ());
    store.set_epoch_deadline(u64::MAX / 2);
    if engine.get_consume_fuel() {
        store.set_fuel(u64::MAX)?;
    }
    let run =
        Instance::new(&mut store, &module, &[])?.get_typed_func::<(), ()>(&mut store, "run")?;
    run.call(&mut store, ())?;
    // The countdown that the first call was given, then the second call's block, size and old block.
    if SEEN.take() != [1, 10, 3, 7] {
        bail!("its calling convention is not Cranelift's");
    }
    Ok(())
}
