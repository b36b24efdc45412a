//! What the wasm of one Go function tells that its tables do not: which of Go's places each
//! instruction belongs to, and where the stack pointer is there.
//!
//! A body starts with a `br_table` over its places, and each block after that is where some resume.

use std::ops::Range;

use wasmheat_wasm::{FileOffset, read_body};
use wasmparser::Operator;

use super::tables::{Function, split};

const STACK_POINTER: u32 = 0;

#[derive(Default)]
pub(super) struct Code {
    /// From each offset on, the places that an instruction may belong to.
    stretches: Vec<(u32, Range<u32>)>,
    /// From each offset on, the bytes between the stack pointer and the return address, if known.
    depths: Vec<(u32, Option<i32>)>,
    /// Each call that has a return address on Go's stack, and that address.
    calls: Vec<(u32, u64)>,
    pub frame_bytes: u32,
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

    /// Never empty. Where the function picks the block to run, it is the function's first place.
    pub fn places(&self, offset: FileOffset) -> Range<u32> {
        match self.return_address(offset).and_then(split) {
            Some((_, after)) => after.saturating_sub(1)..after.max(1),
            None => last_at(&self.stretches, offset).cloned().unwrap_or(0..1),
        }
    }

    pub fn depth(&self, offset: FileOffset) -> Option<i32> {
        *last_at(&self.depths, offset)?
    }

    /// The address that the call at `offset` has pushed.
    pub fn return_address(&self, offset: FileOffset) -> Option<u64> {
        let position = self.calls.binary_search_by_key(&offset.0, |(at, _)| *at);
        Some(self.calls[position.ok()?].1)
    }

    /// The call that returns to `address`.
    pub fn call_before(&self, address: u64) -> Option<FileOffset> {
        let call = self.calls.iter().find(|(_, pushed)| *pushed == address);
        call.map(|(offset, _)| FileOffset(*offset))
    }
}

fn last_at<T>(entries: &[(u32, T)], offset: FileOffset) -> Option<&T> {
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
                    let is_own = |pc: &u64| split(*pc).is_some_and(|(own, _)| own == position);
                    pushed = stored.filter(is_own).or(pushed);
                }
                Operator::Call { .. } | Operator::CallIndirect { .. } => {
                    if let Some(address) = pushed.take() {
                        self.note_call(offset, next, address);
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

    fn note_call(&mut self, offset: u32, next: u32, address: u64) {
        self.code.calls.push((offset, address));
        let after = address as u16 as u32;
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
