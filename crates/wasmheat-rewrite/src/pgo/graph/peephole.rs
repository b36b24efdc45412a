//! Shorter forms for a few instructions in a row.
//!
//! An engine finds most of these by itself, so what they save is bytes and fuel. They also finish
//! what following constants has begun, such as a `select` whose condition is now known.

use super::integer::Binary::{Add, And, Eq, Ne, Xor};
use super::integer::Width::{I32, I64};
use super::{Block, Constant, Effect, Exit, Graph, Inst, Op};

/// The longest pattern.
const WINDOW: usize = 4;
/// How far a store to a global looks back for one that it overwrites.
const MAX_DISTANCE: usize = 16;

impl Graph {
    /// Leaves dead code, for [`Graph::clean_up`].
    pub fn shorten(&mut self) {
        self.blocks.iter_mut().for_each(shorten);
    }
}

fn shorten(block: &mut Block) {
    let mut pending = std::mem::take(&mut block.insts);
    pending.reverse();
    while let Some(inst) = pending.pop() {
        let origin = inst.origin;
        block.insts.push(inst);
        drop_overwritten_store(&mut block.insts);
        if let Some((length, new)) = with_last(&block.insts, shorter) {
            block.insts.truncate(block.insts.len() - length);
            pending.extend(new.into_iter().rev().map(|op| op.at(origin)));
        }
    }
    let is_needless_test = |ops: &[&Op]| {
        matches!(
            ops,
            [.., Op::Eqz(I32), Op::Eqz(I32)]
                | [
                    ..,
                    Op::Const(Constant { value: 0, .. }),
                    Op::Binary(I32, Ne)
                ]
        )
    };
    while block.exit == Exit::Branch && with_last(&block.insts, is_needless_test) {
        block.insts.truncate(block.insts.len() - 2);
    }
}

fn with_last<T>(insts: &[Inst], look: impl Fn(&[&Op]) -> T) -> T {
    let (last, mut ops) = (
        &insts[insts.len().saturating_sub(WINDOW)..],
        [&Op::Drop; WINDOW],
    );
    (ops.iter_mut().zip(last)).for_each(|(op, inst)| *op = &inst.op);
    look(&ops[..last.len()])
}

/// How many of the last instructions can be replaced, and by what.
fn shorter(ops: &[&Op]) -> Option<(usize, Vec<Op>)> {
    use Op::{Binary, Const, Drop, Eqz, Extend, Select, Wrap};
    let is_boolean = |op: &Op| op.possible_bits() == Some(1);
    Some(match *ops {
        [.., &Const(a), &Const(b), &Binary(_, binary)] => (3, vec![Const(binary.apply(a, b))]),
        [.., Const(a), Eqz(_)] => (2, vec![Const((a.value == 0).into())]),
        [.., Const(a), Wrap] => (2, vec![Op::i32(a.value as i32)]),
        [.., Const(a), Extend] => (2, vec![Op::i64(a.unsigned() as i64)]),
        [.., Const(a), Binary(_, binary)] if binary.is_identity_with(a.value) => (2, vec![]),
        [.., Const(a), &Binary(width, Eq)] if a.value == 0 => (2, vec![Eqz(width)]),
        [
            ..,
            &Const(a),
            &Binary(width, first @ (Add | And)),
            &Const(b),
            &Binary(_, second),
        ] if first == second => (4, vec![Const(first.apply(a, b)), Binary(width, first)]),

        [.., &Binary(width, test), Eqz(I32)] if let Some(negated) = test.negated() => {
            (2, vec![Binary(width, negated)])
        }
        [.., test, Eqz(I32), Eqz(I32)] if is_boolean(test) => (2, vec![]),
        [.., test, Const(a), Binary(I32, Ne)] if is_boolean(test) && a.value == 0 => (2, vec![]),
        [.., test, Const(a), Binary(I32, Xor)] if is_boolean(test) && a.value == 1 => {
            (2, vec![Eqz(I32)])
        }
        [.., value, Const(mask), Binary(_, And)]
            if value
                .possible_bits()
                .is_some_and(|bits| bits & !mask.value == 0) =>
        {
            (2, vec![])
        }

        // Go computes in 64 bits, and wraps each address and condition.
        [.., Extend, Wrap] => (2, vec![]),
        [.., Extend, Eqz(I64)] => (2, vec![Eqz(I32)]),
        [.., Extend, Const(a), Binary(I64, Add), Wrap] => {
            (4, vec![Op::i32(a.value as i32), Binary(I32, Add)])
        }

        [.., Const(condition), Select] if condition.value != 0 => (2, vec![Drop]),
        [.., second @ (Const(_) | Op::Get(_)), Const(_), Select] => (3, vec![Drop, second.clone()]),
        _ => return None,
    })
}

/// If nothing between two stores to a global can trap or read it, nobody sees the first.
fn drop_overwritten_store(insts: &mut [Inst]) {
    let [
        before @ ..,
        Inst {
            op: Op::GlobalSet(global, _),
            ..
        },
    ] = insts
    else {
        return;
    };
    let may_see =
        |inst: &&mut Inst| inst.op.effect() != Effect::None || matches!(inst.op, Op::GlobalGet(_));
    if let Some(earlier) = before.iter_mut().rev().take(MAX_DISTANCE).find(may_see)
        && matches!(earlier.op, Op::GlobalSet(other, _) if other == *global)
    {
        earlier.op = Op::Drop;
    }
}
