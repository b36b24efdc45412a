//! The heap probes of one function.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wasm_encoder::{BlockType, InstructionSink, ValType};
use wasmparser::{FrameKind, FuncType, Operator};

use super::allocator::MEMORY_STACK_POINTER;
use super::runtime::{Runtime, ShadowStack, at, integer, push_role, push_size, widen};
use super::tripwires::Tripwires;
use super::{Allocator, Convention, Hook, Parameter, ProbedAllocator, UNKNOWN_BLOCK};
use crate::edit::body::Body;
use crate::edit::editor::NewBody;
use crate::edit::edits::Edits;

const GLOBAL_SET: u8 = 0x24;
const MEMORY_GROW: u8 = 0x40;
/// `i32.add` and `i64.add`.
const ADD: [u8; 2] = [0x6a, 0x7c];

pub(super) struct Probed<'a> {
    pub allocator: &'a Allocator,
    pub ty: &'a FuncType,
    pub functions: ProbedAllocator,
}

pub(super) struct Probes<'a> {
    pub file: &'a [u8],
    pub runtime: &'a Runtime,
    pub allocators: &'a BTreeMap<u32, Probed<'a>>,
    pub tripwires: Tripwires<'a>,
    /// The functions that call [`Hook::Entered`].
    pub entries: BTreeSet<u32>,
    pub watches_every_frame: bool,
}

/// A function's new body if it changes, and the index and body of its copy if it has one.
type Bodies = (Option<NewBody>, Option<(u32, NewBody)>);

