//! The heap probes of one function.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wasm_encoder::{BlockType, InstructionSink, ValType};
use wasmparser::{FuncType, Operator, WasmModuleResources};

use super::allocator::MEMORY_STACK_POINTER;
use super::runtime::{Runtime, ShadowStack, at, integer, push_role, push_size, widen};
use super::tripwires::Tripwires;
use super::{
    Allocator, Construction, Convention, Hook, Parameter, ProbedAllocator, UNKNOWN_BLOCK, arenas,
};
use crate::edit::body::Body;
use crate::edit::editor::{ModuleEditor, NewBody};
use crate::edit::edits::{Edits, Prologue};

const RETURN_ADDRESS_BYTES: u64 = 8;
const GLOBAL_SET: u8 = 0x24;
const MEMORY_GROW: u8 = 0x40;
const GC_PREFIX: u8 = 0xfb;
/// `i32.add` and `i64.add`.
const ADD: [u8; 2] = [0x6a, 0x7c];

pub(super) struct Probed<'a> {
    pub allocator: &'a Allocator,
    pub ty: &'a FuncType,
    pub functions: ProbedAllocator,
}

pub(crate) struct Probes<'a> {
    pub(super) file: &'a [u8],
    pub(super) runtime: Runtime,
    pub(super) allocators: BTreeMap<u32, Probed<'a>>,
    pub(super) tripwires: Tripwires<'a>,
    /// The functions that call [`Hook::Entered`].
    pub(super) entries: BTreeSet<u32>,
    pub(super) watches_every_frame: bool,
    /// The function that takes the size of a new object, in a module that can make one.
    pub(super) count_object: Option<u32>,
    /// The function that counts a block of an arena, and those that take such blocks.
    pub(super) arenas: Option<(u32, &'a BTreeSet<u32>)>,
}

/// A function's new body if it changes, and the index and body of its copy if it has one.
pub(crate) type Bodies = (Option<NewBody>, Option<(u32, NewBody)>);

