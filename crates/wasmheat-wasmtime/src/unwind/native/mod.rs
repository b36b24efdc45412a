//! Walking a stack of guest and host frames, inside a signal handler.
//!
//! Wasmtime's code always keeps frame pointers. The host's often does not, so its frames are
//! unwound by its `.eh_frame` tables. Nothing here allocates, locks or reads unchecked memory.

mod cfi;
mod outer;
#[cfg(all(test, target_arch = "x86_64", feature = "cranelift"))]
mod stepping;

use std::ops::Range;
use std::sync::Arc;

use wasmheat_core::code_map::TextOffset;
use wasmheat_core::raw::{Marker, RawFrame};
use wasmheat_core::unwind::Rule;
use wasmheat_core::unwind::prologues::{FrameState, frame_state};

use self::cfi::{HostCode, HostRules};
pub use self::outer::outer_frames;
use super::frame_pointers::follow;
use super::pulley::Interpreter;
use crate::engine::guests::GuestTable;
use crate::platform::linux::images::HostImages;
use crate::platform::{CheckedMemory, Registers};

/// Addresses in the frames of a scope and of those inside it, innermost first. A walk that reaches
/// the frame around the last has seen every frame of the guest.
pub type Anchors<'a> = &'a mut dyn Iterator<Item = usize>;

/// Steps beyond those that are recorded: host frames, and the frames of a nested scope.
const MAX_UNRECORDED_STEPS: usize = 40_000;

pub struct Walker {
    host: HostRules,
    max_depth: usize,
    /// Has room for `max_depth` frames and a marker.
    frames: Vec<RawFrame>,
    innermost_guest: Option<Registers>,
}

impl Walker {
    pub fn new(images: Arc<HostImages>, max_depth: usize) -> Self {
        Self {
            host: HostRules::new(images),
            max_depth,
            frames: Vec::with_capacity(max_depth + 1),
            innermost_guest: None,
        }
    }

    pub fn use_images(&mut self, images: Arc<HostImages>) {
        self.host = HostRules::new(images);
    }

    /// The frames between `registers` and the last of `anchors`, innermost first. Host frames are
    /// left out, and so is all that ran inside the other anchors, for another recording.
    pub fn walk(
        &mut self,
        registers: Registers,
        anchors: Anchors<'_>,
        guests: &GuestTable,
        memory: &mut CheckedMemory,
    ) -> &[RawFrame] {
        self.frames.clear();
        self.innermost_guest = None;
        let mut anchors = Progress {
            next: anchors.next(),
            after_next: anchors.next(),
            rest: anchors,
        };
        if let Err(marker) = self.follow(registers, &mut anchors, guests, memory) {
            self.frames.push(RawFrame::Marker(marker));
        }
        &self.frames
    }

    /// The same for a guest that Pulley interprets, whose frames are on a stack of its own.
    pub fn walk_pulley(
        &mut self,
        pulley: Interpreter,
        guests: &GuestTable,
        memory: &mut CheckedMemory,
    ) -> &[RawFrame] {
        self.frames.clear();
        if let Err(marker) = pulley.walk(guests, memory, |at| self.record(at)) {
            self.frames.push(RawFrame::Marker(marker));
        }
        &self.frames
    }

    /// The result of the last walk.
    pub fn frames(&self) -> &[RawFrame] {
        &self.frames
    }

    /// The registers of the innermost guest frame of the last walk.
    pub fn innermost_guest(&self) -> Option<Registers> {
        self.innermost_guest
    }

    fn follow(
        &mut self,
        mut registers: Registers,
        anchors: &mut Progress<'_>,
        guests: &GuestTable,
        memory: &mut CheckedMemory,
    ) -> Result<(), Marker> {
        // Otherwise the PC is a return address, which may already belong to other code.
        let mut was_interrupted = true;
        let mut was_guessed = false;
        for _ in 0..self.max_depth + MAX_UNRECORDED_STEPS {
            let pc = registers.pc.wrapping_sub(usize::from(!was_interrupted));
            let is_recorded = !anchors.is_in_nested_scope();
            let record = |walker: &mut Self, frame| {
                if is_recorded {
                    walker.record(frame)
                } else {
                    Ok(())
                }
            };
            let follows_a_guess = std::mem::take(&mut was_guessed);
            let (rule, is_host) = if let Some((id, text)) = guests.at(pc) {
                let offset = pc - text.start;
                record(self, RawFrame::Native(id, TextOffset(offset as u32)))?;
                self.innermost_guest = self.innermost_guest.or(is_recorded.then_some(registers));
                let state =
                    was_interrupted.then(|| frame_state(guests.code(id).text(), offset, registers));
                match state.unwrap_or(FrameState::Linked) {
                    FrameState::Unlinked(pushed) => (Rule::unlinked(pushed), false),
                    FrameState::RecordAboveSp(offset) => {
                        (Rule::frame_record_above_sp(offset), false)
                    }
                    FrameState::Linked if registers.fp < registers.sp => {
                        return Err(Marker::Broken);
                    }
                    FrameState::Linked => {
                        let visit = |offset| record(self, RawFrame::Native(id, offset));
                        let last = follow(
                            registers.fp,
                            &text,
                            |at| memory.word(at),
                            Marker::Broken,
                            visit,
                        )?;
                        (registers, was_interrupted) = (last.after_return(), false);
                        continue;
                    }
                }
            } else {
                match self.host.code_at(pc) {
                    HostCode::Described(rule) => (rule, true),
                    HostCode::Undescribed => {
                        was_guessed = true;
                        (Rule::undescribed(was_interrupted), true)
                    }
                    HostCode::Foreign if follows_a_guess => return Err(Marker::Broken),
                    HostCode::Foreign => {
                        record(self, RawFrame::Marker(Marker::Unregistered))?;
                        (Rule::FRAME_POINTER, false)
                    }
                }
            };
            let caller = rule.caller(registers, memory).ok_or(Marker::Broken)?;
            if is_host && !rule.changes_stack() && anchors.pass(registers.sp..caller.sp) {
                return Ok(());
            }
            (registers, was_interrupted) = (caller, rule.is_signal_frame);
        }
        Err(Marker::Broken)
    }

    fn record(&mut self, frame: RawFrame) -> Result<(), Marker> {
        if matches!(frame, RawFrame::Marker(_)) && self.frames.last() == Some(&frame) {
            return Ok(());
        }
        if self.frames.len() == self.max_depth {
            return Err(Marker::Truncated);
        }
        self.frames.push(frame);
        Ok(())
    }
}

/// The anchors that a walk has yet to pass.
struct Progress<'a> {
    next: Option<usize>,
    after_next: Option<usize>,
    rest: Anchors<'a>,
}

impl Progress<'_> {
    fn is_in_nested_scope(&self) -> bool {
        self.after_next.is_some()
    }

    /// Passes the anchors in one frame. Returns whether none is left.
    fn pass(&mut self, frame: Range<usize>) -> bool {
        while self.next.is_some_and(|anchor| frame.contains(&anchor)) {
            self.next = self.after_next;
            self.after_next = self.rest.next();
        }
        self.next.is_none()
    }
}