impl Probes<'_> {
    pub fn instrument(&self, index: u32, body: &mut Body<'_>) -> wasmparser::Result<Bodies> {
        let mut edits = Edits::new(body);
        let probed = self.allocators.get(&index);
        let stack = self.runtime.stack.filter(|_| self.watches_every_frame);
        let mut awaits_its_frame =
            probed.is_some_and(|it| it.allocator.convention == Convention::MemoryStack);
        let (mut last_constant, mut pointer_local) = (0, None);
        let mut tripwires = self.tripwires.placer(&body.range);
        loop {
            if probed.is_none() && tripwires.is_none() {
                body.pass_instructions(|op| {
                    op != MEMORY_GROW && (op != GLOBAL_SET || stack.is_none())
                })?;
            }
            if body.operators.eof() {
                break;
            }
            let (operator, offset) = body.operators.read_with_offset()?;
            let instruction = offset..body.operators.original_position();
            body.validator.op(offset, &operator)?;
            if let Some(tripwires) = &mut tripwires {
                tripwires.visit(&mut edits, &operator, offset);
            }
            match operator {
                Operator::MemoryGrow { mem } => edits.substitute(instruction, |code| {
                    code.call(self.runtime.growers[mem as usize]);
                }),
                Operator::Call { .. } | Operator::ReturnCall { .. } => {
                    self.bypass_probes(&mut edits, probed, &operator, instruction)
                }
                Operator::I32Const { value } => last_constant = value.max(0) as u32,
                Operator::GlobalSet { global_index }
                    if awaits_its_frame
                        && global_index == MEMORY_STACK_POINTER
                        && !is_in_if(body) =>
                {
                    awaits_its_frame = false;
                    self.enter_on_memory_stack(&mut edits, instruction.end, last_constant);
                }
                Operator::GlobalSet { global_index }
                    if let Some(stack) = stack.filter(|stack| stack.pointer == global_index)
                        && !self.pops_a_frame(offset) =>
                {
                    let local = *pointer_local
                        .get_or_insert_with(|| edits.add_local(integer(stack.is_64_bit)));
                    check_depth(&mut edits, offset, stack, local);
                }
                _ => {}
            }
        }
        body.operators.finish()?;

        let copy = probed.and_then(|probed| probed.functions.copy);
        let copy = copy.map(|copy| (copy, edits.clone().finish(&[], &[])));
        let mut prologue = Vec::new();
        if self.entries.contains(&index) {
            let code = &mut InstructionSink::new(&mut prologue);
            code.i64_const(0)
                .call(self.runtime.hook(Hook::Entered))
                .drop();
        }
        let unlikely = match probed.filter(|_| copy.is_some()) {
            Some(probed) => self.enter(&mut prologue, &mut edits, probed),
            None => Vec::new(),
        };
        let is_changed = !prologue.is_empty() || !edits.is_empty();
        Ok((is_changed.then(|| edits.finish(&prologue, &unlikely)), copy))
    }

    /// An allocator that calls another of its kind calls the copy. The host would pass over the
    /// inner allocation anyway, but only after a look at the stack.
    fn bypass_probes(
        &self,
        edits: &mut Edits<'_>,
        caller: Option<&Probed<'_>>,
        call: &Operator<'_>,
        instruction: Range<usize>,
    ) {
        if let Operator::Call { function_index } | Operator::ReturnCall { function_index } = call
            && let Some((caller, callee)) = caller.zip(self.allocators.get(function_index))
            && let Some(copy) = callee.functions.copy
            && caller.functions.copy.is_some()
            && caller.allocator.allocates() == callee.allocator.allocates()
            && (!callee.allocator.takes_blocks() || caller.allocator.passes_its_block_on)
        {
            edits.substitute(instruction, |code| {
                match call {
                    Operator::Call { .. } => code.call(copy),
                    _ => code.return_call(copy),
                };
            });
        }
    }

    /// Whether a positive constant has just been added. If the bytes only look like that, the
    /// depth is missed for one frame.
    fn pops_a_frame(&self, offset: usize) -> bool {
        const NEGATIVE_OR_UNFINISHED: u8 = 0xc0;
        matches!(self.file[..offset], [.., constant, add]
            if ADD.contains(&add) && constant & NEGATIVE_OR_UNFINISHED == 0)
    }

    /// Writes an allocator's prologue. Returns where its rare branches are.
    fn enter(&self, bytes: &mut Vec<u8>, edits: &mut Edits<'_>, probed: &Probed<'_>) -> Vec<usize> {
        let Probed { allocator, ty, .. } = probed;
        let runtime = self.runtime;
        let Some(reporter) = probed.functions.reporter else {
            let code = &mut InstructionSink::new(bytes);
            push_role(code, allocator, ty, Parameter::Block);
            code.call(runtime.hook(Hook::Freed)).drop();
            return Vec::new();
        };
        let mut unlikely = Vec::new();
        let mut report_if = |bytes: &mut Vec<u8>| {
            unlikely.push(bytes.len());
            let code = &mut InstructionSink::new(bytes);
            code.if_(BlockType::Empty);
            for parameter in 0..ty.params().len() as u32 {
                code.local_get(parameter);
            }
            code.return_call(reporter).end();
        };
        let cost = edits.add_local(ValType::I64);
        let code = &mut InstructionSink::new(bytes);
        push_size(code, allocator, ty);
        self.runs_out(code, cost);
        report_if(bytes);
        if allocator.takes_blocks() {
            let code = &mut InstructionSink::new(bytes);
            push_role(code, allocator, ty, Parameter::Block);
            code.call(runtime.hook(Hook::MayBeTracked)).i32_wrap_i64();
            report_if(bytes);
        }
        self.count_down(&mut InstructionSink::new(bytes), cost);
        unlikely
    }

    /// A function of Go is entered again after a goroutine switch, and starts over after its
    /// stack has grown. It makes its frame only once, so the probe comes after that.
    fn enter_on_memory_stack(&self, edits: &mut Edits<'_>, offset: usize, frame_bytes: u32) {
        const RETURN_ADDRESS_BYTES: u64 = 8;
        const SIZE_BYTES: u64 = 8;
        let [size, cost] = [ValType::I64; 2].map(|ty| edits.add_local(ty));
        let countdown = self.runtime.countdown;
        let argument = u64::from(frame_bytes) + RETURN_ADDRESS_BYTES;
        edits.insert(offset, |code| {
            // A function that only has the name of Go's may have no such stack, and must not trap.
            code.block(BlockType::Empty)
                .global_get(MEMORY_STACK_POINTER);
            code.i64_extend_i32_u();
            code.i64_const((argument + SIZE_BYTES) as i64).i64_add();
            self.runtime.push_memory_bytes(code).i64_gt_u().br_if(0);
            code.global_get(MEMORY_STACK_POINTER).i64_load(at(argument));
            code.local_tee(size).i64_eqz().br_if(0).local_get(size);
            self.runs_out(code, cost);
            code.if_(BlockType::Empty).global_get(countdown);
            code.i64_const(UNKNOWN_BLOCK as i64).local_get(size);
            code.i64_const(0).call(self.runtime.hook(Hook::Allocated));
            code.global_set(countdown).else_();
            self.count_down(code, cost);
            code.end().end();
        });
    }

    /// Takes a size. One more is counted, so that a block of no bytes can be sampled too.
    fn runs_out(&self, code: &mut InstructionSink<'_>, cost: u32) {
        code.i64_const(1).i64_add().local_tee(cost);
        code.global_get(self.runtime.countdown).i64_ge_u();
    }

    fn count_down(&self, code: &mut InstructionSink<'_>, cost: u32) {
        let countdown = self.runtime.countdown;
        code.global_get(countdown).local_get(cost).i64_sub();
        code.global_set(countdown);
    }
}

fn is_in_if(body: &Body<'_>) -> bool {
    (body.validator.get_control_frame(0)).is_some_and(|frame| frame.kind == FrameKind::If)
}

fn check_depth(edits: &mut Edits<'_>, offset: usize, stack: ShadowStack, local: u32) {
    edits.insert(offset, |code| {
        widen(code.local_tee(local).local_get(local), stack.is_64_bit);
        code.global_get(stack.lowest).i64_lt_u();
    });
    edits.replace_with_unlikely_if(offset..offset, |bytes| {
        let code = &mut InstructionSink::new(bytes);
        widen(code.local_get(local), stack.is_64_bit).call(stack.deepen);
    });
}
