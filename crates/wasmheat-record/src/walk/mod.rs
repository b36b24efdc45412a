//! From a sample to a raw stack.
//!
//! A sample has two accounts of its stack. The copy of the stack's top is walked first, by frame
//! pointers in wasm and by rules in the host. Where that ends too soon, the chain of frame
//! pointers that the kernel has followed may go on.

mod epilogue;
mod host;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wasmheat_core::code_map::TextOffset;
use wasmheat_core::raw::{Marker, RawFrame};
use wasmheat_core::unwind::prologues::{FrameState, frame_state};
use wasmheat_core::unwind::{ADDRESS_BITS, Memory, Registers, Rule};

use self::host::{HostFrame, HostFrames};
use crate::originals::Loaded;
use crate::perf::Sample;
use crate::target::{AddressSpace, Code};

const WORD: usize = size_of::<usize>();
/// A frame takes a word at least, so only a forged stack or table leads to more.
const MAX_STEPS: usize = 8192;
const MAX_SEARCHED_BYTES: usize = 4096;
const MAX_STEPS_OF_A_TRIAL: usize = 32;
/// A caller that is further away than this is on another stack.
const MAX_ALIGNED_FRAME_BYTES: usize = 64 << 10;
/// A chain that ends in wasm after so many frames has met the kernel's limit. A shorter one is noise.
const MIN_FRAMES_OF_A_CUT_CHAIN: usize = 8;

#[derive(Default)]
pub struct Walker {
    pub host: HostFrames,
    /// The images that stacks have had, which must be kept for their names.
    pub sampled: Vec<Arc<Loaded>>,
    shows_host_frames: bool,
    frames: Vec<RawFrame>,
}

/// Why the walk of the copy has stopped.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// At the first frame of a thread or a fiber.
    Root,
    /// At the end of the copy.
    Cut,
    Broken,
}

/// The copy of a stack's top.
struct Copied<'a> {
    sample: &'a Sample,
    has_run_out: bool,
}

/// One walk.
struct Walk<'a> {
    code: &'a AddressSpace,
    /// The host's frames since the last frame of wasm. They count only if wasm has called them.
    call: Vec<HostFrame<'a>>,
    /// The frame record of the last frame of wasm, if that has linked one.
    last_record: Option<usize>,
    /// Whether the last frame is named wasm, whose caller is still to be found.
    needs_caller: bool,
}

impl Walker {
    pub fn new(shows_host_frames: bool) -> Self {
        Self {
            shows_host_frames,
            ..Self::default()
        }
    }

    /// The frames under wasm, innermost first. Outside all wasm there are none.
    ///
    /// Host frames may fill the whole copy. Then it is not known whether wasm has called them, and
    /// they are taken as outside only on a thread that has never been seen in wasm.
    pub fn walk(
        &mut self,
        sample: &Sample,
        code: &AddressSpace,
        has_run_wasm: bool,
    ) -> &[RawFrame] {
        self.frames.clear();
        if !code.has_wasm() {
            return &self.frames;
        }
        let mut walk = Walk {
            code,
            call: Vec::new(),
            last_record: None,
            needs_caller: false,
        };
        let mut copy = Copied {
            sample,
            has_run_out: false,
        };
        let (end, sp) = self.follow_copy(&mut walk, &mut copy);
        let from_copy = self.frames.len();
        let is_chain_cut = end != End::Root && self.follow_chain(&mut walk, &mut copy);
        let is_in_doubt = match end {
            _ if walk.needs_caller => true,
            _ if self.frames.len() > from_copy => false,
            End::Root => false,
            End::Cut => has_run_wasm && self.frames.is_empty(),
            End::Broken => copy
                .words_from(sp)
                .any(|it| code.at(it).is_some_and(Code::is_wasm)),
        };
        if self.shows_host_frames && sample.is_in_kernel && !self.frames.is_empty() {
            self.frames.insert(0, RawFrame::Marker(Marker::Kernel));
        }
        if is_in_doubt {
            let is_cut = end == End::Cut || is_chain_cut;
            (self.frames).push(RawFrame::Marker(if is_cut {
                Marker::Truncated
            } else {
                Marker::Broken
            }));
        }
        &self.frames
    }

