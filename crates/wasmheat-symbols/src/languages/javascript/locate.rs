//! Recognising QuickJS, with names or without.

use std::ops::Range;

use wasmheat_wasm::{Binary, CoreModule, FileOffset, read_body};
use wasmparser::Operator;

use super::ATOM;
use crate::languages::module_with_data;

/// The interpreter's loop is far longer, and has a case for each of about 250 opcodes.
const MIN_BYTES: usize = 10_000;
const MIN_CASES: u32 = 200;

/// The core module with the interpreter's loop, and where that starts. `None` without QuickJS.
pub(super) fn evaluator(binary: &Binary) -> Result<Option<(usize, FileOffset)>, String> {
    if module_with_data(binary, ATOM).is_none() {
        return Ok(None);
    }
    // A component that was set up ahead of time has its data in another module than its code.
    let functions = binary.modules().iter().flat_map(|module| {
        let bodies = (module.imports.len() as u32..).zip(&module.bodies);
        bodies.map(move |(index, body)| (module, index, body))
    });
    let found = functions
        .filter(|(_, index, body)| is_evaluator(binary, *index, body))
        .max_by_key(|(.., body)| body.len());
    let (module, _, body) = found.ok_or(
        "the loop of its QuickJS was not found; build that without merging or splitting functions",
    )?;
    if !is_32_bit(module) {
        return Err("its QuickJS has a 64-bit memory".to_owned());
    }
    Ok(Some((module.position, FileOffset(body.start as u32))))
}

fn is_32_bit(module: &CoreModule) -> bool {
    module.memories.iter().all(|memory| !memory.memory64)
}

/// The loop calls itself for each call in JavaScript.
fn is_evaluator(binary: &Binary, index: u32, body: &Range<usize>) -> bool {
    if body.len() < MIN_BYTES {
        return false;
    }
    let (mut has_cases, mut calls_itself) = (false, false);
    let operators = read_body(binary.bytes(), body).get_operators_reader();
    for operator in operators.into_iter().flatten().map_while(Result::ok) {
        match operator {
            Operator::BrTable { targets } => has_cases |= targets.len() >= MIN_CASES,
            Operator::Call { function_index } => calls_itself |= function_index == index,
            _ => {}
        }
    }
    has_cases && calls_itself
}
