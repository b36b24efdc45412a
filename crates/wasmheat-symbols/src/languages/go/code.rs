//! What the wasm of one Go function tells that its tables do not: which of Go's places each
//! instruction belongs to, and where the stack pointer is there.
//!
//! A body starts with a `br_table` over its places, and each block after that is where some resume.

use std::ops::Range;

use wasmheat_wasm::{FileOffset, read_body};
use wasmparser::Operator;

use super::tables::{Function, join, split};

const STACK_POINTER: u32 = 0;

/// An instruction, as one Go function sees it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Spot {
    /// That of the function, among the bodies.
    pub position: u32,
    /// Those that it may belong to. Never empty.
    pub places: Range<u32>,
    /// The bytes between the stack pointer and the function's return address, if known.
    pub depth: Option<i32>,
    pub role: Role,
}

/// What an instruction does with the return address that ends its places.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Other,
    Push,
    Call,
}

#[derive(Default)]
pub(super) struct Code {
    /// From each offset on, the places that an instruction may belong to.
    stretches: Vec<(u32, Range<u32>)>,
    /// From each offset on, the bytes between the stack pointer and the return address, if known.
    depths: Vec<(u32, Option<i32>)>,
    /// Each call that has a return address on Go's stack, the store before it, and that place.
    calls: Vec<(u32, (Role, u32))>,
    frame_bytes: u32,
}

impl Spot {
    /// Where the function picks the block to run, it is at its first place.
    pub fn entry(position: u32) -> Self {
        Self {
            position,
            places: 0..1,
            depth: None,
            role: Role::Other,
        }
    }

    /// The address that a call has pushed.
    pub fn return_address(&self) -> Option<u64> {
        (self.role == Role::Call).then(|| join(self.position, self.places.end))
    }
}

struct Scan {
    code: Code,
    /// The first place of each block, and the end of the last.
    blocks: Vec<u32>,
    /// The places where inlined calls were. Each is a `nop`.
    inline_marks: Vec<u32>,
    /// Where the current stretch began, and its first place.
    start: (u32, u32),
    /// The ends of the `nop`s since.
    nops: Vec<u32>,
}

impl Code {
    /// A body that cannot be read yields what came before the fault.
    pub fn of(file: &[u8], body: &Range<usize>, position: u32, function: Function<'_>) -> Self {
        let (frame_bytes, places) = function.extent();
        let last_call = function.inline_runs().filter_map(|(index, _)| index).max();
        let calls = 0..last_call.map_or(0, |last| last.min(places) + 1);
        let mut scan = Scan {
            code: Self {
                frame_bytes,
                ..Self::default()
            },
            blocks: vec![0, places],
            inline_marks: calls
                .filter_map(|index| function.inline_parent(index))
                .collect(),
            start: (body.start as u32, 0),
            nops: Vec::new(),
        };
        scan.inline_marks.sort_unstable();
        scan.inline_marks.dedup();
        let _ = scan.read(file, body, position);
        scan.close(body.end as u32, places);
        scan.code
    }

    pub fn spot(&self, position: u32, offset: FileOffset) -> Spot {
        let mut spot = Spot::entry(position);
        spot.depth = last_at(&self.depths, offset).copied().flatten();
        if let Ok(found) = self.calls.binary_search_by_key(&offset.0, |(at, _)| *at) {
            let (role, after) = self.calls[found].1;
            (spot.role, spot.places) = (role, after.saturating_sub(1)..after.max(1));
        } else if let Some(places) = last_at(&self.stretches, offset) {
            spot.places = places.clone();
        }
        spot
    }

    /// The call that returns to `place`.
    pub fn call_before(&self, place: u32) -> Option<FileOffset> {
        let call = self.calls.iter().find(|(_, it)| *it == (Role::Call, place));
        call.map(|(offset, _)| FileOffset(*offset))
    }
}

pub(super) fn last_at<T>(entries: &[(u32, T)], offset: FileOffset) -> Option<&T> {
    let before = &entries[..entries.partition_point(|(at, _)| *at <= offset.0)];
    before.last().map(|(_, entry)| entry)
}

