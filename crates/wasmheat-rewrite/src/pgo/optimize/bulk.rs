//! Doing a short `memory.copy` or `memory.fill` with loads and stores.
//!
//! An engine calls a routine of its own for these, and Wasmtime charges fuel for each byte. They
//! trap before they change anything. So here all loads come first, and then the highest store.

use std::collections::BTreeMap;

use wasm_encoder::{Instruction, MemArg, ValType};

use super::program::Program;
use super::{Action, Objective};
use crate::pgo::graph::{
    Binary, Block, Bulk, Call, Callee, Cut, Graph, Id, Local, MAX_LOCALS, Op, Value, Width,
};

/// The longest constant length that is expanded.
const MAX_CONSTANT_BYTES: u64 = 256;
/// The least share of short lengths that pays for testing them all.
const MIN_SHORT_SHARE: f64 = 0.5;
const BYTES_PER_PIECE: f64 = 11.0;
const GUARDED_BYTES: f64 = 260.0;
const BUDGET_SHARE: f64 = 0.5;

/// From each length on, the pieces that cover all lengths up to the next larger class.
const CLASSES: [(i32, &[Piece]); 4] = {
    use Place::{Before, Middle, Offset};
    [
        (
            17,
            &[
                (8, Offset(0)),
                (8, Offset(8)),
                (8, Before(16)),
                (8, Before(8)),
            ],
        ),
        (8, &[(8, Offset(0)), (8, Before(8))]),
        (4, &[(4, Offset(0)), (4, Before(4))]),
        (1, &[(1, Offset(0)), (1, Middle), (1, Before(1))]),
    ]
};

/// The bytes that one load and one store move, and where. Pieces may overlap.
type Piece = (u64, Place);

#[derive(Clone, Copy)]
enum Place {
    Offset(u64),
    Middle,
    /// So many bytes before the end.
    Before(i32),
}

#[derive(Clone, Copy)]
enum Length {
    Constant(u64),
    /// It was short this often.
    Short(f64),
}

/// The operands of one instruction.
struct Operands {
    kind: Bulk,
    memory: u32,
    destination: Local,
    /// For a fill, a word that has its value in each byte.
    source: Local,
    length: Local,
}

impl Program<'_, '_> {
    pub(super) fn expand_bulk(&mut self) {
        let graphs = self.hottest_first();
        let mut sites = Vec::new();
        for (index, graph) in &graphs {
            let is_hot_bulk = |call: &Call| call.is_bulk() && self.input.options.is_hot(call.count);
            if graph.calls().any(is_hot_bulk) {
                for (mark, (call, operands)) in (0..).zip(graph.calls_with_operands()) {
                    let length = is_hot_bulk(call).then(|| self.length(*index, call, operands[2]));
                    sites.extend(length.flatten().map(|length| (*index, call, mark, length)));
                }
            }
        }
        sites.sort_by(|a, b| b.1.count.total_cmp(&a.1.count));

        // By function and mark, with the locals that they add.
        let mut chosen: BTreeMap<u32, (BTreeMap<u32, Length>, usize)> = BTreeMap::new();
        for (index, call, mark, length) in sites {
            let (lengths, locals) = chosen.entry(index).or_default();
            let bytes = match length {
                Length::Constant(bytes) => BYTES_PER_PIECE * bytes.div_ceil(8) as f64,
                Length::Short(_) => GUARDED_BYTES,
            };
            *locals += call
                .shape
                .as_ref()
                .map_or(MAX_LOCALS, |shape| shape.values())
                + 1;
            if *locals <= MAX_LOCALS {
                let spent = self.budget.spend(bytes, BUDGET_SHARE);
                lengths.extend(spent.is_ok().then_some((mark, length)));
                let action = spent.map_or_else(Action::PassedOver, |()| Action::Expanded);
                self.note(index, call.offset, call.count, None, action);
            }
        }
        for (index, graph) in graphs {
            if let Some((lengths, _)) = chosen.get(&index).filter(|(all, _)| !all.is_empty()) {
                let mut graph = graph.marked();
                let length = |call: &Call| lengths.get(&call.mark?).copied();
                for id in 0..graph.blocks.len() {
                    while let Some(cut) = graph.cut_at_call(id, |call| length(call).is_some())
                        && let Some(length) = length(&cut.call)
                    {
                        expand(&mut graph, id, &cut, length);
                    }
                }
                self.input.options.tidy(&mut graph);
                self.replace(index, graph);
            }
        }
    }

    /// `None` if the instruction is better left as it is.
    fn length(&self, function: u32, call: &Call, operand: Option<Value>) -> Option<Length> {
        let is_for_fuel = self.input.options.objective == Objective::Fuel;
        let is_fill = matches!(
            call.callee,
            Callee::Bulk {
                kind: Bulk::Fill,
                ..
            }
        );
        match operand {
            // Engines do such a copy well by themselves.
            Some(Value::Constant(length)) => Some(length.unsigned())
                .filter(|bytes| {
                    (1..=MAX_CONSTANT_BYTES).contains(bytes) && (is_fill || is_for_fuel)
                })
                .map(Length::Constant),
            _ => (self
                .input
                .counts(function)?
                .at(Bulk::short_counter(call.offset)))
            .filter(|&short| !is_for_fuel && short >= MIN_SHORT_SHARE * call.count)
            .map(|short| Length::Short(short.min(call.count))),
        }
    }
}

