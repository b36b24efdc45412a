//! A test of the walker at every single instruction, where a timer would hit only some.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use wasmtime::{Config, Engine, Instance, Module, Store};

use wasmheat_core::raw::RawFrame;
use wasmheat_core::sync::lock;
use wasmheat_core::wasm::Wasm;

use super::Walker;
use crate::engine::compiled::Compiled;
use crate::engine::guests::{GuestTable, Guests};
use crate::engine::internals::{image, prologues};
use crate::platform::CheckedMemory;
use crate::platform::linux::images::HostImages;
use crate::platform::linux::{arch, thread_stack};

static STEPPER: Mutex<Option<Stepper>> = Mutex::new(None);

struct Stepper {
    walker: Walker,
    guests: GuestTable,
    stack: Range<usize>,
    anchor: usize,
    /// How many steps had a guest on their stack, lay in a jump to a handler, and had a marker.
    counts: [usize; 3],
}

extern "C" fn on_step(_signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    const TRAP_FLAG: i64 = 1 << 8;
    // SAFETY: The kernel passes a valid `siginfo_t` and `ucontext_t`.
    let (code, context) = unsafe {
        (
            (*info).si_code,
            &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext,
        )
    };
    if code == libc::SI_TKILL {
        context.gregs[libc::REG_EFL as usize] ^= TRAP_FLAG;
        return;
    }
    let Some(it) = &mut *lock(&STEPPER) else {
        return;
    };
    let interrupted = arch::interrupted_registers(context);
    let memory = &mut CheckedMemory::new(&it.stack, interrupted.sp);
    let registers =
        prologues::registers_to_walk(interrupted, &arch::general_registers(context), memory);
    let frames = (it.walker).walk(registers, &mut [it.anchor].into_iter(), &it.guests, memory);
    let has = |wanted: fn(&RawFrame) -> bool| usize::from(frames.iter().any(wanted));
    it.counts[0] += has(|frame| matches!(frame, RawFrame::Native(..)));
    it.counts[1] += usize::from(registers.pc != interrupted.pc);
    it.counts[2] += has(|frame| matches!(frame, RawFrame::Marker(_)));
}

/// Runs `work` with the processor's trap flag set.
#[inline(never)]
fn step_through(work: &mut dyn FnMut()) {
    // The flag is changed in a handler, so that no instruction here lacks an unwind rule.
    let toggle = || {
        // SAFETY: SIGTRAP has a handler.
        unsafe { libc::raise(libc::SIGTRAP) };
    };
    toggle();
    work();
    toggle();
}

#[test]
fn every_instruction_of_a_throw_has_a_whole_stack() {
    let text = r#"(module (tag $error) (func $throw (throw $error))
        (func (export "run") (block (try_table (catch $error 0) (call $throw)))))"#;
    let wasm = Wasm::from_bytes("throw.wat", text).unwrap();
    let engine =
        Engine::new(Config::new().wasm_features(wasmtime::WasmFeatures::EXCEPTIONS, true)).unwrap();
    let module = Module::from_binary(&engine, wasm.bytes()).unwrap();
    let mut store = Store::new(&engine, ());
    let instance = Instance::new(&mut store, &module, &[]).unwrap();
    let run = instance
        .get_typed_func::<(), ()>(&mut store, "run")
        .unwrap();
    // The first call also sets up the thread and the heap.
    run.call(&mut store, ()).unwrap();

    let guests = Guests::default();
    let compiled = Compiled::Module(module);
    guests.add(
        &compiled,
        &wasm,
        image::plain_code_map(&compiled, wasm.binary()),
    );
    let anchor = 0_u8;
    *lock(&STEPPER) = Some(Stepper {
        walker: Walker::new(Arc::new(HostImages::load()), 16),
        guests: guests.read().clone(),
        stack: thread_stack(),
        anchor: ptr::from_ref(std::hint::black_box(&anchor)).addr(),
        counts: [0; 3],
    });
    // SAFETY: All zeros is a valid `sigaction`, and `on_step` has the signature for SA_SIGINFO.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_step as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        assert_eq!(libc::sigaction(libc::SIGTRAP, &action, ptr::null_mut()), 0);
    }
    step_through(&mut || run.call(&mut store, ()).unwrap());

    let [in_guest, in_jump, marked] = lock(&STEPPER).take().unwrap().counts;
    assert!(in_guest > 100, "{in_guest}");
    assert_eq!((in_jump, marked), (2, 0));
}