impl Scan {
    fn read(&mut self, file: &[u8], body: &Range<usize>, position: u32) -> wasmparser::Result<()> {
        let mut operators = read_body(file, body).get_operators_reader()?;
        let frame = Some(self.code.frame_bytes as i32);
        let (mut nesting, mut dispatch_nesting, mut block) = (0_u32, 0, None);
        // What is about to be added to the stack pointer, and the constant before that.
        let (mut change, mut narrow, mut wide) = (None, None, None);
        let (mut depth, mut pushed) = (Some(0_i32), None);
        self.code.depths.push((body.start as u32, depth));
        while !operators.eof() {
            let (operator, offset) = operators.read_with_offset()?;
            let (offset, next) = (offset as u32, operators.original_position() as u32);
            let (before, earlier_change, constant) = (depth, change.take(), narrow.take());
            let stored = wide.take();
            match operator {
                Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. } => {
                    nesting += 1
                }
                Operator::BrTable { targets } if block.is_none() && dispatch_nesting == 0 => {
                    self.read_blocks(targets.targets().collect::<Result<_, _>>()?);
                    dispatch_nesting = nesting;
                    // So far the function may have been called, resumed or jumped in.
                    self.code.depths = vec![(body.start as u32, None), (next, depth)];
                }
                Operator::End if nesting == dispatch_nesting && nesting > 0 => {
                    (nesting, dispatch_nesting) = (nesting - 1, nesting - 1);
                    let entered = block.map_or(0, |left: usize| left + 1);
                    if let Some(&[first, _]) = self.blocks.get(entered..entered + 2) {
                        self.close(next, first);
                        depth = if entered > 0 { frame } else { depth };
                    }
                    block = Some(entered);
                }
                Operator::End => nesting = nesting.saturating_sub(1),
                Operator::Nop => self.nops.push(next),
                Operator::I32Const { value } => narrow = Some(value),
                Operator::I32Add => change = constant,
                Operator::I32Sub => change = constant.map(i32::wrapping_neg),
                Operator::LocalTee { .. } => change = earlier_change,
                Operator::GlobalSet {
                    global_index: STACK_POINTER,
                } => {
                    depth = depth
                        .zip(earlier_change)
                        .map(|(at, by)| at.wrapping_sub(by))
                }
                Operator::I64Const { value } => wide = Some(value as u64),
                Operator::I64Store { memarg } if memarg.offset == 0 && depth != frame => {
                    let own = stored.and_then(split).filter(|(own, _)| *own == position);
                    pushed = own.map(|(_, place)| (offset, place)).or(pushed);
                }
                Operator::Call { .. } | Operator::CallIndirect { .. } => {
                    if let Some((store, place)) = pushed.take() {
                        self.note_call([store, offset, next], place);
                        depth = depth.map(|depth| depth.wrapping_sub(8));
                    }
                }
                Operator::Return => depth = frame,
                _ => {}
            }
            if depth != before {
                self.code.depths.push((next, depth));
            }
        }
        Ok(())
    }

    /// `targets` has the block of each place, up to the last block.
    fn read_blocks(&mut self, targets: Vec<u32>) {
        let end = self.blocks.pop().unwrap_or(1);
        let changes = (1..targets.len()).filter(|place| targets[*place] != targets[place - 1]);
        self.blocks.extend(changes.map(|place| place as u32));
        self.blocks
            .extend((!targets.is_empty()).then_some(targets.len() as u32));
        self.blocks.push(end);
    }

    fn note_call(&mut self, [store, call, next]: [u32; 3], after: u32) {
        (self.code.calls).extend([(store, (Role::Push, after)), (call, (Role::Call, after))]);
        if after > self.start.1 {
            self.close(next, after);
        }
    }

    /// Ends the current stretch before `offset` and before the place `end`.
    fn close(&mut self, offset: u32, end: u32) {
        let (mut start, mut first) = self.start;
        let marks = &self.inline_marks;
        let marks = &marks[marks.partition_point(|mark| *mark < first)..];
        let marks = &marks[..marks.partition_point(|mark| *mark < end)];
        let mut add = |start: u32, places: Range<u32>| match places.is_empty() {
            // What follows a call up to the next block belongs to that call.
            true => {
                (self.code.stretches).push((start, places.end.saturating_sub(1)..places.end.max(1)))
            }
            false => self.code.stretches.push((start, places)),
        };
        if marks.len() == self.nops.len() {
            for (mark, after_nop) in marks.iter().zip(&self.nops) {
                add(start, first..mark + 1);
                (start, first) = (*after_nop, mark + 1);
            }
        }
        add(start, first..end);
        self.nops.clear();
        self.start = (offset, end);
    }
}
