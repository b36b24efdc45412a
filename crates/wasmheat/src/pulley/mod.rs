//! The stack of a guest that Pulley interprets, read from the signal handler.
//!
//! The interrupted registers are the interpreter's own. The guest's are in its `Vm`, which also
//! notes the address of each instruction before it runs it.

mod layout;

use pulley_interpreter::opcode::Opcode;
use wasmtime::Engine;

use self::layout::Layout;
use crate::Error;
use crate::guest::TextOffset;
use crate::guests::GuestTable;
use crate::raw::{Marker, RawFrame};

/// Reads a word, unless its address is not readable.
pub(crate) type Read<'a> = &'a mut dyn FnMut(usize) -> Option<usize>;

/// The frame pointer and the return address of the call that came from the host.
const HOST: usize = usize::MAX;
const WORD: usize = size_of::<usize>();

/// The instructions of prologues, epilogues and tail calls.
const OUTSIDE_FRAME: [Opcode; 9] = [
    Opcode::PushFrame,
    Opcode::PushFrameSave,
    Opcode::PopFrame,
    Opcode::PopFrameRestore,
    Opcode::StackAlloc32,
    Opcode::StackFree32,
    Opcode::Ret,
    Opcode::Jump,
    Opcode::XJump,
];

/// The interpreter of one store. On a fiber, that is the fiber's own.
#[derive(Clone, Copy)]
pub(crate) struct Interpreter {
    /// The address of the store's reference to its engine.
    anchor: usize,
    layout: Layout,
}

impl Interpreter {
    /// `engine` must be the very reference that the store gives. `None` if it runs machine code.
    pub fn of(engine: &Engine) -> Result<Option<Self>, Error> {
        let interpreter = |layout| Self {
            anchor: std::ptr::from_ref(engine).addr(),
            layout,
        };
        (engine.is_pulley().then(|| Layout::get().map(interpreter))).transpose()
    }

    /// Gives `record` the frames, innermost first. It neither allocates nor locks.
    pub fn walk(
        &self,
        guests: &GuestTable,
        read: Read<'_>,
        mut record: impl FnMut(RawFrame) -> Result<(), Marker>,
    ) -> Result<(), Marker> {
        let registers = self.layout.registers(self.anchor, read);
        let (pc, mut fp, lr) = registers
            .map(|at| (at.pc, at.fp, at.lr))
            .ok_or(Marker::Broken)?;
        // Outside the guest, `pc` is still that of the last instruction that ran.
        if fp == HOST {
            return Ok(());
        }
        record(frame_at(pc, guests))?;
        let saved_lr = read(fp.wrapping_add(WORD)).ok_or(Marker::Broken)?;
        if lr != HOST && lacks_own_frame(pc, lr, saved_lr, guests) {
            record(frame_at(lr.wrapping_sub(1), guests))?;
        }
        loop {
            let saved = read(fp).zip(read(fp.wrapping_add(WORD)));
            let (caller_fp, return_address) = saved.ok_or(Marker::Broken)?;
            match caller_fp {
                HOST => return Ok(()),
                _ if caller_fp <= fp => return Err(Marker::Broken),
                // A host function has called back into the guest.
                _ if return_address == HOST => record(RawFrame::Exit)?,
                _ => record(frame_at(return_address.wrapping_sub(1), guests))?,
            }
            fp = caller_fp;
        }
    }
}

fn frame_at(address: usize, guests: &GuestTable) -> RawFrame {
    match guests.at(address) {
        Some((id, text)) => RawFrame::Native(id, TextOffset((address - text.start) as u32)),
        None => RawFrame::Marker(Marker::Unregistered),
    }
}

/// Whether the frame pointer is still or again the caller's, so that only `lr` names the caller.
///
/// The signal may have come before or after the instruction at `pc` took effect. But a function
/// that has its frame holds in `lr` either the return address that it saved, or one into itself
/// from its last call. Only a function that calls itself is ambiguous, and then shows once less.
fn lacks_own_frame(pc: usize, lr: usize, saved_lr: usize, guests: &GuestTable) -> bool {
    let Some((id, text)) = guests.at(pc) else {
        return false;
    };
    let guest = guests.get(id);
    let opcode = guest.compiled.text()[pc - text.start];
    if !OUTSIDE_FRAME.iter().any(|known| *known as u8 == opcode) {
        return false;
    }
    // Trampolines are no functions, and so count as one.
    let function = |address: usize| {
        let function = guest.function_at(TextOffset((address - text.start) as u32));
        function.map(|function| function.text.start)
    };
    let call = lr.wrapping_sub(1);
    let is_from_itself = text.contains(&call) && function(call) == function(pc);
    let is_returning = opcode == Opcode::Ret as u8 && function(pc).is_some();
    is_returning || lr != saved_lr && !is_from_itself
}
