//! From a valid function body to a graph.
//!
//! At each control instruction, the stack is saved to locals, one for each depth and type, and
//! what the next block needs is loaded again. Cleaning up removes most of that.

mod casts;
mod control;
mod counts;
mod dialect;
mod exceptions;
mod instruction;

use std::collections::HashMap;

use wasm_encoder::ValType;
use wasmheat_symbols::Origin;
use wasmheat_wasm::FileOffset;
use wasmparser::{FuncValidator, Operator, ValidatorResources};

use self::control::Frame;
pub(in crate::pgo) use self::counts::Counts;
use self::counts::Unknown;
pub(in crate::pgo) use self::dialect::Dialect;
use self::exceptions::{Clauses, find_clauses};
use super::{Block, Bulk, Catch, ENTRY, Edge, Graph, Id, Local, MAX_BLOCKS, MAX_LOCALS, Op, Shape};
use crate::edit::body::Function;
use crate::pgo::Reason;
use crate::probes::{Costs, DefaultCosts, ENTRY_FUEL};

/// Limits the work for each control instruction.
const MAX_STACK: usize = 100;
/// With these, a function stays below the size that engines allow when it is written again.
const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_WEIGHT: usize = 1_000_000;
/// Saving a deep stack at every branch would make a graph far larger than its code.
const WEIGHT_PER_BYTE: usize = 8;
const FREE_WEIGHT: usize = 512;

struct Lifter<'a> {
    graph: Graph,
    /// It is one instruction behind, and so knows the operands of the current one.
    validator: FuncValidator<ValidatorResources>,
    /// For each declared local, one more than its index in the graph, or 0 until it is used.
    /// Declaring thousands takes a few bytes, and each in the graph makes every analysis slower.
    declared: Vec<Local>,
    counts: Counts<'a>,
    dialect: &'a Dialect<'a>,
    /// That of the current instruction.
    origin: Origin,
    frames: Vec<Frame>,
    open_loops: usize,
    /// `None` in dead code.
    current: Option<Id>,
    /// How often control reaches the current instruction.
    flow: f64,
    /// The local in which each stack entry was last saved.
    saved: Vec<Local>,
    slots: HashMap<(usize, ValType), Local>,
    /// The handlers in force, the innermost first.
    catches: Vec<Catch>,
    clauses: HashMap<usize, Clauses>,
    unknown: Vec<Unknown>,
    /// A buffer for one instruction.
    encoded: Vec<u8>,
    /// The instructions, and the handlers and types that blocks and calls have noted.
    weight: usize,
    max_weight: usize,
}

/// The graph of a function, or why it must be left as it is.
pub(in crate::pgo) fn lift<'a>(
    function: &Function<'_>,
    dialect: &'a Dialect<'a>,
    counts: Counts<'a>,
) -> Result<Graph, Reason> {
    // The survey has validated it, so no error from the parser is to be expected.
    let unreadable = |_| Reason::Unsupported;
    let body = function.open(Default::default()).map_err(unreadable)?;
    let (mut operators, validator) = (body.operators, body.validator);
    let bytes = function.range().len();
    if bytes > MAX_BODY_BYTES {
        return Err(Reason::TooLarge);
    }
    let mut lifter = Lifter {
        graph: Graph {
            blocks: vec![Block::default()],
            ..Graph::default()
        },
        declared: vec![0; validator.len_locals() as usize],
        validator,
        counts,
        dialect,
        origin: Origin::default(),
        frames: Vec::new(),
        open_loops: 0,
        current: Some(ENTRY),
        flow: counts.at(operators.original_position()).unwrap_or(0.0),
        saved: Vec::new(),
        slots: HashMap::new(),
        catches: Vec::new(),
        clauses: match dialect.has_legacy_exceptions {
            true => find_clauses(operators.clone()).map_err(unreadable)?,
            false => HashMap::new(),
        },
        unknown: Vec::new(),
        encoded: Vec::new(),
        weight: 0,
        max_weight: MAX_WEIGHT.min(FREE_WEIGHT + WEIGHT_PER_BYTE * bytes),
    };
    lifter.graph.original_fuel = lifter.flow * ENTRY_FUEL as f64;
    lifter.open_function(function.type_index())?;
    let mut previous = Operator::Nop;
    while !operators.eof() {
        let (operator, offset) = operators.read_with_offset().map_err(unreadable)?;
        let next_count = counts.at(operators.original_position());
        lifter.origin = Origin::at(FileOffset(offset as u32));
        lifter.charge(&previous, &operator);
        if !lifter.control(&operator, next_count)? && lifter.current.is_some() {
            lifter.instruction(&operator)?;
            lifter.flow = next_count.unwrap_or(lifter.flow);
        }
        (lifter.validator.op(offset, &operator)).map_err(unreadable)?;
        lifter.check_size()?;
        previous = operator;
    }
    let mut graph = lifter.graph;
    counts::resolve(&mut graph, &lifter.unknown);
    graph.clean_up();
    Ok(graph)
}