    /// Also returns the stack pointer of the last frame.
    fn follow_copy(&mut self, walk: &mut Walk<'_>, copy: &mut Copied<'_>) -> (End, usize) {
        let mut registers = copy.sample.registers;
        // Otherwise the PC is a return address, which may already belong to other code.
        let mut was_interrupted = true;
        for _ in 0..MAX_STEPS {
            let pc = registers.pc.wrapping_sub(usize::from(!was_interrupted));
            let Some(code) = walk.code.at(pc) else {
                break;
            };
            self.add(walk, code, pc);
            let (rule, is_linked_wasm) = match code {
                Code::Guest(loaded, start) if was_interrupted => {
                    let text = &loaded.image.text;
                    match frame_state(text, (pc - start).min(text.len()), registers) {
                        FrameState::Unlinked(pushed) => (Rule::unlinked(pushed), false),
                        FrameState::RecordAboveSp(offset) => {
                            (Rule::frame_record_above_sp(offset), false)
                        }
                        FrameState::Linked => (Rule::FRAME_POINTER, true),
                    }
                }
                Code::Guest(..) | Code::Unread => (Rule::FRAME_POINTER, true),
                Code::Host(binary, bias) => {
                    let address = pc.wrapping_sub(*bias) as u64;
                    let rule = self.host.rule(binary, address, was_interrupted);
                    (rule.unwrap_or(Rule::undescribed(was_interrupted)), false)
                }
                Code::Other => (Rule::FRAME_POINTER, false),
            };
            if code.is_wasm() {
                walk.last_record = is_linked_wasm.then_some(registers.fp);
            }
            let in_code = |it: Registers| walk.code.at(it.pc).map(|_| it).ok_or(End::Broken);
            let step = match copy.step(rule, registers).and_then(in_code) {
                Err(End::Broken) if !code.is_wasm() => self.search(walk.code, copy, registers.sp),
                step => step,
            };
            match step {
                Ok(caller) => (registers, was_interrupted) = (caller, rule.is_signal_frame),
                Err(end) => return (end, registers.sp),
            }
        }
        (End::Broken, registers.sp)
    }

