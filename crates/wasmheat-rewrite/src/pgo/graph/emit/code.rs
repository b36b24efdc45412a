//! The bytes of a body in the making, and what is noted about them.

use wasm_encoder::{BlockType, Encode, InstructionSink, RefType, ValType};
use wasmheat_symbols::{Origin, Origins};

use crate::edit::editor::{ModuleEditor, NewBody};
use crate::pgo::graph::{Graph, Inst, Local, Op};
use crate::probes::ENTRY_FUEL;

/// An index of a type that is yet to be added is padded to this length, which holds any.
const TYPE_INDEX_BYTES: usize = 3;

/// A function's new body.
#[derive(Default)]
pub(in crate::pgo) struct Emitted {
    pub body: NewBody,
    pub origins: Origins,
    /// What it burns by the counts of its graph.
    pub fuel: f64,
    /// Where the type of a `block` with these results is missing.
    block_types: Vec<(usize, Vec<ValType>)>,
}

/// A local that cannot be null only counts as set up to the end of the scope that sets it. One
/// that is read after that must be *relaxed*: declared as nullable, and checked at each read.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Readable,
    Unset,
    Relaxed,
}

pub(super) struct Code {
    pub emitted: Emitted,
    /// How many scopes are open.
    pub depth: u32,
    states: Vec<State>,
    /// The locals that have become readable, each with the depth at which it did.
    set: Vec<(u32, Local)>,
    /// The locals that turned out to need relaxing.
    pub unreadable: Vec<Local>,
}

impl Emitted {
    /// Its body, once the types that it needs have been added to the module.
    pub fn finish(&self, editor: &mut ModuleEditor<'_>) -> NewBody {
        let mut body = self.body.clone();
        for (offset, results) in &self.block_types {
            let index = editor.add_type(&[], results);
            let padded = [
                index as u8 | 0x80,
                (index >> 7) as u8 | 0x80,
                (index >> 14) as u8,
            ];
            body.bytes[*offset..][..TYPE_INDEX_BYTES].copy_from_slice(&padded);
        }
        body
    }
}

impl Code {
    /// Starts with the declarations of the locals.
    pub fn new(graph: &Graph, relaxed: &[Local]) -> Self {
        let mut states = vec![State::Readable; graph.locals.len()];
        let mut types = graph.locals.clone();
        for local in graph.parameters..types.len() {
            if let ValType::Ref(RefType { nullable, .. }) = &mut types[local]
                && !*nullable
            {
                *nullable = relaxed.binary_search(&(local as Local)).is_ok();
                states[local] = if *nullable {
                    State::Relaxed
                } else {
                    State::Unset
                };
            }
        }
        let mut emitted = Emitted::default();
        emitted.body.locals = types.len();
        emitted
            .origins
            .inlined_calls
            .clone_from(&graph.inlined_calls);
        emitted.fuel = graph.entries() * ENTRY_FUEL as f64;
        let groups = types[graph.parameters..].chunk_by(ValType::eq);
        groups.clone().count().encode(&mut emitted.body.bytes);
        for group in groups {
            group.len().encode(&mut emitted.body.bytes);
            group[0].encode(&mut emitted.body.bytes);
        }
        Self {
            emitted,
            depth: 0,
            states,
            set: Vec::new(),
            unreadable: Vec::new(),
        }
    }

    /// For instructions that burn no fuel.
    pub fn sink(&mut self) -> InstructionSink<'_> {
        InstructionSink::new(&mut self.emitted.body.bytes)
    }

    /// For one instruction that runs `count` times.
    pub fn charged(&mut self, count: f64) -> InstructionSink<'_> {
        self.emitted.fuel += count;
        self.sink()
    }

    /// Says what the next instructions stand for.
    pub fn mark(&mut self, origin: Origin) {
        let offset = self.emitted.body.bytes.len() as u32;
        let instructions = &mut self.emitted.origins.instructions;
        if origin.is_known() && instructions.last().is_none_or(|last| last.1 != origin) {
            instructions.pop_if(|last| last.0 == offset);
            instructions.push((offset, origin));
        }
    }

    /// Hints the branch that comes next.
    pub fn hint(&mut self, is_likely: Option<bool>) {
        let NewBody { bytes, hints, .. } = &mut self.emitted.body;
        (is_likely.into_iter()).for_each(|is_likely| hints.push(bytes.len(), is_likely));
    }

    pub fn insts(&mut self, insts: &[Inst], count: f64) {
        let mut previous = &Op::Drop;
        for Inst { op, origin } in insts {
            self.mark(*origin);
            op.encode(&mut self.emitted.body.bytes);
            let length = match (previous, op) {
                (Op::Const(length), Op::Call(call)) if call.is_bulk() => length.unsigned(),
                _ => 0,
            };
            self.emitted.fuel += count * (op.fuel() + length as f64);
            self.follow_local(op, count);
            previous = op;
        }
    }

    fn follow_local(&mut self, op: &Op, count: f64) {
        let (Op::Get(local) | Op::Set(local) | Op::Tee(local)) = *op else {
            return;
        };
        match (self.states[local as usize], op) {
            (State::Readable, _) | (State::Relaxed, Op::Set(_)) => {}
            (State::Relaxed, _) => drop(self.charged(count).ref_as_non_null()),
            (State::Unset, Op::Get(_)) => self.unreadable.push(local),
            (State::Unset, _) => {
                self.states[local as usize] = State::Readable;
                self.set.push((self.depth, local));
            }
        }
    }

    pub fn open_block(&mut self, results: &[ValType]) {
        const BLOCK: u8 = 0x02;
        match *results {
            [] => drop(self.sink().block(BlockType::Empty)),
            [only] => drop(self.sink().block(BlockType::Result(only))),
            _ => {
                let bytes = &mut self.emitted.body.bytes;
                bytes.push(BLOCK);
                (self.emitted.block_types).push((bytes.len(), results.to_vec()));
                bytes.extend([0; TYPE_INDEX_BYTES]);
            }
        }
        self.depth += 1;
    }

    /// Follows an instruction that ends the innermost scope, or starts its next part.
    pub fn forget_set_locals(&mut self) {
        while let Some((_, local)) = self.set.pop_if(|(depth, _)| *depth >= self.depth) {
            self.states[local as usize] = State::Unset;
        }
    }

    /// Follows an instruction that ends the innermost scope.
    pub fn leave(&mut self) {
        self.forget_set_locals();
        self.depth -= 1;
    }

    pub fn close(&mut self) {
        self.sink().end();
        self.leave();
    }
}