impl Lifter<'_> {
    fn check_size(&self) -> Result<(), Reason> {
        let is_small = self.weight <= self.max_weight
            && self.graph.locals.len() <= MAX_LOCALS
            && self.graph.blocks.len() <= MAX_BLOCKS;
        is_small.then_some(()).ok_or(Reason::TooLarge)
    }

    /// A length is only known where it is a constant.
    fn charge(&mut self, previous: &Operator<'_>, operator: &Operator<'_>) {
        let length = match (previous, Bulk::of(operator, self.validator.resources())) {
            (Operator::I32Const { value }, Some(_)) => u64::from(*value as u32),
            _ => 0,
        };
        let (flat, per_unit) = DefaultCosts.of(operator);
        if self.current.is_some() {
            self.graph.original_fuel += self.flow * (flat + per_unit * length) as f64;
        }
    }

    fn push(&mut self, op: Op) {
        if let Some(id) = self.current {
            let shape = op.as_call().and_then(|call| call.shape.as_deref());
            self.weight += 1 + shape.map_or(0, Shape::values);
            self.graph.blocks[id].insts.push(op.at(self.origin));
        }
    }

    fn add_block(&mut self, block: Block) -> Id {
        self.weight += block.insts.len();
        self.graph.add_block(block)
    }

    fn new_block(&mut self, count: f64) -> Id {
        self.add_block(Block::new(self.origin, [], count))
    }

    /// A block that stores its payload in `slots`, and takes the edge.
    fn add_landing(&mut self, slots: &[Local], onward: Edge) -> Id {
        let stores = slots.iter().rev().map(|&slot| Op::Set(slot));
        let mut landing = Block::new(self.origin, stores, onward.count);
        landing.payload = Vec::from_iter(slots.iter().map(|&at| self.graph.locals[at as usize]));
        landing.jump_to(onward.target);
        self.add_block(landing)
    }

    /// Goes on in a block, with the stack of the innermost frame loaded.
    fn enter(&mut self, id: Id) {
        self.graph.blocks[id].catches.clone_from(&self.catches);
        self.weight += self.catches.len();
        (self.current, self.flow) = (Some(id), self.graph.blocks[id].count);
        self.load(self.base());
    }

    /// How many stack entries belong to outer frames. Those stay saved.
    fn base(&self) -> usize {
        self.frames.last().map_or(0, |frame| frame.base)
    }

    fn local(&mut self, index: u32) -> Result<Local, Reason> {
        if (index as usize) < self.graph.parameters {
            return Ok(index);
        }
        let known = &mut self.declared[index as usize];
        if *known == 0 {
            let ty = self.validator.get_local_type(index);
            let ty = ty.and_then(|ty| self.dialect.local_type(ty));
            *known = self.graph.add_local(ty.ok_or(Reason::Unsupported)?) + 1;
        }
        Ok(*known - 1)
    }

    fn slot(&mut self, depth: usize, ty: ValType) -> Local {
        *(self.slots.entry((depth, ty))).or_insert_with(|| self.graph.add_local(ty))
    }

    fn slots_from(&mut self, base: usize, types: &[ValType]) -> Vec<Local> {
        (base..)
            .zip(types)
            .map(|(depth, &ty)| self.slot(depth, ty))
            .collect()
    }

    /// The types of the innermost frame's stack, from the bottom, without the top `skipped`.
    fn stack_types(&self, skipped: usize) -> Result<Vec<ValType>, Reason> {
        let height = self.validator.operand_stack_height() as usize - self.base();
        if height > MAX_STACK {
            return Err(Reason::TooLarge);
        }
        let depths = (skipped..height).rev();
        self.known_types(depths.map(|depth| self.validator.get_operand_type(depth).flatten()))
    }

    fn local_types(&self, types: &[wasmparser::ValType]) -> Result<Vec<ValType>, Reason> {
        match types.len() {
            0..=MAX_STACK => self.known_types(types.iter().copied().map(Some)),
            _ => Err(Reason::TooLarge),
        }
    }

    fn known_types(
        &self,
        types: impl Iterator<Item = Option<wasmparser::ValType>>,
    ) -> Result<Vec<ValType>, Reason> {
        let types = types.map(|ty| self.dialect.local_type(ty?));
        types.collect::<Option<_>>().ok_or(Reason::Unsupported)
    }

    /// Empties the stack into locals.
    fn save(&mut self) -> Result<(), Reason> {
        let (base, types) = (self.base(), self.stack_types(0)?);
        let slots = self.slots_from(base, &types);
        slots
            .iter()
            .rev()
            .for_each(|&slot| self.push(Op::Set(slot)));
        self.saved.truncate(base);
        self.saved.extend(slots);
        Ok(())
    }

    fn load(&mut self, from: usize) {
        (from..self.saved.len()).for_each(|depth| self.push(Op::Get(self.saved[depth])));
    }
}
