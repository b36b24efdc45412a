//! CPython's layout and frames, each damaged.

#![no_main]

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use wasmheat_fuzz::stacks::Sampling;
use wasmheat_fuzz::{Patch, small_python};
use wasmheat_symbols::Symbolizer;
use wasmheat_symbols::languages::{Machine, Outcome};
use wasmheat_wasm::Binary;

#[derive(Arbitrary, Debug, Default)]
struct Input {
    sampling: Sampling,
    has_table: bool,
    /// The functions on the wasm stack.
    wasm: Vec<u8>,
    /// Before the module is read, and between two samples.
    memory: [Vec<Patch>; 2],
    dwarf: Vec<Patch>,
}

static CODE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let text = "(module (memory 1) (func $_PyEval_EvalFrameDefault) (func $cfunction_call)
        (func $PyNumber_Add) (func $builtin_sum))";
    wat::parse_str(text).unwrap()
});

libfuzzer_sys::fuzz_target!(
    init: for has_table in [false, true] {
        assert_eq!(run(Input { has_table, ..Input::default() }), Some((Outcome::Whole, 2)));
    },
    |input: Input| { run(input); }
);

fn run(input: Input) -> Option<(Outcome, usize)> {
    let (mut memory, mut dwarf) = (
        small_python::memory(input.has_table),
        small_python::debug_info(),
    );
    Patch::apply_all(&input.memory[0], &mut memory);
    Patch::apply_all(&input.dwarf, &mut dwarf);
    let binary = Binary::parse(small_python::module(&CODE, &memory, &dwarf)).unwrap();
    let python = Symbolizer::new(binary.clone(), None).language()?;
    let wasm = Vec::from_iter(
        input
            .wasm
            .iter()
            .map(|at| binary.function_start(0, (at % 5).into())),
    );
    let take = |memory: &[u8]| {
        let roots = [0; 2];
        input
            .sampling
            .take(&*python, Machine { memory, roots }, &wasm)
    };
    take(&memory);
    Patch::apply_all(&input.memory[1], &mut memory);
    let (outcome, steps) = take(&memory);
    Some((outcome, steps.len()))
}
