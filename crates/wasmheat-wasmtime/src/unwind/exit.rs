//! The stack of a guest that has just called the host, at a few nanoseconds a frame.

use std::ops::Range;

use wasmheat_core::raw::RawFrame;
use wasmtime::Engine;

use super::frame_pointers::follow;
use crate::engine::guests::GuestTable;
use crate::engine::internals::instances::InstanceList;
use crate::engine::internals::self_check;
use crate::engine::store::StoreView;
use crate::platform::{CheckedMemory, WORD};

/// For one store.
pub struct ExitWalker {
    /// `None` if the store's layout is unknown, or its guests have no machine code.
    layout: Option<InstanceList>,
    /// It remembers that the store can be read, which spares asking the system each time.
    store_memory: CheckedMemory,
}

impl ExitWalker {
    /// The first one compiles a trial guest, so make it before any call is being timed.
    pub fn new(engine: &Engine) -> Self {
        let native = Some(engine).filter(|engine| !engine.is_pulley());
        Self {
            layout: native.and_then(|engine| self_check::instance_list(engine).ok()),
            store_memory: CheckedMemory::default(),
        }
    }

    /// Fills `frames`, innermost first, and returns whether they are the whole stack.
    ///
    /// `stack` is in use, and reaches from below the call to about where the guest was entered.
    pub fn walk(
        &mut self,
        store: &dyn StoreView,
        stack: Range<usize>,
        guests: &GuestTable,
        max_depth: usize,
        frames: &mut Vec<RawFrame>,
    ) -> bool {
        frames.clear();
        let mut walk = || {
            let exit = (self.layout?).exit_frame(store.address(), &mut self.store_memory)?;
            let memory = &mut CheckedMemory::new(&stack, stack.start);
            // The host can also call its own function through the store, and then the frame is stale.
            let (id, text) =
                guests.at(memory.word(exit + WORD).filter(|_| exit > stack.start)?)?;
            let visit = |offset| {
                frames.push(RawFrame::Native(id, offset));
                (frames.len() <= max_depth).then_some(()).ok_or(())
            };
            let last = follow(exit, &text, |at| memory.word(at), (), visit).ok()?;
            // The guest may have been called by another.
            guests.at(last.call()).is_none().then_some(())
        };
        walk().is_some()
    }
}
