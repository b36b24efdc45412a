//! Keeping values on the operand stack, where they take no fuel to store and to load.
//!
//! A `local.set` and the next `local.get` of that local become one `local.tee`, which cleaning up
//! removes if the local is not read again. Either the value waits on the stack, or the instructions
//! that compute it move down to where it is needed.

use super::{Block, Effect, Graph, Inst, Local, Op};

/// How many instructions are searched, on either side of a store.
const WINDOW: usize = 48;

impl Graph {
    /// No call can be cut out afterwards, as what lies beneath it may have changed.
    pub fn stackify(&mut self) {
        // A handler may read a local whose store would come too late.
        let blocks = self.blocks.iter_mut();
        (blocks.filter(|block| block.catches.is_empty())).for_each(stackify);
        self.calls_mut().for_each(|call| call.shape = None);
    }
}

fn stackify(block: &mut Block) {
    let mut before = std::mem::take(&mut block.insts);
    // In reverse.
    let mut after: Vec<Inst> = Vec::with_capacity(before.len());
    while let Some(inst) = before.pop() {
        let load = match inst.op {
            Op::Set(local) => next_load(&after, local).map(|position| (local, position)),
            _ => None,
        };
        let moved = load.and_then(|(_, position)| {
            let between = &after[position + 1..];
            match can_wait_beneath(between) {
                true => Some(0),
                false => expression_length(&before)
                    .filter(|length| can_move_past(&before[before.len() - length..], between)),
            }
        });
        match load.zip(moved) {
            Some(((local, position), length)) => {
                after[position] = Op::Tee(local).at(inst.origin);
                let expression = before.drain(before.len() - length..).rev();
                after.splice(position + 1..position + 1, expression);
            }
            None => after.push(inst),
        }
    }
    after.reverse();
    block.insts = after;
}

fn next_load(reversed: &[Inst], local: Local) -> Option<usize> {
    let mut nearest = reversed.iter().enumerate().rev().take(WINDOW);
    let (position, inst) = nearest.find(
        |(_, inst)| matches!(inst.op, Op::Get(it) | Op::Set(it) | Op::Tee(it) if it == local),
    )?;
    matches!(inst.op, Op::Get(_)).then_some(position)
}

/// Whether the instructions leave the stack as they find it, and take nothing from it.
fn can_wait_beneath(reversed: &[Inst]) -> bool {
    let height = reversed.iter().rev().try_fold(0_u32, |height, inst| {
        let (pops, pushes) = inst.op.arity();
        Some(height.checked_sub(pops)? + pushes)
    });
    height == Some(0)
}

/// How many of the last instructions compute the top of the stack, if they do nothing else.
fn expression_length(insts: &[Inst]) -> Option<usize> {
    let mut missing = 1;
    for (length, inst) in (1..=WINDOW).zip(insts.iter().rev()) {
        let (pops, pushes) = inst.op.arity();
        if pushes != 1 || inst.op.effect() > Effect::Traps || inst.op.written_local().is_some() {
            return None;
        }
        missing = missing - 1 + pops;
        if missing == 0 {
            return Some(length);
        }
    }
    None
}

fn can_move_past(expression: &[Inst], between: &[Inst]) -> bool {
    let worst = |insts: &[Inst]| insts.iter().map(|inst| inst.op.effect()).max();
    let reads = |local| {
        expression
            .iter()
            .any(|it| matches!(it.op, Op::Get(read) if read == local))
    };
    let may_read_state = |inst: &Inst| matches!(inst.op, Op::GlobalGet(_) | Op::Plain(_));
    // Of two traps, the first must stay the first.
    let tolerated = match worst(expression) {
        Some(Effect::Traps) => Effect::None,
        _ if expression.iter().any(may_read_state) => Effect::Traps,
        _ => Effect::Throws,
    };
    worst(between) <= Some(tolerated)
        && !(between.iter().filter_map(|inst| inst.op.written_local())).any(reads)
}
