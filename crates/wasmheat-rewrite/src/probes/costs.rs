//! What instructions cost in fuel.

use wasmparser::Operator;

/// The fuel that instructions burn.
///
/// The operators are those of the parser that Wasmtime uses, so that its table can be asked.
pub trait Costs: Sync {
    /// The fuel for running the instruction, and for each unit of its last operand if that is a
    /// length, as for `memory.grow` and the bulk instructions.
    fn of(&self, operator: &Operator<'_>) -> (u64, u64);
}

/// What a function costs before its first instruction, whatever the table says.
pub const ENTRY_FUEL: u64 = 1;

/// What Wasmtime's metering charges, unless its host has set other costs.
pub struct DefaultCosts;

impl Costs for DefaultCosts {
    fn of(&self, operator: &Operator<'_>) -> (u64, u64) {
        use Operator::*;
        match operator {
            Nop | Drop | Block { .. } | Loop { .. } | Unreachable | Return | Else | End => (0, 0),
            // Wasmtime has no legacy exceptions. These stand where `else` and `end` do.
            Catch { .. } | CatchAll | Delegate { .. } => (0, 0),
            MemoryCopy { .. }
            | MemoryFill { .. }
            | MemoryInit { .. }
            | TableCopy { .. }
            | TableFill { .. }
            | TableInit { .. }
            | TableGrow { .. }
            | ArrayCopy { .. }
            | ArrayFill { .. }
            | ArrayNewData { .. }
            | ArrayInitData { .. }
            | ArrayNewElem { .. }
            | ArrayInitElem { .. }
            | ArrayNewDefault { .. }
            | ArrayNew { .. } => (1, 1),
            _ => (1, 0),
        }
    }
}
