//! Following return addresses through a goroutine's stack.

use std::collections::HashMap;
use std::sync::PoisonError;

use foldhash::fast::RandomState;
use wasmheat_wasm::FileOffset;

use super::capture::{BELOW, FLAG_BITS, IS_CUT, IS_SYSTEM};
use super::code::Spot;
use super::tables::split;
use super::{Body, Go};
use crate::image::Read;
use crate::languages::{Captured, Outcome, Piece, Step, Trigger};

const ADDRESS_BYTES: i64 = 8;

/// What a function means for a walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Ordinary,
    Allocator,
    /// It is called as wasm calls, with nothing on Go's stack.
    Frameless,
    /// It resumes whatever function the stack pointer says.
    Dispatcher,
    /// The return address that a goroutine starts with.
    GoroutineExit,
    /// The root of the system stack, or a way in from the host.
    Root,
    /// It has moved to the system stack. The goroutine's return address is this far from the
    /// stack pointer that it has saved.
    Switch(i64),
    /// From here on the system stack works for no goroutine in particular.
    Scheduler,
}

/// What a return address stands for.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    call: FileOffset,
    frame_bytes: u32,
    kind: Kind,
    /// Go hides the wrappers that its compiler makes.
    is_hidden: bool,
}

impl Kind {
    pub fn of(name: &str) -> Self {
        let bare = name.strip_prefix("runtime.").unwrap_or(name);
        let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|it| bare.starts_with(it));
        match name {
            "runtime.goexit" => Self::GoroutineExit,
            "runtime.mstart" | "runtime.rt0_go" => Self::Root,
            "runtime.systemstack" => Self::Switch(0),
            "runtime.mcall" | "runtime.morestack" => Self::Switch(-ADDRESS_BYTES),
            "runtime.schedule" => Self::Scheduler,
            "cmpbody" | "memeqbody" | "memcmp" | "memchr" => Self::Frameless,
            _ if has_prefix(&["gcWriteBarrier", "wasmDiv", "wasmTrunc"]) => Self::Frameless,
            _ if has_prefix(&["wasm_pc_f_loop"]) => Self::Dispatcher,
            _ if has_prefix(&["_rt0_wasm", "wasm_export_"]) => Self::Root,
            _ if name.starts_with("runtime.mallocgc") => Self::Allocator,
            _ => Self::Ordinary,
        }
    }
}

/// The Go functions that one wasm frame is running. There are several where calls were inlined.
struct Running<'a> {
    /// In the innermost.
    spot: Spot,
    frame_bytes: i64,
    /// The bytes from the innermost's return address to the outermost's.
    base: i64,
    outermost: Body<'a>,
}

struct Walk<'a> {
    go: &'a Go,
    stack: &'a Captured<'a>,
    callers: &'a mut HashMap<u64, Caller, RandomState>,
    steps: &'a mut Vec<Step>,
}

pub(super) fn unwind(go: &Go, stack: &Captured<'_>, steps: &mut Vec<Step>) -> Outcome {
    let callers = &mut go.callers.lock().unwrap_or_else(PoisonError::into_inner);
    let mut walk = Walk {
        go,
        stack,
        callers,
        steps,
    };
    let Some((leaf, body)) = walk.next_with_frame(0) else {
        return Outcome::Idle;
    };
    if stack.trigger == Trigger::Allocation {
        return walk.allocation(body);
    }
    walk.steps.extend((0..=leaf).map(Step::Wasm));
    let Some(running) = walk.running(leaf, body) else {
        return Outcome::Failed;
    };
    match running.outermost.kind {
        Kind::Root => Outcome::Whole,
        Kind::Dispatcher => walk.resumed(),
        _ => walk.interrupted(leaf, body, &running),
    }
}

