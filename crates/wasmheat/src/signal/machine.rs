//! Finding a running guest's memory and globals from its registers and stack.
//!
//! Compiled code keeps its instance's context in no fixed place, but always somewhere near. So
//! each word there is tried, and all that it points to is checked before it is believed.
#![allow(unsafe_code)]

use wasmheat_symbols::languages::Machine;
use wasmtime_environ::{HostPtr, PtrSize, VMCONTEXT_MAGIC};

use super::kernel::copy_words;
use super::unwind::Memory;
use crate::instance::LinearMemory;
use crate::language::Runtime;
use crate::stores::StorePlace;

const WORD: usize = size_of::<usize>();
/// The host's first frame saves the guest's registers.
const WORDS_BELOW: usize = 32;
const WORDS_ABOVE: usize = 480;
/// Frames can hold what an earlier instance left there, so the one that is found most often counts.
const MAX_CANDIDATES: usize = 4;
const MAX_STACK_BYTES: usize = 1 << 30;
const CONTEXT_ALIGNMENT: usize = 16;
const WASM_PAGE: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Finder {
    /// The context that was found last. It is only compared, until it has been checked again.
    last: usize,
}

/// Where to look.
pub(super) struct Place<'a> {
    /// Empty unless the guest's own code was interrupted.
    pub registers: &'a [usize],
    /// The stack pointer of the innermost guest frame.
    pub stack: usize,
    /// The store that is observed. A context of any other is stale, or forged by the guest.
    pub store: StorePlace,
}

impl Finder {
    /// It neither allocates nor locks.
    ///
    /// # Safety
    ///
    /// `place` must be on this thread, and its guest must not run on while the result is in use.
    pub unsafe fn find<'m>(
        &mut self,
        place: &Place<'_>,
        runtime: &Runtime,
        memory: &mut Memory,
    ) -> Option<Machine<'m>> {
        // SAFETY: The caller vouches for the guest.
        let check =
            |context, memory: &mut Memory| unsafe { check(context, place, runtime, memory) };
        let known = place.registers.contains(&self.last).then_some(self.last);
        for context in known.into_iter().chain(place.registers.iter().copied()) {
            if let Some((_, machine)) = check(context, memory) {
                self.last = context;
                return Some(machine);
            }
        }

        let mut words = [0; WORDS_BELOW + WORDS_ABOVE];
        let start = place.stack.wrapping_sub(WORDS_BELOW * WORD);
        for (position, word) in words.iter_mut().enumerate() {
            let value = memory.word(start.wrapping_add(position * WORD));
            *word = value
                .filter(|it| it.abs_diff(place.stack) > WORDS_ABOVE * WORD)
                .unwrap_or(0);
        }
        words.sort_unstable();
        let mut found: [Option<(usize, usize, Machine<'m>)>; MAX_CANDIDATES] = [None; _];
        for same in words.chunk_by(|a, b| a == b) {
            let Some((id, machine)) = check(same[0], memory) else {
                continue;
            };
            let mut slots = found.iter_mut();
            if let Some(slot) = slots.find(|slot| slot.is_none_or(|(known, ..)| known == id)) {
                slot.get_or_insert((id, 0, machine)).1 += same.len();
            }
        }
        let likeliest = found
            .into_iter()
            .flatten()
            .max_by_key(|(_, count, _)| *count);
        likeliest.map(|(.., machine)| machine)
    }
}

/// The id of the memory and the machine, if `context` is that of an instance with this runtime.
///
/// # Safety
///
/// As for [`Finder::find`].
unsafe fn check<'m>(
    context: usize,
    place: &Place<'_>,
    runtime: &Runtime,
    memory: &mut Memory,
) -> Option<(usize, Machine<'m>)> {
    // Most words are 32-bit integers, and each that is looked at costs a system call. The host's
    // heap is only that low if its code is too.
    if !context.is_multiple_of(CONTEXT_ALIGNMENT)
        || context < (check as *const ()).addr().min(1 << 32)
    {
        return None;
    }
    // A stale word can point into memory that another thread is just unmapping.
    let mut start = [0; 2];
    match copy_words(context, &mut start) {
        Some(was_copied) => was_copied.then_some(())?,
        None => start = [memory.word(context)?, memory.word(context + WORD)?],
    }
    let store = *start.get(usize::from(HostPtr.vmctx_store_context()) / WORD)?;
    (start[0] as u32 == VMCONTEXT_MAGIC && place.store.holds(store)).then_some(())?;
    let mut read = |address: usize| memory.word(address);
    let entry = read(store.wrapping_add(HostPtr.vm_store_context().last_wasm_entry_fp().into()))?;
    (entry.checked_sub(place.stack)? < MAX_STACK_BYTES).then_some(())?;
    let linear = LinearMemory::of(context, &mut read)?;
    let LinearMemory { id, base, length } = linear;
    (length.is_multiple_of(WASM_PAGE) && (1..=1 << 32).contains(&length)).then_some(())?;
    read(base)?;
    read(base.checked_add(length - WORD)?)?;
    // SAFETY: The context has its magic number, and its store is the one that is observed. So
    // this is one of that store's memories, unless a dropped instance's context has survived and
    // its store's address has been used again. Even then, both ends were readable a moment ago.
    // The guest stands still.
    let bytes = unsafe { linear.bytes() };
    runtime.language.owns(bytes).then_some(())?;
    let globals = match &runtime.globals {
        Some((offsets, _)) => offsets.read(&linear, read)?,
        None => [0; 2],
    };
    let machine = Machine {
        memory: bytes,
        globals,
    };
    Some((id, machine))
}