    /// Finds the caller of a host frame that its table does not lead out of. OpenSSL's and ring's
    /// assembly keeps the way out below the stack pointer, where the copy has nothing.
    ///
    /// Earlier calls have left return addresses on the stack too. So one counts only if the tables
    /// lead from it, with no guess, to linked wasm or to the end of the stack.
    fn search(
        &mut self,
        code: &AddressSpace,
        copy: &mut Copied<'_>,
        sp: usize,
    ) -> Result<Registers, End> {
        let mut is_confirmed = |mut registers: Registers, copy: &mut Copied<'_>| {
            for steps in 0..MAX_STEPS_OF_A_TRIAL {
                let pc = registers.pc.wrapping_sub(1);
                let rule = match code.at(pc) {
                    Some(Code::Host(binary, bias)) => {
                        self.host.rule(binary, pc.wrapping_sub(*bias) as u64, false)
                    }
                    Some(Code::Guest(..)) => {
                        let caller = copy.step(Rule::FRAME_POINTER, registers).ok();
                        return caller.is_some_and(|it| code.at(it.pc).is_some_and(Code::is_wasm));
                    }
                    _ => None,
                };
                match rule.map_or(Err(End::Broken), |rule| copy.step(rule, registers)) {
                    Ok(caller) => registers = caller,
                    Err(end) => return end != End::Broken && steps > 0,
                }
            }
            true
        };
        for slot in (sp..sp.saturating_add(MAX_SEARCHED_BYTES)).step_by(WORD) {
            let pc = copy.word(slot).ok_or(End::Broken)? & ADDRESS_BITS;
            // Frames of wasm must not be passed over.
            if code.at(pc).is_some_and(Code::is_wasm) {
                break;
            }
            let caller = Registers {
                pc,
                sp: slot.wrapping_add(WORD),
                // Where a function saves it at all, it does so first.
                fp: copy.word(slot.wrapping_sub(WORD)).unwrap_or(0),
                lr: None,
            };
            if is_confirmed(caller, copy) {
                return Ok(caller);
            }
        }
        Err(End::Broken)
    }

    /// Adds the wasm that the kernel's chain has beyond the frames so far. Returns whether the chain
    /// ends within that.
    ///
    /// A host without frame pointers keeps any value in that register, from which the kernel may
    /// reach a pointer to wasm by chance. So a run of wasm counts only if it ends as real ones do,
    /// in a trampoline that the host has called.
    fn follow_chain(&mut self, walk: &mut Walk<'_>, copy: &mut Copied<'_>) -> bool {
        let (sample, code) = (copy.sample, walk.code);
        let mut records = std::iter::successors(Some(sample.registers.fp), |at| copy.word(*at));
        let known = match walk.last_record {
            _ if self.frames.is_empty() => Some(0),
            Some(last) => records
                .by_ref()
                .take(sample.chain.len())
                .position(|it| it == last),
            None => None,
        };
        let Some(known) = known else {
            return false;
        };
        if !self.frames.is_empty() {
            walk.call.clear();
        }
        let calls = sample.chain[known..].iter().map(|it| it.wrapping_sub(1));
        let calls = Vec::from_iter(calls.map(|pc| (pc, code.at(pc).unwrap_or(&Code::Other))));
        let is_function = |(pc, code): &(usize, &Code)| match code {
            Code::Guest(loaded, start) => {
                loaded.image.is_in_function(TextOffset((pc - start) as u32))
            }
            _ => false,
        };
        let mut passed = 0;
        for run in calls.chunk_by(|a, b| a.1.is_wasm() == b.1.is_wasm()) {
            // The copy has given the innermost frames of the host better.
            let is_host = !run[0].1.is_wasm() && !self.frames.is_empty();
            let continues = passed == 0 && walk.needs_caller;
            passed += run.len();
            let is_open = run.last().is_some_and(is_function);
            let is_cut = is_open
                && passed == calls.len()
                && (continues || run.len() >= MIN_FRAMES_OF_A_CUT_CHAIN);
            let is_whole = !is_open && run.iter().any(is_function);
            if is_host || continues || is_cut || is_whole {
                run.iter().for_each(|(pc, code)| self.add(walk, code, *pc));
            }
            if is_cut {
                return true;
            }
        }
        false
    }

    fn add<'a>(&mut self, walk: &mut Walk<'a>, code: &'a Code, pc: usize) {
        walk.needs_caller = false;
        let frame = match code {
            Code::Host(binary, bias) => {
                return walk
                    .call
                    .push(Some((binary, pc.wrapping_sub(*bias) as u64)));
            }
            Code::Other => return walk.call.push(None),
            Code::Unread => RawFrame::Marker(Marker::Unnamed),
            Code::Guest(loaded, start) => {
                if !loaded.is_sampled.load(Relaxed) {
                    loaded.is_sampled.store(true, Relaxed);
                    self.sampled.push(loaded.clone());
                }
                walk.needs_caller = true;
                RawFrame::Native(loaded.id, TextOffset((pc - start) as u32))
            }
        };
        match (walk.call.is_empty(), self.shows_host_frames) {
            (true, _) => {}
            (false, true) => self.host.add_all(&walk.call, &mut self.frames),
            (false, false) => self.frames.push(self.host.collapse(&walk.call)),
        }
        walk.call.clear();
        if walk.needs_caller || self.frames.last() != Some(&frame) {
            self.frames.push(frame);
        }
    }
}

impl Copied<'_> {
    fn step(&mut self, rule: Rule, registers: Registers) -> Result<Registers, End> {
        self.has_run_out = false;
        if rule.is_outermost() {
            return Err(End::Root);
        }
        // A fiber's first frame loads its caller's stack pointer, and so does one that has aligned its own.
        let frame_bytes = (rule.frame_end(registers, self)).map(|it| it.wrapping_sub(registers.sp));
        if rule.changes_stack()
            && !rule.is_signal_frame
            && frame_bytes.is_some_and(|it| it > MAX_ALIGNED_FRAME_BYTES)
        {
            return Err(End::Root);
        }
        let caller = rule.caller(registers, self);
        caller.ok_or(if self.has_run_out {
            End::Cut
        } else {
            End::Broken
        })
    }

    fn words_from(&self, sp: usize) -> impl Iterator<Item = usize> {
        let rest = self
            .sample
            .stack
            .get(sp.wrapping_sub(self.sample.registers.sp)..);
        let words = rest.unwrap_or_default().as_chunks().0.iter();
        words.map(|word| usize::from_ne_bytes(*word))
    }
}

impl Memory for Copied<'_> {
    fn word(&mut self, address: usize) -> Option<usize> {
        /// Beyond this, an address is on no part of the stack.
        const MAX_STACK_BYTES: usize = 1 << 30;
        let offset = address.checked_sub(self.sample.registers.sp)?;
        let word = self
            .sample
            .stack
            .get(offset..)
            .and_then(|it| it.first_chunk::<WORD>());
        self.has_run_out |= word.is_none() && self.sample.is_cut && offset < MAX_STACK_BYTES;
        word.map(|word| usize::from_ne_bytes(*word))
    }
}
