//! Finding the state of a running guest's language: its memory, and the root of its stack.
//!
//! Compiled code keeps its instance's context in no fixed place, but always somewhere near: in a
//! register, or on the stack. Those words are only ever compared with the contexts that the store
//! lists as live, and never followed.
#![allow(unsafe_code)]

use wasmheat_core::language_stack::{LanguageUnwinder, WasmStack};
use wasmheat_core::raw::RawFrame;
use wasmheat_symbols::languages::{Machine, Trigger};

use super::locals::Locals;
pub use super::locals::StoppedThread;
use crate::engine::guests::GuestTable;
use crate::engine::internals::context::LinearMemory;
use crate::engine::internals::instances::{LiveInstances, StoreAddress};
use crate::engine::runtime::{LanguageRuntime, RootPlace};
use crate::platform::{CheckedMemory, WORD, callee_saved_registers};

/// The host's first frame saves the guest's registers.
const WORDS_BELOW: usize = 64;
const WORDS_ABOVE: usize = 480;
/// Frames can hold what another instance left there, so the memory that is found most often counts.
const MAX_CANDIDATES: usize = 4;

/// The stack as the language of its innermost guest that has one sees it. It neither allocates nor
/// locks.
#[inline]
pub fn with_language<'a>(
    frames: &'a [RawFrame],
    guests: &'a GuestTable,
    trigger: Trigger,
    max_depth: usize,
) -> Option<(WasmStack<'a>, &'a LanguageRuntime)> {
    frames.iter().find_map(|frame| {
        let guest = frame.guest()?;
        let (runtime, code) = (guests.runtime(guest)?, guests.code(guest));
        // A trampoline also runs while a component is instantiated, before its language has started.
        let in_function = match *frame {
            RawFrame::Native(_, at) => code.function_at(at)?.body.as_ref().map(|body| body.start),
            RawFrame::Wasm(_, at) => Some(at),
            _ => None,
        };
        if let RootPlace::Argument { body, .. } = &runtime.root
            && !body.contains(&in_function?)
        {
            return None;
        }
        let language = &*runtime.language;
        Some((
            WasmStack {
                frames,
                guest,
                code,
                language,
                trigger,
                max_depth,
            },
            runtime,
        ))
    })
}

/// Gives the stack of the guest that has called us the frames of its language, if it has one.
pub fn at_exit(
    frames: Vec<RawFrame>,
    store: StoreAddress,
    guests: &GuestTable,
    max_depth: usize,
) -> Vec<RawFrame> {
    let Some((stack, runtime)) = with_language(&frames, guests, Trigger::Sample, max_depth) else {
        return frames;
    };
    let (memory, registers) = (&mut CheckedMemory::default(), callee_saved_registers());
    let machine = runtime
        .instances
        .exit_frame(store, memory)
        .and_then(|record| {
            // SAFETY: The guest is waiting for this call to return, on this thread.
            unsafe {
                find_machine(
                    runtime,
                    store,
                    &StoppedThread::in_call(record, &registers),
                    memory,
                )
            }
        });
    let mut unwinder = LanguageUnwinder::default();
    unwinder.read(&stack, machine);
    unwinder.frames
}

/// The state of the instance of `store` that `thread` is running. It neither allocates nor locks.
///
/// # Safety
///
/// `thread` must be the calling one, and its guest must not run on while the result is in use.
pub unsafe fn find_machine<'m>(
    runtime: &LanguageRuntime,
    store: StoreAddress,
    thread: &StoppedThread<'_>,
    memory: &mut CheckedMemory,
) -> Option<Machine<'m>> {
    let instances = runtime
        .instances
        .of_running(store, thread.guest.sp, memory)?;
    let mut words = [0; WORDS_BELOW + WORDS_ABOVE];
    let vote = |words: &mut [usize], memory: &mut CheckedMemory| {
        likeliest(&instances, words, memory, |linear, memory| {
            let last_word = (linear.base + linear.length).wrapping_sub(WORD);
            if runtime.memory_may_move {
                memory.word(linear.base).and(memory.word(last_word))?;
            }
            // SAFETY: The memory is that of a live instance, and is not being moved. The caller
            // vouches that its guest stands still.
            unsafe { machine(runtime, linear, thread, |address| memory.word(address)) }
        })
    };
    // The registers are the guest's only while its own code runs.
    if thread.sp == thread.guest.sp {
        let registers = &mut words[..thread.registers.len()];
        registers.copy_from_slice(thread.registers);
        if let Some(machine) = vote(registers, memory) {
            return Some(machine);
        }
    }
    let start = thread.guest.sp.wrapping_sub(WORDS_BELOW * WORD);
    for (position, word) in words.iter_mut().enumerate() {
        *word = memory
            .word(start.wrapping_add(position * WORD))
            .unwrap_or(0);
    }
    vote(&mut words, memory)
}

