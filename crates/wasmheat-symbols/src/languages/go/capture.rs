//! Picking out the stacks that a sample of Go needs.

use std::ops::Range;

use crate::image::Read;
use crate::languages::{Machine, Piece};

/// What lies beyond this much of a goroutine's stack shows as truncated.
const MAX_STACK_BYTES: u64 = 192 << 10;
/// The system stack has no bounds while the runtime starts, and is never larger than this.
const SYSTEM_STACK_BYTES: u64 = 16 << 10;
/// A piece starts this far below the stack pointer, where the address to resume at is.
pub(super) const BELOW: u64 = 8;

/// A piece's number has flags, and above them the PC that a waiting goroutine has saved.
pub(super) const FLAG_BITS: u32 = 2;
pub(super) const IS_SYSTEM: u64 = 1;
pub(super) const IS_CUT: u64 = 2;

/// Offsets in `runtime.g`.
pub(super) mod goroutine {
    pub const STACK_LOW: u64 = 0;
    pub const STACK_HIGH: u64 = 8;
    pub const THREAD: u64 = 48;
    pub const SAVED_POINTER: u64 = 56;
    pub const SAVED_PC: u64 = 64;
}

/// Where `runtime.m` has its current goroutine: from Go 1.25, and before. The other place holds 0.
pub(super) const CURRENT_GOROUTINE: [u64; 2] = [136, 144];

/// Keeps the stack that is running. If that is the system stack, the goroutine's follows.
pub(super) fn stacks<'m>(machine: Machine<'m>, keep: &mut dyn FnMut(Piece<'m>) -> bool) {
    let memory = machine.memory;
    let [pointer, running] = machine.roots.map(|register| u64::from(register as u32));
    let word = |address: u64| memory.u32_at(address).map(u64::from);
    let mut keep_stack = |flags: u64, pointer: u64, end: u64| {
        let cut = if end - pointer > MAX_STACK_BYTES {
            IS_CUT
        } else {
            0
        };
        let end = end.min(pointer + MAX_STACK_BYTES).min(memory.len() as u64);
        let start = pointer.saturating_sub(BELOW);
        let bytes = memory.bytes_at(start, end.saturating_sub(start));
        bytes.is_some_and(|bytes| keep((flags | cut, bytes)))
    };

    let current = word(running + goroutine::THREAD).and_then(|thread| {
        let candidates = CURRENT_GOROUTINE
            .into_iter()
            .filter_map(|at| word(thread + at));
        candidates
            .filter(|it| *it != 0)
            .find(|it| word(it + goroutine::THREAD) == Some(thread))
    });
    let bounds = |it: u64| -> Option<Range<u64>> {
        Some(word(it + goroutine::STACK_LOW)?..word(it + goroutine::STACK_HIGH)? + 1)
    };
    let stack = current.and_then(bounds).unwrap_or_default();
    if stack.contains(&pointer) {
        keep_stack(0, pointer, stack.end - 1);
    } else if keep_stack(IS_SYSTEM, pointer, pointer + SYSTEM_STACK_BYTES)
        && let Some(saved) = current.and_then(|it| word(it + goroutine::SAVED_POINTER))
        && let Some(pc) = current.and_then(|it| memory.u64_at(it + goroutine::SAVED_PC))
        && stack.contains(&saved)
    {
        keep_stack(pc << FLAG_BITS, saved, stack.end - 1);
    }
}
