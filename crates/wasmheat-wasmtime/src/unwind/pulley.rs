//! The stack of a guest that Pulley interprets, read from the signal handler.
//!
//! The interrupted registers are the interpreter's own. The guest's are in its `Vm`, which also
//! notes the address of each instruction before it runs it.

use wasmheat_core::code_map::TextOffset;
use wasmheat_core::guest::GuestId;
use wasmheat_core::raw::{Marker, RawFrame};

use super::frame_pointers::follow;
use crate::engine::guests::GuestTable;
use crate::engine::internals::instances::StoreAddress;
use crate::engine::internals::prologues::pulley::lacks_own_frame;
use crate::engine::internals::pulley::{HOST, Layout, Registers};
use crate::engine::internals::self_check;
use crate::platform::{CheckedMemory, WORD};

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
        if lr != HOST
            && let Some((id, text)) = guests.at(pc)
            && lacks_own_frame(guests.code(id), &text, pc, lr, saved_lr)
        {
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