/// The state of the guest that has `linear` as its memory. `None` if that is not the language's.
///
/// # Safety
///
/// The memory must be live, and its guest must not run while the result is in use.
#[inline]
pub unsafe fn machine<'m>(
    runtime: &LanguageRuntime,
    linear: &LinearMemory,
    thread: &StoppedThread<'_>,
    read: impl FnMut(usize) -> Option<usize>,
) -> Option<Machine<'m>> {
    // SAFETY: The caller vouches for it.
    let memory = unsafe { linear.bytes() };
    runtime.language.owns(memory).then_some(())?;
    let roots = match &runtime.root {
        RootPlace::Memory => [0; 2],
        RootPlace::Globals(offsets, _) => offsets.read(linear, read)?,
        RootPlace::Argument {
            function,
            text,
            cursors,
            ..
        } => {
            let mut locals = Locals::of(function, text, thread, read)?;
            let root = locals.find(|value| runtime.language.is_root(memory, *value))?;
            let cursor = runtime.language.cursor(memory, root);
            let cursor = cursor.and_then(|it| cursors.choose(&it, locals.by_place(&it.range)));
            [root, cursor.unwrap_or(0)].map(u64::from)
        }
    };
    Some(Machine { memory, roots })
}

/// Of the memories that `accept` takes, the one whose instances are most often among `words`.
fn likeliest<T: Copy>(
    instances: &LiveInstances<'_>,
    words: &mut [usize],
    memory: &mut CheckedMemory,
    mut accept: impl FnMut(&LinearMemory, &mut CheckedMemory) -> Option<T>,
) -> Option<T> {
    words.sort_unstable();
    let mut candidates: [Option<(usize, usize, T)>; MAX_CANDIDATES] = [None; _];
    for position in 0..instances.count {
        let context = instances.context(position, memory)?;
        let same = &words[words.partition_point(|word| *word < context)..];
        if let votes @ 1.. = same.partition_point(|word| *word == context)
            && let Some(linear) = instances.memory_of(context, memory)
            && let Some(slot) = candidates
                .iter_mut()
                .find(|it| it.is_none_or(|(id, ..)| id == linear.id))
        {
            *slot = match *slot {
                Some((id, earlier, value)) => Some((id, earlier + votes, value)),
                None => accept(&linear, memory).map(|value| (linear.id, votes, value)),
            };
        }
    }
    let winner = candidates
        .into_iter()
        .flatten()
        .max_by_key(|(_, votes, _)| *votes);
    winner.map(|(.., value)| value)
}

#[cfg(all(test, feature = "cranelift"))]
mod tests {
    use wasmtime::{Caller, Engine, Func, Instance, Module, Store};

    use super::*;
    use crate::engine::internals::self_check;

    /// A copy of a live context has all that a freed one keeps when a new store takes its store's
    /// address: the magic number, the way to the running store, and a way to a memory.
    #[test]
    fn only_a_context_that_the_store_lists_is_trusted() {
        let engine = Engine::default();
        let list = self_check::instance_list(&engine).unwrap();
        let check = move |caller: Caller<'_, ()>| {
            let (store, memory) = (
                StoreAddress::of(caller.engine()),
                &mut CheckedMemory::default(),
            );
            let sp = list.exit_frame(store, memory).unwrap();
            let instances = list.of_running(store, sp, memory).unwrap();
            let live = instances.context(instances.count - 1, memory).unwrap();
            let copy = Vec::from_iter((0..12).map(|it| memory.word(live + it * WORD).unwrap()));
            let stale = copy.as_ptr().addr();
            let through_stale = LinearMemory::of(stale, |address| memory.word(address));
            assert_eq!(through_stale.unwrap().length, 3 << 16);

            let mut found = |words: &mut [usize]| {
                likeliest(&instances, words, memory, |linear, _| Some(linear.length))
            };
            assert_eq!(found(&mut [stale; 4]), None);
            assert_eq!(found(&mut [stale, live, stale]), Some(3 << 16));
            true as u32
        };
        let text = r#"(module (import "" "" (func $check (result i32))) (memory 3)
          (func (export "run") (result i32) (call $check)))"#;
        let module = Module::new(&engine, wat::parse_str(text).unwrap()).unwrap();
        let mut store = Store::new(&engine, ());
        let imports = [Func::wrap(&mut store, check).into()];
        let instance = Instance::new(&mut store, &module, &imports).unwrap();
        let run = instance.get_typed_func::<(), u32>(&mut store, "run");
        assert_eq!(run.unwrap().call(&mut store, ()).unwrap(), 1);

        let (address, on_this_stack) = (StoreAddress::of(store.engine()), (&raw const text).addr());
        let memory = &mut CheckedMemory::default();
        assert!(list.of_running(address, on_this_stack, memory).is_none());
    }
}
