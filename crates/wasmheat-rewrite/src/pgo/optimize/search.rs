//! The search for a budget that keeps a module within its size.

use super::budget::Budget;
use super::input::Input;
use super::program::Program;

/// What a small module may grow by, whatever its share.
const MIN_ALLOWANCE: f64 = 1024.0;
/// Sizes are estimates until the code is written, so the budget may need to be cut and cut again.
const ATTEMPTS: usize = 10;
/// The estimates are mostly too high, as they cannot know what cleaning up will remove.
const FIRST_BUDGET: f64 = 1.5;

/// `fuel` is how many changes may be made.
pub(super) fn within_size<'i, 'a>(input: &'i Input<'a>, fuel: Option<u32>) -> Program<'i, 'a> {
    let old_size = input.module.code.len() as f64;
    let allowance = match input.options.max_growth {
        0.0 => 0.0,
        share => (share * old_size).max(MIN_ALLOWANCE),
    };
    let mut bytes = FIRST_BUDGET * allowance;
    for _ in 1..ATTEMPTS {
        let program = Program::new(input, Budget::new(bytes, fuel)).run();
        let excess = program.editor.code_size() as f64 - old_size - allowance;
        if excess <= 0.0 {
            return program;
        }
        bytes = (bytes.min(program.budget.spent()) * 0.97 - excess).max(bytes / 4.0);
    }
    // Within this budget nothing changes.
    Program::new(input, Budget::new(f64::NEG_INFINITY, fuel)).run()
}
