//! The instructions that Go's compiler puts around a function's statements.
//!
//! ```text
//! block loop block ... br_table end     the dispatch, through which each jump and resume passes
//! if (the stack is full) call morestack end
//! ... call f  br_if ...                 statements, with a check for unwinding after each call
//! end unreachable end i32.const 1       the way out while the stack unwinds
//! ```

use std::ops::Range;

use wasmheat_wasm::{FileOffset, read_body};
use wasmparser::Operator as Op;

use crate::scaffolding::Scaffolding;

/// The global that points at the running goroutine.
const GOROUTINE: u32 = 2;

/// `None` if the body cannot be read.
pub(super) fn of(file: &[u8], body: &Range<usize>, is_wrapper: bool) -> Option<Scaffolding> {
    let reader = read_body(file, body).get_operators_reader().ok()?;
    let read = reader.into_iter_with_offsets().map(Result::ok);
    let (operators, offsets): (Vec<_>, Vec<_>) = read.collect::<Option<_>>()?;
    let offset = |position: usize| FileOffset(*offsets.get(position).unwrap_or(&body.end) as u32);
    let find = |from: usize, is_it: fn(&Op<'_>) -> bool| {
        Some(from + operators.get(from..)?.iter().position(is_it)?)
    };

    let first = find(0, |it| !opens_dispatch(it));
    let dispatch = first.filter(|at| matches!(operators[*at], Op::BrTable { .. }));
    let mut start = dispatch.map_or(0, |table| table + 2);
    let mut restart = None;
    // Without a dispatch, the stack pointer is first copied to a local.
    let check =
        find(start, |it| !opens_dispatch(it)).and_then(|at| operators.get(at.checked_sub(1)?..));
    if let Some(
        [
            Op::GlobalGet {
                global_index: GOROUTINE,
            },
            Op::I32WrapI64,
            Op::I32Load { .. },
            rest @ ..,
        ],
    ) = check
        && rest.iter().take(3).any(|it| matches!(it, Op::I32LeU))
    {
        restart = find(start, is_call);
        start = find(start, |it| matches!(it, Op::End))? + 1;
    }

    let mut statements = &operators[..];
    if let [before @ .., Op::End, Op::I32Const { value: 1 }, Op::End] = statements {
        statements = before;
    }
    while let [before @ .., Op::End | Op::Unreachable] = statements {
        statements = before;
    }
    let calls = (0..operators.len()).filter(|at| is_call(&operators[*at]));
    let after_calls = calls.filter_map(|call| {
        find(call + 1, |it| {
            !matches!(it, Op::GlobalGet { .. } | Op::LocalSet { .. })
        })
    });
    let checks = after_calls.filter(|at| matches!(operators[*at], Op::BrIf { .. } | Op::If { .. }));
    Some(Scaffolding {
        statements: offset(start)..offset(statements.len()),
        dispatch: dispatch.map(offset),
        restart: restart.map(offset),
        unwind_checks: checks.map(offset).collect(),
        is_wrapper,
    })
}

fn opens_dispatch(operator: &Op<'_>) -> bool {
    matches!(
        operator,
        Op::Block { .. }
            | Op::Loop { .. }
            | Op::GlobalGet { .. }
            | Op::LocalGet { .. }
            | Op::LocalSet { .. }
    )
}

fn is_call(operator: &Op<'_>) -> bool {
    matches!(operator, Op::Call { .. } | Op::CallIndirect { .. })
}
