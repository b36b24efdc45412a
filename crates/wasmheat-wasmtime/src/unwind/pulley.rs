//! The stack of a guest that Pulley interprets, read from the signal handler.
//!
//! The interrupted registers are the interpreter's own. The guest's are in its `Vm`, which also
//! notes the address of each instruction before it runs it.

use pulley_interpreter::opcode::Opcode;
use wasmheat_core::code_map::TextOffset;
use wasmheat_core::guest::GuestId;
use wasmheat_core::raw::{Marker, RawFrame};

use super::frame_pointers::follow;
use crate::engine::guests::GuestTable;
use crate::engine::internals::instances::StoreAddress;
use crate::engine::internals::pulley::{HOST, Layout, Registers};
use crate::engine::internals::self_check;
use crate::platform::{CheckedMemory, WORD};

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
pub struct Interpreter {
    store: StoreAddress,
    layout: Layout,
}

impl Interpreter {
    pub fn of(store: StoreAddress) -> Result<Self, String> {
        Ok(Self {
            store,
            layout: self_check::pulley_registers()?,
        })
    }

    /// Gives `record` the frames, innermost first. It neither allocates nor locks.
    pub fn walk(
        &self,
        guests: &GuestTable,
        memory: &mut CheckedMemory,
        mut record: impl FnMut(RawFrame) -> Result<(), Marker>,
    ) -> Result<(), Marker> {
        let mut read = |address| memory.word(address);
        let Registers { pc, mut fp, lr } = self
            .layout
            .registers(self.store, &mut read)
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
        let mut call = pc;
        loop {
            let (id, text) = guests.at(call).unwrap_or((GuestId(0), 0..0));
            let last = follow(fp, &text, &mut read, Marker::Broken, |offset| {
                record(RawFrame::Native(id, offset))
            })?;
            (call, fp) = (last.call(), last.caller);
            match fp {
                HOST => return Ok(()),
                _ if fp <= last.address => return Err(Marker::Broken),
                // A host function has called back into the guest.
                _ if last.return_address == HOST => record(RawFrame::Exit)?,
                _ => record(frame_at(call, guests))?,
            }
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
    let code = guests.code(id);
    let opcode = code.text()[pc - text.start];
    if !OUTSIDE_FRAME.iter().any(|known| *known as u8 == opcode) {
        return false;
    }
    // Trampolines are no functions, and so count as one.
    let function = |address: usize| {
        let function = code.function_at(TextOffset((address - text.start) as u32));
        function.map(|function| function.text.start)
    };
    let call = lr.wrapping_sub(1);
    let is_from_itself = text.contains(&call) && function(call) == function(pc);
    let is_returning = opcode == Opcode::Ret as u8 && function(pc).is_some();
    is_returning || lr != saved_lr && !is_from_itself
}
