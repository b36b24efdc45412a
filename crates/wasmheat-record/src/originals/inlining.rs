//! Whether the host's Cranelift has inlined functions. An image says so in no form that lasts between
//! versions, but a call that was inlined has left no machine code.
//!
//! A call that cannot be reached has none either, and Zig's debug builds have many. So a call counts
//! only if some instruction of its basic block has machine code.

use wasmheat_core::code_map::{AddressEntry, INLINING_NOTE};
use wasmheat_core::wasm::Wasm;
use wasmheat_wasm::read_body;
use wasmparser::Operator;

/// So many calls are enough to tell, and a large module has millions.
const MAX_CALLS: usize = 10_000;
/// The rarer ways to end a basic block are not looked for.
const MIN_PERCENT: usize = 5;

#[derive(Clone, Copy, Default)]
struct Calls {
    all: usize,
    without_code: usize,
}

/// `map` is that of an image which was compiled from `wasm`.
pub(super) fn note(wasm: &Wasm, map: &[AddressEntry]) -> Option<String> {
    // Without a map no block is known to be reached, and the whole module would be read for nothing.
    if map.is_empty() {
        return None;
    }
    let Calls { all, without_code } = reachable_calls(wasm, map);
    let (percent, name) = ((100 * without_code).checked_div(all)?, wasm.name());
    log::debug!("{percent}% of {all} calls in {name} have no machine code");
    (percent >= MIN_PERCENT).then(|| {
        format!(
            "the host seems to inline functions, as {percent}% of the calls in {name} have no machine \
             code, {INLINING_NOTE}"
        )
    })
}

fn reachable_calls(wasm: &Wasm, map: &[AddressEntry]) -> Calls {
    use Operator::*;
    let mut has_code = vec![false; wasm.bytes().len()];
    for offset in map.iter().filter_map(|(_, wasm)| *wasm) {
        (has_code.get_mut(offset as usize).into_iter()).for_each(|it| *it = true);
    }
    let (mut total, mut block, mut is_reached) = (Calls::default(), Calls::default(), false);
    for module in wasm.binary().modules() {
        let bodies = module.bodies.iter().map(|it| read_body(wasm.bytes(), it));
        let readers = bodies.filter_map(|it| it.get_operators_reader().ok());
        let operators = readers.flat_map(|it| it.into_iter_with_offsets().map_while(Result::ok));
        for (operator, offset) in operators {
            // An `end` or an `else` can have the code of a way that leads there from elsewhere.
            is_reached |= has_code[offset] && !matches!(operator, End | Else);
            match operator {
                Call { function_index } if function_index as usize >= module.imports.len() => {
                    block.all += 1;
                    block.without_code += usize::from(!has_code[offset]);
                }
                End
                | Else
                | If { .. }
                | Br { .. }
                | BrIf { .. }
                | BrTable { .. }
                | Return
                | Unreachable => {
                    if is_reached {
                        total.all += block.all;
                        total.without_code += block.without_code;
                    }
                    (block, is_reached) = (Calls::default(), false);
                    if total.all >= MAX_CALLS {
                        return total;
                    }
                }
                _ => {}
            }
        }
    }
    total
}