fn expand(graph: &mut Graph, id: Id, cut: &Cut, length: Length) {
    let (Callee::Bulk { kind, memory }, &[destination, source, bytes]) =
        (cut.call.callee, cut.arguments.as_slice())
    else {
        unreachable!("only bulk instructions are chosen");
    };
    let mut operands = Operands {
        kind,
        memory,
        destination,
        source,
        length: bytes,
    };
    if kind == Bulk::Fill {
        operands.source = graph.add_local(ValType::I64);
        let byte = [
            Op::Get(source),
            Op::i32(0xff),
            narrow(Binary::And),
            Op::Extend,
        ];
        let spread = [
            Op::i64(0x0101_0101_0101_0101),
            Op::Binary(Width::I64, Binary::Mul),
        ];
        let ops = byte
            .into_iter()
            .chain(spread)
            .chain([Op::Set(operands.source)]);
        graph.blocks[id].extend(cut.origin, ops);
    }
    match length {
        Length::Constant(bytes) => {
            let width = 1 << bytes.ilog2().min(3);
            let offsets = (0..bytes.div_ceil(width)).map(|at| (at * width).min(bytes - width));
            let pieces = Vec::from_iter(offsets.map(|offset| (width, Place::Offset(offset))));
            let path = graph.add_block(cut.path(operands.moves(&pieces), cut.call.count));
            graph.blocks[id].jump_to(path);
        }
        Length::Short(count) => {
            let short = graph.add_edge_to(Block::new(cut.origin, [], count));
            let long = graph.add_edge_to(cut.original_path(cut.call.count - count));
            graph.blocks[id].extend(cut.origin, operands.is_short());
            graph.blocks[id].branch_to(short, long);
            operands.choose_class(graph, short.target, cut, count / CLASSES.len() as f64);
        }
    }
}

fn narrow(binary: Binary) -> Op {
    Op::Binary(Width::I32, binary)
}

impl Operands {
    /// An address from 2 GiB on counts as too long, as adding the length to it could wrap.
    fn is_short(&self) -> Vec<Op> {
        let mut ops = vec![Op::Get(self.destination)];
        if self.kind == Bulk::Copy {
            ops.extend([Op::Get(self.source), narrow(Binary::Or)]);
        }
        ops.extend([Op::i32(31), narrow(Binary::ShrS)]);
        ops.extend([
            Op::Get(self.length),
            Op::i32(1),
            narrow(Binary::Sub),
            narrow(Binary::Or),
        ]);
        ops.extend([Op::i32(Bulk::SHORT_BYTES), narrow(Binary::LtU)]);
        ops
    }

    /// Each class is taken to run `count` times.
    fn choose_class(&self, graph: &mut Graph, mut test: Id, cut: &Cut, count: f64) {
        let [larger @ .., (_, smallest)] = CLASSES;
        for (least, pieces) in larger {
            let rest = Block::new(cut.origin, [], graph.blocks[test].count - count);
            let [this, rest] =
                [cut.path(self.moves(pieces), count), rest].map(|it| graph.add_edge_to(it));
            let ops = [Op::Get(self.length), Op::i32(least), narrow(Binary::GeU)];
            graph.blocks[test].extend(cut.origin, ops);
            graph.blocks[test].branch_to(this, rest);
            test = rest.target;
        }
        graph.blocks[test] = cut.path(self.moves(smallest), count);
    }

    /// The last piece must reach the end.
    fn moves(&self, pieces: &[Piece]) -> Vec<Op> {
        let mut ops = Vec::new();
        for &piece in pieces {
            ops.extend(self.address(self.destination, piece.1));
            match self.kind {
                Bulk::Copy => {
                    ops.extend(self.address(self.source, piece.1));
                    ops.push(Op::of(self.accesses(piece).0, 1, 1));
                }
                Bulk::Fill => ops.push(Op::Get(self.source)),
            }
        }
        let stores = pieces.iter().rev().map(|&piece| self.accesses(piece).1);
        ops.extend(stores.map(|store| Op::of(store, 2, 0)));
        ops
    }

    fn address(&self, start: Local, place: Place) -> Vec<Op> {
        let distance = match place {
            Place::Offset(_) => return vec![Op::Get(start)],
            Place::Middle => [Op::i32(1), narrow(Binary::ShrU)],
            Place::Before(bytes) => [Op::i32(bytes), narrow(Binary::Sub)],
        };
        let ops = [Op::Get(start), Op::Get(self.length)].into_iter();
        ops.chain(distance).chain([narrow(Binary::Add)]).collect()
    }

    /// The load and the store.
    fn accesses(&self, (width, place): Piece) -> (Instruction<'static>, Instruction<'static>) {
        let at = MemArg {
            offset: if let Place::Offset(offset) = place {
                offset
            } else {
                0
            },
            align: 0,
            memory_index: self.memory,
        };
        match width {
            1 => (Instruction::I64Load8U(at), Instruction::I64Store8(at)),
            2 => (Instruction::I64Load16U(at), Instruction::I64Store16(at)),
            4 => (Instruction::I64Load32U(at), Instruction::I64Store32(at)),
            _ => (Instruction::I64Load(at), Instruction::I64Store(at)),
        }
    }
}
