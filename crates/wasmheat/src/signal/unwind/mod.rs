//! Walking a stack of guest and host frames, inside a signal handler.
//!
//! Wasmtime's code always keeps frame pointers. The host's often does not, so its frames are
//! unwound by its `.eh_frame` tables. Nothing here allocates, locks or reads unchecked memory.

mod cfi;
mod images;
mod memory;
mod rule;

use std::sync::Arc;

use self::cfi::{HostCode, HostRules};
pub(super) use self::images::HostImages;
pub(super) use self::memory::{Memory, thread_stack};
pub(super) use self::rule::{Rule, Saved};
use super::arch::{self, Registers};
use super::scope::Anchors;
use crate::guest::TextOffset;
use crate::guests::GuestTable;
use crate::pulley::Interpreter;
use crate::raw::{Marker, RawFrame};

/// Steps beyond those that are recorded: host frames, and the frames of a nested scope.
const MAX_UNRECORDED_STEPS: usize = 40_000;

pub(super) struct Walker {
    host: HostRules,
    max_depth: usize,
    /// Has room for `max_depth` frames and a marker.
    frames: Vec<RawFrame>,
    guest_stack: Option<usize>,
    stops_at_guest: bool,
}

impl Walker {
    pub fn new(images: Arc<HostImages>, max_depth: usize) -> Self {
        Self {
            host: HostRules::new(images),
            max_depth,
            frames: Vec::with_capacity(max_depth + 1),
            guest_stack: None,
            stops_at_guest: false,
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
        memory: &mut Memory,
    ) -> &[RawFrame] {
        self.frames.clear();
        self.guest_stack = None;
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
        memory: &mut Memory,
    ) -> &[RawFrame] {
        self.frames.clear();
        if let Err(marker) = pulley.walk(guests, &mut |at| memory.word(at), |at| self.record(at)) {
            self.frames.push(RawFrame::Marker(marker));
        }
        &self.frames
    }

    /// The result of the last walk.
    pub fn frames(&self) -> &[RawFrame] {
        &self.frames
    }

    /// The stack pointer of the innermost guest frame of the last walk.
    pub fn guest_stack(&self) -> Option<usize> {
        self.guest_stack
    }

    /// Walks only as far as the innermost guest frame, and gives its stack pointer.
    pub fn find_guest(
        &mut self,
        registers: Registers,
        guests: &GuestTable,
        memory: &mut Memory,
    ) -> Option<usize> {
        self.stops_at_guest = true;
        self.walk(registers, &mut [usize::MAX].into_iter(), guests, memory);
        self.stops_at_guest = false;
        self.guest_stack
    }

    fn follow(
        &mut self,
        mut registers: Registers,
        anchors: &mut Progress<'_>,
        guests: &GuestTable,
        memory: &mut Memory,
    ) -> Result<(), Marker> {
        // Otherwise the PC is a return address, which may already belong to other code.
        let mut was_interrupted = true;
        let mut was_guessed = false;
        let mut guest = None;
        for _ in 0..self.max_depth + MAX_UNRECORDED_STEPS {
            let pc = registers.pc.wrapping_sub(usize::from(!was_interrupted));
            guest = (guest.filter(|(_, text): &(_, std::ops::Range<usize>)| text.contains(&pc)))
                .or_else(|| guests.at(pc));
            let follows_a_guess = std::mem::take(&mut was_guessed);
            let (frame, rule) = match &guest {
                Some((id, text)) => {
                    let offset = pc - text.start;
                    let rule = match was_interrupted {
                        true => {
                            arch::guest_rule(guests.get(*id).compiled.text(), offset, registers)
                        }
                        false => Rule::FRAME_POINTER,
                    };
                    (Some(RawFrame::Native(*id, TextOffset(offset as u32))), rule)
                }
                None => match self.host.code_at(pc) {
                    HostCode::Described(rule) => (None, rule),
                    HostCode::Undescribed => {
                        was_guessed = true;
                        // Linkers describe no frames for the stubs that they make.
                        (
                            None,
                            if was_interrupted {
                                arch::FRAMELESS
                            } else {
                                Rule::FRAME_POINTER
                            },
                        )
                    }
                    HostCode::Foreign if follows_a_guess => return Err(Marker::Broken),
                    HostCode::Foreign => (
                        Some(RawFrame::Marker(Marker::Unregistered)),
                        Rule::FRAME_POINTER,
                    ),
                },
            };
            if let Some(frame) = frame.filter(|_| !anchors.is_in_nested_scope()) {
                self.record(frame)?;
                if guest.is_some() && self.guest_stack.is_none() {
                    self.guest_stack = Some(registers.sp);
                    if self.stops_at_guest {
                        return Ok(());
                    }
                }
            }
            let caller = rule.caller(registers, memory).ok_or(Marker::Broken)?;
            if frame.is_none() && !rule.changes_stack() && anchors.pass(registers.sp..caller.sp) {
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
    fn pass(&mut self, frame: std::ops::Range<usize>) -> bool {
        while self.next.is_some_and(|anchor| frame.contains(&anchor)) {
            self.next = self.after_next;
            self.after_next = self.rest.next();
        }
        self.next.is_none()
    }
}