impl Probes<'_> {
    /// Adds the probes that lie within a function. `before_tripwire` runs before each one's hook.
    pub fn visit(
        &self,
        index: u32,
        body: &mut Body<'_>,
        edits: &mut Edits<'_>,
        before_tripwire: &[u8],
    ) -> wasmparser::Result<()> {
        let probed = self.allocators.get(&index);
        let stack = self.runtime.stack.filter(|_| self.watches_every_frame);
        let makes_a_frame =
            probed.is_some_and(|it| it.allocator.convention == Convention::MemoryStack);
        // What has just been subtracted, if that was a constant.
        let (mut last_constant, mut subtracted, mut pointer_local) = (None, None, None);
        let mut tripwires = self.tripwires.placer(&body.range);
        let take_block =
            (self.arenas).and_then(|(take, users)| users.contains(&index).then_some(take));
        let (mut length_local, mut store_locals) = (None, None);
        loop {
            if probed.is_none() && tripwires.is_none() && take_block.is_none() {
                body.pass_instructions(|op| {
                    op != MEMORY_GROW && op != GC_PREFIX && (op != GLOBAL_SET || stack.is_none())
                })?;
            }
            if body.operators.eof() {
                break;
            }
            let (operator, offset) = body.operators.read_with_offset()?;
            let instruction = offset..body.operators.original_position();
            body.validator.op(offset, &operator)?;
            if let Some(tripwires) = &mut tripwires {
                tripwires.visit(edits, &operator, offset, before_tripwire);
            }
            let frame = subtracted.filter(|&bytes| u64::from(bytes) > RETURN_ADDRESS_BYTES);
            (last_constant, subtracted) = match operator {
                Operator::I32Const { value } => (u32::try_from(value).ok(), None),
                Operator::I32Sub => (None, last_constant),
                Operator::LocalTee { .. } => (None, subtracted),
                _ => (None, None),
            };
            match operator {
                Operator::MemoryGrow { mem } => edits.substitute(instruction, |code| {
                    code.call(self.runtime.growers[mem as usize]);
                }),
                Operator::Call { .. } | Operator::ReturnCall { .. } => {
                    self.bypass_probes(edits, probed, &operator, instruction)
                }
                Operator::GlobalSet {
                    global_index: MEMORY_STACK_POINTER,
                } if let Some(bytes) = frame.filter(|_| makes_a_frame) => {
                    self.enter_on_memory_stack(edits, instruction.end, bytes);
                }
                Operator::GlobalSet { global_index }
                    if let Some(stack) = stack.filter(|stack| stack.pointer == global_index)
                        && !self.pops_a_frame(offset) =>
                {
                    let local = *pointer_local
                        .get_or_insert_with(|| edits.add_local(integer(stack.is_64_bit)));
                    check_depth(edits, offset, stack, local);
                }
                _ if let Some((made, count)) =
                    Construction::of(&operator).zip(self.count_object) =>
                {
                    let ty = body.validator.resources().sub_type_at(made.ty);
                    let ty = &ty.expect("it has been validated").composite_type.inner;
                    made.probe(ty, edits, offset, (count, &mut length_local));
                }
                _ if let Some(take) = take_block.filter(|_| arenas::may_take_block(&operator)) => {
                    arenas::probe(edits, offset, take, &mut store_locals);
                }
                _ => {}
            }
        }
        body.operators.finish()
    }

    /// `inner` is the prologue of other probes. An allocator's copy has it too.
    pub fn finish(&self, index: u32, mut edits: Edits<'_>, inner: &Prologue) -> Bodies {
        let probed = self.allocators.get(&index);
        let copy = probed.and_then(|probed| probed.functions.copy);
        let copy = copy.map(|copy| (copy, edits.clone().finish(inner)));
        let mut prologue = Prologue::default();
        if self.entries.contains(&index) {
            let hook = self.runtime.hook(Hook::Entered);
            prologue.code().i64_const(0).call(hook).drop();
        }
        if let Some(probed) = probed.filter(|_| copy.is_some()) {
            self.enter(&mut prologue, &mut edits, probed);
        }
        prologue.append(inner);
        let is_changed = !prologue.bytes.is_empty() || !edits.is_empty();
        (is_changed.then(|| edits.finish(&prologue)), copy)
    }

    /// Takes what [`Self::finish`] has given for each function.
    pub fn set_bodies(editor: &mut ModuleEditor<'_>, bodies: Vec<Bodies>) {
        let (bodies, copies): (Vec<_>, Vec<_>) = bodies.into_iter().unzip();
        editor.set_bodies(bodies);
        for (function, body) in copies.into_iter().flatten() {
            editor.set_body(function, body);
        }
    }

    /// Whether a function has a reporter.
    pub fn allocates(&self, index: u32) -> bool {
        (self.allocators.get(&index)).is_some_and(|it| it.functions.reporter.is_some())
    }

    /// Whether a tripwire starts in a body.
    pub fn has_tripwire(&self, body: &Range<usize>) -> bool {
        self.tripwires.placer(body).is_some()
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

    /// Writes an allocator's prologue.
    fn enter(&self, prologue: &mut Prologue, edits: &mut Edits<'_>, probed: &Probed<'_>) {
        let Probed { allocator, ty, .. } = probed;
        let runtime = &self.runtime;
        let Some(reporter) = probed.functions.reporter else {
            let code = &mut prologue.code();
            push_role(code, allocator, ty, Parameter::Block);
            code.call(runtime.hook(Hook::Freed)).drop();
            return;
        };
        let push_parameters = |code: &mut InstructionSink<'_>| {
            for parameter in 0..ty.params().len() as u32 {
                code.local_get(parameter);
            }
        };
        // A guest that keeps its own accounts has every block in them, and may lack tail calls.
        if runtime.site.is_some() {
            push_parameters(&mut prologue.code());
            prologue.code().call(reporter).return_();
            return;
        }
        let report_if = |prologue: &mut Prologue| {
            push_parameters(&mut prologue.unlikely_if());
            prologue.code().return_call(reporter).end();
        };
        let cost = edits.add_local(ValType::I64);
        let code = &mut prologue.code();
        push_size(code, allocator, ty);
        runtime.runs_out(code, cost);
        report_if(prologue);
        if allocator.takes_blocks() {
            let code = &mut prologue.code();
            push_role(code, allocator, ty, Parameter::Block);
            code.call(runtime.hook(Hook::MayBeTracked)).i32_wrap_i64();
            report_if(prologue);
        }
        runtime.count_down(&mut prologue.code(), cost);
    }

    /// A function of Go is entered again after a goroutine switch, and starts over after its
    /// stack has grown. It makes its frame only once, so the probe comes after that. The optimizer
    /// may copy that code, but inlines nothing into an allocator.
    fn enter_on_memory_stack(&self, edits: &mut Edits<'_>, offset: usize, frame_bytes: u32) {
        const SIZE_BYTES: u64 = 8;
        let [size, cost] = [ValType::I64; 2].map(|ty| edits.add_local(ty));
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
            self.runtime.count_down_or(code, cost, |code| {
                code.i64_const(UNKNOWN_BLOCK as i64).local_get(size);
                code.i64_const(0).call(self.runtime.hook(Hook::Allocated));
            });
            code.end();
        });
    }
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
