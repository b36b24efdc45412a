//! The values that the locals of a running wasm function may have.
//!
//! A value that a function still needs is in its frame, or in a register that its callees have left
//! alone or have saved in their own frames.

use std::ops::Range;

use super::frame_pointers::follow;
use crate::platform::{Registers, WORD};

/// How far below its function's frame a value is looked for.
const MAX_WORDS: usize = 8192;
/// No processor has more registers, or saves more of them at the top of a frame.
const REGISTERS: usize = 32;
const SAVED_REGISTERS: usize = 12;

/// A thread that stands still, in a guest or in a call that the guest has made.
pub struct StoppedThread<'a> {
    /// Those of the guest's innermost frame.
    pub guest: Registers,
    /// The thread's own stack pointer, and its other registers.
    pub sp: usize,
    pub registers: &'a [usize],
}

impl<'a> StoppedThread<'a> {
    /// The calling thread, in a call from the trampoline whose frame record is at `record`.
    /// `registers` are the caller's callee-saved ones, which lie on its stack.
    #[inline]
    pub fn in_call(record: usize, registers: &'a [usize]) -> Self {
        let guest = Registers {
            sp: record,
            fp: record,
            ..Registers::default()
        };
        Self {
            guest,
            sp: registers.as_ptr().addr(),
            registers,
        }
    }
}

/// The innermost call of one function.
pub struct Locals<'a, Read> {
    thread: &'a StoppedThread<'a>,
    read: Read,
    /// The addresses of its frame.
    frame: Range<usize>,
}

impl<'a, Read: FnMut(usize) -> Option<usize>> Locals<'a, Read> {
    /// `function` is its machine code, and `text` all of its guest's.
    pub fn of(
        function: &Range<usize>,
        text: &Range<usize>,
        thread: &'a StoppedThread<'a>,
        mut read: Read,
    ) -> Option<Self> {
        let mut frame = thread.guest.sp..thread.guest.fp;
        if !function.contains(&thread.guest.pc) {
            let mut callees = 0;
            let outcome = follow(frame.end, text, &mut read, false, |offset| {
                callees += 1;
                match function.contains(&(text.start + offset.0 as usize)) {
                    true => Err(true),
                    false => Ok(()),
                }
            });
            (outcome == Err(true)).then_some(())?;
            for _ in 0..callees {
                frame = frame.end.wrapping_add(2 * WORD)..read(frame.end)?;
            }
        }
        Some(Self {
            thread,
            read,
            frame,
        })
    }

    /// The search goes from the function's frame inwards. Its top may hold what its caller had.
    pub fn find(&mut self, is_wanted: impl FnMut(&u32) -> bool) -> Option<u32> {
        let addresses = (self.thread.sp..self.frame.end).step_by(WORD).rev();
        let words = addresses.take(MAX_WORDS).map_while(&mut self.read);
        (words.chain(self.thread.registers.iter().copied()))
            .flat_map(|word| [word as u32, (word as u64 >> 32) as u32])
            .find(is_wanted)
    }

    /// Each value with a number for its place, which is the same in every call. The registers that the
    /// callee has saved are one place, with the first of their values that is `wanted`.
    pub fn by_place(&mut self, wanted: &Range<u32>) -> impl Iterator<Item = (usize, u32)> {
        let (thread, read) = (self.thread, &mut self.read);
        let callee = self.frame.start.wrapping_sub(2 * WORD);
        let saved = (thread.guest.sp..callee)
            .step_by(WORD)
            .rev()
            .take(SAVED_REGISTERS);
        let saved = (saved.map_while(&mut *read)).find(|word| wanted.contains(&(*word as u32)));
        // The registers are the guest's only while its own code runs.
        let registers = thread
            .registers
            .iter()
            .filter(|_| thread.sp == thread.guest.sp);
        let slots = self.frame.clone().step_by(WORD).rev().take(MAX_WORDS);
        ((0..REGISTERS).zip(registers.copied()))
            .chain(saved.map(|word| (REGISTERS, word)))
            .chain((REGISTERS + 1..).zip(slots.map_while(read)))
            .map(|(place, word)| (place, word as u32))
    }
}
