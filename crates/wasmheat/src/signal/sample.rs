//! All that the handler takes of a guest at one tick.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::arch;
use super::excerpt::Excerpts;
use super::machine::{Finder, Place};
use super::scope::{Anchors, Scope};
use super::unwind::{HostImages, Memory, Walker};
use crate::guests::GuestTable;
use crate::labels::LabelSet;
use crate::language::runtime_in;
use crate::raw::RawFrame;

/// A stack that needs more shows as truncated.
const EXCERPT_BYTES: usize = 256 << 10;
const PIECES_PER_FRAME: usize = 5;

pub(super) struct Camera {
    pub walker: Walker,
    labels: Option<LabelSet>,
    finder: Finder,
    excerpt: Excerpts,
    has_excerpt: bool,
    max_depth: usize,
}

/// One stack, before its language has been asked about it.
#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub frames: &'a [RawFrame],
    /// `None` if the guest has no language, or its memory was not found.
    pub excerpt: Option<&'a Excerpts>,
    pub labels: Option<LabelSet>,
}

impl Camera {
    pub fn new(images: Arc<HostImages>, max_depth: usize) -> Self {
        Self {
            walker: Walker::new(images, max_depth),
            labels: None,
            finder: Finder::default(),
            excerpt: Excerpts::with_room(PIECES_PER_FRAME * (max_depth + 1), EXCERPT_BYTES),
            has_excerpt: false,
            max_depth,
        }
    }

    /// This runs in the signal handler, and `context` is what that has interrupted.
    pub fn take(
        &mut self,
        context: &libc::mcontext_t,
        anchors: Anchors<'_>,
        scope: &Scope<'_>,
        guests: &GuestTable,
        memory: &mut Memory,
    ) {
        let registers = arch::registers_to_walk(context, memory);
        self.has_excerpt = false;
        self.labels = scope.role.labels;
        if let Some(pulley) = scope.interpreter {
            self.walker.walk_pulley(pulley, guests, memory);
            return;
        }
        let frames = self.walker.walk(registers, anchors, guests, memory);
        let Some(((_, runtime), stack)) = runtime_in(frames, guests).zip(self.walker.guest_stack())
        else {
            return;
        };
        let all_registers = arch::general_registers(context);
        let is_in_guest = stack == registers.sp;
        let place = Place {
            registers: if is_in_guest { &all_registers } else { &[] },
            stack,
            store: scope.role.store,
        };
        // SAFETY: The walk has found the guest on this thread, which runs the handler.
        if let Some(machine) = unsafe { self.finder.find(&place, runtime, memory) } {
            self.has_excerpt = true;
            self.excerpt.clear();
            let keep = &mut |piece| self.excerpt.push(piece);
            runtime.language.capture(machine, self.max_depth, keep);
        }
    }

    /// What was taken last.
    pub fn sample(&self) -> Sample<'_> {
        Sample {
            frames: self.walker.frames(),
            excerpt: self.has_excerpt.then_some(&self.excerpt),
            labels: self.labels,
        }
    }
}

impl<'a> From<&'a [RawFrame]> for Sample<'a> {
    fn from(frames: &'a [RawFrame]) -> Self {
        Self {
            frames,
            excerpt: None,
            labels: None,
        }
    }
}
