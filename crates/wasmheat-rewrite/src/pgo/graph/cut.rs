//! Taking a call out of its block, so that a pass can put other code in its place.

use wasmheat_symbols::Origin;

use super::{Block, Call, Catch, ENTRY, Exit, Graph, Id, Liveness, Local, Op};

/// A call that was taken out of its block. That block now ends by setting `arguments`, and is yet
/// to be given an exit.
pub(in crate::pgo) struct Cut {
    pub call: Call,
    pub origin: Origin,
    pub arguments: Vec<Local>,
    pub results: Vec<Local>,
    /// What follows the call, and expects `results`. Nothing follows a tail call.
    pub after: Option<Id>,
    catches: Vec<Catch>,
}

impl Graph {
    /// Takes out the last call of a block that has a shape and `is_chosen`. Working from the end,
    /// no instruction moves twice.
    pub fn cut_at_call(&mut self, id: Id, is_chosen: impl Fn(&Call) -> bool) -> Option<Cut> {
        let mut ops = self.blocks[id].ops().enumerate().rev();
        let (position, call, shape) = ops.find_map(|(position, op)| {
            let call = op.as_call().filter(|call| is_chosen(call))?;
            Some((position, call.clone(), call.shape.clone()?))
        })?;
        drop(ops);
        let beneath = self.add_locals(&shape.beneath);
        let arguments = self.add_locals(&shape.operands);
        let results = self.add_locals(&shape.results);

        let block = &mut self.blocks[id];
        let rest = block.insts.split_off(position + 1);
        let origin = block.insts.pop()?.origin;
        let operands = beneath.iter().chain(&arguments);
        block.extend(origin, operands.rev().map(|&local| Op::Set(local)));
        let restored = beneath.iter().chain(&results).map(|&local| Op::Get(local));
        let catches = block.catches.clone();
        let mut after = Block {
            exit: std::mem::take(&mut block.exit),
            exit_origin: std::mem::replace(&mut block.exit_origin, origin),
            edges: std::mem::take(&mut block.edges),
            catches: catches.clone(),
            ..Block::new(origin, restored, block.count)
        };
        after.insts.extend(rest);
        Some(Cut {
            after: (!call.is_tail).then(|| self.add_block(after)),
            call,
            origin,
            arguments,
            results,
            catches,
        })
    }

    /// Puts a callee's graph in the place of a call. `id` is the block that `cut` was taken from.
    pub fn splice(&mut self, id: Id, cut: &Cut, callee: Self) {
        let liveness = Liveness::of(&callee);
        let parameters = callee.parameters as Local;
        let (entry, first_local) = self.absorb(callee, cut.origin);
        // In place of a tail call, the callee's returns and tail calls are the caller's own.
        if !cut.call.is_tail {
            for block in &mut self.blocks[entry..] {
                let was_tail_call = match block.insts.last_mut().map(|inst| &mut inst.op) {
                    Some(Op::Call(call)) => std::mem::take(&mut call.is_tail),
                    _ => false,
                };
                if was_tail_call || block.exit == Exit::Return {
                    cut.resume(block);
                }
                block.catches.extend(&cut.catches);
            }
        }
        // A local that is read before it is written must be zero on every call, not just the first.
        for local in liveness.at_start(ENTRY).iter() {
            let value = match local < parameters {
                true => Some(Op::Get(cut.arguments[local as usize])),
                false => Op::zero(self.locals[(first_local + local) as usize]),
            };
            if let Some(value) = value {
                self.blocks[id].extend(cut.origin, [value, Op::Set(first_local + local)]);
            }
        }
        self.blocks[id].jump_to(entry);
    }

    /// Appends the blocks and locals of a function that is called at `call`. Returns its entry and
    /// its first local.
    fn absorb(&mut self, other: Self, call: Origin) -> (Id, Local) {
        let (first_block, first_local) = (self.blocks.len(), self.locals.len() as Local);
        self.locals.extend(other.locals);
        self.original_fuel += other.original_fuel;
        self.inlined_calls.push(call);
        let number = self.inlined_calls.len() as u32;
        let nested = |origin: Origin| match origin.is_known() {
            true => Origin {
                inlined_call: number + origin.inlined_call,
                ..origin
            },
            false => call,
        };
        (self.inlined_calls).extend(other.inlined_calls.into_iter().map(nested));
        for mut block in other.blocks {
            block.retarget(|target| target + first_block);
            block.exit_origin = nested(block.exit_origin);
            for inst in &mut block.insts {
                inst.origin = nested(inst.origin);
                (inst.op.local_mut().into_iter()).for_each(|local| *local += first_local);
            }
            self.blocks.push(block);
        }
        (first_block, first_local)
    }
}

impl Cut {
    /// A block that runs `ops`, which leave the call's results, and goes on after the call.
    pub fn path(&self, ops: impl IntoIterator<Item = Op>, count: f64) -> Block {
        let mut block = Block::new(self.origin, ops, count);
        block.catches.clone_from(&self.catches);
        self.resume(&mut block);
        block
    }

    /// A path that makes the call as it was.
    pub fn original_path(&self, count: f64) -> Block {
        let mut call = Call {
            count,
            ..self.call.clone()
        };
        call.clear_beneath();
        let arguments = self.arguments.iter().map(|&local| Op::Get(local));
        self.path(arguments.chain([Op::Call(Box::new(call))]), count)
    }

    /// Ends a block that has left the call's results on the stack.
    fn resume(&self, block: &mut Block) {
        if let Some(after) = self.after {
            let results = self.results.iter().rev();
            block.extend(self.origin, results.map(|&local| Op::Set(local)));
            block.jump_to(after);
        }
    }
}