impl<'a> Walk<'a> {
    /// The first wasm frame from `start` on that is Go's, and not frameless.
    fn next_with_frame(&self, start: usize) -> Option<(usize, Body<'a>)> {
        (start..self.stack.depth).find_map(|position| {
            let offset = (self.stack.function)(position)?;
            let body = self.go.body_at(offset)?;
            (body.kind != Kind::Frameless).then_some((position, body))
        })
    }

    /// `body` is the function of the wasm frame at `position`.
    fn running(&self, position: usize, body: Body<'_>) -> Option<Running<'a>> {
        let offset = (self.stack.instruction)(position).unwrap_or(body.start);
        let spots = body.spots(offset);
        let (spot, callers) = spots.split_first()?;
        Some(Running {
            spot: spot.clone(),
            frame_bytes: self.go.body(spot.position)?.frame_bytes.into(),
            base: callers
                .iter()
                .filter_map(|it| it.depth)
                .map(i64::from)
                .sum(),
            outermost: self.go.body(spots.last()?.position)?,
        })
    }

    /// The address that the wasm frame at `position` has pushed for its call.
    fn pushed_by(&self, position: usize) -> Option<u64> {
        let offset = (self.stack.instruction)(position)?;
        self.go.body_at(offset)?.spots(offset)[0].return_address()
    }

    /// The probe comes right after the allocator has made its frame.
    fn allocation(&mut self, allocator: Body<'_>) -> Outcome {
        let depth = allocator.frame_bytes.into();
        let caller = self
            .address_at(depth)
            .and_then(|address| self.caller(address));
        let is_specialized = || allocator.function.name() != "runtime.mallocgc";
        if caller.is_some_and(|caller| caller.kind == Kind::Allocator) && is_specialized() {
            return Outcome::Nested;
        }
        self.follow(0, depth)
    }

    /// Between two functions, the address of the next lies just below the stack pointer.
    fn resumed(&mut self) -> Outcome {
        self.follow(0, -ADDRESS_BYTES)
    }

    /// Near a change of the stack pointer, the machine code can be a step ahead of its wasm or
    /// behind it. So each depth that the function has is tried, the likeliest first.
    fn interrupted(&mut self, leaf: usize, body: Body<'_>, running: &Running<'_>) -> Outcome {
        let known = self.steps.len();
        if let Kind::Switch(distance) = running.outermost.kind
            && self.stack.pieces.first().is_some_and(is_system)
        {
            return self.join(distance);
        }
        let wasm_caller = self.next_with_frame(leaf + 1);
        let pushed = (wasm_caller.filter(|_| running.outermost.position == body.position))
            .and_then(|(position, _)| self.pushed_by(position));
        let frame = running.frame_bytes;
        let is_calling = |address| self.address_at(0) == Some(address);
        let known_depth = running.spot.depth.map(i64::from);
        let likeliest = match running.spot.return_address() {
            // Just before the call, or just after it.
            Some(address) if !is_calling(address) => known_depth.map(|it| it - ADDRESS_BYTES),
            _ => known_depth,
        };
        let others = [frame, 0, frame + ADDRESS_BYTES, -ADDRESS_BYTES];
        for depth in likeliest
            .into_iter()
            .chain(others)
            .map(|it| running.base + it)
        {
            if pushed.is_none() || self.address_at(depth) == pushed {
                match self.follow(0, depth) {
                    Outcome::Failed => self.steps.truncate(known),
                    outcome => return outcome,
                }
            }
        }
        // The wasm stack may be unwinding for a switch, while the stack pointer has moved on.
        let mut outer = (leaf..self.stack.depth).filter_map(|position| {
            let body = self.go.body_at((self.stack.function)(position)?)?;
            (body.kind == Kind::Dispatcher).then_some(position)
        });
        if let Some(dispatcher) = outer.next() {
            self.steps.push(Step::Wasm(dispatcher));
            let outcome = self.resumed();
            if outcome != Outcome::Failed {
                self.steps.drain(known - (leaf + 1)..known);
                return outcome;
            }
            self.steps.truncate(known);
        }
        Outcome::Failed
    }

    /// Starts at the return address that is `depth` bytes above a piece's stack pointer.
    fn follow(&mut self, piece: usize, mut depth: i64) -> Outcome {
        let Some(&(flags, bytes)) = self.stack.pieces.get(piece) else {
            return Outcome::Failed;
        };
        let mut is_scheduling = false;
        // A stack that is being moved has only what lies above its pointer.
        let mut saved = Some(flags >> FLAG_BITS).filter(|_| piece > 0 && depth < 0);
        // Each turn moves up the stack, so the piece bounds them.
        loop {
            let Some(address) = saved.take().or_else(|| read(bytes, depth)) else {
                return if flags & IS_CUT != 0 {
                    Outcome::Truncated
                } else {
                    Outcome::Failed
                };
            };
            let Some(caller) = self.caller(address) else {
                return Outcome::Failed;
            };
            if caller.kind == Kind::GoroutineExit {
                return Outcome::Whole;
            }
            if self.steps.len() >= self.stack.max_depth {
                return Outcome::Truncated;
            }
            self.steps
                .extend((!caller.is_hidden).then_some(Step::Instruction(caller.call)));
            depth += ADDRESS_BYTES + i64::from(caller.frame_bytes);
            is_scheduling |= caller.kind == Kind::Scheduler;
            match caller.kind {
                Kind::Root => return Outcome::Whole,
                // Only the first piece can be the system stack, so there is one join at most.
                Kind::Switch(_) if piece > 0 || flags & IS_SYSTEM == 0 => return Outcome::Failed,
                Kind::Switch(_) if is_scheduling => return Outcome::Whole,
                Kind::Switch(distance) => return self.join(distance),
                Kind::Frameless => match self.beyond_frameless(address) {
                    Some(frame_bytes) => depth += frame_bytes,
                    None => return Outcome::Failed,
                },
                _ => {}
            }
        }
    }

    /// Goes on from the system stack to the goroutine that it works for, if there still is one.
    fn join(&mut self, distance: i64) -> Outcome {
        match self.stack.pieces.len() {
            ..2 => Outcome::Whole,
            _ => self.follow(1, distance),
        }
    }

    /// Only the wasm stack knows who has called a frameless function. Returns that caller's depth.
    fn beyond_frameless(&mut self, address: u64) -> Option<i64> {
        let inner = (0..self.stack.depth).find(|&at| self.pushed_by(at) == Some(address))?;
        let (outer, body) = self.next_with_frame(inner)?;
        // Its wasm frame also has the functions that it has been inlined into.
        self.steps.pop();
        self.steps.extend((inner..=outer).map(Step::Wasm));
        let running = self.running(outer, body)?;
        Some(
            running.base
                + if outer == inner {
                    0
                } else {
                    running.frame_bytes
                },
        )
    }

    fn address_at(&self, depth: i64) -> Option<u64> {
        read(self.stack.pieces.first()?.1, depth)
    }

    #[inline]
    fn caller(&mut self, address: u64) -> Option<Caller> {
        if let Some(known) = self.callers.get(&address) {
            return Some(*known);
        }
        let (position, place) = split(address)?;
        let body = self.go.body(position)?;
        // A goroutine that is new, or whose stack has grown, resumes at a function's entry.
        let call = (body.call_before(place))
            .or((place == 0 || body.kind != Kind::Ordinary).then_some(body.start))?;
        let has_inlined = body
            .function
            .inline_index(place.saturating_sub(1))
            .is_some();
        let caller = Caller {
            call,
            frame_bytes: body.function.frame_bytes(place)?,
            kind: body.kind,
            is_hidden: body.function.source().is_wrapper && !has_inlined,
        };
        self.callers.insert(address, caller);
        Some(caller)
    }
}

fn is_system((flags, _): &Piece<'_>) -> bool {
    flags & IS_SYSTEM != 0
}

fn read(stack: &[u8], depth: i64) -> Option<u64> {
    stack.u64_at(BELOW.checked_add_signed(depth)?)
}
